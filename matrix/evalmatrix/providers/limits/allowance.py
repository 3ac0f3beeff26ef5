"""The limits that a provider file sets."""

import math

from evalmatrix.providers.target import Limits

_CATCH_UP = 0.05  # seconds of a configured rate that a late timer may make up for


class Allowance:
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
        """Counts an estimate, or corrects one."""
        if tokens > 0:
            self._tokens_due = max(self._tokens_due, now - _CATCH_UP)
        self._tokens_due += tokens * self._per_token
