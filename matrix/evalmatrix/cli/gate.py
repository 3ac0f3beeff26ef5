"""What every command that ends in a verdict shares: its options, its reports and its exit code."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

import click

from evalmatrix.cli.output import EXIT_CODES, use_color
from evalmatrix.errors import InputError, refuse_empty

if TYPE_CHECKING:
    from evalmatrix.api.result import Result

F = TypeVar("F", bound=Callable[..., Any])

REPORTS = {
    "json": "Write the summary as JSON.",
    "junit": "Write JUnit XML.",
    "markdown": "Write Markdown, for a pull request or a job summary.",
    "html": "Write the report as one self-contained page.",
}


class ReportOptions(NamedTuple):
    files: dict[str, Path]  # by format
    verbose: bool
    baseline: str | None  # as it was given, for the commands that a report offers


def gate_options(command: F) -> F:
    against = "Judge the other targets against this one, from the same run or the baseline."
    options = [
        click.option("--baseline", metavar="FILE", help="Use this in place of results/baseline.json."),
        click.option("--against", metavar="TARGET", help=against),
        click.option("-v", "--verbose", is_flag=True, help="Print every table, reason and note, not one screen."),
    ]
    for name, purpose in REPORTS.items():
        options.append(click.option(f"--{name}", metavar="FILE", type=click.Path(dir_okay=False), help=purpose))
    for option in reversed(options):
        command = option(command)
    return command


def take_reports(options: dict[str, Any]) -> ReportOptions:
    """Removes the report options from `options` and returns them, after checking that their files can be written."""
    refuse_empty(options)
    files = {}
    uses = {Path(options["baseline"] or "results/baseline.json").resolve(): "the baseline"}
    for name in REPORTS:
        given = options.pop(name)
        if given is None:
            continue
        option, path = f"--{name}", Path(given)
        if path.resolve() in uses:
            raise InputError(f"{option} {path}: that file is also {uses[path.resolve()]}; choose another")
        uses[path.resolve()] = option
        _prepare(option, path)
        files[name] = path
    return ReportOptions(files, options.pop("verbose"), options["baseline"])


def _prepare(option: str, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{option} {path}: its folder cannot be made: {error.strerror}") from None
    written = path if path.exists() else path.parent
    if path.is_dir() or not os.access(written, os.W_OK):
        raise InputError(f"{option} {path}: cannot be written; choose another file")


def conclude(result: "Result", reports: ReportOptions) -> NoReturn:
    from evalmatrix.reports import terminal
    from evalmatrix.reports.files import write_reports

    summary = result.summary
    try:
        write_reports(summary, result.run, result.project.store, reports.files, reports.baseline)
    finally:
        click.echo(terminal.render(summary, color=use_color(), verbose=reports.verbose, baseline=reports.baseline))
    raise click.exceptions.Exit(EXIT_CODES[result.verdict])
