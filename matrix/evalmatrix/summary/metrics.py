"""The figures of a case, a class or a target, and their change against the other side.

A large run has tens of thousands of cases to measure, so each figure takes one pass over its trials.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from heapq import nlargest
from itertools import chain
from math import ceil, isnan, nan
from typing import NamedTuple, TypeAlias

from evalmatrix.gate import stats
from evalmatrix.gate.matchup import Matchup
from evalmatrix.gate.measures import COST, FIRST_TOKEN, HANDOFF, INPUT, OUTPUT, SECONDS, STEPS, Measure
from evalmatrix.gate.rises import cost_pairs, cost_rise, latency_pairs, latency_rises
from evalmatrix.gate.tally import Series, Tally, known
from evalmatrix.providers.rates import Rates
from evalmatrix.summary.records import Change, Interval, Metrics

MeasureCase: TypeAlias = Callable[[Tally, Rates | None, int], Metrics]

_MOST_K = 10
_TAIL = 20  # the tail of the costs is one trial in so many


class Figures(NamedTuple):
    metrics: Metrics
    other_side: Metrics | None = None
    change: Change | None = None


def figures(match: Matchup, cases: Collection[str]) -> Figures:
    """Of a group of cases. Quarantined ones are left out of its rates, unless it has no others."""
    deciding = [case for case in cases if not match.manifest.cases[case].quarantine]
    rated = match.rated(deciding or cases)
    missing = sum(_missing(match, case) for case in cases)
    metrics = _measure([match.tallies[case] for case in cases], rated.values(), match.info.rates, missing)
    before = [match.before[case] for case in cases if case in match.before]
    if not match.other or not before:
        return Figures(metrics)
    rated_before = [match.before[case] for case in rated if case in match.before]
    return Figures(metrics, _measure(before, rated_before, match.other.rates, 0), _change(match, rated))


def case_figures(match: Matchup, case: str, measure: MeasureCase) -> Figures:
    """Of one case, over all its trials. `measure` is `measure_case`, which the caller may cache."""
    trials = match.tallies[case]
    metrics = measure(trials, match.info.rates, _missing(match, case))
    if not match.other or case not in match.before:
        return Figures(metrics)
    return Figures(metrics, measure(match.before[case], match.other.rates, 0), _change(match, {case: trials}))


def measure_case(trials: Tally, rates: Rates | None, missing: int) -> Metrics:
    return _measure([trials], [trials], rates, missing)


def _missing(match: Matchup, case: str) -> int:
    return len(match.tallies[case].absent(match.due(case)))


class _Totals:
    """What adds up over cases."""

    def __init__(self, tallies: Iterable[Tally]) -> None:
        self.trials = self.passed = self.failed = self.flaky = self.violations = self.blocked = self.unexercised = 0
        self.cost = self.judge_cost = self.user_cost = 0.0
        self.statuses: dict[str, int] = {}
        for tally in tallies:
            self._add(tally)

    def _add(self, tally: Tally) -> None:
        passed, failed = tally.passed, tally.failed
        self.trials += tally.trials
        self.passed += passed
        self.failed += failed
        if passed and failed:
            self.flaky += 1
        self.violations += tally.violations
        self.blocked += tally.blocked
        self.unexercised += tally.unexercised
        self.cost += tally.cost
        self.judge_cost += tally.judge_cost
        self.user_cost += tally.user_cost
        for status, count in tally.statuses.items():
            self.statuses[status] = self.statuses.get(status, 0) + count


class _PassRates(NamedTuple):
    rate: float | None = None
    interval: Interval | None = None
    pass_k: tuple[float, ...] = ()


def _measure(tallies: Collection[Tally], rated: Collection[Series], rates: Rates | None, missing: int) -> Metrics:
    """Counts and totals come from `tallies`; rates, means and quantiles from `rated`."""
    totals = _Totals(tallies)
    passes = _pass_rates(rated)
    judged = [trials for trials in rated if trials.judged]
    p50, p95 = _quantiles(judged, SECONDS)
    first_token_p50, first_token_p95 = _quantiles(judged, FIRST_TOKEN)
    costs = [trials.column(COST) for trials in judged]
    cost = _mean_of_cases(costs)
    cost_per_pass = nan
    if passes.rate:
        cost_per_pass = cost / stats.mean([trials.passed / trials.judged for trials in judged])
    return Metrics(
        cases=len(tallies),
        trials=totals.trials,
        passed=totals.passed,
        failed=totals.failed,
        errors=totals.trials - totals.passed - totals.failed,
        missing=missing,
        pass_rate=passes.rate,
        interval=passes.interval,
        pass_k=passes.pass_k,
        flaky=totals.flaky,
        violations=totals.violations,
        unexercised=totals.unexercised,
        blocked=totals.blocked,
        steps=_figure(_mean(judged, STEPS)),
        tokens=_figure(_tokens(judged)),
        latency_p50=_figure(p50),
        latency_p95=_figure(p95),
        first_token_p50=_figure(first_token_p50),
        first_token_p95=_figure(first_token_p95),
        cost=None if isnan(totals.cost) else round(totals.cost, 12),
        judge_cost=_figure(totals.judge_cost),
        user_cost=_figure(totals.user_cost),
        cost_per_trial=_figure(cost),
        cost_per_pass=_figure(cost_per_pass),
        list_cost_per_trial=_figure(_mean_of_cases([trials.list_costs(rates) for trials in judged])),
        tail_cost=None if isnan(cost) else _figure(_tail(costs)),
        handoff_rate=_figure(_mean(judged, HANDOFF)),
        statuses=dict(sorted(totals.statuses.items(), key=lambda item: -item[1])),
    )


def _pass_rates(rated: Iterable[Series]) -> _PassRates:
    scores = tuple((trials.passed, trials.trials) for trials in rated if trials.trials)
    return _pass_rates_of(scores) if scores else _PassRates()


@lru_cache(maxsize=256)  # single cases have few different scores
def _pass_rates_of(scores: tuple[tuple[int, int], ...]) -> _PassRates:
    """`scores` has each case's passes and trials."""
    rate = stats.mean([passed / count for passed, count in scores])
    sizes = [count for _, count in scores]
    most_k = min(_MOST_K, *sizes)
    by_case = [stats.pass_k(passed, count, most_k) for passed, count in scores]
    pass_k = tuple(round(stats.mean(same_k), 6) for same_k in zip(*by_case, strict=True))
    return _PassRates(round(rate, 12), stats.wilson(rate, stats.effective_trials(sizes)), pass_k)


def _figure(value: float) -> float | None:
    """As a summary holds it: None if unknown, and without the noise of single precision."""
    return None if isnan(value) else float(f"{value:.6g}")


def _mean_of_cases(cases: Sequence[Sequence[float]]) -> float:
    """Each case weighs the same, whatever its number of trials."""
    if not cases:
        return nan
    total = 0.0
    for values in cases:
        total += sum(values) / len(values)
    return total / len(cases)


def _mean(judged: Iterable[Series], measure: Measure) -> float:
    return _mean_of_cases([trials.column(measure) for trials in judged])


def _tokens(judged: Collection[Series]) -> float:
    return _mean(judged, INPUT) + _mean(judged, OUTPUT)


def _quantiles(judged: Iterable[Series], timing: Measure) -> Sequence[float]:
    """p50 and p95, of the trials that have this timing."""
    cases = []
    for trials in judged:
        values = known(trials.column(timing))
        if values:
            cases.append(values)
    return stats.quantiles(cases, 0.5, 0.95) if cases else (nan, nan)


def _tail(costs: Sequence[Sequence[float]]) -> float:
    count = ceil(sum(map(len, costs)) / _TAIL)
    return stats.mean(nlargest(count, chain.from_iterable(costs)))


def _change(match: Matchup, rated: Mapping[str, Series]) -> Change | None:
    """An edited case counts in all but the pass rate."""
    tables = []
    on_both_sides = {}
    for case, trials in rated.items():
        before = match.before.get(case)
        if before is None:
            continue
        if trials.trials and before.trials and match.comparable(case):  # an error is a trial that did not pass
            tables.append(stats.Table(trials.passed, trials.trials, before.passed, before.trials))
        if trials.judged and before.judged:
            on_both_sides[case] = trials
    if not tables and not on_both_sides:
        return None

    now, then = on_both_sides.values(), [match.before[case] for case in on_both_sides]
    p50, p95 = _timing_changes(match, on_both_sides, SECONDS)
    first_token_p50, first_token_p95 = _timing_changes(match, on_both_sides, FIRST_TOKEN)
    return Change(
        cases=len(tables),
        pass_rate=_unsigned_zero(stats.mean_change(tables)) if tables else None,
        interval=stats.change_interval(tables) if tables else None,
        steps=_relative(round(_mean(now, STEPS), 2), round(_mean(then, STEPS), 2)),  # a baseline keeps two decimals
        tokens=_relative(_tokens(now), _tokens(then)),
        cost=_cost_change(match, on_both_sides),
        latency_p50=p50,
        latency_p95=p95,
        first_token_p50=first_token_p50,
        first_token_p95=first_token_p95,
    )


def _cost_change(match: Matchup, series: Mapping[str, Series]) -> float | None:
    pairs = cost_pairs(match, series)
    if not pairs:
        return None
    rise = cost_rise(pairs)
    return _relative(rise.now, rise.before)


def _timing_changes(match: Matchup, series: Mapping[str, Series], timing: Measure) -> tuple[float | None, float | None]:
    pairs = latency_pairs(match, series, timing)
    if not pairs:
        return None, None
    p50, p95 = latency_rises(pairs, timing)
    return _relative(p50.now, p50.before), _relative(p95.now, p95.before)


def _relative(now: float, before: float) -> float | None:
    if isnan(now) or isnan(before):
        return None
    if before == 0:
        return 0.0 if now == 0 else None
    return _unsigned_zero(round(now / before - 1, 5))


def _unsigned_zero(value: float) -> float:
    return 0.0 if value == 0 else value
