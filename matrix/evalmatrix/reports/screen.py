"""Lays out lines for a terminal: escaped, wrapped at 100 columns, and coloured only on request."""

import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.style import Style
from rich.table import Column, Table
from rich.text import Text

from evalmatrix.base.text import printable

WIDTH = 100
STYLES = {
    "bold": "bold",
    "dim": "dim",
    "pass": "bold green",
    "fail": "bold red",
    "unsafe": "bold red",
    "error": "bold yellow",
    "undecided": "bold yellow",
    "differs": "cyan",
    "-": "red",
    "+": "green",
}
_WORDS = re.compile(r"\S*`evalmatrix [^`]*`\S*|\S+")
_KEPT_SPACE = "\0"  # a placeholder for a non-breaking space; printable text holds no NUL
_UNBOUNDED = 100_000  # columns, so that no table is squeezed


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def styled(text: str, style: str = "") -> Text:
    """A cell of a table."""
    return Text(one_line(text), STYLES.get(style, ""))


def table_lines(
    rows: Sequence[Sequence[str | Text]], *, labels: int = 1, gap: int = 2, color: bool = False
) -> list[str]:
    """Renders a table whose first `labels` columns are text and the rest figures. Empty columns are left out."""
    filled = [place for place, column in enumerate(zip(*rows, strict=True)) if any(column)]
    heads = [Column(justify="left" if place < labels else "right", no_wrap=True) for place in filled]
    table = Table(*heads, box=None, show_header=False, padding=(0, 0, 0, gap), pad_edge=False)
    for row in rows:
        cells = [row[place] for place in filled]
        table.add_row(*(styled(cell) if isinstance(cell, str) else cell for cell in cells))
    drawn = io.StringIO()
    colors: Literal["standard"] | None = "standard" if color else None
    Console(file=drawn, width=_UNBOUNDED, color_system=colors, legacy_windows=False, force_jupyter=False).print(table)
    return drawn.getvalue().split("\n")[:-1]


def wrap(text: str, width: int, names: Collection[str] = ()) -> list[str]:
    """`text` in lines of `width` columns. A command in backticks stays whole, and so does each of `names`."""
    text = one_line(text)
    if cell_len(text) <= width:
        return [text]
    lines: list[str] = []
    for word in _words(text, width, names):
        if lines and cell_len(lines[-1]) + 1 + cell_len(word) <= width:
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
        if cell_len(word) <= width or "`evalmatrix " in word or any(name in word for name in kept):
            yield word
        else:
            yield from chop_cells(word, width)


class _Part(NamedTuple):
    """Lines that are shown or dropped together."""

    rank: int
    start: int


_NEEDED = _Part(0, 0)


class Screen:
    """Collects lines of output, some of which are shown only if there is room."""

    def __init__(self, *, color: bool, names: Collection[str] = ()) -> None:
        self.color = color
        # only a name that is long or has a space could be broken across lines
        self._names = [name for name in names if " " in name or len(name) > WIDTH // 3]
        self._lines: list[tuple[str, _Part]] = []
        self._part = _NEEDED

    def paint(self, text: str, style: str) -> str:
        if self.color and style in STYLES:
            return Style.parse(STYLES[style]).render(text)
        return text

    def line(self, ready: str) -> None:
        """Adds a line that is already escaped, and is never wrapped."""
        self._lines.append((ready.rstrip(), self._part))

    def say(self, text: str, lead: str = "", *, style: str = "", lead_style: str = "", most: int | None = None) -> None:
        """Adds a paragraph of at most `most` lines, with `lead` in front and a hanging indent."""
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
        self.line("")

    @contextmanager
    def if_room(self, rank: int) -> Iterator[None]:
        """Groups the lines added inside it, to be shown only if there is room. Lower ranks, from 1, get room first."""
        self._part = _Part(rank, len(self._lines))
        yield
        self._part = _NEEDED

    @property
    def needed(self) -> int:
        """Returns the number of lines that are always shown."""
        return len(self._only({_NEEDED}))

    def text(self, most: int | None = None) -> str:
        """Renders at most `most` lines, unless the required lines alone are more."""
        heights = Counter(part for _, part in self._lines if part != _NEEDED)
        room = heights.total() if most is None else most - self.needed
        kept = {_NEEDED}
        for part in sorted(heights):
            room -= heights[part]
            if room < 0:
                break
            kept.add(part)
        return "\n".join(self._only(kept))

    def _only(self, parts: Collection[_Part]) -> list[str]:
        """Returns the lines of these parts, without repeated blank lines."""
        lines: list[str] = []
        for line, part in self._lines:
            if part in parts and (line or (lines and lines[-1])):
                lines.append(line)
        return lines
