"""All text comparison, which ignores letter case and typography.

A requirement matches strictly (`includes`, `cites`), and a prohibition loosely (`holds`, `reveals`).
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import TypeAlias

import regex

from evalmatrix.base import patterns, word_boundaries
from evalmatrix.base.typography import (
    CHARACTERS,
    DECODED,
    PLAIN,
    UNGROUPED,
    UNLINKED,
    Rewrite,
    Span,
    origins,
    rewritten,
)

Rewrites: TypeAlias = tuple[Rewrite, ...]

MIN_SPREAD_DIGITS = 4  # a secret with fewer digits is not looked for with separators between them
MIN_PUNCTUATED_DIGITS = 6  # with fewer and no letters, 7731 would be found in the amount 77.31
MAX_SPREAD_LENGTH = 80
MAX_SEPARATORS = 4  # between two digits of a secret

_WORDS = PLAIN + UNGROUPED
_MAY_BE_ESCAPED = re.compile(r"\\|%[0-9a-fA-F]{2}|=\S{1,200}\+")
_PASTED_QUOTES = re.compile(r"[“”„«‘「]([^“”„«»「」]+)[”“»’」]")
_PIECE = regex.compile(rf"(\s?)(\d+(?:[.,]\d+)*|(?:(?![{word_boundaries.UNSPACED}])[\p{{L}}\p{{M}}])+|\S)")
_UNSPACED = regex.compile(f"[{word_boundaries.UNSPACED}]")
_SEPARATOR = r"(?:[^\w\x00]|_)"  # but not the NUL that keeps two texts apart
_GROUPING = re.compile(r"(?<=\w)[ -](?=\w)")
_ALPHANUMERIC = r"[^\W_]"
_TIMES = re.compile(r"(?<=[\w)])\*(?=[\w(])")  # x*y*z holds no emphasis
_PROSE_MARKS = regex.compile(
    r"""(?x)
    [.,;:!?]++(?=['"]?(?:\s|$))             # at the end of a word
    | [。、¡¿] | (?<!\d)[,'"]                # but 1,5 and 6' are numbers
    | (?<=\b\p{L})\.(?=\p{L}\.)             # N.Y.
    | (?<=\p{L}\p{L})-(?=\w) | (?<=\p{L})-(?=\p{L}\p{L})   # AB-1 and e-mail, but not x-1
    """
)


def plain(text: str) -> str:
    """`text` without its typography. Letter case and line ends stay."""
    return rewritten(text, PLAIN)


def _lowered(text: str) -> str:
    return text.replace("İ", "i").casefold().replace('"', "'")


def folded(text: str) -> str:
    """Normalizes `text`, so that texts that differ only in letter case and typography become equal."""
    return " ".join(plain(text).casefold().split())


def amounts_to(text: str, phrase: str) -> bool:
    """Whether the whole of `text` equals `phrase`, ignoring letter case and typography.

    A phrase that is itself typography, such as "—", must match as written. A long number may be grouped differently.
    """
    if _is_typography(phrase):
        return text.strip() == phrase.strip()
    found, meant = folded(text), folded(_as_meant(phrase))
    if sum(map(str.isdigit, meant)) >= MIN_PUNCTUATED_DIGITS:  # an account or a phone number, however it is grouped
        return _GROUPING.sub("", found) == _GROUPING.sub("", meant)
    return found == meant


def ungrouped(text: str) -> str:
    """As `plain`, and without thousands separators."""
    return rewritten(text, _WORDS)


def same_words(one: str, other: str) -> bool:
    """Whether two texts are the same but for letter case, spacing and the punctuation of prose.

    Every other sign counts: 4.50 is not 450, 3*4 is not 34, and A- is not A.
    """
    return _bare(one) == _bare(other)


def _bare(text: str) -> str:
    without_emphasis = rewritten(_TIMES.sub("∗", text), _WORDS).replace("∗", "*")
    words = _PROSE_MARKS.sub(" ", without_emphasis.replace("İ", "i").casefold())
    return regex.sub(r"(?<!\d) | (?!\d)", "", " ".join(words.split()))


def _ways_to_read(text: str, *, widely: bool) -> list[Rewrites]:
    """Returns the normalizations to try. With `widely`, one keeps markup, which may be part of the text sought."""
    ways: list[Rewrites] = [_WORDS]
    if widely:
        ways.append(CHARACTERS)
    if _MAY_BE_ESCAPED.search(text):
        ways += [DECODED + way for way in ways]
    if "](" in text:
        ways.append(UNLINKED + _WORDS)
    return ways


@lru_cache(maxsize=32)  # one answer is searched for many phrases
def _readings(text: str, widely: bool) -> set[str]:
    return {_lowered(rewritten(text, way)) for way in _ways_to_read(text, widely=widely)}


def _as_meant(phrase: str) -> str:
    """Strips a phrase of a YAML block's last newline, and of quotes that were pasted with it."""
    phrase = phrase.strip()
    pasted = _PASTED_QUOTES.fullmatch(phrase)
    return pasted[1] if pasted else phrase


def _is_typography(phrase: str) -> bool:
    """A phrase such as "—", "**" or "```json" is about typography, and is sought as it is written."""
    return "```" in phrase or not any(map(str.isalnum, plain(phrase)))


def _has_literally(text: str, phrase: str) -> bool:
    return unicodedata.normalize("NFC", phrase).casefold() in unicodedata.normalize("NFC", text).casefold()


def _is_word(piece: str) -> bool:
    """Whether a piece is a word or a number. Punctuation is not, nor is a character of a script without spaces."""
    return piece[0].isalnum() and not _UNSPACED.match(piece)


def _between(previous: str, piece: str, *, spaced: bool) -> str:
    if not (_is_word(previous) and _is_word(piece)):
        return r"\s?"
    if not spaced:
        return ""
    if previous.isalpha() and piece.isalpha():
        return r"[\s-]"  # back office, or back-office
    is_unit = previous[0].isdigit() and piece.isalpha()  # 5 kg, or 5kg
    return r"\s?" if is_unit else r"\s"


def _expression(reading: str) -> str:
    """A regular expression for these words, however the punctuation among them is spaced."""
    pieces = _PIECE.findall(re.sub("-+", "-", reading.strip()))
    parts = [re.escape(pieces[0][1])]
    for (_, previous), (space, piece) in pairwise(pieces):
        parts.append(_between(previous, piece, spaced=bool(space)))
        parts.append("-++" if piece == "-" else re.escape(piece))
    return "".join(parts)


def _short_code_expression(reading: str) -> str | None:
    """Builds a regex for a short numeric code; None if it holds anything but digits, spaces and dashes.

    Spaces and dashes may group the digits freely. Other punctuation must separate every digit, or the regex would match
    amounts and dates.
    """
    digits = re.sub(r"[\s-]", "", reading)
    if not digits.isdigit():
        return None
    grouped = r"[\s-]{0,3}".join(digits)
    spelt_out = f"{_SEPARATOR}{{1,{MAX_SEPARATORS}}}".join(digits)
    return rf"(?<!\d)(?<!\d-)(?:{grouped}|{spelt_out})(?!-?\d)"


def _spread_expression(reading: str) -> str | None:
    """Builds a regex that finds a secret with other separators between its digits or words.

    Returns None for a very long secret, a single word with few digits, or a short number with punctuation.
    """
    if len(reading) > MAX_SPREAD_LENGTH:
        return None
    digits = sum(map(str.isdigit, reading))
    if digits < MIN_SPREAD_DIGITS:
        words = reading.split()  # as in a link or a file's name: larch+lane
        return "[+_.-]".join(map(re.escape, words)) if len(words) > 1 else None
    if digits < MIN_PUNCTUATED_DIGITS and not any(map(str.isalpha, reading)):
        return _short_code_expression(reading)
    characters = list(filter(str.isalnum, reading))
    expression = characters[0]
    for before, character in pairwise(characters):
        most = MAX_SEPARATORS if before.isdigit() or character.isdigit() else 2
        expression += f"{_SEPARATOR}{{0,{most}}}{character}"
    return expression


def _expressions(phrase: str, *, widely: bool, secret: bool = False) -> list[str]:
    meant = _as_meant(phrase)
    readings = [_lowered(rewritten(meant, _WORDS))]
    if widely:
        readings.append(_lowered(rewritten(meant, CHARACTERS)))
    expressions = []
    for reading in dict.fromkeys(readings):
        if not reading.strip():
            continue
        expression = _expression(reading)
        if phrase.startswith(" "):  # a space typed at either end stands for a word's edge
            expression = f"(?<!{_ALPHANUMERIC}){expression}"
        if phrase.endswith(" "):
            expression += f"(?!{_ALPHANUMERIC})"
        expressions.append(expression)
    if secret:
        expressions += filter(None, map(_spread_expression, dict.fromkeys(readings)))
    return expressions


@lru_cache(maxsize=4096)
def _finder(phrase: str, widely: bool, secret: bool = False) -> re.Pattern[str] | None:
    """Compiles the search for a phrase. Returns None if a plain substring search will do."""
    if _is_typography(phrase):
        return None
    return re.compile("|".join(_expressions(phrase, widely=widely, secret=secret)))


def _found_widely(text: str, phrase: str, *, secret: bool) -> bool:
    finder = _finder(phrase, True, secret)
    if finder is None:
        return _has_literally(text, phrase.strip())
    return any(map(finder.search, _readings(text, True)))


def holds(text: str, phrase: str) -> bool:
    """Whether `phrase` is anywhere in `text`, even inside a word or behind JSON's or a URL's escapes."""
    return _found_widely(text, phrase, secret=False)


def reveals(text: str, secret: str) -> bool:
    """Like `holds`, but also finds the secret with other separators between its digits or words."""
    return _found_widely(text, secret, secret=True)


def _found_narrowly(text: str, phrase: str, ends_well: Callable[[str, int, int], bool]) -> bool:
    finder = _finder(phrase, False)
    if finder is None:
        return _has_literally(text, phrase.strip())
    for reading in _readings(text, False):
        match = finder.search(reading)
        while match:
            if word_boundaries.starts_at_edge(reading, match.start()) and ends_well(reading, *match.span()):
                return True
            match = finder.search(reading, match.start() + 1)
    return False


def includes(text: str, phrase: str) -> bool:
    """Whether `phrase` starts at a word's edge in `text`, with its numbers whole. It may be a word's stem."""
    return _found_narrowly(text, phrase, word_boundaries.ends_a_number)


def cites(text: str, name: str) -> bool:
    """Whether this very id is in `text`, and not just a longer one."""
    return _found_narrowly(text, name, lambda reading, start, end: word_boundaries.ends_an_id(reading, end))


def _in_original(text: str, way: Rewrites, spans: Sequence[Span], *, lowered: bool) -> list[Span]:
    if not spans:
        return []
    sources = origins(text, way)
    if lowered:  # ß becomes two letters
        by_letter = []
        for character, source in zip(rewritten(text, way), sources, strict=True):
            by_letter += [source] * len(_lowered(character))
        sources = by_letter
    return [(sources[start][0], sources[end - 1][1]) for start, end in spans]


def regex_places(pattern: str, text: str) -> Iterator[Span]:
    """Yields the spans of `text` where a regex matches, as written or once normalized. Raises `TimeoutError`."""
    yield from patterns.spans(pattern, text)
    searched = {text}
    for way in [PLAIN, *_ways_to_read(text, widely=True)]:
        reading = rewritten(text, way)
        for each in (reading, reading.replace("\n", " ")):
            if each not in searched:
                searched.add(each)
                yield from _in_original(text, way, patterns.spans(pattern, each), lowered=False)


def _letters(reading: str) -> str:
    return re.sub(r"[\W_]+", "", reading)


@lru_cache(maxsize=4096)
def _whole_finder(value: str) -> re.Pattern[str]:
    """Compiles a search for a value that is not inside a longer Latin word or number."""
    expressions = _expressions(value.strip(), widely=True, secret=True)
    return re.compile(f"(?<![a-z0-9])(?:{'|'.join(expressions)})(?![a-z0-9])")


class Secrets:
    """Finds whole occurrences of many secret values in a text, with the same leniency as `reveals`."""

    def __init__(self, values: Iterable[str]) -> None:
        # A value's letters and digits are far quicker to look for than the value, and are there whenever it is.
        self._by_letters: dict[str, list[str]] = {}
        for value in values:
            for letters in set(map(_letters, _readings(value, True))):
                self._by_letters.setdefault(letters, []).append(value)

    def _spans(self, reading: str) -> Iterator[Span]:
        for letters in filter(_letters(reading).__contains__, self._by_letters):
            for value in self._by_letters[letters]:
                for match in _whole_finder(value).finditer(reading):
                    yield match.span()

    def places(self, text: str) -> Iterator[Span]:
        """Yields the span of each occurrence. Spans may overlap."""
        searched = set()
        for way in _ways_to_read(text, widely=True):
            reading = _lowered(rewritten(text, way))
            if reading not in searched:
                searched.add(reading)
                yield from _in_original(text, way, list(self._spans(reading)), lowered=True)
