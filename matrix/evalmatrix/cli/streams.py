"""Standard streams that are closed or full. Left alone, Python ends with exit code 1 or 120 on them."""

import io
import os
import sys

_STDOUT, _STDERR = 1, 2


def _point_at_nothing(descriptor: int, flags: int) -> None:
    nothing = os.open(os.devnull, flags)
    if nothing != descriptor:
        os.dup2(nothing, descriptor)
        os.close(nothing)
    os.set_inheritable(descriptor, True)


class _Remarks(io.TextIOWrapper):
    """Standard error. That nobody reads it is no reason to stop a run, or to change its exit code."""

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
    """A closed stream gets a stand-in, or the next file opened, such as a run's trials, would take its place."""
    if sys.stdout is None:
        _point_at_nothing(_STDOUT, os.O_RDONLY)  # so that writing a result fails, as it should
        sys.stdout = os.fdopen(_STDOUT, "w", closefd=False)
    if sys.stderr is None:
        _point_at_nothing(_STDERR, os.O_WRONLY)
        sys.stderr = sys.__stderr__ = os.fdopen(_STDERR, "w", closefd=False)  # type: ignore[misc]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal that cannot show a model's text is no failure
    sys.stderr = _Remarks(sys.stderr.buffer, sys.stderr.encoding, "backslashreplace", line_buffering=True)


def finish() -> bool:
    """Write out what is left. Returns whether all of the result was written."""
    sys.stderr.flush()
    try:
        sys.stdout.flush()
    except OSError:
        _point_at_nothing(_STDOUT, os.O_WRONLY)  # Python flushes once more as it exits
        return False
    return True
