"""Lines for a terminal: inert, at most 100 columns wide, and coloured only on request."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence

from tabulate import tabulate

from evalmatrix.base.text import printable

WIDTH = 100
STYLES = {
    "bold": "1",
    "dim": "2",
    "pass": "1;32",
    "fail": "1;31",
    "unsafe": "1;31",
    "error": "1;33",
    "undecided": "1;33",
    "differs": "36",
}
_WORDS = re.compile(r"\S*`evalmatrix [^`]*`\S*|\S+")
_KEPT_SPACE = "\0"  # stands for a space at which no line may break; printable text holds no NUL


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def columns(text: str) -> int:
    """How wide a terminal draws `text`."""
    if text.isascii():
        return len(text)
    return sum(map(_character_columns, text))


def _character_columns(character: str) -> int:
    if unicodedata.combining(character):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """A line for each row: a label on the left, then figures. Text that looks like a number stays as it is."""
    aligned = ["left"] + ["right"] * (len(rows[0]) - 1)
    inert = [list(map(one_line, row)) for row in rows]
    return tabulate(inert, tablefmt="plain", disable_numparse=True, colalign=aligned).splitlines()


def wrap(text: str, width: int, names: Collection[str] = ()) -> list[str]:
    """`text` in lines of `width` columns. A command in backticks stays whole, and so does each of `names`."""
    text = one_line(text)
    if columns(text) <= width:
        return [text]
    lines: list[str] = []
    for word in _words(text, width, names):
        if lines and columns(lines[-1]) + 1 + columns(word) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines or [""]


def _words(text: str, width: int, names: Collection[str]) -> Iterator[str]:
    """The parts of `text` between which a line may break."""
    kept = [name for name in map(one_line, names) if name in text]
    for name in kept:
        text = text.replace(name, name.replace(" ", _KEPT_SPACE))
    for found in _WORDS.findall(text):
        word = found.replace(_KEPT_SPACE, " ")
        if columns(word) <= width or "`evalmatrix " in word or any(name in word for name in kept):
            yield word
        else:
            yield from _pieces(word, width)


def _pieces(word: str, width: int) -> Iterator[str]:
    start = used = 0
    for index, character in enumerate(word):
        used += columns(character)
        if used > width:
            yield word[start:index]
            start, used = index, columns(character)
    yield word[start:]


class Screen:
    def __init__(self, *, color: bool, names: Collection[str] = ()) -> None:
        self._color = color
        self._names = [name for name in names if " " in name or len(name) > WIDTH // 3]  # no other can be broken
        self._lines: list[str] = []

    @property
    def height(self) -> int:
        return len(self._lines)

    def paint(self, text: str, style: str) -> str:
        if self._color and style in STYLES and text:
            return f"\x1b[{STYLES[style]}m{text}\x1b[0m"
        return text

    def line(self, ready: str) -> None:
        """A line that is already inert, and is never wrapped."""
        self._lines.append(ready.rstrip())

    def say(self, text: str, lead: str = "", *, style: str = "", lead_style: str = "", most: int | None = None) -> None:
        """A paragraph whose first line starts with `lead`, and whose others hang below it; at `most` so many."""
        width = WIDTH - len(lead)
        lines = wrap(text, width, self._names)
        if most is not None and len(lines) > most:
            lines = wrap(text, width - 2, self._names)[:most]
            lines[-1] += " …"
        margin = self.paint(lead, lead_style)
        for line in lines:
            self.line(margin + self.paint(line, style))
            margin = " " * len(lead)

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def text(self) -> str:
        return "\n".join(self._lines)
