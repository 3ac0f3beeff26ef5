"""Joining the shards of one run."""

from collections.abc import Sequence
from itertools import chain, zip_longest
from pathlib import Path

from msgspec.structs import replace

from evalmatrix.base.files import shown
from evalmatrix.base.text import listed
from evalmatrix.errors import InputError
from evalmatrix.store.records import Manifest, Shard
from evalmatrix.store.runs import MANIFEST, Store, StoredRun, new_run_id


def find_shards(names: Sequence[str], store: Store) -> list[StoredRun]:
    """Each name is a run, or a folder with runs anywhere below it, as a CI system downloads them."""
    runs = []
    for name in names:
        below = sorted(Path(name).rglob(MANIFEST))
        if Path(name).is_dir() and not below:
            raise InputError(f"{name}: holds no run; download each shard's results/runs folder into it")
        runs += [StoredRun(path.parent) for path in below] or [store.open(name)]
    return runs


def _in_order(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """The shards from first to last. Raises `InputError` unless each is there exactly once, from one plan."""
    by_index: dict[int, StoredRun] = {}
    problems = []
    first: tuple[StoredRun, Shard] | None = None
    for run in runs:
        name = shown(run.folder)
        if (shard := run.manifest.shard) is None:
            problems.append(f"{name}: is not a shard; merge only runs made with --shard")
            continue
        other, expected = first = first or (run, shard)
        if (shard.count, shard.plan, run.manifest.commit) != (expected.count, expected.plan, other.manifest.commit):
            remedy = "run every shard from one commit, with the same suites, options and number of shards"
            problems.append(f"{name}: is a shard of another plan than {shown(other.folder)}; {remedy}")
        elif shard.index in by_index:
            twin = shown(by_index[shard.index].folder)
            problems.append(f"{name}: shard {shard.index}/{shard.count} is also in {twin}; leave one out")
        by_index[shard.index] = run
    if first and (
        missing := [f"{index}/{first[1].count}" for index in range(1, first[1].count + 1) if index not in by_index]
    ):
        problems.append(f"shard {listed(missing)} is missing; run it, and merge again with every shard")
    if problems:
        raise InputError(*problems)
    return [by_index[index] for index in sorted(by_index)]


def _joined(manifests: Sequence[Manifest]) -> Manifest:
    first = manifests[0]
    cases = dict(filter(None, chain.from_iterable(zip_longest(*(each.cases.items() for each in manifests)))))
    targets = {
        name: replace(info, stopped=next(filter(None, (each.targets[name].stopped for each in manifests)), ""))
        for name, info in first.targets.items()
    }
    return replace(
        first,
        id=new_run_id()[0],
        started=min(each.started for each in manifests),
        shard=None,
        cases=cases,
        targets=targets,
        selection=replace(
            first.selection, skipped=tuple(case for case in first.selection.skipped if case not in cases)
        ),
        finished=all(each.finished for each in manifests),
        stopped=next(filter(None, (each.stopped for each in manifests)), ""),
        redacted=any(each.redacted for each in manifests),
        overloaded=any(each.overloaded for each in manifests),
    )


def merge(runs: Sequence[StoredRun], store: Store) -> StoredRun:
    shards = _in_order(runs)
    with store.create(_joined([shard.manifest for shard in shards])) as writer:
        for shard in shards:
            for trial in shard.trials():
                writer.append(trial, shard)
    return StoredRun(writer.folder)
