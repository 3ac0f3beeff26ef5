"""`evalmatrix history` and `evalmatrix prune`."""

import re
from datetime import timedelta
from typing import TYPE_CHECKING

import click

from evalmatrix.base.text import plural
from evalmatrix.cli.output import note, say, use_color
from evalmatrix.errors import InputError

if TYPE_CHECKING:
    from evalmatrix.run.project import Project

HOURS = {"h": 1, "d": 24, "": 24, "w": 24 * 7}


@click.command()
@click.option("-t", "--target", "targets", multiple=True, metavar="TARGET", help="Only this target; repeatable.")
@click.option("--last", type=click.IntRange(min=1), default=20, show_default=True, metavar="N", help="How many runs.")
@click.option("--json", "as_json", is_flag=True, help="Write JSON in place of the tables.")
def history(targets: tuple[str, ...], last: int, as_json: bool) -> None:
    """List runs over time, with what changed between them."""
    from evalmatrix.base.jsonvalue import encode
    from evalmatrix.reports.history import render
    from evalmatrix.run.project import Project
    from evalmatrix.summary.history import history as read_history

    points, unreadable = read_history(Project.around().store, last, targets)
    for problem in unreadable:
        note(f"Left out: {problem}")
    found = {point.target for point in points}
    absent = [name for name in targets if name not in found]
    if absent:
        problems = (f'no run in this list has the target "{name}"; leave out -t to see them all' for name in absent)
        raise InputError(*problems)
    if as_json:
        click.echo(encode(points))
    elif points:
        click.echo(render(points, color=use_color()))
    else:
        note("There is no run to list; make one with `evalmatrix run`.")


def _age(context: click.Context, option: click.Parameter, value: str | None) -> timedelta | None:
    if value is None:
        return None
    match = re.fullmatch(r"(\d{1,6})([hdw]?)", value.strip().lower())
    if not match:
        raise click.BadParameter(f"{value!r} is not an age; write it like 12h, 30d or 8w")
    return timedelta(hours=int(match[1]) * HOURS[match[2]])


@click.command()
@click.option("--keep", type=click.IntRange(min=0), metavar="N", help="Keep the newest N runs.")
@click.option("--older-than", "age", callback=_age, metavar="AGE", help="Remove only runs older than 12h, 30d or 8w.")
@click.option("--baseline", metavar="FILE", help="Keep the runs of this baseline as well.")
@click.option("--include-baseline", is_flag=True, help="Also remove the runs that the baseline came from.")
@click.option("--dry-run", is_flag=True, help="List the runs, and remove none.")
def prune(keep: int | None, age: timedelta | None, baseline: str | None, include_baseline: bool, dry_run: bool) -> None:
    """Remove old runs, by count or by age.

    With both rules, a run goes only if both allow it. A run that is being written always stays.
    """
    from evalmatrix.run.project import Project
    from evalmatrix.store.pruning import expired, remove

    if keep is None and age is None:
        raise InputError("say which runs to remove, with --keep N, --older-than AGE or both")
    project = Project.around()
    needed = set() if include_baseline else _baseline_runs(project, baseline)
    verb = "Would remove" if dry_run else "Removed"
    total = len(project.store.ids())
    removed = 0
    for run_id in expired(project.store, keep, age):
        if run_id in needed:
            say(f"Kept {run_id}: the baseline came from it (--include-baseline removes it)")
            continue
        try:
            if not dry_run:
                remove(project.store, run_id)
        except InputError:
            say(f"Kept {run_id}: it is being written")
            continue
        say(f"{verb} {run_id}")
        removed += 1
    say(f"{verb} {removed:,} of {plural(total, 'run')}.")


def _baseline_runs(project: "Project", other_file: str | None) -> set[str]:
    """The runs that the project's baseline came from, and those of another baseline file."""
    runs: set[str] = set()
    for file in {None, other_file}:
        baseline = project.baseline(file)
        if baseline:
            runs.update(target.run for target in baseline.targets.values())
    return runs
