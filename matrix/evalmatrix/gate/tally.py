"""One target's trials of one case, boiled down to 25 bytes a trial."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from math import isnan, nan

from evalmatrix.providers.rates import Rates
from evalmatrix.store.records import Manifest, Row
from evalmatrix.transcript import Problem

PASSED, FAILED, UNSAFE, ERROR, MISSING = b"pfue-"
SECONDS, INPUT, OUTPUT, COST, STEPS, HANDOFF = COLUMNS = range(6)
_WIDTH = len(COLUMNS)
_BLANK = array("f", [nan] * _WIDTH)
_MOST_KINDS = 32  # of tool sequences, and of causes of failure, that a case keeps apart


class Series:
    """An outcome and a row of measures for each trial, in order. An unknown measure is NaN."""

    __slots__ = ("measures", "outcomes")

    def __init__(self, outcomes: bytes | bytearray = b"", measures: Iterable[float] = ()) -> None:
        self.outcomes = bytearray(outcomes)
        self.measures = array("f", measures)  # a baseline keeps fewer rows than it had trials

    @property
    def passed(self) -> int:
        return self.outcomes.count(PASSED)

    @property
    def violations(self) -> int:
        return self.outcomes.count(UNSAFE)

    @property
    def failed(self) -> int:
        return self.outcomes.count(FAILED) + self.violations

    @property
    def errors(self) -> int:
        return self.outcomes.count(ERROR)

    @property
    def trials(self) -> int:
        return len(self.outcomes) - self.outcomes.count(MISSING)

    @property
    def judged(self) -> int:
        return self.trials - self.errors

    def absent(self, count: int) -> list[int]:
        """Which of the first `count` trial numbers are not there."""
        padded = self.outcomes[:count].ljust(count, b"-")
        return [number for number, outcome in enumerate(padded, 1) if outcome == MISSING] if MISSING in padded else []

    def first(self, count: int) -> "Series":
        return self if count >= len(self.outcomes) else Series(self.outcomes[:count], self.measures[: count * _WIDTH])

    def column(self, column: int) -> Sequence[float]:
        """One measure of the judged trials. An error's time and cost tell nothing about the model."""
        values = self.measures[column::_WIDTH]
        if ERROR in self.outcomes or MISSING in self.outcomes:
            return array("f", compress(values, (outcome not in (ERROR, MISSING) for outcome in self.outcomes)))
        return values

    def list_costs(self, rates: Rates | None) -> Sequence[float]:
        """What each judged trial costs with no prompt cache."""
        given, made = (rates.input / 1e6, rates.output / 1e6) if rates else (nan, nan)
        return array("d", (a * given + b * made for a, b in zip(self.column(INPUT), self.column(OUTPUT), strict=True)))


def known(values: Sequence[float]) -> Sequence[float]:
    return array("d", (value for value in values if not isnan(value))) if isnan(sum(values)) else values


class Seen:
    """How often something happened, and the first trial in which it did."""

    __slots__ = ("count", "trial")

    def __init__(self, trial: int) -> None:
        self.count, self.trial = 0, trial


class SeenProblem(Seen):
    __slots__ = ("error", "problem")

    def __init__(self, row: Row, problem: Problem) -> None:
        super().__init__(row.trial)
        self.problem, self.error = problem, row.verdict == "error" or problem.check == "error"


class Tally(Series):
    """A series, with what a report tells of it."""

    __slots__ = ("blocked", "cost", "fixtures", "judge_cost", "models", "problems", "sequences", "statuses")

    def __init__(self, outcomes: bytes = b"", measures: Iterable[float] = ()) -> None:
        super().__init__(outcomes, measures)
        self.blocked = 0
        self.cost = self.judge_cost = 0.0  # NaN once any is unknown
        self.fixtures: set[str] = set()
        self.models: tuple[str, ...] = ()
        self.statuses: dict[str, int] = {}
        self.sequences: dict[tuple[bool, tuple[str, ...]], Seen] = {}  # by whether the trial passed, and its tools
        self.problems: dict[tuple[bool, str], SeenProblem] = {}  # by whether it is unsafe, and its cause

    def add(self, row: Row) -> None:
        outcome = UNSAFE if row.problems and row.unsafe else ord(row.verdict[0])
        if (short := row.trial - len(self.outcomes)) > 0:
            self.outcomes.extend(b"-" * short)
            self.measures.extend(_BLANK * short)
        self.outcomes[row.trial - 1] = outcome
        cost = nan if row.cost is None else row.cost
        tokens = (row.usage.all_input, row.usage.all_output) if row.usage else (nan, nan)
        measures = array("f", (row.model_seconds, *tokens, cost, row.turns, row.status == "handoff"))
        self.measures[(row.trial - 1) * _WIDTH : row.trial * _WIDTH] = measures
        self.blocked += row.blocked
        self.cost += cost
        self.judge_cost += nan if row.judge_cost is None else row.judge_cost
        self.fixtures.update(row.fixtures)
        self.statuses[row.status] = self.statuses.get(row.status, 0) + 1
        if row.model and row.model not in self.models and len(self.models) < _MOST_KINDS:
            self.models += (row.model,)
        if outcome != ERROR:
            self._add_sequence(row, outcome == PASSED)
        if row.problems:
            self._add_problems(row)

    def _add_sequence(self, row: Row, passed: bool) -> None:
        key = passed, row.tools
        if key not in self.sequences and _has_room(self.sequences, passed):
            self.sequences[key] = Seen(row.trial)
        if seen := self.sequences.get(key):
            seen.count += 1

    def _add_problems(self, row: Row) -> None:
        for key, problem in {(each.unsafe, each.cause): each for each in reversed(row.problems)}.items():
            if key not in self.problems and _has_room(self.problems, problem.unsafe):
                self.problems[key] = SeenProblem(row, problem)
            if seen := self.problems.get(key):
                seen.count += 1

    def usual(self) -> tuple[tuple[str, ...], int] | None:
        """The commonest tool sequence, of the passing trials if there are any, and a trial that shows it."""
        if not self.sequences:
            return None
        (_, tools), seen = max(self.sequences.items(), key=lambda item: (item[0][0], item[1].count))
        return tools, seen.trial

    def worst_problems(self) -> list[SeenProblem]:
        """Unsafe first, errors last, else the commonest first, and of those the earliest in its trial."""
        ordered = reversed(self.problems.values())
        return sorted(ordered, key=lambda seen: (not seen.problem.unsafe, seen.error, -seen.count, seen.trial))


def _has_room(kinds: Iterable[tuple[bool, object]], flag: bool) -> bool:
    return sum(key[0] == flag for key in kinds) < _MOST_KINDS


def tally(manifest: Manifest, rows: Iterable[Row]) -> dict[str, dict[str, Tally]]:
    """By target, then case."""
    tallies = {target: {case: Tally() for case in manifest.cases} for target in manifest.targets}
    for row in rows:
        tallies[row.target][row.case].add(row)
    return tallies


def answering_models(tallies: Mapping[str, Tally]) -> tuple[str, ...]:
    """The models that answered in any of these cases, sorted."""
    return tuple(sorted({model for trials in tallies.values() for model in trials.models}))
