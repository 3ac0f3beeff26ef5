"""A run's workers. They are started as trials wait for them and the machine has room, and are kept for further trials.

A Python function is imported once, by a template, and its workers are forks of that. A framework goes on loading
and building things in its first calls, so in a long run the first worker to finish a trial becomes the template.

Beyond the first few forks, its workers are tasks in shared processes, as in a server. At the first sign that such
trials affect each other, those under way are played again, and the agent goes back to forks.
"""

import asyncio
import os
import random
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from evalmatrix.gateway.programs.shared_process import MOST_TRIALS
from evalmatrix.gateway.workers.base import AgentFailed, Worker
from evalmatrix.gateway.workers.capacity import FEWEST_WORKERS, Capacity, own_bytes
from evalmatrix.gateway.workers.command import CommandWorker
from evalmatrix.gateway.workers.function import FunctionWorker
from evalmatrix.gateway.workers.service import ServiceWorker
from evalmatrix.suites.agent import OwnAgent
from evalmatrix.transcript import Call, ToolResult

_PROCESSORS = os.cpu_count() or 1
_POLL_SECONDS = 0.02  # seconds, for room for more workers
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
class _Group:
    """The workers of one agent."""

    agent: OwnAgent
    stubs: Mapping[str, str]  # by tool
    limit: int | None
    may_fork: bool  # false once a request could not be traced to its fork, or held another fork's words
    may_share: bool  # false once a fork has declined to be shared, or tasks may have affected each other
    shared: list[Worker] = field(default_factory=list)  # the processes that run tasks
    templates: list[Worker] = field(default_factory=list)  # the one that imported, then one that has run a trial
    is_making_template: bool = False
    idle: list[Worker] = field(default_factory=list)
    waiting: deque[asyncio.Future[Worker]] = field(default_factory=deque)
    starting: int = 0
    size: int = 0  # starting, busy or idle, and no template or shared process
    has_started: bool = False
    failure: str = ""  # why its first worker did not start; no other is tried
    reuses_workers: bool = True  # false once a worker has been seen to remember an earlier trial

    @property
    def template(self) -> Worker | None:
        """The template to fork the next worker from, if any."""
        if not (self.may_fork and self.templates):
            return None
        return self.templates[-1 if self.reuses_workers else 0]

    @property
    def wants_tasks(self) -> bool:
        return self.may_share and self.template is not None and self.size >= FEWEST_WORKERS

    def may_use(self, worker: Worker) -> bool:
        if worker.is_task:
            return self.may_share
        return self.may_fork or worker.template is None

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
        """Forks share a key, so each gets its own gateway address from `new_address`. It closes with the stack."""
        self._address_for = address_for
        self._new_address = new_address
        self._vendor_keys = vendor_keys
        self._may_fork = may_fork
        self._capacity = Capacity()
        self._groups: dict[object, _Group] = {}
        self._group_of: dict[Worker, _Group] = {}  # every worker that has not been stopped, and counts in a size
        self._idle: dict[Worker, None] = {}  # the longest idle first
        self._tasks: set[asyncio.Task[None]] = set()  # that closing cancels
        self._stops: set[asyncio.Task[None]] = set()
        self._trials = 0  # that have a worker, or wait for one
        self._most_trials = 0
        self.waiting = Counter[str]()  # trials, by target

    def open(self) -> None:
        _in_background(self._rebalance(), self._tasks)
        _in_background(self._measure(), self._tasks)

    def _group(self, agent: OwnAgent, stubs: Mapping[str, str], target: str) -> _Group:
        limit = 1 if agent.rules.gateway_port else agent.rules.workers
        new_group = _Group(agent, stubs, limit, self._may_fork, may_share=not (limit or stubs))
        return self._groups.setdefault(_identity(agent, stubs, target), new_group)

    def start_early(self, agent: OwnAgent, stubs: Mapping[str, str], target: str) -> None:
        """Starts an agent's first worker before any trial asks for it."""
        self._add_worker(self._group(agent, stubs, target))

    async def take(self, agent: OwnAgent, stubs: Mapping[str, str], target: str) -> Worker:
        """Waits for a worker, either one that another trial gives back or a new one. Raises `AgentFailed`."""
        group = self._group(agent, stubs, target)
        waiter: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        group.waiting.append(waiter)
        self._trials += 1
        self._most_trials = max(self._most_trials, self._trials)
        self._serve(group)
        self.waiting[target] += 1
        try:
            worker = await waiter
        except BaseException:
            self._trials -= 1
            raise
        finally:
            self.waiting[target] -= 1
        if not group.may_use(worker):  # it was given up after it was handed over, before this trial woke
            self.give_back(worker)
            return await self.take(agent, stubs, target)
        worker.agent = agent
        return worker

    def give_back(self, worker: Worker, *, has_stale_state: bool = False) -> None:
        group = self._group_of[worker]
        self._trials -= 1
        worker.trial = None
        if has_stale_state:
            group.reuses_workers = False
            self._stop_sharing(group)
            for idle in [each for each in group.idle if each.last_trial]:
                self._retire(idle)
        if not self._is_worth_keeping(worker, group):
            self._retire(worker)
        elif group.wants_as_template(worker):
            group.starting += 1
            group.is_making_template = True
            _in_background(self._prepare(worker, self._make_template), self._tasks)
        else:
            self._make_idle(worker)
        self._serve(group)

    def _is_worth_keeping(self, worker: Worker, group: _Group) -> bool:
        if worker.agent.rules.gateway_port:
            return True
        if not (worker.reusable and group.reuses_workers) or worker.has_ended or worker.is_task:
            return False
        if worker.template and worker.template is not group.template:
            return False
        return bool(group.agent.rules.workers) or group.size <= FEWEST_WORKERS or self._fits()

    def called_outside_trials(self, address: str, key: str) -> None:
        """A worker that calls a model while it is idle could do so during its next trial."""
        for worker in list(self._idle):
            is_caller = (worker.gateway, worker.key) == (address, key)
            if is_caller and worker.last_trial and not worker.agent.rules.gateway_port:
                self._retire(worker)
        for group in self._groups.values():
            if any((template.gateway, template.key) == (address, key) for template in group.templates):
                self._stop_forking(group)
            if any((process.gateway, process.key) == (address, key) for process in group.shared):
                self._stop_sharing(group)

    def isolate(self, worker: Worker) -> None:
        """Keeps this agent's trials further apart: tasks become forks, and forks processes that each import."""
        if worker.is_task:
            self._stop_sharing(self._group_of[worker])
        else:
            self._stop_forking(self._group_of[worker])

    def _stop_forking(self, group: _Group) -> None:
        group.may_fork = False
        self._stop_sharing(group)
        self._give_up([each for each, its_group in self._group_of.items() if its_group is group and each.template])

    def _stop_sharing(self, group: _Group) -> None:
        group.may_share = False
        self._give_up([each for each in self._group_of if each.template in group.shared])
        self._stop_all(group.shared)

    def _give_up(self, workers: list[Worker]) -> None:
        """Their trials have not been kept apart, so those under way are run again."""
        for worker in workers:
            if worker.trial:
                worker.trial.play_again()
            elif worker in self._idle:
                self._retire(worker)

    def _make_idle(self, worker: Worker) -> None:
        self._group_of[worker].idle.append(worker)
        self._idle[worker] = None

    def _serve(self, group: _Group) -> None:
        for ended in [worker for worker in group.idle if worker.has_ended]:
            self._retire(ended)
        while group.waiting and (group.idle or group.failure):
            waiter = group.waiting.popleft()
            if waiter.cancelled():
                continue
            if group.idle:
                worker = group.idle.pop()
                del self._idle[worker]
                waiter.set_result(worker)
            else:
                waiter.set_exception(AgentFailed(group.failure))
        while self._needs_another(group):
            self._add_worker(group)

    def _add_worker(self, group: _Group) -> None:
        worker = _kind_of(group.agent)(group.agent, self._address_for(group.agent), self._vendor_keys, group.stubs)
        worker.template = self._free_process(group) or group.template
        make_ready = self._start_shared if group.wants_tasks and not worker.is_task else self._start
        self._evict_for_another()
        self._group_of[worker] = group
        group.size += 1
        group.starting += 1
        _in_background(self._prepare(worker, make_ready), self._tasks)

    def _free_process(self, group: _Group) -> Worker | None:
        """A shared process for one more task. One whose trial is computing may be blocked, so it is passed over."""
        if not group.wants_tasks:
            return None
        tasks = Counter(worker.template for worker in self._group_of)
        computing = {worker.template for worker in self._computing() if worker.trial}
        free = [each for each in group.shared if tasks[each] < MOST_TRIALS and each not in computing]
        return min(free, key=tasks.__getitem__, default=None)

    def _needs_another(self, group: _Group) -> bool:
        """Imports are bound by the CPU, so few run at once; and only one until it is known to work."""
        at_once = _PROCESSORS if group.has_started else 1
        if group.starting >= min(len(group.waiting), at_once):
            return False
        if group.limit and group.size >= group.limit:
            return False
        if group.agent.rules.workers or group.size < FEWEST_WORKERS:
            return True
        return self._capacity.has_cpu(len(self._computing())) and self._fits(one_more=group)

    def _computing(self) -> list[Worker]:
        busy = self._group_of.keys() - self._idle.keys()
        return [worker for worker in busy if not (worker.trial and worker.trial.leaves_cpu_idle)]

    def _fits(self, one_more: _Group | None = None) -> bool:
        """A task takes no memory of its own here, as its shared process is measured whole."""
        origins = [worker.template or group for worker, group in self._group_of.items()]
        origins += [process.template or group for group in self._groups.values() for process in group.shared]
        if one_more:
            origin = one_more.template or one_more
            if origin not in self._capacity.sizes:  # a few start, to be measured
                return origins.count(origin) < FEWEST_WORKERS
            origins.append(origin)
        started = Counter[object](origin for origin in origins if isinstance(origin, _Group))
        return self._capacity.fits(started, Counter[object](origins) - started)

    async def _rebalance(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            for group in self._groups.values():
                if group.waiting:
                    self._serve(group)
                elif len(group.idle) > FEWEST_WORKERS and group.idle[0].template:  # a fork is quick to make again
                    self._retire(group.idle[0])

    async def _measure(self) -> None:
        """Samples workers' memory while they wait for a model, by when they have loaded all that they need."""
        while True:
            await asyncio.sleep(_MEASURE_EVERY)
            by_origin: dict[object, list[int]] = {}
            for worker, group in self._group_of.items():
                if worker.pid and worker.trial and worker.trial.leaves_cpu_idle and group.size >= FEWEST_WORKERS:
                    process = worker.template if worker.template and worker.is_task else worker
                    by_origin.setdefault(process.template or group, []).append(worker.pid)
            for origin, pids in by_origin.items():
                pid = random.choice((pids[0], random.choice(pids)))  # the oldest is likely to be the largest
                self._capacity.note_size(origin, await asyncio.to_thread(own_bytes, pid))

    def _evict_for_another(self) -> None:
        """Stops an idle worker and unused templates, so that those of other agents do not pile up."""
        if self._idle and len(self._group_of) >= self._most_trials:
            self._retire(next(iter(self._idle)))
        for group in self._groups.values():
            if not group.size and not group.waiting:
                self._stop_all(group.shared, group.templates)

    async def _start(self, worker: Worker) -> None:
        group = self._group_of[worker]
        if worker.template:
            worker.gateway = await self._new_address(worker.resources)
        elif group.limit and self._stops:  # the last worker may hold what the next one needs
            await asyncio.wait(self._stops)
        async with asyncio.timeout(worker.agent.rules.start_timeout):
            if worker.stubs:
                await worker.stubs.start()
            await worker.start()
        if group.wants_as_template(worker) and not worker.template:
            group.is_making_template = True
            await self._make_template(worker)

    async def _start_shared(self, worker: Worker) -> None:
        """Starts a shared process, or else an ordinary fork."""
        group = self._group_of[worker]
        await self._start(worker)
        with suppress(AgentFailed):  # it has ended, and is retired like any idle worker that has
            if await worker.become_shared():
                group.shared.append(worker)
        if not (worker.is_shared and group.may_share):
            self._stop_sharing(group)

    async def _make_template(self, worker: Worker) -> None:
        """Makes the worker a template, if its process can be forked."""
        group = self._group_of[worker]

        def on_stub(call: Call) -> ToolResult:
            self._stop_forking(group)
            return ToolResult({"error": "no_trial", "message": "evalmatrix: this call has no trial"}, "failed", "error")

        try:
            async with asyncio.timeout(worker.agent.rules.start_timeout):
                is_template = await worker.become_template()
        finally:
            group.is_making_template = False
        if is_template:
            group.templates.append(worker)
            if worker.stubs:
                worker.stubs.handler = on_stub

    async def _prepare(self, worker: Worker, make_ready: Callable[[Worker], Awaitable[None]]) -> None:
        """Runs `make_ready`, then files the worker as idle or as a template, or retires it if it failed."""
        group = self._group_of[worker]
        problem = await _problem_of(worker, make_ready(worker))
        group.starting -= 1
        if worker in group.templates or worker.is_shared:
            del self._group_of[worker]
            group.size -= 1
        elif worker.is_task and (problem or not group.may_share):
            self._retire(worker)
            self._stop_sharing(group)
        elif worker.template and not worker.is_task and (problem or worker.template is not group.template):
            self._retire(worker)
            group.may_fork &= not problem  # a process of its own may start, or will say why not
        elif problem:
            self._retire(worker)
            self._report(group, problem)
        else:
            self._make_idle(worker)
        group.has_started |= not problem
        self._serve(group)

    def _report(self, group: _Group, problem: str) -> None:
        """Handles a worker that did not start. If others did, as when the agent takes a lock, trials wait for those."""
        if group.size > group.starting:
            group.limit = group.size - group.starting
        elif not group.has_started:
            group.failure = problem
        elif group.waiting:
            waiter = group.waiting.popleft()
            if not waiter.cancelled():
                waiter.set_exception(AgentFailed(problem))

    def _retire(self, worker: Worker) -> None:
        group = self._group_of.pop(worker)
        group.size -= 1
        if worker in self._idle:
            del self._idle[worker]
            group.idle.remove(worker)
        _in_background(worker.stop(), self._stops)

    def _stop_all(self, *lists: list[Worker]) -> None:
        for workers in lists:
            while workers:
                _in_background(workers.pop().stop(), self._stops)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for worker in list(self._group_of):
            self._retire(worker)
        await asyncio.gather(*self._stops)
        for group in self._groups.values():
            self._stop_all(group.shared, group.templates)
        await asyncio.gather(*self._stops)


def _in_background(work: Coroutine[Any, Any, None], tasks: set[asyncio.Task[None]]) -> None:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)


async def _problem_of(worker: Worker, readying: Awaitable[None]) -> str:
    """Why the worker did not start, or "" if it did."""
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
