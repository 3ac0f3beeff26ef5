"""Letting calls through one at a time, in and out, so that the event loop is never too busy to time them.

Encoding a request, and the caller's work after a reply, take about a millisecond. If hundreds of those ran in one
turn of the loop, replies would lie unread meanwhile and the delay would be put down to the model.
"""

import asyncio
import heapq
import itertools
import math
import time
from collections import deque
from collections.abc import Sequence

from evalmatrix.providers.limits.throttle import Allowance, Learner, Ticket

_BEAT = 0.02  # seconds between checks on the loop, and the least delay that is noticed


class Turnstile:
    def __init__(self) -> None:
        self.lanes: deque[Lane] = deque()
        self._loop = asyncio.get_running_loop()
        self._replies: deque[asyncio.Future[None]] = deque()
        self._turning = False
        self._timer: asyncio.TimerHandle | None = None

    def wake(self) -> None:
        if not self._turning:
            self._turning = True
            self._loop.call_soon(self._turn)

    async def turn(self) -> None:
        """Waits for a turn of the loop in which to work on a reply."""
        self._replies.append(future := self._loop.create_future())
        self.wake()
        await future

    def _turn(self) -> None:
        self._turning = False
        self.close()
        moved = bool(self._replies)
        if moved and not (reply := self._replies.popleft()).done():
            reply.set_result(None)
        now, soonest = time.perf_counter(), math.inf
        for _ in range(len(self.lanes)):
            lane = self.lanes[0]
            self.lanes.rotate(-1)
            if (ready := lane.ready_at()) <= now:
                lane.admit(now)
                moved = True
                break
            soonest = min(soonest, ready)
        if moved:
            self.wake()
        elif soonest < math.inf:
            self._timer = self._loop.call_later(max(soonest - now, 0.001), self.wake)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


class Lane:
    """One target's queue."""

    def __init__(self, turnstile: Turnstile, allowances: Sequence[Allowance]) -> None:
        self.learner = Learner()
        self._turnstile = turnstile
        self._allowances = allowances
        self._waiting: list[tuple[int, int, asyncio.Future[Ticket | None]]] = []
        self._serials = itertools.count()
        turnstile.lanes.append(self)

    def ready_at(self) -> float:
        while self._waiting and self._waiting[0][2].done():
            heapq.heappop(self._waiting)
        if not self._waiting:
            return math.inf
        return max(self.learner.ready_at(), *(allowance.ready_at() for allowance in self._allowances))

    def admit(self, now: float) -> None:
        for allowance in self._allowances:
            allowance.take(now)
        heapq.heappop(self._waiting)[2].set_result(self.learner.take(now))

    async def enter(self, priority: int) -> Ticket | None:
        """A ticket, after which `leave` is owed. `None` if the queue was dismissed."""
        future: asyncio.Future[Ticket | None] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (-priority, next(self._serials), future))
        self._turnstile.wake()
        try:
            return await future
        except asyncio.CancelledError:
            if not future.cancelled() and future.result():
                self.leave()
            raise

    def charge(self, tokens: int) -> None:
        now = time.perf_counter()
        for allowance in self._allowances:
            allowance.charge(tokens, now)

    def leave(self) -> None:
        self.learner.in_flight -= 1
        for allowance in self._allowances:
            allowance.in_flight -= 1
        self._turnstile.wake()

    def dismiss(self) -> None:
        for _, _, future in self._waiting:
            if not future.done():
                future.set_result(None)


class LoadWatch:
    """Notices when the loop is held up for long enough to spoil timings."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls = self._spoilt = 0
        self._stall, self._stall_ended = 0.0, 0.0
        self._due = time.perf_counter()
        self._beat()

    def _beat(self) -> None:
        now = time.perf_counter()
        if now - self._due > _BEAT:
            self._stall, self._stall_ended = now - self._due, now
        self._due = now + _BEAT
        self._timer = self._loop.call_later(_BEAT, self._beat)

    def timed(self, seconds: float) -> None:
        """Takes note of a call that has just ended. A stall at its end may have been counted in its time."""
        now = time.perf_counter()
        recent = now - self._stall_ended < min(_BEAT, seconds)
        doubt = min(seconds, max(now - self._due, self._stall if recent else 0))
        self._calls += 1
        self._spoilt += doubt > max(_BEAT, seconds / 10)

    @property
    def overloaded(self) -> bool:
        return self._spoilt > max(2, self._calls / 10)

    def close(self) -> None:
        self._timer.cancel()
