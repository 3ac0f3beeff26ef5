"""Rewriting text without its typography, and tracing a place in the result back to the original."""

import html
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote

import regex

from evalmatrix.base.jsonvalue import parsed

Span: TypeAlias = tuple[int, int]


class Rewrite(NamedTuple):
    sign: re.Pattern[str]  # quick to look for; a text without it needs no rewriting
    pattern: regex.Pattern[str]
    replacement: Callable[[regex.Match[str]], str]


def _rewrite(sign: str, pattern: str, replacement: Callable[[regex.Match[str]], str]) -> Rewrite:
    return Rewrite(re.compile(sign), regex.compile(pattern), replacement)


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


_LETTERS = _rewrite(
    r"[^\x00-\x7f]",
    r"(?s).[\p{M}\u1160-\u11ff\uff9e\uff9f]{1,30}|[^\x00-\x7f]",
    lambda match: _plain_letter(match[0]),
)
_SPACES = _rewrite(r"\s\s|[^\S \n]", r"\s{2,}|[^\S \n]", _one_space)
_ENTITIES = _rewrite("&", r"&(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z]{2,10});", lambda match: html.unescape(match[0]))
_STARS = _rewrite(r"\*", r"(?!(?<=\d)\*\d)\*(?=[^\s*])([^*]++)(?<=\S)\*", _inside)
_UNDERSCORES = _rewrite("_", r"(?<![^\W_])_(?=[^\s_])((?:[^_]++|(?<=[^\W_])_(?=[^\W_]))++)(?<=\S)_", _inside)
_MARKUP = (
    _rewrite(r"\\", r"\\([!-/:-@\[-`{-~\n])", _inside),
    _rewrite("<", r"(?i)<br ?/?>", lambda match: "\n"),
    _rewrite("<", r"(?i)</?(?:b|i|u|em|strong|code|mark)>", _nothing),
    _rewrite(">", r"(?m)^(?:> )++", _nothing),
    _rewrite("[`~]", r"`++|~~", _nothing),
    *[_STARS, _UNDERSCORES] * 3,  # one level of emphasis each time
    _rewrite(r"\*\*", r"(?<![*\d])\*\*(?!\*)|(?<!\*)\*\*(?![*\d])", _nothing),  # bold that was closed badly, or never
)
_ESCAPES = (
    _rewrite(r"\\", r'(?:\\u[0-9a-fA-F]{4})++|\\["\\/bfnrt]', _json_escape),
    _rewrite("%", r"(?:%[0-9a-fA-F]{2})++", lambda match: unquote(match[0])),
)

CHARACTERS = (_LETTERS, _SPACES)
"""One form of each letter, digit, dash and quote, nothing invisible, and one space or line end between words."""

PLAIN = (_ENTITIES, _LETTERS, *_MARKUP, _SPACES)
"""As `CHARACTERS`, and without Markdown's emphasis and escapes."""

DECODED = (_rewrite(r"\+", r"(?<=[?&]\w{1,40}=\S{1,200})\+", lambda match: " "), *_ESCAPES, *_ESCAPES)
"""JSON's and URLs' escapes written out, also where they were applied twice."""

UNLINKED = (_rewrite(r"\]\(", r"\[([^\[\]]++)\]\([^\s()]++\)", _inside),)
"""A Markdown link as its words alone."""

UNGROUPED = (
    _rewrite(
        r"\d[,' ]\d\d",
        r"(?<![\d.,\[]|\w-|[A-Za-z](?=\d+ ))[1-9]\d{0,2}(?:(?:,\d\d)*(?:,\d{3})+|(?:[' ]\d{3})+)(?![ ,-]?\d\d\d|\d)",
        lambda match: re.sub(r"\D", "", match[0]),
    ),
)
"""1,249.90 as 1249.90."""


def rewritten(text: str, rewrites: Sequence[Rewrite]) -> str:
    for rewrite in rewrites:
        if rewrite.sign.search(text):
            text = rewrite.pattern.sub(rewrite.replacement, text)
    return text


def origins(text: str, rewrites: Sequence[Rewrite]) -> list[Span]:
    """For each character of the rewritten text, the part of `text` that it came from."""
    spans = [(index, index + 1) for index in range(len(text))]
    for rewrite in rewrites:
        if rewrite.sign.search(text):
            spans = _traced(text, spans, rewrite)
            text = rewrite.pattern.sub(rewrite.replacement, text)
    return spans


def _traced(text: str, spans: list[Span], rewrite: Rewrite) -> list[Span]:
    traced: list[Span] = []
    done = 0
    for match in rewrite.pattern.finditer(text):
        start, end = match.span()
        traced += spans[done:start]
        if rewrite.replacement is _inside and end - start > 2:
            traced += spans[match.start(1) : match.end(1)]
        else:
            traced += [(spans[start][0], spans[end - 1][1])] * len(rewrite.replacement(match))
        done = end
    return traced + spans[done:]
