"""Carries out one `run` command, from its options to its stored trials: a new run, a resume or a replay."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace as replace_in
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from msgspec.structs import replace

from evalmatrix.base.gc_pause import rare_collection
from evalmatrix.errors import InputError, refuse_empty
from evalmatrix.gate.comparison import check_against
from evalmatrix.gate.sampling import Sampler
from evalmatrix.providers.credentials import missing_credentials
from evalmatrix.run import reference_states, replay, resume
from evalmatrix.run.judge import is_simulated
from evalmatrix.run.options import RunOptions
from evalmatrix.run.plan import Plan, RepairTargets, make_plan, obstacles
from evalmatrix.run.played_results import remember_played
from evalmatrix.run.project import Project, trial_count
from evalmatrix.run.real_tools import ToolRunner
from evalmatrix.run.scheduler import Scheduler
from evalmatrix.run.selection import selection_of
from evalmatrix.run.trial_runner import TrialRunner
from evalmatrix.run.trial_writer import TrialWriter
from evalmatrix.store.records import Manifest, Row, Selection
from evalmatrix.store.runs import RunWriter, StoredRun
from evalmatrix.suites.case import Case

if TYPE_CHECKING:
    from evalmatrix.run.agents.hosting import AgentHost

Watch: TypeAlias = Callable[[Row], None]

_NOT_WITH_REPLAY = {"resume": "--resume", "reuse": "--reuse", "trials": "--trials", "shard": "--shard"}


def _checked(options: RunOptions) -> RunOptions:
    unknown = options.keys() - RunOptions.__optional_keys__
    if unknown:
        raise TypeError(f"there is no option {min(unknown)!r}")
    refuse_empty(options)
    checked = _with_lists(options)
    cap = options.get("max_cost")
    if cap is not None and not 0 < cap < float("inf"):
        raise InputError(f"--max-cost takes an amount in USD above 0, not {cap}")
    checked["trials"] = None
    if options.get("trials") is not None:
        try:
            checked["trials"] = trial_count(options["trials"])
        except ValueError as error:
            raise InputError(str(error)) from None
    extra = [flag for key, flag in _NOT_WITH_REPLAY.items() if options.get(key)]
    if options.get("replay") and extra:
        raise InputError(f"--replay takes the stored run's trials as they are; leave out {' and '.join(extra)}")
    return checked


def _with_lists(options: RunOptions) -> RunOptions:
    """Returns a copy of the options in which a single name has become a list of one."""
    copy = options.copy()
    for key in ("targets", "classes", "cases", "tags"):
        value = options.get(key)
        if isinstance(value, str):
            copy[key] = [value]
        elif value == [] and key != "targets":
            raise InputError(f"{key}=[] selects nothing; leave it out to run every case")
    return copy


class Job:
    """One run to carry out. Constructing it validates the input and spends nothing; `execute` checks credentials."""

    def __init__(
        self,
        project: Project,
        suites: Sequence[str | Path],
        options: RunOptions,
        cases: Sequence[Case] = (),
        repair: RepairTargets | None = None,
    ) -> None:
        """`cases` are those of `suites`, where the caller has loaded them already."""
        self.project = project
        self.options = _checked(options)
        self.run: StoredRun | None = None  # set once the run exists on disk
        self.resumption: resume.Resumption | None = None
        self._replayed: StoredRun | None = None
        self._agents: AgentHost | None = None
        self._loaded = cases
        self._repair = repair
        self.spent = 0.0  # USD counted against `max_cost`; a caller whose earlier jobs share the cap sets it first
        selection = selection_of(project.suite_paths(suites), self.options, project.root)
        self._named_suites = bool(suites)
        reused = self.options.get("reuse")
        self._reused = project.store.open(reused) if reused else None
        if name := self.options.get("resume"):
            self.plan = self._resumed(project.store.open(name), selection)
        elif name := self.options.get("replay"):
            self.plan = self._replaying(project.store.open(name), selection)
        else:
            self.plan = self._new(selection)

    @property
    def compares(self) -> bool:
        """Whether there is anything to compare with."""
        return bool(self.baseline or self.plan.manifest.against)

    def _new(self, selection: Selection) -> Plan:
        options = self.options.copy()
        settings = self.project.settings
        options["targets"] = options.get("targets") or settings.targets
        options["trials"] = options["trials"] or settings.trials
        return self._planned(selection, options)

    def _given(self, selection: Selection, stored: Manifest) -> Selection | None:
        """Returns the selection given with a stored run, if any. Filters without suites apply to that run's suites."""
        if self._named_suites:
            return selection
        if selection.classes or selection.cases or selection.tags:
            return replace(selection, paths=stored.selection.paths)
        return None

    def _resumed(self, run: StoredRun, selection: Selection) -> Plan:
        stored = run.manifest
        options, top_up = resume.asked_of(stored, self.options, self._given(selection, stored))
        if stored.baseline and not options.get("baseline"):
            options["baseline"] = self.project.root / stored.baseline
        plan = resume.continued(self._planned(stored.selection, options), stored, top_up)
        self.resumption = resume.Resumption(plan, run, self.baseline)
        return plan

    def _replaying(self, run: StoredRun, selection: Selection) -> Plan:
        self._replayed = run
        options = self.options.copy()
        stored = run.manifest
        options["targets"] = options.get("targets") or list(stored.targets)
        options["against"] = options.get("against") or stored.against
        options["trials"] = stored.trials
        selection = self._given(selection, stored) or stored.selection
        plan = replay.replaying(self._planned(selection, options), run)
        return replace_in(plan, manifest=replace(plan.manifest, extends=stored.extends))

    def _planned(self, selection: Selection, options: RunOptions) -> Plan:
        project = self.project
        self.baseline = project.baseline(options.get("baseline"))
        with rare_collection():
            every = self._loaded or project.cases([project.root / path for path in selection.paths])
        if not options["targets"]:
            raise InputError("no target is named; add -t sim-openai:careful, or list `targets` in evalmatrix.yaml")
        plan = make_plan(every, selection, options, project.root, self._repair)
        check_against(options.get("against"), plan.targets, self.baseline)
        if not self._replayed:
            problems = list(obstacles(plan, options.get("max_cost") is not None))
            if problems:
                raise InputError(*problems)
        manifest = replace(plan.manifest, redacted=project.settings.redact is not None)
        return replace_in(plan, manifest=manifest)

    def missing_credentials(self) -> list[str]:
        return [] if self._replayed else missing_credentials(self.plan.called)

    async def execute(self, watch: Watch = lambda row: None, tool_runner: ToolRunner | None = None) -> None:
        """Runs the trials.

        `watch` gets each one, including those that a resume keeps. Finished trials survive a cancel.
        """
        problems = self.missing_credentials()
        if problems:
            raise InputError(*problems)
        tool_runner = tool_runner or ToolRunner()
        async with AsyncExitStack() as stack:
            await tool_runner.open(self.plan.cases.values(), self.plan.scrubber(), stack)
            cases = await reference_states.with_live_states(self.plan.cases, tool_runner)
            self.plan = replace_in(self.plan, cases=cases, manifest=self.project.fit_to_store(self.plan.manifest))
            self._agents = await self._host_agents(tool_runner, stack)
            if self._replayed:
                await self._replay(self._replayed, tool_runner, stack, watch)
            else:
                await self._play(tool_runner, stack, watch)

    async def _host_agents(self, tool_runner: ToolRunner, stack: AsyncExitStack) -> "AgentHost | None":
        if not any(case.agent for case in self.plan.cases.values()):
            return None
        from evalmatrix.run.agents.hosting import AgentHost

        return await stack.enter_async_context(AgentHost(self.plan, tool_runner))

    def _open(self, stack: AsyncExitStack) -> RunWriter:
        store = self.project.store
        if self.resumption:
            writer = stack.enter_context(store.reopen(self.resumption.folder))
        else:
            writer = stack.enter_context(store.create(self.plan.manifest))
        self.run = StoredRun(writer.folder)
        return writer

    async def _replay(self, source: StoredRun, tool_runner: ToolRunner, stack: AsyncExitStack, watch: Watch) -> None:
        writer = self._open(stack)
        trial_writer = TrialWriter(writer, self.project.redactor(), watch)
        async for trial in replay.replayed(self.plan, source, tool_runner.for_trial, self._agents):
            trial_writer.add(trial, self.plan.cases[trial.case])
            await asyncio.sleep(0)  # lets Ctrl-C in
        writer.describe(replace(self.plan.manifest, finished=True))

    async def _simulator(self, stack: AsyncExitStack) -> tuple[str, Callable[[str, int], str]] | None:
        """Starts the simulator, and returns its address and its function for labelling a trial."""
        if not any(target.simulated for target in self.plan.called):
            return None
        from evalmatrix.simulator.server import Simulator

        server = await stack.enter_async_context(Simulator(self.plan.cases.values()))
        return server.url, server.label

    def _sampler(self, writer: RunWriter, watch: Watch) -> Sampler:
        """Builds the sampler, already holding the trials that a resume keeps."""
        manifest = self.plan.manifest
        sampler = Sampler(manifest, policy=self.project.settings.gate, baseline=self.baseline, against=manifest.against)
        if not self.resumption:
            return sampler
        broken = []
        for row in self.resumption.take_up(self.plan, writer, TrialWriter(writer, self.project.redactor())):
            if row.needs_rerun:
                broken.append(row)
                sampler.repeat(row)
            else:
                sampler.add(row)
                watch(row)
        self.plan = replace_in(self.plan, manifest=resume.with_reruns(manifest, broken))
        # after the withdrawals, so that no old trial is left under the new manifest
        writer.describe(self.plan.manifest)
        return sampler

    async def _play(self, tool_runner: ToolRunner, stack: AsyncExitStack, watch: Watch) -> None:
        from evalmatrix.providers.client import Pool

        if self._agents and not self.resumption:
            target, case_id = next(self.plan.manifest.cells())
            self._agents.start_early(self.plan.cases[case_id], self.plan.targets[target])
        simulator = await self._simulator(stack)
        pool = Pool(
            self.plan.called,
            simulator_url=simulator and simulator[0],
            max_cost=self.options.get("max_cost"),
            spent=self.spent,
        )
        stack.callback(lambda: setattr(self, "spent", pool.spent))
        with rare_collection():
            await stack.enter_async_context(pool)  # first, so that missing cloud credentials leave no empty run
        writer = self._open(stack)
        sampler = self._sampler(writer, watch)
        trial_writer = TrialWriter(writer, self.project.redactor(), watch)
        runner = TrialRunner(
            self.plan, pool, tool_runner.for_trial, simulator, trial_writer.add, self._agents, self._reused
        )
        if self.resumption:
            self._remember_played(runner)
        for _ in sampler.sweeps():
            scheduler = Scheduler(runner, sampler)
            await scheduler.run()
            if scheduler.capped:
                break
        unseen = self._agents.guard.stopped if self._agents else ""  # it may have tripped after the last trial began
        writer.describe(self._ended(runner, scheduler.capped or unseen))

    def _remember_played(self, runner: TrialRunner) -> None:
        """Gives the new trials of a resumed run the same played results as its kept trials."""
        assert self.run
        run = StoredRun(self.run.folder)
        for target, case_id in {(row.target, row.case) for row in run.rows() if row.played and not row.redacted}:
            case = self.plan.cases[case_id]
            if is_simulated(self.plan.judge_for(target, case.settings.judge_target)):
                continue
            for trial in run.trials(target, case_id):
                if not trial.redacted:
                    remember_played(runner.answers, case, trial.transcript)

    def _ended(self, runner: TrialRunner, capped: str) -> Manifest:
        manifest = self.plan.manifest
        targets = {}
        for name, info in manifest.targets.items():
            why = self.project.redacted(runner.stopped.get(name, ""))  # a server's refusal can quote the conversation
            targets[name] = replace(info, stopped=why)
        overloaded = manifest.overloaded or runner.pool.overloaded
        return replace(manifest, targets=targets, finished=not capped, stopped=capped, overloaded=overloaded)
