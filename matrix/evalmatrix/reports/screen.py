"""Lines for a terminal: inert, at most 100 columns wide, and coloured only on request."""

import re
import unicodedata
from collections.abc import Collection, Iterator

from evalmatrix.base.text import printable

WIDTH = 100
STYLES = {
    "bold": "1",
    "dim": "2",
    "pass": "1;32",
    "fail": "1;31",
    "error": "1;33",
    "undecided": "1;33",
    "differs": "36",
}
_WORDS = re.compile(r"\S*`evalmatrix [^`]*`\S*|\S+")


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def columns(text: str) -> int:
    """How wide a terminal draws `text`."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(character) else 2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in text
    )


def _pieces(word: str, width: int) -> Iterator[str]:
    start = used = 0
    for index, character in enumerate(word):
        if (used := used + columns(character)) > width:
            yield word[start:index]
            start, used = index, columns(character)
    yield word[start:]


def wrap(text: str, width: int, names: Collection[str] = ()) -> list[str]:
    """`text` in lines of `width` columns. A command in backticks stays whole, and so does each of `names`."""
    text = one_line(text)
    if columns(text) <= width:
        return [text]
    kept = [shown for name in names if (shown := one_line(name)) in text]
    for name in kept:
        text = text.replace(name, name.replace(" ", "\0"))  # no NUL is left in printable text
    lines = [""]
    for spaced in _WORDS.findall(text):
        word = spaced.replace("\0", " ")
        whole = columns(word) <= width or "`evalmatrix " in word or any(name in word for name in kept)
        for piece in [word] if whole else _pieces(word, width):
            if lines[-1] and columns(lines[-1]) + 1 + columns(piece) > width:
                lines.append(piece)
            else:
                lines[-1] += f" {piece}" if lines[-1] else piece
    return lines


class Screen:
    def __init__(self, *, color: bool, names: Collection[str] = ()) -> None:
        self._color = color
        self._names = [name for name in names if " " in name or len(name) > WIDTH // 3]  # no other can be broken
        self._lines: list[str] = []

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{STYLES[style]}m{text}\x1b[0m" if self._color and style in STYLES and text else text

    def line(self, ready: str) -> None:
        """A line that is already inert, and is never wrapped."""
        self._lines.append(ready.rstrip())

    def say(self, text: str, lead: str = "", *, style: str = "", lead_style: str = "") -> None:
        """A paragraph whose first line starts with `lead`, and whose others hang below it."""
        for number, line in enumerate(wrap(text, WIDTH - len(lead), self._names)):
            margin = " " * len(lead) if number else self.paint(lead, lead_style)
            self.line(margin + self.paint(line, style))

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def text(self) -> str:
        return "\n".join(self._lines)
