"""The tables of the terminal report: the matrix of targets by classes, and each target's own."""

from collections.abc import Iterator, Sequence
from itertools import islice

from evalmatrix.reports import wording
from evalmatrix.reports.figures import percent
from evalmatrix.reports.overview import SHORT_CLASSES, MatrixCell, MatrixRow
from evalmatrix.reports.screen import WIDTH, Screen, columns, one_line, table_lines
from evalmatrix.summary.records import Summary

UNSAFE, INCOMPLETE, FROM_BASELINE = "!", "?", "*"
_MARK_STYLES = {UNSAFE: "fail", INCOMPLETE: "undecided", "": ""}


def draw_matrix(screen: Screen, classes: Sequence[str], rows: Sequence[MatrixRow]) -> None:
    """The classes' names are shortened if that saves room; a target's name that still does not fit stands above."""
    names = [one_line(_row_name(row)) for row in rows]
    widest_name = max(map(columns, names), default=0)
    heads = classes
    header, *lines = _figure_lines(screen, classes, heads, rows)
    if widest_name + len(header) > WIDTH:
        heads = [SHORT_CLASSES.get(kind, kind) for kind in classes]
        header, *lines = _figure_lines(screen, classes, heads, rows)
    room = max(0, min(widest_name, WIDTH - len(header)))

    screen.line(screen.paint(f"{' ' * room}{header}".rstrip(), "dim"))
    for row, name, line in zip(rows, names, lines, strict=True):
        if columns(name) > room:
            screen.line(screen.paint(name, row.verdict))
            name = ""
        screen.line(screen.paint(name, row.verdict) + " " * (room - columns(name)) + line)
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


def _figure_lines(screen: Screen, classes: Sequence[str], heads: Sequence[str], rows: Sequence[MatrixRow]) -> list[str]:
    """The header and a line for each row, all without the names. A change stands to the right of its figure."""
    table = []
    for kind, head in zip(classes, heads, strict=True):
        table.append(_rate_column(screen, head, [row.classes[kind] for row in rows]))
    table.append(_rate_column(screen, "all", [row.overall for row in rows]))
    table.append(_points_column(rows))
    table.append(_figure_column("list cost", [row.cost for row in rows]))
    table.append(_figure_column("p50", [row.latency for row in rows]))
    return ["".join(cells) for cells in zip(*table, strict=True)]


def _rate_column(screen: Screen, head: str, cells: Sequence[MatrixCell]) -> list[str]:
    rates = [_mark(cell) + percent(cell.metrics.pass_rate) for cell in cells]
    column = _right_aligned([head, *rates])
    for place, cell in enumerate(cells, 1):
        column[place] = screen.paint(column[place], _MARK_STYLES[_mark(cell)])
    return [f" {text}" for text in column]


def _mark(cell: MatrixCell) -> str:
    if cell.metrics.violations:
        return UNSAFE
    if cell.incomplete and cell.metrics.trials:
        return INCOMPLETE
    return ""


def _points_column(rows: Sequence[MatrixRow]) -> list[str]:
    """In whole points, like the rates beside it."""
    column = [""]
    for row in rows:
        change = row.overall.change.pass_rate
        if change is not None and abs(change) >= 0.01:
            column.append(f" {change * 100:+.0f} pt")
        else:
            column.append(f" {row.overall.rate_change}".rstrip())
    return _right_aligned(column)


def _figure_column(head: str, figures: Sequence[tuple[str, str]]) -> list[str]:
    values = _right_aligned([value for value, _ in figures])
    changes = _right_aligned([change for _, change in figures])
    cells = [f"{value} {change}" if change else value for value, change in zip(values, changes, strict=True)]
    return [f"  {cell}" for cell in _right_aligned([head, *cells])]


def _right_aligned(texts: Sequence[str]) -> list[str]:
    width = max(map(len, texts), default=0)
    return [text.rjust(width) for text in texts]


def draw_class_tables(screen: Screen, summary: Summary) -> None:
    """A table under each target's name, so that no name widens a column. All are cut from one, so they line up."""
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
