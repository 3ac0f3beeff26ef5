"""The summary in a terminal: tables, failures, advice, and the verdict last."""

from collections.abc import Sequence
from itertools import islice

from evalmatrix.base.text import clip, listed, plural
from evalmatrix.reports import wording
from evalmatrix.reports.commands import Commands
from evalmatrix.reports.screen import WIDTH, Screen, columns, table_lines
from evalmatrix.summary.records import Cause, Summary, TargetSummary

MOST_CAUSES = 8  # this and the rest: for each target
MOST_EXAMPLES = 16
MOST_NAMES, FEW_NAMES = 20, 4
MOST_DRIFTS = 4
MOST_REASONS = 12


def render(summary: Summary, *, color: bool) -> str:
    """The report, without a final newline."""
    names = {*summary.targets, *(case for target in summary.targets.values() for case in (*target.cases, *target.gone))}
    screen = Screen(color=color, names=names)
    screen.say(f"Run {summary.run.id}: {wording.run_line(summary)}", style="dim")
    _tables(screen, summary)
    for name, target in summary.targets.items():
        _failures(screen, summary, name, target)
    _advice(screen, summary)
    _verdict(screen, summary)
    return screen.text()


def _tables(screen: Screen, summary: Summary) -> None:
    """A table under each target's name, so that no name widens a column. All are cut from one, so they line up."""
    rows = {name: wording.class_rows(target) for name, target in summary.targets.items()}
    header, *lines = table_lines([wording.COLUMNS, *(row for each in rows.values() for row in each)])
    unused = iter(lines)
    for name, target in summary.targets.items():
        screen.gap()
        screen.say(wording.target_title(name, target), style="bold")
        screen.line("  " + screen.paint(header, "dim"))
        for (label, *_), line in zip(rows[name], unused, strict=False):
            verdict = target.classes[label].verdict if label in target.classes else ""
            style = verdict if verdict in ("fail", "undecided") else "bold" if label == "all" else ""
            screen.line("  " + screen.paint(line.rstrip(), style))
        screen.say(wording.totals(target.metrics), "  ", style="dim")
        _bullets(screen, target.info.notes, MOST_REASONS, "in requests, ", "dim")


def _failures(screen: Screen, summary: Summary, name: str, target: TargetSummary) -> None:
    causes = target.causes[:MOST_CAUSES]
    if not causes:
        return
    screen.gap()
    screen.say(f"Failures of {name}", style="bold")
    few = sum(len(cause.cases) for cause in causes) <= MOST_EXAMPLES
    for rank, cause in enumerate(causes):
        _cause(
            screen,
            target,
            cause,
            MOST_EXAMPLES if few else 1,
            FEW_NAMES if rank and not (few or cause.unsafe) else MOST_NAMES,
        )
    if rest := target.causes[MOST_CAUSES:]:
        screen.say(f"and {plural(len(rest), 'more cause')}; --html and --json have them all", "  ")
    # A command is never wrapped, so offer one that fits. Without -t, `show` opens a failure of the worst target.
    offered = Commands(summary)
    commands = (offered.show(case, each) for each in (name, None) for case in causes[0].cases[:20])
    fitting = (each for each in commands if columns(each) <= WIDTH - 4)
    screen.line("  To see one, with the command that reruns it:")
    screen.line("    " + next(fitting, offered.show("CASE", "TARGET")))


def _cause(screen: Screen, target: TargetSummary, cause: Cause, examples: int, names: int) -> None:
    heading = f"{'UNSAFE: ' if cause.unsafe else ''}{clip(cause.text, 300)} ({plural(cause.trials, 'trial')})"
    screen.say(heading, "  - ", style="fail" if cause.unsafe else "")
    shown = dict(islice(wording.examples(target, cause), examples))
    for case, failure in shown.items():
        screen.say(f"{case}, {clip(wording.failure_text(failure), 400)}", "      ")
    if others := [case for case in cause.cases if case not in shown]:
        screen.say(f"{'also ' if shown else ''}in {listed(others, names)}", "      ", style="dim")


def _bullets(screen: Screen, lines: Sequence[str], most: int, label: str = "", style: str = "") -> None:
    for line in lines[:most]:
        screen.say(label + line, "  - ", style=style)
    if len(lines) > most:
        screen.say(f"and {len(lines) - most:,} more; --html and --json have them all", "    ")


def _advice(screen: Screen, summary: Summary) -> None:
    for name, target in summary.targets.items():
        if target.drifts or target.differences:
            screen.gap()
            screen.say(f"What else changed for {name}", style="bold")
            _bullets(screen, target.differences, MOST_REASONS)
            _bullets(screen, [f"{drift.text}: {listed(drift.cases, 4)}" for drift in target.drifts], MOST_DRIFTS)
    screen.gap()
    for line in wording.advice(summary):
        screen.say(line)
    for note in summary.notes:
        screen.say(note, "Note: ", style="dim", lead_style="dim")


def _verdict(screen: Screen, summary: Summary) -> None:
    screen.gap()
    for name, target in summary.targets.items():
        label = "reference" if target.verdict == "reference" else target.verdict.upper()
        screen.say(name, f"{label} ", style="bold", lead_style=target.verdict)
        _bullets(screen, target.reasons, MOST_REASONS)
        _bullets(screen, target.warnings, MOST_REASONS, "warning: ")
        _bullets(screen, [note for note in target.notes if note not in target.info.notes], MOST_REASONS, style="dim")
    screen.gap()
    for reason in summary.reasons:
        screen.say(reason, "- ")
    screen.say(summary.headline)
    screen.line(screen.paint(f"Verdict: {summary.verdict.upper()}", summary.verdict))
