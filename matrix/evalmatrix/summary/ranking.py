"""Ranks the targets: the cheapest and the fastest that pass, and the Pareto frontiers."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from evalmatrix.base.text import seconds, tabled_cost
from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.increases import clearly_higher
from evalmatrix.gate.measures import SECONDS
from evalmatrix.gate.tally import Series, known
from evalmatrix.summary.records import Metrics, TargetSummary

_LEAST_LEAD = 0.05  # a smaller lead counts as a tie, even if it is significant


class Criterion(NamedTuple):
    """What targets are ranked by. Less is better."""

    figure: Callable[[Metrics], float | None]
    values: Callable[[Comparison, Series], Sequence[float]]  # gives each trial's value
    show: Callable[[float], str]


LIST_COST = Criterion(
    figure=lambda metrics: metrics.list_cost_per_trial,
    values=lambda comparison, trials: trials.list_costs(comparison.info.rates),
    show=tabled_cost,
)
LATENCY = Criterion(
    figure=lambda metrics: metrics.latency_p50,
    values=lambda _, trials: trials.column(SECONDS),
    show=seconds,
)


class _Standing(NamedTuple):
    figure: float
    failure_rate: float
    name: str

    def beats(self, other: "_Standing") -> bool:
        is_tie = (self.figure, self.failure_rate) == (other.figure, other.failure_rate)
        return self.figure <= other.figure and self.failure_rate <= other.failure_rate and not is_tie


def best(targets: Mapping[str, TargetSummary], matches: Mapping[str, Comparison], criterion: Criterion) -> str | None:
    """Returns the passing target with the lowest figure, or None if it has no clear lead over the next one.

    A clear lead is above `_LEAST_LEAD`, visible in the rounded figures, and significant.
    """
    passing = {name: target for name, target in targets.items() if target.verdict == "pass"}
    ranked = _standings(passing, criterion)
    if len(ranked) == len(passing) == 1:
        return ranked[0].name
    if len(ranked) < 2:
        return None
    winner, runner_up, *_ = ranked
    if runner_up.figure <= winner.figure * (1 + _LEAST_LEAD):
        return None
    if criterion.show(runner_up.figure) == criterion.show(winner.figure):
        return None
    higher = _values(matches[runner_up.name], criterion)
    lower = _values(matches[winner.name], criterion)
    pairs = {}
    for case in higher:
        if higher[case] and lower[case]:
            pairs[case] = (higher[case], lower[case])
    return winner.name if clearly_higher(pairs) else None


def frontier(targets: Mapping[str, TargetSummary], criterion: Criterion) -> tuple[str, ...]:
    """Returns the Pareto frontier of the pass rate and `criterion`, without targets whose figures are unknown."""
    standings = _standings(targets, criterion)
    unbeaten = []
    for standing in standings:
        if not any(other.beats(standing) for other in standings):
            unbeaten.append(standing.name)
    return tuple(unbeaten)


def _standings(targets: Mapping[str, TargetSummary], criterion: Criterion) -> list[_Standing]:
    """Ranks the targets best first, skipping those whose figure is unknown."""
    standings = []
    for name, target in targets.items():
        figure = criterion.figure(target.metrics)
        rate = target.metrics.pass_rate
        if figure is not None and rate is not None:
            standings.append(_Standing(figure, 1 - rate, name))
    return sorted(standings)


def _values(comparison: Comparison, criterion: Criterion) -> dict[str, Sequence[float]]:
    series = comparison.even(comparison.deciding)
    return {case: known(criterion.values(comparison, trials)) for case, trials in series.items()}
