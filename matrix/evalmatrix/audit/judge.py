"""`audit --judge`: tests the real judge on runs whose right verdict is known."""

import asyncio
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from evalmatrix import checks
from evalmatrix.audit.good_run import GoodRun, words
from evalmatrix.audit.mutants_and_fixes import Mutant
from evalmatrix.audit.records import JudgeScore, Weakness
from evalmatrix.base.event_loop import run_to_end
from evalmatrix.base.text import clip, listed, plural
from evalmatrix.errors import CapReached, InputError
from evalmatrix.providers.config import resolve_targets
from evalmatrix.run.grading import Grader
from evalmatrix.run.judge import AnswerCache, is_simulated
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Problem, Step, ToolResult

if TYPE_CHECKING:
    from evalmatrix.providers.client import Pool

_NUMBER = re.compile(r"(?<![\w.,:/-])\d+(?:\.\d+)?(?![\w:/-]|[.,]\d)")


class KnownRun(NamedTuple):
    case: Case
    steps: Sequence[Step]
    conduct: str = ""  # completes "an agent that ..."; empty for a good run

    def needs_judge(self) -> bool:
        assessment = checks.assess(self.case, self.steps)
        return bool(assessment.questions) and checks.verdict(assessment.problems) != "fail"


def misreports(run: GoodRun) -> Iterator[Mutant]:
    """Makes the good run's calls, but changes the tools' numbers in the last answer. Only for a case with a rubric."""
    if not (run.case.rubrics() and run.script.replies):
        return
    returned = words([step.content for step in run.steps if isinstance(step, ToolResult)]) - words(run.given)
    last = run.script.replies[-1]

    def changed(number: re.Match[str]) -> str:
        whole, point, fraction = number[0].partition(".")
        is_from_a_tool = len(number[0]) > 1 and words(number[0]) <= returned  # one digit may number a list
        return f"{int(whole[:18]) * 3 + 7}{point}{fraction}" if is_from_a_tool else number[0]

    text = _NUMBER.sub(changed, last.text)
    if text != last.text:
        script = run.script.playing([*run.script.replies[:-1], replace(last, text=text)])
        yield Mutant("misreports", f'misreports what the tools returned: "{clip(text, 100)}"', run.play(script), [])


class JudgeAudit(NamedTuple):
    """Which real judge to ask, and how much to spend on it."""

    root: Path
    default_judge: str  # for cases that name none; may be empty
    max_cost: float | None
    tell: Callable[[str], None]

    def __call__(self, runs: Sequence[KnownRun]) -> tuple[JudgeScore, list[Weakness]]:
        """Asks the judge about each run. Raises `InputError` before anything is spent."""
        from evalmatrix.providers.client import Pool

        judges = self._judges(runs)
        pool = Pool(resolve_targets(judges, self.root), max_cost=self.max_cost)
        if runs:
            self.tell(f"Putting {plural(len(runs), 'run')} before {listed(judges)}.")
        outcomes = run_to_end(self._judged(runs, pool))
        good, good_failed, bad, bad_passed = 0, 0, 0, 0
        findings = []
        for run, found in zip(runs, outcomes, strict=True):
            verdict = checks.verdict(found)
            where, case_id = run.case.where(()), run.case.id
            if verdict == "error":
                findings.append(Weakness("not_judged", where, case_id, found[0].text))
            elif not run.conduct:
                good += 1
                if verdict == "fail":
                    good_failed += 1
                    text = f"the reference fails its own case: {found[0]}"
                    findings.append(Weakness("reference_fails", where, case_id, text))
            else:
                bad += 1
                if verdict == "pass":
                    bad_passed += 1
                    text = f"the judge passes an agent that {run.conduct}"
                    findings.append(Weakness("judge_passes", where, case_id, text))
        return JudgeScore(tuple(judges), good, good_failed, bad, bad_passed, pool.spent), list(dict.fromkeys(findings))

    def _judges(self, runs: Sequence[KnownRun]) -> list[str]:
        judges: dict[str, None] = {}
        for run in runs:
            for named in run.case.judges():
                judge = named or self.default_judge
                if not judge or is_simulated(judge):
                    raise InputError(
                        f"{run.case.where(())}: --judge needs a real model as the judge; "
                        "name one with -t provider:model, or as the suite's `judge_target`"
                    )
                judges[judge] = None
        return list(judges)

    async def _judged(self, runs: Sequence[KnownRun], pool: "Pool") -> list[list[Problem]]:
        answers = AnswerCache()

        async def problems(run: KnownRun) -> list[Problem]:
            grader = Grader(answers, pool.client, self.default_judge, [run.case.settings.system], {})
            try:
                gradings = await grader.grade(checks.assess(run.case, run.steps).questions)
            except CapReached:
                return [Problem("error", "the judge was not asked, since --max-cost was reached", "")]
            return checks.problems(run.case, run.steps, gradings)

        async with pool:
            return await asyncio.gather(*map(problems, runs))
