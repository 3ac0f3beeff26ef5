"""Users' regular expressions, within limits of size and time."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import regex

from evalmatrix.base.text import clip
from evalmatrix.errors import EvalmatrixError

MAX_SECONDS = 1.0
MAX_SIZE = 100_000  # with every counted repeat written out, as the compiler does

_TOKEN = regex.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{(\d{1,9})\d*,?\d*\}|.", regex.DOTALL)
_too_slow: set[str] = set()  # so that a bad pattern costs its limit once, not once for each trial


class SlowPattern(EvalmatrixError):
    def __init__(self, pattern: str) -> None:
        super().__init__(
            f"the regular expression {clip(pattern, 60)} ran past the limit of {MAX_SECONDS:g} s; "
            "rewrite it without nested repeats"
        )


def _written_out(pattern: str) -> int:
    """Estimates the size of a pattern with every counted repeat expanded."""
    groups = [0]  # the size so far of each group that is open
    last = 0  # the size of what a repeat would apply to
    for token in _TOKEN.finditer(pattern):
        if token[0] == "(":
            groups.append(0)
            continue
        if token[0] == ")" and len(groups) > 1:
            last = groups.pop()
        elif token[1]:
            last *= int(token[1])
        else:
            last = 1
        groups[-1] += last
        if groups[-1] > MAX_SIZE:
            break
    return sum(groups)


@cache
def _compiled(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern)


def checked(pattern: str) -> str:
    """Returns `pattern` if it is valid, else raises a `ValueError` that says what is wrong."""
    if not pattern:
        raise ValueError("an empty regular expression matches everything; fill it in or remove it")
    if len(pattern) > MAX_SIZE // 10 or _written_out(pattern) > MAX_SIZE:
        raise ValueError(f"this regular expression repeats past the limit of {MAX_SIZE:,} items; use smaller counts")
    try:
        _compiled(pattern)
    except (regex.error, RecursionError, OverflowError, KeyError) as error:
        raise ValueError(f"not a regular expression ({error}); put \\ before a literal ( [ * + or ?") from None
    return pattern


@contextmanager
def _timed(pattern: str) -> Iterator[regex.Pattern[str]]:
    """Yields the compiled pattern, to be used with `timeout=MAX_SECONDS`. A timeout becomes `SlowPattern`."""
    if pattern in _too_slow:
        raise SlowPattern(pattern)
    try:
        yield _compiled(pattern)
    except TimeoutError:
        _too_slow.add(pattern)
        raise SlowPattern(pattern) from None


def search(pattern: str, text: str) -> bool:
    with _timed(pattern) as compiled:
        return compiled.search(text, timeout=MAX_SECONDS) is not None


def find_all(pattern: str, text: str) -> list[str]:
    with _timed(pattern) as compiled:
        return [match[0] for match in compiled.finditer(text, timeout=MAX_SECONDS) if match[0]]


def spans(pattern: str, text: str) -> list[tuple[int, int]]:
    """Returns where `pattern` matches. Raises `TimeoutError`, without marking the pattern as too slow."""
    return [match.span() for match in _compiled(pattern).finditer(text, timeout=MAX_SECONDS) if match[0]]
