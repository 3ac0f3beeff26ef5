"""The measures of a trial. A measure added here is tallied, kept in baselines and, if it is a timing, gated."""

from collections.abc import Callable
from math import nan
from typing import NamedTuple

from evalmatrix.store.records import Row


class Measure(NamedTuple):
    key: str  # its key in a baseline
    read: Callable[[Row], float | None]  # None where it is unknown
    sampled: bool  # a baseline keeps single trials' values, for the gate to compare; else it keeps their mean
    scale: int  # a baseline stores samples as integers, multiplied by this
    timing: str  # its name in messages, if it is gated like latency
    place: int  # its index in a trial's row of measures


MEASURES: list[Measure] = []


def _measure(
    key: str, read: Callable[[Row], float | None], *, sampled: bool = False, scale: int = 1, timing: str = ""
) -> Measure:
    MEASURES.append(Measure(key, read, sampled, scale, timing, place=len(MEASURES)))
    return MEASURES[-1]


def _timing(key: str, name: str, read: Callable[[Row], float | None]) -> Measure:
    """Registers a timing. It is unknown for a trial with a reused reply, which this run did not time."""
    return _measure(key, lambda row: None if row.reused else read(row), sampled=True, scale=1000, timing=name)


STEPS = _measure("steps", lambda row: row.turns)
HANDOFF = _measure("handoffs", lambda row: row.status == "handoff")
COST = _measure("cost", lambda row: row.cost)  # as billed
INPUT = _measure("input", lambda row: row.usage.all_input if row.usage else None, sampled=True)
OUTPUT = _measure("output", lambda row: row.usage.all_output if row.usage else None, sampled=True)
SECONDS = _timing("ms", "latency", lambda row: row.model_seconds)
FIRST_TOKEN = _timing("first_token_ms", "time to first token", lambda row: row.first_token_seconds)

TIMINGS = [measure for measure in MEASURES if measure.timing]


def or_nan(value: float | None) -> float:
    """Converts None to NaN, which makes every sum and mean that includes it unknown too."""
    return nan if value is None else value


def measures_of(row: Row) -> list[float]:
    return [or_nan(measure.read(row)) for measure in MEASURES]
