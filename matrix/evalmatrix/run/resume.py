"""Taking up a stored run: what it was asked to do, and which of its trials still stand."""

from collections.abc import Iterator
from dataclasses import replace as replace_in

from msgspec.structs import replace

from evalmatrix.errors import InputError
from evalmatrix.gate.baseline import Baseline
from evalmatrix.run.options import RunOptions
from evalmatrix.run.plan import Plan
from evalmatrix.store.records import Manifest, Row, Selection
from evalmatrix.store.runs import RunWriter, StoredRun

_FLAGS = {"targets": "-t", "trials": "--trials", "shard": "--shard"}


def stored_options(stored: Manifest, options: RunOptions, given: Selection | None) -> RunOptions:
    """The options of the stored run. Repeating them is fine; changing them would mix two runs in one."""
    if stored.replay_of:
        raise InputError(f"run {stored.id} is a replay, which costs nothing; replay {stored.replay_of} again instead")
    own = RunOptions(
        targets=list(stored.targets),
        trials="auto" if stored.auto else stored.trials,
        shard=(stored.shard.index, stored.shard.count) if stored.shard else None,
    )
    asked = {**options, "targets": list(dict.fromkeys(options.get("targets", ())))}
    changed = [flag for key, flag in _FLAGS.items() if asked.get(key) and asked[key] != own.get(key)]
    if given and given != replace(stored.selection, skipped=()):
        changed.append("the suites and filters")
    if changed:
        raise InputError(f"--resume continues run {stored.id} as it was started; leave out {' and '.join(changed)}")
    return options | own | {"against": options.get("against") or stored.against}


def _edited(plan: Plan, row: Row) -> bool:
    return row.stamp != plan.stamps.of_trial(row.target, plan.cases[row.case], row.tools)


def continued(plan: Plan, run: StoredRun, baseline: Baseline | None) -> Plan:
    """Today's plan under the stored run's name. Removing a case does not rid a run of its violation."""
    stored = run.manifest
    gone = [case for case in stored.cases if case not in plan.cases]
    unsafe = [case for case in gone if any(row.unsafe for row in run.rows(case=case))]
    if unsafe:
        raise InputError(
            f"run {stored.id} holds a safety violation in {unsafe[0]}, which is no longer selected; start a new run"
        )
    saved = [name for name, target in baseline.targets.items() if target.run == stored.id] if baseline else []
    if any(row.case in plan.cases and _edited(plan, row) for name in saved for row in run.rows(name)):
        raise InputError(
            f"run {stored.id} holds the baseline's traces, which today's edits would replace; start a new run"
        )
    manifest = replace(
        plan.manifest, id=stored.id, started=stored.started, rescore_of=stored.rescore_of, overloaded=stored.overloaded
    )
    return replace_in(plan, manifest=replace(manifest, redacted=manifest.redacted or stored.redacted))


def standing(plan: Plan, run: StoredRun, writer: RunWriter) -> Iterator[Row]:
    """The trials that need not run again. One edited since is withdrawn; one with an error waits to be replaced."""
    for row in run.rows():
        if row.unsafe:
            yield row
        elif row.case not in plan.cases or _edited(plan, row):
            writer.withdraw(row)
        elif row.verdict != "error":
            yield row
