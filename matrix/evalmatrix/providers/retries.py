"""How long to keep trying: one call, and a whole target."""

import math
import random
import re

from msgspec.structs import replace
from tenacity import RetryCallState

from evalmatrix.errors import Fatal, Transient
from evalmatrix.providers.attempt import Attempt, TimedOut
from evalmatrix.providers.transport import Dropped, Unreachable
from evalmatrix.transcript import Assistant, Request, User

ATTEMPTS = 5  # a timeout counts as two, since each is slow and may be billed
REFUSALS = 30  # 429s that one call may get while others are answered
FIRST_BACKOFF = 0.4  # seconds, doubling
DOUBLINGS = 4
OUTAGE = 75.0  # seconds for which calls wait for a server that is down, without using up their attempts

# Seconds without a reply before a target is stopped: if nothing shows that it can work, and if something does.
OUTAGE_PATIENCE = (20.0, 105.0)
THROTTLE_PATIENCE = (25.0, 180.0)

SAME_REJECTIONS = 5  # that stop a target which has never answered, if they came from as many conversations
SAME_REJECTIONS_AT_MOST = 20  # from however few

_UNAVAILABLE = (502, 503, 504, 520, 521, 522, 523, 524, 529)
_ABOUT_ONE_REQUEST = re.compile(r"(?i)^HTTP 413|context|too long|too large")


class Amended(Transient):
    """The request was changed so that it may succeed, and goes again at once."""


def _opening(request: Request) -> int:
    """Tells conversations apart."""
    first = request.messages[0] if request.messages else None
    return hash((request.system, first.text if isinstance(first, User) else ""))


class Health:
    """Tells a target that is down, or shut to us, from one that is having a bad moment."""

    def __init__(self) -> None:
        self.replies = 0  # refusals of a bad request included: they too show that the server is up
        self._accepted = False
        self._last_reply = -math.inf
        self._failures = 0  # since the last reply
        self._failing_since = 0.0
        self._longest_hint = 0.0
        self._unavailable = False  # the server itself has said so, so its address is right
        self._rejections: dict[str, list[int]] = {}  # the conversations that got each message

    def observe(self, request: Request, attempt: Attempt, started: float, now: float) -> str:
        """Why to stop the target, or nothing."""
        outcome = attempt.outcome
        if isinstance(outcome, Fatal):
            return str(outcome)
        if isinstance(outcome, Transient):
            self._unavailable |= attempt.status in _UNAVAILABLE
            return self.failed(outcome, started, now)
        self.answered(now)
        if isinstance(outcome, Assistant):
            self._accepted = True
        if self._accepted or not 400 <= attempt.status < 500:
            return ""
        return self._rejected(request, str(outcome))

    def answered(self, now: float) -> None:
        self.replies += 1
        self._last_reply = now
        self._failures = 0
        self._longest_hint = 0.0

    def failed(self, error: Transient, started: float, now: float) -> str:
        if not self._failures:
            self._failing_since = max(started, self._last_reply)
        self._failures += 1
        self._longest_hint = max(self._longest_hint, error.retry_after or 0.0)
        silent = now - self._failing_since
        enough_failures = 2 if error.throttled or error.retry_after else ATTEMPTS
        if silent < self._patience(error) or self._failures < enough_failures:
            return ""
        remedy = "check the account's rate limits" if error.throttled else "check that the endpoint is up"
        return f"gave up after {silent:.0f} s without a reply: {error}; {remedy}"

    def _patience(self, error: Transient) -> float:
        unproven, proven = THROTTLE_PATIENCE if error.throttled else OUTAGE_PATIENCE
        patience = proven if self.replies or self._unavailable else unproven
        if self._longest_hint:  # a wait that the server asked for is no reason to give up
            return max(patience, OUTAGE) + 2 * self._longest_hint
        return patience

    def in_outage(self, attempt: Attempt, now: float) -> bool:
        """This failure is one of a server that is down and may soon be back."""
        down = attempt.status >= 500 or isinstance(attempt.outcome, Unreachable | Dropped)
        can_work = self.replies > 0 or self._unavailable
        return down and can_work and now - self._failing_since < OUTAGE + self._longest_hint

    def _rejected(self, request: Request, message: str) -> str:
        if _ABOUT_ONE_REQUEST.search(message):
            return ""
        without_ids = re.sub(r"\w*\d\w*", "#", message)
        conversations = self._rejections.setdefault(without_ids, [])
        conversations.append(_opening(request))
        if len(set(conversations)) < SAME_REJECTIONS and len(conversations) < SAME_REJECTIONS_AT_MOST:
            return ""
        return f"no request was accepted, and {len(conversations)} got this: {message}"


class Tries:
    """One call's attempts, as tenacity's `stop` and `wait`."""

    def __init__(self, request: Request, health: Health) -> None:
        self.request = request
        self._health = health
        self._attempts: list[Attempt] = []
        self._strikes = 0
        self._refusals = 0
        self._backoffs = 0
        self._replies_seen = -1  # the target's, at this call's latest failure

    @property
    def count(self) -> int:
        return len(self._attempts)

    def record(self, attempt: Attempt, now: float) -> None:
        """A failure counts against the call unless the whole target is failing and is being waited for."""
        self._attempts.append(attempt)
        failure = attempt.outcome
        if not isinstance(failure, Transient):
            return
        others_answered = self._health.replies != self._replies_seen
        self._replies_seen = self._health.replies
        if failure.throttled:
            self._refusals += others_answered
        elif isinstance(failure, TimedOut):
            self._strikes += 2
        elif others_answered or not self._health.in_outage(attempt, now):
            self._strikes += 1

    def stop(self, _: RetryCallState) -> bool:
        return self._strikes >= ATTEMPTS or self._refusals >= REFUSALS

    def wait(self, state: RetryCallState) -> float:
        failure = _failure(state)
        if isinstance(failure, Amended):
            return 0.0
        if failure.throttled:  # the target's lane slows down if these keep coming
            return failure.retry_after or FIRST_BACKOFF * random.uniform(0.5, 1.0)
        backoff: float = FIRST_BACKOFF * 2 ** min(self._backoffs, DOUBLINGS) * random.uniform(0.75, 1.0)
        self._backoffs += 1
        if failure.retry_after is None:
            return backoff
        return max(failure.retry_after, backoff / 8)

    def give_up(self, state: RetryCallState) -> None:
        failure = _failure(state)
        raise Transient(f"{failure} (tried {self.count} times)", throttled=failure.throttled)

    def summed_up(self, reply: Assistant, elapsed: float) -> Assistant:
        """The last attempt's reply, with what the whole call took."""
        last = self._attempts[-1]
        waited = max(0.0, elapsed - last.seconds)
        return replace(
            reply, cost=last.cost, seconds=round(last.seconds, 4), waited=round(waited, 4), retries=self.count - 1
        )


def _failure(state: RetryCallState) -> Transient:
    assert state.outcome
    failure = state.outcome.exception()
    assert isinstance(failure, Transient)
    return failure
