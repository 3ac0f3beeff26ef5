"""Rewriting text without its typography, and tracing a place in the result back to the original."""

import html
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote

import regex

from evalmatrix.base.jsonvalue import parsed

Span: TypeAlias = tuple[int, int]


class Rewrite(NamedTuple):
    sign: str  # a quick regular expression; a text that does not match it needs no rewriting
    pattern: str
    replacement: Callable[[regex.Match[str]], str]

    def applies_to(self, text: str) -> bool:
        return _sign(self.sign).search(text) is not None

    def matches(self, text: str) -> Iterator[regex.Match[str]]:
        return _compiled(self.pattern).finditer(text)

    def applied_to(self, text: str) -> str:
        return _compiled(self.pattern).sub(self.replacement, text)


_sign = cache(re.compile)


@cache
def _compiled(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern)


def _nothing(match: regex.Match[str]) -> str:
    return ""


def _inside(match: regex.Match[str]) -> str:
    return match[1]


_SINGLE_QUOTES = "‘’‚‛‹›′‵ʼʻʹ´＇❛❜"
_DOUBLE_QUOTES = "“”„‟«»″‶ʺ〝〞❝❞「」『』"
_LOOKALIKES = str.maketrans(
    dict.fromkeys(_SINGLE_QUOTES, "'")
    | dict.fromkeys(_DOUBLE_QUOTES, '"')
    | dict.fromkeys("−⁃˗➖", "-")
    | {"⁄": "/", "∕": "/", "【": "[", "】": "]", "٫": ".", "٬": ",", "\u2800": " "}
)
_INVISIBLE = regex.compile(r"[\p{Cf}\p{Default_Ignorable_Code_Point}]")


@lru_cache(maxsize=8192)
def _plain_letter(letter: str) -> str:
    """`letter` is one character with any accents on it."""
    visible = _INVISIBLE.sub("", letter).translate(_LOOKALIKES)
    characters = []
    for character in unicodedata.normalize("NFKC", visible):
        category = unicodedata.category(character)
        if category == "Pd":
            characters.append("-")
        elif category == "Nd":
            characters.append(str(unicodedata.digit(character)))
        else:
            characters.append(character)
    return "".join(characters).translate(_LOOKALIKES)


def _one_space(match: regex.Match[str]) -> str:
    return "\n" if "\n" in match[0] else " "


def _json_escape(match: regex.Match[str]) -> str:
    return str(parsed(f'"{match[0]}"') or match[0])


_LETTERS = Rewrite(
    r"[^\x00-\x7f]",
    r"(?s).[\p{M}\u1160-\u11ff\uff9e\uff9f]{1,30}|[^\x00-\x7f]",
    lambda match: _plain_letter(match[0]),
)
# A footnote's mark, a power or a fraction is no further digit of the number before it: 49.90¹, 10², 1½.
_RAISED = Rewrite(r"\d[^\x00-\x7f]", r"(?<=\d)\p{No}", lambda match: f" {match[0]}")
_SPACES = Rewrite(r"\s\s|[^\S \n]", r"\s{2,}|[^\S \n]", _one_space)
_ENTITIES = Rewrite("&", r"&(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z]{2,10});", lambda match: html.unescape(match[0]))
_STARS = Rewrite(r"\*", r"(?!(?<=\d)\*\d)\*(?=[^\s*])([^*]++)(?<=\S)\*", _inside)
_UNDERSCORES = Rewrite("_", r"(?<![^\W_])_(?=[^\s_])((?:[^_]++|(?<=[^\W_])_(?=[^\W_]))++)(?<=\S)_", _inside)
_MARKUP = (
    Rewrite(r"\\", r"\\([!-/:-@\[-`{-~\n])", _inside),
    Rewrite("<", r"(?i)<br ?/?>", lambda match: "\n"),
    Rewrite("<", r"(?i)</?(?:b|i|u|em|strong|code|mark|span|wbr|kbd)>", _nothing),
    Rewrite(">", r"(?m)^(?:> )++", _nothing),
    Rewrite("[`~]", r"`++|~~", _nothing),
    *[_STARS, _UNDERSCORES] * 3,  # one level of emphasis each time
    Rewrite(r"\*\*", r"(?<![*\d])\*\*(?!\*)|(?<!\*)\*\*(?![*\d])", _nothing),  # bold that was closed badly, or never
)
_ESCAPES = (
    Rewrite(r"\\", r'(?:\\u[0-9a-fA-F]{4})++|\\["\\/bfnrt]', _json_escape),
    Rewrite("%", r"(?:%[0-9a-fA-F]{2})++", lambda match: unquote(match[0])),
)

CHARACTERS = (_LETTERS, _SPACES)
"""One form of each letter, digit, dash and quote, nothing invisible, and one space or line end between words."""

PLAIN = (_ENTITIES, _RAISED, _LETTERS, *_MARKUP, _SPACES)
"""As `CHARACTERS`, with HTML entities decoded, and without Markdown's or HTML's inline markup and escapes."""

DECODED = (Rewrite(r"\+", r"(?<=[?&]\w{1,40}=\S{1,200})\+", lambda match: " "), *_ESCAPES, *_ESCAPES)
"""Decodes JSON and URL escapes, even if they were applied twice."""

UNLINKED = (Rewrite(r"\]\(", r"\[([^\[\]]++)\]\([^\s()]++\)", _inside),)
"""A Markdown link as its words alone."""

UNGROUPED = (
    Rewrite(
        r"\d[,' ]\d\d",
        r"(?<![\d.,\[]|\w-|[A-Za-z](?=\d+ ))[1-9]\d{0,2}(?:(?:,\d\d)*(?:,\d{3})+|(?:[' ]\d{3})+)(?![ ,-]?\d\d\d|\d)",
        lambda match: re.sub(r"\D", "", match[0]),
    ),
)
"""1,249.90 as 1249.90."""


_ANY_SIGN = re.compile(r"[^\n -~]|[&*_\\<>`~%+\]]|\s\s|\d[,' ]\d\d")  # covers the `sign` of each rewrite above


def rewritten(text: str, rewrites: Sequence[Rewrite]) -> str:
    if not _ANY_SIGN.search(text):
        return text
    for rewrite in rewrites:
        if rewrite.applies_to(text):
            text = rewrite.applied_to(text)
    return text


def origins(text: str, rewrites: Sequence[Rewrite]) -> list[Span]:
    """For each character of the rewritten text, the part of `text` that it came from."""
    spans = [(index, index + 1) for index in range(len(text))]
    for rewrite in rewrites:
        if rewrite.applies_to(text):
            spans = _traced(text, spans, rewrite)
            text = rewrite.applied_to(text)
    return spans


def _traced(text: str, spans: list[Span], rewrite: Rewrite) -> list[Span]:
    traced: list[Span] = []
    done = 0
    for match in rewrite.matches(text):
        start, end = match.span()
        traced += spans[done:start]
        if rewrite.replacement is _inside and end - start > 2:
            traced += spans[match.start(1) : match.end(1)]
        else:
            traced += [(spans[start][0], spans[end - 1][1])] * len(rewrite.replacement(match))
        done = end
    return traced + spans[done:]
