"""Commands that a report offers, quoted for a POSIX shell."""

import shlex
from collections.abc import Sequence

from evalmatrix.base.text import printable
from evalmatrix.summary.records import Summary


def quoted(word: str) -> str:
    """A word with control characters is written as $'...', which keeps it on one line and out of the terminal."""
    if word.isprintable() or not any(character in "\t\n" or printable(character) != character for character in word):
        return shlex.quote(word)
    plain = (chr(byte) if 32 <= byte < 127 and chr(byte) not in "'\\!" else f"\\x{byte:02x}" for byte in word.encode())
    return f"$'{''.join(plain)}'"


def _command(name: str, operand: str, *options: str) -> str:
    words = [*options, "--", operand] if operand.startswith("-") else [operand, *options]
    return " ".join(["evalmatrix", name, *map(quoted, words)])


def rerun_options(summary: Summary, target: str) -> list[str]:
    """What repeats the comparison that `target` was part of. The `--against` target needs a candidate beside it."""
    against = summary.against
    if against is None:
        return []
    other = next(name for name in summary.targets if name != against) if target == against else against
    return [*(("-t", other) if other in summary.targets else ()), "--against", against]


def show_options(summary: Summary) -> list[str]:
    """`show` knows the run's own `--against`, but not one that was given to `compare`."""
    return ["--against", summary.against] if summary.against and summary.against != summary.run.against else []


def rerun_command(suite: str, case: str, target: str, options: Sequence[str] = ()) -> str:
    return _command("run", suite, "--case", case, "-t", target, *options)


def show_command(case: str, run: str, target: str | None = None, options: Sequence[str] = ()) -> str:
    return _command("show", case, *(("-t", target) if target else ()), *options, "--run", run)
