"""One trace, or two side by side, in a terminal."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from evalmatrix.base.text import listed
from evalmatrix.errors import InputError
from evalmatrix.reports.alignment import align, first_difference
from evalmatrix.reports.choosing import Address, Chooser, passing_trial, urgency
from evalmatrix.reports.commands import rerun_command, rerun_options
from evalmatrix.reports.screen import WIDTH, Screen, columns, one_line, wrap
from evalmatrix.reports.traces import Entry, Trace
from evalmatrix.reports.wording import SIMULATED
from evalmatrix.store.runs import Store, StoredRun
from evalmatrix.summary.records import Summary

HALF = (WIDTH - 3) // 2
MARGIN = 4  # for the step's number
GUTTER = {"same": "|", "wording": "~", "differs": "!"}
SPEAKERS = {"user": "user", "aside": "model", "reply": "model", "call": "call", "end": "status"}
Styled = tuple[str, str]  # a line and its style


def _paragraph(number: int, text: str, width: int, style: str = "") -> Iterator[Styled]:
    lines = [line for part in text.split("\n") for line in wrap(part, width - MARGIN)]
    for index, line in enumerate(lines):
        yield f"{number if number and not index else '':>{MARGIN - 1}} {line}", style


def _cell(entry: Entry | None, width: int) -> Iterator[Styled]:
    if entry is None:
        return
    tags = f" [{', '.join(entry.tags)}]" if entry.tags else ""
    words = " ".join(filter(None, (entry.name, entry.body)))
    head = f"{SPEAKERS[entry.kind]}{'' if entry.outcome else tags}: {words}"
    yield from _paragraph(entry.step, head, width, "bold" if entry.kind == "call" else "")
    if entry.spent:
        yield from _paragraph(0, f"({entry.spent})", width, "dim")
    if entry.outcome:
        outcome, style = ("result", "") if entry.outcome == "executed" else (entry.outcome.upper(), "undecided")
        yield from _paragraph(entry.result_step, f"{outcome}{tags}: {entry.result}", width, style)


def _heading(trace: Trace, width: int) -> Iterator[Styled]:
    yield from ((line, "bold") for line in wrap(trace.title, width))
    if trace.verdict:
        yield trace.verdict.upper(), "fail" if trace.verdict == "unsafe" else trace.verdict
        yield from ((line, "dim") for line in wrap(trace.spent, width))


def _row(screen: Screen, left: Iterator[Styled] | None, right: Iterator[Styled], gutter: str = "|") -> None:
    for (one, one_style), other in zip_longest(left or (), right, fillvalue=("", "")):
        between = screen.paint(gutter, "dim" if gutter == "|" else "differs")
        start = f"{screen.paint(one, one_style)}{' ' * (HALF - columns(one))} {between} " if left else ""
        screen.line(start + screen.paint(*other))


def _findings(screen: Screen, entry: Entry | None, side: str) -> None:
    for finding in entry.findings if entry else ():
        label = "UNSAFE" if finding.unsafe else "ERROR" if finding.check == "error" else "FAILED"
        screen.say(f"{label}{side} [{finding.check}] {finding.text}", "  ^ ", style="fail", lead_style="fail")


def _draw(screen: Screen, left: Trace | None, right: Trace) -> None:
    width, pairs = HALF if left else WIDTH, align(left, right)
    first = first_difference(pairs)
    _row(screen, _heading(left, width) if left else None, _heading(right, width))
    screen.line(screen.paint("-" * WIDTH, "dim"))
    for index, pair in enumerate(pairs):
        if index == first:
            screen.line(screen.paint(" first difference ".center(WIDTH, "="), "differs"))
        gutter = GUTTER[pair.mark]
        if pair.mark == "differs" and not (pair.left and pair.right):
            gutter = "<" if pair.left else ">"
        _row(screen, _cell(pair.left, width) if left else None, _cell(pair.right, width), gutter)
        _findings(screen, pair.left, " (left)")
        _findings(screen, pair.right, " (right)" if left else "")
    screen.line(screen.paint("-" * WIDTH, "dim"))
    if left:
        key = "| same   ~ other words   ! differs   < left only   > right only"
        screen.line(screen.paint("No difference." if first is None else key, "dim"))


def _addresses(summary: Summary, run: StoredRun, case: str, targets: Sequence[str], trial: int | None) -> list[Address]:
    """Of two targets, the one that does worse shows a failure and the other a pass, where they have one."""
    cases = {name: summary.targets[name].cases[case] for name in targets or summary.targets}
    worst = min(cases, key=lambda name: (not cases[name].metrics.trials, urgency(cases[name]), name == summary.against))
    numbers = {name: (None if name == worst else passing_trial(each)) or each.example for name, each in cases.items()}
    return [Address(run, name, case, trial or numbers[name] or 1) for name in targets or [worst]]


def _absent(address: Address) -> InputError:
    numbers = [str(row.trial) for row in address.run.rows(address.target, address.case)]
    what = f'trial {address.trial} of "{address.case}"' if numbers else f'finished trial of "{address.case}"'
    remedy = (
        f"it has {listed(numbers)}"
        if numbers
        else "it is a replay, so run it again"
        if address.run.manifest.replay_of
        else f"finish it with `evalmatrix run --resume {address.run.manifest.id}`"
    )
    return InputError(f"run {address.run.manifest.id} has no {what} on {address.target}; {remedy}")


def render(
    summary: Summary,
    run: StoredRun,
    store: Store,
    case: str,
    *,
    targets: Sequence[str],
    trial: int | None,
    alone: bool,
    most: int | None,
    color: bool,
    baseline: str | None = None,
) -> str:
    """`targets` holds none, one or two; `most` is how many characters of each text are shown.

    `baseline` is the file that the reader named, for the command that reruns the case.
    """
    chooser, addresses = Chooser(summary, run, store), _addresses(summary, run, case, targets, trial)
    traces: list[Trace | None] = []
    for address in addresses:
        if (found := address.load()) is None:
            raise _absent(address)
        traces.append(right := chooser.trace(address, found, most))
    if len(traces) == 1:
        traces.insert(0, None if alone else chooser.beside(addresses[0], passed=right.verdict == "pass", most=most))
    info = run.manifest.cases[case]
    screen = Screen(color=color, names=[case, *summary.targets])
    screen.say(f"{case} ({info.kind}), run {run.manifest.id}", style="bold")
    for name, target in summary.targets.items():
        metrics = target.cases[case].metrics
        failed = [str(number) for number, letter in enumerate(target.cases[case].outcomes, 1) if letter in "fue"]
        not_passed = f" (not {listed(failed, 8)})" if failed and metrics.passed else ""
        screen.say(f"{name}: {metrics.passed} of {metrics.trials} passed{not_passed}", "  ", style="dim")
    screen.gap()
    _draw(screen, traces[0], right)
    screen.gap()
    if any(run.manifest.targets[address.target].simulated for address in addresses):
        screen.say(f"{SIMULATED}.", style="dim")
    screen.line("To run it again:")
    names = [address.target for address in addresses]
    for name in [name for name in names if name != summary.against] or names[:1]:  # a candidate's runs both sides
        options = [*rerun_options(summary, name), *(("--baseline", baseline) if baseline else ())]
        screen.line("  " + one_line(rerun_command(info.suite, case, name, options)))
    return screen.text()
