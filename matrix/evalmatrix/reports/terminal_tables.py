"""The tables of the terminal report: the matrix of targets by classes, and each target's own."""

from collections.abc import Iterator, Sequence
from itertools import islice

from evalmatrix.reports import wording
from evalmatrix.reports.figures import percent
from evalmatrix.reports.overview import SHORT_CLASSES, MatrixCell, MatrixRow
from evalmatrix.reports.screen import WIDTH, Screen, columns, one_line, table_lines
from evalmatrix.summary.records import Summary

UNSAFE = "!"
INCOMPLETE = "?"
FROM_BASELINE = "*"
_MARK_STYLES = {UNSAFE: "fail", INCOMPLETE: "undecided"}


def draw_matrix(screen: Screen, classes: Sequence[str], rows: Sequence[MatrixRow]) -> None:
    """The classes' names are shortened if that saves room; a target's name that still does not fit stands above."""
    names = [one_line(_row_name(row)) for row in rows]
    widest_name = max(map(columns, names), default=0)
    heads = classes
    header, *lines = _figure_lines(screen, heads, rows)
    if widest_name + len(header) > WIDTH:
        heads = [SHORT_CLASSES.get(kind, kind) for kind in classes]
        header, *lines = _figure_lines(screen, heads, rows)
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


def _figure_lines(screen: Screen, heads: Sequence[str], rows: Sequence[MatrixRow]) -> list[str]:
    """The header and a line for each row, all without the names. A change stands to the right of its figure."""
    table = [[*heads, "all", "", "list cost", "", " p50", ""]]
    for row in rows:
        cost, cost_change = row.cost
        latency, latency_change = row.latency
        rates = map(_marked_rate, (*row.classes.values(), row.overall))
        table.append([*rates, _whole_points(row.overall), f" {cost}", cost_change, f" {latency}", latency_change])

    lines = [""] * len(table)
    for column in zip(*table, strict=True):
        width = max(map(len, column))
        if not width:
            continue
        for place, text in enumerate(column):
            lines[place] += " " + screen.paint(text.rjust(width), _style(text))
    return lines


def _marked_rate(cell: MatrixCell) -> str:
    rate = percent(cell.metrics.pass_rate)
    if cell.metrics.violations:
        return UNSAFE + rate
    if cell.incomplete and cell.metrics.trials:
        return INCOMPLETE + rate
    return rate


def _style(text: str) -> str:
    return _MARK_STYLES.get(text[:1], "")


def _whole_points(cell: MatrixCell) -> str:
    """As precise as the rate beside it."""
    change = cell.change.pass_rate
    if change is None or abs(change) < 0.01:
        return cell.rate_change
    return f"{change * 100:+.0f} pt"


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
