"""What a run of the twins would cost. Nothing is sent."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from evalmatrix.providers.config import resolve_targets
from evalmatrix.run.estimate import estimate
from evalmatrix.run.plan import make_plan
from evalmatrix.run.project import Project
from evalmatrix.store.records import Selection
from evalmatrix.suites.case import Case

EXAMPLE_TARGET = "openai:gpt-4.1-mini"


def priced_targets(project: Project, named: Sequence[str]) -> list[str]:
    """Those that are named, else the project's, else a real model by way of example. Raises `InputError`."""
    names = list(named or project.settings.targets or [EXAMPLE_TARGET])
    resolve_targets(names, project.root)
    return names


def cost_lines(project: Project, paths: Sequence[Path], twins: Sequence[Case], targets: Sequence[str]) -> Iterator[str]:
    selection = Selection(paths=tuple(map(str, paths)))
    plan = make_plan(twins, selection, {"targets": targets, "trials": project.settings.trials}, project.root)
    for name, (low, high) in estimate(plan, plan.manifest.trials, {}).items():
        cost = "at an unknown cost"
        if low.cost is not None and high.cost is not None:
            cost = f"${low.cost:,.2f} to ${high.cost:,.2f}"
        if plan.targets[name].simulated:
            cost += " (simulated, so nominal)"
        yield f"A run of the twins on {name}: {low.trials:,} trials, {low.calls:,} model calls or more, {cost}."
