"""Commands that a report offers, quoted for a POSIX shell."""

import shlex

from evalmatrix.text import printable


def quoted(word: str) -> str:
    """A word with control characters is written as $'...', which keeps it on one line and out of the terminal."""
    if word.isprintable() or not any(character in "\t\n" or printable(character) != character for character in word):
        return shlex.quote(word)
    plain = (chr(byte) if 32 <= byte < 127 and chr(byte) not in "'\\!" else f"\\x{byte:02x}" for byte in word.encode())
    return f"$'{''.join(plain)}'"


def _command(name: str, operand: str, *options: str) -> str:
    words = [*options, "--", operand] if operand.startswith("-") else [operand, *options]
    return " ".join(["evalmatrix", name, *map(quoted, words)])


def rerun_command(suite: str, case: str, target: str) -> str:
    return _command("run", suite, "--case", case, "-t", target)


def show_command(case: str, run: str, target: str | None = None) -> str:
    return _command("show", case, *(("-t", target) if target else ()), "--run", run)
