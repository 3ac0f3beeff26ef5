"""The figures of both sides of a comparison, with the change between them."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import NamedTuple

from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.tally import Tally
from evalmatrix.summary.changes import case_change, group_change
from evalmatrix.summary.metrics import metrics_of
from evalmatrix.summary.records import Change, Metrics


class Figures(NamedTuple):
    metrics: Metrics
    other_side: Metrics | None = None
    change: Change | None = None


class Measurer:
    """One for a whole run: every candidate shows the `--against` target's figures, which are worked out once."""

    def __init__(self) -> None:
        self._metrics_of = cache(metrics_of)

    def group(self, comparison: Comparison, cases: Collection[str]) -> Figures:
        """Quarantined cases are left out of a group's rates, unless it has no others."""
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
        """Over all its trials."""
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
