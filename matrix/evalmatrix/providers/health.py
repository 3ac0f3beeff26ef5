"""Decides when to stop a target that is down or refuses us, and not just failing briefly. Times are in seconds."""

import math
import re
from dataclasses import dataclass, field

from evalmatrix.errors import Fatal, Transient
from evalmatrix.providers.attempt import Amended, Attempt
from evalmatrix.providers.transport import ConnectionDropped, Unreachable
from evalmatrix.transcript import Request, User

OUTAGE = 75.0  # for this long, calls wait for a server that is down without using up their attempts

# How long a target may give no reply before it is stopped, as (before, after) any sign that it can work.
OUTAGE_PATIENCE = (20.0, 105.0)
THROTTLE_PATIENCE = (25.0, 180.0)
LEAST_FAILURES = 5

# A target that has accepted no request is stopped when this many conversations, or requests, get the same 4xx.
SAME_CONVERSATIONS = 5
SAME_REQUESTS = 20

_UNAVAILABLE = (502, 503, 504, 520, 521, 522, 523, 524, 529)
_ABOUT_ONE_REQUEST = re.compile(r"(?i)^HTTP 413|context.(?:length|window|size)|too long|too large|input token count")


@dataclass
class _Rejections:
    """The rejections that share one message."""

    first_at: float
    count: int = 0
    conversations: set[int] = field(default_factory=set)


def _conversation(request: Request) -> int:
    opening = [message.text for message in request.messages[:1] if isinstance(message, User)]
    return hash((request.system, *opening))


class Health:
    def __init__(self) -> None:
        self.replies = 0  # rejections included: they too show that the server is up
        self._last_reply = -math.inf
        self._failures = 0  # since the last reply
        self._failing_since = 0.0
        self._longest_hint = 0.0
        self._unavailable = False  # the server has reported itself unavailable, which shows that its address is right
        self._accepted = False
        self._unanswered: list[float] = []  # when each request in flight began, until one is accepted
        self._rejections: dict[str, _Rejections] = {}

    def sent(self, started: float) -> None:
        if not self._accepted:
            self._unanswered.append(started)

    def observe(self, request: Request, attempt: Attempt, started: float, now: float) -> str:
        """Records an attempt, and returns the reason to stop the target, or empty text."""
        if started in self._unanswered:
            self._unanswered.remove(started)
        outcome = attempt.outcome
        if isinstance(outcome, Fatal):
            return str(outcome)
        if isinstance(outcome, Amended):
            return ""
        if isinstance(outcome, Transient):
            self._unavailable |= attempt.status in _UNAVAILABLE
            return self.failed(outcome, started, now)
        self.answered(now)
        self._accepted |= attempt.billed
        if self._accepted or attempt.status < 400:
            return ""
        return self._rejected(request, str(outcome), now)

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
        least_failures = 2 if error.throttled or error.retry_after else LEAST_FAILURES
        if silent < self._patience(error) or self._failures < least_failures:
            return ""
        remedy = "check the account's rate limits" if error.throttled else "check that the endpoint is up"
        return f"gave up after {silent:.0f} s without a reply: {error}; {remedy}"

    def in_outage(self, attempt: Attempt, now: float) -> bool:
        """Whether this failure comes from a server that is down and may soon be back."""
        down = attempt.status >= 500 or isinstance(attempt.outcome, Unreachable | ConnectionDropped)
        return down and self._can_work and now - self._failing_since < OUTAGE + self._longest_hint

    @property
    def _can_work(self) -> bool:
        return self.replies > 0 or self._unavailable

    def _patience(self, error: Transient) -> float:
        unproven, proven = THROTTLE_PATIENCE if error.throttled else OUTAGE_PATIENCE
        patience = proven if self._can_work else unproven
        if self._longest_hint:  # a wait that the server asked for is no reason to give up
            return max(patience, OUTAGE) + 2 * self._longest_hint
        return patience

    def _rejected(self, request: Request, message: str, now: float) -> str:
        if _ABOUT_ONE_REQUEST.search(message):
            return ""
        without_ids = re.sub(r"\w*\d\w*", "#", message)
        same = self._rejections.setdefault(without_ids, _Rejections(now))
        same.count += 1
        same.conversations.add(_conversation(request))
        if len(same.conversations) < SAME_CONVERSATIONS and same.count < SAME_REQUESTS:
            return ""
        if any(started < same.first_at for started in self._unanswered):  # a model may be working on that one
            return ""
        if "providers/" not in message:
            message += "; check the provider's protocol and params, and that the model takes tools"
        return f"no request was accepted, and {same.count} got this: {message}"
