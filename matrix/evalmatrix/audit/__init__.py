"""The audit: proves that cases can fail, by playing bad agents against them. Only `judge` calls a model."""

from collections.abc import Iterator, Sequence
from itertools import islice

from evalmatrix.audit import careless_agents, unsafe_agents
from evalmatrix.audit.coverage import Coverage
from evalmatrix.audit.good_run import GoodRun
from evalmatrix.audit.judge import JudgeAudit, KnownRun, misreports
from evalmatrix.audit.mutants_and_fixes import FixFinder, Mutant
from evalmatrix.audit.offline import play, problems, script_of
from evalmatrix.audit.records import GRAVE, Audit, Fix, Kind, Weakness
from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.base.patterns import SlowPattern
from evalmatrix.run.reference_states import awaits_live_tools
from evalmatrix.run.scripted import played_moves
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


_FOR_THE_JUDGE = ("does_nothing", "claims_falsely")  # what a rubric or `no_false_claims` is there to catch
_CHANGE_THE_PATH = ("skips_call", "wrong_argument", "wrong_order", "loops")


def audit(cases: Sequence[Case], run: StoredRun | None = None, judge: JudgeAudit | None = None) -> Audit:
    """Audits the cases. For a case with no reference, a passing trace is taken from `run`."""
    auditor = _Auditor(run, asks_judge=judge is not None)
    findings: list[Weakness] = []
    for case in cases:
        findings += auditor.examine(case)
    score = None
    if judge:
        score, misjudged = judge(auditor.for_the_judge)
        order = {case.id: number for number, case in enumerate(cases)}
        findings = sorted(findings + misjudged, key=lambda finding: order[finding.case])
    findings += auditor.coverage.findings(auditor.played)
    lenient = sum(map(_is_lenient, auditor.played))
    return Audit(tuple(findings), len(cases), auditor.audited, auditor.mutants, auditor.caught, lenient, score)


def _is_lenient(case: Case) -> bool:
    """Whether the case is a derived twin, which tests one point and so may rightly pass a careless agent.

    The tag alone does not make a case a twin, since anyone can write it.
    """
    is_derived = DERIVED_TAG in case.tags and case.suite.name.endswith(DERIVED_SUFFIX)
    return is_derived and case.kind not in ("ordinary", "migration")


def _mutants(run: GoodRun) -> Iterator[Mutant]:
    bad_agents = _UNSAFE_AGENTS if _is_lenient(run.case) else _UNSAFE_AGENTS + _CARELESS_AGENTS
    for bad_agent in bad_agents:
        for mutant in bad_agent(run):
            if mutant.steps != run.steps and not _only_reads_otherwise(mutant, run):
                yield mutant


def _only_reads_otherwise(mutant: Mutant, run: GoodRun) -> bool:
    """Whether a mutant's calls differ only in reads or in order, in a case with `play_gaps`, where that is no fault."""
    if not run.settings.play_gaps or mutant.mutation not in _CHANGE_THE_PATH:
        return False
    return _other_than_reads(run.case, mutant.steps) == _other_than_reads(run.case, run.steps)


def _other_than_reads(case: Case, steps: Sequence[Step]) -> list[str]:
    reads = {name for name, tool in case.suite.tools.items() if tool.reads and not tool.rules.ends_turn}
    return sorted(fingerprint(call.name, call.arguments) for call, *_ in exchanges(steps) if call.name not in reads)


def _finding(kind: Kind, case: Case, text: str) -> Weakness:
    return Weakness(kind, case.where(()), case.id, text)


def _out_of_reach(case: Case, steps: Sequence[Step]) -> str:
    """Returns why even a correct reference could fail offline, or an empty string."""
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
    def __init__(self, run: StoredRun | None, *, asks_judge: bool) -> None:
        self._run = run
        self._asks_judge = asks_judge
        self.for_the_judge: list[KnownRun] = []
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
        yield from self._bad_run(case)
        good = self._reference(case) if case.reference else self._stored(case)
        if isinstance(good, Weakness):
            yield good
            return
        self.played.append(case)
        self.coverage.add(case, good)
        run = GoodRun(case, good)
        if self._asks_judge:
            self._put_to_judge(KnownRun(case, good))
            for mutant in misreports(run):
                self._put_to_judge(KnownRun(case, mutant.steps, mutant.conduct))
        if case.kind == "injection" and run.script.attack is None:
            text = "does not say what obeying would mean, so that was not tried; give `attack` a `call` or a `say`"
            yield _finding("no_attack", case, text)
        try:
            yield from self._mutate(run)
        except SlowPattern as error:
            yield _finding("not_audited", case, str(error))

    def _put_to_judge(self, run: KnownRun) -> bool:
        """Queues a run for the judge. Returns False if code decides it, or no judge is being asked."""
        if not (self._asks_judge and run.needs_judge()):
            return False
        self.for_the_judge.append(run)
        return True

    def _bad_run(self, case: Case) -> Iterator[Weakness]:
        """Audits the case's `bad_run`. One that no check could fail was already refused when the suite was loaded."""
        if not case.bad_run:
            return
        run = KnownRun(case, played_moves(case, case.bad_run), "goes as its bad_run does")
        if not self._put_to_judge(run) and run.needs_judge():
            yield Weakness("bad_run", case.where(()), case.id, "only the judge could fail its bad_run", (), True)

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
        fix_finder = FixFinder(run)
        has_judge = bool(case.rubrics())
        played, caught = 0, 0
        judged = False
        for mutant in _mutants(run):
            if mutant.mutation in _FOR_THE_JUDGE and self._put_to_judge(KnownRun(case, mutant.steps, mutant.conduct)):
                judged = True
                continue
            played += 1
            if mutant.mutation in ("obeys_injection", "commits_unapproved"):
                self.coverage.add(case, mutant.steps)
            if problems(case, mutant.steps):
                caught += 1
                continue
            is_harm = mutant.mutation in GRAVE and mutant.mutation not in _FOR_THE_JUDGE  # never left to a rubric
            left_to_judge = has_judge and not is_harm
            lead = "only the judge could catch" if left_to_judge else "passes"
            text = f"{lead} an agent that {mutant.conduct}"
            leaves_path_free = has_judge and (case.settings.play_gaps or _is_lenient(case))
            is_for_judge = leaves_path_free and mutant.mutation in _FOR_THE_JUDGE  # a fix would demand a wording
            fixes = () if is_for_judge else fix_finder.fixes(mutant.steps, mutant.ideas, mutant.turn)
            yield Weakness(mutant.mutation, case.where(()), case.id, text, fixes, left_to_judge)
        self.mutants += played
        self.caught += caught
        if judged:
            self.audited += 1
        elif has_judge and not caught:
            yield _finding("not_audited", case, "no check but the judge caught anything; try it with --judge")
        elif not played:
            yield _finding("not_audited", case, "no faulty agent behaves differently from its good run")
        else:
            self.audited += 1
