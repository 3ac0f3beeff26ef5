"""Decides which trials to run next. It depends on the rows alone, so a resume carries on where a run stopped."""

from collections.abc import Iterator

from evalmatrix.gate.baseline import Baseline
from evalmatrix.gate.comparison import Comparison, reference_side
from evalmatrix.gate.judging import judge
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.rounds import most_trials
from evalmatrix.gate.tally import tally
from evalmatrix.gate.verdicts import want_more
from evalmatrix.store.records import Manifest, Row


class Sampler:
    def __init__(
        self, manifest: Manifest, *, policy: GatePolicy, baseline: Baseline | None, against: str | None
    ) -> None:
        self._manifest = manifest
        self._policy = policy
        self._against = against if against in manifest.targets else None  # a target from the baseline gets no trials
        self._adapts = (manifest.auto or manifest.extends) and manifest.counts is None  # a replay takes stored counts
        self._tallies = tally(manifest, ())
        self._others = {
            name: reference_side(manifest, name, self._tallies, baseline, against) for name in manifest.targets
        }
        self._added = 0

    def add(self, row: Row) -> None:
        """Records a finished trial, in any order. Its outcome replaces an earlier one with the same trial number."""
        self._tallies[row.target][row.case].add(row)
        self._added += 1

    def repeat(self, row: Row) -> None:
        """Ask for this trial again, as a resume does for one that ended in an error."""
        self._tallies[row.target][row.case].make_room(row.trial)

    def waits_for(self, target: str) -> str | None:
        """Returns the target whose trials must all finish before `target` is scheduled, if any."""
        if self._adapts and self._manifest.auto and target != self._against:
            return self._against
        return None

    def sweeps(self) -> Iterator[None]:
        """Yields once per sweep. In each sweep, the caller goes through the `rounds` of every target.

        There are several sweeps only if an `--against` target has to catch up with the extra trials of other targets.
        """
        while True:
            added = self._added
            yield
            if self._added == added or not self._keeps_up():
                return

    def rounds(self, target: str) -> Iterator[list[tuple[str, int]]]:
        """Yields lists of (case, trial number) to run. The caller must `add` their rows before taking the next list.

        It ends when no more trials are needed, or when a list was left unfinished. With fixed trials there is one list.
        """
        tallies = self._tallies[target]
        while wanted := self.wanted(target):
            due = []
            for case, count in wanted.items():
                due += [(case, number) for number in tallies[case].absent(count)]
            yield sorted(due, key=lambda trial: trial[1])
            if any(tallies[case].absent(count) for case, count in wanted.items()):
                return

    def wanted(self, target: str) -> dict[str, int]:
        """Maps each case that needs more trials now to the total that it should have.

        Empty when `target` is done, or must wait for the `--against` target until the next sweep.
        """
        comparison = Comparison(self._manifest, target, self._tallies[target], self._others[target])
        owed = self._owed(comparison)
        if owed or not self._adapts or target == self._against or _in_an_outage(comparison):
            return owed
        if self._manifest.extends and not comparison.reference:
            return {}  # only a comparison can need more trials
        if self._keeps_up() and self._against and self.wanted(self._against):
            return {}  # until the next sweep
        wants: dict[str, int] = {}
        for finding in judge(comparison, self._policy):
            want_more(wants, finding.wants)
        return wants

    def _keeps_up(self) -> bool:
        return self._adapts and self._manifest.extends and self._against is not None

    def _owed(self, comparison: Comparison) -> dict[str, int]:
        owed = {}
        for case, trials in comparison.tallies.items():
            due = comparison.due(case)
            if comparison.target == self._against and self._keeps_up():
                deepest = max(cases[case].depth for cases in self._tallies.values())
                due = max(due, min(deepest, most_trials(self._manifest)))
            if trials.absent(due):
                owed[case] = due
        return owed


def _in_an_outage(comparison: Comparison) -> bool:
    """Whether most of at least three trials ended in an error, so that more trials would only add errors."""
    errors = sum(each.errors for each in comparison.tallies.values())
    trials = sum(each.trials for each in comparison.tallies.values())
    return trials > 2 and errors * 2 > trials
