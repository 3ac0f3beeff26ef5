"""Working through targets x cases x trials. Each target goes at its own pace, so a throttled one slows no other."""

import asyncio
from collections.abc import Iterator

from evalmatrix.errors import CapReached
from evalmatrix.gate.sampling import Sampler
from evalmatrix.run.player import Player


class Scheduler:
    def __init__(self, player: Player, schedule: Sampler) -> None:
        self._player, self._schedule = player, schedule
        self._finished = {name: asyncio.Event() for name in player.plan.targets}
        self.capped = ""  # the cost cap's message, once it has been reached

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
        if other := self._schedule.waits_for(name):
            await self._finished[other].wait()
        for batch in self._schedule.rounds(name):
            work = iter(batch)
            async with asyncio.TaskGroup() as group:
                for _ in range(self._player.workers(name)):
                    group.create_task(self._worker(name, work))
            if not self._going(name):
                break
        self._finished[name].set()

    async def _worker(self, name: str, work: Iterator[tuple[str, int]]) -> None:
        while self._going(name) and (job := next(work, None)):
            try:
                self._schedule.add(await self._player.play(name, *job))
            except CapReached as error:
                self.capped = str(error)
