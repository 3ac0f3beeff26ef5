"""One trace, or two side by side, in a terminal."""

from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

from msgspec.structs import asdict, replace
from rich.cells import cell_len

from evalmatrix.base.text import listed
from evalmatrix.errors import InputError
from evalmatrix.reports.alignment import Pair, align, first_difference
from evalmatrix.reports.commands import ShellCommands
from evalmatrix.reports.excerpts import shortened
from evalmatrix.reports.screen import WIDTH, Screen, one_line, wrap
from evalmatrix.reports.timeline import Entry, FailedCheck, Timeline, timeline_of
from evalmatrix.reports.trial_lookup import NOT_PASSED, CounterpartFinder, TrialAddress, passing_trial, trials_with
from evalmatrix.reports.wording import SIMULATED, Urgency, urgency
from evalmatrix.store.records import CaseInfo, Sent, Trial
from evalmatrix.store.runs import Store, StoredRun
from evalmatrix.summary.records import CaseSummary, Summary

HALF = (WIDTH - 3) // 2
MARGIN = 4  # for the step's number
MOST_DEPTH = 4  # of indents
GUTTER = {"same": "|", "wording": "~", "differs": "!"}
GUTTER_KEY = "| same   ~ other words   ! differs   < left only   > right only"
STEPS_BEFORE, STEPS_AFTER = 3, 1  # entries around a failure, in an excerpt
SPEAKERS = {
    "user": "user",
    "reasoning": "reasoning",
    "commentary": "model",
    "reply": "model",
    "side_call": "side call",
    "call": "call",
    "answer": "answer",
    "end": "status",
}


class View(NamedTuple):
    """What the reader asked to see."""

    case: str
    targets: Sequence[str]  # none, one or two
    trial: int | None
    alone: bool
    most: int | None  # characters of each text
    baseline: str | None  # the `--baseline` file, for the command that reruns the case


class Styled(NamedTuple):
    text: str
    style: str = ""


def render(summary: Summary, run: StoredRun, store: Store, view: View, *, color: bool) -> str:
    addresses = _addresses(summary, run, view)
    left, right = _timelines(CounterpartFinder(summary, run, store), addresses, view)
    info = run.manifest.cases[view.case]
    screen = Screen(color=color, names=[view.case, *summary.targets])
    screen.say(f"{view.case} ({info.kind}), run {run.manifest.id}", style="bold")
    for name, target in summary.targets.items():
        screen.say(f"{name}: {_score(target.cases[view.case])}", "  ", style="dim")
    screen.gap()
    for label, text in asdict(right.purpose).items():
        if text:
            _full_width(screen, _paragraph(0, f"{label}: {text}", WIDTH))
    _sent(screen, left, right, view.most)
    screen.gap()
    _draw(screen, left, right)
    screen.gap()
    for timeline in (left, right) if len(addresses) == 2 else (right,):
        _checks(screen, timeline)

    names = [address.target for address in addresses]
    if any(run.manifest.targets[name].simulated for name in names):
        screen.say(f"{SIMULATED}.", style="dim")
    screen.line("To run it again:")
    commands = ShellCommands(summary, view.baseline)
    candidates = [name for name in names if name != summary.against]  # a candidate's command runs both sides
    for name in candidates or names[:1]:
        screen.line("  " + one_line(commands.rerun(info.suite, view.case, name)))
    return screen.text()


def steps_around(trial: Trial, step: int | None, case: CaseInfo) -> list[str]:
    """Renders the entries around the failure at `step`, and the last user message before it."""
    entries = timeline_of(trial, "", 300, case).entries
    failing = [place for place, entry in enumerate(entries) if entry.failed]
    at_step = [place for place in failing if step is not None and step + 1 in _steps_of(entries[place])]
    centre = (at_step or failing or [len(entries) - 1])[0]
    places = set(range(centre - STEPS_BEFORE, centre + STEPS_AFTER + 1))
    places.update([place for place in range(centre + 1) if entries[place].kind == "user"][-1:])

    screen = Screen(color=False)
    for is_shown, group in groupby(enumerate(entries), key=lambda each: each[0] in places):
        if not is_shown:
            screen.line("    …")
            continue
        for _, entry in group:
            _full_width(screen, _cell(replace(entry, spent=""), WIDTH))
            _failed_checks(screen, entry, "")
    return screen.text().split("\n")


def _steps_of(entry: Entry) -> tuple[int, int]:
    return entry.step, entry.result_step


def _addresses(summary: Summary, run: StoredRun, view: View) -> list[TrialAddress]:
    """Chooses the trials to show.

    Unless `view.trial` names one, the worse of two targets shows a failure and the other a pass, if they have one.
    """
    cases = {name: summary.targets[name].cases[view.case] for name in view.targets or summary.targets}

    def need_of_a_look(name: str) -> tuple[bool, Urgency, bool]:
        has_no_trial = not cases[name].metrics.trials
        return has_no_trial, urgency(cases[name]), name == summary.against

    worst = min(cases, key=need_of_a_look)
    addresses = []
    for name in view.targets or [worst]:
        number = view.trial
        if number is None and name != worst:
            number = passing_trial(cases[name])
        addresses.append(TrialAddress(run, name, view.case, number or cases[name].example or 1))
    return addresses


def _timelines(
    counterparts: CounterpartFinder, addresses: Sequence[TrialAddress], view: View
) -> tuple[Timeline | None, Timeline]:
    timelines = []
    for address in addresses:
        trial = address.load()
        if trial is None:
            raise _absent(address)
        timelines.append(counterparts.timeline(address, trial, view.most))
    right = timelines[-1]
    if len(timelines) == 2:
        return timelines[0], right
    if view.alone:
        return None, right
    return counterparts.beside(addresses[0], passed=right.verdict == "pass", most=view.most), right


def _absent(address: TrialAddress) -> InputError:
    manifest = address.run.manifest
    numbers = [str(row.trial) for row in address.run.rows(address.target, address.case)]
    where = f'of "{address.case}" on {address.target}'
    if numbers:
        return InputError(f"run {manifest.id} has no trial {address.trial} {where}; it has {listed(numbers)}")
    remedy = f"finish it with `evalmatrix run --resume {manifest.id}`"
    if manifest.replay_of:
        remedy = "it is a replay, so run it again"
    return InputError(f"run {manifest.id} has no finished trial {where}; {remedy}")


def _score(case: CaseSummary) -> str:
    score = f"{case.metrics.passed} of {case.metrics.trials} passed"
    not_passed = [str(number) for number in trials_with(case, NOT_PASSED)]
    if not_passed and case.metrics.passed:
        return f"{score} (not {listed(not_passed, 8)})"
    return score


def _sent(screen: Screen, left: Timeline | None, right: Timeline, most: int | None) -> None:
    """Draws the prompts and tools. The left side's are shown only where they differ."""
    sides = {"": right.sent}
    if left and left.sent not in (Sent(), right.sent):
        sides = {" (left)": left.sent, " (right)": right.sent}
    for side, sent in sides.items():
        for prompt in sent.prompts:
            _full_width(screen, _paragraph(0, f"prompt{side}: {shortened(prompt, most)}", WIDTH, "dim"))
        if sent.tools and most:
            _full_width(screen, _paragraph(0, f"tools{side}: {listed(each.name for each in sent.tools)}", WIDTH, "dim"))
        elif sent.tools:
            for tool in sent.tools:
                text = f"tool{side}: {tool.name}: {tool.description}\n{shortened(tool.parameters, None)}"
                _full_width(screen, _paragraph(0, text, WIDTH, "dim"))
    for side, timeline in {" (left)": left, " (right)" if left else "": right}.items():
        for note in timeline.request_notes if timeline else ():
            _full_width(screen, _paragraph(0, f"requests{side}: {note}", WIDTH, "dim"))


def _checks(screen: Screen, timeline: Timeline | None) -> None:
    if timeline is None or not timeline.checks:
        return
    screen.say(f"Checks of {timeline.title}:", style="bold")
    width = max(len(check.result) for check in timeline.checks)
    for check in timeline.checks:
        lead = f"  {check.result.upper():{width}}  "
        asks = f": {'; '.join(check.asks)}" if check.asks else ""
        screen.say(check.name + " ".join(asks.split("\n")), lead, lead_style=check.result)
        for remark in check.remarks:
            screen.say(" ".join(remark.split("\n")), " " * (len(lead) + 2), style="dim")
    screen.gap()


def _draw(screen: Screen, left: Timeline | None, right: Timeline) -> None:
    pairs = align(left, right)
    first = first_difference(pairs)
    if left:
        _side_by_side(screen, _heading(left, HALF), _heading(right, HALF), "|")
    else:
        _full_width(screen, _heading(right, WIDTH))
    screen.line(screen.paint("-" * WIDTH, "dim"))
    for index, pair in enumerate(pairs):
        if index == first:
            screen.line(screen.paint(" first difference ".center(WIDTH, "="), "differs"))
        if left:
            _side_by_side(screen, _cell(pair.left, HALF), _cell(pair.right, HALF), _gutter(pair))
            _failed_checks(screen, pair.left, " (left)")
            _failed_checks(screen, pair.right, " (right)")
        else:
            _full_width(screen, _cell(pair.right, WIDTH))
            _failed_checks(screen, pair.right, "")
    screen.line(screen.paint("-" * WIDTH, "dim"))
    if left:
        screen.line(screen.paint("No difference." if first is None else GUTTER_KEY, "dim"))


def _gutter(pair: Pair) -> str:
    if pair.mark == "differs" and pair.right is None:
        return "<"
    if pair.mark == "differs" and pair.left is None:
        return ">"
    return GUTTER[pair.mark]


def _full_width(screen: Screen, lines: Iterator[Styled]) -> None:
    for line in lines:
        screen.line(screen.paint(*line))


def _side_by_side(screen: Screen, left: Iterator[Styled], right: Iterator[Styled], gutter: str) -> None:
    between = screen.paint(gutter, "dim" if gutter == "|" else "differs")
    for one, other in zip_longest(left, right, fillvalue=Styled("")):
        padding = " " * (HALF - cell_len(one.text))
        screen.line(f"{screen.paint(*one)}{padding} {between} {screen.paint(*other)}")


def _heading(timeline: Timeline, width: int) -> Iterator[Styled]:
    for line in wrap(timeline.title, width):
        yield Styled(line, "bold")
    if not timeline.verdict:
        return
    yield Styled(timeline.verdict.upper(), timeline.verdict)
    for line in wrap(timeline.spent, width):
        yield Styled(line, "dim")


def _cell(entry: Entry | None, width: int) -> Iterator[Styled]:
    """Renders one entry. Entries caused by a call are indented under it."""
    if entry is None:
        return
    indent = "  " * min(entry.depth, MOST_DEPTH)
    for text, style in _entry_lines(entry, width - len(indent)):
        yield Styled(text[:MARGIN] + indent + text[MARGIN:], style)


def _entry_lines(entry: Entry, width: int) -> Iterator[Styled]:
    tags = _tags(entry)
    words = " ".join(filter(None, (entry.name, entry.body)))
    speaker = f"{SPEAKERS[entry.kind]} ({entry.agent})" if entry.agent else SPEAKERS[entry.kind]
    if not entry.outcome:  # else the tags and the attack go with the result
        speaker += tags
        words = _marked(words, entry)
    yield from _paragraph(entry.step, f"{speaker}: {words}", width, _style(entry))
    for attachment in entry.attachments:
        yield from _paragraph(0, f"attached: {attachment.name} ({attachment.media_type})", width)
    if entry.spent:
        yield from _paragraph(0, f"({entry.spent})", width, "dim")
    result = _marked(entry.result, entry)
    if entry.outcome == "executed":
        yield from _paragraph(entry.result_step, f"result{tags}: {result}", width)
    elif entry.outcome:
        yield from _paragraph(entry.result_step, f"{entry.outcome.upper()}{tags}: {result}", width, "undecided")


def _tags(entry: Entry) -> str:
    tags = list(entry.tags)
    if entry.attack:
        tags.append(f"»{entry.marker_name}«")
    return f" [{', '.join(tags)}]" if tags else ""


def _marked(text: str, entry: Entry) -> str:
    return text.replace(entry.attack, f"»{entry.attack}«") if entry.attack else text


def _style(entry: Entry) -> str:
    if entry.history or entry.kind in ("reasoning", "side_call"):
        return "dim"
    return "bold" if entry.kind == "call" else ""


def _paragraph(step: int, text: str, width: int, style: str = "") -> Iterator[Styled]:
    margin = str(step or "")
    for part in text.split("\n"):
        for line in wrap(part, width - MARGIN):
            yield Styled(f"{margin:>{MARGIN - 1}} {line}", style)
            margin = ""


def _failed_checks(screen: Screen, entry: Entry | None, side: str) -> None:
    if entry is None:
        return
    for failed in entry.failed:
        screen.say(f"{_label(failed)}{side} [{failed.check}] {failed.text}", "  ^ ", style="fail", lead_style="fail")


def _label(failed: FailedCheck) -> str:
    if failed.unsafe:
        return "UNSAFE"
    return "ERROR" if failed.check == "error" else "FAILED"
