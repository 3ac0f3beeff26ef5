"""The figures of both sides of a comparison, with the change between them."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import NamedTuple

from evalmatrix.gate.matchup import Matchup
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

    def group(self, match: Matchup, cases: Collection[str]) -> Figures:
        """Quarantined cases are left out of a group's rates, unless it has no others."""
        deciding = [case for case in cases if not match.manifest.cases[case].quarantine]
        rated = match.rated(deciding or cases)
        missing = sum(_missing(match, case) for case in cases)
        metrics = self._metrics_of(_picked(match.tallies, cases), tuple(rated.values()), match.info.rates, missing)

        before = _picked(match.before, cases)
        if not match.other or not before:
            return Figures(metrics)
        other_side = self._metrics_of(before, _picked(match.before, rated), match.other.rates, 0)
        return Figures(metrics, other_side, group_change(match, rated))

    def case(self, match: Matchup, case: str) -> Figures:
        """Over all its trials."""
        now = (match.tallies[case],)
        metrics = self._metrics_of(now, now, match.info.rates, _missing(match, case))
        if not match.other or case not in match.before:
            return Figures(metrics)
        before = (match.before[case],)
        other_side = self._metrics_of(before, before, match.other.rates, 0)
        return Figures(metrics, other_side, case_change(match, case, metrics, other_side))


def _picked(tallies: Mapping[str, Tally], cases: Collection[str]) -> tuple[Tally, ...]:
    return tuple(tallies[case] for case in cases if case in tallies)


def _missing(match: Matchup, case: str) -> int:
    return len(match.tallies[case].absent(match.due(case)))
