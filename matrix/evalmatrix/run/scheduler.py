"""Schedules targets x cases x trials.

Each target goes at its own pace, so a throttled one slows no other, unless the sampler makes that one wait for it.
"""

import asyncio
import random
from collections import deque

from evalmatrix.errors import RunStopped
from evalmatrix.gate.sampling import Sampler
from evalmatrix.providers.limits.queues import fixed_concurrency
from evalmatrix.run.trial_runner import TrialRunner

_POLL_SECONDS = 0.02  # between checks for a free slot


class _TargetQueue:
    """One target's waiting trials, each a case and a trial number. `size` counts the tasks that run them."""

    def __init__(self, target: str, trials: list[tuple[str, int]]) -> None:
        self.target = target
        self.waiting = deque(trials)
        self.size = 0


def _shuffled(trials: list[tuple[str, int]]) -> list[tuple[str, int]]:
    """Shuffles the cases within each trial number, since many slow cases in a row would look like a server's queue."""
    shuffled = random.Random(0).sample(trials, len(trials))
    return sorted(shuffled, key=lambda trial: trial[1])


class Scheduler:
    def __init__(self, runner: TrialRunner, sampler: Sampler) -> None:
        self._runner = runner
        self._sampler = sampler
        self._finished = {name: asyncio.Event() for name in runner.plan.targets}
        self.capped = ""  # why the whole run stopped, such as the cost cap

    async def run(self) -> None:
        """Runs every target's trials. An error, such as `StorageError`, cancels all trials before it is raised."""
        try:
            async with asyncio.TaskGroup() as group:
                for name in self._finished:
                    group.create_task(self._target(name))
        except BaseExceptionGroup as errors:
            first: BaseException = errors
            while isinstance(first, BaseExceptionGroup):
                first = first.exceptions[0]
            raise first from None

    def _may_continue(self, name: str) -> bool:
        return not self.capped and name not in self._runner.stopped

    async def _target(self, name: str) -> None:
        if other := self._sampler.waits_for(name):
            await self._finished[other].wait()
        for trials in self._sampler.rounds(name):
            if not fixed_concurrency(self._runner.plan.targets[name]):
                trials = _shuffled(trials)
            await self._run_all(_TargetQueue(name, trials))
            if not self._may_continue(name):
                break
        self._finished[name].set()

    async def _run_all(self, queue: _TargetQueue) -> None:
        async with asyncio.TaskGroup() as group:
            while queue.waiting and self._may_continue(queue.target):
                free_slots = self._runner.free_slots(queue.target, queue.size)
                for _ in range(min(free_slots, len(queue.waiting))):
                    queue.size += 1
                    group.create_task(self._work(queue))
                await asyncio.sleep(_POLL_SECONDS)

    async def _work(self, queue: _TargetQueue) -> None:
        name = queue.target
        while queue.waiting and self._may_continue(name) and self._runner.free_slots(name, queue.size) >= 0:
            case, number = queue.waiting.popleft()
            try:
                self._sampler.add(await self._runner.run(name, case, number))
            except RunStopped as error:
                self.capped = str(error)
        queue.size -= 1
