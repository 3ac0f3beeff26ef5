"""Significance tests for a drop in the pass rate, in a group of cases or in one case.

A drop is *proven* if it is significant at the test's level divided among all the comparisons of the run. It is
*suspect* if it would be significant had its target run alone, so adding targets never turns a failure into a pass. A
drop can also be suspect for its size: beyond a group's tolerance, or from always passing to never passing.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise, zip_longest
from math import prod
from typing import Literal, NamedTuple, TypeAlias

from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.policy import ClassPolicy, GatePolicy
from evalmatrix.gate.rounds import (
    ALL_TRIALS,
    AUTO_CASE_DEPTHS,
    CASE_LEVEL,
    CLASS_LEVEL,
    OVERALL_LEVEL,
    USUAL_TRIALS,
    Round,
    most_trials,
    rounds_of,
)
from evalmatrix.gate.stats import Table, adjusted_p_value, case_p_value, mean_change, pooled_p_value
from evalmatrix.gate.tally import Series

# Makes a case's table, if both sides have trials for it.
MakeTable: TypeAlias = Callable[[Series, Series], Table | None]
State: TypeAlias = Literal["proven", "suspect", "clear"]

# A case with an adjusted p-value this low and a drop this large is not proven broken, but cannot pass.
_SUSPECT = 0.04
_LARGE_DROP = 0.3
_MOST_ERRORS = 3  # an auto run gives a case no more trials after this many errors


def without_errors(now: Series, before: Series) -> Table | None:
    """Builds a table that leaves errors out. Only such a table can prove a drop."""
    if not now.judged or not before.judged:
        return None
    return Table(now.passed, now.judged, before.passed, before.judged)


def worst_case(now: Series, before: Series) -> Table | None:
    """Builds a table that counts errors as the candidate's failures and the reference side's passes."""
    if not now.trials or not before.trials:
        return None
    return Table(now.passed, now.trials, before.passed + before.errors, before.trials)


def clearly_lower(table: Table) -> bool:
    """Whether a drop is large enough to point out in a report. This is not a significance test."""
    return table.change <= -0.5 or (table.change < 0 and case_p_value(table) <= 0.1)


def tables_of(comparison: Comparison, series: Mapping[str, Series], make_table: MakeTable) -> dict[str, Table]:
    tables = {}
    for case, now in series.items():
        table = make_table(now, comparison.before[case])
        if table:
            tables[case] = table
    return tables


class CaseGroup(NamedTuple):
    """Cases that are tested together."""

    kind: str  # empty for all cases
    cases: Sequence[str]
    level: float
    tolerance: float
    accepted_drop: float


class GroupResult(NamedTuple):
    state: State
    tables: Mapping[str, Table]
    wants: Mapping[str, int] = {}


def groups(comparison: Comparison, policy: GatePolicy) -> Iterator[CaseGroup]:
    yield CaseGroup("", comparison.paired, OVERALL_LEVEL, policy.tolerance, policy.accepted_drop)
    classes = comparison.by_class(comparison.paired)
    for kind, cases in classes.items():
        if len(classes) == 1 and kind not in policy.classes:
            continue  # its test would be the overall one
        own = policy.classes.get(kind) or ClassPolicy.model_construct()
        tolerance = 1.0 if own.tolerance is None else own.tolerance
        accepted_drop = policy.accepted_drop if own.accepted_drop is None else own.accepted_drop
        yield CaseGroup(kind, cases, CLASS_LEVEL / len(classes), tolerance, accepted_drop)


def _group_state(
    comparison: Comparison, group: CaseGroup, tables: Mapping[str, Table], share: float
) -> tuple[State, float]:
    """Returns the state that `tables` show, and their p-value."""
    drop = -mean_change(list(tables.values())) if tables else 0.0
    if group.accepted_drop and drop <= group.accepted_drop:
        return "clear", 1.0
    chance = pooled_p_value(tables.values())
    level = group.level * share
    if drop > 0 and chance < level / comparison.family_size:
        return "proven", chance
    if drop > group.tolerance or (drop > 0 and chance < level):
        return "suspect", chance
    return "clear", chance


def examine_group(comparison: Comparison, group: CaseGroup, make_table: MakeTable) -> GroupResult:
    rounds = rounds_of(comparison.manifest)
    for this, following in pairwise(rounds):
        tables = tables_of(comparison, comparison.at(this.depth, group.cases), make_table)
        state, chance = _group_state(comparison, group, tables, this.share)
        if state == "proven":
            return GroupResult(state, tables)
        wants = comparison.short_of(following.depth, group.cases)
        if not wants:
            continue
        worth_a_round = this.in_class if group.kind else this.overall
        if state == "suspect" or chance <= worth_a_round:
            return GroupResult("suspect", tables, wants)
        return GroupResult(state, tables)
    tables = tables_of(comparison, comparison.even(group.cases), make_table)
    state, _ = _group_state(comparison, group, tables, rounds[-1].share)
    return GroupResult(state, tables)


class CaseResults(NamedTuple):
    states: dict[str, State]  # of the cases that were tested; the others are clear
    wants: dict[str, int]

    def having(self, state: State) -> list[str]:
        return [case for case, own in self.states.items() if own == state]


def _collapsed(table: Table) -> bool:
    never_passes = table.trials > 0 and table.passed == 0
    always_passed = table.passed_before == table.trials_before
    return never_passes and always_passed


def _case_state(comparison: Comparison, table: Table, chance: float, share: float, accepted_drop: float) -> State:
    """Classifies one case. `chance` is its p-value, adjusted for the number of cases."""
    drop = -table.change
    if drop > accepted_drop:
        if chance < CASE_LEVEL * share / comparison.family_size:
            return "proven"
        if chance < CASE_LEVEL * share or (chance < _SUSPECT and drop > _LARGE_DROP):
            return "suspect"
    return "suspect" if _collapsed(table) else "clear"


def examine_cases(comparison: Comparison, make_table: MakeTable, accepted_drop: float) -> CaseResults:
    if comparison.manifest.auto:
        return _follow_cases(comparison, make_table, accepted_drop)
    results = CaseResults({}, {})
    rounds = _case_rounds(comparison)
    looked_at = comparison.paired
    for this, following in zip_longest(rounds, rounds[1:]):
        tables = tables_of(comparison, comparison.at(this.depth, comparison.paired), make_table)
        adjusted = adjusted_p_value(tables.values())
        for case in looked_at:
            table = tables.get(case)
            if table is None:
                continue
            chance = adjusted(table) if case_p_value(table) < _SUSPECT else 1.0
            results.states[case] = _case_state(comparison, table, chance, this.share, accepted_drop)
            if results.states[case] == "suspect" and following and _wants_round(comparison, case, table, following):
                results.wants.setdefault(case, following.depth)
        deeper = [case for case in looked_at if comparison.tallies[case].depth > this.depth]
        looked_at = [case for case in deeper if results.states.get(case) != "proven"]
        if not looked_at:
            break
    return results


def _case_rounds(comparison: Comparison) -> list[Round]:
    """Returns the rounds for testing single cases. The last takes all trials, for cases that were topped up by name."""
    if comparison.manifest.extends:
        rounds = rounds_of(comparison.manifest)
        return [*rounds, ALL_TRIALS._replace(share=rounds[-1].share)]
    return [Round(comparison.even_depth(comparison.paired), 1.0), ALL_TRIALS]


def _wants_round(comparison: Comparison, case: str, table: Table, following: Round) -> bool:
    """Whether a suspect case should get another round.

    It gets none if the baseline is too small to prove a drop, since one lucky pass would then clear the case.
    """
    most = most_trials(comparison.manifest)
    if (
        following.depth > most
        or not comparison.manifest.extends
        or not comparison.tallies[case].absent(following.depth)
    ):
        return False
    return comparison.both_ran or case_p_value(table._replace(passed=0, trials=most)) < CASE_LEVEL


def _follow_cases(comparison: Comparison, make_table: MakeTable, accepted_drop: float) -> CaseResults:
    results = CaseResults({}, {})
    for case in comparison.paired:
        if comparison.tallies[case].passed == comparison.tallies[case].trials:
            continue
        results.states[case], wanted = _follow_case(comparison, case, make_table, accepted_drop)
        if wanted:
            results.wants[case] = wanted
    return results


def _follow_case(comparison: Comparison, case: str, make_table: MakeTable, accepted_drop: float) -> tuple[State, int]:
    """Tests one case of an auto run. Returns its state, and the total trials that it needs next (0 for no more).

    The significance level is divided equally among the cases.
    """
    trials, before = comparison.tallies[case], comparison.before[case]
    depths = [depth for depth in AUTO_CASE_DEPTHS if depth >= comparison.least[case]]
    depths[-1] = max(depths[-1], trials.depth)
    for depth, following in pairwise([*depths, 0]):
        now = trials.first(depth)
        table = make_table(now, before)
        state: State = "clear"
        if table:
            state = _case_state(comparison, table, case_p_value(table) * len(comparison.paired), 1.0, accepted_drop)
        if state == "proven" or not following or now.errors >= _MOST_ERRORS:
            return state, 0
        if trials.absent(following):
            break
    table = table or Table(0, 0, before.passed, before.judged)
    failing_on = table._replace(trials=table.trials + depths[-1] - depth)
    provable = table.passed * 2 < table.trials and case_p_value(failing_on) * len(comparison.paired) < CASE_LEVEL
    one_pass_would_do = table.trials < USUAL_TRIALS and (_collapsed(table) or not now.judged)
    if provable or one_pass_would_do:
        return "suspect", following
    return state, 0


def can_detect_drop(comparison: Comparison, depth: int = 0) -> bool:
    """Whether a drop would be significant if every trial failed, with the run's trials or `depth` per case."""
    tables = []
    for table in tables_of(comparison, comparison.all_trials(comparison.paired), without_errors).values():
        worst = table._replace(passed=0, trials=max(table.trials, depth))
        if comparison.both_ran and not comparison.manifest.auto and depth > table.trials_before:
            worst = worst._replace(passed_before=round(table.rate_before * depth), trials_before=depth)
        tables.append(worst)
    if not tables:
        return False
    rounds = rounds_of(comparison.manifest)
    depth = max(depth, comparison.even_depth(comparison.paired))
    share = max((each.share for each in rounds if each.depth <= depth), default=rounds[0].share)
    chances = list(map(case_p_value, tables))
    if prod(chances) * comparison.family_size < OVERALL_LEVEL * share:  # the pooled p-value if nothing passes
        return True
    return comparison.manifest.auto and min(chances) * len(comparison.paired) * comparison.family_size < CASE_LEVEL


def significant_gains(comparison: Comparison) -> set[str]:
    """Returns the cases that pass significantly more often, and every case of a group (a class, or all) that does."""
    tables = tables_of(comparison, comparison.even(comparison.paired), without_errors)
    swapped = {case: table.swapped() for case, table in tables.items()}
    adjusted = adjusted_p_value(swapped.values())
    risen = {case for case, table in swapped.items() if adjusted(table) < CASE_LEVEL}
    for group in groups(comparison, GatePolicy.model_construct()):
        own = [swapped[case] for case in group.cases if case in swapped]
        if own and mean_change(own) < 0 and pooled_p_value(own) < group.level:
            risen.update(group.cases)
    return risen
