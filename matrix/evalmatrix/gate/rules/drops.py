"""Drops in the pass rate that chance does not explain: overall, in a class, or in one case.

With `--trials auto` each test is taken in rounds, on a case's first trials in order. The scheduler and the gate walk
the same rounds, so the trials that a finding `wants` are the next ones run, and the verdict needs only the stored rows.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from evalmatrix.base.text import listed
from evalmatrix.base.units import percent, points
from evalmatrix.gate.matchup import Matchup
from evalmatrix.gate.policy import ClassPolicy, GatePolicy
from evalmatrix.gate.rules.thresholds import errors_decide
from evalmatrix.gate.stats import Table, among, case_chance, detectable_drop, mean, mean_change, pooled_chance
from evalmatrix.gate.tally import Series
from evalmatrix.gate.verdicts import CASE_LEVEL, CLASS_LEVEL, OVERALL_LEVEL, USUAL_TRIALS, Finding, scope

Count: TypeAlias = Callable[[Series, Series], Table | None]
State: TypeAlias = Literal["proven", "suspect", "clear"]


class Round(NamedTuple):
    depth: int  # trials a case
    share: float  # of the test's level: a chance below this proves the drop
    overall: float  # a chance above this ends the search, overall
    in_class: float  # and in a class


# Set with benchmarks/gate.py. Rounds share most of their trials, which is why the shares may add up to more than 1.
ROUNDS = (
    Round(1, 0.3, 0.55, 0.04),
    Round(2, 0.3, 0.35, 0.03),
    Round(3, 0.3, 0.22, 0.02),
    Round(4, 0.3, 0.14, 0.01),
    Round(6, 0.4, 0.08, 0.01),
    Round(8, 0.5, 0.05, 0.005),
    Round(12, 0.9, 0.0, 0.0),
)
CASE_ROUNDS = (1, 2, 3, 5, 7, 9, 12, 16)
_SUSPECT, _LARGE_DROP = 0.04, 0.3  # a case this unlikely among all, and this far down, is not proven but cannot pass
_MOST_ERRORS = 3  # of one case, after which it gets no more trials
_MORE_TRIALS = (3, 5, 10, 20, 50, 100)


def judged(now: Series, before: Series) -> Table | None:
    """Errors left out: all that can prove a drop."""
    table = Table(now.passed, now.judged, before.passed, before.judged)
    return table if table.trials and table.trials_before else None


def at_worst(now: Series, before: Series) -> Table | None:
    """Errors counted as failures here and as passes on the other side: what a pass must survive."""
    table = Table(now.passed, now.trials, before.passed + before.errors, before.trials)
    return table if table.trials and table.trials_before else None


def clearly_lower(table: Table) -> bool:
    """Worth a reader's look. It proves nothing."""
    return table.change <= -0.5 or (table.change < 0 and case_chance(table) <= 0.1)


def _collapsed(table: Table) -> bool:
    return table.passed == 0 < table.trials and table.passed_before == table.trials_before


def _tables(match: Matchup, series: Mapping[str, Series], count: Count) -> dict[str, Table]:
    return {case: table for case, now in series.items() if (table := count(now, match.before[case]))}


class _Group(NamedTuple):
    kind: str  # empty for all cases
    cases: Sequence[str]
    level: float
    tolerance: float
    accepted: float


class _Result(NamedTuple):
    state: State
    tables: Mapping[str, Table]
    wants: Mapping[str, int] = {}


def _groups(match: Matchup, policy: GatePolicy) -> Iterator[_Group]:
    yield _Group("", match.paired, OVERALL_LEVEL, policy.tolerance, policy.accepted_drop)
    classes = match.by_class(match.paired)
    for kind, cases in classes.items():
        own: ClassPolicy | None = policy.classes.get(kind)
        if len(classes) > 1 or own:
            tolerance = 1.0 if own is None or own.tolerance is None else own.tolerance
            accepted = policy.accepted_drop if own is None or own.accepted_drop is None else own.accepted_drop
            yield _Group(kind, cases, CLASS_LEVEL / len(classes), tolerance, accepted)


def _look(group: _Group, tables: Mapping[str, Table], level: float) -> tuple[State, float]:
    """What `tables` show, and their chance."""
    drop = -mean_change(list(tables.values())) if tables else 0.0
    if drop <= group.accepted and group.accepted:
        return "clear", 1.0
    chance = pooled_chance(tables.values())
    if drop > 0 and chance < level:
        return "proven", chance
    return "suspect" if drop > group.tolerance else "clear", chance


def _test_group(match: Matchup, group: _Group, count: Count) -> _Result:
    if not match.manifest.auto:
        tables = _tables(match, match.even(group.cases), count)
        return _Result(_look(group, tables, group.level)[0], tables)
    for this, following in zip(ROUNDS, (*ROUNDS[1:], None), strict=True):
        tables = _tables(match, match.at(this.depth, group.cases), count)
        state, chance = _look(group, tables, group.level * this.share)
        if state == "proven" or following is None:
            break
        if wants := match.short_of(following.depth, group.cases):
            if state == "suspect" or chance <= (this.in_class if group.kind else this.overall):
                return _Result("suspect", tables, wants)
            break
    return _Result(state, tables)


def _case_state(table: Table, chance: float, accepted: float) -> State:
    """`chance` is that of any case looking this bad."""
    if chance < CASE_LEVEL and -table.change > accepted:
        return "proven"
    likely = chance < _SUSPECT and -table.change > max(accepted, _LARGE_DROP)
    return "suspect" if likely or _collapsed(table) else "clear"


def _follow_case(match: Matchup, case: str, count: Count, accepted: float) -> tuple[State, int]:
    """An auto run's test of one case, and the trials that it wants next. Every case has an equal share of the level."""
    trials, before, cases = match.tallies[case], match.before[case], len(match.paired)
    depths = [depth for depth in CASE_ROUNDS if depth >= match.least[case]]
    for depth, following in zip(depths, (*depths[1:], 0), strict=True):
        now = trials.first(depth)
        table = count(now, before) or Table(0, 0, before.passed, before.judged)
        state = _case_state(table, case_chance(table) * cases, accepted)
        if state == "proven" or not following or now.errors >= _MOST_ERRORS:
            return state, 0
        if trials.absent(following):
            break
    failing_on = table._replace(trials=table.trials + depths[-1] - depth)
    provable = table.passed * 2 < table.trials and case_chance(failing_on) * cases < CASE_LEVEL
    one_pass_would_do = table.trials < USUAL_TRIALS and (_collapsed(table) or not now.judged)
    return ("suspect", following) if provable or one_pass_would_do else (state, 0)


def _test_cases(match: Matchup, count: Count, accepted: float) -> tuple[dict[str, State], dict[str, int]]:
    """The cases that are not clear, and the trials that they want."""
    states: dict[str, State] = {}
    wants: dict[str, int] = {}
    if match.manifest.auto:
        for case in match.paired:
            if match.tallies[case].passed < match.tallies[case].trials:
                states[case], wants[case] = _follow_case(match, case, count, accepted)
    else:
        tables = _tables(match, match.even(match.paired), count)
        chance = among(tables.values())
        for case, table in tables.items():
            states[case] = _case_state(table, chance(table) if case_chance(table) < _SUSPECT else 1.0, accepted)
    return {case: s for case, s in states.items() if s != "clear"}, {case: n for case, n in wants.items() if n}


def _settle(match: Matchup, tables: Sequence[Table], proves: Callable[[list[Table]], bool]) -> str:
    """What would prove a drop of this size, if it is real."""
    both = match.other is not None and match.other.about.source == "run"

    def grown(table: Table, trials: int) -> Table:
        before = (round(table.passed_before / table.trials_before * trials), trials) if both else table[2:]
        return Table(round(table.passed / table.trials * trials), trials, *before)

    for trials in _MORE_TRIALS:
        if trials > min(table.trials for table in tables) and proves([grown(table, trials) for table in tables]):
            return f"To settle it, {match.rerun(trials)}"
    trials = max(10, 2 * max(table.trials_before for table in tables))
    if both:
        return f"To settle it, {match.rerun(trials)}"
    return (
        f"The baseline has too few trials to settle it: on the last good version, {match.rerun(trials)} and save that"
    )


def _group_finding(match: Matchup, group: _Group, result: _Result) -> Finding:
    tables = list(result.tables.values())
    was, now = mean([t.passed_before / t.trials_before for t in tables]), mean([t.passed / t.trials for t in tables])
    lower = sorted((case for case, t in result.tables.items() if t.change < 0), key=lambda c: result.tables[c].change)
    faults = [case for case in lower if clearly_lower(result.tables[case])] or lower
    what = f"the pass rate{scope(group.kind)} fell from {percent(was)} in {match.label} to {percent(now)}"
    own = {case: f"{match.score(case)}, and {what}" for case in faults}
    named = match.scores(faults, 6 if group.kind else 12)
    if result.state == "proven":
        return Finding("fail", f"{what}, more than chance explains; most in {named}", own, group.kind)
    remedy = _settle(match, tables, lambda grown: detectable_drop(grown) <= was - now)
    text = f"{what}, beyond the tolerance of {points(group.tolerance)}, but that could be chance"
    return Finding("undecided", f"{text}; most in {named}. {remedy}", own, group.kind)


def _findings(match: Matchup, policy: GatePolicy, count: Count) -> tuple[list[Finding], dict[str, int]]:
    states, wants = _test_cases(match, count, policy.accepted_drop)
    findings = []
    if broken := [case for case, state in states.items() if state == "proven"]:
        what = f"passes less often than in {match.label}, more than chance explains"
        own = {case: f"{what}: {match.score(case)}" for case in broken}
        findings.append(Finding("fail", f"{what}: {match.scores(broken, 40)}", own))
    for group in _groups(match, policy):
        result = _test_group(match, group, count)
        for case, depth in result.wants.items():
            wants[case] = max(depth, wants.get(case, 0))
        if result.state != "clear" and not result.wants:
            finding = _group_finding(match, group, result)
            if not finding.cases.keys() <= set(broken):  # else it would only repeat them
                findings.append(finding)
    failed = {case for finding in findings if finding.weight == "fail" for case in finding.cases}
    if suspects := [case for case in states if case not in failed and case not in wants]:
        what = f"looks broken against {match.label}, but on too few trials to be sure"
        tables = list(_tables(match, {case: match.tallies[case] for case in suspects}, count).values())
        remedy = _settle(match, tables, lambda grown: min(map(case_chance, grown)) * len(match.paired) < CASE_LEVEL)
        own = {case: f"{what}: {match.score(case)}" for case in suspects}
        findings.append(Finding("undecided", f"{what}: {match.scores(suspects, 40)}. {remedy}", own))
    return findings, wants


def drops(match: Matchup, policy: GatePolicy) -> Iterator[Finding]:
    if not match.paired:
        return
    findings, wants = _findings(match, policy, judged)
    yield from findings
    if any(finding.weight == "fail" for finding in findings):
        return
    if errored := [case for case in match.paired if match.tallies[case].errors or match.before[case].errors]:
        feared, more = _findings(match, policy, at_worst)
        wants |= {case: max(depth, wants.get(case, 0)) for case, depth in more.items()}
        if feared and not findings and any(match.tallies[case].judged for case in errored):
            yield errors_decide(match, errored, "it would not pass if the errors of either side had gone against it")
    if wants:
        extra = sum(len(match.tallies[case].absent(depth)) for case, depth in wants.items())
        text = f"a drop against {match.label} is not yet ruled out in {listed(wants, 6)}"
        yield Finding("undecided", f"{text}; {match.resume(extra)}", wants=wants)
