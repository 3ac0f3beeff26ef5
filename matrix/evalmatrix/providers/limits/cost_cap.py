"""The cost cap. Each call reserves the most that it can cost before it is sent, so calls in flight count."""

import asyncio
import heapq
import itertools
from typing import NamedTuple

from evalmatrix.errors import CapReached, Fatal


class Quote(NamedTuple):
    """The worst case of one call."""

    input_cost: float
    per_output_token: float
    limit: int  # output tokens
    least_limit: int

    @property
    def worst(self) -> float:
        return self.input_cost + self.per_output_token * self.limit


class _Waiter(NamedTuple):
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
        self._waiting: list[_Waiter] = []
        self._serials = itertools.count()

    def reached(self) -> CapReached:
        return CapReached(f"--max-cost ${self.cap:g} leaves no room for another call, with ${self.spent:.4f} counted")

    async def reserve(self, quote: Quote, target: str, progress: int) -> Quote:
        """Waits for room, and holds it until `settle`. The output limit comes back lower if only that fits.

        Conversations with more `progress` go first.
        """
        future: asyncio.Future[Quote | None] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, _Waiter((-progress, next(self._serials)), target, quote, future))
        self._serve()
        try:
            granted = await future
        except asyncio.CancelledError:
            if not future.cancelled() and not future.exception() and (unused := future.result()):
                self.settle(unused, 0.0)
            self._serve()
            raise
        if granted is None:
            raise self.reached()
        return granted

    def settle(self, held: Quote | None, cost: float | None) -> None:
        """A cost that is unknown counts as all that was held for it."""
        if held:
            self._holders -= 1
            self._held = self._held - held.worst if self._holders else 0.0
        self.spent += cost if cost is not None else held.worst if held else 0.0
        self._serve()

    def dismiss(self, target: str, reason: str) -> None:
        for waiter in self._waiting:
            if waiter.target == target and not waiter.future.done():
                waiter.future.set_exception(Fatal(reason))
        self._serve()

    def _serve(self) -> None:
        while self._waiting:
            assert self.cap is not None
            _, _, quote, future = self._waiting[0]
            room = self.cap - self.spent - self._held
            if not future.done():
                if quote.worst > room and self._holders:
                    return
                future.set_result(self._hold(quote, room))
            heapq.heappop(self._waiting)

    def _hold(self, quote: Quote, room: float) -> Quote | None:
        if quote.worst > room:
            limit = int((room - quote.input_cost) / quote.per_output_token) if quote.per_output_token else 0
            if limit < quote.least_limit:
                return None
            quote = quote._replace(limit=limit)
        self._held += quote.worst
        self._holders += 1
        return quote
