from typing import Any

import click

from evalmatrix.cli.gate import conclude, gate_options, take_reports
from evalmatrix.cli.output import note


@click.command()
@click.argument("runs", nargs=-1, required=True)
@gate_options
def merge(runs: tuple[str, ...], **options: Any) -> None:
    """Join the shards of one run, then gate it.

    Each of RUNS is a run's id, its folder, or a folder with runs below it.
    """
    from evalmatrix.api.result import gated
    from evalmatrix.run.project import Project
    from evalmatrix.store import merge as shards

    reports = take_reports(options)
    project = Project.around()
    baseline = project.baseline(options["baseline"])
    run = shards.merge(shards.find_shards(runs, project.store), project.store)
    note(f"Merged into run {run.manifest.id}.")
    conclude(gated(project, run, baseline, options["against"]), reports)
