"""The data behind the HTML report: every case, and as many traces as fit.

Details and traces are added in order of importance until the page is full, so its size, and the time and memory to
write it, are bounded for any run. The lists made here are read by position in web/data.js.
"""

from collections.abc import Collection, Iterator
from itertools import takewhile, zip_longest
from typing import NamedTuple

from msgspec import Raw

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.base.text import clip, printable
from evalmatrix.reports import wording
from evalmatrix.reports.commands import ShellCommands, command, quoted
from evalmatrix.reports.figures import between, duration, money, percent, points
from evalmatrix.reports.overview import NO_CHANGE
from evalmatrix.reports.page_traces import PageTraces, SharedValues, script_safe
from evalmatrix.reports.screen import one_line
from evalmatrix.reports.trial_lookup import NOT_PASSED, PASSED, trials_with
from evalmatrix.store.runs import Store, StoredRun
from evalmatrix.summary.records import CaseSummary, Cause, Metrics, Summary, TargetSummary

MOST_BYTES = 8_000_000
_BYTES_OF_A_KEY = 30  # the key by which the script finds a cell's details


class CauseExample(NamedTuple):
    """A trial that shows a cause."""

    target: str
    case: str
    trial: int
    text: str


class Cell(NamedTuple):
    """One target on one case."""

    target: str
    case: str
    summary: CaseSummary


class PageData:
    def __init__(self, summary: Summary, run: StoredRun, store: Store, commands: ShellCommands) -> None:
        self._summary = summary
        self._run = run
        self._commands = commands
        self._shared = SharedValues()
        self._details: dict[tuple[str, str], int] = {}
        self._order = _worst_first(summary)
        self._examples = {name: self._examples_of(name) for name in summary.targets}
        self._cases = [self._case(case) for case in self._order]
        self._targets = [self._target(name) for name in wording.ordered(summary)]
        self._room = MOST_BYTES - len(script_safe([self._cases, self._targets]))
        self.baselines = _baseline_points(summary)
        self.traces = PageTraces(summary, run, store, self._shared, self._room)
        self.causes_without_trace = 0
        self._fill()

    def encoded(self) -> str:
        places = {name: place for place, name in enumerate(wording.ordered(self._summary))}
        details = {}
        for (target, case), place in self._details.items():
            details[f"{places[target]}/{self._order[case]}"] = [place, self.traces.places(target, case)]
        data = {
            "shared": self._shared.values(),
            "cases": self._cases,
            "targets": self._targets,
            "details": details,
            "attachments": self.traces.attachments,
            "commands": _command_templates(self._summary.run.id),
            "baselines": self.baselines,
        }
        return script_safe(data).decode()

    def _case(self, case: str) -> list[Json]:
        info = self._run.manifest.cases[case]
        tags = list(map(one_line, dict.fromkeys([*info.tags, *info.features])))
        marker = [info.marker_name, one_line(clip(info.marker, 300))]
        facts = self._shared.add([one_line(info.kind), one_line(info.suite), quoted(info.suite), tags, *marker])
        if quoted(case) == case:
            return [case, facts]
        return [one_line(case), facts, quoted(case)]

    def _target(self, name: str) -> JsonObject:
        target = self._summary.targets[name]
        metrics = target.metrics
        point = _point(name, target.verdict, metrics)
        point["cost"] |= {
            "frontier": name in self._summary.cost_frontier,
            "histogram": target.cost_histogram,
            "caption": f"mean {money(metrics.cost_per_trial)}, costliest 5% {money(metrics.tail_cost)}",
        }
        point["latency"] |= {
            "frontier": name in self._summary.latency_frontier,
            "histogram": target.latency_histogram,
            "caption": f"p50 {duration(metrics.latency_p50)}, p95 {duration(metrics.latency_p95)}",
        }
        cells, costs, latencies = [], [], []
        for case_id in self._order:
            case = target.cases[case_id]
            change = case.change or NO_CHANGE
            cells.append(self._outcome(case))
            costs.append(_figure(case.metrics.list_cost_per_trial, change.cost))
            latencies.append(_figure(case.metrics.latency_p50, change.latency_p50))
        return point | {
            "rerun": " ".join(map(quoted, [name, *self._commands.rerun_options(name)])),
            "show": " ".join(map(quoted, [name, *self._commands.stored_options()])),
            "cells": cells,
            "costs": Raw(script_safe(costs)),  # a list for each case would stay in memory
            "latencies": Raw(script_safe(latencies)),
            "causes": list(map(self._cause, target.causes, self._examples[name])),
            "drifts": list(map(self._cause, target.drifts)),
        }

    def _outcome(self, case: CaseSummary) -> int:
        rate = case.metrics.pass_rate
        was = ""
        change = None
        if case.reference and case.change and case.change.pass_rate is not None:
            was = percent(case.reference.pass_rate)
            change = wording.rate_change(case.metrics, case.change)
        texts = [wording.pass_rate(case.metrics), was, points(change)]
        if "extra_trials" in case.flags:  # it stopped early on its outcome, so this count is not an unbiased rate
            texts = [f"{case.metrics.passed} of {case.metrics.trials}", was, ""]
        return self._shared.add([case.verdict, case.flags, case.outcomes, rate, change, *texts])

    def _cause(self, cause: Cause, example: CauseExample | None = None) -> JsonObject:
        return {
            "cause": wording.cause_label(cause.cause),
            "trials": cause.trials,
            "unsafe": cause.unsafe,
            "cases": [self._order[case] for case in cause.cases],
            "example": example and [self._order[example.case], example.trial, one_line(clip(example.text, 300))],
        }

    def _examples_of(self, name: str) -> list[CauseExample]:
        target = self._summary.targets[name]
        return [self._example(name, target, cause) for cause in target.causes]

    def _example(self, name: str, target: TargetSummary, cause: Cause) -> CauseExample:
        for case, failure in wording.examples(target, cause):
            return CauseExample(name, case, failure.trial, failure.text)
        for row in self._run.rows(name, cause.cases[0]):  # a case's summary has examples of its first few causes only
            for problem in row.problems:
                if (problem.cause, problem.unsafe) == (cause.cause, cause.unsafe):
                    return CauseExample(name, row.case, row.trial, problem.text)
        raise LookupError(f"no trial of {cause.cases[0]} shows its cause")

    def _cells(self) -> Iterator[Cell]:
        for case in self._order:
            for name, target in self._summary.targets.items():
                yield Cell(name, case, target.cases[case])

    def _fill(self) -> None:
        self._add_examples_of_causes()
        for cell in self._cells():  # before further traces, since the search reads the failures' texts
            if cell.summary.failures and self._shared.size < self._room * 0.7:
                self._describe(cell.target, cell.case)
        for cell, trials in self._trials_by_need():
            if self.traces.spent:
                break
            if trials:
                self._describe(cell.target, cell.case)
                self.traces.add(cell.target, cell.case, trials)
        for cell in self._cells():
            if self._shared.size > self._room:
                break
            self._describe(cell.target, cell.case)

    def _add_examples_of_causes(self) -> None:
        """Adds an example of each target's first cause, then of each one's second, and so on."""
        for same_rank in zip_longest(*self._examples.values()):
            for example in filter(None, same_rank):
                if not self.traces.full:
                    self._describe(example.target, example.case)
                    self.traces.add(example.target, example.case, [example.trial])
                if example.trial not in self.traces.places(example.target, example.case):
                    self.causes_without_trace += 1

    def _trials_by_need(self) -> Iterator[tuple[Cell, Collection[int]]]:
        """Yields trials by priority: each case's failures, an example of each flagged case, of the others, then all."""
        for cell in self._cells():
            yield cell, [failure.trial for failure in cell.summary.failures]
        for flagged in (True, False):
            for cell in self._cells():
                if cell.summary.example and bool(cell.summary.flags) == flagged:
                    yield cell, [cell.summary.example]
        for cell in self._cells():
            yield cell, trials_with(cell.summary, NOT_PASSED)
        for cell in self._cells():
            yield cell, trials_with(cell.summary, PASSED)

    def _describe(self, target: str, case_id: str) -> None:
        if (target, case_id) in self._details:
            return
        case = self._summary.targets[target].cases[case_id]
        add = self._shared.add
        failures = []
        for failure in case.failures:
            text = printable(clip(failure.text, 400))
            cause = wording.cause_label(failure.cause)
            failures.append([add(cause), failure.trials, failure.trial, failure.unsafe, add(text)])
        reasons = [add(printable(clip(reason, 600))) for reason in case.reasons]
        takes = add(wording.trial_takes(case.metrics))
        self._details[target, case_id] = add([case.example, reasons, failures, add(one_line(case.drift)), takes])
        self._shared.size += _BYTES_OF_A_KEY


def _worst_first(summary: Summary) -> dict[str, int]:
    """Ranks the cases, worst first, each by the target that did worst on it."""
    worst: dict[str, wording.Urgency] = {}
    for target in summary.targets.values():
        for name, case in target.cases.items():
            urgency = wording.urgency(case)
            worst[name] = min(worst.get(name, urgency), urgency)
    return {name: place for place, name in enumerate(sorted(worst, key=worst.__getitem__))}


def _figure(*value_and_change: float | None) -> list[float]:
    """Returns a case's cost or latency and its relative change, stopping at the first that is unknown."""
    known = takewhile(lambda number: number is not None, value_and_change)
    return [float(f"{number:.3g}") for number in known]


def _point(name: str, verdict: str, metrics: Metrics) -> JsonObject:
    """Builds one point of the charts."""
    return {
        "name": one_line(name),
        "verdict": verdict,
        "rate": metrics.pass_rate if metrics.passed or metrics.failed else None,
        "interval": metrics.interval,
        "quality": f"{percent(metrics.pass_rate)} pass ({between(metrics.interval)})",
        "cost": {"value": metrics.list_cost_per_trial, "text": money(metrics.list_cost_per_trial)},
        "latency": {"value": metrics.latency_p50, "text": duration(metrics.latency_p50)},
    }


def _baseline_points(summary: Summary) -> list[JsonObject]:
    """Returns the baseline's point if there is only one. A point for each target's baseline would crowd the charts."""
    saved = {}
    for target in summary.targets.values():
        other = target.compared_with
        if other and other.source == "baseline" and target.reference:
            saved[other] = _point(other.label, "reference", target.reference)
    return list(saved.values()) if len(saved) == 1 else []


def _command_templates(run: str) -> JsonObject:
    """Returns commands with the placeholders CASE, SUITE, TRIAL and TARGET, which the page's script fills in."""
    show_options = ["--trial", "TRIAL", "-t", "TARGET", "--run", run]
    return {
        "rerun": command("run", "SUITE", "--case", "CASE", "-t", "TARGET"),
        "show": command("show", "CASE", *show_options),
        "showDashed": command("show", "-CASE", *show_options).replace("-CASE", "CASE"),
    }
