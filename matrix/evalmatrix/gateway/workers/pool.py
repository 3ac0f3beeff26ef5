"""A run's workers. They are started as trials wait for them and the machine has room, and are kept for further trials.

A Python function is imported once, by a template, and its workers are forks of that. A framework goes on loading
and building things in its first calls, so in a long run the first worker to finish a trial becomes the template.
"""

import asyncio
import os
import random
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from evalmatrix.gateway.workers.base import AgentFailed, Worker
from evalmatrix.gateway.workers.command import CommandWorker
from evalmatrix.gateway.workers.function import FunctionWorker
from evalmatrix.gateway.workers.room import FEWEST_WORKERS, Room, own_bytes
from evalmatrix.gateway.workers.service import ServiceWorker
from evalmatrix.suites.agent import OwnAgent
from evalmatrix.transcript import Call, ToolResult

_PROCESSORS = os.cpu_count() or 1
_LOOK_EVERY = 0.02  # seconds, for room for more workers
_MEASURE_EVERY = 0.2  # seconds, for the memory of one worker


def _kind_of(agent: OwnAgent) -> type[Worker]:
    if agent.rules.http:
        return ServiceWorker
    return FunctionWorker if agent.function else CommandWorker


def _identity(agent: OwnAgent, stubs: Mapping[str, str], target: str) -> object:
    """Suites with the same agent and stubs share its workers. Targets do not, since a worker may cache answers.

    A running service is one worker, whoever names it.
    """
    if agent.rules.gateway_port:
        return agent.rules.gateway_port
    return repr(agent.rules), agent.folder, agent.module, agent.takes_turn, frozenset(stubs.items()), target


@dataclass(eq=False)
class _Team:
    """The workers of one agent."""

    agent: OwnAgent
    stubs: Mapping[str, str]  # by tool
    limit: int | None
    may_fork: bool  # false once a request could not be traced to its fork
    templates: list[Worker] = field(default_factory=list)  # the one that imported, then one that has run a trial
    is_making_template: bool = False
    idle: list[Worker] = field(default_factory=list)
    waiting: deque[asyncio.Future[Worker]] = field(default_factory=deque)
    starting: int = 0
    size: int = 0  # starting, busy or idle, and no template
    has_started: bool = False
    failure: str = ""  # why its first worker did not start; no other is tried
    shares_workers: bool = True  # false once a worker has been seen to remember an earlier trial

    @property
    def template(self) -> Worker | None:
        """Of its next worker."""
        if not (self.may_fork and self.templates):
            return None
        return self.templates[-1 if self.shares_workers else 0]

    def wants_as_template(self, worker: Worker) -> bool:
        if not self.may_fork or self.is_making_template:
            return False
        if not self.templates:
            return worker.last_trial is None
        return self.templates == [worker.template] and worker.last_trial is not None and self.size > FEWEST_WORKERS


class WorkerPool:
    def __init__(
        self,
        address_for: Callable[[OwnAgent], str],
        new_address: Callable[[AsyncExitStack], Awaitable[str]],
        vendor_keys: Collection[str],
        *,
        may_fork: bool,
    ) -> None:
        """Forks share a key, so each gets a `new_address` of the gateway, which closes with the stack."""
        self._address_for = address_for
        self._new_address = new_address
        self._vendor_keys = vendor_keys
        self._may_fork = may_fork
        self._room = Room()
        self._teams: dict[object, _Team] = {}
        self._team_of: dict[Worker, _Team] = {}  # every worker that has not been stopped, and no template
        self._idle: dict[Worker, None] = {}  # the longest idle first
        self._tasks: set[asyncio.Task[None]] = set()  # that closing cancels
        self._stops: set[asyncio.Task[None]] = set()
        self._trials = 0  # that have a worker, or wait for one
        self._most_trials = 0
        self.waiting = Counter[str]()  # trials, by target

    def open(self) -> None:
        _in_background(self._look_for_room(), self._tasks)
        _in_background(self._measure(), self._tasks)

    async def take(self, agent: OwnAgent, stubs: Mapping[str, str], target: str) -> Worker:
        """Whichever comes first: a worker that another trial gives back, or a new one. Raises `AgentFailed`."""
        limit = 1 if agent.rules.gateway_port else agent.rules.workers
        team = self._teams.setdefault(_identity(agent, stubs, target), _Team(agent, stubs, limit, self._may_fork))
        turn: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        team.waiting.append(turn)
        self._trials += 1
        self._most_trials = max(self._most_trials, self._trials)
        self._serve(team)
        self.waiting[target] += 1
        try:
            worker = await turn
        except BaseException:
            self._trials -= 1
            raise
        finally:
            self.waiting[target] -= 1
        worker.agent = agent
        return worker

    def give_back(self, worker: Worker, *, remembers: bool = False) -> None:
        team = self._team_of[worker]
        self._trials -= 1
        worker.trial = None
        if remembers:
            team.shares_workers = False
            for idle in [each for each in team.idle if each.last_trial]:
                self._retire(idle)
        if not self._is_worth_keeping(worker, team):
            self._retire(worker)
        elif team.wants_as_template(worker):
            team.starting += 1
            team.is_making_template = True
            _in_background(self._settle(worker, self._make_template), self._tasks)
        else:
            self._rest(worker)
        self._serve(team)

    def _is_worth_keeping(self, worker: Worker, team: _Team) -> bool:
        if worker.agent.rules.gateway_port:
            return True
        if not (worker.reusable and team.shares_workers) or worker.has_ended:
            return False
        if worker.template and worker.template is not team.template:
            return False
        return bool(team.agent.rules.workers) or team.size <= FEWEST_WORKERS or self._fits()

    def called_outside_trials(self, address: str, key: str) -> None:
        """A worker that calls a model while it is idle could do so during its next trial."""
        for worker in list(self._idle):
            is_caller = (worker.gateway, worker.key) == (address, key)
            if is_caller and worker.last_trial and not worker.agent.rules.gateway_port:
                self._retire(worker)
        for team in self._teams.values():
            if any((template.gateway, template.key) == (address, key) for template in team.templates):
                self._stop_forking(team)

    def _stop_forking(self, team: _Team) -> None:
        """A request has come to a template's address, so it could be from any of the forks."""
        team.may_fork = False
        for worker in [each for each, its_team in self._team_of.items() if its_team is team and each.template]:
            if worker.trial:
                worker.trial.play_again()
            elif worker in self._idle:
                self._retire(worker)

    def _rest(self, worker: Worker) -> None:
        self._team_of[worker].idle.append(worker)
        self._idle[worker] = None

    def _serve(self, team: _Team) -> None:
        for ended in [worker for worker in team.idle if worker.has_ended]:
            self._retire(ended)
        while team.waiting and (team.idle or team.failure):
            turn = team.waiting.popleft()
            if turn.cancelled():
                continue
            if team.idle:
                worker = team.idle.pop()
                del self._idle[worker]
                turn.set_result(worker)
            else:
                turn.set_exception(AgentFailed(team.failure))
        while self._needs_another(team):
            worker = _kind_of(team.agent)(team.agent, self._address_for(team.agent), self._vendor_keys, team.stubs)
            worker.template = team.template
            self._evict_for_another()
            self._team_of[worker] = team
            team.size += 1
            team.starting += 1
            _in_background(self._settle(worker, self._start), self._tasks)

    def _needs_another(self, team: _Team) -> bool:
        """Imports are bound by the CPU, so few run at once; and only one until it is known to work."""
        at_once = _PROCESSORS if team.has_started else 1
        if team.starting >= min(len(team.waiting), at_once):
            return False
        if team.limit and team.size >= team.limit:
            return False
        if team.agent.rules.workers or team.size < FEWEST_WORKERS:
            return True
        return self._room.has_cpu(self._computing()) and self._fits(one_more=team)

    def _computing(self) -> int:
        busy = self._team_of.keys() - self._idle.keys()
        return sum(not (worker.trial and worker.trial.leaves_cpu_idle) for worker in busy)

    def _fits(self, one_more: _Team | None = None) -> bool:
        origins = [worker.template or team for worker, team in self._team_of.items()]
        if one_more:
            origin = one_more.template or one_more
            if origin not in self._room.sizes:  # a few start, to be measured
                return origins.count(origin) < FEWEST_WORKERS
            origins.append(origin)
        started = Counter[object](origin for origin in origins if isinstance(origin, _Team))
        return self._room.fits(started, Counter[object](origins) - started)

    async def _look_for_room(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            for team in self._teams.values():
                if team.waiting:
                    self._serve(team)
                elif len(team.idle) > FEWEST_WORKERS and team.idle[0].template:  # a fork is quick to make again
                    self._retire(team.idle[0])

    async def _measure(self) -> None:
        """Only a worker that waits for a model has loaded what it needs, and a command has no process otherwise."""
        while True:
            await asyncio.sleep(_MEASURE_EVERY)
            by_origin: dict[object, list[int]] = {}
            for worker, team in self._team_of.items():
                if worker.pid and worker.trial and worker.trial.leaves_cpu_idle and team.size >= FEWEST_WORKERS:
                    by_origin.setdefault(worker.template or team, []).append(worker.pid)
            for origin, pids in by_origin.items():
                pid = random.choice((pids[0], random.choice(pids)))  # the oldest is likely to be the largest
                self._room.note_size(origin, await asyncio.to_thread(own_bytes, pid))

    def _evict_for_another(self) -> None:
        """Other agents' workers and templates do not pile up."""
        if self._idle and len(self._team_of) >= self._most_trials:
            self._retire(next(iter(self._idle)))
        for team in self._teams.values():
            if not team.size and not team.waiting:
                self._drop_templates(team)

    async def _start(self, worker: Worker) -> None:
        team = self._team_of[worker]
        if worker.template:
            worker.gateway = await self._new_address(worker.resources)
        elif team.limit and self._stops:  # the last worker may hold what the next one needs
            await asyncio.wait(self._stops)
        async with asyncio.timeout(worker.agent.rules.start_timeout):
            if worker.stubs:
                await worker.stubs.start()
            await worker.start()
        if team.wants_as_template(worker) and not worker.template:
            team.is_making_template = True
            await self._make_template(worker)

    async def _make_template(self, worker: Worker) -> None:
        """If it can be one."""
        team = self._team_of[worker]

        def on_stub(call: Call) -> ToolResult:
            self._stop_forking(team)
            return ToolResult({"error": "no_trial", "message": "evalmatrix: this call has no trial"}, "failed", "error")

        try:
            async with asyncio.timeout(worker.agent.rules.start_timeout):
                is_template = await worker.become_template()
        finally:
            team.is_making_template = False
        if is_template:
            team.templates.append(worker)
            if worker.stubs:
                worker.stubs.handler = on_stub

    async def _settle(self, worker: Worker, make_ready: Callable[[Worker], Awaitable[None]]) -> None:
        """Gives a worker its place once it is ready, or has failed to be."""
        team = self._team_of[worker]
        problem = await _problem_of(worker, make_ready(worker))
        team.starting -= 1
        if worker in team.templates:
            del self._team_of[worker]
            team.size -= 1
        elif worker.template and (problem or worker.template is not team.template):
            self._retire(worker)
            team.may_fork &= not problem  # a process of its own may start, or will say why not
        elif problem:
            self._retire(worker)
            self._report(team, problem)
        else:
            self._rest(worker)
        team.has_started |= not problem
        self._serve(team)

    def _report(self, team: _Team, problem: str) -> None:
        """Where some workers run, as when the agent takes a lock, the trials wait for those."""
        if team.size > team.starting:
            team.limit = team.size - team.starting
        elif not team.has_started:
            team.failure = problem
        elif team.waiting:
            turn = team.waiting.popleft()
            if not turn.cancelled():
                turn.set_exception(AgentFailed(problem))

    def _retire(self, worker: Worker) -> None:
        team = self._team_of.pop(worker)
        team.size -= 1
        if worker in self._idle:
            del self._idle[worker]
            team.idle.remove(worker)
        _in_background(worker.stop(), self._stops)

    def _drop_templates(self, team: _Team) -> None:
        while team.templates:
            _in_background(team.templates.pop().stop(), self._stops)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for worker in list(self._team_of):
            self._retire(worker)
        await asyncio.gather(*self._stops)
        for team in self._teams.values():
            self._drop_templates(team)
        await asyncio.gather(*self._stops)


def _in_background(work: Coroutine[Any, Any, None], tasks: set[asyncio.Task[None]]) -> None:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)


async def _problem_of(worker: Worker, readying: Awaitable[None]) -> str:
    """Why it did not start; empty if it did."""
    try:
        await readying
    except AgentFailed as failure:
        return worker.with_output(str(failure))
    except TimeoutError:
        awaited = "listen on the port in PORT" if worker.agent.rules.http else "finish importing"
        limit = worker.agent.rules.start_timeout
        return worker.with_output(f"the agent did not {awaited} within start_timeout, {limit:g} s")
    except OSError as error:  # such as no port or file descriptor to be had; trials would wait for this worker for ever
        return f"the agent cannot be started: {error}"
    return ""
