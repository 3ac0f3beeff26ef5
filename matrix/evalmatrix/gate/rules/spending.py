"""Cost and latency: absolute ceilings, and rises against the other side.

Both have heavy tails, so one slow or costly trial can move a mean or a p95 far. A rise beyond the tolerance fails only
when the ranks of the trials agree, by the same exact tests that judge the pass rate.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import isnan
from typing import Literal, NamedTuple, TypeAlias

from evalmatrix.base.text import listed
from evalmatrix.base.units import dollars, percent, seconds
from evalmatrix.gate.matchup import Matchup
from evalmatrix.gate.policy import GatePolicy, Thresholds
from evalmatrix.gate.stats import Table, among, case_chance, mean, pooled_chance, quantiles
from evalmatrix.gate.tally import COST, SECONDS, Series, known
from evalmatrix.gate.verdicts import USUAL_TRIALS, Finding, scope

Values: TypeAlias = Sequence[float]
Pairs: TypeAlias = Mapping[str, tuple[Values, Values]]  # by case: now and before

_PROVEN = 0.005  # for each of the three tests
_SUSPECT = 0.03
_GLARING = 4  # times the tolerance: a rise that never passes, whatever the ranks say
_TAIL_TRIALS = 20  # below this, a p95 is only the slowest trial


class Rise(NamedTuple):
    name: str
    now: float
    before: float
    show: Callable[[float], str]

    def beyond(self, tolerance: float, floor: float = 0.0) -> bool:
        return self.now > self.before * (1 + tolerance) * (1 + 1e-6) and self.now - self.before >= floor * (1 - 1e-6)


def _paired(
    match: Matchup, series: Mapping[str, Series], now: Callable[[Series], Values], before: Callable[[Series], Values]
) -> Pairs:
    pairs = ((case, known(now(trials)), known(before(match.before[case]))) for case, trials in series.items())
    return {case: (ours, theirs) for case, ours, theirs in pairs if ours and theirs}


def cost_pairs(match: Matchup, series: Mapping[str, Series]) -> Pairs:
    """Known costs at one day's list rates, blind to the prompt cache."""
    ours, theirs = match.info.rates, match.other and match.other.rates
    if match.manifest.replay_of or not ours or not theirs:
        return {}
    return _paired(match, series, lambda trials: trials.list_costs(ours), lambda trials: trials.list_costs(theirs))


def latency_pairs(match: Matchup, series: Mapping[str, Series]) -> Pairs:
    def times(trials: Series) -> Values:
        return trials.column(SECONDS)

    return {} if match.manifest.replay_of else _paired(match, series, times, times)


def cost_rise(pairs: Pairs) -> Rise:
    now, before = (mean([mean(values) for values in side]) for side in zip(*pairs.values(), strict=True))
    return Rise("the cost of a trial", now, before, dollars)


def latency_rises(pairs: Pairs) -> list[Rise]:
    """p50, then p95."""
    now, before = (quantiles(side, 0.5, 0.95) for side in zip(*pairs.values(), strict=True))
    return [Rise("latency p50", now[0], before[0], seconds), Rise("latency p95", now[1], before[1], seconds)]


def _split(now: Values, before: Values, cut: float) -> Table:
    """A table in which to pass is to stay at or below `cut`."""
    return Table(sum(value <= cut for value in now), len(now), sum(value <= cut for value in before), len(before))


def _chance(pairs: Pairs) -> float:
    """The least chance of three: that most cases rose, that one case did, and that the tail of all trials did."""
    halves, tops = [], []
    for now, before in pairs.values():
        ordered = sorted([*now, *before])
        middle = ordered[(len(ordered) - 1) // 2]
        if middle == ordered[-1]:  # a tie with the top would leave nothing above the cut
            middle = max((value for value in ordered if value < middle), default=middle)
        halves.append(_split(now, before, middle))
        tops.append(_split(now, before, ordered[len(before) - 1]))
    (tail,) = quantiles([[*now, *before] for now, before in pairs.values()], 0.9)
    tails = [_split(now, before, tail) for now, before in pairs.values()]
    return min(pooled_chance(halves), among(tops)(min(tops, key=case_chance)), pooled_chance(tails))


def clearly_higher(pairs: Pairs) -> bool:
    """Whether the first side's values are higher by more than chance explains."""
    return bool(pairs) and _chance(pairs) < _PROVEN


def _too_few(pairs: Pairs) -> bool:
    """Whether even every trial being worse than every earlier one would prove little."""
    best = 1.0
    for now, before in pairs.values():
        best *= case_chance(Table(0, len(now), len(before), len(before)))
    return best > _PROVEN**2


def _judge_rise(
    match: Matchup, kind: str, pairs: Pairs, rises: Sequence[Rise], tolerance: float, floor: float, *, provable: bool
) -> Iterator[Finding]:
    if not (beyond := [rise for rise in rises if rise.beyond(tolerance, floor)]):
        return
    rise, chance = beyond[0], _chance(pairs)
    growth = {case: mean(now) - mean(before) for case, (now, before) in pairs.items()}
    most = listed(sorted((case for case in growth if growth[case] > 0), key=lambda case: -growth[case])[:3])
    size = f"+{percent(rise.now / rise.before - 1)}; " if rise.before else ""
    what = (
        f"{rise.name}{scope(kind)} rose from {rise.show(rise.before)} in {match.label} to {rise.show(rise.now)} "
        f"({size}the tolerance is +{percent(tolerance)})" + (f", most in {most}" if most else "")
    )
    glaring = any(each.beyond(tolerance * _GLARING, floor) for each in beyond)
    wants = match.short_of(USUAL_TRIALS, pairs) if match.manifest.auto else {}
    if chance < _PROVEN and not provable:
        yield Finding("undecided", f"{what}, but the runner was overloaded; run with less concurrency", kind=kind)
    elif chance < _PROVEN and (glaring or not wants):  # one trial a case shows that it rose, but not by how much
        yield Finding("fail", what, kind=kind)
    elif chance < _SUSPECT or glaring or _too_few(pairs):
        fewest = min(len(now) for now, _ in pairs.values())
        depth = USUAL_TRIALS if fewest < USUAL_TRIALS else 2 * fewest
        text = f"{what}, but that could be chance. To settle it, {match.rerun(depth)}"
        yield Finding("undecided", text, kind=kind, wants=wants)
    else:
        yield Finding("warning", f"{what}, but a few outlying trials account for it", kind=kind)


def _rises(
    match: Matchup, kind: str, cases: Sequence[str], cost: float | None, latency: float | None, floor: float
) -> Iterator[Finding]:
    series = match.even(cases)
    if cost is not None and (pairs := cost_pairs(match, series)):
        yield from _judge_rise(match, kind, pairs, [cost_rise(pairs)], cost, 0.0, provable=True)
    if latency is not None and (pairs := latency_pairs(match, series)):
        trials = min(sum(map(len, side)) for side in zip(*pairs.values(), strict=True))
        rises = latency_rises(pairs)[: 1 if trials < _TAIL_TRIALS else 2]
        yield from _judge_rise(match, kind, pairs, rises, latency, floor, provable=not match.manifest.overloaded)


def _ceilings(match: Matchup, kind: str, cases: Sequence[str], limits: Thresholds) -> Iterator[Finding]:
    if limits.max_cost_per_trial is None and limits.max_latency_p50 is None and limits.max_latency_p95 is None:
        return
    series = {case: trials for case, trials in match.even(cases).items() if trials.judged}
    if not series:
        return
    costs = {case: trials.column(COST) for case, trials in series.items()}
    times = {case: trials.column(SECONDS) for case, trials in series.items()}
    known_cost = mean([sum(known(values)) / len(values) for values in costs.values()])
    p50, p95 = quantiles(list(times.values()), 0.5, 0.95)
    wants = match.short_of(USUAL_TRIALS, cases) if match.manifest.auto else {}
    for key, name, value, by_case, show in (
        ("max_cost_per_trial", "the cost of a trial", known_cost, costs, dollars),
        ("max_latency_p50", "latency p50", p50, times, seconds),
        ("max_latency_p95", "latency p95", p95, times, seconds),
    ):
        if (limit := getattr(limits, key)) is None:
            continue
        if value > limit * (1 + 1e-6):
            most = listed(sorted(by_case, key=lambda case: -max(known(by_case[case]), default=0))[:3])
            text = f"{name}{scope(kind)} is {show(value)}, above the `{key}` of {show(limit)}; highest in {most}"
            weight: Literal["fail", "undecided"] = "undecided"
            if by_case is times and match.manifest.overloaded:
                text += ", but the runner was overloaded; run with less concurrency"
            elif wants or any(match.tallies[case].absent(match.due(case)) for case in cases):
                text += ", but more trials are due"
            else:
                weight = "fail"
            yield Finding(weight, text, kind=kind, wants=wants)
        elif unknown := [case for case, values in by_case.items() if isnan(sum(values))]:
            text = f"`{key}`{scope(kind)} cannot pass, since the cost of {listed(unknown, 3)} is unknown"
            yield Finding("undecided", f"{text}; set the model's `price` in its provider file", kind=kind)


def spending(match: Matchup, policy: GatePolicy) -> Iterator[Finding]:
    yield from _ceilings(match, "", match.deciding, policy)
    if match.other and match.paired:
        latency = policy.latency_tolerance if match.other.about.source == "run" else policy.baseline_latency_tolerance
        yield from _rises(match, "", match.paired, policy.cost_tolerance, latency, policy.latency_floor)
    for kind, cases in match.by_class(match.deciding).items() if policy.classes else ():
        if own := policy.classes.get(kind):
            yield from _ceilings(match, kind, cases, own)
            paired = [case for case in cases if match.comparable(case)]
            yield from _rises(match, kind, paired, own.cost_tolerance, own.latency_tolerance, policy.latency_floor)
