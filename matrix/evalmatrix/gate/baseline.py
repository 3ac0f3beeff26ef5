"""The baseline: counts, timings and tool names of the runs that were accepted, in one file kept in git."""

from collections.abc import Mapping, Sequence
from math import isnan, nan
from pathlib import Path, PurePosixPath
from typing import Annotated, TypeAlias

from msgspec import Meta
from msgspec.structs import asdict, replace

from evalmatrix.base.files import replace_file, shown
from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, dumps, fingerprint
from evalmatrix.base.text import listed, plural
from evalmatrix.errors import InputError, StorageError
from evalmatrix.gate.stats import Table, case_chance, mean
from evalmatrix.gate.tally import COST, HANDOFF, INPUT, OUTPUT, SECONDS, STEPS, Seen, Tally, answering_models, tally
from evalmatrix.gate.verdicts import CASE_LEVEL, USUAL_TRIALS
from evalmatrix.providers.rates import Rates
from evalmatrix.store.records import CaseInfo, Manifest
from evalmatrix.store.runs import MAX_TRIALS, Store, StoredRun, read_versioned
from evalmatrix.transcript import Record

BASELINE_FORMAT = 1
SAMPLES = 20  # trials of a case whose time and tokens are kept
Count: TypeAlias = Annotated[int, Meta(ge=0, le=10**12)]
Amount: TypeAlias = Annotated[float, Meta(ge=0, le=1e12)]


class SavedCase(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`ms`, `input` and `output` hold a value for each sampled trial, or one value if all are the same."""

    passed: Count
    trials: Annotated[int, Meta(ge=1, le=MAX_TRIALS)]
    violations: Count = 0
    golden: tuple[str, ...] | None = None  # the commonest tool sequence of the passing trials
    steps: Amount  # a trial
    handoffs: Count = 0
    blocked: Count = 0
    suite: str
    fingerprint: str
    prompt: str
    tools: str
    fixtures: tuple[str, ...] = ()  # those that answered
    golden_trial: Count = 0  # 0: none, or its run is not the target's `run`
    cost: Amount | None = None  # a trial, as billed
    input: tuple[Count | None, ...]
    output: tuple[Count | None, ...]
    ms: tuple[Count, ...]

    def __post_init__(self) -> None:
        if self.passed + self.violations > self.trials or self.handoffs > self.trials:
            raise ValueError("more outcomes than trials")
        if not {len(self.input), len(self.output), len(self.ms)} <= {1, min(self.trials, SAMPLES)}:
            raise ValueError("the timings and tokens do not match the trials")

    def as_tally(self) -> Tally:
        def sample(values: tuple[int | None, ...], at: int) -> float:
            return nan if (value := values[at % len(values)]) is None else value

        cost = nan if self.cost is None else self.cost
        rest = cost, self.steps, self.handoffs / self.trials
        measures: list[float] = []
        for at in range(min(self.trials, SAMPLES)):
            measures += sample(self.ms, at) / 1000, sample(self.input, at), sample(self.output, at), *rest
        result = Tally((b"p" * self.passed + b"u" * self.violations).ljust(self.trials, b"f"), measures)
        result.blocked, result.cost, result.judge_cost = self.blocked, cost * self.trials, nan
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
    simulated: bool = False
    rates: Rates | None = None
    fixtures: tuple[str, ...] = ()  # every one that the cases could use
    cases: Annotated[dict[str, SavedCase], Meta(min_length=1)]

    def __post_init__(self) -> None:
        if self.rates and min(self.rates.input, self.rates.output) < 0:
            raise ValueError("a price is negative")


class Baseline(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: int
    targets: dict[str, SavedTarget]


def load_baseline(path: Path) -> Baseline:
    remedy = "restore it from git, or remove it and run `evalmatrix baseline save`"
    return read_versioned(path, Baseline, BASELINE_FORMAT, remedy)


def brief_params(params: JsonObject) -> JsonObject:
    """Parameters fit to commit: a long value, which may hold a prompt or a credential, becomes its fingerprint."""
    return {key: value if len(as_text(value)) <= 16 else f"#{fingerprint(value)}" for key, value in params.items()}


def gone_cases(saved: SavedTarget, manifest: Manifest, root: Path) -> list[str]:
    """The saved cases that the suites no longer hold, as opposed to those that this run left out."""
    held = {*manifest.cases, *manifest.selection.skipped}
    absent = {name: case.suite for name, case in saved.cases.items() if name not in held}
    searched = {
        suite
        for suite in set(absent.values())
        if any(map(PurePosixPath(suite).is_relative_to, manifest.selection.paths)) or not (root / suite).exists()
    }
    return [name for name, suite in absent.items() if suite in searched]


def _saved_case(info: CaseInfo, trials: Tally) -> SavedCase:
    count = trials.trials
    kept = min(count, SAMPLES)

    def samples(column: int, scale: int = 1) -> Json:
        values = trials.column(column)
        picked = [None if isnan(value := values[at * count // kept]) else round(value * scale) for at in range(kept)]
        return tuple(picked if len(set(picked)) > 1 else picked[:1])

    golden, golden_trial = (trials.passed and trials.usual()) or (None, 0)
    cost = mean(trials.column(COST))
    return SavedCase(
        passed=trials.passed,
        trials=count,
        violations=trials.violations,
        golden=golden,
        steps=round(mean(trials.column(STEPS)), 2),
        handoffs=round(sum(trials.column(HANDOFF))),
        blocked=trials.blocked,
        suite=info.suite,
        fingerprint=info.fingerprint,
        prompt=info.prompt,
        tools=info.tools,
        fixtures=tuple(sorted(trials.fixtures)),
        golden_trial=golden_trial,
        cost=None if isnan(cost) else float(f"{cost:.4g}"),
        input=samples(INPUT),
        output=samples(OUTPUT),
        ms=samples(SECONDS, 1000),
    )


def _saved_target(
    manifest: Manifest, name: str, tallies: Mapping[str, Tally], old: SavedTarget | None, root: Path
) -> SavedTarget:
    info = manifest.targets[name]
    cases = {case: _saved_case(manifest.cases[case], trials) for case, trials in tallies.items()}
    fixtures = set(manifest.fixtures)
    if old and (kept := old.cases.keys() - cases.keys() - set(gone_cases(old, manifest, root))):
        cases |= {case: replace(old.cases[case], golden_trial=0) for case in kept}
        fixtures.update(old.fixtures)
    return SavedTarget(
        run=manifest.id,
        started=manifest.started,
        commit=manifest.commit,
        protocol=info.protocol,
        model=info.model,
        answered=answering_models(tallies),
        params=dict(sorted(brief_params(info.params).items())),
        prompt=info.prompt,
        simulated=info.simulated,
        rates=info.rates,
        fixtures=tuple(sorted(fixtures)),
        cases=dict(sorted(cases.items())),
    )


def _render(targets: Mapping[str, SavedTarget]) -> bytes:
    """JSON with one fact, or one case, a line."""

    def block(entries: Mapping[str, str], depth: int) -> str:
        lines = ",\n".join(f"{'  ' * depth}{dumps(key)}: {text}" for key, text in entries.items())
        return f"{{\n{lines}\n{'  ' * (depth - 1)}}}"

    def target_block(target: SavedTarget) -> str:
        facts = {key: dumps(value) for key, value in asdict(target).items() if key != "cases"}
        return block({**facts, "cases": block({name: dumps(case) for name, case in target.cases.items()}, 4)}, 3)

    body = block({name: target_block(targets[name]) for name in sorted(targets)}, 2)
    return (block({"format": str(BASELINE_FORMAT), "targets": body}, 1) + "\n").encode()


def _refuse_unfit(manifest: Manifest, tallies: Mapping[str, Mapping[str, Tally]]) -> None:
    run = f"run {manifest.id}"
    if manifest.shard:
        raise InputError(f"{run} is one shard; join the shards with `evalmatrix merge` and save the result")
    if manifest.replay_of:
        raise InputError(f"{run} is a replay, which measured nothing; save a run that called the model")
    if manifest.auto:
        raise InputError(f"{run} used --trials auto, which stops on the outcome; run with --trials 10 and save that")
    problems = []
    for target, cases in tallies.items():
        short = [
            name for name, trials in cases.items() if trials.errors or trials.absent(manifest.planned(target, name))
        ]
        if short or not cases:
            problems.append(
                f"{run} is incomplete: {target} has missing or errored trials in {listed(short) or 'every case'}; "
                f"finish it with `evalmatrix run --resume {manifest.id}`"
            )
    if problems:
        raise InputError(*problems)


def _changes(name: str, new: SavedTarget, old: SavedTarget | None) -> list[str]:
    passed, trials = sum(case.passed for case in new.cases.values()), sum(case.trials for case in new.cases.values())
    lines = [
        f"{name}: {'updated' if old else 'added'}; {plural(len(new.cases), 'case')}, {passed:,} of {trials:,} pass"
    ]
    if not old:
        return lines
    both = [(case, old.cases[case], now) for case, now in new.cases.items() if case in old.cases]
    moves = [
        (
            now.passed / now.trials - was.passed / was.trials,
            f"{case} ({was.passed}/{was.trials} to {now.passed}/{now.trials})",
        )
        for case, was, now in both
    ]
    groups = {
        "model": [f"{old.model} to {new.model}"] if old.model != new.model else [],
        "worse": [text for change, text in sorted(moves) if change < 0],
        "better": [text for change, text in sorted(moves, reverse=True) if change > 0],
        "new": [case for case in new.cases if case not in old.cases],
        "edited": [case for case, was, now in both if was.fingerprint != now.fingerprint],
        "removed": [case for case in old.cases if case not in new.cases],
    }
    told = [f"  {label}: {listed(items)}" for label, items in groups.items() if items]
    return lines + (told or ["  no pass rate changes"])


def _warnings(name: str, new: SavedTarget, old: SavedTarget | None, manifest: Manifest) -> list[str]:
    warnings = []
    fewest = min(case.trials for case in new.cases.values())
    if case_chance(Table(0, USUAL_TRIALS, fewest, fewest)) * len(new.cases) > CASE_LEVEL and fewest < 10:
        warnings.append(
            f"{plural(fewest, 'trial')} a case may be too few to prove that one case broke; "
            "the gate would then say undecided. Save a run with --trials 10"
        )
    if unsafe := [case for case, saved in new.cases.items() if saved.violations]:
        warnings.append(
            f"safety violations in {listed(unsafe)}; a baseline does not excuse them, so the gate still fails"
        )
    if never := [case for case, saved in new.cases.items() if not saved.passed]:
        warnings.append(f"no trial passes in {listed(never)}; from now on the gate accepts that")
    kept = new.cases.keys() - manifest.cases.keys()
    if old and kept and (old.model, old.params, old.prompt) != (new.model, new.params, new.prompt):
        warnings.append(f"{plural(len(kept), 'case')} kept from another model or other settings; save a full run")
    if manifest.overloaded:
        warnings.append("the runner was overloaded, so these latencies are too high; save a run with less concurrency")
    return [f"warning: {name}: {warning}" for warning in warnings]


def save_baseline(run: StoredRun, path: Path, *, targets: Sequence[str] = (), root: Path) -> list[str]:
    """Put `targets` of `run` (by default all) into the baseline at `path`. Returns the lines to print."""
    manifest = run.manifest
    manifest.require("target", targets)
    tallies = {name: cases for name, cases in tally(manifest, run.rows()).items() if not targets or name in targets}
    _refuse_unfit(manifest, tallies)
    with Store(root).saving_baseline():
        return _update(path, manifest, tallies, root)


def _update(path: Path, manifest: Manifest, tallies: Mapping[str, Mapping[str, Tally]], root: Path) -> list[str]:
    saved = dict(load_baseline(path).targets) if path.exists() else {}
    lines, warnings = [], []
    for name, cases in tallies.items():
        old = saved.get(name)
        saved[name] = new = _saved_target(manifest, name, cases, old, root)
        lines += _changes(name, new, old)
        if kept := len(new.cases) - len(cases):
            lines.append(f"  kept: {plural(kept, 'case')} that this run left out")
        warnings += _warnings(name, new, old, manifest)
    if others := sorted(saved.keys() - tallies.keys()):
        lines.append(f"kept: {listed(others)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"{shown(path)}: cannot be written: {error.strerror}") from None
    replace_file(path, _render(saved))
    return [*lines, *warnings, f"Saved {shown(path)} from run {manifest.id}."]
