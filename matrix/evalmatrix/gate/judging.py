"""Applies the gate's rules to one target, and to a whole run. The scheduler uses it to decide on more trials."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from evalmatrix.base.text import listed, plural
from evalmatrix.gate import remedies, significance
from evalmatrix.gate.baseline import Baseline, SavedTarget, gone_cases
from evalmatrix.gate.comparison import Comparison, check_against, reference_side
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.rounds import most_trials
from evalmatrix.gate.rules import caveats, cost_latency, evidence, safety
from evalmatrix.gate.rules.ceilings import ceilings
from evalmatrix.gate.rules.completeness import completeness
from evalmatrix.gate.rules.drops import drops, unprovable
from evalmatrix.gate.rules.thresholds import nothing_passes, thresholds
from evalmatrix.gate.stats import detectable_drop, mean
from evalmatrix.gate.tally import tally
from evalmatrix.gate.verdicts import MOST_NAMED, Finding, GateVerdict, Remedy, verdict_of, worst
from evalmatrix.store.records import Manifest, Row

_SEVERITY = ("fail", "undecided", "warning", "note")


def judge(comparison: Comparison, policy: GatePolicy) -> list[Finding]:
    """Returns the findings that can affect a target's verdict, with safety violations first."""
    findings = [*safety.violations(comparison), *completeness(comparison)]
    shard = comparison.manifest.shard
    if shard:
        remedy = Remedy("join the shards with `evalmatrix merge` for the verdict")
        return [*findings, Finding("undecided", "shard", f"this is shard {shard.index} of {shard.count}", "", remedy)]
    compared = [*drops(comparison, policy), *cost_latency.increases(comparison, policy)]
    findings += nothing_passes(comparison)
    findings += thresholds(comparison, policy)
    findings += compared
    findings += ceilings(comparison, policy)
    if comparison.reference and comparison.reference.accepted:
        told = {finding.rule for finding in compared if finding.weight == "fail"}
        findings += [finding for finding in against_accepted_result(comparison, policy) if finding.rule not in told]
    findings += safety.unexercised(comparison)
    findings = [*evidence.without_futile_resumes(comparison, findings), *evidence.missing_evidence(comparison)]
    if verdict_of(findings) == "fail":  # no further trial can change that
        return [finding for finding in findings if not finding.wants]
    if not any(finding.rule == "drop" for finding in findings):
        findings += unprovable(comparison)
    return findings


def against_accepted_result(comparison: Comparison, policy: GatePolicy) -> list[Finding]:
    """Compares with the last accepted result, to catch a regression that was saved in several small steps."""
    accepted = comparison.with_accepted_result()
    wider = policy.for_accepted_result()
    findings = []
    for finding in (*drops(accepted, wider), *cost_latency.increases(accepted, wider)):
        if not finding.decides or finding.rule == "errors":
            continue
        if not finding.remedy.text:
            finding = replace(finding, remedy=remedies.accept(comparison, "if that is intended, accept it with"))
        findings.append(finding)
    return findings


class Judgement:
    """The gate's findings and verdict for one target."""

    def __init__(
        self, comparison: Comparison, findings: Iterable[Finding], gone: Iterable[str], *, judged: bool
    ) -> None:
        self.comparison = comparison
        self.findings = sorted(findings, key=lambda finding: _SEVERITY.index(finding.weight))  # most severe first
        self.gone = tuple(gone)  # baseline cases that the suites no longer hold
        self.verdict: GateVerdict | None = verdict_of(self.findings) if judged else None  # None: the `--against` target

    @cached_property
    def can_detect_drop(self) -> bool:
        """Whether even the largest drop would be significant, counting the trials that the run would have added."""
        return significance.can_detect_drop(self.comparison, most_trials(self.comparison.manifest))

    @cached_property
    def detectable_drop(self) -> float | None:
        """Estimates the smallest overall drop that this run can detect.

        It is 1 if the run can detect no drop, and None if nothing is compared.
        """
        series = self.comparison.even(self.comparison.paired)
        tables = list(significance.tables_of(self.comparison, series, significance.without_errors).values())
        if not tables:
            return None
        if not self.can_detect_drop:
            return 1.0
        return min(detectable_drop(tables), mean([table.rate_before for table in tables]))


class Gate:
    """Judges every target of a run from its rows."""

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
        self.manifest = manifest
        self.against = against
        self.uncompared = baseline is None and against is None
        self.caveats = list(caveats.filtered(manifest, root))  # on the run as a whole
        self.targets: dict[str, Judgement] = {}
        self._policy = policy
        self._baseline = baseline
        self._root = root
        tallies = tally(manifest, rows)
        comparisons = []
        for name, cases in tallies.items():
            comparisons.append(
                Comparison(manifest, name, cases, reference_side(manifest, name, tallies, baseline, against))
            )
        for comparison in comparisons:
            comparison.whole_run = comparisons
            self.targets[comparison.target] = (
                _shown_only(comparison) if comparison.target == against else self._judged(comparison)
            )
            comparison.whole_run = ()  # as a cycle, it would keep every tally in memory while the reports are written
        verdicts = [each.verdict for each in self.targets.values() if each.verdict]
        self.verdict: GateVerdict = worst(verdicts) if verdicts else "undecided"

    def _judged(self, comparison: Comparison) -> Judgement:
        findings = judge(comparison, self._policy)
        if not self.manifest.shard:
            findings += [*caveats.caveats(comparison), *cost_latency.uncompared(comparison)]
            findings += cost_latency.unjudged_latency(comparison, self._policy)
        gone = []
        if comparison.reference and isinstance(comparison.reference.info, SavedTarget):
            gone = gone_cases(comparison.reference.info, self.manifest, self._root)
        if gone:
            brief = f"{plural(len(gone), 'case')} in {comparison.label} but gone from the suites"
            remedy = remedies.accept(comparison, "if that is intended, accept it with")
            findings.append(Finding("undecided", "gone", brief, f": {listed(gone, MOST_NAMED)}", remedy))
        if self._baseline and not comparison.reference:
            findings.append(_not_in_baseline(comparison, self._baseline))
        return Judgement(comparison, [*findings, *caveats.rewritten(comparison)], gone, judged=True)


def _not_in_baseline(comparison: Comparison, baseline: Baseline) -> Finding:
    words = "add it with"
    if baseline.targets:
        words = f"compare it with one that it has ({listed(baseline.targets, 6)}) by --against, or {words}"
    return Finding(
        "undecided", "unpaired", f"the baseline has no {comparison.target}", "", remedies.accept(comparison, words)
    )


def _shown_only(comparison: Comparison) -> Judgement:
    """Reports the `--against` target's violations and early stop as warnings, without giving it a verdict."""
    findings = [replace(finding, weight="warning") for finding in safety.violations(comparison)]
    if comparison.info.stopped:
        findings.append(Finding("warning", "incomplete", f"stopped early: {comparison.info.stopped}"))
    findings += caveats.rewritten(comparison)
    return Judgement(comparison, findings, (), judged=False)
