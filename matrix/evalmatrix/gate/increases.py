"""Significance tests for an increase in cost or latency.

Both have heavy tails, so one slow or costly trial can move a mean or a p95 far. An increase is significant only when
the ranks of the trials agree, by the same exact tests that judge the pass rate.
"""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import NamedTuple, TypeAlias

from evalmatrix.base.text import dollars, seconds
from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.measures import SECONDS, Measure
from evalmatrix.gate.stats import Table, adjusted_p_value, case_p_value, mean, pooled_p_value, quantiles
from evalmatrix.gate.tally import Series, known

Values: TypeAlias = Sequence[float]
Pairs: TypeAlias = Mapping[str, tuple[Values, Values]]  # by case: now and before

INCREASE_LEVEL = 0.005  # for each of the three tests
SLACK = 1e-6  # relative: measures are kept in single precision


class Increase(NamedTuple):
    name: str
    now: float
    before: float
    show: Callable[[float], str]

    def beyond(self, tolerance: float, floor: float = 0.0) -> bool:
        too_high = self.now > self.before * (1 + tolerance) * (1 + SLACK)
        return too_high and self.now - self.before >= floor * (1 - SLACK)


def _paired(
    comparison: Comparison,
    series: Mapping[str, Series],
    now: Callable[[Series], Values],
    before: Callable[[Series], Values],
) -> Pairs:
    if comparison.manifest.replay_of:
        return {}
    pairs = {}
    for case, trials in series.items():
        ours = known(now(trials))
        theirs = known(before(comparison.before[case]))
        if ours and theirs:
            pairs[case] = ours, theirs
    return pairs


def cost_pairs(comparison: Comparison, series: Mapping[str, Series]) -> Pairs:
    """Pairs the known costs of both sides, at one day's list prices and ignoring the prompt cache.

    Empty for a replay, or if either side has no price.
    """
    if not comparison.reference or not comparison.reference.rates or not comparison.info.rates:
        return {}
    ours, theirs = comparison.info.rates, comparison.reference.rates
    return _paired(comparison, series, lambda trials: trials.list_costs(ours), lambda trials: trials.list_costs(theirs))


def latency_pairs(comparison: Comparison, series: Mapping[str, Series], timing: Measure = SECONDS) -> Pairs:
    def times(trials: Series) -> Values:
        return trials.column(timing)

    return _paired(comparison, series, times, times)


def cost_increase(pairs: Pairs) -> Increase:
    now, before = zip(*pairs.values(), strict=True)
    return Increase("the cost of a trial", _mean_of_means(now), _mean_of_means(before), dollars)


def _mean_of_means(cases: Sequence[Values]) -> float:
    return mean([mean(values) for values in cases])


def latency_increases(pairs: Pairs, timing: Measure = SECONDS) -> list[Increase]:
    """Returns the change in p50, then the change in p95."""
    now, before = zip(*pairs.values(), strict=True)
    p50, p95 = quantiles(now, 0.5, 0.95)
    p50_before, p95_before = quantiles(before, 0.5, 0.95)
    return [
        Increase(f"{timing.timing} p50", p50, p50_before, seconds),
        Increase(f"{timing.timing} p95", p95, p95_before, seconds),
    ]


def _split(now: Values, before: Values, cut: float) -> Table:
    """Builds a 2x2 table in which a value at or below `cut` counts as a pass."""
    return Table(_count_up_to(cut, now), len(now), _count_up_to(cut, before), len(before))


def _count_up_to(cut: float, values: Values) -> int:
    return sum(value <= cut for value in values)


def _middle(ordered: Values) -> float:
    middle = ordered[(len(ordered) - 1) // 2]
    if middle < ordered[-1]:
        return middle
    return max((value for value in ordered if value < middle), default=middle)  # so that something is above the cut


def increase_p_value(pairs: Pairs) -> float:
    """Returns the smallest p-value of three tests: most cases rose, one case rose, or the tail of all trials rose."""
    halves, tops, together = [], [], []
    for now, before in pairs.values():
        ordered = sorted([*now, *before])
        halves.append(_split(now, before, _middle(ordered)))
        tops.append(_split(now, before, ordered[len(before) - 1]))
        together.append(ordered)
    (tail,) = quantiles(together, 0.9)
    tails = [_split(now, before, tail) for now, before in pairs.values()]
    adjusted = adjusted_p_value(tops)
    one_case = adjusted(min(tops, key=case_p_value))
    return min(pooled_p_value(halves), one_case, pooled_p_value(tails))


def clearly_higher(pairs: Pairs) -> bool:
    """Whether the first side's values are significantly higher."""
    return bool(pairs) and increase_p_value(pairs) < INCREASE_LEVEL


def too_few(pairs: Pairs) -> bool:
    """Whether there are so few trials that even the worst possible outcome would barely be significant."""
    worst = [Table(0, len(now), len(before), len(before)) for now, before in pairs.values()]
    return prod(map(case_p_value, worst)) > INCREASE_LEVEL**2
