"""A run's workers. They are started as trials wait for them, and kept, since a framework takes seconds to import."""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Collection, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any

from evalmatrix.gateway.workers.base import AgentFailed, Worker
from evalmatrix.gateway.workers.command import CommandWorker
from evalmatrix.gateway.workers.function import FunctionWorker
from evalmatrix.gateway.workers.service import ServiceWorker
from evalmatrix.suites.agent import OwnAgent

_PROCESSORS = os.cpu_count() or 1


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
    idle: list[Worker] = field(default_factory=list)
    waiting: deque[asyncio.Future[Worker]] = field(default_factory=deque)
    starting: int = 0
    size: int = 0  # starting, busy or idle
    has_started: bool = False
    failure: str = ""  # why its first worker did not start; no other is tried
    shares_workers: bool = True  # false once a worker has been seen to remember an earlier trial


class WorkerPool:
    def __init__(self, address_for: Callable[[OwnAgent], str], vendor_keys: Collection[str]) -> None:
        self._address_for = address_for
        self._vendor_keys = vendor_keys
        self._teams: dict[object, _Team] = {}
        self._team_of: dict[Worker, _Team] = {}  # every worker that has not been stopped
        self._idle: dict[Worker, None] = {}  # the longest idle first
        self._starts: set[asyncio.Task[None]] = set()
        self._stops: set[asyncio.Task[None]] = set()
        self._trials = 0  # that have a worker, or wait for one
        self._most_trials = 0

    async def take(self, agent: OwnAgent, stubs: Mapping[str, str], target: str) -> Worker:
        """Whichever comes first: a worker that another trial gives back, or a new one. Raises `AgentFailed`."""
        limit = 1 if agent.rules.gateway_port else agent.rules.workers
        team = self._teams.setdefault(_identity(agent, stubs, target), _Team(agent, stubs, limit))
        turn: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        team.waiting.append(turn)
        self._trials += 1
        self._most_trials = max(self._most_trials, self._trials)
        self._serve(team)
        try:
            worker = await turn
        except BaseException:
            self._trials -= 1
            raise
        worker.agent = agent
        return worker

    def give_back(self, worker: Worker, *, remembers: bool = False) -> None:
        team = self._team_of[worker]
        self._trials -= 1
        if remembers:
            team.shares_workers = False
            for idle in [each for each in team.idle if each.last_trial]:
                self._retire(idle)
        if worker.agent.rules.gateway_port or (worker.reusable and team.shares_workers):
            self._rest(worker)
        else:
            self._retire(worker)
        self._serve(team)

    def called_while_idle(self, key: str) -> None:
        """A worker that calls a model outside a trial could do so during the next one."""
        for worker in list(self._idle):
            if worker.key == key and worker.last_trial and not worker.agent.rules.gateway_port:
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
            team.size += 1
            team.starting += 1
            _in_background(self._start(team), self._starts)

    def _needs_another(self, team: _Team) -> bool:
        """Imports are bound by the CPU, so few run at once; and only one until it is known to work."""
        if team.limit and team.size >= team.limit:
            return False
        at_once = _PROCESSORS if team.has_started else 1
        return team.starting < min(len(team.waiting), at_once)

    async def _start(self, team: _Team) -> None:
        if self._idle and len(self._team_of) >= self._most_trials:  # other agents' workers do not pile up
            self._retire(next(iter(self._idle)))
        if team.limit and self._stops:  # the last worker may hold what the next one needs
            await asyncio.wait(self._stops)
        worker = _kind_of(team.agent)(team.agent, self._address_for(team.agent), self._vendor_keys, team.stubs)
        self._team_of[worker] = team
        problem = await _started(worker)
        team.starting -= 1
        if problem:
            self._retire(worker)
            self._report(team, problem)
        else:
            team.has_started = True
            self._rest(worker)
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

    async def close(self) -> None:
        for start in self._starts:
            start.cancel()
        await asyncio.gather(*self._starts, return_exceptions=True)
        for worker in list(self._team_of):
            self._retire(worker)
        await asyncio.gather(*self._stops)


def _in_background(work: Coroutine[Any, Any, None], tasks: set[asyncio.Task[None]]) -> None:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)


async def _started(worker: Worker) -> str:
    """Why it did not start; empty if it did."""
    limit = worker.agent.rules.start_timeout
    try:
        async with asyncio.timeout(limit):
            if worker.stubs:
                await worker.stubs.start()
            await worker.start()
    except AgentFailed as failure:
        return worker.with_output(str(failure))
    except TimeoutError:
        awaited = "listen on the port in PORT" if worker.agent.rules.http else "finish importing"
        return worker.with_output(f"the agent did not {awaited} within start_timeout, {limit:g} s")
    except OSError as error:  # such as no port or file descriptor to be had; trials would wait for this worker for ever
        return f"the agent cannot be started: {error}"
    return ""
