"""The commands that a report suggests, quoted for a POSIX shell."""

import shlex

from evalmatrix.base.text import printable
from evalmatrix.summary.records import Summary


def quoted(word: str) -> str:
    """Quotes a word. One with control characters becomes $'...', which keeps it on one line and harmless."""
    if printable(word) == word and "\t" not in word and "\n" not in word:
        return shlex.quote(word)
    return f"$'{''.join(map(_escaped, word.encode()))}'"


def _escaped(byte: int) -> str:
    if 32 <= byte < 127 and chr(byte) not in "'\\!":
        return chr(byte)
    return f"\\x{byte:02x}"


def command(name: str, operand: str, *options: str) -> str:
    words = [operand, *options]
    if operand.startswith("-"):
        words = [*options, "--", operand]
    return " ".join(["evalmatrix", name, *map(quoted, words)])


class ShellCommands:
    """Builds commands that repeat the comparison in `summary`. `baseline` is the `--baseline` file, if any."""

    def __init__(self, summary: Summary, baseline: str | None = None) -> None:
        self._summary = summary
        self._baseline = ["--baseline", baseline] if baseline else []

    def rerun(self, suite: str, case: str, target: str) -> str:
        return command("run", suite, "--case", case, "-t", target, *self.rerun_options(target))

    def show(self, case: str, target: str | None = None) -> str:
        """Builds a `show` command. Without a target, it opens a failure of the target that did worst."""
        chosen = ["-t", target] if target else []
        return command("show", case, *chosen, *self.stored_options(), "--run", self._summary.run.id)

    def repair(self, target: str) -> str:
        """Builds a `repair` command with a placeholder cost cap.

        It names the suites unless they are all of `suites/`.
        """
        summary = self._summary
        suites = list(dict.fromkeys(case.suite for case in summary.targets[target].cases.values()))
        if not summary.run.filtered and all(suite.startswith("suites/") for suite in suites):
            suites = []
        words = [*suites, "-t", target, "--against", summary.against or "", *self._baseline, "--max-cost", "5"]
        return " ".join(["evalmatrix", "repair", *map(quoted, words)])

    def verbose(self) -> str:
        return command("compare", self._summary.run.id, *self.stored_options(), "--verbose")

    def rerun_options(self, target: str) -> list[str]:
        """Returns the options to rerun a target. A candidate and the `--against` target always run together."""
        against = self._summary.against
        if against is None:
            return self._baseline
        options = ["--against", against, *self._baseline]
        if target == against:
            candidates = [name for name in self._summary.targets if name != against]
            return ["-t", candidates[0], *options]
        if against in self._summary.targets:
            return ["-t", against, *options]
        return options

    def stored_options(self) -> list[str]:
        """Returns the options to reopen this run. A run stores its own `--against`, but not one given to `compare`."""
        against = self._summary.against
        if against and against != self._summary.run.against:
            return ["--against", against, *self._baseline]
        return self._baseline
