"""Applies users' regular expressions to text while ignoring typography, as `comparing` does."""

import re
import unicodedata
from functools import lru_cache

import regex

from evalmatrix.base import patterns
from evalmatrix.base.comparing import plain, ungrouped
from evalmatrix.base.typography import CHARACTERS, rewritten

# What a regular expression holds when it is itself about typography: markup, line ends, or characters by their code.
_NAMES_TYPOGRAPHY = regex.compile(r"\\[*\\xu]|\[[^\]]*\*|[`~]|__|&\w+;|</?\w+>|(?=[^\x00-\x7f])[\p{P}\p{Z}\p{Cf}]")
_NAMES_LINES = re.compile(r"\\[nr]|\n.|\(\?[a-z]*m")
_TYPOGRAPHIC_MARK = regex.compile(r"\\?(?=[^\x00-\x7f])([\p{P}\p{Z}\p{Cf}ʼ−])")
_APOSTROPHE = re.compile(r"(?<=\w)’(?=\w)|\[(?:'’|’')\]")
_RULING_OUT = re.compile(r"(?s)\[\^(?:\\.|[^\]\\])*|\(\?<?!.*")  # a negated class, or all from a negative lookaround on
_ONLY_RULES_OUT = re.compile(r"(?:\(\?\w+\))?(?:\^|\\A)\[\^(?:\\.|[^\]\\])+\][*+](?:\$|\\[Zz])\n?")  # ^[^0-9]*$
_LONG_NUMBER = re.compile(r"(?<![\d{,])\d{4}")


def _plain_pattern(pattern: str) -> str:
    """The regular expression with its own curly quotes, dashes and spaces made plain. None of them is an operator."""

    def plain_mark(match: regex.Match[str]) -> str:
        mark = rewritten(match[1], CHARACTERS)
        return match[0] if mark == match[1] or not mark else re.escape(mark)

    retyped = _TYPOGRAPHIC_MARK.sub(plain_mark, unicodedata.normalize("NFC", pattern))
    return retyped.removesuffix("\n") or retyped  # a YAML block's last newline


@lru_cache(maxsize=1024)
def _usable_plain_pattern(pattern: str) -> str:
    try:
        return patterns.checked(_plain_pattern(pattern))
    except ValueError:  # such as a range between two kinds of quote
        return pattern


@lru_cache(maxsize=1024)
def _rules_out_typography(pattern: str) -> bool:
    ruled_out = _RULING_OUT.findall(_APOSTROPHE.sub("'", pattern))
    return any(map(_NAMES_TYPOGRAPHY.search, ruled_out))


def regex_finds(pattern: str, text: str) -> bool:
    """Whether a user's regular expression is found in `text`, as written or without its typography.

    A pattern that rules something out, such as `^(?!.*refund)`, sees only the plain text, so that typography cannot
    hide what it forbids. If it rules out typography itself, it sees only the text as written. Raises `SlowPattern`.
    """
    looks_away = "(?!" in pattern or "(?<!" in pattern or _ONLY_RULES_OUT.fullmatch(pattern) is not None
    if _rules_out_typography(pattern):
        return patterns.search(pattern, text)
    if not looks_away and patterns.search(pattern, text):
        return True
    plain_pattern = _usable_plain_pattern(pattern)
    without_typography = ungrouped if _LONG_NUMBER.search(pattern) else plain
    lines = without_typography(text).strip()
    if "\n" not in lines or _NAMES_LINES.search(pattern):
        return patterns.search(plain_pattern, lines)
    if not looks_away and patterns.search(plain_pattern, lines):
        return True
    return patterns.search(plain_pattern, lines.replace("\n", " "))


def regex_matches(pattern: str, text: str) -> list[str]:
    """All that a user's regular expression finds in `text`, without typography. Raises `SlowPattern`."""
    found = dict.fromkeys(patterns.find_all(_usable_plain_pattern(pattern), plain(text)))
    together = "\0".join(found)
    for written in map(plain, patterns.find_all(pattern, text)):
        if written not in found and written not in together:  # else typography cut it short, as in POL-1**2**
            found[written] = None
    return list(found)
