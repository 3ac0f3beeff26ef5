"""The figures of a case, a class or a target, and their change against the other side."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from heapq import nlargest
from itertools import chain
from math import ceil, isnan, nan
from typing import TypeAlias

from evalmatrix.gate import stats
from evalmatrix.gate.matchup import Matchup
from evalmatrix.gate.measures import COST, HANDOFF, INPUT, OUTPUT, SECONDS, STEPS, Measure
from evalmatrix.gate.rises import cost_pairs, cost_rise, latency_pairs, latency_rises
from evalmatrix.gate.tally import Series, Tally, known
from evalmatrix.providers.rates import Rates
from evalmatrix.summary.records import Change, Histogram, Metrics

Figures: TypeAlias = tuple[Metrics, Metrics | None, Change | None]
MeasureCase: TypeAlias = Callable[[Tally, Rates | None, int], Metrics]

_MOST_K = 10
_BINS = 20


def _figure(value: float) -> float | None:
    """As a summary holds it: None if unknown, and without the noise of single precision."""
    return None if isnan(value) else float(f"{value:.6g}")


def _case_mean(cases: Sequence[Sequence[float]]) -> float:
    return sum([sum(values) / len(values) for values in cases]) / len(cases) if cases else nan


def _column_mean(series: Iterable[Series], column: Measure) -> float:
    return _case_mean([values for trials in series if (values := trials.column(column))])


def _tokens(series: Collection[Series]) -> float:
    return _column_mean(series, INPUT) + _column_mean(series, OUTPUT)


def _measure(tallies: Collection[Tally], series: Iterable[Series], rates: Rates | None, missing: int) -> Metrics:
    """Counts and totals come from `tallies`; rates, means and quantiles from `series`."""
    counted = [(trials.passed, count, trials) for trials in series if (count := trials.trials)]
    judged = [trials for _, _, trials in counted if trials.judged]
    rate = stats.mean([passed / count for passed, count, _ in counted]) if counted else None
    sizes = [count for _, count, _ in counted]
    most_k = min([_MOST_K, *sizes])
    powers = zip(*(stats.pass_k(passed, count, most_k) for passed, count, _ in counted), strict=True)
    p50, p95 = stats.quantiles([trials.column(SECONDS) for trials in judged], 0.5, 0.95) if judged else (nan, nan)
    costs = [trials.column(COST) for trials in judged]
    cost = _case_mean(costs)
    tail = nan if isnan(cost) else stats.mean(nlargest(ceil(sum(map(len, costs)) / 20), chain.from_iterable(costs)))
    statuses: dict[str, int] = {}
    for each in tallies:
        for status, count in each.statuses.items():
            statuses[status] = statuses.get(status, 0) + count
    return Metrics(
        cases=len(tallies),
        trials=sum(each.trials for each in tallies),
        passed=sum(each.passed for each in tallies),
        failed=sum(each.failed for each in tallies),
        errors=sum(each.errors for each in tallies),
        missing=missing,
        pass_rate=None if rate is None else round(rate, 12),
        interval=None if rate is None else stats.wilson(rate, stats.effective_trials(sizes)),
        pass_k=tuple(round(stats.mean(power), 6) for power in powers),
        flaky=sum(1 for each in tallies if each.passed and each.failed),
        violations=sum(each.violations for each in tallies),
        blocked=sum(each.blocked for each in tallies),
        steps=_figure(_column_mean(judged, STEPS)),
        tokens=_figure(_tokens(judged)),
        latency_p50=_figure(p50),
        latency_p95=_figure(p95),
        cost=None if isnan(total := sum(each.cost for each in tallies)) else round(total, 12),
        judge_cost=_figure(sum(each.judge_cost for each in tallies)),
        cost_per_trial=_figure(cost),
        cost_per_pass=_figure(cost / stats.mean([each.passed / each.judged for each in judged])) if rate else None,
        list_cost_per_trial=_figure(_case_mean([trials.list_costs(rates) for trials in judged])) if rates else None,
        tail_cost=_figure(tail),
        handoff_rate=_figure(_column_mean(judged, HANDOFF)),
        statuses=dict(sorted(statuses.items(), key=lambda item: -item[1])),
    )


def _rated(match: Matchup, cases: Collection[str]) -> Mapping[str, Series]:
    """The trials behind a group's rates. Quarantined cases are left out, unless there are no others."""
    return match.rated([case for case in cases if not match.manifest.cases[case].quarantine] or cases)


def _relative(now: float, before: float) -> float | None:
    if isnan(now) or isnan(before):
        return None
    return round(now / before - 1, 5) + 0.0 if before else None if now else 0.0


def change_tables(match: Matchup, series: Mapping[str, Series]) -> list[stats.Table]:
    """As the pass rates count them: an error is a trial that did not pass."""
    pairs = ((trials, match.before[case]) for case, trials in series.items())
    return [stats.Table(a.passed, a.trials, b.passed, b.trials) for a, b in pairs if a.trials and b.trials]


def _change(match: Matchup, rated: Mapping[str, Series]) -> Change | None:
    """An edited case counts in all but the pass rate."""
    series = {case: trials for case, trials in rated.items() if case in match.before}
    tables = change_tables(match, {case: trials for case, trials in series.items() if match.comparable(case)})
    both = [case for case, trials in series.items() if trials.judged and match.before[case].judged]
    if not tables and not both:
        return None
    now, before = [series[case] for case in both], [match.before[case] for case in both]
    costs, times = cost_pairs(match, series), latency_pairs(match, series)
    cost = cost_rise(costs) if costs else None
    p50, p95 = (_relative(rise.now, rise.before) for rise in latency_rises(times)) if times else (None, None)
    return Change(
        cases=len(tables),
        pass_rate=stats.mean_change(tables) + 0.0 if tables else None,
        interval=stats.change_interval(tables) if tables else None,
        steps=_relative(round(_column_mean(now, STEPS), 2), round(_column_mean(before, STEPS), 2)),
        tokens=_relative(_tokens(now), _tokens(before)),
        cost=cost and _relative(cost.now, cost.before),
        latency_p50=p50,
        latency_p95=p95,
    )


def measure_case(trials: Tally, rates: Rates | None, missing: int) -> Metrics:
    return _measure([trials], [trials], rates, missing)


def case_figures(match: Matchup, case: str, measure: MeasureCase) -> Figures:
    """`figures` for one case. `measure` is `measure_case`, which the caller may cache."""
    trials, before = match.tallies[case], match.before.get(case)
    metrics = measure(trials, match.info.rates, len(trials.absent(match.due(case))))
    if not match.other or before is None:
        return metrics, None, None
    return metrics, measure(before, match.other.rates, 0), _change(match, {case: trials})


def figures(match: Matchup, cases: Collection[str]) -> Figures:
    """Of `cases`: this run's metrics, the other side's, and the change."""
    rated = _rated(match, cases)
    missing = sum(len(match.tallies[case].absent(match.due(case))) for case in cases)
    metrics = _measure([match.tallies[case] for case in cases], rated.values(), match.info.rates, missing)
    before = [match.before[case] for case in cases if case in match.before]
    if not match.other or not before:
        return metrics, None, None
    reference = _measure(before, (match.before[case] for case in rated if case in match.before), match.other.rates, 0)
    return metrics, reference, _change(match, rated)


def histograms(matches: Iterable[Matchup], column: Measure) -> dict[str, Histogram]:
    """For each target with a known value, on shared edges. The last bin holds the outliers as well."""
    by_target = {
        match.target: [
            values for trials in match.even(match.tallies).values() if (values := known(trials.column(column)))
        ]
        for match in matches
    }
    by_target = {target: cases for target, cases in by_target.items() if cases}
    if not by_target:
        return {}
    highest = max(max(values) for cases in by_target.values() for values in cases)
    width = (max(stats.quantiles(cases, 0.99)[0] for cases in by_target.values()) or highest or 1.0) / _BINS
    edges = [*(width * at for at in range(_BINS)), max(highest, width * _BINS)]
    shown = tuple(float(f"{edge:.6g}") for edge in edges)
    result = {}
    for target, cases in by_target.items():
        bins = Counter(min(int(value / width), _BINS - 1) for values in cases for value in values)
        result[target] = Histogram(shown, tuple(bins[at] for at in range(_BINS)))
    return result
