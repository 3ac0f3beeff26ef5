"""Working through targets x cases x trials. Each target goes at its own pace, so a throttled one slows no other."""

import asyncio
import random
from collections import deque

from evalmatrix.errors import RunStopped
from evalmatrix.gate.sampling import Sampler
from evalmatrix.providers.limits.queues import fixed_concurrency
from evalmatrix.run.player import Player

_LOOK_EVERY = 0.02  # seconds, for room for more trials at once


class _Crew:
    """The workers on one target's list of trials, each a case and a trial number."""

    def __init__(self, target: str, trials: list[tuple[str, int]]) -> None:
        self.target = target
        self.waiting = deque(trials)
        self.size = 0


def _mixed(trials: list[tuple[str, int]]) -> list[tuple[str, int]]:
    """Still by trial number. In a suite's own order, a stretch of slow cases would look like a queue at the server."""
    shuffled = random.Random(0).sample(trials, len(trials))
    return sorted(shuffled, key=lambda trial: trial[1])


class Scheduler:
    def __init__(self, player: Player, sampler: Sampler) -> None:
        self._player = player
        self._sampler = sampler
        self._finished = {name: asyncio.Event() for name in player.plan.targets}
        self.capped = ""  # why the whole run stopped, such as the cost cap

    async def run(self) -> None:
        """Raises `StorageError`, having stopped all spending."""
        try:
            async with asyncio.TaskGroup() as group:
                for name in self._finished:
                    group.create_task(self._target(name))
        except BaseExceptionGroup as errors:
            first: BaseException = errors
            while isinstance(first, BaseExceptionGroup):
                first = first.exceptions[0]
            raise first from None

    def _going(self, name: str) -> bool:
        return not self.capped and name not in self._player.stopped

    async def _target(self, name: str) -> None:
        if other := self._sampler.waits_for(name):
            await self._finished[other].wait()
        for trials in self._sampler.rounds(name):
            if not fixed_concurrency(self._player.plan.targets[name]):
                trials = _mixed(trials)
            await self._play_all(_Crew(name, trials))
            if not self._going(name):
                break
        self._finished[name].set()

    async def _play_all(self, crew: _Crew) -> None:
        async with asyncio.TaskGroup() as group:
            while crew.waiting and self._going(crew.target):
                room = self._player.room(crew.target, crew.size)
                for _ in range(min(room, len(crew.waiting))):
                    crew.size += 1
                    group.create_task(self._work(crew))
                await asyncio.sleep(_LOOK_EVERY)

    async def _work(self, crew: _Crew) -> None:
        name = crew.target
        while crew.waiting and self._going(name) and self._player.room(name, crew.size) >= 0:
            case, number = crew.waiting.popleft()
            try:
                self._sampler.add(await self._player.play(name, case, number))
            except RunStopped as error:
                self.capped = str(error)
        crew.size -= 1
