"""Keeping part of a key's rate limits free for other traffic, going by the vendor's rate-limit headers."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from evalmatrix.transcript import Usage

RESERVE = 0.25  # the share of each limit that is left to others

_USUAL_PERIOD = 60.0  # seconds in which a spent limit fills again, where the reply does not tell
_LONGEST_PERIOD = 600.0  # a limit that refills more slowly is a quota, and is not worth waiting for
_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "": 1.0}
_AMOUNT = re.compile(r"[0-9]{1,15}(?:\.[0-9]{1,9})?")
_DURATION = re.compile(rf"({_AMOUNT.pattern})(ms|s|m|h|)")
_HEADERS = {
    "x-ratelimit-{field}-{kind}": ("requests", "tokens"),
    "anthropic-ratelimit-{kind}-{field}": ("requests", "input-tokens", "output-tokens"),
}


def _limits() -> Iterator[tuple[str, list[str]]]:
    """Each limit's kind, and the names of its three headers."""
    for form, kinds in _HEADERS.items():
        for kind in kinds:
            yield kind, [form.format(field=field, kind=kind) for field in ("limit", "remaining", "reset")]


_LIMITS = list(_limits())


def _seconds_until(reset: str) -> float:
    """Returns the seconds until a limit resets, or 0 if the header cannot be read.

    OpenAI gives a duration such as 1m30s, Azure a number, and Anthropic a timestamp.
    """
    if "T" not in reset:
        return sum(float(amount) * _UNITS[unit] for amount, unit in _DURATION.findall(reset))
    try:
        seconds = (datetime.fromisoformat(reset) - datetime.now(UTC)).total_seconds()
    except (ValueError, TypeError):
        return 0.0
    return min(max(seconds, 0.0), _USUAL_PERIOD)  # these limits are by the minute, and our clock may be off


def _taken_by(usage: Usage | None, kind: str) -> int:
    if kind == "requests":
        return 1
    if usage is None:
        return 0
    if kind == "input-tokens":  # Anthropic does not count what it reads from its cache
        return usage.input + usage.cache_write
    if kind == "output-tokens":
        return usage.all_output
    return usage.total


@dataclass(slots=True)
class _Reading:
    """One rate limit, as a reply's headers reported it."""

    limit: float
    remaining: float
    refill: float  # per second


def _readings(headers: Mapping[str, str]) -> Iterator[tuple[str, _Reading]]:
    for kind, names in _LIMITS:
        if names[0] not in headers:
            continue
        limit, remaining, reset = (headers.get(name, "").strip() for name in names)
        if not (_AMOUNT.fullmatch(limit) and _AMOUNT.fullmatch(remaining) and float(limit)):
            continue
        reading = _Reading(float(limit), float(remaining), float(limit) / _USUAL_PERIOD)
        seconds = _seconds_until(reset)
        if seconds and reading.remaining < reading.limit:
            reading.refill = (reading.limit - reading.remaining) / seconds
        if reading.limit / reading.refill <= _LONGEST_PERIOD:
            yield kind, reading


class Headroom:
    """Delays requests to leave the reserve free. The vendor's counts include all traffic on the key."""

    def __init__(self) -> None:
        self._readings: dict[str, _Reading] = {}
        self._read_at = -math.inf
        self._read_serial = -1  # of the request whose reply gave the readings
        self._usual: dict[str, float] = {}  # what one request takes of each limit

    def read(self, headers: Mapping[str, str], usage: Usage | None, serial: int, now: float) -> None:
        if serial < self._read_serial:
            return
        readings = dict(_readings(headers))
        if not readings:
            return
        self._readings = readings
        self._read_at = now
        self._read_serial = serial
        for kind in readings:
            if taken := _taken_by(usage, kind):
                self._usual[kind] = 0.8 * self._usual.get(kind, taken) + 0.2 * taken

    def ready_at(self, next_serial: int) -> float:
        """When each limit will have filled enough for one more request and the reserve."""
        ready = -math.inf
        for kind, reading in self._readings.items():
            usual = self._usual.get(kind, 0.0)
            left = reading.remaining - usual * (next_serial - self._read_serial - 1)
            needed = min(reading.limit, usual + RESERVE * reading.limit)
            if left < needed:
                ready = max(ready, self._read_at + (needed - left) / reading.refill)
        return ready
