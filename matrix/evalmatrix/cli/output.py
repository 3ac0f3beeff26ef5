"""Results go to standard output, and all else to standard error."""

import os
import sys

import click

from evalmatrix.base.text import printable

EXIT_CODES = {"pass": 0, "fail": 1, "undecided": 3}


def say(line: str) -> None:
    """A line of the result, which may hold a user's or a model's text."""
    click.echo(printable(line))


def note(line: str) -> None:
    click.echo(printable(line), err=True)


def use_color() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
