"""Small helpers for messages."""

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
