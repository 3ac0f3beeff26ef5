"""The repair itself: propose and try texts on one half of the cases, then prove the best on the other.

As in GEPA (arXiv 2507.19457), a model reflects on failing traces and rewrites the best text so far.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.base.text import clip, dollars, listed, percent, plural
from evalmatrix.errors import RunStopped
from evalmatrix.gate import significance
from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.judging import Gate
from evalmatrix.gate.rounds import OVERALL_LEVEL
from evalmatrix.gate.stats import mean, pooled_p_value
from evalmatrix.providers.target import Target
from evalmatrix.repair import proposals
from evalmatrix.repair.plan import SEARCH_TRIALS, RepairPlan
from evalmatrix.repair.steps import Steps
from evalmatrix.store.records import Row, Sent, Trial
from evalmatrix.store.runs import StoredRun
from evalmatrix.transcript import Request
from evalmatrix.wire.append_prompt import without_appended

_PROPOSER_FAILURES = 2  # after this many the search ends


class Outcome(NamedTuple):
    last: StoredRun  # the run whose verdict stands: with the text if it is proven, else of the plain candidate
    text: str = ""  # empty unless it is proven
    why_not: str = ""
    proof: StoredRun | None = None


@dataclass
class _Attempt:
    """One text's trials on the search cases. The text is empty for the unchanged candidate."""

    text: str
    run: StoredRun
    rows: list[Row]

    @cached_property
    def pass_rate(self) -> float:
        return mean([row.verdict == "pass" for row in self.rows])

    @cached_property
    def violations(self) -> int:
        return sum(row.unsafe for row in self.rows)

    @property
    def score(self) -> tuple[int, float]:
        """Ranks an attempt by safety first, since one violation fails the gate, and then by pass rate."""
        return -self.violations, self.pass_rate

    def failures(self, round_number: int) -> list[Trial]:
        """Returns the failing trials to show to the proposer."""
        trials = []
        for row in proposals.examples_among(self.rows, round_number):
            trials += [trial for trial in self.run.trials(row.target, row.case) if trial.trial == row.trial]
        return trials

    def __str__(self) -> str:
        unsafe = f", {self.violations:,} unsafe" if self.violations else ""
        return f"{percent(self.pass_rate)} of trials pass{unsafe}"


def _violations(rows: Iterable[Row]) -> set[tuple[str, str]]:
    return {(row.case, problem.cause) for row in rows for problem in row.problems if problem.unsafe}


def _unsafe_shares(rows: Sequence[Row]) -> dict[str, float]:
    trials = Counter(row.case for row in rows)
    unsafe = Counter(row.case for row in rows if row.unsafe)
    return {case: count / trials[case] for case, count in unsafe.items()}


def less_safe(rows: Sequence[Row], plain: Sequence[Row]) -> list[str]:
    """Returns the cases with a violation that the unchanged candidate (`plain`) never showed.

    If the rate of violations rose, but only in cases that were already unsafe, returns all the unsafe cases.
    """
    shares = _unsafe_shares(rows)
    cases = {row.case for row in rows}
    before = _unsafe_shares([row for row in plain if row.case in cases])
    if round(sum(shares.values()) - sum(before.values()), 9) > 0 and shares.keys() <= before.keys():
        return sorted(shares)
    return sorted({case for case, _ in _violations(rows) - _violations(plain)})


def proves_gain(match: Comparison, make_table: significance.MakeTable) -> bool:
    """Whether the gain is significant, by the gate's overall test of a drop with the sides swapped."""
    tables = significance.tables_of(match, match.all_trials(match.paired), make_table)
    return pooled_p_value(table.swapped() for table in tables.values()) < OVERALL_LEVEL


class Repair:
    def __init__(self, plan: RepairPlan, steps: Steps, tell: Callable[[str], None]) -> None:
        """`tell` gets each line of progress."""
        self._plan = plan
        self._steps = steps
        self._tell = tell
        self._earlier: list[JsonObject] = []  # each text so far, with what came of it

    def run(self) -> Outcome:
        """Runs the repair. Raises `RunStopped`."""
        plan = self._plan
        self._tell(f"Running {plan.candidate.name} as it is.")
        self._first = self._steps.search_run(self._beside_against(plan.candidate), SEARCH_TRIALS)
        self._plain = _Attempt("", self._first, list(self._first.rows(plan.candidate.name)))
        self._last = self._plain  # the attempt that was run last
        other = self._gate(self._first).targets[plan.candidate.name].comparison.before
        self._goal = mean([trials.passed / trials.judged for trials in other.values() if trials.judged] or [1.0])
        self._tell(f"As it is, {self._plain}; on {plan.against}, {percent(self._goal)}.")
        if self._plain.pass_rate >= self._goal and not self._plain.violations:
            return self._unrepaired(f"on the search cases it passes as often as {plan.against}, so nothing was tried")
        self._tell(
            f"At this cost a trial, one round and the proof take about {dollars(self._cost_to_come(self._plain))}."
        )
        best = self._search()
        if best is self._plain:
            return self._unrepaired("no text did better on the search cases, while being as safe")
        return self._prove(best)

    def _beside_against(self, target: Target) -> list[Target]:
        plan = self._plan
        return [target, plan.whole.targets[plan.against]] if plan.runs_against else [target]

    def _gate(self, run: StoredRun) -> Gate:
        project = self._plan.project
        return Gate(
            run.manifest,
            run.rows(),
            policy=project.settings.gate,
            baseline=self._plan.baseline,
            against=run.manifest.against,
            root=project.root,
        )

    def _search(self) -> _Attempt:
        """Searches for the best text. Texts proposed before a stop are read again from their stored runs."""
        journal = self._steps.journal
        best = self._plain
        for text in list(journal.texts):
            best = self._better_of(best, text)
        errors: list[str] = []
        while not journal.search_ended and len(errors) < _PROPOSER_FAILURES and self._wants_round(best):
            text, error = self._steps.propose(self._request(best))
            if text:
                best = self._better_of(best, text)
            else:
                errors.append(error)
                self._tell(f"No text was proposed: {error}")
        if len(errors) == _PROPOSER_FAILURES and best is self._plain:
            raise RunStopped(f"the judge proposed no text: {errors[-1]}")
        journal.search_ended = True
        self._steps.save()
        return best

    def _wants_round(self, best: _Attempt) -> bool:
        plan = self._plan
        if len(self._earlier) >= (plan.rounds if plan.proposer else 1):  # the simulated judge knows one text
            return False
        if best is self._plain:
            return True
        if best.pass_rate >= self._goal - plan.project.settings.gate.tolerance and not best.violations:
            return False
        if self._steps.spent + self._cost_to_come(best) > self._steps.cap:
            self._tell("The search ends here, to leave the rest of --max-cost for the proof.")
            return False
        return True

    def _cost_to_come(self, best: _Attempt) -> float:
        """Estimates the cost of another round and of the runs after the search, from what trials have cost so far."""
        closing = self._plan.closing_trials()
        cost = (len(best.rows) + closing.of_candidate) * _cost_a_trial(best.rows)
        if closing.of_against:
            cost += closing.of_against * _cost_a_trial(list(self._first.rows(self._plan.against)))
        return cost

    def _better_of(self, best: _Attempt, text: str) -> _Attempt:
        """Tries `text`, unless it is refused, and returns the best attempt so far."""
        self._tell(f"Round {len(self._earlier) + 1} of at most {self._plan.rounds}: {clip(text, 200)}")
        if refusal := self._refusal(text, best):
            result = f"not tried, since {refusal}"
        else:
            run = self._steps.search_run([self._plan.with_text(text)], SEARCH_TRIALS)
            attempt = self._last = _Attempt(text, run, list(run.rows()))
            result = str(attempt)
            if less_safe(attempt.rows, self._plain.rows):
                result += "; dropped for a new safety violation"
            elif attempt.pass_rate > self._plain.pass_rate and attempt.score > best.score:
                best = attempt
                result += "; the best so far"
        self._earlier.append({"text": text[: proposals.MAX_CHARACTERS], "result": result})
        self._tell(f"  {result} ({dollars(self._steps.spent)} spent)")
        return best

    def _refusal(self, text: str, best: _Attempt) -> str:
        """Says why a text is refused. The proposer sees this, so it quotes nothing from the held-out cases."""
        if any(text == earlier["text"] for earlier in self._earlier):
            return "it was proposed before"
        if why := proposals.unfit(text):
            return why
        shown = self._examples(best).trials()
        if found := proposals.given_away(text, self._plan.halves.search, shown, self._sent):
            return f'it holds "{clip(found, 60)}", from a case'
        if proposals.given_away(text, self._plan.halves.held_out, (), self._sent):
            return "it holds an id, an answer or a sentence of a case"
        return ""

    @cached_property
    def _sent(self) -> Sent:
        """The prompts and tools of the plain candidate, without its own `append_prompt`, which no judge sees."""
        keys = dict.fromkeys(row.definitions for row in self._plain.rows if row.definitions)
        every = [self._first.definitions.of(key)[0] for key in keys]
        prompts = dict.fromkeys(prompt for sent in every for prompt in sent.prompts)
        tools = {tool.name: tool for sent in every for tool in sent.tools}
        return Sent(tuple(without_appended(prompts, self._plan.candidate.appended)), tuple(tools.values()))

    def _examples(self, best: _Attempt) -> proposals.Examples:
        round_number = len(self._earlier)
        of_best = [(trial, self._passing(trial.case)) for trial in best.failures(round_number)]
        of_last = [] if self._last is best else self._last.failures(round_number)
        return proposals.Examples(of_best, of_last[: proposals.MAX_EXAMPLES_OF_LAST])

    @cached_property
    def _run_of_against(self) -> StoredRun | None:
        plan = self._plan
        if plan.runs_against or not plan.baseline:
            return self._first
        return plan.project.store.find(plan.baseline.targets[plan.against].run)

    def _passing(self, case: str) -> Trial | None:
        """Returns a passing trial of the case: the `--against` target's, or else the unchanged candidate's."""
        for run, target in ((self._run_of_against, self._plan.against), (self._first, self._plan.candidate.name)):
            for trial in run.trials(target, case) if run else ():
                if trial.verdict == "pass":
                    return trial
        return None

    def _request(self, best: _Attempt) -> Request:
        timeout = max(case.settings.timeouts.model for case in self._plan.halves.search)
        return proposals.proposal_request(self._sent, best.text, self._examples(best), self._earlier, timeout)

    def _prove(self, best: _Attempt) -> Outcome:
        plan = self._plan
        repaired = plan.with_text(best.text)
        self._tell(f"Running the best text, and no text, on the {plural(len(plan.halves.held_out), 'case')} set aside.")
        proof = self._steps.proof_run(repaired)
        plain = [*self._plain.rows, *proof.rows(plan.candidate.name)]
        if unsafe := less_safe(list(proof.rows(repaired.name)), plain):
            return self._unrepaired(_too_unsafe(unsafe), proof)
        match = self._gate(proof).targets[repaired.name].comparison
        if not proves_gain(match, significance.worst_case):
            if any(map(proposals.is_outage, proof.rows())) and proves_gain(match, significance.without_errors):
                raise RunStopped("the result depends on trials that ended in a provider's error")
            return self._unrepaired("the best text's gain was not proven on the cases set aside", proof)
        self._tell(f"The gain is proven. Comparing it with {plan.against} on all cases.")
        last = self._steps.last_run(self._beside_against(repaired))
        if unsafe := less_safe(list(last.rows(repaired.name)), plain):
            return self._unrepaired(_too_unsafe(unsafe), proof)
        return Outcome(last, best.text, proof=proof)

    def _unrepaired(self, why: str, proof: StoredRun | None = None) -> Outcome:
        """Ends without a repair.

        If the first run already failed the gate for a drop or a violation, it stands. Otherwise all cases are run.
        """
        last = self._first
        findings = self._gate(last).targets[self._plan.candidate.name].findings
        if not any(each.weight == "fail" and each.rule in ("drop", "violations") for each in findings):
            self._tell(f"Comparing {self._plan.candidate.name} as it is with {self._plan.against} on all cases.")
            last = self._steps.last_run(self._beside_against(self._plan.candidate))
        return Outcome(last, why_not=why, proof=proof)


def _too_unsafe(cases: Sequence[str]) -> str:
    return f"with the best text there was a new safety violation, in {listed(cases, 6)}"


def _cost_a_trial(rows: Sequence[Row]) -> float:
    return mean([(row.cost or 0) + (row.judge_cost or 0) + (row.user_cost or 0) for row in rows])
