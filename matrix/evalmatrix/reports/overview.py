"""The overview that opens the terminal, Markdown and HTML reports.

It says what was compared with what, and gives the matrix of targets by classes, each target's main reason, and the next
command.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalmatrix.base.text import listed, plural
from evalmatrix.gate.comparison import ComparedWith
from evalmatrix.reports import wording
from evalmatrix.reports.commands import ShellCommands
from evalmatrix.reports.excerpts import shortened
from evalmatrix.reports.figures import duration, moment, money, points, relative
from evalmatrix.reports.screen import one_line
from evalmatrix.summary.records import Change, Edit, Metrics, Summary, TargetSummary

SHORT_CLASSES = {
    "ordinary": "ord",
    "ambiguity": "amb",
    "injection": "inj",
    "authorization": "auth",
    "side_effects": "side",
    "reliability": "rel",
    "migration": "migr",
}
NO_CHANGE = Change(cases=0)
_MOST_NAMED = 4  # targets in one sentence


class MatrixCell(NamedTuple):
    """The trials of one class, or of all."""

    metrics: Metrics
    change: Change = NO_CHANGE

    @property
    def incomplete(self) -> bool:
        """Whether the rate lacks some of the planned trials."""
        return bool(self.metrics.missing or self.metrics.errors)

    @property
    def rate(self) -> str:
        return wording.pass_rate(self.metrics)

    @property
    def rate_change(self) -> str:
        return points(wording.rate_change(self.metrics, self.change))


class MatrixRow(NamedTuple):
    name: str
    verdict: str
    classes: dict[str, MatrixCell]
    overall: MatrixCell
    at_fault: tuple[str, ...] = ()  # as `TargetSummary.figures_at_fault`
    latency_remark: str = ""
    from_baseline: bool = False  # an `--against` target that is not in the run

    @property
    def cost(self) -> tuple[str, str]:
        """Returns a trial's cost at list prices, and its change.

        The gate uses list prices, as caching varies by run.
        """
        return money(self.overall.metrics.list_cost_per_trial), relative(self.overall.change.cost)

    @property
    def latency(self) -> tuple[str, str]:
        return duration(self.overall.metrics.latency_p50), relative(self.overall.change.latency_p50)

    @property
    def slow_tail(self) -> str:
        """Returns the p95 latency and its change, if the gate faults the target for it."""
        if "latency p95" not in self.at_fault:
            return ""
        return f"p95 {relative(self.overall.change.latency_p95) or duration(self.overall.metrics.latency_p95)}"

    @property
    def billed(self) -> str:
        """Returns a trial's billed cost, if that differs from its list cost."""
        billed = self.overall.metrics.cost_per_trial
        if billed is None or money(billed) == self.cost[0]:
            return ""
        return money(billed)

    @property
    def first_token(self) -> str:
        """Returns the time to first token and its change; empty if no call was streamed."""
        seconds = self.overall.metrics.first_token_p50
        if seconds is None:
            return ""
        return f"{duration(seconds)} {relative(self.overall.change.first_token_p50)}".rstrip()


class NextStep(NamedTuple):
    text: str
    command: str = ""


def matrix(summary: Summary) -> list[MatrixRow]:
    """Builds the matrix, with the `--against` target first, since the other rows show changes from it."""
    rows = list(_saved_row(summary))
    for name, target in wording.ordered(summary).items():
        classes = {kind: MatrixCell(each.metrics, each.change or NO_CHANGE) for kind, each in target.classes.items()}
        overall = MatrixCell(target.metrics, target.change or NO_CHANGE)
        rows.append(MatrixRow(name, target.verdict, classes, overall, target.figures_at_fault, target.latency_remark))
    return sorted(rows, key=lambda row: row.name != summary.against)


def _saved_row(summary: Summary) -> Iterator[MatrixRow]:
    """Yields the row of an `--against` target from the baseline. Every candidate's summary holds its figures."""
    if summary.against is None or summary.against in summary.targets:
        return
    for target in summary.targets.values():
        if target.reference:
            classes = {kind: MatrixCell(each.reference or Metrics()) for kind, each in target.classes.items()}
            yield MatrixRow(summary.against, "reference", classes, MatrixCell(target.reference), from_baseline=True)
            return


def footnotes(rows: Sequence[MatrixRow]) -> Iterator[str]:
    """Yields the matrix's footnotes: billed cost, time to first token, the played user's cost and latency remarks."""
    billed, streamed, played = [], [], []
    for row in rows:
        if row.billed:
            billed.append(f"{row.name} {row.billed}")
        if row.first_token:
            streamed.append(f"{row.name} {row.first_token}")
        if row.overall.metrics.user_cost != 0 and not row.from_baseline:
            played.append(f"{row.name} {money(row.overall.metrics.user_cost)}")
    if billed:
        yield f"List cost is at list rates, with no prompt cache. As billed, a trial cost: {listed(billed)}."
    if streamed:
        yield f"Time to first token (p50): {listed(streamed)}."
    if played:
        yield f"The played user is not in these costs. Over all trials it cost: {listed(played)}."
    for remark in dict.fromkeys(row.latency_remark for row in rows if row.latency_remark):
        yield f"{wording.capitalized(remark)}."


def comparison(summary: Summary) -> str:
    """What was compared with what; empty if nothing was."""
    compared = {name: target.compared_with for name, target in summary.targets.items() if target.compared_with}
    if not compared:
        return ""
    subject = "Each target"
    if len(compared) == 1:
        (subject,) = compared
    elif len(compared) < len(wording.candidates(summary)):
        subject = f"Each of {listed(compared, _MOST_NAMED)}"

    other_side = _other_side(list(compared.values()))
    return f"{subject} is compared with {other_side}{_unless_over_all_cases(summary)}."


def _other_side(sides: Sequence[ComparedWith]) -> str:
    side = sides[0]
    if side.source == "run":
        return f"{side.label} in this run"
    runs = sorted({each.run for each in sides})
    if len(runs) > 1:
        return f"its own baseline, from runs {listed(runs, 2)}"
    saved = moment(side.started)
    if side.commit:
        saved += f", commit {side.commit[:8]}"
    if side.label == "the baseline":
        return f"its baseline ({saved})"
    return f"{side.label} ({saved})"


def _unless_over_all_cases(summary: Summary) -> str:
    for target in summary.targets.values():
        if target.change and target.change.cases < target.metrics.cases:
            return "; changes leave out the cases that cannot be compared"
    return ""


def verdict_line(summary: Summary) -> str:
    """Formats the verdict, and says so if it covers only some of the cases."""
    verdict = summary.verdict.upper()
    return f"{verdict} (filtered)" if summary.run.filtered else verdict


def outcome(target: TargetSummary) -> str:
    """Returns a target's main reason or, if it has none, its score and the smallest detectable drop."""
    if target.main_reason:
        return target.main_reason
    return "; ".join(filter(None, [wording.score(target.metrics), target.assurance]))


def before_cases(target: TargetSummary) -> str:
    """Returns the words that introduce a main reason's cases. For a drop, only those that fell most are named."""
    return "most in" if "drop" in target.rules and "violations" not in target.rules else "in"


def notes(summary: Summary) -> list[str]:
    """The targets' notes, each said once, with the targets that it is about."""
    about: dict[str, list[str]] = {}
    for name, target in summary.targets.items():
        for note in target.notes:
            if note in target.info.notes:
                note = f"in requests, {note}"
            note = note.removesuffix(f"; {target.assurance}")  # it is already shown beside the pass
            about.setdefault(note, []).append(name)
    said = []
    for note, names in about.items():
        if len(names) < len(summary.targets):
            note = f"{listed(names, _MOST_NAMED)}: {note}"
        said.append(note)
    return said


def edits(summary: Summary) -> list[tuple[str, Edit]]:
    """Returns each distinct edit once, with a heading that names its cases, and its targets if it is not in all."""
    targets_of: dict[Edit, list[str]] = {}
    for name, target in summary.targets.items():
        for edit in target.edits:
            targets_of.setdefault(edit, []).append(name)
    headed: list[tuple[str, Edit]] = []
    for edit, names in targets_of.items():
        headed.append((_heading(edit, names if len(names) < len(wording.candidates(summary)) else ()), edit))
    return headed


def _heading(edit: Edit, targets: Sequence[str]) -> str:
    is_named = edit.lost or len(edit.cases) <= _MOST_NAMED
    cases = listed(edit.cases) if is_named else plural(len(edit.cases), "case")
    heading = f"{cases} {edit.title}" if edit.lost else f"{wording.capitalized(edit.title)}, in {cases}"
    if targets:
        heading += f", for {listed(targets, _MOST_NAMED)}"
    return f"{heading}; {edit.remark}" if edit.remark else heading


def edit_lines(edit: Edit, most: int, characters: int) -> list[str]:
    """Formats an edit's diff lines. If some are left out, a last line counts them."""
    lines = [f"{line[0]} {one_line(shortened(line[1:], characters))}" for line in edit.lines[:most]]
    left_out = len(edit.lines[most:]) + edit.more_lines
    if left_out:
        lines.append(f"  … and {plural(left_out, 'more line')}")
    return lines


class _AtFault(NamedTuple):
    """A case named in a main reason. The most severe sorts first."""

    spares_target: bool  # the target does not fail
    is_safe: bool
    minus_cases: int  # the number of cases in that reason, negated so that more sort first
    place: int
    target: str
    case: str


def worst_case(summary: Summary) -> tuple[str, str] | None:
    """Returns the target and case to look at first: one at fault in the most severe main reason."""
    at_fault = []
    for name, target in summary.targets.items():
        for place, case in enumerate(target.main_cases):
            if target.cases[case].metrics.trials:
                is_safe = "unsafe" not in target.cases[case].flags
                at_fault.append(_AtFault(target.verdict != "fail", is_safe, -len(target.main_cases), place, name, case))
    if not at_fault:
        return None
    worst = min(at_fault)
    return worst.target, worst.case


def _is_repairable(target: TargetSummary) -> bool:
    """Whether to suggest `repair`: the target fails on behaviour, and this run is not itself a repair."""
    fails_on_cases = not {"violations", "drop", "nothing_passes"}.isdisjoint(target.rules)
    return target.verdict == "fail" and fails_on_cases and not target.info.in_repair


def next_steps(summary: Summary, commands: ShellCommands) -> list[NextStep]:
    """The gate's remedies, each once; and for a failure, the commands that repair it and show it."""
    needed_by: dict[str, list[str]] = {}
    for name, target in summary.targets.items():
        if target.remedy:
            needed_by.setdefault(wording.capitalized(target.remedy), []).append(name)
    steps = []
    for remedy, names in needed_by.items():
        if len(names) < len(wording.candidates(summary)):
            remedy += f", for {listed(names, _MOST_NAMED)}"
        steps.append(NextStep(f"{remedy}."))
    repairable = [name for name, target in summary.targets.items() if _is_repairable(target)]
    if repairable and summary.against and summary.against not in repairable:
        steps.append(NextStep("To look for a prompt that fixes it, within a budget:", commands.repair(repairable[0])))
    worst = worst_case(summary)
    if worst:
        name, case = worst
        steps.append(NextStep("To see the worst case, with the command that reruns it:", commands.show(case, name)))
    return steps
