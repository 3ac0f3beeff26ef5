"""Finds the stored trials to show: the one asked for, and the best one to set beside it."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from evalmatrix.gate.baseline import Baseline
from evalmatrix.gate.judging import Gate
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.reports.timeline import Timeline, outline_of, timeline_of
from evalmatrix.store.records import Trial
from evalmatrix.store.runs import Store, StoredRun
from evalmatrix.summary.building import summarize
from evalmatrix.summary.records import CaseSummary, Summary

# Letters of `CaseSummary.outcomes`.
PASSED = "p"
NOT_PASSED = "fue"


def summary_of_case(
    run: StoredRun, case: str, baseline: Baseline | None, root: Path, against: str | None = None
) -> Summary:
    """Summarizes one case alone, to find its example trials and its reference side.

    It uses the default policy, so its verdicts may differ from the run's.
    """
    manifest = replace(run.manifest, cases={case: run.manifest.cases[case]})
    known = set(manifest.targets)
    if baseline:
        known.update(baseline.targets)
    if against is None and manifest.against in known and set(manifest.targets) != {manifest.against}:
        against = manifest.against
    rows = run.rows(case=case)
    gate = Gate(manifest, rows, policy=GatePolicy.model_construct(), baseline=baseline, against=against, root=root)
    return summarize(gate)


def trials_with(case: CaseSummary, outcomes: str) -> list[int]:
    """The numbers of the trials whose letter is one of `outcomes`."""
    return [number for number, letter in enumerate(case.outcomes, 1) if letter in outcomes]


def passing_trial(case: CaseSummary) -> int | None:
    if PASSED not in case.outcomes:
        return None
    return case.outcomes.index(PASSED) + 1


class TrialAddress(NamedTuple):
    """Where a trial is stored."""

    run: StoredRun
    target: str
    case: str
    trial: int

    def load(self) -> Trial | None:
        for stored in self.run.trials(self.target, self.case):
            if stored.trial == self.trial:
                return stored
        return None


class CounterpartFinder:
    """Picks the timeline to set beside a trial of `run`."""

    def __init__(self, summary: Summary, run: StoredRun, store: Store) -> None:
        self._summary = summary
        self._run = run
        self._store = store
        self._runs: dict[str, StoredRun | None] = {run.manifest.id: run}

    def timeline(self, address: TrialAddress, trial: Trial, most: int | None) -> Timeline:
        manifest = address.run.manifest
        title = trial.target
        if manifest.targets[trial.target].simulated:
            title += " (simulated)"
        title += f", trial {trial.trial}"
        if address.run is not self._run:
            title += f" of the baseline's run {manifest.id}"
        return timeline_of(trial, title, most, self._run.manifest.cases[trial.case])

    def counterparts(self, shown: TrialAddress, *, passed: bool) -> Iterator[TrialAddress | Timeline]:
        """Yields the trials that could be shown beside `shown`, best first.

        First is the reference side's passing trial, or its golden tool sequence if its run is not on disk. Next, if
        `shown` did not pass, come this run's passing trials. Last is the reference side's trial, whatever its outcome.
        """
        target = self._summary.targets[shown.target]
        case = target.cases[shown.case]
        other_side = self._other_side(shown)
        if target.compared_with and case.golden is not None:
            title = f"golden tool sequence of {target.compared_with.label}, whose run is not on disk"
            yield other_side or outline_of(case.golden, title)
        if not passed:
            yield from self._passing_trials(shown)
        if other_side:
            yield other_side

    def beside(self, shown: TrialAddress, *, passed: bool, most: int | None) -> Timeline | None:
        for counterpart in self.counterparts(shown, passed=passed):
            if isinstance(counterpart, Timeline):
                return counterpart
            trial = counterpart.load()
            if trial:
                return self.timeline(counterpart, trial, most)
        return None

    def _other_side(self, shown: TrialAddress) -> TrialAddress | None:
        """Returns the reference side's trial of the same case: a passing one, if there is any."""
        target = self._summary.targets[shown.target]
        case, other = target.cases[shown.case], target.compared_with
        if other is None or "new" in case.flags or "changed" in case.flags:
            return None
        if other.run not in self._runs:
            self._runs[other.run] = self._store.find(other.run)
        run = self._runs[other.run]
        if run is None or other.target not in run.manifest.targets or shown.case not in run.manifest.cases:
            return None
        address = TrialAddress(run, other.target, shown.case, case.golden_trial or 1)
        return None if address == shown else address

    def _passing_trials(self, shown: TrialAddress) -> Iterator[TrialAddress]:
        """Yields passing trials of the case, those of the same target first."""
        for name in dict.fromkeys([shown.target, *self._summary.targets]):
            number = passing_trial(self._summary.targets[name].cases[shown.case])
            if number:
                yield TrialAddress(self._run, name, shown.case, number)
