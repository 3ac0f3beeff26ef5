"""Runs over time, and removing the old ones."""

from collections.abc import Collection, Iterator
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from evalmatrix.base.files import replace_file
from evalmatrix.base.jsonvalue import encode, fingerprint
from evalmatrix.errors import InputError, StorageError
from evalmatrix.gate.matchup import Matchup
from evalmatrix.gate.tally import answering_models, tally
from evalmatrix.store.records import Manifest
from evalmatrix.store.runs import TRIALS, Store, StoredRun
from evalmatrix.summary.metrics import figures
from evalmatrix.summary.records import Metrics
from evalmatrix.transcript import Part, Record

DIGEST = "history.json"
DIGEST_FROM = 1_000_000  # bytes of trials; a smaller run is read in a few milliseconds


class Point(Part, frozen=True, kw_only=True):
    """One target in one run."""

    run: str
    started: str
    commit: str
    target: str
    simulated: bool
    models: tuple[str, ...]  # those that answered
    remarks: tuple[str, ...]  # why these figures may not be comparable with their neighbours
    not_completed: float | None  # the share of trials with any other status
    metrics: Metrics
    changed: tuple[str, ...] = ()  # since the run before that has this target


class _Digest(Record, frozen=True):
    key: str
    points: dict[str, Point]


def _remarks(manifest: Manifest, metrics: Metrics) -> Iterator[str]:
    if metrics.missing or not manifest.finished:
        yield "incomplete"
    if manifest.shard:
        yield f"shard {manifest.shard.index}/{manifest.shard.count}"
    elif manifest.selection.skipped:
        yield "filtered"
    flags = {"auto": manifest.auto, "replay": manifest.replay_of, "rescore": manifest.rescore_of}
    yield from (word for word, holds in flags.items() if holds)


def _measure(run: StoredRun) -> dict[str, Point]:
    manifest, points = run.manifest, {}
    for name, tallies in tally(manifest, run.rows()).items():
        match = Matchup(manifest, name, tallies, None)
        if manifest.auto:  # without its baseline, only the first trials are known not to depend on an outcome
            match.least = dict.fromkeys(tallies, manifest.trials)
        metrics = figures(match, tallies)[0]
        points[name] = Point(
            run=manifest.id,
            started=manifest.started,
            commit=manifest.commit,
            target=name,
            simulated=match.info.simulated,
            models=answering_models(tallies),
            remarks=tuple(_remarks(manifest, metrics)),
            not_completed=1 - metrics.statuses.get("completed", 0) / metrics.trials if metrics.trials else None,
            metrics=metrics,
        )
    return points


def _points(run: StoredRun) -> dict[str, Point]:
    """A large run's figures are kept beside it. Trials are only ever appended, so their size tells a stale digest."""
    trials, path = run.folder / TRIALS, run.folder / DIGEST
    if (size := trials.stat().st_size if trials.exists() else 0) < DIGEST_FROM:
        return _measure(run)
    key = fingerprint(size, run.manifest, Point.__struct_fields__, Metrics.__struct_fields__)
    with suppress(OSError, msgspec.DecodeError):
        if (digest := msgspec.json.decode(path.read_bytes(), type=_Digest)).key == key:
            return digest.points
    points = _measure(run)
    with suppress(StorageError):
        replace_file(path, encode(_Digest(key, points)), 0o600)
    return points


def _changed(new: Point, now: Manifest, old: Point, before: Manifest) -> tuple[str, ...]:
    """Over the cases that both runs have, so that a filter does not pose as a change."""
    ours, theirs = now.targets[new.target], before.targets[new.target]
    both = [(case, before.cases[name]) for name, case in now.cases.items() if name in before.cases]
    answered_differently = new.models and old.models and new.models != old.models
    changes = {
        "prompt": any((ours.prompt or case.prompt) != (theirs.prompt or was.prompt) for case, was in both),
        "tools": any(case.tools != was.tools for case, was in both),
        "model": (ours.model, ours.protocol) != (theirs.model, theirs.protocol) or answered_differently,
        "parameters": ours.params != theirs.params,
        "cases": any(case.fingerprint != was.fingerprint for case, was in both),
    }
    return tuple(name for name, differs in changes.items() if differs)


def history(store: Store, last: int, targets: Collection[str] = ()) -> tuple[list[Point], list[str]]:
    """The newest `last` runs that have any of `targets`, oldest first, and why any run could not be read."""
    points: list[Point] = []
    unreadable: list[str] = []
    waiting: dict[str, tuple[int, Manifest]] = {}  # for each target, the point whose run before is yet to be found
    for run_id in reversed(store.ids()):
        if not last and not waiting:
            break
        try:
            run = StoredRun(store.folder / run_id)
            wanted = (targets or run.manifest.targets) if last else waiting
            names = [name for name in run.manifest.targets if name in wanted]
            found = _points(run) if names else {}
        except InputError as error:
            unreadable += error.problems
            continue
        for name in reversed(names):
            if name in waiting:
                place, later = waiting.pop(name)
                points[place] = replace(
                    points[place], changed=_changed(points[place], later, found[name], run.manifest)
                )
            if last:
                waiting[name] = len(points), run.manifest
                points.append(found[name])
        last -= bool(last and names)
    return points[::-1], unreadable
