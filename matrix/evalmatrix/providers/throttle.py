"""When a target's next request may go: the limits that are configured, and those learnt from refusals.

Nothing here sleeps or reads a clock. Times are given in seconds, by the caller.
"""

import math
from dataclasses import dataclass

from evalmatrix.providers.config import Limits

_CATCH_UP = 0.05  # seconds of a configured rate that a late timer may make up for
_OPENING = 64  # requests that go one by one, at the start and after a pause, so that a refusal can overtake the rest
_OPENING_GAP = 0.004
_LONGEST_PAUSE = 8.0  # unless the server asks for more


class Allowance:
    """Configured limits, of one model or shared by all of a provider's."""

    def __init__(self, limits: Limits) -> None:
        self.in_flight = 0
        self._most = limits.concurrency or math.inf
        self._per_request = 60 / (limits.requests_per_minute or math.inf)
        self._per_token = 60 / (limits.tokens_per_minute or math.inf)
        self._requests_due = self._tokens_due = -math.inf

    def ready_at(self) -> float:
        return math.inf if self.in_flight >= self._most else max(self._requests_due, self._tokens_due)

    def take(self, now: float) -> None:
        self.in_flight += 1
        self._requests_due = max(self._requests_due, now - _CATCH_UP) + self._per_request

    def charge(self, tokens: int, now: float) -> None:
        """Counts an estimate, or corrects one."""
        start = max(self._tokens_due, now - _CATCH_UP) if tokens > 0 else self._tokens_due
        self._tokens_due = start + tokens * self._per_token


@dataclass(slots=True, frozen=True)
class Ticket:
    """A request that was let through."""

    at: float
    depth: int  # requests in flight, this one included
    episode: int  # pauses so far


class Learner:
    """Finds an endpoint's limits from its 429s.

    A refusal pauses the whole target. The server's bucket is empty at each refusal, so what it accepted between two
    of them gives its rate. Requests then follow that rate, which creeps up until the next refusal. A refusal of a
    request sent with more in flight than was ever accepted points to a limit on concurrency, and sets a window.
    """

    def __init__(self) -> None:
        self.in_flight = 0
        self.episode = 0
        self._barren = 0  # pauses in a row with no reply in between
        self._not_before = -math.inf
        self._opening = _OPENING
        self._anchor: float | None = None  # when the bucket was last seen empty
        self._accepted = 0  # since the anchor, counting those in flight
        self._rate = math.inf
        self._best = 0.0
        self._next = -math.inf  # when the rate allows another request
        self._resumed, self._pause = 0.0, 1.0
        self._window = math.inf
        self._deepest = 0
        self._rounds = 0.5  # full windows of replies that it takes to widen the window by one

    def ready_at(self) -> float:
        if self.in_flight + 1 > (1 if self._barren > 1 else self._window):
            return math.inf
        return max(self._not_before, self._next)

    def take(self, now: float) -> Ticket:
        self.in_flight += 1
        self._accepted += 1
        if self._opening:
            self._opening -= 1
            if self.in_flight > 1 or self.episode:
                self._not_before = now + min(_OPENING_GAP, 0.25 / self._rate if self._best else _OPENING_GAP)
        if self._best:
            calm = (now - self._resumed) / self._pause
            rate = self._rate * (0.98 + 0.005 * calm + (calm / 15) ** 4)
            self._next = max(self._next, now - self._pause) + 1 / rate
        return Ticket(now, self.in_flight, self.episode)

    def answered(self, ticket: Ticket) -> None:
        self._barren = 0
        self._deepest = max(self._deepest, ticket.depth)
        self._window += 1 / (self._window * self._rounds)

    def refused(self, ticket: Ticket, hint: float | None, now: float) -> None:
        self._accepted -= 1
        if ticket.episode != self.episode:  # sent before the pause began, so it tells nothing new
            self._accepted += self._anchor is not None and ticket.at <= self._anchor
            self._not_before = max(self._not_before, now + (hint or 0))
            return
        self.episode += 1
        backoff = min(_LONGEST_PAUSE, (0.5 if hint is None else 0.02) * 2 ** min(self._barren, 10))
        pause = max(hint or 0, backoff)
        self._barren += 1
        self._not_before = self._resumed = now + pause
        self._pause, self._opening = max(pause, 1.0), _OPENING
        if ticket.depth > max(self._deepest, 1):
            self._window, self._rounds = ticket.depth - 1, min(self._rounds * 2, 64)
            self._anchor, self._accepted = now, 0
        else:
            self._deepest = max(0, self._deepest - 1)
            self._measure(now)
        if self._best:
            self._next = now + 1 / self._rate

    def _measure(self, now: float) -> None:
        if self._anchor is not None:
            if (elapsed := now - self._anchor) < 0.5:
                return
            if self._accepted > 0:
                # Idle time and stray refusals only ever make a measurement too low, so a good one fades slowly.
                measured = (self._accepted + 0.5) / elapsed
                self._best = max(measured, self._best * 0.5 ** (elapsed / 60))
                self._rate = max(measured, 0.8 * self._best)
        self._anchor, self._accepted = now, 0
