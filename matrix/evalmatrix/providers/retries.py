"""The retry policy for one call, and the total time and cost of its attempts."""

import random

from msgspec.structs import replace
from tenacity import RetryCallState

from evalmatrix.errors import Transient
from evalmatrix.providers.attempt import Amended, Attempt, TimedOut
from evalmatrix.providers.health import Health
from evalmatrix.providers.refusals import RefusalSearch
from evalmatrix.transcript import Assistant, Request, total_cost

ATTEMPTS = 5  # a timeout counts as two, since each is slow and may be billed
REFUSALS = 30  # 429s that one call may get while others are answered
FIRST_BACKOFF = 0.4  # seconds, doubling
DOUBLINGS = 4


class RetryState:
    """Tracks one call's attempts, and supplies tenacity's `stop` and `wait`."""

    def __init__(self, request: Request, health: Health) -> None:
        self.request = request
        self.search = RefusalSearch()
        self.advice: list[str] = []  # what an agent would have to change to send the latest attempt itself
        self.was_cut = False  # a lowered limit under the cost cap cut the reply, so the full limit is needed
        self._health = health
        self._attempts: list[Attempt] = []
        self._attempts_used = 0
        self._refusals = 0
        self._backoffs = 0
        self._replies_seen = -1  # the target's reply count at this call's latest failure

    @property
    def count(self) -> int:
        return len(self._attempts)

    def record(self, attempt: Attempt, now: float) -> None:
        """Records an attempt, and counts a transient failure toward the call's limits.

        A timeout uses two attempts, and other failures one, except during an outage of the whole target. A 429 counts
        toward `REFUSALS` instead, while other calls are being answered. An amended request is free.
        """
        self._attempts.append(attempt)
        failure = attempt.outcome
        if not isinstance(failure, Transient) or isinstance(failure, Amended):
            return
        others_answered = self._health.replies != self._replies_seen
        self._replies_seen = self._health.replies
        if failure.throttled:
            if others_answered:
                self._refusals += 1
        elif isinstance(failure, TimedOut):
            self._attempts_used += 2
        elif others_answered or not self._health.in_outage(attempt, now):
            self._attempts_used += 1

    def stop(self, _: RetryCallState) -> bool:
        return self._attempts_used >= ATTEMPTS or self._refusals >= REFUSALS

    def wait(self, state: RetryCallState) -> float:
        failure = _failure(state)
        if isinstance(failure, Amended):
            return 0.0
        if failure.throttled:  # the target's queue slows down if these keep coming
            return failure.retry_after or FIRST_BACKOFF * random.uniform(0.5, 1.0)
        backoff: float = FIRST_BACKOFF * 2 ** min(self._backoffs, DOUBLINGS) * random.uniform(0.75, 1.0)
        self._backoffs += 1
        if failure.retry_after is None:
            return backoff
        return max(failure.retry_after, backoff / 8)

    def give_up(self, state: RetryCallState) -> None:
        failure = _failure(state)
        raise Transient(f"{failure} (tried {self.count} times)", throttled=failure.throttled)

    @property
    def cost(self) -> float | None:
        """Returns the cost of a call that never got a reply."""
        return total_cost(attempt.cost for attempt in self._attempts)

    def summed_up(self, reply: Assistant, elapsed: float) -> Assistant:
        """The last attempt's reply, with what the whole call took.

        A billed attempt that reported no usage, such as one that timed out, is taken to cost as much as the last.
        """
        *lost, last = self._attempts
        retry_cost = 0.0
        for attempt in lost:
            cost = last.cost if attempt.cost is None else attempt.cost
            retry_cost += cost or 0.0
        return replace(
            reply,
            cost=total_cost([last.cost, retry_cost]),
            retry_cost=round(retry_cost, 12),
            seconds=round(last.seconds, 4),
            waited=round(max(0.0, elapsed - last.seconds), 4),
            retries=len(lost),
            changes=tuple(self.advice),
        )


def _failure(state: RetryCallState) -> Transient:
    assert state.outcome
    failure = state.outcome.exception()
    assert isinstance(failure, Transient)
    return failure
