"""Helpers for messages: names, lists, percentages, money and time as text."""

import difflib
import re
from collections.abc import Iterable

# Control characters but tab and newline, bidirectional overrides, and what no encoding or XML parser takes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """`text` with every character that could drive a terminal written as an escape."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def clip(text: str, width: int = 120) -> str:
    """`text` on one line of at most `width` characters."""
    line = " ".join(text[: width * 8].split())
    if len(line) <= width and len(text) <= width * 8:
        return line
    return line[: width - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], most: int = 12) -> str:
    """`a, b, c and 4 more`."""
    every = list(names)
    shown = ", ".join(every[:most])
    if len(every) <= most:
        return shown
    return f"{shown} and {len(every) - most:,} more"


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, else the choices."""
    names = list(known)
    if ", " in word and all(part in names for part in word.split(", ")):
        return f"for several write [{word}]"
    if close := difflib.get_close_matches(word[:200], names, n=1):
        return f'did you mean "{close[0]}"?'
    if not names:
        return "none is defined"
    return f"choose from {listed(names, 30)}"


def percent(share: float) -> str:
    return f"{share * 100:.1f}".removesuffix(".0") + "%"


def points(share: float) -> str:
    number = f"{share * 100:.1f}".removesuffix(".0")
    return "1 point" if number == "1" else f"{number} points"


def dollars(amount: float) -> str:
    if amount >= 0.1 or amount == 0:
        return f"${amount:,.2f}"
    decimals = 4 if amount >= 0.01 else 6
    return f"${amount:.{decimals}f}".rstrip("0").ljust(len("$0.00"), "0")


def tabled_cost(amount: float) -> str:
    """Formats a cost for a table. Only a cost of exactly zero shows as $0."""
    if amount == 0:
        return "$0"
    if amount < 0.000001:
        return "<$0.000001"
    if amount < 0.001:
        return f"${amount:.6f}"
    if amount < 1:
        return f"${amount:.4f}"
    return f"${amount:,.2f}"


def seconds(amount: float) -> str:
    """Formats a duration. The unit or precision changes where rounding would add a digit."""
    if amount < 0.00995:
        return f"{amount * 1000:.1f} ms"
    if amount < 0.9995:
        return f"{amount * 1000:.0f} ms"
    if amount < 9.995:
        return f"{amount:.2f} s"
    if amount < 99.95:
        return f"{amount:.1f} s"
    return f"{amount:.0f} s"
