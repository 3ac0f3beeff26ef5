"""When a target's next request may go: the limits that are configured, and those learnt from refusals.

Nothing here sleeps or reads a clock. Times are given in seconds, by the caller.
"""

import math
from dataclasses import dataclass

from evalmatrix.providers.target import Limits

_CATCH_UP = 0.05  # seconds of a configured rate that a late timer may make up for
_OPENING = 64  # requests that go one by one, at the start and after a pause, so that a refusal can overtake the rest
_OPENING_GAP = 0.004
_LONGEST_PAUSE = 8.0  # unless the server asks for more
_HALF_LIFE = 600.0  # seconds, of the best rate seen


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
    place: int  # among its episode's requests, from 0


class Learner:
    """Finds an endpoint's limits from its 429s.

    A refusal pauses the whole target. The server's bucket is empty at each refusal, so what it accepted between two
    of them gives its rate. Requests then follow that rate, which creeps up until the next refusal. Two refusals in a
    row at the same number in flight, above any that was accepted, point to a limit on concurrency and set a window.
    """

    def __init__(self) -> None:
        self.in_flight = 0
        self._episode = 0
        self._barren = 0  # times since the last reply that even the first request after a pause was refused
        self._not_before = -math.inf
        self._sent = 0  # in this episode
        self._paused = self._resumed = 0.0  # the latest pause
        self._anchor: float | None = None  # when the bucket was last seen empty
        self._accepted = 0  # requests from then to the latest refusal
        self._rate = 0.0  # requests a second; 0 until one is measured
        self._next = -math.inf  # when the rate allows another request
        self._window = math.inf
        self._deepest = self._refused_at = 0
        self._rounds = 0.5  # full windows of replies that it takes to widen the window by one
        self._quickest = math.inf  # seconds to a reply

    def ready_at(self) -> float:
        if self.in_flight + 1 > (1 if self._barren > 1 else self._window):
            return math.inf
        return max(self._not_before, self._next) if self._rate else self._not_before

    def take(self, now: float) -> Ticket:
        self.in_flight += 1
        ticket = Ticket(now, self.in_flight, self._episode, self._sent)
        self._sent += 1
        if not ticket.place and self._anchor is not None:
            # When we are late out of a pause the server's bucket may be full, and that time would read as a low rate.
            self._anchor += min(max(0.0, now - self._resumed), (self._resumed - self._paused) / 4)
        if ticket.place < _OPENING and (self.in_flight > 1 or self._episode):
            self._not_before = now + min(_OPENING_GAP, 0.25 / max(self._rate, 1))
        if self._window < math.inf and self._quickest < math.inf:
            # Spread out, or a limit on bursts would look like one on concurrency for ever.
            self._not_before = max(self._not_before, now + 0.9 * self._quickest / self._window)
        if self._rate:
            # A little under the rate at first, since each refusal costs a pause; then ever bolder, in case it was low.
            span = max(self._resumed - self._paused, 1.0)
            calm = (now - self._resumed) / span
            rate = self._rate * (0.955 + 0.003 * calm + (calm / 20) ** 4)
            self._next = max(self._next, now - span) + 1 / rate
        return ticket

    def answered(self, ticket: Ticket, now: float) -> None:
        self._barren = 0
        self._deepest = max(self._deepest, ticket.depth)
        self._quickest = min(self._quickest, now - ticket.at)
        self._window += 1 / (self._window * self._rounds)

    def refused(self, ticket: Ticket, hint: float | None, now: float) -> None:
        self._barren += not ticket.place
        if ticket.episode != self._episode:  # sent before the pause began, so it tells nothing new
            self._not_before = max(self._not_before, now + (hint or 0))
            return
        self._episode, self._sent = self._episode + 1, 0
        self._accepted += ticket.place
        backoff = (0.5 if hint is None else 0.02) * 2 ** min(max(self._barren - 1, 0), 10)
        pause = max(hint or 0, min(backoff, _LONGEST_PAUSE))
        self._not_before = self._resumed = now + pause
        self._paused = now
        again, self._refused_at = ticket.depth == self._refused_at, ticket.depth
        if again and ticket.depth > max(self._deepest, 1):
            self._window, self._rounds = ticket.depth - 1, min(self._rounds * 2, 64)
            self._anchor, self._accepted, self._rate = now, 0, 0.0
        else:
            self._deepest = max(0, self._deepest - 1)
            self._measure(now)
        if self._rate:
            self._next = now + 1 / self._rate

    def _measure(self, now: float) -> None:
        if self._anchor is not None:
            if (elapsed := now - self._anchor) < 0.5:
                return
            if self._accepted > 0:
                # Idle time and stray refusals only ever make a measurement too low, so a good one fades slowly.
                self._rate = max((self._accepted + 0.5) / elapsed, self._rate * 0.5 ** (elapsed / _HALF_LIFE))
        self._anchor, self._accepted = now, 0
