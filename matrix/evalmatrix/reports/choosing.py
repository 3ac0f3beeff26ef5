"""Finding in stored runs what the reader asked for, or most likely wants."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from evalmatrix.errors import InputError
from evalmatrix.gate.baseline import Baseline
from evalmatrix.gate.matchup import ComparedWith
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.reports.traces import Trace, outline_of, trace_of
from evalmatrix.store.records import Trial
from evalmatrix.store.runs import Store, StoredRun
from evalmatrix.summary.building import Gate
from evalmatrix.summary.records import CaseSummary, Summary


def summary_of_case(
    run: StoredRun, case: str, baseline: Baseline | None, root: Path, against: str | None = None
) -> Summary:
    """The gate's view of one case, for its examples and its reference. Its verdicts are not the run's."""
    manifest = replace(run.manifest, cases={case: run.manifest.cases[case]})
    known = {*manifest.targets, *(baseline.targets if baseline else ())}
    if against is None and manifest.against in known and set(manifest.targets) != {manifest.against}:
        against = manifest.against
    rows = run.rows(case=case)
    return Gate(
        manifest, rows, policy=GatePolicy.model_construct(), baseline=baseline, against=against, root=root
    ).summary()


def urgency(case: CaseSummary) -> tuple[bool, bool, bool, bool, float]:
    """Sorts first what most needs a look."""
    rate = 1.0 if case.metrics.pass_rate is None else case.metrics.pass_rate
    flags = case.flags
    return "unsafe" not in flags, case.verdict != "fail", "regressed" not in flags, case.verdict != "undecided", rate


def passing_trial(case: CaseSummary) -> int | None:
    return case.outcomes.find("p") + 1 or None


class Address(NamedTuple):
    """Where a trial is stored."""

    run: StoredRun
    target: str
    case: str
    trial: int

    def load(self) -> Trial | None:
        return next((each for each in self.run.trials(self.target, self.case) if each.trial == self.trial), None)


class Chooser:
    """Picks the trace to set beside a trial of `run`."""

    def __init__(self, summary: Summary, run: StoredRun, store: Store) -> None:
        self._summary, self._run, self._store = summary, run, store
        self._runs: dict[str, StoredRun | None] = {run.manifest.id: run}

    def trace(self, address: Address, trial: Trial, most: int | None) -> Trace:
        manifest = address.run.manifest
        simulated = " (simulated)" * manifest.targets[trial.target].simulated
        origin = "" if address.run is self._run else f" of the baseline's run {manifest.id}"
        return trace_of(trial, f"{trial.target}{simulated}, trial {trial.trial}{origin}", most)

    def _source(self, reference: ComparedWith) -> StoredRun | None:
        """A baseline's run may be gone or damaged, and neither is a reason to fail a report."""
        if reference.run not in self._runs:
            self._runs[reference.run] = None
            if reference.run in self._store.ids():
                with suppress(InputError):
                    source = StoredRun(self._store.folder / reference.run)
                    next(source.rows(), None)  # reads its index, which finds a damaged line
                    self._runs[reference.run] = source
        return self._runs[reference.run]

    def counterparts(self, target: str, case_id: str, *, passed: bool) -> Iterator[Address | Trace]:
        """Best first: the reference's pass, its golden tool sequence, any pass (for a failure), its first trial."""
        own = self._summary.targets[target]
        case, reference, theirs = own.cases[case_id], own.compared_with, None
        if reference and not {"new", "changed"} & set(case.flags):
            source = self._source(reference)
            if source and reference.target in source.manifest.targets and case_id in source.manifest.cases:
                theirs = Address(source, reference.target, case_id, case.golden_trial or 1)
            if case.golden is not None:
                title = f"golden tool sequence of {reference.label}, whose run is not on disk"
                yield theirs or outline_of(case.golden, title)
        for name in () if passed else dict.fromkeys([target, *self._summary.targets]):
            if number := passing_trial(self._summary.targets[name].cases[case_id]):
                yield Address(self._run, name, case_id, number)
        if theirs:
            yield theirs

    def beside(self, shown: Address, *, passed: bool, most: int | None) -> Trace | None:
        for each in self.counterparts(shown.target, shown.case, passed=passed):
            if isinstance(each, Trace):
                return each
            if each != shown and (trial := each.load()):
                return self.trace(each, trial, most)
        return None
