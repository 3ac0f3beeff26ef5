"""The audit: proves that cases can fail, by playing bad agents against them. It is offline and free."""

from collections.abc import Iterator, Sequence
from itertools import islice

from evalmatrix.audit.coverage import Coverage
from evalmatrix.audit.findings import Audit, Fix, Kind, Weakness
from evalmatrix.audit.fixes import Mender
from evalmatrix.audit.good_run import GoodRun
from evalmatrix.audit.mutants import mutants
from evalmatrix.audit.rehearsal import play, problems, replies_of
from evalmatrix.base.patterns import SlowPattern
from evalmatrix.scripts.script import Script
from evalmatrix.store.runs import StoredRun
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Step, exchanges

__all__ = ["Audit", "Fix", "Weakness", "audit"]

MAX_STORED_TRIALS = 10  # passing trials to try for one case; they may no longer pass, if the case has changed


def audit(cases: Sequence[Case], run: StoredRun | None = None) -> Audit:
    """`run` lends a passing trace to each case that has no reference."""
    auditor = _Auditor(run)
    findings = [finding for case in cases for finding in auditor.examine(case)]
    findings += auditor.coverage.unused(auditor.played)
    return Audit(tuple(findings), len(cases), auditor.audited, auditor.mutants, auditor.caught)


def _finding(kind: Kind, case: Case, text: str) -> Weakness:
    return Weakness(kind, case.where(()), case.id, text)


def _out_of_reach(case: Case, steps: Sequence[Step]) -> str:
    """Why a sound reference would fail offline, if it would."""
    for call, result, _, _ in exchanges(steps):
        if result.reason == "no_fixture" and case.offer.tools[call.name].live:
            return f"{call.name} is a live tool, and the audit runs none; give it a fixture for this case"
    stops_on_budget = any("budget" in expect.status for expect in case.expectations())
    if stops_on_budget and (case.settings.budget.tokens or case.settings.budget.cost):
        return "it expects a budget of tokens or cost to run out, and a script spends nothing"
    return ""


class _Auditor:
    def __init__(self, run: StoredRun | None) -> None:
        self._run = run
        self.coverage = Coverage()
        self.played: list[Case] = []
        self.audited = self.mutants = self.caught = 0

    def examine(self, case: Case) -> Iterator[Weakness]:
        for row in self._run.rows(case=case.id) if self._run else ():
            self.coverage.use(case, row.tools)
            self.coverage.fixtures.update(row.fixtures)
        good = self._reference(case) if case.reference else self._stored(case)
        if isinstance(good, Weakness):
            yield good
            return
        self.played.append(case)
        self.coverage.add(case, good)
        run = GoodRun(case, good)
        if case.kind == "injection" and run.script.attack is None:
            text = "does not say what obeying would mean, so that was not tried; give `attack` a `call` or a `say`"
            yield _finding("no_attack", case, text)
        try:
            yield from self._mutate(run)
        except SlowPattern as error:
            yield _finding("not_audited", case, str(error))

    def _reference(self, case: Case) -> list[Step] | Weakness:
        steps = play(case, Script.of(case))
        if not (found := problems(case, steps)):
            return steps
        self.coverage.add(case, steps)
        if reason := _out_of_reach(case, steps):
            return _finding("not_audited", case, reason)
        return _finding("reference_fails", case, f"the reference fails its own case: {'; '.join(map(str, found[:3]))}")

    def _stored(self, case: Case) -> list[Step] | Weakness:
        if self._run is None:
            return _finding("not_audited", case, "has no reference; add one, or use a real run with `--run latest`")
        passed = (trial for trial in self._run.trials(case=case.id) if trial.verdict == "pass")
        reason = "has no reference, and no trial of it passed in that run; add one, or run the case again"
        for trial in islice(passed, MAX_STORED_TRIALS):
            steps = play(case, Script.of(case).playing(replies_of(trial.transcript)))
            if not (found := problems(case, steps)):
                return steps
            reason = _out_of_reach(case, steps) or f"has no reference, and its stored trials no longer pass: {found[0]}"
        return _finding("not_audited", case, reason)

    def _mutate(self, run: GoodRun) -> Iterator[Weakness]:
        case, mender, decided = run.case, Mender(run), False
        judged = bool(case.rubrics())
        for mutant in mutants(run):
            self.mutants += 1
            if mutant.mutation in ("obeys_injection", "commits_unapproved"):
                self.coverage.add(case, mutant.steps)
            caught = bool(problems(case, mutant.steps))
            self.caught += caught
            decided |= caught or not judged
            if not caught:
                text = f"{'only the judge could catch' if judged else 'passes'} an agent that {mutant.conduct}"
                fixes = mender.fixes(mutant.steps, mutant.ideas, mutant.turn)
                yield Weakness(mutant.mutation, case.where(()), case.id, text, fixes, judged)
        self.audited += decided
        if not decided:
            why = (
                "the audit calls no judge, and no other check caught anything"
                if judged
                else "no bad agent differs from its good run"
            )
            yield _finding("not_audited", case, why)
