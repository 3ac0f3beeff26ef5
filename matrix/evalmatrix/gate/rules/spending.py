"""Cost and time against the other side."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from evalmatrix.base.text import listed, plural
from evalmatrix.base.units import percent, seconds
from evalmatrix.gate import remedies
from evalmatrix.gate.matchup import Matchup
from evalmatrix.gate.measures import TIMINGS, Measure
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.rises import (
    RISE_LEVEL,
    Pairs,
    Rise,
    cost_pairs,
    cost_rise,
    latency_pairs,
    latency_rises,
    rise_chance,
    too_few,
)
from evalmatrix.gate.rounds import USUAL_TRIALS, deeper
from evalmatrix.gate.tally import known
from evalmatrix.gate.verdicts import Finding, Remedy, Rule, scope

OVERLOADED = ", but the runner was overloaded"
LESS_CONCURRENCY = Remedy("run with less concurrency")

_SUSPECT = 0.03
_GLARING = 4  # times the tolerance: a rise that never passes, whatever the ranks say
_TAIL_TRIALS = 20  # below this, a p95 is only the slowest trial


_Figures: TypeAlias = Callable[[Pairs], Sequence[Rise]]  # those that a rule compares, of any cases


class _Allowance(NamedTuple):
    """How far cost or time may rise."""

    rule: Rule
    kind: str  # the class; empty for all cases
    tolerance: float
    floor: float = 0.0


def rises(match: Matchup, policy: GatePolicy) -> Iterator[Finding]:
    if not match.measured:
        return
    yield from _cost(match, match.measured, _Allowance("cost", "", policy.cost_tolerance))
    yield from _times(match, match.measured, _Allowance("latency", "", _slowdown(match, policy), policy.latency_floor))
    for kind, cases in match.by_class(match.measured).items():
        own = policy.classes.get(kind)
        if own and own.cost_tolerance is not None:
            yield from _cost(match, cases, _Allowance("cost", kind, own.cost_tolerance))
        if own and own.latency_tolerance is not None:
            yield from _times(match, cases, _Allowance("latency", kind, own.latency_tolerance, policy.latency_floor))


def _slowdown(match: Matchup, policy: GatePolicy) -> float:
    return policy.latency_tolerance if match.both_ran else policy.baseline_latency_tolerance


def _cost(match: Matchup, cases: Sequence[str], allowance: _Allowance) -> Iterator[Finding]:
    pairs = cost_pairs(match, match.even(cases))
    if pairs:
        yield from _judge(match, pairs, lambda some: [cost_rise(some)], allowance)


def _times_the_machine(match: Matchup) -> bool:
    """A simulated model runs on the runner's own processor, so beside its own baseline only the machine can differ."""
    if not match.other or match.both_ran:
        return False
    before = match.other.info
    return match.info.simulated and before.simulated and match.info.model == before.model


def _times(match: Matchup, cases: Sequence[str], allowance: _Allowance) -> Iterator[Finding]:
    if _times_the_machine(match):
        return
    series = match.even(cases)
    for timing in TIMINGS:
        pairs = latency_pairs(match, series, timing)
        if not pairs:
            continue
        yield from _judge(match, pairs, partial(_percentiles, timing, _has_a_tail(pairs)), allowance)


def _percentiles(timing: Measure, has_a_tail: bool, pairs: Pairs) -> list[Rise]:
    p50, p95 = latency_rises(pairs, timing)
    return [p50, p95] if has_a_tail else [p50]


def _has_a_tail(pairs: Pairs) -> bool:
    """Whether both sides have enough trials for a p95."""
    now, before = zip(*pairs.values(), strict=True)
    return sum(map(len, now)) >= _TAIL_TRIALS and sum(map(len, before)) >= _TAIL_TRIALS


def _judge(match: Matchup, pairs: Pairs, figures: _Figures, allowance: _Allowance) -> Iterator[Finding]:
    beyond = [rise for rise in figures(pairs) if rise.beyond(allowance.tolerance, allowance.floor)]
    if not beyond:
        return
    what = _in_words(match, beyond[0], allowance)
    where = _most_in(match, pairs, figures, beyond[0].name, allowance)
    finding = partial(Finding, rule=allowance.rule, detail=where, kind=allowance.kind, figure=beyond[0].name)
    chance = rise_chance(pairs)
    proven = chance < RISE_LEVEL / match.comparisons
    glaring = any(rise.beyond(allowance.tolerance * _GLARING, allowance.floor) for rise in beyond)
    depth = match.even_depth(pairs)
    wants = match.short_of(deeper(match.manifest, depth), pairs)
    size_is_known = glaring or not (match.manifest.auto and wants)  # one trial a case shows a rise, but not its size
    if allowance.rule == "latency" and match.manifest.overloaded and proven:
        yield finding("undecided", brief=what + OVERLOADED, remedy=LESS_CONCURRENCY)
    elif proven and size_is_known:
        yield finding("fail", brief=what)
    elif chance < _SUSPECT or glaring or too_few(pairs):
        remedy = remedies.top_up(match, max(USUAL_TRIALS, 2 * depth), pairs)
        yield finding("undecided", brief=f"{what}, but that could be chance", remedy=remedy, wants=wants)
    else:
        yield finding("warning", brief=f"{what}, but a few outlying trials account for it")


def _in_words(match: Matchup, rise: Rise, allowance: _Allowance) -> str:
    size = f"the tolerance is +{percent(allowance.tolerance)}"
    if rise.before:
        size = f"+{percent(rise.now / rise.before - 1)}; {size}"
    before, now = rise.show(rise.before), rise.show(rise.now)
    return f"{rise.name}{scope(allowance.kind)} rose from {before} in {match.label} to {now} ({size})"


def _most_in(match: Matchup, pairs: Pairs, figures: _Figures, at_fault: str, allowance: _Allowance) -> str:
    """Only a case whose own figure rose beyond the allowance is named."""
    growth = {}
    for case, pair in pairs.items():
        for rise in figures({case: pair}):
            if rise.name == at_fault and rise.beyond(allowance.tolerance, allowance.floor):
                growth[case] = rise.now - rise.before
    names = []
    for case in sorted(growth, key=growth.__getitem__, reverse=True)[:3]:
        names.append(f"{case} (edited)" if case in match.changed else case)
    return f"; most in {listed(names)}" if names else ""


def unjudged_latency(match: Matchup, policy: GatePolicy) -> Iterator[Finding]:
    """Why a rise beyond the tolerance can stand beside a pass. A simulated model's time swings so in any run."""
    pairs = latency_pairs(match, match.even(match.measured))
    if not pairs:
        return
    if _times_the_machine(match):
        yield Finding("note", "latency", "a simulated model's latency depends only on the machine, so it is not judged")
        return
    p50, _ = latency_rises(pairs)
    tolerance, floor = _slowdown(match, policy), policy.latency_floor
    if floor and (match.info.simulated or (p50.beyond(tolerance) and not p50.beyond(tolerance, floor))):
        yield Finding("note", "latency", f"a slowdown of less than {seconds(floor)} is not judged (`latency_floor`)")


def uncompared(match: Matchup) -> Iterator[Finding]:
    """What is known on one side at most cannot be compared, and a pass must say so."""
    cases = match.judged_on_both_sides(match.measured)
    if not cases or match.manifest.replay_of:
        return
    series = match.all_trials(cases)
    unpriced = series.keys() - cost_pairs(match, series).keys()
    if unpriced:
        where = "" if len(unpriced) == len(cases) else f" in {plural(len(unpriced), 'case')}"
        why = ", since a price or a token count is unknown for one of the two"
        yield Finding("warning", "cost", f"cost was not compared{where}", why)
    if any(match.tallies[case].reused for case in cases):
        return  # the summary says that those trials are not compared on time
    for timing in TIMINGS:
        known_now = any(known(match.tallies[case].column(timing)) for case in cases)
        known_before = any(known(match.before[case].column(timing)) for case in cases)
        if known_now != known_before:
            yield Finding(
                "warning",
                "latency",
                f"{timing.timing} was not compared",
                ", since it was measured for only one of the two",
            )
