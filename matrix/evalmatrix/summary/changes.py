"""How a case, a class or a target changed against the reference side."""

from collections.abc import Collection, Mapping
from functools import cache, lru_cache
from math import isnan
from typing import NamedTuple

from msgspec.structs import replace

from evalmatrix.gate import stats
from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.increases import cost_increase, cost_pairs, latency_increases, latency_pairs
from evalmatrix.gate.measures import FIRST_TOKEN, SECONDS, STEPS, Measure
from evalmatrix.gate.tally import Series, Tally
from evalmatrix.summary.metrics import mean_of, mean_tokens, metrics_of
from evalmatrix.summary.records import Change, Metrics


def case_change(comparison: Comparison, case: str, now: Metrics, before: Metrics) -> Change | None:
    """Like `group_change`, for one case. It needs no pairing, so it reads the metrics of both sides."""
    change = Change(cases=0)
    if now.trials and before.trials and comparison.comparable(case):
        change = _rate_change(stats.Table(now.passed, now.trials, before.passed, before.trials))
    if now.steps is None or before.steps is None:  # one side has no judged trial
        return change if change.cases else None
    change = replace(change, steps=_steps_change(now.steps, before.steps), tokens=_relative(now.tokens, before.tokens))
    if comparison.manifest.replay_of:
        return change
    return replace(
        change,
        cost=_relative(now.list_cost_per_trial, before.list_cost_per_trial),
        latency_p50=_relative(now.latency_p50, before.latency_p50),
        latency_p95=_relative(now.latency_p95, before.latency_p95),
        first_token_p50=_relative(now.first_token_p50, before.first_token_p50),
        first_token_p95=_relative(now.first_token_p95, before.first_token_p95),
    )


@lru_cache(maxsize=256)
def _rate_change(*tables: stats.Table) -> Change:
    if not tables:
        return Change(cases=0)
    difference = _unsigned_zero(stats.mean_change(tables))
    return Change(cases=len(tables), pass_rate=difference, interval=stats.change_interval(tables))


def group_change(comparison: Comparison, rated: Mapping[str, Series]) -> Change | None:
    """Computes a group's change. An edited case counts in every figure but the pass rate."""
    tables = []
    on_both_sides = {}
    for case, trials in rated.items():
        before = comparison.before.get(case)
        if before is None:
            continue
        if trials.trials and before.trials and comparison.comparable(case):  # an error is a trial that did not pass
            tables.append(stats.Table(trials.passed, trials.trials, before.passed, before.trials))
        if trials.judged and before.judged:
            on_both_sides[case] = trials
    if not tables and not on_both_sides:
        return None

    now = on_both_sides.values()
    then = [comparison.before[case] for case in on_both_sides]
    p50, p95 = _timing_changes(comparison, on_both_sides, SECONDS)
    first_token_p50, first_token_p95 = _timing_changes(comparison, on_both_sides, FIRST_TOKEN)
    return replace(
        _rate_change(*tables),
        steps=_steps_change(mean_of(now, STEPS), mean_of(then, STEPS)),
        tokens=_relative(mean_tokens(now), mean_tokens(then)),
        cost=_cost_change(comparison, on_both_sides),
        latency_p50=p50,
        latency_p95=p95,
        first_token_p50=first_token_p50,
        first_token_p95=first_token_p95,
    )


def _cost_change(comparison: Comparison, series: Mapping[str, Series]) -> float | None:
    pairs = cost_pairs(comparison, series)
    if not pairs:
        return None
    increase = cost_increase(pairs)
    return _relative(increase.now, increase.before)


def _timing_changes(
    comparison: Comparison, series: Mapping[str, Series], timing: Measure
) -> tuple[float | None, float | None]:
    pairs = latency_pairs(comparison, series, timing)
    if not pairs:
        return None, None
    p50, p95 = latency_increases(pairs, timing)
    return _relative(p50.now, p50.before), _relative(p95.now, p95.before)


def _steps_change(now: float, before: float) -> float | None:
    return _relative(round(now, 2), round(before, 2))  # a baseline keeps a rounded mean


def _relative(now: float | None, before: float | None) -> float | None:
    if now is None or before is None or isnan(now) or isnan(before):
        return None
    if before == 0:
        return 0.0 if now == 0 else None
    return _unsigned_zero(round(now / before - 1, 5))


def _unsigned_zero(value: float) -> float:
    return 0.0 if value == 0 else value


class Figures(NamedTuple):
    metrics: Metrics
    other_side: Metrics | None = None
    change: Change | None = None


class Measurer:
    """Computes the figures of both sides, for a whole run. Those of the `--against` target are computed only once."""

    def __init__(self) -> None:
        self._metrics_of = cache(metrics_of)

    def group(self, comparison: Comparison, cases: Collection[str]) -> Figures:
        """Returns a group's figures. Quarantined cases are left out of its rates, unless it has no other cases."""
        deciding = [case for case in cases if not comparison.manifest.cases[case].quarantine]
        rated = comparison.rated(deciding or cases)
        missing = sum(_missing(comparison, case) for case in cases)
        metrics = self._metrics_of(
            _picked(comparison.tallies, cases), tuple(rated.values()), comparison.info.rates, missing
        )

        before = _picked(comparison.before, cases)
        if not comparison.reference or not before:
            return Figures(metrics)
        other_side = self._metrics_of(before, _picked(comparison.before, rated), comparison.reference.rates, 0)
        return Figures(metrics, other_side, group_change(comparison, rated))

    def case(self, comparison: Comparison, case: str) -> Figures:
        """Returns one case's figures, over all its trials."""
        now = (comparison.tallies[case],)
        metrics = self._metrics_of(now, now, comparison.info.rates, _missing(comparison, case))
        if not comparison.reference or case not in comparison.before:
            return Figures(metrics)
        before = (comparison.before[case],)
        other_side = self._metrics_of(before, before, comparison.reference.rates, 0)
        return Figures(metrics, other_side, case_change(comparison, case, metrics, other_side))


def _picked(tallies: Mapping[str, Tally], cases: Collection[str]) -> tuple[Tally, ...]:
    return tuple(tallies[case] for case in cases if case in tallies)


def _missing(comparison: Comparison, case: str) -> int:
    return len(comparison.tallies[case].absent(comparison.due(case)))
