"""How long to keep trying: one call, and a whole target."""

import random

from tenacity import RetryCallState

from evalmatrix.errors import Transient
from evalmatrix.providers.transport import TimedOut

ATTEMPTS = 5  # a timeout counts as two, since each is slow and may be billed
REFUSALS = 30  # 429s that one call may get while others are answered
FIRST_BACKOFF = 0.4  # seconds, doubling
# Seconds without a reply before a target is stopped: if it has never answered, and if it has.
OUTAGE_PATIENCE = (20.0, 30.0)
THROTTLE_PATIENCE = (25.0, 180.0)


class Tries:
    """One call's failures, as tenacity's `stop` and `wait`."""

    def __init__(self) -> None:
        self.count = self._strikes = self._refusals = 0
        self._wait = 0.0

    def failed(self, error: Transient) -> None:
        self.count += 1
        if error.throttled:  # the target's queue does the waiting
            self._refusals += 1
            self._wait = 0.0
        else:
            backoff = FIRST_BACKOFF * 2**self._strikes * random.uniform(0.75, 1.0)
            self._strikes += 2 if isinstance(error, TimedOut) else 1
            self._wait = max(error.retry_after, backoff / 8) if error.retry_after is not None else backoff

    def stop(self, _: RetryCallState) -> bool:
        return self._strikes >= ATTEMPTS or self._refusals >= REFUSALS

    def wait(self, _: RetryCallState) -> float:
        return self._wait


class Health:
    """Tells a target that is down, or shut to us, from one that is having a bad moment."""

    def __init__(self) -> None:
        self._last_reply: float | None = None
        self._failing_since = 0.0
        self._failures = 0

    def answered(self, now: float) -> None:
        self._last_reply, self._failures = now, 0

    def failed(self, error: Transient, started: float, now: float) -> str:
        """Why to stop the target, or nothing."""
        if not self._failures:
            self._failing_since = max(started, self._last_reply or started)
        self._failures += 1
        silent = now - self._failing_since
        patience = (THROTTLE_PATIENCE if error.throttled else OUTAGE_PATIENCE)[self._last_reply is not None]
        if silent < patience or self._failures < (2 if error.throttled or error.retry_after else ATTEMPTS):
            return ""
        remedy = "check the account's rate limits" if error.throttled else "check that the endpoint is up"
        return f"gave up after {silent:.0f} s without a reply: {error}; {remedy}"
