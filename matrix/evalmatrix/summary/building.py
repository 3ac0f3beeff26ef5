"""From the gate's verdicts to the summary of a run."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from evalmatrix.base.text import listed, plural
from evalmatrix.base.units import points
from evalmatrix.gate.baseline import Baseline
from evalmatrix.gate.judging import Gate, Judgement
from evalmatrix.gate.matchup import Matchup
from evalmatrix.gate.measures import COST, SECONDS
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.proofs import clearly_lower, judged
from evalmatrix.gate.tally import answering_models
from evalmatrix.gate.verdicts import Finding, worst
from evalmatrix.store.runs import StoredRun
from evalmatrix.summary import advice
from evalmatrix.summary.metrics import MeasureCase, case_figures, figures, histograms, measure_case
from evalmatrix.summary.records import (
    CaseSummary,
    Change,
    ClassSummary,
    Failure,
    Flag,
    Histogram,
    RunFacts,
    Summary,
    TargetSummary,
    TargetVerdict,
)

_MOST_FAILURES = 5  # causes shown for one case


def compare(
    run: StoredRun, *, policy: GatePolicy, baseline: Baseline | None, against: str | None, root: Path
) -> Summary:
    return summarize(Gate(run.manifest, run.rows(), policy=policy, baseline=baseline, against=against, root=root))


def summarize(gate: Gate) -> Summary:
    """The gate's verdicts, with all that reports show beside them."""
    return _Builder(gate).summary()


class _Builder:
    def __init__(self, gate: Gate) -> None:
        self._gate, self._manifest, self._against = gate, gate.manifest, gate.against
        self._measure_case = cache(measure_case)  # every candidate shows the `--against` target's cases
        self._matches = {name: each.match for name, each in gate.targets.items()}
        self._verdicts = {name: each.verdict for name, each in gate.targets.items() if each.verdict}

    def summary(self) -> Summary:
        manifest, matches = self._manifest, self._matches.values()
        latency, cost = histograms(matches, SECONDS), histograms(matches, COST)
        targets = {name: self._target(name, latency.get(name), cost.get(name)) for name in manifest.targets}
        return Summary(
            verdict=self._gate.verdict,
            headline=self._headline(),
            reasons=() if targets else ("the run has no target; run one with -t",),
            notes=tuple(_run_notes(self._gate)),
            run=RunFacts(
                id=manifest.id,
                started=manifest.started,
                commit=manifest.commit,
                cases=len(manifest.cases),
                trials=manifest.trials,
                auto=manifest.auto,
                finished=manifest.finished,
                against=manifest.against,
                shard=f"{manifest.shard.index}/{manifest.shard.count}" if manifest.shard else "",
                replay_of=manifest.replay_of,
                rescore_of=manifest.rescore_of,
                redacted=manifest.redacted,
                overloaded=manifest.overloaded,
                versions=manifest.versions,
            ),
            against=self._against,
            classes=tuple(next((target.classes for target in targets.values()), ())),
            targets=targets,
            cheapest=advice.best(targets, self._matches, advice.LIST_COST),
            fastest=advice.best(targets, self._matches, advice.LATENCY),
            cost_frontier=advice.frontier(targets, advice.LIST_COST),
            latency_frontier=advice.frontier(targets, advice.LATENCY),
        )

    def _headline(self) -> str:
        parts = []
        for verdict, one, many in (
            ("fail", "fails", "fail"),
            ("undecided", "is undecided", "are undecided"),
            ("pass", "passes", "pass"),
        ):
            if names := [name for name, each in self._verdicts.items() if each == verdict]:
                parts.append(f"{listed(names, 3)} {one if len(names) == 1 else many}")
        headline = "; ".join(parts) or "No target was judged"
        if self._against:
            headline += f" against {self._against}"
        for caveat in self._gate.caveats:
            headline += f" ({caveat.text})"
        return f"{headline}."

    def _target(self, name: str, latency: Histogram | None, cost: Histogram | None) -> TargetSummary:
        match, is_judged = self._matches[name], name != self._against
        judgement = self._gate.targets[name]
        findings = judgement.findings
        decisive = [each for each in findings if each.decides]
        by_case: dict[str, list[Finding]] = {}
        for finding in decisive:
            for case in finding.cases:
                by_case.setdefault(case, []).append(finding)
        cases = {
            case: _case(match, case, by_case.get(case, ()), is_judged, self._measure_case) for case in match.tallies
        }
        classes = {}
        for kind, members in match.by_class(cases).items():
            metrics, reference, change = figures(match, members)
            weights = [*(each.weight for each in decisive if each.kind == kind), *(cases[c].verdict for c in members)]
            verdict: TargetVerdict = worst(weights) if is_judged else "reference"
            classes[kind] = ClassSummary(verdict=verdict, metrics=metrics, reference=reference, change=change)
        metrics, reference, change = figures(match, cases)
        warnings = [each.text for each in findings if each.weight == "warning"]
        faultless = [name for name, case in cases.items() if case.verdict == "pass" and "quarantined" not in case.flags]
        if lower := [name for name in faultless if "regressed" in cases[name].flags]:
            warnings.append(f"lower than in {match.label}, but within chance: {match.scores(lower, 6)}")
        return TargetSummary(
            verdict=self._verdicts.get(name, "reference"),
            trials=metrics.trials,
            passed=metrics.passed,
            failed=metrics.failed,
            errors=metrics.errors,
            reasons=tuple(each.text for each in decisive),
            warnings=tuple(warnings),
            notes=(
                *_comparison_notes(judgement, change),
                *(each.text for each in findings if each.weight == "note"),
                *match.info.notes,
            ),
            info=match.info,
            models=answering_models(match.tallies),
            compared_with=match.other.about if match.other else None,
            metrics=metrics,
            reference=reference,
            change=change,
            detectable_drop=judgement.detectable_drop,
            classes=classes,
            cases=cases,
            gone=judgement.gone,
            causes=advice.causes(match),
            drifts=advice.drifts(match, cases),
            differences=tuple(advice.differences(match)),
            latency_histogram=latency,
            cost_histogram=cost,
        )


def _case(match: Matchup, case: str, findings: Sequence[Finding], is_judged: bool, measure: MeasureCase) -> CaseSummary:
    info, trials, before = match.manifest.cases[case], match.tallies[case], match.before.get(case)
    metrics, reference, change = case_figures(match, case, measure)
    tools, typical = trials.usual() or ((), None)
    golden, golden_trial = (before and before.passed and match.comparable(case) and before.usual()) or (None, None)
    drift = advice.drift(tools, golden) if golden is not None and typical else ""
    table = judged(trials, before) if before and match.comparable(case) else None
    flags: dict[Flag, object] = {
        "regressed": table and clearly_lower(table),
        "fixed": table and clearly_lower(table.swapped()),
        "flaky": metrics.flaky,
        "unsafe": metrics.violations,
        "new": case in match.new,
        "changed": case in match.changed,
        "quarantined": info.quarantine,
        "drifted": drift,
    }
    failures = tuple(
        Failure(
            cause=seen.problem.cause,
            check=seen.problem.check,
            text=seen.problem.text,
            trial=seen.trial,
            step=seen.problem.step,
            trials=seen.count,
            unsafe=seen.problem.unsafe,
            error=seen.error,
        )
        for seen in trials.worst_problems()[:_MOST_FAILURES]
    )
    return CaseSummary(
        kind=info.kind,
        suite=info.suite,
        verdict=worst(each.weight for each in findings) if is_judged else "reference",
        reasons=tuple(dict.fromkeys(each.cases[case] for each in findings)),
        flags=tuple(flag for flag, holds in flags.items() if holds),
        metrics=metrics,
        reference=reference,
        change=change,
        outcomes=trials.outcomes.decode().ljust(match.due(case), "-"),
        failures=failures,
        example=failures[0].trial if failures else typical,
        tools=tools,
        golden=golden,
        golden_trial=golden_trial or None,
        drift=drift,
    )


def _comparison_notes(judgement: Judgement, change: Change | None) -> Iterator[str]:
    """Only a pass tells how sure it is. Other verdicts rest on exact tests, which these estimates can contradict."""
    detectable = judgement.detectable_drop
    if judgement.verdict != "pass" or detectable is None:
        return
    if change is None or change.interval is None or change.pass_rate is None:
        return
    low, high = (f"{end * 100:+.1f}" for end in change.interval)
    note = (
        f"the pass rate is {change.pass_rate * 100:+.1f} points against {judgement.match.label} over "
        f"{plural(change.cases, 'case')} (likely between {low} and {high})"
    )
    if judgement.could_prove:  # else a warning says that it could not
        note += f"; this run could have proven a drop of about {points(detectable)} or more"
    yield note


def _run_notes(gate: Gate) -> Iterator[str]:
    manifest = gate.manifest
    if simulated := [name for name, info in manifest.targets.items() if info.simulated]:
        names = listed(simulated, 6)
        yield f"Simulated: {names}. This tests suites and pipelines, and tells nothing about real models."
    if gate.uncompared and not manifest.shard:
        yield (
            "Nothing was compared, since there is no baseline: each case had to pass every trial, unless a "
            "`min_pass_rate` covers it. To compare later runs, accept one with `evalmatrix baseline save`."
        )
    if manifest.replay_of:
        yield f"A replay of run {manifest.replay_of}: cost and latency are that run's, and are not compared."
    if manifest.rescore_of:
        yield f"The trials of run {manifest.rescore_of}, judged by today's expectations."
    if manifest.overloaded:
        yield "The runner was overloaded, so latencies may be too high, and cannot fail the gate."
    if manifest.auto and any(map(_has_extra_trials, gate.targets.values())):
        yield (
            "With --trials auto, cases in doubt got more trials until they looked well, which flatters their own "
            "rates. Rates of classes and targets leave those trials out."
        )


def _has_extra_trials(judgement: Judgement) -> bool:
    match = judgement.match
    return any(trials.depth > match.least[case] for case, trials in match.tallies.items())
