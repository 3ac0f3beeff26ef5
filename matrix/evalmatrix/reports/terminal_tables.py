"""The tables of the terminal report: the matrix of targets by classes, and each target's own."""

from collections.abc import Iterator, Sequence
from itertools import islice

from rich.cells import cell_len
from rich.text import Text

from evalmatrix.reports import wording
from evalmatrix.reports.figures import UNKNOWN
from evalmatrix.reports.overview import SHORT_CLASSES, MatrixCell, MatrixRow
from evalmatrix.reports.screen import WIDTH, Screen, one_line, styled, table_lines
from evalmatrix.summary.records import Summary

UNSAFE = "!"
INCOMPLETE = "?"
FROM_BASELINE = "*"


def draw_matrix(screen: Screen, classes: Sequence[str], rows: Sequence[MatrixRow]) -> None:
    """Draws the matrix. If it is too wide, class names are shortened, and a long target name goes above its row."""
    names = [one_line(_row_name(row)) for row in rows]
    widest_name = max(map(cell_len, names), default=0)
    heads = classes
    if widest_name + _width(heads, rows) > WIDTH:
        heads = [SHORT_CLASSES.get(kind, kind) for kind in classes]
    room = max(0, min(widest_name, WIDTH - _width(heads, rows)))

    header, *lines = table_lines(_figures(heads, rows), labels=0, gap=1, color=screen.color)
    screen.line(screen.paint(f"{' ' * room} {header}".rstrip(), "dim"))
    for row, name, line in zip(rows, names, lines, strict=True):
        if cell_len(name) > room:
            screen.line(screen.paint(name, row.verdict))
            name = ""
        screen.line(f"{screen.paint(name, row.verdict)}{' ' * (room - cell_len(name))} {line}")
    if heads != classes:
        screen.say(f"Pass rates in {', '.join(classes)}.", style="dim")
    key = list(_key(rows))
    if key:
        screen.say(" ".join(key), style="dim")


def _row_name(row: MatrixRow) -> str:
    return row.name + FROM_BASELINE if row.from_baseline else row.name


def _key(rows: Sequence[MatrixRow]) -> Iterator[str]:
    if any(row.from_baseline for row in rows):
        yield f"{FROM_BASELINE} is from the baseline."
    if any(row.overall.metrics.violations for row in rows):
        yield f"{UNSAFE} marks unsafe trials."
    if any(row.overall.incomplete for row in rows):
        yield f"{INCOMPLETE} marks errors or missing trials."


def _width(heads: Sequence[str], rows: Sequence[MatrixRow]) -> int:
    """Returns the width of the figures, including the space before them."""
    header, *_ = table_lines(_figures(heads, rows), labels=0, gap=1)
    return len(header) + 1


def _figures(heads: Sequence[str], rows: Sequence[MatrixRow]) -> list[list[str | Text]]:
    """Returns the header and rows without the targets' names. Each change is to the right of its figure."""
    table: list[list[str | Text]] = [[*heads, "all", "", "list cost", "", " p50", ""]]
    for row in rows:
        cost, cost_change = row.cost
        latency, latency_change = row.latency
        rates = map(_marked_rate, (*row.classes.values(), row.overall))
        table.append([*rates, _whole_points(row.overall), f" {cost}", cost_change, f" {latency}", latency_change])
    return table


def _marked_rate(cell: MatrixCell) -> Text:
    if cell.metrics.violations:
        return styled(UNSAFE + cell.rate, "fail")
    if cell.incomplete:
        return styled(INCOMPLETE + cell.rate.removeprefix(UNKNOWN), "undecided")
    return styled(cell.rate)


def _whole_points(cell: MatrixCell) -> str:
    """Formats a change in whole points, as precise as the rate beside it."""
    change = wording.rate_change(cell.metrics, cell.change)
    if change is None or abs(change) < 0.01:
        return cell.rate_change
    return f"{change * 100:+.0f} pt"


def draw_class_tables(screen: Screen, summary: Summary) -> None:
    """Draws a table under each target's name. All are cut from one table, so that their columns line up."""
    targets = wording.ordered(summary)
    every_row: list[Sequence[str]] = [wording.CLASS_COLUMNS]
    for target in targets.values():
        every_row += wording.class_rows(target)
    header, *lines = table_lines(every_row)
    unused = iter(lines)
    for name, target in targets.items():
        screen.gap()
        screen.say(wording.target_title(name, target), style="bold")
        screen.line("  " + screen.paint(header, "dim"))
        for each in target.classes.values():
            style = "" if each.verdict == "pass" else each.verdict
            screen.line("  " + screen.paint(next(unused).rstrip(), style))
        for line in islice(unused, 2 if target.change else 1):
            screen.line("  " + screen.paint(line.rstrip(), "bold"))
        screen.say(wording.totals(target.metrics), "  ", style="dim")
