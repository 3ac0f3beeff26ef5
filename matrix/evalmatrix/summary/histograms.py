"""How each target's trials spread over a measure."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TypeAlias

from evalmatrix.gate.matchup import Matchup
from evalmatrix.gate.measures import Measure
from evalmatrix.gate.stats import quantiles
from evalmatrix.summary.metrics import known_values
from evalmatrix.summary.records import Histogram

_ByCase: TypeAlias = list[Sequence[float]]
_BINS = 20


def histograms(matches: Iterable[Matchup], measure: Measure) -> dict[str, Histogram]:
    """For each target with a known value, on shared edges. The last bin holds the outliers as well."""
    by_target = {}
    for match in matches:
        cases = known_values(match.even(match.tallies).values(), measure)
        if cases:
            by_target[match.target] = cases
    if not by_target:
        return {}

    highest = max(map(max, chain.from_iterable(by_target.values())))
    usual_highest = max(quantiles(cases, 0.99)[0] for cases in by_target.values())
    width = (usual_highest or highest or 1.0) / _BINS
    edges = [width * index for index in range(_BINS)]
    edges.append(max(highest, width * _BINS))
    rounded_edges = tuple(float(f"{edge:.6g}") for edge in edges)
    return {target: Histogram(rounded_edges, _counts(cases, width)) for target, cases in by_target.items()}


def _counts(cases: _ByCase, width: float) -> tuple[int, ...]:
    counts = [0] * _BINS
    for value in chain.from_iterable(cases):
        counts[min(int(value / width), _BINS - 1)] += 1
    return tuple(counts)
