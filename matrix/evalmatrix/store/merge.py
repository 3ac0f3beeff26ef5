"""Joining the shards of one run."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from msgspec.structs import replace

from evalmatrix.base.files import shown
from evalmatrix.base.text import listed
from evalmatrix.errors import InputError
from evalmatrix.store.records import CaseInfo, Manifest, Shard
from evalmatrix.store.runs import MANIFEST, Store, StoredRun, new_run_id


def find_shards(names: Sequence[str], store: Store) -> list[StoredRun]:
    """Opens the named runs. A name may be a folder with runs anywhere below it, as a CI system downloads them."""
    runs = []
    for name in names:
        if not Path(name).is_dir():
            runs.append(store.open(name))
            continue
        manifests = sorted(Path(name).rglob(MANIFEST))
        if not manifests:
            raise InputError(f"{name}: holds no run; download each shard's results/runs folder into it")
        for path in manifests:
            runs.append(StoredRun(path.parent))
    return runs


def _in_order(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """The shards from first to last. Raises `InputError` unless each is there exactly once, from one plan."""
    problems = []
    shards: list[tuple[StoredRun, Shard]] = []
    for run in runs:
        if run.manifest.shard:
            shards.append((run, run.manifest.shard))
        else:
            problems.append(f"{shown(run.folder)}: is not a shard; merge only runs made with --shard")
    if shards:
        problems += _misfits(shards)
    if problems:
        raise InputError(*problems)
    return [run for run, _ in sorted(shards, key=lambda each: each[1].index)]


def _misfits(shards: Sequence[tuple[StoredRun, Shard]]) -> Iterator[str]:
    first, expected = shards[0]
    by_index: dict[int, StoredRun] = {}
    for run, shard in shards:
        name = shown(run.folder)
        if (shard.count, shard.plan, run.manifest.commit) != (expected.count, expected.plan, first.manifest.commit):
            remedy = "run every shard from one commit, with the same suites, endpoints, options and number of shards"
            yield f"{name}: is a shard of another plan than {shown(first.folder)}; {remedy}"
        elif shard.index in by_index:
            duplicate = shown(by_index[shard.index].folder)
            yield f"{name}: shard {shard.index}/{shard.count} is also in {duplicate}; leave one out"
        by_index[shard.index] = run
    missing = [f"{index}/{expected.count}" for index in range(1, expected.count + 1) if index not in by_index]
    if missing:
        yield f"shard {listed(missing)} is missing; run it, and merge again with every shard"


def _dealt_back(manifests: Sequence[Manifest]) -> dict[str, CaseInfo]:
    """Restores the order that the cases had before they were split into shards."""
    cases: dict[str, CaseInfo] = {}
    for one_of_each in zip_longest(*(each.cases.items() for each in manifests)):
        cases.update(filter(None, one_of_each))
    return cases


def _joined(manifests: Sequence[Manifest]) -> Manifest:
    whole = replace(manifests[0], id=new_run_id()[0], shard=None, cases=_dealt_back(manifests))
    for part in manifests[1:]:
        targets, rerun = {}, {}
        for name, info in whole.targets.items():
            rerun[name] = whole.rerun.get(name, {}) | part.rerun.get(name, {})
            targets[name] = replace(info, stopped=info.stopped or part.targets[name].stopped)
        whole = replace(
            whole,
            started=min(whole.started, part.started),
            targets=targets,
            rerun={name: cases for name, cases in rerun.items() if cases},
            finished=whole.finished and part.finished,
            stopped=whole.stopped or part.stopped,
            redacted=whole.redacted or part.redacted,
            overloaded=whole.overloaded or part.overloaded,
        )
    skipped = tuple(case for case in whole.selection.skipped if case not in whole.cases)
    return replace(whole, selection=replace(whole.selection, skipped=skipped))


def merge(runs: Sequence[StoredRun], store: Store) -> StoredRun:
    shards = _in_order(runs)
    with store.create(_joined([shard.manifest for shard in shards])) as writer:
        for shard in shards:
            for trial in shard.trials():
                writer.append(trial, shard)
    return StoredRun(writer.folder)
