"""The statistics behind the gate, in plain Python.

Every test takes one 2x2 table per case, and gives a one-sided p-value: if both sides were the same model, how often
would the candidate get as few passes as it did?
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from math import ceil, erfc, exp, hypot, lgamma, sqrt
from typing import NamedTuple

Z = 1.959963984540054  # 95% of a normal distribution lies within this many deviations
_EXACT_BELOW = 60.0  # above this variance the normal approximation is as good, and takes linear time
_NEGLIGIBLE = 1e-14
_ROUNDING = 1 + 1e-9


class Table(NamedTuple):
    """One case's passes and trials, for the candidate and the reference side. Each has at least one trial."""

    passed: int
    trials: int
    passed_before: int
    trials_before: int

    @property
    def rate(self) -> float:
        return self.passed / self.trials

    @property
    def rate_before(self) -> float:
        return self.passed_before / self.trials_before

    @property
    def change(self) -> float:
        return self.rate - self.rate_before

    @property
    def margins(self) -> tuple[int, int, int]:
        return self.trials, self.trials_before, self.passed + self.passed_before

    @property
    def noise(self) -> float:
        """The variance of one trial, taking both sides together."""
        total = self.trials + self.trials_before
        passes = self.passed + self.passed_before
        return passes * (total - passes) / (total * (total - 1))

    def swapped(self) -> "Table":
        return Table(self.passed_before, self.trials_before, self.passed, self.trials)


def _log_choose(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


def _trimmed(start: int, chances: list[float]) -> tuple[int, list[float]]:
    low, high = 0, len(chances)
    while chances[low] < _NEGLIGIBLE:
        low += 1
    while chances[high - 1] < _NEGLIGIBLE:
        high -= 1
    return start + low, chances[low:high]


@lru_cache(maxsize=4096)
def _hypergeometric(trials: int, before: int, passes: int) -> tuple[int, list[float]]:
    """Returns the hypergeometric distribution of the candidate's passes: its lowest count, and the probabilities."""
    least = max(0, passes - before)
    all_ways = _log_choose(trials + before, passes)
    chances = []
    for count in range(least, min(trials, passes) + 1):
        ways = _log_choose(trials, count) + _log_choose(before, passes - count)
        chances.append(exp(ways - all_ways))
    return _trimmed(least, chances)


@lru_cache(maxsize=4096)
def case_p_value(table: Table) -> float:
    """Fisher's exact test, one-sided."""
    return _at_most(table.passed, *_hypergeometric(*table.margins))


def pooled_p_value(tables: Iterable[Table]) -> float:
    """The conditional Cochran-Mantel-Haenszel test, one-sided. Exact, unless the variance reaches `_EXACT_BELOW`."""
    return _pooled_p_value(tuple(table for table in tables if table.noise))


@lru_cache(maxsize=64)  # an adaptive run asks about its earlier rounds again
def _pooled_p_value(tables: tuple[Table, ...]) -> float:
    passed, expected, variance = 0, 0.0, 0.0
    for table in tables:
        share = table.trials / (table.trials + table.trials_before)
        passed += table.passed
        expected += share * (table.passed + table.passed_before)
        variance += share * table.trials_before * table.noise
    if variance >= _EXACT_BELOW:
        return erfc((expected - passed - 0.5) / sqrt(2 * variance)) / 2
    start, total = 0, [1.0]
    for table in tables:
        least, chances = _hypergeometric(*table.margins)
        start, total = _trimmed(start + least, _convolved(total, chances))
    return _at_most(passed, start, total)


def _convolved(long: list[float], short: list[float]) -> list[float]:
    """The distribution of the sum of two counts."""
    summed = [short[0] * each for each in long]
    for shift, chance in enumerate(short[1:], 1):
        summed.append(0.0)
        summed[shift:] = [so_far + chance * each for so_far, each in zip(summed[shift:], long, strict=True)]
    return summed


def _at_most(count: int, start: int, chances: list[float]) -> float:
    """Returns the probability of `count` or less. `chances` are the probabilities of the counts from `start` up."""
    return min(1.0, sum(chances[: max(0, count - start + 1)]))


def adjusted_p_value(tables: Iterable[Table]) -> Callable[[Table], float]:
    """Returns a function that adjusts one table's p-value for having tested all of `tables`.

    This is Bonferroni's bound for discrete tests: a case that could not have looked so bad, such as one that passed
    every trial on both sides, does not add to the adjustment.
    """
    attainable = []  # the p-values that a table can have, in rising order, and the number of such tables
    for margins, count in Counter(table.margins for table in tables).items():
        _, chances = _hypergeometric(*margins)
        attainable.append((list(accumulate(chances)), count))

    @cache
    def chance(table: Table) -> float:
        own = case_p_value(table) * _ROUNDING
        total = 0.0
        for steps, count in attainable:
            as_bad = bisect_right(steps, own)
            if as_bad:
                total += count * steps[as_bad - 1]
        return min(1.0, total)

    return chance


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def effective_trials(counts: Sequence[int]) -> float:
    """Returns the effective sample size of a mean of per-case rates. With equal counts, it is their sum."""
    return len(counts) ** 2 / sum(1 / count for count in counts)


def wilson(rate: float, trials: float) -> tuple[float, float]:
    centre = rate + Z * Z / (2 * trials)
    scale = 1 + Z * Z / trials
    reach = Z * sqrt(rate * (1 - rate) / trials + (Z / (2 * trials)) ** 2)
    low = 0.0 if rate == 0 else (centre - reach) / scale
    high = 1.0 if rate == 1 else (centre + reach) / scale
    return low, high


def mean_change(tables: Sequence[Table]) -> float:
    """Returns the mean change in pass rate, rounded so that a drop of exactly the tolerance is not beyond it."""
    return round(mean([table.change for table in tables]), 12)


def _change_variance(tables: Sequence[Table]) -> float:
    total = sum(table.noise * (1 / table.trials + 1 / table.trials_before) for table in tables)
    return total / len(tables) ** 2


def _sizes(tables: Sequence[Table]) -> tuple[float, float]:
    now = effective_trials([table.trials for table in tables])
    before = effective_trials([table.trials_before for table in tables])
    return now, before


def change_interval(tables: Sequence[Table]) -> tuple[float, float]:
    """Returns the 95% interval of the change: Newcombe's for one case, else a paired normal one widened by a trial."""
    change = mean_change(tables)
    if len(tables) == 1:
        now, then = tables[0].rate, tables[0].rate_before
        low, high = wilson(now, tables[0].trials)
        low_then, high_then = wilson(then, tables[0].trials_before)
        return change - hypot(now - low, high_then - then), change + hypot(high - now, then - low_then)
    reach = Z * sqrt(_change_variance(tables) + sum(size**-2 for size in _sizes(tables)))
    return max(-1.0, change - reach), min(1.0, change + reach)


def detectable_drop(tables: Sequence[Table]) -> float:
    """Estimates the smallest drop that the pooled test detects with these trial counts, allowing for its own noise."""
    trials, before = _sizes(tables)
    half = Z * Z / (2 * before)
    drop = half + sqrt(half * half + Z * Z * _change_variance(tables))
    return min(1.0, ceil(drop * trials + 1.5) / trials)


def pass_k(passed: int, trials: int, most: int) -> list[float]:
    """For k from 1 to `most`, the chance that k trials drawn from these all passed: C(passed, k) / C(trials, k)."""
    chances = []
    chance = 1.0
    for drawn in range(most):
        chance *= max(0, passed - drawn) / (trials - drawn)
        chances.append(chance)
    return chances


def quantiles(cases: Sequence[Sequence[float]], *shares: float) -> list[float]:
    """Nearest-rank quantiles of all the cases' values, with each case weighing the same. No case is empty."""
    if len(cases) == 1:
        ordered = sorted(cases[0])
        return [ordered[ceil(share * len(ordered) / _ROUNDING) - 1] for share in shares]
    by_size: defaultdict[int, array[float]] = defaultdict(lambda: array("d"))
    for values in cases:
        by_size[len(values)].fromlist(list(values))
    groups = {size: array("d", sorted(values)) for size, values in by_size.items()}

    def below(value: float) -> float:
        return sum(bisect_right(group, value) / size for size, group in groups.items()) / len(cases) * _ROUNDING

    def quantile(share: float) -> float:
        candidates = []
        for group in groups.values():
            place = bisect_left(group, share, key=below)
            if place < len(group):
                candidates.append(group[place])
        return min(candidates)

    return list(map(quantile, shares))
