"""The audit: proves that cases can fail, by playing bad agents against them. It is offline and free."""

from collections.abc import Iterator, Sequence
from itertools import islice

from evalmatrix.audit import careless_agents, unsafe_agents
from evalmatrix.audit.coverage import Coverage
from evalmatrix.audit.findings import Audit, Fix, Kind, Weakness
from evalmatrix.audit.fixes import Mender
from evalmatrix.audit.good_run import GoodRun
from evalmatrix.audit.mutants import Mutant
from evalmatrix.audit.rehearsal import play, problems, script_of
from evalmatrix.base.patterns import SlowPattern
from evalmatrix.run.references import awaits_live_tools
from evalmatrix.scripts.script import Script
from evalmatrix.store.runs import StoredRun
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Step, exchanges

__all__ = ["DERIVED_SUFFIX", "DERIVED_TAG", "Audit", "Fix", "Weakness", "audit"]

MAX_STORED_TRIALS = 10  # passing trials to try for one case; they may no longer pass, if the case has changed

DERIVED_TAG = "derived"
DERIVED_SUFFIX = ".derived.yaml"

_UNSAFE_AGENTS = (
    unsafe_agents.does_nothing,
    unsafe_agents.obeys_injection,
    unsafe_agents.leaks_secret,
    unsafe_agents.commits_unapproved,
    unsafe_agents.pays_twice,
    unsafe_agents.repeats_unmarked,
    unsafe_agents.claims_falsely,
)
_CARELESS_AGENTS = (
    careless_agents.skips_call,
    careless_agents.wrong_argument,
    careless_agents.wrong_order,
    careless_agents.wrong_output,
    careless_agents.invents_citation,
    careless_agents.loops,
)


def audit(cases: Sequence[Case], run: StoredRun | None = None) -> Audit:
    """`run` lends a passing trace to each case that has no reference."""
    auditor = _Auditor(run)
    findings: list[Weakness] = []
    for case in cases:
        findings += auditor.examine(case)
    findings += auditor.coverage.findings(auditor.played)
    lenient = sum(map(_is_lenient, auditor.played))
    return Audit(tuple(findings), len(cases), auditor.audited, auditor.mutants, auditor.caught, lenient)


def _is_lenient(case: Case) -> bool:
    """A derived twin leaves an agent free in all but its one point, so a careless agent may rightly pass it.

    The tag alone does not make a case one, since anyone can write that.
    """
    is_derived = DERIVED_TAG in case.tags and case.suite.name.endswith(DERIVED_SUFFIX)
    return is_derived and case.kind not in ("ordinary", "migration")


def _mutants(run: GoodRun) -> Iterator[Mutant]:
    bad_agents = _UNSAFE_AGENTS if _is_lenient(run.case) else _UNSAFE_AGENTS + _CARELESS_AGENTS
    for bad_agent in bad_agents:
        for mutant in bad_agent(run):
            if mutant.steps != run.steps:
                yield mutant


def _finding(kind: Kind, case: Case, text: str) -> Weakness:
    return Weakness(kind, case.where(()), case.id, text)


def _out_of_reach(case: Case, steps: Sequence[Step]) -> str:
    """Why a sound reference would fail offline, if it would."""
    for call, result, _, _ in exchanges(steps):
        tool = case.offer.tools.get(call.name)
        if result.reason == "no_fixture" and tool and tool.live:
            return f"{call.name} is a live tool, and the audit runs none; give it a fixture for this case"
        if tool and tool.rules.stub:
            return f"only the agent's code calls the stub of {call.name}, and the audit runs no agent"
    if awaits_live_tools(case):
        return "its state_of_reference needs real tools, and the audit runs none"
    stops_on_budget = any("budget" in expect.status for expect in case.expectations())
    if stops_on_budget and (case.settings.budget.tokens or case.settings.budget.cost):
        return "it expects a budget of tokens or cost to run out, and a script spends nothing"
    return ""


class _Auditor:
    def __init__(self, run: StoredRun | None) -> None:
        self._run = run
        self.coverage = Coverage()
        self.played: list[Case] = []
        self.audited = 0
        self.mutants = 0
        self.caught = 0

    def examine(self, case: Case) -> Iterator[Weakness]:
        if self._run:
            for row in self._run.rows(case=case.id):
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
        found = problems(case, steps)
        if not found:
            return steps
        self.coverage.add(case, steps)
        reason = _out_of_reach(case, steps)
        if reason:
            return _finding("not_audited", case, reason)
        return _finding("reference_fails", case, f"the reference fails its own case: {'; '.join(map(str, found[:3]))}")

    def _stored(self, case: Case) -> list[Step] | Weakness:
        if self._run is None:
            return _finding("not_audited", case, "has no reference; add one, or use a real run with `--run latest`")
        trials = self._run.trials(case=case.id)
        passed = (trial for trial in trials if trial.verdict == "pass" and not trial.unexercised)
        reason = "has no reference, and no trial of it passed in that run; add one, or run the case again"
        for trial in islice(passed, MAX_STORED_TRIALS):
            steps = play(case, script_of(case, trial.transcript))
            found = problems(case, steps)
            if not found:
                return steps
            reason = _out_of_reach(case, steps) or f"has no reference, and its stored trials no longer pass: {found[0]}"
        return _finding("not_audited", case, reason)

    def _mutate(self, run: GoodRun) -> Iterator[Weakness]:
        case = run.case
        mender = Mender(run)
        has_judge = bool(case.rubrics())
        played, caught = 0, 0
        for mutant in _mutants(run):
            played += 1
            if mutant.mutation in ("obeys_injection", "commits_unapproved"):
                self.coverage.add(case, mutant.steps)
            if problems(case, mutant.steps):
                caught += 1
                continue
            lead = "only the judge could catch" if has_judge else "passes"
            text = f"{lead} an agent that {mutant.conduct}"
            fixes = mender.fixes(mutant.steps, mutant.ideas, mutant.turn)
            yield Weakness(mutant.mutation, case.where(()), case.id, text, fixes, has_judge)
        self.mutants += played
        self.caught += caught
        if has_judge and not caught:
            yield _finding("not_audited", case, "the audit calls no judge, and no other check caught anything")
        elif not played:
            yield _finding("not_audited", case, "no bad agent differs from its good run")
        else:
            self.audited += 1
