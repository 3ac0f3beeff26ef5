"""Paces requests to a model's rate limit, which is inferred from its 429s.

At a limit, a 429 means that the server's allowance is empty, and pauses the model's requests. What the server accepted
between two such moments is its rate. Requests then follow that rate, which creeps up until the next 429.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

_SHARE_AT_A_LIMIT = 0.7  # the share of requests that are refused when an unpaced run meets a limit
_PROOF = 8.0  # log-likelihood ratio; two refusals in a row give it on a server that has sent no stray
_ASSUMED_STRAYS, _ASSUMED_REQUESTS = 0.1, 10  # before any were seen
_HIGHEST_STRAY_SHARE = 0.35

_OPENING = 64  # requests that go one by one, at the start and after a pause, so that a refusal can overtake the rest
_OPENING_GAP = 0.004
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 8.0  # unless the server asks for more
# in pause lengths: a real limit refuses unpaced requests within this time after a pause, and paced ones later
_SOON = 4.0
_MISTAKEN = 4  # the 429s that it takes to assume a limit and then drop it
_FEWEST_MEASURED = 8  # accepted requests that a rate is worked out from


class LimitDetector:
    """Tells a rate limit from stray 429s, which a busy server sends whatever our rate.

    It is a cumulative-sum test: are the latest 429s too close together for the share of strays seen so far?
    """

    def __init__(self) -> None:
        self._strays = 0
        self._unexplained = 0  # 429s since the evidence was last zero
        self._evidence = 0.0
        self._last = -1  # the serial of the latest refused request

    def show_a_limit(self, serial: int) -> bool:
        """Records that the request with this serial got a 429, and returns whether that shows a rate limit."""
        accepted_between = max(0, serial - self._last - 1)
        self._last = serial
        self._evidence += accepted_between * math.log((1 - _SHARE_AT_A_LIMIT) / (1 - self._share(serial)))
        if self._evidence <= 0:
            self._strays += self._unexplained
            self._evidence, self._unexplained = 0.0, 0
        self._unexplained += 1
        self._evidence += math.log(_SHARE_AT_A_LIMIT / self._share(serial))
        if self._evidence < _PROOF:
            return False
        self._evidence, self._unexplained = 0.0, 0
        return True

    def add(self, count: int) -> None:
        """Counts as strays some 429s that were mistaken for a limit."""
        self._strays += count

    def _share(self, requests: int) -> float:
        share = (self._strays + _ASSUMED_STRAYS) / (requests + _ASSUMED_REQUESTS)
        return min(max(share, _ASSUMED_STRAYS / _ASSUMED_REQUESTS), _HIGHEST_STRAY_SHARE)


class SentRequest(NamedTuple):
    at: float
    serial: int  # among this model's requests
    depth: int  # requests in flight, this one included


@dataclass(slots=True, frozen=True)
class _Pause:
    refused: SentRequest
    began: float
    ends: float
    next_serial: int

    @property
    def span(self) -> float:
        return max(self.ends - self.began, 1.0)


class RateLimiter:
    def __init__(self) -> None:
        self.sent = 0
        self._detector = LimitDetector()
        self._pause: _Pause | None = None  # the latest pause, while a limit is assumed
        self._accepted = 0  # requests, in the measurement under way
        self._elapsed = 0.0  # seconds, likewise
        self._barren = 0  # consecutive pauses after which the very first request was refused
        self._rate = 0.0  # requests a second; 0 until one is measured
        self._next = -math.inf  # when the rate allows another request
        self._not_before = -math.inf

    def ready_at(self) -> float:
        return max(self._not_before, self._next)

    def take(self, now: float, depth: int) -> SentRequest:
        sent = SentRequest(now, self.sent, depth)
        self.sent += 1
        pause = self._pause
        place = sent.serial - pause.next_serial if pause else sent.serial
        if place < _OPENING and (depth > 1 or pause):
            self._not_before = now + min(_OPENING_GAP, 0.25 / max(self._rate, 1))
        if pause and self._rate:
            # Start just under the measured rate, since each 429 costs a pause. Then speed up, in case it was too low.
            calm = (now - pause.ends) / pause.span
            rate = self._rate * (0.955 + 0.003 * calm + (calm / 20) ** 4)
            self._next = max(self._next, now - pause.span) + 1 / rate
        return sent

    def refused(self, sent: SentRequest, wait: float | None, now: float) -> bool:
        """Records a 429, and returns whether it began a pause.

        `wait` is the server's hint, which that request obeys.
        """
        if self._pause and sent.serial < self._pause.next_serial:  # sent before the pause, so it tells nothing new
            self._not_before = max(self._not_before, now + (wait or 0))
            return False
        if self._pause:
            self._measure(self._pause, sent)
        if not self._pause and not self._detector.show_a_limit(sent.serial):
            return False
        backoff = min(_SHORTEST_PAUSE * 2 ** min(self._barren, 10), _LONGEST_PAUSE)
        self._not_before = now + max(wait or 0, backoff)
        self._next = now + 1 / self._rate if self._rate else now
        self._pause = _Pause(sent, now, self._not_before, self.sent)
        return True

    def _measure(self, pause: _Pause, refused: SentRequest) -> None:
        accepted = refused.serial - pause.next_serial
        self._barren = 0 if accepted else self._barren + 1
        soon = refused.at < pause.ends + _SOON * pause.span
        expected = not soon if self._rate else soon
        if not expected:
            self._detector.add(_MISTAKEN)
            self.forget()
            return
        self._accepted += accepted
        self._elapsed += refused.at - pause.refused.at
        if self._accepted >= _FEWEST_MEASURED:
            # Idle time can only make a measurement too low, so the rate falls by at most 5% each time.
            self._rate = max(self._accepted / self._elapsed, 0.95 * self._rate)
            self._accepted, self._elapsed = 0, 0.0

    def forget(self) -> None:
        """Drops the inferred limit, since the 429s did not come from a steady one."""
        self._pause = None
        self._accepted = self._barren = 0
        self._rate = self._elapsed = 0.0
        self._next = -math.inf
