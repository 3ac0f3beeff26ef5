"""Formats numbers for reports. An unknown value is `?` and an unknown change or interval is blank, never zero."""

from evalmatrix.base import text
from evalmatrix.summary.records import Interval

UNKNOWN = "?"


def percent(share: float | None) -> str:
    """Formats a rate. Rounding never gives 100% or 0% unless the rate is exactly that."""
    if share is None:
        return UNKNOWN
    if 0.995 <= share < 1 - 1e-9:
        return f"{min(share, 0.999):.1%}"
    if 1e-9 < share <= 0.005:
        return f"{max(share, 0.001):.1%}"
    return f"{share:.0%}"


def between(interval: Interval | None) -> str:
    if interval is None:
        return ""
    low, high = interval
    return f"{percent(low)} to {percent(high)}"


def points(difference: float | None) -> str:
    """Formats a change of rate, in percentage points."""
    if difference is None:
        return ""
    if abs(difference) < 0.0005:
        return "0 pt"
    return f"{difference * 100:+.1f} pt"


def relative(change: float | None) -> str:
    if change is None:
        return ""
    if abs(change) <= 0.005:
        return "0%"
    return f"{change:+,.0%}"


def amount(value: float | None, decimals: int = 0) -> str:
    if value is None:
        return UNKNOWN
    if value >= 1e6:
        return f"{value / 1e6:,.1f}M"
    return f"{value:,.{decimals}f}"


def duration(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else text.seconds(seconds)


def money(dollars: float | None) -> str:
    return UNKNOWN if dollars is None else text.tabled_cost(dollars)


def moment(started: str) -> str:
    """A stored time, to the minute."""
    return f"{started[:16].replace('T', ' ')} UTC"
