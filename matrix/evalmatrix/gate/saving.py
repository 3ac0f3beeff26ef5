"""Saves a run as the baseline."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from evalmatrix.base.files import replace_file, shown
from evalmatrix.base.text import listed
from evalmatrix.errors import InputError, StorageError
from evalmatrix.gate.baseline import (
    Baseline,
    BaselineTexts,
    SavedCase,
    SavedResult,
    SavedTarget,
    Values,
    gone_cases,
    load_baseline,
    render,
    saved_measures,
)
from evalmatrix.gate.comparison import Comparison, reference_side
from evalmatrix.gate.differences import brief_params, check_fingerprints, definitions_of
from evalmatrix.gate.judging import against_accepted_result, judge
from evalmatrix.gate.measures import MEASURES
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.remedies import BASELINE_TRIALS
from evalmatrix.gate.save_report import changes, warnings_on
from evalmatrix.gate.significance import significant_gains
from evalmatrix.gate.tally import Tally, answering_models, tally
from evalmatrix.gate.verdicts import verdict_of
from evalmatrix.store.migrations import BASELINE_FORMAT
from evalmatrix.store.records import Manifest
from evalmatrix.store.runs import Store, StoredRun

_COMPARED = [measure.key for measure in MEASURES if measure.sampled]


def save_baseline(
    run: StoredRun, path: Path, *, policy: GatePolicy, targets: Sequence[str] = (), root: Path, prompts: bool = False
) -> list[str]:
    """Put `targets` of `run` (by default all) into the baseline at `path`. Returns the lines to print."""
    manifest = run.manifest
    manifest.require("target", targets)
    tallies = tally(manifest, run.rows())
    names = list(dict.fromkeys(targets or tallies))
    unjudged = {name: _unjudged_in_quarantine(manifest, name, tallies[name]) for name in names}
    for name in names:
        tallies[name] = {case: trials for case, trials in tallies[name].items() if case not in unjudged[name]}
    _refuse_unfit(manifest, {name: tallies[name] for name in names})
    lines: list[str] = []
    warnings: list[str] = []
    with Store(root).saving_baseline():
        baseline = load_baseline(path) if path.exists() else Baseline(format=BASELINE_FORMAT, targets={})
        saved = dict(baseline.targets)
        texts = BaselineTexts(baseline)
        for name in names:
            manifest = _without(run.manifest, unjudged[name])
            comparison = Comparison(
                manifest, name, tallies[name], reference_side(manifest, name, tallies, baseline, None)
            )
            if unjudged[name]:
                warnings.append(f"warning: {name}: quarantined and incomplete, so not saved: {listed(unjudged[name])}")
            old = saved.get(name)
            new = _with_definitions(
                _saved_target(comparison, old, policy, root), run, comparison, texts, prompts=prompts
            )
            saved[name] = new
            lines += changes(name, new, old, manifest, texts)
            for warning in warnings_on(new, old, manifest):
                warnings.append(f"warning: {name}: {warning}")
        _write(path, texts.baseline_of(saved))
    others = sorted(saved.keys() - set(names))
    if others:
        lines.append(f"kept: {listed(others)}")
    return [*lines, *warnings, f"Saved {shown(path)} from run {manifest.id}."]


def _write(path: Path, baseline: Baseline) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"{shown(path)}: cannot be written: {error.strerror}") from None
    replace_file(path, render(baseline))


def _incomplete(manifest: Manifest, target: str, cases: Mapping[str, Tally]) -> list[str]:
    comparison = Comparison(manifest, target, cases, None)
    return [case for case, trials in cases.items() if trials.errors or trials.absent(comparison.due(case))]


def _unjudged_in_quarantine(manifest: Manifest, target: str, cases: Mapping[str, Tally]) -> list[str]:
    return [case for case in _incomplete(manifest, target, cases) if manifest.cases[case].quarantine]


def _without(manifest: Manifest, left_out: Sequence[str]) -> Manifest:
    """Returns the manifest as if a filter had left these cases out."""
    cases = {case: info for case, info in manifest.cases.items() if case not in left_out}
    selection = replace(manifest.selection, skipped=(*manifest.selection.skipped, *left_out))
    return replace(manifest, cases=cases, selection=selection)


def _refuse_unfit(manifest: Manifest, tallies: Mapping[str, Mapping[str, Tally]]) -> None:
    run = f"run {manifest.id}"
    resume = f"evalmatrix run --resume {manifest.id}"
    if manifest.shard:
        raise InputError(f"{run} is one shard; join the shards with `evalmatrix merge` and save the result")
    if manifest.replay_of:
        raise InputError(f"{run} is a replay, which measured nothing; save a run that called the model")
    if any(tally.reused for of_target in tallies.values() for tally in of_target.values()):
        raise InputError(f"{run} reused replies, which it did not time; save a run that was made without --reuse")
    if manifest.auto and any(manifest.planned_for_all(target) == manifest.trials for target in tallies):
        raise InputError(
            f"{run} used --trials auto, whose early stopping biases pass rates; "
            f"top it up with `{resume} --trials {BASELINE_TRIALS}`, which keeps its trials, and save that"
        )
    problems = []
    for target, cases in tallies.items():
        short = _incomplete(manifest, target, cases)
        undecided = [case for case in short if cases[case].undecided]
        if undecided:
            problems.append(
                f"{run} has trials of {target} that could not be judged, in {listed(undecided)}; "
                f"fix what `evalmatrix show {undecided[0]}` names, and run again"
            )
        elif short or not cases:
            problems.append(
                f"{run} is incomplete: {target} has missing or errored trials in {listed(short) or 'every case'}; "
                f"finish it with `{resume}`"
            )
    if problems:
        raise InputError(*problems)


def _saved_target(comparison: Comparison, old: SavedTarget | None, policy: GatePolicy, root: Path) -> SavedTarget:
    manifest, info = comparison.manifest, comparison.info
    depth = (
        comparison.even_depth(comparison.tallies) if manifest.extends else manifest.planned_for_all(comparison.target)
    )
    cases = {case: _saved_case(comparison, case, depth) for case in comparison.tallies}
    fixtures = set(manifest.fixtures)
    if old:
        for case in _cases_keeping_accepted(comparison, old, policy):
            cases[case] = _with_accepted(cases[case], old.cases[case], edited=case in comparison.changed)
        left_out = old.cases.keys() - cases.keys() - set(gone_cases(old, manifest, root))
        for case in left_out:
            cases[case] = replace(old.cases[case], golden_trial=0)
        if left_out:
            fixtures.update(old.fixtures)
    return SavedTarget(
        run=manifest.id,
        started=manifest.started,
        commit=manifest.commit,
        protocol=info.protocol,
        model=info.model,
        answered=answering_models(comparison.tallies),
        params=dict(sorted(brief_params(info.params).items())),
        prompt=info.prompt,
        appended=info.appended,
        env=dict(sorted(info.env.items())),
        simulated=info.simulated,
        rates=info.rates,
        fixtures=tuple(sorted(fixtures)),
        cases=dict(sorted(cases.items())),
    )


def _with_definitions(
    saved: SavedTarget, run: StoredRun, comparison: Comparison, texts: BaselineTexts, *, prompts: bool
) -> SavedTarget:
    """Adds each case's expectations and tools, and on request its prompts, if the run stored them."""
    cases = dict(saved.cases)
    for case in comparison.tallies:
        sent, criteria = definitions_of(run, comparison.target, case)
        if criteria:
            keys = texts.add_prompts(sent) if prompts else None
            checks = check_fingerprints(criteria)
            cases[case] = replace(cases[case], checks=checks, tool_set=texts.add_tools(sent), prompts=keys)
    return replace(saved, cases=cases)


def _saved_case(comparison: Comparison, case: str, depth: int) -> SavedCase:
    """Builds a case's baseline entry from its first `depth` trials, or its minimum number if that is larger.

    Later trials are not counted: they were added because the case failed, so they would bias its pass rate.
    """
    info = comparison.manifest.case_as_run(comparison.target, case)
    every = comparison.tallies[case]
    counted = every.first(max(depth, comparison.least[case]))
    golden, golden_trial = None, 0
    usual = every.usual()
    if every.passed and usual:
        golden, golden_trial = usual
    return SavedCase(
        passed=counted.passed,
        trials=counted.trials,
        measures=saved_measures(counted),
        violations=counted.violations,
        unexercised=every.unexercised * counted.trials // every.trials,
        blocked=every.blocked * counted.trials // every.trials,
        golden=golden,
        golden_trial=golden_trial,
        suite=info.suite,
        fingerprint=info.fingerprint,
        prompt=info.prompt,
        tools=info.tools,
        seen_prompts=tuple(sorted(every.seen_prompts)),
        seen_tools=tuple(sorted(every.seen_tools)),
        user_target=info.user_target,
        judges=comparison.manifest.judges_of(comparison.target, [case]),
        fixtures=tuple(sorted(every.fixtures)),
    )


def _cases_keeping_accepted(comparison: Comparison, old: SavedTarget, policy: GatePolicy) -> set[str]:
    """Returns the cases that keep their earlier accepted result when this run is saved.

    Saving accepts every new result if the run failed the gate, or if the accepted result kept it from passing.
    Otherwise it accepts only those of cases that improved significantly, alone or as part of a group.
    """
    if verdict_of(judge(comparison, policy)) == "fail":
        return set()
    if any(not finding.wants for finding in against_accepted_result(comparison, policy)):
        return set()
    cases = comparison.before.keys() - significant_gains(comparison.with_accepted_result())
    # The same run is saved again, as after a top-up. Results that its first save accepted are replaced.
    if old.run == comparison.manifest.id:
        return {case for case in cases if old.cases[case].accepted}
    return cases


def _with_accepted(new: SavedCase, old: SavedCase, *, edited: bool) -> SavedCase:
    """Attaches the accepted result, unless it equals the new one.

    For an edited case, the new pass count is accepted, but the earlier cost and latency are kept.
    """
    earlier = old.accepted or old
    counts = new if edited else earlier
    level = SavedResult(passed=counts.passed, trials=counts.trials, measures=_compared(earlier))
    if (level.passed, level.trials, level.measures) == (new.passed, new.trials, _compared(new)):
        return new
    return replace(new, accepted=level)


def _compared(level: SavedResult) -> dict[str, Values]:
    return {key: values for key, values in level.measures.items() if key in _COMPARED}
