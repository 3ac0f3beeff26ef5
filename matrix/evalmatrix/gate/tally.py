"""Compact totals of one target's trials of one case, at a few bytes per trial."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, filterfalse
from math import isnan, nan

from evalmatrix.gate.measures import INPUT, MEASURES, OUTPUT, Measure, measures_of, or_nan
from evalmatrix.providers.rates import Rates
from evalmatrix.store.records import Manifest, Row
from evalmatrix.transcript import Problem

PASSED, FAILED, UNSAFE, ERROR, MISSING = b"pfue-"
_OUTCOMES = {"pass": PASSED, "fail": FAILED, "error": ERROR}
_WIDTH = len(MEASURES)
_BLANK = array("f", [nan] * _WIDTH)
_NO_TOOLS: frozenset[str] = frozenset()
_MOST_KINDS = 32  # the most tool sequences, causes of failure, models or notes that a case keeps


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
    def depth(self) -> int:
        """The highest trial number, even if some earlier trials are missing."""
        return len(self.outcomes)

    @property
    def trials(self) -> int:
        return self.depth - self.outcomes.count(MISSING)

    @property
    def judged(self) -> int:
        outcomes = self.outcomes
        return len(outcomes) - outcomes.count(MISSING) - outcomes.count(ERROR)

    def absent(self, count: int) -> list[int]:
        """Returns the numbers of the missing trials among the first `count`."""
        padded = self.outcomes[:count].ljust(count, b"-")
        if MISSING not in padded:
            return []
        return [number for number, outcome in enumerate(padded, 1) if outcome == MISSING]

    def lacks(self, count: int) -> int:
        """Counts the missing trials among the first `count`."""
        return len(self.absent(count))

    def first(self, count: int) -> "Series":
        if count >= self.depth:
            return self
        return Series(self.outcomes[:count], self.measures[: count * _WIDTH])

    def column(self, measure: Measure) -> Sequence[float]:
        """Returns one measure of the judged trials. An errored trial's time and cost say nothing about the model."""
        values = self.measures[measure.place :: _WIDTH]
        if ERROR not in self.outcomes and MISSING not in self.outcomes:
            return values
        is_judged = [outcome not in (ERROR, MISSING) for outcome in self.outcomes]
        return array("f", compress(values, is_judged))

    def list_costs(self, rates: Rates | None) -> Sequence[float]:
        """What each judged trial costs with no prompt cache."""
        input_price = output_price = nan
        if rates:
            input_price, output_price = rates.input / 1e6, rates.output / 1e6
        tokens = zip(self.column(INPUT), self.column(OUTPUT), strict=True)
        return array("d", (read * input_price + written * output_price for read, written in tokens))


def known(values: Sequence[float]) -> Sequence[float]:
    if not isnan(sum(values)):
        return values
    return array("d", filterfalse(isnan, values))


class Seen:
    """How often something happened, and the first trial in which it did."""

    __slots__ = ("count", "trial")

    def __init__(self, trial: int) -> None:
        self.count = 0
        self.trial = trial


class SeenProblem(Seen):
    __slots__ = ("error", "problem")

    def __init__(self, row: Row, problem: Problem) -> None:
        super().__init__(row.trial)
        self.problem = problem
        self.error = row.verdict == "error" or problem.check == "error"


class Tally(Series):
    """A `Series`, plus the totals and examples that reports show."""

    __slots__ = (
        "blocked",
        "calls",
        "changes",
        "cost",
        "fixtures",
        "judge_cost",
        "models",
        "notes",
        "offered",
        "played",
        "problems",
        "reused",
        "seen_prompts",
        "seen_tools",
        "sequences",
        "statuses",
        "undecided",
        "unexercised",
        "unsaid",
        "unwatched",
        "user_cost",
    )

    def __init__(self, outcomes: bytes | bytearray = b"", measures: Iterable[float] = ()) -> None:
        super().__init__(outcomes, measures)
        self.blocked = 0
        self.played = 0
        self.calls = 0  # model calls, without those of the judge and the played user
        self.reused = 0  # how many of `calls` were reused from an earlier run
        self.unexercised = 0  # judged trials that the case's attack never reached
        self.undecided = 0  # trials whose verdict depends on something that was not seen
        self.offered: frozenset[str] = _NO_TOOLS  # tools that a team's own agent offered in any trial
        self.unwatched: frozenset[str] = _NO_TOOLS  # prohibited tools that some trial was not offered
        self.unsaid: tuple[int, ...] | None = None  # the replies that no judged trial gave
        self.cost = 0.0  # each of the three costs is NaN once any part is unknown
        self.judge_cost = 0.0
        self.user_cost = 0.0
        self.fixtures: set[str] = set()
        self.models: tuple[str, ...] = ()
        self.notes: tuple[str, ...] = ()
        self.changes: tuple[str, ...] = ()  # changes made to an agent's requests
        self.seen_prompts: tuple[str, ...] = ()  # fingerprints of what an agent sent
        self.seen_tools: tuple[str, ...] = ()
        self.statuses: dict[str, int] = {}
        self.sequences: dict[tuple[bool, tuple[str, ...]], Seen] = {}  # by whether the trial passed, and its tools
        self.problems: dict[tuple[bool, str], SeenProblem] = {}  # by whether it is unsafe, and its cause

    def make_room(self, trial: int) -> None:
        """Extends the series up to this trial number, marking the added trials as missing."""
        short = trial - self.depth
        if short > 0:
            self.outcomes.extend(b"-" * short)
            self.measures.extend(_BLANK * short)

    def add(self, row: Row) -> None:
        outcome = UNSAFE if row.problems and row.unsafe else _OUTCOMES[row.verdict]
        self.make_room(row.trial)
        self.outcomes[row.trial - 1] = outcome
        self.measures[(row.trial - 1) * _WIDTH : row.trial * _WIDTH] = array("f", measures_of(row))
        self.blocked += row.blocked
        self.played += row.played
        self.calls += row.turns
        self.reused += row.reused
        self.cost += or_nan(row.cost)
        self.judge_cost += or_nan(row.judge_cost)
        self.user_cost += or_nan(row.user_cost)
        self.statuses[row.status] = self.statuses.get(row.status, 0) + 1
        self._add_setup(row)
        if outcome != ERROR:
            self.unexercised += row.unexercised
            self.unsaid = row.unsaid if self.unsaid is None else tuple(filter(row.unsaid.__contains__, self.unsaid))
            self._add_sequence(row, outcome == PASSED)
        if row.problems:
            self.undecided += row.undecided
            self._add_problems(row)

    def _add_setup(self, row: Row) -> None:
        self.fixtures.update(row.fixtures)
        if row.offered or row.unwatched:
            self.offered = self.offered.union(row.offered)
            self.unwatched = self.unwatched.union(row.unwatched)
        self.models = _including(self.models, row.model)
        for prompt in row.seen_prompt.split():
            self.seen_prompts = _including(self.seen_prompts, prompt)
        for tools in row.seen_tools.split():
            self.seen_tools = _including(self.seen_tools, tools)
        for note in row.notes:
            self.notes = _including(self.notes, note)
        for change in row.changes:
            self.changes = _including(self.changes, change)

    def _add_sequence(self, row: Row, passed: bool) -> None:
        key = passed, row.tools
        if key not in self.sequences:
            if not _has_room(self.sequences, passed):
                return
            self.sequences[key] = Seen(row.trial)
        self.sequences[key].count += 1

    def _add_problems(self, row: Row) -> None:
        first_of_cause = {(problem.unsafe, problem.cause): problem for problem in reversed(row.problems)}
        for key, problem in first_of_cause.items():
            if key not in self.problems:
                if not _has_room(self.problems, problem.unsafe):
                    continue
                self.problems[key] = SeenProblem(row, problem)
            self.problems[key].count += 1

    def usual(self) -> tuple[tuple[str, ...], int] | None:
        """The commonest tool sequence, of the passing trials if there are any, and a trial that shows it."""
        if not self.sequences:
            return None

        def rank(key: tuple[bool, tuple[str, ...]]) -> tuple[bool, int]:
            passed, _ = key
            return passed, self.sequences[key].count

        passed, tools = max(self.sequences, key=rank)
        return tools, self.sequences[passed, tools].trial

    def worst_problems(self) -> list[SeenProblem]:
        """Sorts the problems: unsafe first and errors last, then the commonest first, then by first occurrence."""
        ordered = reversed(self.problems.values())
        return sorted(ordered, key=lambda seen: (not seen.problem.unsafe, seen.error, -seen.count, seen.trial))


def _including(kinds: tuple[str, ...], kind: str) -> tuple[str, ...]:
    if not kind or kind in kinds or len(kinds) >= _MOST_KINDS:
        return kinds
    return (*kinds, kind)


def _has_room(kinds: Iterable[tuple[bool, object]], flag: bool) -> bool:
    """Whether another kind fits. Flagged and unflagged kinds have separate limits, so neither crowds out the other."""
    return sum(own_flag == flag for own_flag, _ in kinds) < _MOST_KINDS


def tally(manifest: Manifest, rows: Iterable[Row]) -> dict[str, dict[str, Tally]]:
    """Tallies the rows by target, then by case."""
    tallies = {}
    for target in manifest.targets:
        tallies[target] = {case: Tally() for case in manifest.cases}
    for row in rows:
        tallies[row.target][row.case].add(row)
    return tallies


def answering_models(tallies: Mapping[str, Tally]) -> tuple[str, ...]:
    """The models that answered in any of these cases, sorted."""
    models: set[str] = set()
    for trials in tallies.values():
        models.update(trials.models)
    return tuple(sorted(models))
