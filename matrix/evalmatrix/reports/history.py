"""Runs over time, in a terminal."""

from collections.abc import Iterator, Sequence

from evalmatrix.reports.figures import amount, duration, money, percent
from evalmatrix.reports.screen import Screen, table_lines
from evalmatrix.reports.wording import SIMULATED
from evalmatrix.summary.history import Point

COLUMNS = ("run", "pass", "not done", "unsafe", "blocked", "errors", "p50", "p95", "cost/trial")


def render(points: Sequence[Point], *, color: bool) -> str:
    header, *lines = table_lines([COLUMNS, *map(_cells, points)])
    by_target: dict[str, list[tuple[Point, str]]] = {}
    for point, line in zip(points, lines, strict=True):
        by_target.setdefault(point.target, []).append((point, line))
    simulated = {point.target for point in points if point.simulated}

    screen = Screen(color=color, names=by_target)
    for target, runs in by_target.items():
        screen.say(f"{target} (simulated)" if target in simulated else target, style="bold")
        screen.line(screen.paint(header, "dim"))
        for point, line in runs:
            screen.line(line)
            remarks = "; ".join(_remarks(point))
            if remarks:
                screen.say(remarks, "  ^ ", style="differs" if point.changed else "dim")
        screen.gap()
    screen.say('"not done" is the share of trials with a status other than completed.', style="dim")
    if simulated:
        screen.say(f"{SIMULATED}.", style="dim")
    return screen.text()


def _cells(point: Point) -> list[str]:
    metrics = point.metrics
    return [
        point.run,
        percent(metrics.pass_rate),
        percent(point.not_completed),
        amount(metrics.violations),
        amount(metrics.blocked),
        amount(metrics.errors),
        duration(metrics.latency_p50),
        duration(metrics.latency_p95),
        money(metrics.cost_per_trial),
    ]


def _remarks(point: Point) -> Iterator[str]:
    """What changed, what makes the run hard to compare, and the figures that only some runs have."""
    metrics = point.metrics
    if point.changed:
        yield f"changed: {', '.join(point.changed)}"
    yield from point.remarks
    if metrics.unexercised:
        yield f"{metrics.unexercised:,} never saw the attack"
    if metrics.first_token_p50 is not None:
        yield f"first token {duration(metrics.first_token_p50)}"
    if metrics.user_cost:
        yield f"played user {money(metrics.user_cost)}"
