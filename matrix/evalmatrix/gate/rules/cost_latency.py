"""The rule on increases in cost and latency against the reference side."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from evalmatrix.base.text import listed, percent, plural, seconds
from evalmatrix.gate import remedies
from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.increases import (
    INCREASE_LEVEL,
    Increase,
    Pairs,
    cost_increase,
    cost_pairs,
    increase_p_value,
    latency_increases,
    latency_pairs,
    too_few,
)
from evalmatrix.gate.measures import TIMINGS, Measure
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.rounds import USUAL_TRIALS, next_depth
from evalmatrix.gate.tally import known
from evalmatrix.gate.verdicts import Finding, Remedy, Rule, scope

OVERLOADED = ", but the runner was overloaded"
LESS_CONCURRENCY = Remedy("run with less concurrency")

_SUSPECT = 0.03
_GLARING = 4  # an increase beyond this many times the tolerance never passes, significant or not
_TAIL_TRIALS = 20  # below this, a p95 is only the slowest trial


_Figures: TypeAlias = Callable[[Pairs], Sequence[Increase]]  # computes the figures that a rule compares


class _Tolerance(NamedTuple):
    """How far cost or time may rise."""

    rule: Rule
    kind: str  # the class; empty for all cases
    tolerance: float
    floor: float = 0.0


def increases(comparison: Comparison, policy: GatePolicy) -> Iterator[Finding]:
    if not comparison.measured:
        return
    yield from _cost(comparison, comparison.measured, _Tolerance("cost", "", policy.cost_tolerance))
    yield from _times(
        comparison, comparison.measured, _Tolerance("latency", "", _slowdown(comparison, policy), policy.latency_floor)
    )
    for kind, cases in comparison.by_class(comparison.measured).items():
        own = policy.classes.get(kind)
        if own and own.cost_tolerance is not None:
            yield from _cost(comparison, cases, _Tolerance("cost", kind, own.cost_tolerance))
        if own and own.latency_tolerance is not None:
            yield from _times(
                comparison, cases, _Tolerance("latency", kind, own.latency_tolerance, policy.latency_floor)
            )


def _slowdown(comparison: Comparison, policy: GatePolicy) -> float:
    return policy.latency_tolerance if comparison.both_ran else policy.baseline_latency_tolerance


def _cost(comparison: Comparison, cases: Sequence[str], allowed: _Tolerance) -> Iterator[Finding]:
    pairs = cost_pairs(comparison, comparison.even(cases))
    if pairs:
        yield from _judge(comparison, pairs, lambda some: [cost_increase(some)], allowed)


def _is_machine_bound(comparison: Comparison) -> bool:
    """Whether a simulated model is compared with a baseline of the same model, so only machine speed can differ."""
    if not comparison.reference or comparison.both_ran:
        return False
    before = comparison.reference.info
    return comparison.info.simulated and before.simulated and comparison.info.model == before.model


def _times(comparison: Comparison, cases: Sequence[str], allowed: _Tolerance) -> Iterator[Finding]:
    if _is_machine_bound(comparison):
        return
    series = comparison.even(cases)
    for timing in TIMINGS:
        pairs = latency_pairs(comparison, series, timing)
        if not pairs:
            continue
        yield from _judge(comparison, pairs, partial(_percentiles, timing, _has_a_tail(pairs)), allowed)


def _percentiles(timing: Measure, has_a_tail: bool, pairs: Pairs) -> list[Increase]:
    p50, p95 = latency_increases(pairs, timing)
    return [p50, p95] if has_a_tail else [p50]


def _has_a_tail(pairs: Pairs) -> bool:
    """Whether both sides have enough trials for a p95."""
    now, before = zip(*pairs.values(), strict=True)
    return sum(map(len, now)) >= _TAIL_TRIALS and sum(map(len, before)) >= _TAIL_TRIALS


def _judge(comparison: Comparison, pairs: Pairs, figures: _Figures, allowed: _Tolerance) -> Iterator[Finding]:
    beyond = [increase for increase in figures(pairs) if increase.beyond(allowed.tolerance, allowed.floor)]
    if not beyond:
        return
    what = _in_words(comparison, beyond[0], allowed)
    where = _most_in(comparison, pairs, figures, beyond[0].name, allowed)
    finding = partial(Finding, rule=allowed.rule, detail=where, kind=allowed.kind, figure=beyond[0].name)
    chance = increase_p_value(pairs)
    proven = chance < INCREASE_LEVEL / comparison.family_size
    glaring = any(increase.beyond(allowed.tolerance * _GLARING, allowed.floor) for increase in beyond)
    depth = comparison.even_depth(pairs)
    wants = comparison.short_of(next_depth(comparison.manifest, depth), pairs)
    size_is_known = glaring or not (
        comparison.manifest.auto and wants
    )  # one trial per case shows an increase, but not its size
    if allowed.rule == "latency" and comparison.manifest.overloaded and proven:
        yield finding("undecided", brief=what + OVERLOADED, remedy=LESS_CONCURRENCY)
    elif proven and size_is_known:
        yield finding("fail", brief=what)
    elif chance < _SUSPECT or glaring or too_few(pairs):
        remedy = remedies.top_up(comparison, max(USUAL_TRIALS, 2 * depth), pairs)
        yield finding("undecided", brief=f"{what}, but that could be chance", remedy=remedy, wants=wants)
    else:
        yield finding("warning", brief=f"{what}, but a few outlying trials account for it")


def _in_words(comparison: Comparison, increase: Increase, allowed: _Tolerance) -> str:
    size = f"the tolerance is +{percent(allowed.tolerance)}"
    if increase.before:
        size = f"+{percent(increase.now / increase.before - 1)}; {size}"
    before, now = increase.show(increase.before), increase.show(increase.now)
    return f"{increase.name}{scope(allowed.kind)} rose from {before} in {comparison.label} to {now} ({size})"


def _most_in(comparison: Comparison, pairs: Pairs, figures: _Figures, at_fault: str, allowed: _Tolerance) -> str:
    """Names the cases that rose most, among those whose own figure is beyond the tolerance."""
    growth = {}
    for case, pair in pairs.items():
        for increase in figures({case: pair}):
            if increase.name == at_fault and increase.beyond(allowed.tolerance, allowed.floor):
                growth[case] = increase.now - increase.before
    names = []
    for case in sorted(growth, key=growth.__getitem__, reverse=True)[:3]:
        names.append(f"{case} (edited)" if case in comparison.changed else case)
    return f"; most in {listed(names)}" if names else ""


def unjudged_latency(comparison: Comparison, policy: GatePolicy) -> Iterator[Finding]:
    """Notes that latency is not judged: on a simulated model against its baseline, or below `latency_floor`.

    A real model gets the second note only if the floor excused a slowdown in p50. A simulated model gets it regardless,
    since its latency can vary beyond the tolerance in any run.
    """
    pairs = latency_pairs(comparison, comparison.even(comparison.measured))
    if not pairs:
        return
    if _is_machine_bound(comparison):
        yield Finding("note", "latency", "a simulated model's latency depends only on the machine, so it is not judged")
        return
    p50, _ = latency_increases(pairs)
    tolerance, floor = _slowdown(comparison, policy), policy.latency_floor
    if floor and (comparison.info.simulated or (p50.beyond(tolerance) and not p50.beyond(tolerance, floor))):
        yield Finding("note", "latency", f"a slowdown of less than {seconds(floor)} is not judged (`latency_floor`)")


def uncompared(comparison: Comparison) -> Iterator[Finding]:
    """Warns of what was not compared: a cost that either side lacks, or a timing that only one side has."""
    cases = comparison.judged_on_both_sides(comparison.measured)
    if not cases or comparison.manifest.replay_of:
        return
    series = comparison.all_trials(cases)
    unpriced = series.keys() - cost_pairs(comparison, series).keys()
    if unpriced:
        where = "" if len(unpriced) == len(cases) else f" in {plural(len(unpriced), 'case')}"
        why = ", since a price or a token count is unknown for one of the two"
        yield Finding("warning", "cost", f"cost was not compared{where}", why)
    if any(comparison.tallies[case].reused for case in cases):
        return  # the summary says that those trials are not compared on time
    for timing in TIMINGS:
        known_now = any(known(comparison.tallies[case].column(timing)) for case in cases)
        known_before = any(known(comparison.before[case].column(timing)) for case in cases)
        if known_now != known_before:
            yield Finding(
                "warning",
                "latency",
                f"{timing.timing} was not compared",
                ", since it was measured for only one of the two",
            )
