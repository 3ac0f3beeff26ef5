"""A model's capacity: the limits from its provider file, and those learnt from its replies.

Nothing here sleeps or reads a clock: callers give the time.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from evalmatrix.providers.limits.concurrency import ConcurrencyWindow
from evalmatrix.providers.limits.headroom import Headroom
from evalmatrix.providers.limits.rate_limit import RateLimiter, SentRequest
from evalmatrix.providers.target import Limits
from evalmatrix.transcript import Usage

_CATCH_UP = 0.05  # seconds of a configured rate that a late timer may make up for


class ConfiguredLimits:
    """Configured limits, of one model or shared by all of a provider's."""

    def __init__(self, limits: Limits) -> None:
        self.in_flight = 0
        self._most = limits.concurrency or math.inf
        self._per_request = 60 / (limits.requests_per_minute or math.inf)
        self._per_token = 60 / (limits.tokens_per_minute or math.inf)
        self._requests_due = self._tokens_due = -math.inf

    def ready_at(self) -> float:
        if self.in_flight >= self._most:
            return math.inf
        return max(self._requests_due, self._tokens_due)

    def take(self, now: float) -> None:
        self.in_flight += 1
        self._requests_due = max(self._requests_due, now - _CATCH_UP) + self._per_request

    def charge(self, tokens: int, now: float) -> None:
        """Counts a request's estimated tokens, or a correction to the estimate, which may be negative."""
        if tokens > 0:
            self._tokens_due = max(self._tokens_due, now - _CATCH_UP)
        self._tokens_due += tokens * self._per_token


class Ticket(NamedTuple):
    """A request that was let through."""

    sent: SentRequest
    round: int  # the concurrency window's round in which it was sent


class ConcurrencyCeiling:
    """A concurrency limit, inferred from repeated 429s at a number of requests in flight that was never answered."""

    def __init__(self) -> None:
        self.most = math.inf
        self._deepest = 0  # the most requests in flight among those answered so far
        self._refused_at = 0
        self._patience = 0.5  # one more request is tried after this many replies, times the ceiling

    def answered(self, depth: int) -> None:
        self._deepest = max(self._deepest, depth)
        if depth > self._refused_at:
            self.most = math.inf
        self.most += 1 / (self.most * self._patience)

    def explains(self, depth: int, *, paused: bool) -> bool:
        """Records a 429 with `depth` in flight, and returns whether a ceiling explains it.

        `paused` says that the 429 began a pause. A ceiling is first set by two such 429s in a row at the same depth.
        """
        again = depth == self._refused_at and (paused or self.most < math.inf)
        if paused:
            self._refused_at = depth
        if not again or depth <= max(self._deepest, 1):
            return False
        self.most = depth - 1
        self._patience = min(self._patience * 2, 64)
        return True


class Capacity:
    def __init__(self) -> None:
        self.in_flight = 0
        self.window = ConcurrencyWindow()
        self._ceiling = ConcurrencyCeiling()
        self._pace = RateLimiter()
        self._headroom = Headroom()

    def ready_at(self, *, windowed: bool) -> float:
        """Returns when the next request may go. A target whose concurrency is configured is not `windowed`."""
        if windowed and self.in_flight >= self.window.size:
            return math.inf
        if self.in_flight + 1 > self._ceiling.most:
            return math.inf
        return max(self._pace.ready_at(), self._headroom.ready_at(self._pace.sent))

    def take(self, now: float) -> Ticket:
        self.in_flight += 1
        return Ticket(self._pace.take(now, self.in_flight), self.window.round)

    def answered(self, ticket: Ticket) -> None:
        self._ceiling.answered(ticket.sent.depth)

    def timed(self, ticket: Ticket, target: str, seconds: float) -> None:
        self.window.answered(target, ticket.sent.depth, ticket.round, seconds)

    def told(self, ticket: Ticket, headers: Mapping[str, str], usage: Usage | None, now: float) -> None:
        self._headroom.read(headers, usage, ticket.sent.serial, now)

    def refused(self, ticket: Ticket, wait: float | None, now: float) -> None:
        paused = self._pace.refused(ticket.sent, wait, now)
        if self._ceiling.explains(ticket.sent.depth, paused=paused):
            self._pace.forget()
