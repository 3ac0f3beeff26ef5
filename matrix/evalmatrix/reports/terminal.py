"""The summary in a terminal: the matrix, each target's main reason, the next command, and the verdict last.

It fits one screen. Each level of detail is tried in turn, so a small run tells all and a large one only what decides.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from evalmatrix.base.text import clip, listed, plural
from evalmatrix.reports import overview, wording
from evalmatrix.reports.commands import ShellCommands
from evalmatrix.reports.screen import WIDTH, Screen, columns
from evalmatrix.reports.terminal_tables import draw_class_tables, draw_matrix
from evalmatrix.summary.records import Cause, Summary, TargetSummary

MOST_LINES = 55  # which leaves room within 60 for what a run says on standard error
MOST_TARGETS = 24  # no more could fit


class Detail(NamedTuple):
    """How much is told of each target."""

    fits_in: int  # lines of the whole report
    paragraph: int | None  # lines of one sentence
    caveats: int
    names: int = 0  # cases in one list
    other_reasons: int = 0
    causes: int = 0
    examples: int = 0  # of one cause
    notes: int = 0  # and as many differences and drifts


VERBOSE = Detail(0, None, caveats=1000, names=100, other_reasons=1000, causes=100, examples=3, notes=1000)
_BY_CAUSE = Detail(MOST_LINES, 5, caveats=4, names=20, other_reasons=2, causes=8, examples=1)
DETAILS = (
    Detail(MOST_LINES, None, caveats=12, names=40, other_reasons=4, causes=8, examples=8, notes=8),
    _BY_CAUSE,
    _BY_CAUSE._replace(causes=7),
    _BY_CAUSE._replace(causes=6),
    _BY_CAUSE._replace(causes=5),
    _BY_CAUSE._replace(causes=4, fits_in=MOST_LINES - 7),  # so few causes are not worth a full screen
    Detail(MOST_LINES, 3, caveats=3, names=5),
    Detail(MOST_LINES, 2, caveats=2, names=3),
    Detail(MOST_LINES, 2, caveats=1),
    Detail(MOST_LINES, 1, caveats=0),
)


def render(summary: Summary, *, color: bool, verbose: bool = False, baseline: str | None = None) -> str:
    """The report, without a final newline. `baseline` is the file that the reader named, for the commands."""
    report = _Report(summary, ShellCommands(summary, baseline), color=color)
    every_target = list(summary.targets)
    if verbose:
        return report.draw(VERBOSE, every_target).text()
    for detail, targets in _attempts(summary):
        screen = report.draw(detail, targets)
        if screen.height <= detail.fits_in:
            break
    return screen.text()


def _attempts(summary: Summary) -> Iterator[tuple[Detail, Sequence[str]]]:
    """Less and less of every target, and then fewer and fewer targets, taken from each verdict in turn."""
    by_verdict: dict[str, list[str]] = {}
    for name, target in wording.ordered(summary).items():
        by_verdict.setdefault(target.verdict, []).append(name)
    targets: list[str] = []
    for one_of_each in zip_longest(*by_verdict.values()):
        targets += filter(None, one_of_each)
    if len(targets) <= MOST_TARGETS:
        for detail in DETAILS:
            yield detail, targets
    for count in range(min(len(targets), MOST_TARGETS), 0, -1):
        yield DETAILS[-1], targets[:count]


class _Report:
    def __init__(self, summary: Summary, commands: ShellCommands, *, color: bool) -> None:
        self._summary = summary
        self._commands = commands
        self._color = color
        self._rows = overview.matrix(summary)
        self._next_steps = overview.next_steps(summary, commands)
        self._names = set(summary.targets)
        for target in summary.targets.values():
            self._names.update(target.cases, target.gone)

    def draw(self, detail: Detail, targets: Sequence[str]) -> Screen:
        summary = self._summary
        screen = Screen(color=self._color, names=self._names)
        screen.say(f"Run {summary.run.id}: {wording.run_line(summary)}", style="dim")
        comparison = overview.comparison(summary)
        if comparison:
            screen.say(comparison)
        if detail is VERBOSE:
            draw_class_tables(screen, summary)
        screen.gap()
        rows = [row for row in self._rows if row.name in targets or row.from_baseline]
        draw_matrix(screen, summary.classes, rows)
        for footnote in overview.footnotes(rows):
            screen.say(footnote, style="dim", most=detail.paragraph)
        screen.gap()
        for name, target in wording.ordered(summary).items():
            if name in targets:
                _TargetReport(screen, name, target, detail).draw()
        self._targets_left_out(screen, targets)
        screen.gap()
        self._notes(screen, detail)
        self._next(screen, detail)
        self._verdict(screen)
        return screen

    def _targets_left_out(self, screen: Screen, shown: Sequence[str]) -> None:
        verdicts = Counter(target.verdict for name, target in self._summary.targets.items() if name not in shown)
        if verdicts:
            counts = ", ".join(f"{count:,} {wording.VERDICT_WORDS[verdict]}" for verdict, count in verdicts.items())
            screen.say(f"And {plural(verdicts.total(), 'more target')}: {counts}.", style="bold")

    def _notes(self, screen: Screen, detail: Detail) -> None:
        for line in wording.advice(self._summary):
            screen.say(line)
        for note in (*self._summary.notes, *overview.notes(self._summary)[: detail.notes]):
            screen.say(note, "Note: ", style="dim", lead_style="dim")
        screen.gap()

    def _next(self, screen: Screen, detail: Detail) -> None:
        steps = self._next_steps
        if detail is not VERBOSE and len(steps) > 3:
            steps = [*steps[:2], steps[-1]]
        for step in steps:
            screen.say(step.text)
            if step.command:
                screen.line("  " + self._fitting(step.command))
        if detail is not VERBOSE:
            screen.say(f"`{self._commands.verbose()}` has the rest.", style="dim")
        screen.gap()

    def _fitting(self, show: str) -> str:
        """A command is never wrapped, so offer a shorter one: without -t, `show` opens the worst target."""
        worst = overview.worst_case(self._summary)
        if worst is None or columns(show) <= WIDTH - 2:
            return show
        _, case = worst
        return self._commands.show(case)

    def _verdict(self, screen: Screen) -> None:
        summary = self._summary
        for reason in summary.reasons:
            screen.say(reason, "- ")
        screen.say(summary.headline)
        screen.line(screen.paint(f"Verdict: {overview.verdict_line(summary)}", summary.verdict))


class _TargetReport:
    """One target's verdict and main reason, with as much more as `detail` allows."""

    def __init__(self, screen: Screen, name: str, target: TargetSummary, detail: Detail) -> None:
        self._screen = screen
        self._name = name
        self._target = target
        self._detail = detail

    def draw(self) -> None:
        target, detail = self._target, self._detail
        if target.verdict == "reference" and not (target.warnings or target.causes) and detail is not VERBOSE:
            return
        self._headline()
        self._reasons()
        self._bullets([f"warning: {warning}" for warning in target.warnings], detail.caveats, "more warning")
        self._causes()
        self._differences()
        if detail.causes:
            self._screen.gap()

    def _reasons(self) -> None:
        target, detail = self._target, self._detail
        if detail.names and target.main_cases:
            cases = listed(map(self._scored, target.main_cases), detail.names)
            self._bullet(f"{overview.before_cases(target)} {cases}")
        if detail.names and not detail.causes:
            self._one_example()
        self._bullets(target.other_reasons, detail.other_reasons, "more reason")

    def _headline(self) -> None:
        target = self._target
        text = f"{self._name}: {overview.outcome(target)}"
        if target.warnings and not self._detail.caveats:
            text = f"{self._name} ({plural(len(target.warnings), 'warning')}): {overview.outcome(target)}"
        label = f"{wording.VERDICT_WORDS[target.verdict].upper()} "
        self._screen.say(text, label, lead_style=target.verdict, most=self._detail.paragraph)

    def _scored(self, name: str) -> str:
        if self._detail.paragraph:
            return name
        case = self._target.cases[name]
        score = f"{case.metrics.passed}/{case.metrics.trials}"
        if case.reference and "changed" not in case.flags:
            score = f"{case.reference.passed}/{case.reference.trials} to {score}"
        return f"{name} ({score})"

    def _bullet(self, text: str, style: str = "") -> None:
        self._screen.say(text, "  - ", style=style, most=self._detail.paragraph)

    def _bullets(self, lines: Sequence[str], most: int, more: str, style: str = "") -> None:
        """Where room is short, what cannot change a failing verdict gets one line."""
        room = self._detail.paragraph
        if room and self._target.verdict == "fail":
            room = 1
        for line in lines[:most]:
            self._screen.say(line, "  - ", style=style, most=room)
        if len(lines) > most > 0:
            self._bullet(f"and {plural(len(lines) - most, more)}", "dim")

    def _one_example(self) -> None:
        for case in self._target.main_cases[:1]:
            for failure in self._target.cases[case].failures[:1]:
                self._bullet(f"{case}, {clip(wording.failure_text(failure), 400)}")

    def _causes(self) -> None:
        causes, most = self._target.causes, self._detail.causes
        for cause in causes[:most]:
            self._cause(cause)
        if len(causes) > most > 0:
            self._bullet(f"and {plural(len(causes) - most, 'more cause')}", "dim")

    def _cause(self, cause: Cause) -> None:
        screen, detail = self._screen, self._detail
        heading = f"{clip(cause.text, 300)} ({plural(cause.trials, 'trial')})"
        if cause.unsafe:
            self._bullet(f"UNSAFE: {heading}", "fail")
        else:
            self._bullet(heading)
        examples = dict(islice(wording.examples(self._target, cause), detail.examples))
        for case, failure in examples.items():
            screen.say(f"{case}, {clip(wording.failure_text(failure), 400)}", "      ", most=detail.paragraph)
        others = [case for case in cause.cases if case not in examples]
        if others:
            lead = "also in" if examples else "in"
            screen.say(f"{lead} {listed(others, detail.names)}", "      ", style="dim", most=detail.paragraph)

    def _differences(self) -> None:
        """That two targets differ is no news, but it is when a target differs from its own baseline."""
        target, detail = self._target, self._detail
        is_news = target.compared_with is not None and target.compared_with.target == self._name
        if target.differences and (detail.notes or (is_news and detail.caveats)):
            self._bullet(f"what else changed: {'; '.join(target.differences)}")
        drifts = [f"still passes, but {drift.text}: {listed(drift.cases, 4)}" for drift in target.drifts]
        self._bullets(drifts, detail.causes, "more drift", "dim")
