"""`evalmatrix show`."""

import click

from evalmatrix.cli.output import use_color
from evalmatrix.errors import InputError

MOST_CHARACTERS = 600


@click.command()
@click.argument("case")
@click.option("--run", "run_name", default="latest", show_default=True, metavar="RUN", help="The run to look in.")
@click.option("-t", "--target", "targets", multiple=True, metavar="TARGET", help="This target; twice to align two.")
@click.option("--trial", type=click.IntRange(min=1), metavar="N", help="This trial, in place of a failing one.")
@click.option("--baseline", metavar="FILE", help="Use this in place of results/baseline.json.")
@click.option("--against", metavar="TARGET", help="Align with this target, in place of the run's own --against.")
@click.option("--alone", is_flag=True, help="Show one trace, with nothing beside it.")
@click.option("--full", is_flag=True, help="Show long texts whole, and the tools' definitions.")
def show(
    case: str,
    run_name: str,
    targets: tuple[str, ...],
    trial: int | None,
    baseline: str | None,
    against: str | None,
    alone: bool,
    full: bool,
) -> None:
    """Show a trace of CASE, or two aligned.

    By default: a failing trial of the target that did worst, beside a passing trial of what it was compared with.
    """
    from evalmatrix.reports.show import View, render
    from evalmatrix.reports.trial_lookup import summary_of_case
    from evalmatrix.run.project import Project

    if alone and len(targets) > 1:
        raise InputError("show takes one -t with --alone")
    if len(targets) > 2:
        raise InputError("show aligns two traces; give -t at most twice")
    project = Project.around()
    run = project.store.open(run_name)
    run.manifest.require("case", [case])
    run.manifest.require("target", targets)

    other_side = against or run.manifest.against
    needs_baseline = not alone and len(targets) < 2
    if other_side:
        needs_baseline = other_side not in run.manifest.targets
    saved = project.baseline(baseline) if needs_baseline else None
    summary = summary_of_case(run, case, saved, project.root, against)
    view = View(case, targets, trial, alone, most=None if full else MOST_CHARACTERS, baseline=baseline)
    click.echo(render(summary, run, project.store, view, color=use_color()))
