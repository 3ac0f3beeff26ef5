"""What every command that ends in a verdict shares: its options, its reports and its exit code."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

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


def gate_options(command: F) -> F:
    for name, purpose in reversed(REPORTS.items()):
        command = click.option(f"--{name}", metavar="FILE", type=click.Path(dir_okay=False), help=purpose)(command)
    against = "Judge the other targets against this one, from the same run or the baseline."
    command = click.option("--against", metavar="TARGET", help=against)(command)
    return click.option("--baseline", metavar="FILE", help="Use this in place of results/baseline.json.")(command)


def take_reports(options: dict[str, Any]) -> dict[str, Path]:
    """Take the report files out of `options`, having made sure that they can be written."""
    refuse_empty(options)
    paths = {name: Path(path) for name in REPORTS if (path := options.pop(name)) is not None}
    taken = {Path(options["baseline"] or "results/baseline.json").resolve(): "the baseline"}
    for name, path in paths.items():
        if (other := taken.setdefault(path.resolve(), f"--{name}")) != f"--{name}":
            raise InputError(f"--{name} {path}: that file is also {other}; choose another")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"--{name} {path}: its folder cannot be made: {error.strerror}") from None
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"--{name} {path}: cannot be written; choose another file")
    return paths


def conclude(result: "Result", reports: dict[str, Path]) -> NoReturn:
    from evalmatrix.reports import terminal

    try:
        if reports:
            result.write(**reports)
    finally:
        click.echo(terminal.render(result.summary, color=use_color()))
    raise click.exceptions.Exit(EXIT_CODES[result.verdict])
