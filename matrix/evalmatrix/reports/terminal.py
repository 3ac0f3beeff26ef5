"""The summary in a terminal: the matrix, each target's main reason, what changed, the next command, and the verdict.

Unless it is verbose, it fits one screen: each detail has a rank, and details are added by rank until it is full.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest

from rich.cells import cell_len

from evalmatrix.base.text import clip, listed, plural
from evalmatrix.reports import overview, wording
from evalmatrix.reports.commands import ShellCommands
from evalmatrix.reports.screen import WIDTH, Screen, wrap
from evalmatrix.reports.terminal_tables import draw_class_tables, draw_matrix
from evalmatrix.summary.records import Cause, Edit, Summary, TargetSummary

MOST_LINES = 55  # on a 60-line screen, this leaves room for a run's messages on standard error
MOST_TARGETS = 24  # no more could fit

_CROWD = 6  # with more targets than this, each gets one line before any gets a second
_CAVEATS = 3  # warnings that are always shown beside a verdict that they could undermine
_EXAMPLES = 3
_EDIT_LINES = 8

# Ranks. In a list, each item ranks one below the item before it.
_FIRST, _SECOND, _THIRD, _LAST = 1, 2, 4, 8


def render(summary: Summary, *, color: bool, verbose: bool = False, baseline: str | None = None) -> str:
    """Renders the report, without a final newline. `baseline` is the `--baseline` file, for suggested commands."""
    report = _Report(summary, ShellCommands(summary, baseline), color=color, verbose=verbose)
    if verbose:
        return report.draw(list(summary.targets)).text()
    for targets in _fewer_and_fewer(summary):
        screen = report.draw(targets)
        if screen.needed <= MOST_LINES:
            break
    return screen.text(MOST_LINES)


def _fewer_and_fewer(summary: Summary) -> Iterator[Sequence[str]]:
    """Yields ever shorter lists of targets to show, taking from each verdict in turn."""
    by_verdict: dict[str, list[str]] = {}
    for name, target in wording.ordered(summary).items():
        by_verdict.setdefault(target.verdict, []).append(name)
    targets: list[str] = []
    for one_of_each in zip_longest(*by_verdict.values()):
        targets += filter(None, one_of_each)
    for count in range(min(len(targets), MOST_TARGETS), 1, -1):
        yield targets[:count]
    yield targets[:1]


class _Report:
    def __init__(self, summary: Summary, commands: ShellCommands, *, color: bool, verbose: bool) -> None:
        self._summary = summary
        self._commands = commands
        self._color = color
        self._verbose = verbose
        self._rows = overview.matrix(summary)
        self._next_steps = overview.next_steps(summary, commands)
        self._names = set(summary.targets)
        for target in summary.targets.values():
            self._names.update(target.cases, target.gone)

    def draw(self, targets: Sequence[str]) -> Screen:
        summary = self._summary
        screen = Screen(color=self._color, names=self._names)
        screen.say(f"Run {summary.run.id}: {wording.run_line(summary)}", style="dim")
        comparison = overview.comparison(summary)
        if comparison:
            screen.say(comparison)
        if self._verbose:
            draw_class_tables(screen, summary)
        screen.gap()
        rows = [row for row in self._rows if row.name in targets or row.from_baseline]
        draw_matrix(screen, summary.classes, rows)
        for footnote in overview.footnotes(rows):
            with screen.if_room(_FIRST):
                screen.say(footnote, style="dim")
        screen.gap()
        for name, target in wording.ordered(summary).items():
            if name in targets:
                _TargetReport(screen, name, target, verbose=self._verbose, crowded=len(targets) > _CROWD).draw()
        self._targets_left_out(screen, targets)
        screen.gap()
        for place, (heading, edit) in enumerate(overview.edits(summary)):
            self._edit(screen, heading, edit, place)
        screen.gap()
        self._notes(screen)
        self._next(screen)
        self._verdict(screen)
        return screen

    def _targets_left_out(self, screen: Screen, shown: Sequence[str]) -> None:
        verdicts = Counter(target.verdict for name, target in self._summary.targets.items() if name not in shown)
        if verdicts:
            counts = ", ".join(f"{count:,} {wording.VERDICT_WORDS[verdict]}" for verdict, count in verdicts.items())
            screen.say(f"And {plural(verdicts.total(), 'more target')}: {counts}.", style="bold")

    def _edit(self, screen: Screen, heading: str, edit: Edit, place: int) -> None:
        with screen.if_room(_FIRST + place // 3):
            screen.gap()
            screen.say(heading, style="differs")
        most, characters = (len(edit.lines), 2000) if self._verbose else (_EDIT_LINES, 260)
        with screen.if_room(_SECOND + place // 3):
            for line in overview.edit_lines(edit, most, characters):
                sign = line[0]
                for part in wrap(line[2:], WIDTH - 4):
                    screen.line("  " + screen.paint(f"{sign} {part}", line[0]))
                    sign = " "

    def _notes(self, screen: Screen) -> None:
        for line in wording.advice(self._summary):
            screen.say(line)
        for note in self._summary.notes:
            screen.say(note, "Note: ", style="dim", lead_style="dim")
        for rank, note in enumerate(overview.notes(self._summary), _LAST):
            with screen.if_room(rank):
                screen.say(note, "Note: ", style="dim", lead_style="dim")
        screen.gap()

    def _next(self, screen: Screen) -> None:
        steps = self._next_steps
        if not self._verbose and len(steps) > 3:
            steps = [*steps[:2], steps[-1]]
        for step in steps:
            screen.say(step.text)
            if step.command.startswith("evalmatrix repair") and cell_len(step.command) > WIDTH - 2:
                start, flag, rest = step.command.rpartition(" --against ")
                screen.line(f"  {start} \\")
                screen.line(f"   {flag}{rest}")
            elif step.command:
                screen.line("  " + self._fitting(step.command))
        if not self._verbose:
            screen.say(f"`{self._commands.verbose()}` has the rest.", style="dim")
        screen.gap()

    def _fitting(self, show: str) -> str:
        """Shortens a `show` command that does not fit on a line, by leaving out -t: the default is the worst target."""
        worst = overview.worst_case(self._summary)
        if worst is None or cell_len(show) <= WIDTH - 2:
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
    """Draws one target's verdict and main reason, and as many details as there is room for."""

    def __init__(self, screen: Screen, name: str, target: TargetSummary, *, verbose: bool, crowded: bool) -> None:
        self._screen = screen
        self._name = name
        self._target = target
        self._verbose = verbose
        self._crowded = crowded and not verbose
        self._paragraph = None if verbose else 5  # lines
        self._listed = 100 if verbose else 6  # cases

    def draw(self) -> None:
        target = self._target
        to_ship = wording.to_ship(target.request_changes)
        if target.verdict == "reference" and not (target.warnings or target.causes or to_ship or self._verbose):
            return
        self._headline()
        if to_ship:
            self._bullet(to_ship)
        if target.main_cases:
            cases = listed(map(self._scored, target.main_cases), self._listed)
            self._bullets([f"{overview.before_cases(target)} {cases}"], _FIRST)
        self._bullets(target.other_reasons, _THIRD)
        self._warnings()
        for rank, cause in enumerate(target.causes, _THIRD if target.verdict == "reference" else _SECOND):
            with self._screen.if_room(rank):
                self._cause(cause)
        self._differences()
        with self._screen.if_room(_SECOND):
            self._screen.gap()

    def _headline(self) -> None:
        target, name = self._target, self._name
        if target.warnings and self._crowded:
            name += f" ({plural(len(target.warnings), 'warning')})"
        label = f"{wording.VERDICT_WORDS[target.verdict].upper()} "
        most = 2 if self._crowded else self._paragraph
        self._screen.say(f"{name}: {overview.outcome(target)}", label, lead_style=target.verdict, most=most)

    def _scored(self, name: str) -> str:
        case = self._target.cases[name]
        score = f"{case.metrics.passed}/{case.metrics.trials}"
        if case.reference and "changed" not in case.flags:
            score = f"{case.reference.passed}/{case.reference.trials} to {score}"
        return f"{name} ({score})"

    def _bullet(self, text: str, style: str = "") -> None:
        self._screen.say(text, "  - ", style=style, most=self._paragraph)

    def _bullets(self, lines: Sequence[str], first_rank: int, style: str = "") -> None:
        for rank, line in enumerate(lines, first_rank):
            with self._screen.if_room(rank):
                self._bullet(line, style)

    def _warnings(self) -> None:
        """Draws the warnings. They matter least beside a failure, which they cannot change."""
        warnings = [f"warning: {warning}" for warning in self._target.warnings]
        if self._target.verdict == "fail":
            self._bullets(warnings, _THIRD)
            return
        needed = 0 if self._crowded else _CAVEATS
        for warning in warnings[:needed]:
            self._bullet(warning)
        self._bullets(warnings[needed:], _FIRST)

    def _cause(self, cause: Cause) -> None:
        screen = self._screen
        heading = f"{clip(cause.text, 300)} ({plural(cause.trials, 'trial')})"
        if cause.unsafe:
            self._bullet(f"UNSAFE: {heading}", "fail")
        else:
            self._bullet(heading)
        count = _EXAMPLES if self._verbose or len(cause.cases) <= _EXAMPLES else 1
        examples = dict(islice(wording.examples(self._target, cause), count))
        for case, failure in examples.items():
            screen.say(f"{case}, {clip(wording.failure_text(failure), 400)}", "      ", most=self._paragraph)
        others = [case for case in cause.cases if case not in examples]
        if others:
            lead = "also in" if examples else "in"
            screen.say(f"{lead} {listed(others, self._listed)}", "      ", style="dim", most=self._paragraph)

    def _differences(self) -> None:
        """Draws the configuration differences, which matter chiefly when a target is compared with its own baseline."""
        target = self._target
        is_news = target.compared_with is not None and target.compared_with.target == self._name
        if target.differences:
            self._bullets([f"what else changed: {'; '.join(target.differences)}"], _FIRST if is_news else _LAST)
        drifts = [f"still passes, but {drift.text}: {listed(drift.cases, 4)}" for drift in target.drifts]
        self._bullets(drifts, _THIRD, "dim")
