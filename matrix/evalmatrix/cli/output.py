"""Results go to standard output, and all else to standard error."""

import io
import os
import sys

import click

from evalmatrix.base.text import printable

EXIT_CODES = {"pass": 0, "fail": 1, "undecided": 3}

_STDOUT, _STDERR = 1, 2


def say(line: str) -> None:
    """Prints a line of the result, which may hold a user's or a model's text."""
    click.echo(printable(line))


def note(line: str) -> None:
    click.echo(printable(line), err=True)


def use_color() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _point_at_nothing(descriptor: int, flags: int) -> None:
    nothing = os.open(os.devnull, flags)
    if nothing != descriptor:
        os.dup2(nothing, descriptor)
        os.close(nothing)
    os.set_inheritable(descriptor, True)


class _ErrorStream(io.TextIOWrapper):
    """Wraps standard error, so that a failed write neither stops a run nor changes its exit code."""

    def write(self, text: str) -> int:
        try:
            return super().write(text)
        except OSError:
            _point_at_nothing(_STDERR, os.O_WRONLY)
            return len(text)

    def flush(self) -> None:
        try:
            super().flush()
        except OSError:
            _point_at_nothing(_STDERR, os.O_WRONLY)


def prepare() -> None:
    """Replaces closed standard streams. Otherwise the next file opened would take their descriptor.

    Left alone, Python ends with exit code 1 or 120 on a stream that is closed or full.
    """
    if sys.stdout is None:
        _point_at_nothing(_STDOUT, os.O_RDONLY)  # so that writing a result fails, as it should
        sys.stdout = os.fdopen(_STDOUT, "w", closefd=False)
    if sys.stderr is None:
        _point_at_nothing(_STDERR, os.O_WRONLY)
        sys.stderr = sys.__stderr__ = os.fdopen(_STDERR, "w", closefd=False)  # type: ignore[misc]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal that cannot show a model's text is no failure
    sys.stderr = _ErrorStream(sys.stderr.buffer, sys.stderr.encoding, "backslashreplace", line_buffering=True)


def finish() -> bool:
    """Flushes both streams, and returns False if standard output could not be written."""
    sys.stderr.flush()
    try:
        sys.stdout.flush()
    except OSError:
        _point_at_nothing(_STDOUT, os.O_WRONLY)  # Python flushes once more as it exits
        return False
    return True
