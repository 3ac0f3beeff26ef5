"""How many calls a model's server can take at once, found from how latency follows the number in flight.

A server with `slots` answers a call in its usual time while no more than `slots` are in flight, and `depth / slots`
times as slowly beyond that. Each number of slots is scored by how well it explains the recent calls. While "more
slots than we have tried" explains them as well as any, the window grows. Otherwise the window alternates between
sizes near the plausible numbers of slots, and the calls made at those sizes show which number is right.

While the window grows, a round ends early once a few of its deepest calls have come back in the usual time.
"""

import math
from collections import defaultdict, deque
from dataclasses import dataclass
from itertools import islice
from statistics import median
from typing import NamedTuple

FIRST_SIZE = 4
LARGEST_SIZE = 512

_QUICK = 0.02  # seconds; quicker calls count as this long, since their differences are noise and not queueing
_FEWEST_KEPT = 400  # recent calls; a large window keeps eight times its size
_PLAUSIBLE = 3.0  # a number of slots is plausible if its misfit is within this many variances of the best
_LEAST_VARIANCE = 0.02  # the variance of log latencies is taken to be at least this
_NEARLY = 0.8  # until a queue is seen, grow if this share of the depth is plausible: new connections are slow too
_ENOUGH_BELOW = 12  # calls needed well below the best number of slots, to check that it is not too high
_ENOUGH_UNDELAYED = 3  # calls that end a round early; a quarter of a smaller window will do
_SPARE = 1.2  # calls for each slot, so that none stands idle


class _Call(NamedTuple):
    target: str  # variants of one model share its slots, but each has its own usual time
    depth: int
    log_seconds: float


@dataclass(slots=True)
class _Sums:
    count: int = 0
    total: float = 0.0
    squares: float = 0.0


def _by_target_and_depth(calls: deque[_Call]) -> list[dict[int, _Sums]]:
    targets: dict[str, dict[int, _Sums]] = defaultdict(lambda: defaultdict(_Sums))
    for target, depth, log_seconds in calls:
        sums = targets[target][depth]
        sums.count += 1
        sums.total += log_seconds
        sums.squares += log_seconds**2
    return list(targets.values())


def _misfit(depths: dict[int, _Sums], slots: int) -> float:
    """Returns the residual sum of squares of a target's log latencies, if the server has this many `slots`."""
    left = _Sums()
    for depth, sums in depths.items():
        queued = math.log(max(1.0, depth / slots))
        left.count += sums.count
        left.total += sums.total - sums.count * queued
        left.squares += sums.squares - 2 * queued * sums.total + sums.count * queued**2
    return left.squares - left.total**2 / left.count


def _slot_counts(deepest: int) -> list[int]:
    """Returns the numbers of slots to score: from 1 to `deepest`, in steps of 15%, rounded up."""
    counts = [1]
    while counts[-1] < deepest:
        counts.append(min(deepest, math.ceil(counts[-1] * 1.15)))
    return counts


class ConcurrencyWindow:
    def __init__(self, largest: int = LARGEST_SIZE) -> None:
        self.size = min(FIRST_SIZE, largest)
        self.round = 0  # a new round begins each time the size is chosen
        self._largest = largest
        self._calls: deque[_Call] = deque()
        self._answered = 0  # calls that were both sent and answered in this round
        self._undelayed = 0  # those of them that were among the deepest, and took no longer than the first calls
        self._has_queued = False

    def answered(self, target: str, depth: int, sent_in: int, seconds: float) -> None:
        """Records a call that was sent in round `sent_in`, with `depth` calls in flight, itself included."""
        call = _Call(target, depth, math.log(max(seconds, _QUICK)))
        self._calls.append(call)
        while len(self._calls) > max(_FEWEST_KEPT, 8 * self.size):
            self._calls.popleft()
        if sent_in != self.round:
            return
        self._answered += 1
        self._undelayed += self._shows_room(call)
        has_room = self._undelayed >= max(1, min(_ENOUGH_UNDELAYED, self.size // 4))
        if has_room or self._answered >= max(FIRST_SIZE, min(self.size, 16), self.size // 2):
            self.size = max(1, min(self._next_size(), self._largest))
            self.round += 1
            self._answered = self._undelayed = 0

    def _shows_room(self, call: _Call) -> bool:
        if self._has_queued or self.size == self._largest or call.depth <= self.size / 2:
            return False
        return call.log_seconds <= median(first.log_seconds for first in islice(self._calls, FIRST_SIZE))

    def _next_size(self) -> int:
        if self.round == 1 and self._started_cold():
            self._calls.clear()
            return FIRST_SIZE
        targets = _by_target_and_depth(self._calls)
        deepest = max(max(depths) for depths in targets)
        misfits = {}
        for slots in _slot_counts(deepest):
            misfits[slots] = sum(_misfit(depths, slots) for depths in targets)
        best = min(misfits, key=misfits.__getitem__)
        variance = max(misfits[best] / len(self._calls), _LEAST_VARIANCE)
        plausible_misfit = misfits[best] + _PLAUSIBLE * variance
        most = max(slots for slots, misfit in misfits.items() if misfit <= plausible_misfit)
        if most == deepest or (most >= _NEARLY * deepest and not self._has_queued):
            tried = self.size if self.size > deepest >= self.size / 2 else deepest  # the last calls may still be out
            return max(self.size, tried * self._growth(tried))
        self._has_queued = True
        below = max(1, round(best * 0.7))
        if self.round % 2 and sum(call.depth <= below for call in self._calls) < _ENOUGH_BELOW:
            return below
        if self.round % 4 == 0:
            return round(most * _SPARE)
        return round(best * _SPARE)

    def _started_cold(self) -> bool:
        """Whether the first calls waited for something else, as for a local server to load its model."""
        times = [call.log_seconds for call in self._calls]
        first, later = times[:FIRST_SIZE], times[FIRST_SIZE:]
        return bool(later) and median(first) > median(later) + math.log(3)

    def _growth(self, deepest: int) -> int:
        """Returns the window's growth factor: lower at first, as small servers are common; lowest after queueing."""
        if self._has_queued:
            return 2
        return 3 if deepest < 12 else 4
