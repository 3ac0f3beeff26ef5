"""Runs over time, with what changed from one to the next."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from evalmatrix.base.files import replace_file
from evalmatrix.base.jsonvalue import encode, fingerprint
from evalmatrix.errors import InputError, StorageError
from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.differences import Observed, Setup, differences, observed_in, setup_of
from evalmatrix.gate.tally import tally
from evalmatrix.store.records import Manifest
from evalmatrix.store.runs import TRIALS, Store, StoredRun
from evalmatrix.summary.changes import Measurer
from evalmatrix.summary.records import Metrics
from evalmatrix.transcript import Part, Record

DIGEST = "history.json"
DIGEST_FROM = 1_000_000  # bytes of trials; a smaller run is read in a few milliseconds
_CHANGES = ("prompt", "tools", "model", "parameters", "env", "user", "cases")


class Point(Part, frozen=True, kw_only=True):
    """One target in one run."""

    run: str
    started: str
    commit: str
    target: str
    simulated: bool
    models: tuple[str, ...]  # the models that answered
    remarks: tuple[str, ...]  # why these figures may not be comparable with their neighbours
    not_completed: float | None  # the share of trials whose status is not "completed"
    metrics: Metrics
    changed: tuple[str, ...] = ()  # what changed since the previous run of this target


class _Digest(Record, frozen=True):
    """What the history needs from a run's trials, by target."""

    points: dict[str, Point]
    observed: dict[str, Observed]
    key: str = ""


class _Listed(NamedTuple):
    """A point whose previous run has not been found yet."""

    place: int
    setup: Setup


def history(store: Store, last: int, targets: Collection[str] = ()) -> tuple[list[Point], list[str]]:
    """The newest `last` runs that have any of `targets`, oldest first, and why any run could not be read."""
    walk = _Walk(last, targets)
    unreadable: list[str] = []
    for run_id in reversed(store.ids()):
        if walk.done:
            break
        try:
            walk.visit(StoredRun(store.folder / run_id))
        except InputError as error:
            unreadable += error.problems
    return walk.points[::-1], unreadable


class _Walk:
    """Walks back from the newest run, past the runs to list, until each target's previous run is found."""

    def __init__(self, runs: int, targets: Collection[str]) -> None:
        self.points: list[Point] = []
        self._runs_to_list = runs
        self._targets = targets
        self._waiting: dict[str, _Listed] = {}

    @property
    def done(self) -> bool:
        return not self._runs_to_list and not self._waiting

    def visit(self, run: StoredRun) -> None:
        names = list(filter(self._wants, run.manifest.targets))
        if not names:
            return
        digest = _digest(run)
        for name in reversed(names):
            setup = setup_of(run.manifest, name, digest.observed[name])
            if name in self._waiting:
                later = self._waiting.pop(name)
                self.points[later.place] = replace(self.points[later.place], changed=_changed(later.setup, setup))
            if self._runs_to_list:
                self._waiting[name] = _Listed(len(self.points), setup)
                self.points.append(digest.points[name])
        if self._runs_to_list:
            self._runs_to_list -= 1

    def _wants(self, target: str) -> bool:
        if not self._runs_to_list:
            return target in self._waiting
        return not self._targets or target in self._targets


def _changed(now: Setup, before: Setup) -> tuple[str, ...]:
    subjects: set[str] = {difference.subject for difference in differences(now, before)}
    if "protocol" in subjects:
        subjects.add("model")
    return tuple(subject for subject in _CHANGES if subject in subjects)


def _digest(run: StoredRun) -> _Digest:
    """Reads a run's digest, cached on disk for a large run. Trials are only appended, so size reveals a stale cache."""
    trials, path = run.folder / TRIALS, run.folder / DIGEST
    size = trials.stat().st_size if trials.exists() else 0
    if size < DIGEST_FROM:
        return _read(run)
    key = fingerprint(size, run.manifest, Point.__struct_fields__, Metrics.__struct_fields__)
    with suppress(OSError, msgspec.DecodeError):
        kept = msgspec.json.decode(path.read_bytes(), type=_Digest)
        if kept.key == key:
            return kept
    digest = replace(_read(run), key=key)
    with suppress(StorageError):
        replace_file(path, encode(digest), 0o600)
    return digest


def _read(run: StoredRun) -> _Digest:
    manifest = run.manifest
    points, observed = {}, {}
    for name, tallies in tally(manifest, run.rows()).items():
        comparison = Comparison(manifest, name, tallies, None)
        if manifest.auto:  # without the baseline, only the first trials are known to be unbiased
            comparison.least = dict.fromkeys(tallies, manifest.trials)
        observed[name] = observed_in(tallies)
        points[name] = _point(comparison, observed[name].answered)
    return _Digest(points, observed)


def _point(comparison: Comparison, models: tuple[str, ...]) -> Point:
    manifest = comparison.manifest
    metrics = Measurer().group(comparison, comparison.tallies).metrics
    not_completed = None
    if metrics.trials:
        not_completed = 1 - metrics.statuses.get("completed", 0) / metrics.trials
    return Point(
        run=manifest.id,
        started=manifest.started,
        commit=manifest.commit,
        target=comparison.target,
        simulated=comparison.info.simulated,
        models=models,
        remarks=tuple(_remarks(manifest, metrics)),
        not_completed=not_completed,
        metrics=metrics,
    )


def _remarks(manifest: Manifest, metrics: Metrics) -> Iterator[str]:
    if metrics.missing or not manifest.finished:
        yield "incomplete"
    if manifest.shard:
        yield f"shard {manifest.shard.index}/{manifest.shard.count}"
    elif manifest.selection.skipped:
        yield "filtered"
    if manifest.auto:
        yield "auto"
    if manifest.replay_of:
        yield "replay"
    if manifest.rescore_of:
        yield "rescore"
