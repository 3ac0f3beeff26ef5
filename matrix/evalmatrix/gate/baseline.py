"""The baseline: counts, timings and tool definitions of the runs that were accepted, in one file kept in git."""

from collections.abc import Mapping
from itertools import chain
from math import isnan, nan
from pathlib import Path, PurePosixPath
from typing import Annotated, TypeAlias

from msgspec import Meta

from evalmatrix.base.jsonvalue import JsonObject, fingerprint, plain
from evalmatrix.gate.differences import CaseSetup, SentByAgent, Setup
from evalmatrix.gate.measures import COST, MEASURES, Measure, or_nan
from evalmatrix.gate.stats import mean
from evalmatrix.gate.tally import Seen, Series, Tally
from evalmatrix.providers.rates import Rates
from evalmatrix.store.baseline_file import laid_out
from evalmatrix.store.migrations import BASELINE_FORMAT, read_baseline
from evalmatrix.store.records import Manifest, Sent
from evalmatrix.store.runs import MAX_TRIALS
from evalmatrix.transcript import Record, ToolSpec

SAMPLES = 20  # trials of a case whose times and tokens are kept
_KEYS = {measure.key for measure in MEASURES}

Count: TypeAlias = Annotated[int, Meta(ge=0, le=10**12)]
Amount: TypeAlias = Annotated[float, Meta(ge=0, le=1e12)]
Values: TypeAlias = tuple[Count | Amount | None, ...]

_UNKNOWN: Values = (None,)


class SavedResult(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The pass count and measures that a baseline keeps for one case.

    `measures` maps each measure's key to one value per sampled trial, or to a single value that stands for all trials.
    A missing measure is unknown.
    """

    passed: Count
    trials: Annotated[int, Meta(ge=1, le=MAX_TRIALS)]
    measures: dict[str, Values]

    def __post_init__(self) -> None:
        if self.passed > self.trials:
            raise ValueError("more outcomes than trials")
        unknown = self.measures.keys() - _KEYS
        if unknown:
            raise ValueError(f'there is no measure "{min(unknown)}"')
        lengths = set(map(len, self.measures.values()))
        if lengths - {1, self._samples()}:
            raise ValueError("the timings and tokens do not match the trials")

    def _samples(self) -> int:
        most = max(map(len, self.measures.values()), default=0)
        return most if most > 1 else min(self.trials, SAMPLES)

    def _rows(self) -> list[float]:
        samples = self._samples()
        rows = [nan] * (samples * len(MEASURES))
        for measure in MEASURES:
            values = [or_nan(value) / measure.scale for value in self.measures.get(measure.key, _UNKNOWN)]
            if len(values) == 1:
                values *= samples
            rows[measure.place :: len(MEASURES)] = values
        return rows

    def as_tally(self) -> Tally:
        return Tally((b"p" * self.passed).ljust(self.trials, b"f"), self._rows())


class SavedCase(SavedResult, frozen=True, kw_only=True, forbid_unknown_fields=True):
    violations: Count = 0
    unexercised: Count = 0
    blocked: Count = 0
    golden: tuple[str, ...] | None = None  # the commonest tool sequence of the passing trials
    golden_trial: Count = 0  # 0 if there is none, or it is not in the target's `run`
    suite: str
    fingerprint: str
    prompt: str
    tools: str
    seen_prompts: tuple[str, ...] = ()  # fingerprints of what an agent sent
    seen_tools: tuple[str, ...] = ()
    user_target: str = ""
    judges: tuple[str, ...] = ()
    fixtures: tuple[str, ...] = ()  # fingerprints of the fixtures that answered
    checks: dict[str, tuple[str, ...]] = {}  # as `check_fingerprints` gives them
    tool_set: str = ""  # a key of `Baseline.tool_sets`; empty if its run did not store them
    prompts: tuple[str, ...] | None = None  # keys of `Baseline.prompts`; None if they were not saved
    accepted: SavedResult | None = None  # the last accepted result, if it differs from this one

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.passed + self.violations > self.trials or self.unexercised > self.trials:
            raise ValueError("more outcomes than trials")

    def as_tally(self) -> Tally:
        outcomes = b"p" * self.passed + b"u" * self.violations
        result = Tally(outcomes.ljust(self.trials, b"f"), self._rows())
        result.blocked = self.blocked
        result.unexercised = self.unexercised
        mean_cost = self.measures.get(COST.key, _UNKNOWN)[0]
        result.cost = or_nan(mean_cost) * self.trials
        result.judge_cost = nan
        result.user_cost = nan
        result.seen_prompts = self.seen_prompts
        result.seen_tools = self.seen_tools
        if self.golden is not None:
            result.sequences[True, self.golden] = Seen(self.golden_trial)
        return result


class SavedTarget(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    run: str
    started: str
    commit: str = ""
    protocol: str
    model: str
    answered: tuple[str, ...] = ()  # the models that answered
    params: JsonObject = {}  # as `brief_params` gives them
    prompt: str = ""
    appended: str = ""  # fingerprint of `append_prompt`
    env: dict[str, str] = {}
    simulated: bool = False
    rates: Rates | None = None
    fixtures: tuple[str, ...] = ()  # fingerprints of every fixture that the cases could use
    cases: Annotated[dict[str, SavedCase], Meta(min_length=1)]

    def __post_init__(self) -> None:
        if self.rates and min(self.rates.input, self.rates.output) < 0:
            raise ValueError("a price is negative")

    def setup(self) -> Setup:
        cases = {}
        for name, case in self.cases.items():
            sent = SentByAgent(case.seen_prompts, case.seen_tools)
            cases[name] = CaseSetup(case.fingerprint, case.prompt, case.tools, case.user_target, sent, case.judges)
        answered = tuple(sorted(self.answered))
        return Setup(
            self.protocol,
            self.model,
            self.params,
            self.prompt,
            self.simulated,
            answered,
            cases,
            self.appended,
            self.env,
        )


class Baseline(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: int
    targets: dict[str, SavedTarget]
    tools: dict[str, ToolSpec] = {}  # `tools`, `tool_sets` and `prompts` are keyed by fingerprint
    tool_sets: dict[str, tuple[str, ...]] = {}
    prompts: dict[str, tuple[str, ...]] = {}  # line by line

    def tools_of(self, case: SavedCase) -> list[ToolSpec] | None:
        """Returns the case's tool definitions, or None if any is missing, as after a git merge of two saves."""
        try:
            return [self.tools[key] for key in self.tool_sets[case.tool_set]]
        except KeyError:
            return None

    def prompts_of(self, case: SavedCase) -> tuple[str, ...] | None:
        if case.prompts is None or not all(key in self.prompts for key in case.prompts):
            return None
        return tuple("\n".join(self.prompts[key]) for key in case.prompts)


class BaselineTexts:
    """The tool definitions and prompts of a baseline that is being saved."""

    def __init__(self, old: Baseline) -> None:
        self._tools = dict(old.tools)
        self._tool_sets = dict(old.tool_sets)
        self._prompts = dict(old.prompts)

    def add_tools(self, sent: Sent) -> str:
        """Stores the tool definitions, and returns the key for `SavedCase.tool_set`."""
        tools = {fingerprint(tool): tool for tool in sorted(sent.tools, key=lambda tool: tool.name)}
        key = fingerprint(list(tools))
        self._tools |= tools
        self._tool_sets[key] = tuple(tools)
        return key

    def tools_of(self, case: SavedCase) -> list[ToolSpec]:
        """Returns the case's tool definitions, skipping any that is missing."""
        return [self._tools[key] for key in self._tool_sets.get(case.tool_set, ()) if key in self._tools]

    def add_prompts(self, sent: Sent) -> tuple[str, ...]:
        """Stores the prompts, and returns the keys for `SavedCase.prompts`."""
        prompts = {fingerprint(prompt): tuple(prompt.split("\n")) for prompt in sent.prompts}
        self._prompts |= prompts
        return tuple(prompts)

    def baseline_of(self, targets: Mapping[str, SavedTarget]) -> Baseline:
        """Builds the baseline, keeping only the texts that these targets use, in a stable order for small diffs."""
        tool_sets: dict[str, tuple[str, ...]] = {}
        prompts: dict[str, tuple[str, ...]] = {}
        for _, target in sorted(targets.items()):
            for case in target.cases.values():
                if case.tool_set in self._tool_sets:
                    tool_sets[case.tool_set] = self._tool_sets[case.tool_set]
                prompts |= {key: self._prompts[key] for key in case.prompts or () if key in self._prompts}
        named = set(chain.from_iterable(tool_sets.values()))
        by_name = sorted(self._tools.items(), key=lambda item: (item[1].name, item[0]))
        tools = {key: tool for key, tool in by_name if key in named}
        return Baseline(
            format=BASELINE_FORMAT, targets=dict(targets), tools=tools, tool_sets=tool_sets, prompts=prompts
        )


def load_baseline(path: Path) -> Baseline:
    return read_baseline(path, Baseline)


def saved_measures(trials: Series) -> dict[str, Values]:
    """Builds `SavedResult.measures` from trials that were all judged."""
    saved = {}
    for measure in MEASURES:
        values = _samples(trials, measure) if measure.sampled else _mean(trials, measure)
        if values != _UNKNOWN:
            saved[measure.key] = values
    return saved


def _mean(trials: Series, measure: Measure) -> Values:
    value = mean(trials.column(measure))
    if isnan(value):
        return _UNKNOWN
    return (float(f"{value:.4g}"),)


def _samples(trials: Series, measure: Measure) -> Values:
    values = trials.column(measure)
    count = min(len(values), SAMPLES)
    picked = []
    for place in range(count):
        value = values[place * len(values) // count]
        picked.append(None if isnan(value) else round(value * measure.scale))
    if len(set(picked)) == 1:
        return (picked[0],)
    return tuple(picked)


def gone_cases(saved: SavedTarget, manifest: Manifest, root: Path) -> list[str]:
    """The saved cases that the suites no longer hold, as opposed to those that this run left out."""
    held = {*manifest.cases, *manifest.selection.skipped}
    absent = {name: case.suite for name, case in saved.cases.items() if name not in held}
    searched = set()
    for suite in set(absent.values()):
        was_read = any(map(PurePosixPath(suite).is_relative_to, manifest.selection.paths))
        if was_read or not (root / suite).exists():
            searched.add(suite)
    return [name for name, suite in absent.items() if suite in searched]


def render(baseline: Baseline) -> bytes:
    return laid_out(plain(baseline))
