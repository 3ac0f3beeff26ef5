"""What the page's script draws: every case, and as many traces as fit.

Values that repeat are stored once, in a pool, and named by their place in it. Traces are added in order of need until
the page is full, so its size, the time to write it and the memory for that are bounded whatever the run holds.
"""

from collections.abc import Container, Iterator
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject, encode
from evalmatrix.base.text import clip, printable
from evalmatrix.reports import wording
from evalmatrix.reports.alignment import Pair, align, first_difference
from evalmatrix.reports.choosing import Address, Chooser, urgency
from evalmatrix.reports.commands import quoted, rerun_command, rerun_options, show_command, show_options
from evalmatrix.reports.figures import between, duration, money, percent
from evalmatrix.reports.screen import one_line
from evalmatrix.reports.traces import Trace
from evalmatrix.store.records import Trial
from evalmatrix.store.runs import Store, StoredRun
from evalmatrix.summary.records import CaseSummary, Cause, Metrics, Summary, TargetSummary

MOST_BYTES = 8_000_000
MOST_TRACES = 5_000
MOST_READ = 1_000_000_000  # bytes of stored trials
MOST_CHARACTERS, FEWEST_CHARACTERS = 2_000, 160  # of one text; the longer the trace, the fewer
TRACE_CHARACTERS = 40_000
MOST_STEPS = 2_000


def script_safe(value: Json) -> bytes:
    """JSON that cannot end the element that holds it."""
    return encode(value).replace(b"<", b"\\u003c")


class Pool:
    def __init__(self) -> None:
        self._places: dict[bytes, int] = {}
        self.size = 0

    def add(self, value: Json) -> int:
        encoded = script_safe(value)
        if encoded not in self._places:
            self._places[encoded] = len(self._places)
            self.size += len(encoded) + 1
        self.size += 7  # for naming it
        return self._places[encoded]

    def values(self) -> list[Raw]:
        return [Raw(encoded) for encoded in self._places]


class Example(NamedTuple):
    """A trial that shows a cause."""

    target: str
    case: str
    trial: int
    text: str


class Want(NamedTuple):
    target: str
    case: str
    trials: Container[int]
    last: int


def _letters(pairs: list[Pair]) -> str:
    """A letter a row: both sides, left only or right only, each as same, wording or differs."""
    marks = {"same": 0, "wording": 1, "differs": 2}
    return "".join(("=~!" if left and right else "[(<" if left else "])>")[marks[mark]] for left, right, mark in pairs)


def _most(trial: Trial) -> int:
    return max(FEWEST_CHARACTERS, min(MOST_CHARACTERS, TRACE_CHARACTERS // (len(trial.transcript) + 1)))


def _point(name: str, verdict: str, metrics: Metrics) -> JsonObject:
    """A place in the charts."""
    return {
        "name": one_line(name),
        "verdict": verdict,
        "rate": metrics.pass_rate,
        "interval": metrics.interval,
        "quality": f"{percent(metrics.pass_rate)} pass ({between(metrics.interval)})",
        "cost": {"value": metrics.list_cost_per_trial, "text": money(metrics.list_cost_per_trial)},
        "latency": {"value": metrics.latency_p50, "text": duration(metrics.latency_p50)},
    }


def _baseline_points(summary: Summary) -> list[JsonObject]:
    """Only where there is one: a point for each target's own baseline would crowd the charts."""
    saved = {
        target.compared_with: target.reference
        for target in summary.targets.values()
        if target.reference and target.compared_with and target.compared_with.source == "baseline"
    }
    return [_point(key.label, "reference", metrics) for key, metrics in saved.items() if len(saved) == 1]


class PageData:
    def __init__(self, summary: Summary, run: StoredRun, store: Store) -> None:
        self._summary, self._run, self._chooser = summary, run, Chooser(summary, run, store)
        self._pool, self._read = Pool(), 0
        self._details: dict[tuple[str, str], int] = {}
        self._views: dict[tuple[str, str], dict[int, int]] = {}
        self._stored = lru_cache(maxsize=16)(self._load)
        self.traces = 0  # of this run's trials, how many the page holds
        self.causes_without_trace = 0
        self.baselines = _baseline_points(summary)

        worst: dict[str, tuple[object, ...]] = {}
        for target in summary.targets.values():
            for case_id, case in target.cases.items():
                worst[case_id] = min(worst.get(case_id, (2,)), urgency(case))
        self._order = {case_id: place for place, case_id in enumerate(sorted(worst, key=worst.__getitem__))}
        self._examples = {
            name: [self._example(name, cause) for cause in target.causes] for name, target in summary.targets.items()
        }
        self._cases = [self._case(case_id) for case_id in self._order]
        self._targets = [self._target(name, target) for name, target in summary.targets.items()]
        self._fixed_size = len(script_safe([self._cases, self._targets]))
        self._fill()

    def _case(self, case_id: str) -> list[Json]:
        info = self._run.manifest.cases[case_id]
        facts = self._pool.add(
            [one_line(info.kind), one_line(info.suite), quoted(info.suite), [*map(one_line, info.tags)]]
        )
        return [one_line(case_id), facts, *([] if quoted(case_id) == case_id else [quoted(case_id)])]

    def _cell(self, case: CaseSummary | None) -> int | None:
        if case is None:
            return None
        was = percent(case.reference.pass_rate) if case.reference and case.change else ""
        return self._pool.add([case.verdict, case.flags, case.outcomes, percent(case.metrics.pass_rate), was])

    def _cause(self, cause: Cause, example: Example | None = None) -> JsonObject:
        return {
            "cause": one_line(clip(cause.cause, 300)),
            "trials": cause.trials,
            "unsafe": cause.unsafe,
            "cases": [self._order[case] for case in cause.cases],
            "example": example and [self._order[example.case], example.trial, one_line(clip(example.text, 300))],
        }

    def _target(self, name: str, target: TargetSummary) -> JsonObject:
        metrics, point = target.metrics, _point(name, target.verdict, target.metrics)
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
        return point | {
            "rerun": " ".join(map(quoted, [name, *rerun_options(self._summary, name)])),
            "show": " ".join(map(quoted, [name, *show_options(self._summary)])),
            "cells": [self._cell(target.cases.get(case_id)) for case_id in self._order],
            "causes": [*map(self._cause, target.causes, self._examples[name])],
            "drifts": [*map(self._cause, target.drifts)],
        }

    def _example(self, name: str, cause: Cause) -> Example:
        for case_id, failure in wording.examples(self._summary.targets[name], cause):
            return Example(name, case_id, failure.trial, failure.text)
        return next(  # a case's summary has examples of its first few causes only
            Example(name, row.case, row.trial, problem.text)
            for row in self._run.rows(name, cause.cases[0])
            for problem in row.problems
            if (problem.cause, problem.unsafe) == (cause.cause, cause.unsafe)
        )

    def _cells(self) -> Iterator[tuple[str, str, CaseSummary]]:
        for case_id in self._order:
            for name, target in self._summary.targets.items():
                if case_id in target.cases:
                    yield name, case_id, target.cases[case_id]

    def _wants(self) -> Iterator[Want]:
        """Each case's failures, then an example of each case that changed, then of the others, then every trial."""
        for name, case_id, case in self._cells():
            if numbers := {failure.trial for failure in case.failures}:
                yield Want(name, case_id, numbers, max(numbers))
        for flagged in (True, False):
            for name, case_id, case in self._cells():
                if case.example and bool(case.flags) == flagged:
                    yield Want(name, case_id, [case.example], case.example)
        for letters in ("fue", "p"):
            for name, case_id, case in self._cells():
                if numbers := {number for number, letter in enumerate(case.outcomes, 1) if letter in letters}:
                    yield Want(name, case_id, numbers, max(numbers))

    def _full(self) -> bool:
        return self._fixed_size + self._pool.size > MOST_BYTES or self.traces >= MOST_TRACES

    def _fill(self) -> None:
        for name, case_id, number, _ in (
            each for rank in zip_longest(*self._examples.values()) for each in rank if each
        ):
            if not self._full():
                self._add(Want(name, case_id, [number], number))
            self.causes_without_trace += number not in self._views.get((name, case_id), ())
        for want in self._wants():
            if self._full() or self._read > MOST_READ:
                break
            self._add(want)
        for name, case_id, _ in self._cells():
            if self._fixed_size + self._pool.size > MOST_BYTES:
                break
            self._describe(name, case_id)

    def _describe(self, name: str, case_id: str) -> None:
        if (name, case_id) in self._details:
            return
        case, add = self._summary.targets[name].cases[case_id], self._pool.add
        failures = [
            [add(one_line(each.cause)), each.trials, each.trial, each.unsafe, add(printable(clip(each.text, 400)))]
            for each in case.failures
        ]
        figures = wording.cells("", case.metrics, case.change)[5:]
        reasons = [add(printable(clip(reason, 600))) for reason in case.reasons]
        self._details[name, case_id] = add([case.example, reasons, failures, add(one_line(case.drift)), figures])
        self._pool.size += 30  # for finding it

    def _load(self, address: Address) -> Trace | None:
        if (trial := address.load()) is None:
            return None
        self._read += len(encode(trial)) * address.trial
        return self._chooser.trace(address, trial, _most(trial)) if len(trial.transcript) <= MOST_STEPS else None

    def _counterpart(self, shown: Address, passed: bool) -> Trace | None:
        for each in self._chooser.counterparts(shown.target, shown.case, passed=passed):
            if trace := each if isinstance(each, Trace) else each != shown and self._stored(each):
                return trace
        return None

    def _trace(self, trace: Trace) -> int:
        add = self._pool.add
        entries = [add(replace(entry, spent="", given="", got="", injected=False)) for entry in trace.entries]
        return add([add(trace.title), trace.verdict, trace.spent, add(entries), [each.spent for each in trace.entries]])

    def _add(self, want: Want) -> None:
        self._describe(want.target, want.case)
        views = self._views.setdefault((want.target, want.case), {})
        if all(number in views for number in range(1, want.last + 1) if number in want.trials):
            return
        for trial in self._run.trials(want.target, want.case):
            self._read += len(encode(trial))
            if trial.trial in want.trials and trial.trial not in views and len(trial.transcript) <= MOST_STEPS:
                address = Address(self._run, want.target, want.case, trial.trial)
                right = self._chooser.trace(address, trial, _most(trial))
                left = self._counterpart(address, trial.verdict == "pass")
                pairs = align(left, right)
                view = [
                    self._trace(left) if left else None,
                    self._trace(right),
                    _letters(pairs),
                    first_difference(pairs),
                ]
                views[trial.trial] = self._pool.add(view)
                self.traces += 1
                if self._full() or self._read > MOST_READ:
                    return
            if trial.trial >= want.last:
                return

    def encoded(self) -> str:
        places = {name: place for place, name in enumerate(self._summary.targets)}
        opened = {
            f"{places[name]}/{self._order[case_id]}": [detail, self._views.get((name, case_id), {})]
            for (name, case_id), detail in self._details.items()
        }
        data = {"pool": self._pool.values(), "cases": self._cases, "targets": self._targets, "opened": opened}
        return script_safe(data | {"commands": self._commands(), "baselines": self.baselines}).decode()

    def _commands(self) -> JsonObject:
        """With CASE, SUITE and TARGET where the script puts quoted words. TARGET stands for its options too."""
        run = self._summary.run.id
        return {
            "rerun": rerun_command("SUITE", "CASE", "TARGET"),
            "show": show_command("CASE", run, "TARGET"),
            "showDashed": show_command("-CASE", run, "TARGET").replace("-CASE", "CASE"),
        }
