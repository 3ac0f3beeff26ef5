"""Histograms of a measure over each target's trials."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TypeAlias

from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.increases import SLACK
from evalmatrix.gate.measures import Measure
from evalmatrix.gate.stats import quantiles
from evalmatrix.summary.metrics import known_values
from evalmatrix.summary.records import Histogram

_ByCase: TypeAlias = list[Sequence[float]]
_BINS = 20


def histograms(matches: Iterable[Comparison], measure: Measure) -> dict[str, Histogram]:
    """Returns a histogram per target. They share bins up to the highest p99, and larger values count as outliers."""
    by_target = {}
    for comparison in matches:
        cases = known_values(comparison.even(comparison.tallies).values(), measure)
        if cases:
            by_target[comparison.target] = cases
    if not by_target:
        return {}

    highest = max(map(max, chain.from_iterable(by_target.values())))
    usual_highest = max(quantiles(cases, 0.99)[0] for cases in by_target.values())
    width = (usual_highest or highest or 1.0) / _BINS
    edges = tuple(float(f"{width * index:.6g}") for index in range(_BINS + 1))
    return {target: _histogram(cases, edges, width) for target, cases in by_target.items()}


def _histogram(cases: _ByCase, edges: tuple[float, ...], width: float) -> Histogram:
    counts = [0] * _BINS
    outliers = 0
    for value in chain.from_iterable(cases):
        if value > width * _BINS * (1 + SLACK):
            outliers += 1
        else:
            counts[min(int(value / width), _BINS - 1)] += 1
    return Histogram(edges, tuple(counts), outliers, highest=float(f"{max(map(max, cases)):.6g}"))
