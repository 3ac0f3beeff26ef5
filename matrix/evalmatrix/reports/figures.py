"""Numbers as people read them. Unknown is `?`, never zero."""

from evalmatrix.base import units
from evalmatrix.summary.records import Interval

UNKNOWN = "?"


def percent(share: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if share is None:
        return UNKNOWN
    if 0.995 <= share < 1 - 1e-9:
        return f"{min(share, 0.999):.1%}"
    return f"{max(share, 0.001):.1%}" if 1e-9 < share <= 0.005 else f"{share:.0%}"


def between(interval: Interval | None) -> str:
    return "" if interval is None else f"{percent(interval[0])} to {percent(interval[1])}"


def points(difference: float | None) -> str:
    """A change of rate."""
    if difference is None:
        return ""
    return "0 pt" if abs(difference) < 0.0005 else f"{difference * 100:+.1f} pt"


def relative(change: float | None) -> str:
    if change is None:
        return ""
    return "0%" if abs(change) <= 0.005 else f"{change:+,.0%}"


def amount(value: float | None, decimals: int = 0) -> str:
    if value is None:
        return UNKNOWN
    return f"{value / 1e6:,.1f}M" if value >= 1e6 else f"{value:,.{decimals}f}"


def duration(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else units.seconds(seconds)


def money(dollars: float | None) -> str:
    return UNKNOWN if dollars is None else units.tabled_cost(dollars)


def moment(started: str) -> str:
    """A stored time, to the minute."""
    return f"{started[:16].replace('T', ' ')} UTC"
