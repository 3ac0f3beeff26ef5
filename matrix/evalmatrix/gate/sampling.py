"""`--trials auto`: which trials to run next. The answer depends on the rows alone, so a resume carries on."""

from collections.abc import Iterator

from evalmatrix.gate.baseline import Baseline
from evalmatrix.gate.judging import judge
from evalmatrix.gate.matchup import Matchup, other_side
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.tally import tally
from evalmatrix.store.records import Manifest, Row


class Sampler:
    def __init__(
        self, manifest: Manifest, *, policy: GatePolicy, baseline: Baseline | None, against: str | None
    ) -> None:
        self._manifest, self._policy, self._against = manifest, policy, against
        self._adapts = manifest.auto and manifest.counts is None  # a replay takes the stored counts
        self._tallies = tally(manifest, ())
        self._others = {name: other_side(manifest, name, self._tallies, baseline, against) for name in manifest.targets}

    def add(self, row: Row) -> None:
        """Take a finished trial, in any order. It replaces an earlier one of the same number."""
        self._tallies[row.target][row.case].add(row)

    def waits_for(self, target: str) -> str | None:
        """The target of this run whose trials must all finish before `target` is asked about."""
        waits = self._adapts and self._against != target and self._against in self._manifest.targets
        return self._against if waits else None

    def wanted(self, target: str) -> dict[str, int]:
        """For each case that needs more trials now, how many it should have in all. Empty when `target` is done."""
        tallies = self._tallies[target]
        if not self._adapts:
            planned = {case: self._manifest.planned(target, case) for case in tallies}
            return {case: count for case, count in planned.items() if tallies[case].absent(count)}
        match = Matchup(self._manifest, target, tallies, self._others[target])
        due = {case: least for case, least in match.least.items() if tallies[case].absent(least)}
        if due or target == self._against:
            return due
        errors, trials = sum(each.errors for each in tallies.values()), sum(each.trials for each in tallies.values())
        if errors * 2 > trials > 2:  # an outage: more trials would buy more errors
            return {}
        for finding in judge(match, self._policy):
            due |= {case: max(count, due.get(case, 0)) for case, count in finding.wants.items()}
        return due

    def rounds(self, target: str) -> Iterator[list[tuple[str, int]]]:
        """Lists of (case, trial number) to run. `add` each one's row before taking the next list.

        Ends when nothing more is wanted, or when a list was left unfinished. With fixed trials there is one list.
        """
        tallies = self._tallies[target]
        while wanted := self.wanted(target):
            due = [(case, number) for case, count in wanted.items() for number in tallies[case].absent(count)]
            yield sorted(due, key=lambda trial: trial[1])
            if any(tallies[case].absent(count) for case, count in wanted.items()):
                return
