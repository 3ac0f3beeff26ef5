"""`evalmatrix export`."""

import sys

import click

from evalmatrix.cli.output import note


@click.command()
@click.argument("run_name", metavar="[RUN]", default="latest")
@click.option("--format", "form", type=click.Choice(["jsonl", "csv"]), default="jsonl", show_default=True)
@click.option("-t", "--target", "targets", multiple=True, metavar="TARGET", help="Only this target; repeatable.")
@click.option("--case", "cases", multiple=True, metavar="ID", help="Only this case; repeatable.")
def export(run_name: str, form: str, targets: tuple[str, ...], cases: tuple[str, ...]) -> None:
    """Write a run's trials to standard output.

    JSON Lines hold the transcripts; CSV leaves them out and opens in a spreadsheet.
    """
    from evalmatrix.reports.export import csv_lines, json_lines
    from evalmatrix.run.project import Project

    run = Project.around().store.open(run_name)
    manifest = run.manifest
    manifest.require("target", targets)
    manifest.require("case", cases)
    trials = (
        trial
        for target in dict.fromkeys(targets or manifest.targets)
        for case in dict.fromkeys(cases or [None])
        for trial in run.trials(target, case)
    )
    written = sum(map(sys.stdout.buffer.write, (csv_lines if form == "csv" else json_lines)(trials, manifest)))
    sys.stdout.buffer.flush()
    if not written:
        note(f"Run {manifest.id} has no finished trial{' of this selection' if targets or cases else ''} to export.")
