"""Runs over time, in a terminal."""

from collections.abc import Sequence

from evalmatrix.reports.figures import amount, duration, money, percent
from evalmatrix.reports.screen import Screen, table_lines
from evalmatrix.reports.wording import SIMULATED
from evalmatrix.summary.history import Point

COLUMNS = ("run", "pass", "not done", "unsafe", "blocked", "errors", "p50", "p95", "cost/trial")


def _cells(point: Point) -> list[str]:
    metrics = point.metrics
    return [
        point.run,
        *map(percent, (metrics.pass_rate, point.not_completed)),
        *map(amount, (metrics.violations, metrics.blocked, metrics.errors)),
        *map(duration, (metrics.latency_p50, metrics.latency_p95)),
        money(metrics.cost_per_trial),
    ]


def render(points: Sequence[Point], *, color: bool) -> str:
    targets = dict.fromkeys(point.target for point in points)
    screen = Screen(color=color, names=targets)
    header, *lines = table_lines([COLUMNS, *map(_cells, points)])
    for target in targets:
        own = [(point, line) for point, line in zip(points, lines, strict=True) if point.target == target]
        screen.say(target + " (simulated)" * any(point.simulated for point, _ in own), style="bold")
        screen.line(screen.paint(header, "dim"))
        for point, line in own:
            screen.line(line)
            changed = [f"changed: {', '.join(point.changed)}"] if point.changed else []
            if remarks := [*changed, *point.remarks]:
                screen.say("; ".join(remarks), "  ^ ", style="differs" if changed else "dim")
        screen.gap()
    screen.say('"not done" is the share of trials with a status other than completed.', style="dim")
    if any(point.simulated for point in points):
        screen.say(f"{SIMULATED}.", style="dim")
    return screen.text()
