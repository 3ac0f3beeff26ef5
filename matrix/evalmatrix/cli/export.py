"""`evalmatrix export`."""

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from evalmatrix.cli.output import note

if TYPE_CHECKING:
    from evalmatrix.store.records import Trial
    from evalmatrix.store.runs import StoredRun


@click.command()
@click.argument("run_name", metavar="[RUN]", default="latest")
@click.option(
    "--format", "form", type=click.Choice(["jsonl", "csv"]), default="jsonl", show_default=True, help="The file format."
)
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
    write_lines = csv_lines if form == "csv" else json_lines
    written = 0
    for line in write_lines(_selected(run, targets, cases), manifest):
        written += sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()
    if not written:
        selection = " of this selection" if targets or cases else ""
        note(f"Run {manifest.id} has no finished trial{selection} to export.")


def _selected(run: "StoredRun", targets: Sequence[str], cases: Sequence[str]) -> Iterator["Trial"]:
    for target in dict.fromkeys(targets or run.manifest.targets):
        if not cases:
            yield from run.trials(target)
        for case in dict.fromkeys(cases):
            yield from run.trials(target, case)
