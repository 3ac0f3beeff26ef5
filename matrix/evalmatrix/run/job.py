"""One `run`, from its options to its stored trials: a new one, a resume or a replay."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace as replace_in
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from evalmatrix.base.garbage import rare_collection
from evalmatrix.errors import InputError, refuse_empty
from evalmatrix.gate.matchup import check_against
from evalmatrix.gate.sampling import Sampler
from evalmatrix.providers.credentials import missing_credentials
from evalmatrix.run import references, replay, resume
from evalmatrix.run.options import RunOptions
from evalmatrix.run.plan import Plan, make_plan, obstacles
from evalmatrix.run.player import Player
from evalmatrix.run.project import Project, trial_count
from evalmatrix.run.real_tools import Workshop
from evalmatrix.run.recorder import Recorder
from evalmatrix.run.scheduler import Scheduler
from evalmatrix.run.selection import selection_of
from evalmatrix.store.records import Manifest, Row, Selection
from evalmatrix.store.runs import RunWriter, StoredRun
from evalmatrix.suites.case import Case

if TYPE_CHECKING:
    from evalmatrix.run.agents.hosting import AgentHost

_NOT_WITH_REPLAY = {"resume": "--resume", "trials": "--trials", "shard": "--shard"}


def _checked(options: RunOptions) -> RunOptions:
    if unknown := options.keys() - RunOptions.__optional_keys__:
        raise TypeError(f"there is no option {min(unknown)!r}")
    refuse_empty(options)
    checked = options.copy()
    for key in ("targets", "classes", "cases", "tags"):
        if isinstance(value := options.get(key), str):
            checked[key] = [value]
        elif value == [] and key != "targets":
            raise InputError(f"{key}=[] selects nothing; leave it out to run every case")
    if (cap := options.get("max_cost")) is not None and not 0 < cap < float("inf"):
        raise InputError(f"--max-cost takes an amount in USD above 0, not {cap}")
    try:
        checked["trials"] = None if options.get("trials") is None else trial_count(options["trials"])
    except ValueError as error:
        raise InputError(str(error)) from None
    if options.get("replay") and (extra := [flag for key, flag in _NOT_WITH_REPLAY.items() if options.get(key)]):
        raise InputError(f"--replay takes the stored run's trials as they are; leave out {' and '.join(extra)}")
    return checked


class Job:
    """Making one checks all input and spends nothing."""

    def __init__(
        self, project: Project, suites: Sequence[str | Path], options: RunOptions, cases: Sequence[Case] = ()
    ) -> None:
        """`cases` are those of `suites`, where the caller has loaded them already."""
        self.project = project
        self.options = options = _checked(options)
        self.run: StoredRun | None = None  # from the moment that there is something on disk
        source = options.get("resume") or options.get("replay")
        self._source = project.store.open(source) if source else None
        self.baseline = project.baseline(options.get("baseline"))
        selection, options = self._asked(suites)
        with rare_collection():
            every = cases or project.cases([project.root / path for path in selection.paths])
        if not options["targets"]:
            raise InputError("no target is named; add -t sim-openai:careful, or list `targets` in evalmatrix.yaml")
        plan = make_plan(every, selection, options, project.root)
        plan = replace_in(plan, manifest=replace(plan.manifest, redacted=project.settings.redact is not None))
        if against := options.get("against"):
            check_against(against, plan.targets, self.baseline)
        if self._source and options.get("replay"):
            plan = replay.replaying(plan, self._source)
        elif problems := list(obstacles(plan, options.get("max_cost") is not None)):
            raise InputError(*problems)
        self.plan: Plan = (
            resume.continued(plan, self._source, self.baseline) if self._source and options.get("resume") else plan
        )

    def _asked(self, suites: Sequence[str | Path]) -> tuple[Selection, RunOptions]:
        """What was left out comes from the stored run, if there is one, and else from evalmatrix.yaml."""
        options, settings = self.options, self.project.settings
        selection = selection_of(self.project.suite_paths(suites), options, self.project.root)
        if self._source is None:
            targets, trials = options.get("targets") or settings.targets, options["trials"] or settings.trials
            return selection, options | {"targets": targets, "trials": trials}
        stored = self._source.manifest
        given = selection if suites or selection.classes or selection.cases or selection.tags else None
        if options.get("resume"):
            return stored.selection, resume.stored_options(stored, options, given)
        targets = options.get("targets") or list(stored.targets)
        against = options.get("against") or stored.against
        if given and not suites:
            given = replace(given, paths=stored.selection.paths)
        return given or stored.selection, options | {"targets": targets, "trials": stored.trials, "against": against}

    def missing_credentials(self) -> list[str]:
        plan = self.plan
        return [] if plan.manifest.replay_of else missing_credentials(plan.called)

    async def execute(self, watch: Callable[[Row], None] = lambda row: None, workshop: Workshop | None = None) -> None:
        """`watch` gets each trial, also those that a resume keeps. If cancelled, all that finished is stored."""
        if problems := self.missing_credentials():
            raise InputError(*problems)
        workshop = workshop or Workshop()
        async with AsyncExitStack() as stack:
            await workshop.open(self.plan.cases.values(), self.plan.scrubber(), stack)
            self.plan = replace_in(self.plan, cases=await references.with_live_states(self.plan.cases, workshop))
            self._agents = await self._host_agents(workshop, stack)
            if self._source and self.options.get("replay"):
                await self._replay(self._source, workshop, stack, watch)
            else:
                await self._play(workshop, stack, watch)

    async def _host_agents(self, workshop: Workshop, stack: AsyncExitStack) -> "AgentHost | None":
        if not any(case.agent for case in self.plan.cases.values()):
            return None
        from evalmatrix.run.agents.hosting import AgentHost

        return await stack.enter_async_context(AgentHost(self.plan, workshop))

    def _open(self, stack: AsyncExitStack, watch: Callable[[Row], None]) -> tuple[RunWriter, Recorder]:
        store, resumed = self.project.store, self._source if self.options.get("resume") else None
        redactor = self.project.redactor()
        writer = stack.enter_context(store.reopen(resumed.folder) if resumed else store.create(self.plan.manifest))
        self.run = StoredRun(writer.folder)
        return writer, Recorder(writer, redactor, watch)

    async def _replay(
        self, source: StoredRun, workshop: Workshop, stack: AsyncExitStack, watch: Callable[[Row], None]
    ) -> None:
        writer, recorder = self._open(stack, watch)
        async for trial in replay.replayed(self.plan, source, workshop.for_trial, self._agents):
            recorder.add(trial, self.plan.cases[trial.case])
            await asyncio.sleep(0)  # lets Ctrl-C in
        writer.describe(replace(self.plan.manifest, finished=True))

    async def _play(self, workshop: Workshop, stack: AsyncExitStack, watch: Callable[[Row], None]) -> None:
        from evalmatrix.providers.client import Pool

        plan, simulator = self.plan, None
        if any(target.simulated for target in plan.called):
            from evalmatrix.simulator.server import Simulator

            server = await stack.enter_async_context(Simulator(plan.cases.values()))
            simulator = server.url, server.label
        pool = Pool(plan.called, simulator_url=simulator and simulator[0], max_cost=self.options.get("max_cost"))
        schedule = Sampler(
            plan.manifest, policy=self.project.settings.gate, baseline=self.baseline, against=plan.manifest.against
        )
        writer, recorder = self._open(stack, watch)
        if self.run and self.options.get("resume"):
            for row in resume.standing(plan, self.run, writer):
                schedule.add(row)
                watch(row)
            writer.describe(plan.manifest)  # after the withdrawals, so that no old trial stands under a new description
        with rare_collection():
            await stack.enter_async_context(pool)
        player = Player(plan, pool, workshop.for_trial, simulator, recorder.add, self._agents)
        scheduler = Scheduler(player, schedule)
        await scheduler.run()
        if make := self.project.redactor():  # a server's refusal can quote the conversation
            player.stopped = {name: make(why).text(why) for name, why in player.stopped.items()}
        writer.describe(_ended(plan.manifest, player, scheduler))


def _ended(manifest: Manifest, player: Player, scheduler: Scheduler) -> Manifest:
    return replace(
        manifest,
        targets={name: replace(info, stopped=player.stopped.get(name, "")) for name, info in manifest.targets.items()},
        finished=not scheduler.capped,
        stopped=scheduler.capped,
        overloaded=manifest.overloaded or player.pool.overloaded,
    )
