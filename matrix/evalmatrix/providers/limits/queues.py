"""Each target's queue of requests, and the dispatcher that lets them through one at a time, in and out.

Encoding a request, and the caller's work after a reply, take about a millisecond. If hundreds of those ran in one
turn of the loop, replies would lie unread meanwhile and the delay would be put down to the model.
"""

import asyncio
import heapq
import itertools
import math
import sys
import time
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from evalmatrix.providers.limits.capacity import Capacity, ConfiguredLimits, Ticket
from evalmatrix.providers.target import Limits, Target
from evalmatrix.transcript import Usage

SIMULATED_CONCURRENCY = 16  # the simulator shares our event loop, so its latency cannot reveal queueing
_SPARE_FILES = 128


def _most_sockets() -> int | None:
    """Returns how many requests the limit on open files allows in flight, at one socket each."""
    if sys.platform == "win32":
        return None
    import resource

    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY:
        return None
    return max(files - _SPARE_FILES, files // 2)


def fixed_concurrency(target: Target) -> int | None:
    """Returns the target's fixed limit on requests in flight, or `None` if the limit adapts during the run."""
    configured = [limits.concurrency for limits in (target.provider_limits, target.model_limits) if limits.concurrency]
    if configured:
        return min(configured)
    return SIMULATED_CONCURRENCY if target.simulated else None


class _Waiter(NamedTuple):
    rank: tuple[int, int]
    future: asyncio.Future[Ticket | None]


class RequestQueue:
    """One target's queue."""

    def __init__(
        self, dispatcher: "Dispatcher", target: Target, capacity: Capacity, shared: list[ConfiguredLimits]
    ) -> None:
        self._dispatcher = dispatcher
        self._name = target.name
        self._capacity = capacity
        self._fixed = fixed_concurrency(target)
        own = target.model_limits
        self._allowances = [
            *shared,
            ConfiguredLimits(Limits(self._fixed, own.requests_per_minute, own.tokens_per_minute)),
        ]
        self._waiting: list[_Waiter] = []
        self._serials = itertools.count()

    @property
    def workers(self) -> int:
        """How many trials at once keep this queue full, now. Some are always between calls, or waiting to retry."""
        return self._fixed or 2 * self._capacity.window.size

    @property
    def queued(self) -> int:
        return len(self._waiting)

    async def enter(self, priority: int) -> Ticket | None:
        """Waits for a ticket, after which the caller must call `leave`. Returns `None` if the queue was dismissed."""
        future: asyncio.Future[Ticket | None] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, _Waiter((-priority, next(self._serials)), future))
        self._dispatcher.wake()
        try:
            return await future
        except asyncio.CancelledError:
            if not future.cancelled() and future.result():
                self.leave()
            raise

    def leave(self) -> None:
        self._capacity.in_flight -= 1
        for allowance in self._allowances:
            allowance.in_flight -= 1
        self._dispatcher.wake()

    def answered(self, ticket: Ticket, headers: Mapping[str, str], seconds: float, usage: Usage | None) -> None:
        self._capacity.told(ticket, headers, usage, time.perf_counter())
        self._capacity.answered(ticket)
        if not self._fixed:
            self._capacity.timed(ticket, self._name, seconds)

    def refused(self, ticket: Ticket, headers: Mapping[str, str], wait: float | None) -> None:
        """Records a 429. The caller must still obey `wait` itself, since a stray 429 does not pause the queue."""
        now = time.perf_counter()
        self._capacity.told(ticket, headers, None, now)
        self._capacity.refused(ticket, wait, now)

    def charge(self, tokens: int) -> None:
        now = time.perf_counter()
        for allowance in self._allowances:
            allowance.charge(tokens, now)

    def dismiss(self) -> None:
        for waiter in self._waiting:
            if not waiter.future.done():
                waiter.future.set_result(None)

    def ready_at(self) -> float:
        while self._waiting and self._waiting[0].future.done():
            heapq.heappop(self._waiting)
        if not self._waiting:
            return math.inf
        learnt = self._capacity.ready_at(windowed=not self._fixed)
        return max(learnt, *(allowance.ready_at() for allowance in self._allowances))

    def admit(self, now: float) -> None:
        for allowance in self._allowances:
            allowance.take(now)
        heapq.heappop(self._waiting).future.set_result(self._capacity.take(now))


class Dispatcher:
    """Admits requests from all of a run's queues, and releases replies, one of each per turn of the event loop."""

    def __init__(self) -> None:
        self._queues: deque[RequestQueue] = deque()
        self._sockets = ConfiguredLimits(Limits(_most_sockets()))
        self._providers: dict[str, ConfiguredLimits] = {}
        self._capacities: dict[tuple[str, str], Capacity] = {}
        self._loop = asyncio.get_running_loop()
        self._replies: deque[asyncio.Future[None]] = deque()
        self._turning = False
        self._timer: asyncio.TimerHandle | None = None

    def queue(self, target: Target) -> RequestQueue:
        """A new queue. Variants of one model at one provider share what is learnt of it."""
        provider = self._providers.setdefault(target.provider, ConfiguredLimits(target.provider_limits))
        capacity = self._capacities.setdefault((target.provider, target.model), Capacity())
        queue = RequestQueue(self, target, capacity, [self._sockets, provider])
        self._queues.append(queue)
        return queue

    async def turn(self) -> None:
        """Waits for a turn of the loop in which to work on a reply."""
        future = self._loop.create_future()
        self._replies.append(future)
        self.wake()
        await future

    def wake(self) -> None:
        if not self._turning:
            self._turning = True
            self._loop.call_soon(self._turn)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _turn(self) -> None:
        self._turning = False
        self.close()
        released = self._release_a_reply()
        wait = self._admit_a_request()
        if released or not wait:
            self.wake()
        elif wait < math.inf:
            self._timer = self._loop.call_later(max(wait, 0.001), self.wake)

    def _release_a_reply(self) -> bool:
        if not self._replies:
            return False
        reply = self._replies.popleft()
        if not reply.done():
            reply.set_result(None)
        return True

    def _admit_a_request(self) -> float:
        """Admits one request, trying the queues in turn. Returns 0 if it did, else the seconds until one may go."""
        now, soonest = time.perf_counter(), math.inf
        for _ in range(len(self._queues)):
            queue = self._queues[0]
            self._queues.rotate(-1)
            ready = queue.ready_at()
            if ready <= now:
                queue.admit(now)
                return 0.0
            soonest = min(soonest, ready)
        return soonest - now
