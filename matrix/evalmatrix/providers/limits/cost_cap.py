"""The cost cap. Each call reserves the most that it can cost before it is sent, so calls in flight count."""

import asyncio
import heapq
import itertools
from collections.abc import Callable
from typing import NamedTuple

from evalmatrix.errors import CapReached, Fatal

_SHARES = 64  # a call whose output limit we choose is offered 1/64 of the remaining budget, or `enough` if more


class Quote(NamedTuple):
    """The worst-case cost of one call."""

    input_cost: float
    per_output_token: float
    limit: int  # output tokens
    least_limit: int
    enough: Callable[[], int] | None = None  # a limit that will very likely do, and leaves room for other calls
    squeezed: bool = False  # the limit is all that the rest of the budget could pay for

    @property
    def worst(self) -> float:
        return self.input_cost + self.per_output_token * self.limit

    def limit_within(self, money: float) -> int:
        if not self.per_output_token:
            return self.limit if self.input_cost <= money else 0
        return min(self.limit, int((money - self.input_cost) / self.per_output_token))


class _WaitingCall(NamedTuple):
    rank: tuple[int, int]
    target: str
    quote: Quote
    future: asyncio.Future[Quote | None]


class CostCap:
    def __init__(self, cap: float | None, spent: float) -> None:
        self.cap = cap
        self.spent = spent
        self._held = 0.0
        self._holders = 0
        self._waiting: list[_WaitingCall] = []
        self._serials = itertools.count()

    def reached(self) -> CapReached:
        return CapReached(f"--max-cost ${self.cap:g} leaves no room for another call, with ${self.spent:.4f} counted")

    async def reserve(self, quote: Quote, target: str, progress: int) -> Quote:
        """Waits for room in the budget, and holds it until `settle`. The returned quote may have a lower output limit.

        Conversations with more `progress` go first. Raises `CapReached` if the budget cannot pay for the call, and
        `Fatal` if the target is stopped meanwhile.
        """
        future: asyncio.Future[Quote | None] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, _WaitingCall((-progress, next(self._serials)), target, quote, future))
        self._serve()
        try:
            granted = await future
        except asyncio.CancelledError:
            was_served = not future.cancelled() and not future.exception()
            self.settle(future.result() if was_served else None, 0.0)
            raise
        if granted is None:
            raise self.reached()
        return granted

    def settle(self, held: Quote | None, cost: float | None) -> None:
        """Replaces a reservation with the real cost. An unknown cost counts as the whole reservation."""
        if cost is not None:
            self.spent += cost
        elif held:
            self.spent += held.worst
        if held:
            self._holders -= 1
            self._held -= held.worst
        if not self._holders:
            self._held = 0.0  # clears accumulated rounding error
        self._serve()

    def dismiss(self, target: str, reason: str) -> None:
        for waiter in self._waiting:
            if waiter.target == target and not waiter.future.done():
                waiter.future.set_exception(Fatal(reason))
        self._serve()

    def _serve(self) -> None:
        """Answers the waiters in order, until one must wait for a call in flight to settle."""
        while self._waiting:
            waiter = self._waiting[0]
            if not waiter.future.done():
                assert self.cap is not None
                left = self.cap - self.spent
                quote = _modest(waiter.quote, left)
                room = left - self._held
                if quote.worst > room and self._holders:
                    return
                waiter.future.set_result(self._hold(quote, room))
            heapq.heappop(self._waiting)

    def _hold(self, quote: Quote, room: float) -> Quote | None:
        if quote.worst > room:
            quote = quote._replace(limit=quote.limit_within(room), squeezed=True)
            if quote.limit < quote.least_limit:
                return None
        self._held += quote.worst
        self._holders += 1
        return quote


def _modest(quote: Quote, left: float) -> Quote:
    """Lowers a quote's output limit if the full one would keep other calls waiting."""
    if quote.enough is None:
        return quote
    limit = max(quote.enough(), quote.limit_within(left / _SHARES))
    return quote._replace(limit=min(limit, quote.limit))
