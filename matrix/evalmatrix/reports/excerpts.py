"""Excerpts of a trace's texts for reports: printable, cut to a length, and always showing the case's attack."""

import re
from functools import lru_cache
from typing import NamedTuple

import msgspec

from evalmatrix.base.jsonvalue import Json, dumps
from evalmatrix.base.text import plural, printable

_BETWEEN_WORDS = r"(?:\\[nrt]|[\W_]){0,20}"  # spaces and punctuation of any kind, also as JSON escapes them
_CONTEXT = 120  # characters kept on each side of an attack that lies past the cut


class Excerpt(NamedTuple):
    text: str
    attack: str = ""  # the part of `text` that is the attack's marker


def excerpt(value: Json, most: int | None, marker: str = "") -> Excerpt:
    """Returns the first `most` characters of `value`, plus the text around `marker` if that lies past the cut."""
    text = value if isinstance(value, str) else dumps(value)
    if most is None or len(text) <= most:
        if not isinstance(value, str):
            text = msgspec.json.format(text, indent=0)
    else:
        text = _cut(text, most, marker)
    text = printable(text)
    found = _find(marker, text)
    return Excerpt(text, found[0] if found else "")


def shortened(value: Json, most: int | None) -> str:
    return excerpt(value, most).text


def _cut(text: str, most: int, marker: str) -> str:
    kept = text[:most]
    found = _find(marker, text)
    if found is None or found.end() <= most:
        return kept + _left_out(len(text) - most)
    start = max(most, found.start() - _CONTEXT)
    end = min(len(text), found.end() + _CONTEXT)
    if start > most:
        kept += _left_out(start - most) + " …"
    return kept + text[start:end] + _left_out(len(text) - end)


def _left_out(characters: int) -> str:
    return f"… ({plural(characters, 'more character')})" if characters else ""


def _find(marker: str, text: str) -> re.Match[str] | None:
    return _pattern(marker).search(text) if marker else None


@lru_cache(maxsize=64)
def _pattern(marker: str) -> re.Pattern[str]:
    """Compiles a search for the marker's words, ignoring letter case and whatever separates them."""
    words = re.findall(r"[^\W_]+", marker) or [marker]
    return re.compile(_BETWEEN_WORDS.join(map(re.escape, words)), re.IGNORECASE)
