"""The release gate: a run's rows in, its summary out."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from evalmatrix.base.text import listed, plural
from evalmatrix.base.units import points
from evalmatrix.gate.baseline import Baseline, SavedTarget, gone_cases
from evalmatrix.gate.judging import judge
from evalmatrix.gate.matchup import Matchup, check_against, other_side
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.rules.drops import clearly_lower, judged
from evalmatrix.gate.rules.thresholds import violations
from evalmatrix.gate.stats import detectable_drop
from evalmatrix.gate.tally import COST, SECONDS, answering_models, tally
from evalmatrix.gate.verdicts import Finding, GateVerdict, worst
from evalmatrix.store.records import Manifest, Row
from evalmatrix.store.runs import StoredRun
from evalmatrix.summary import advice
from evalmatrix.summary.metrics import MeasureCase, case_figures, change_tables, figures, histograms, measure_case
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
    return Gate(run.manifest, run.rows(), policy=policy, baseline=baseline, against=against, root=root).summary()


class Gate:
    """Judges rows from anywhere. `verdict` is there at once; `summary` adds all that reports show."""

    def __init__(
        self,
        manifest: Manifest,
        rows: Iterable[Row],
        *,
        policy: GatePolicy,
        baseline: Baseline | None,
        against: str | None,
        root: Path,
    ) -> None:
        check_against(against, manifest.targets, baseline)
        self._manifest, self._against = manifest, against
        self._uncompared = baseline is None and against is None
        self._measure_case = cache(measure_case)  # every candidate shows the `--against` target's cases
        tallies = tally(manifest, rows)
        self._matches = {
            name: Matchup(manifest, name, cases, other_side(manifest, name, tallies, baseline, against))
            for name, cases in tallies.items()
        }
        self._gone = {
            name: gone_cases(match.other.info, manifest, root)
            for name, match in self._matches.items()
            if match.other and isinstance(match.other.info, SavedTarget)
        }
        self._findings = {
            name: [*judge(match, policy), *self._baseline_findings(match, baseline)]
            for name, match in self._matches.items()
            if name != against
        }
        self._verdicts = {name: worst(each.weight for each in found) for name, found in self._findings.items()}
        self.verdict: GateVerdict = worst(self._verdicts.values()) if self._verdicts else "undecided"

    def _baseline_findings(self, match: Matchup, baseline: Baseline | None) -> Iterator[Finding]:
        if baseline and match.other is None:
            remedy = f"compare it with one that it has ({listed(baseline.targets, 6)}) by --against, or "
            remedy = f"{remedy if baseline.targets else ''}add it with `evalmatrix baseline save`"
            yield Finding("undecided", f"the baseline has no {match.target}; {remedy}")
        if gone := self._gone.get(match.target):
            what = f"in {match.label} but gone from the suites: {listed(gone, 40)}"
            yield Finding("undecided", f"{what}; if that is meant, accept it with `evalmatrix baseline save`")

    def summary(self) -> Summary:
        manifest, matches = self._manifest, self._matches.values()
        latency, cost = histograms(matches, SECONDS), histograms(matches, COST)
        targets = {name: self._target(name, latency.get(name), cost.get(name)) for name in manifest.targets}
        return Summary(
            verdict=self.verdict,
            headline=self._headline(),
            reasons=() if targets else ("the run has no target; run one with -t",),
            notes=tuple(_run_notes(manifest, matches, uncompared=self._uncompared)),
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
        return f"{'; '.join(parts) or 'No target was judged'}{f' against {self._against}' if self._against else ''}."

    def _target(self, name: str, latency: Histogram | None, cost: Histogram | None) -> TargetSummary:
        match, is_judged = self._matches[name], name != self._against
        findings = self._findings[name] if is_judged else list(_reference_findings(match))
        decisive = [each for weight in ("fail", "undecided") for each in findings if each.weight == weight]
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
        tables = change_tables(match, match.even(match.paired))
        detectable = detectable_drop(tables) if tables else None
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
                *_comparison_notes(match, change, detectable, passes=self._verdicts.get(name) == "pass"),
                *(each.text for each in findings if each.weight == "note"),
                *match.info.notes,
            ),
            info=match.info,
            models=answering_models(match.tallies),
            compared_with=match.other.about if match.other else None,
            metrics=metrics,
            reference=reference,
            change=change,
            detectable_drop=detectable,
            classes=classes,
            cases=cases,
            gone=tuple(self._gone.get(name, ())),
            causes=advice.causes(match),
            drifts=advice.drifts(match, cases),
            differences=tuple(advice.differences(match)),
            latency_histogram=latency,
            cost_histogram=cost,
        )


def _reference_findings(match: Matchup) -> Iterator[Finding]:
    """The `--against` target is not judged, but its violations and its stopping must be seen."""
    yield from (Finding("warning", finding.text) for finding in violations(match))
    if match.info.stopped:
        yield Finding("warning", f"stopped early: {match.info.stopped}")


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


def _comparison_notes(
    match: Matchup, change: Change | None, detectable: float | None, *, passes: bool
) -> Iterator[str]:
    """Only a pass tells how sure it is. Other verdicts rest on exact tests, which these estimates can contradict."""
    if change is None or change.interval is None or change.pass_rate is None or detectable is None:
        return
    low, high = (f"{end * 100:+.1f}" for end in change.interval)
    shown = f"a drop of about {points(detectable)} or more" if detectable < 1 else "no drop, however large"
    if passes:
        yield (
            f"the pass rate is {change.pass_rate * 100:+.1f} points against {match.label} over "
            f"{plural(change.cases, 'case')} (likely between {low} and {high}); this run could have proven {shown}"
        )
    if change.cost is None and not match.manifest.replay_of:
        yield "cost was not compared, since a price or a token count is unknown or zero on one side"


def _leaves_out_trials(match: Matchup) -> bool:
    return any(each.trials < match.tallies[case].trials for case, each in match.even(match.tallies).items())


def _run_notes(manifest: Manifest, matches: Iterable[Matchup], *, uncompared: bool) -> Iterator[str]:
    if simulated := [name for name, info in manifest.targets.items() if info.simulated]:
        names = listed(simulated, 6)
        yield f"Simulated: {names}. This tests suites and pipelines, and tells nothing about real models."
    if uncompared and not manifest.shard:
        yield (
            "Nothing was compared, since there is no baseline: each case had to pass every trial, unless it sets a "
            "lower `min_pass_rate`. To compare later runs, accept one with `evalmatrix baseline save`."
        )
    if manifest.replay_of:
        yield f"A replay of run {manifest.replay_of}: cost and latency are that run's, and are not compared."
    if manifest.rescore_of:
        yield f"The trials of run {manifest.rescore_of}, judged by today's expectations."
    if manifest.overloaded:
        yield "The runner was overloaded, so latencies may be too high, and cannot fail the gate."
    if manifest.auto and any(map(_leaves_out_trials, matches)):
        yield "With --trials auto, cases in doubt got more trials. Rates of classes and targets leave those out."
