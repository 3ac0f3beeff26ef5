"""Detects when the event loop stalls for long enough to distort latencies."""

import asyncio
import time

_BEAT = 0.02  # seconds between checks on the loop, and the least delay that is noticed


class OverloadDetector:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls = self._spoilt = 0
        self._stall, self._stall_ended = 0.0, 0.0
        self._due = time.perf_counter()
        self._beat()

    def _beat(self) -> None:
        now = time.perf_counter()
        if now - self._due > _BEAT:
            self._stall, self._stall_ended = now - self._due, now
        self._due = now + _BEAT
        self._timer = self._loop.call_later(_BEAT, self._beat)

    def timed(self, seconds: float) -> None:
        """Takes note of a call that has just ended. A stall at its end may have been counted in its time."""
        now = time.perf_counter()
        stall = now - self._due
        if now - self._stall_ended < min(_BEAT, seconds):
            stall = max(stall, self._stall)
        self._calls += 1
        if min(stall, seconds) > max(_BEAT, seconds / 10):
            self._spoilt += 1

    @property
    def overloaded(self) -> bool:
        return self._spoilt > max(2, self._calls / 10)

    def close(self) -> None:
        self._timer.cancel()
