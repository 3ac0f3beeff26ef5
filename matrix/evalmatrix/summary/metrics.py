"""Computes the metrics of a case, a class or a target from its trials."""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from heapq import nlargest
from itertools import chain
from math import ceil, isnan, nan
from typing import NamedTuple

from evalmatrix.gate import stats
from evalmatrix.gate.measures import COST, FIRST_TOKEN, HANDOFF, INPUT, OUTPUT, SECONDS, STEPS, Measure
from evalmatrix.gate.tally import Series, Tally, known
from evalmatrix.providers.rates import Rates
from evalmatrix.summary.records import Interval, Metrics

_MOST_K = 10
_TAIL = 20  # the cost tail is the costliest 1 in this many trials


class _Totals:
    """The counts and costs that are summed over cases."""

    def __init__(self, tallies: Iterable[Tally]) -> None:
        self.trials = 0
        self.passed = 0
        self.failed = 0
        self.flaky = 0
        self.violations = 0
        self.blocked = 0
        self.played = 0
        self.unexercised = 0
        self.cost = 0.0
        self.judge_cost = 0.0
        self.user_cost = 0.0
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
        self.played += tally.played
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


def metrics_of(tallies: tuple[Tally, ...], rated: tuple[Series, ...], rates: Rates | None, missing: int) -> Metrics:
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
    total_cost = None if isnan(totals.cost) else round(totals.cost, 12)
    list_cost = _mean_of_cases([trials.list_costs(rates) for trials in judged])
    tail_cost = nan if isnan(cost) else _tail(costs)
    commonest_first = sorted(totals.statuses.items(), key=lambda item: -item[1])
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
        played=totals.played,
        steps=_figure(mean_of(judged, STEPS)),
        tokens=_figure(mean_tokens(judged)),
        latency_p50=_figure(p50),
        latency_p95=_figure(p95),
        first_token_p50=_figure(first_token_p50),
        first_token_p95=_figure(first_token_p95),
        cost=total_cost,
        judge_cost=_figure(totals.judge_cost),
        user_cost=_figure(totals.user_cost),
        cost_per_trial=_figure(cost),
        cost_per_pass=_figure(cost_per_pass),
        list_cost_per_trial=_figure(list_cost),
        tail_cost=_figure(tail_cost),
        handoff_rate=_figure(mean_of(judged, HANDOFF)),
        statuses=dict(commonest_first),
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
    """Converts a value for the summary: None if unknown, and rounded to drop single-precision noise."""
    return None if isnan(value) else float(f"{value:.6g}")


def _mean_of_cases(cases: Sequence[Sequence[float]]) -> float:
    """Returns the mean of the per-case means, so that each case weighs the same."""
    if not cases:
        return nan
    total = 0.0
    for values in cases:
        total += sum(values) / len(values)
    return total / len(cases)


def mean_of(judged: Iterable[Series], measure: Measure) -> float:
    return _mean_of_cases([trials.column(measure) for trials in judged])


def mean_tokens(judged: Collection[Series]) -> float:
    return mean_of(judged, INPUT) + mean_of(judged, OUTPUT)


def known_values(series: Iterable[Series], measure: Measure) -> list[Sequence[float]]:
    """Returns each case's known values, skipping cases that have none."""
    cases = []
    for trials in series:
        values = known(trials.column(measure))
        if values:
            cases.append(values)
    return cases


def _quantiles(judged: Iterable[Series], timing: Measure) -> Sequence[float]:
    """p50 and p95, of the trials that have this timing."""
    cases = known_values(judged, timing)
    if not cases:
        return nan, nan
    return stats.quantiles(cases, 0.5, 0.95)


def _tail(costs: Sequence[Sequence[float]]) -> float:
    count = ceil(sum(map(len, costs)) / _TAIL)
    return stats.mean(nlargest(count, chain.from_iterable(costs)))
