"""Resumes a stored run: restores its options, applies new ones, and decides which trials are still valid."""

from collections import Counter
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import replace as replace_in
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from evalmatrix.base.text import listed, plural
from evalmatrix.errors import InputError
from evalmatrix.gate.baseline import Baseline
from evalmatrix.providers.rates import Rates
from evalmatrix.run.options import RunOptions
from evalmatrix.run.plan import Plan
from evalmatrix.run.rescore import judged_again, reads_values
from evalmatrix.run.selection import select
from evalmatrix.run.trial_writer import TrialWriter
from evalmatrix.store.records import Manifest, Row, Selection
from evalmatrix.store.runs import RunWriter, StoredRun

Fate: TypeAlias = Literal["stands", "judged again", "withdrawn"]


class TopUp(NamedTuple):
    """More trials for a part of a run."""

    trials: int
    targets: list[str]
    selection: Selection


class ResumeRequest(NamedTuple):
    options: RunOptions
    top_up: TopUp | None = None


def asked_of(stored: Manifest, options: RunOptions, given: Selection | None) -> ResumeRequest:
    """Restores the stored run's options. Repeating them is fine; changing them would mix two runs in one.

    There are two exceptions. --against may change, and a higher --trials tops the run up. In a top-up, -t and the
    filters say which part of the run gets more trials.
    """
    if stored.replay_of:
        raise InputError(f"run {stored.id} is a replay, which costs nothing; replay {stored.replay_of} again instead")
    own = RunOptions(targets=list(stored.targets), trials=_trials_of(stored), shard=None)
    if stored.shard:
        own["shard"] = stored.shard.index, stored.shard.count
    own["against"] = options.get("against") or stored.against
    targets = list(dict.fromkeys(options.get("targets") or stored.targets))
    whole = replace(stored.selection, skipped=())
    selection = given or whole
    trials = options["trials"]
    tops_up = isinstance(trials, int) and (stored.auto or trials > stored.trials)
    refused = []
    if not set(targets) <= stored.targets.keys() or not (tops_up or targets == own["targets"]):
        refused.append("-t")
    if not tops_up and trials not in (None, own["trials"] or stored.trials):
        refused.append("--trials")
    if options.get("shard") not in (None, own["shard"]):
        refused.append("--shard")
    if selection.paths != whole.paths or not (tops_up or selection == whole):
        refused.append("the suites and filters")
    if refused:
        raise InputError(
            f"--resume continues run {stored.id} as it was started, or tops it up to more --trials; "
            f"leave out {' and '.join(refused)}"
        )
    if not tops_up:
        return ResumeRequest(options | own)
    assert isinstance(trials, int)
    if selection == whole and len(targets) == len(stored.targets):
        return ResumeRequest(options | own | {"trials": trials})
    if stored.shard:
        raise InputError(f"run {stored.id} is one shard; `evalmatrix merge` the shards, then top up a part of that run")
    return ResumeRequest(options | own, TopUp(trials, targets, selection))


def _trials_of(stored: Manifest) -> int | Literal["auto"] | None:
    if stored.auto:
        return "auto"
    return None if stored.extends else stored.trials


def continued(plan: Plan, stored: Manifest, top_up: TopUp | None) -> Plan:
    """Returns today's plan with the stored run's id and history, plus any top-up."""
    for name, info in stored.targets.items():
        if info.in_repair and info.appended and not plan.targets[name].appended:
            remedy = "run that `evalmatrix repair` again, or add the model entry that it printed"
            raise InputError(f"run {stored.id} is a step of a repair; to continue, {remedy}")
    topped_up = {target: dict(counts) for target, counts in stored.topped_up.items()}
    if top_up:
        cases = select(list(plan.cases.values()), top_up.selection)
        for target in top_up.targets:
            counts = topped_up.setdefault(target, {})
            for case in cases:
                counts[case.id] = max(top_up.trials, counts.get(case.id, 0))
    manifest = replace(
        plan.manifest,
        id=stored.id,
        started=stored.started,
        topped_up=topped_up,
        rerun=stored.rerun,
        rescore_of=stored.rescore_of,
        overloaded=stored.overloaded,
        redacted=plan.manifest.redacted or stored.redacted,
    )
    return replace_in(plan, manifest=manifest)


def with_reruns(manifest: Manifest, rows: Iterable[Row]) -> Manifest:
    """Adds these trials to the manifest's list of those that were run again."""
    rerun = deepcopy(manifest.rerun)
    for row in rows:
        cases = rerun.setdefault(row.target, {})
        cases[row.case] = sorted({*cases.get(row.case, ()), row.trial})
    return replace(manifest, rerun=rerun)


def _prices(manifest: Manifest, target: str) -> Rates | None:
    rates = manifest.targets[target].rates
    return rates and replace(rates, date="")


class Resumption:
    """Decides what to do with each stored trial. Constructing it changes nothing, and may refuse the resume."""

    def __init__(self, plan: Plan, run: StoredRun, baseline: Baseline | None) -> None:
        self._plan = plan
        self._run = run
        self.folder = run.folder
        self.kept: Counter[tuple[str, str]] = Counter()  # by target and case: the trials that need no model call
        self._fates: Counter[Fate] = Counter()
        self._replaced: dict[str, None] = {}  # the targets that lose trials of cases still in the run
        for row in run.rows():
            self._count(row)
        if baseline:
            self._protect(baseline)

    def _protect(self, baseline: Baseline) -> None:
        run_id = self._run.manifest.id
        for name in self._replaced:
            if name in baseline.targets and baseline.targets[name].run == run_id:
                raise InputError(f"run {run_id} holds the baseline's traces, which would be replaced; start a new run")

    def _count(self, row: Row) -> None:
        fate = self._fate(self._run, row)
        selected = row.case in self._plan.cases
        if row.unsafe and not selected:
            raise InputError(
                f"run {self._run.manifest.id} holds a safety violation in {row.case}, which is no longer selected; "
                "start a new run"
            )
        if fate == "withdrawn" and selected:
            self._replaced[row.target] = None
        if selected and not row.needs_rerun:
            self._fates[fate] += 1
            if fate != "withdrawn":
                self.kept[row.target, row.case] += 1

    def _fate(self, run: StoredRun, row: Row) -> Fate:
        if row.unsafe:
            return "stands"  # whatever was edited: a violation must not get a second chance
        plan, stored = self._plan, run.manifest
        case = plan.cases.get(row.case)
        if case is None:
            return "withdrawn"
        if row.stamp == plan.stamps.of_trial(row.target, case, row.tools) and not run.outdated:
            # for example, a check that raised may now work
            may_clear = row.verdict == "error" and not (row.needs_rerun or row.redacted)
            return "judged again" if may_clear else "stands"
        same_input = stored.cases[row.case].input == plan.manifest.cases[row.case].input
        same_price = _prices(stored, row.target) == _prices(plan.manifest, row.target)
        if not same_input or not plan.stamps.same_trace(row, case, same_price=same_price):
            return "withdrawn"
        if row.redacted and reads_values(case):
            return "withdrawn"
        return "judged again"

    def notes(self) -> Iterator[str]:
        """What a user should know before anything is spent."""
        if self._fates["judged again"]:
            yield f"Judging {plural(self._fates['judged again'], 'stored trial')} again, with no model call."
        if not self._fates["withdrawn"]:
            return
        why = "their inputs were edited"
        if self._run.outdated:
            why += ", or an earlier version stored them without their endpoint or their real values"
        yield f"Running {plural(self._fates['withdrawn'], 'trial')} of {listed(self._replaced, 6)} again, since {why}."

    def take_up(self, plan: Plan, writer: RunWriter, recorder: TrialWriter) -> Iterator[Row]:
        """Withdraws or rejudges the stored trials as `plan` requires, and yields all that remain, errors included."""
        run = StoredRun(self.folder)  # as it stands now that it is locked
        rewritten: dict[tuple[str, str], set[int]] = {}
        for row in run.rows():
            fate = self._fate(run, row)
            if fate == "withdrawn":
                writer.withdraw(row)
            elif fate == "judged again" or run.outdated:
                rewritten.setdefault((row.target, row.case), set()).add(row.trial)
            else:
                yield row
        for (target, case_id), numbers in rewritten.items():
            case = plan.cases[case_id]
            for trial in run.trials(target, case_id):
                if trial.trial not in numbers:
                    continue
                if trial.unsafe:
                    writer.append(trial)  # as it was, in today's format
                else:
                    trial = replace(judged_again(trial, case), stamp=plan.stamps.of_trial(target, case, trial.tools))
                    recorder.add(trial, case)
                yield trial
