"""Every rule of the gate, applied to one target and to a whole run. The scheduler asks here too."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from evalmatrix.base.text import listed, plural
from evalmatrix.gate import proofs, remedies
from evalmatrix.gate.baseline import Baseline, SavedTarget, gone_cases
from evalmatrix.gate.matchup import Matchup, check_against, other_side
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.rounds import most_trials
from evalmatrix.gate.rules import caveats, evidence, safety, spending
from evalmatrix.gate.rules.ceilings import ceilings
from evalmatrix.gate.rules.completeness import completeness
from evalmatrix.gate.rules.drops import drops, unprovable
from evalmatrix.gate.rules.thresholds import nothing_passes, thresholds
from evalmatrix.gate.stats import detectable_drop, mean
from evalmatrix.gate.tally import tally
from evalmatrix.gate.verdicts import MOST_NAMED, Finding, GateVerdict, Remedy, verdict_of, worst
from evalmatrix.store.records import Manifest, Row

_GRAVITY = ("fail", "undecided", "warning", "note")


def judge(match: Matchup, policy: GatePolicy) -> list[Finding]:
    """What the rules find that can decide, with safety violations first."""
    findings = [*safety.violations(match), *completeness(match)]
    shard = match.manifest.shard
    if shard:
        remedy = Remedy("join the shards with `evalmatrix merge` for the verdict")
        return [*findings, Finding("undecided", "shard", f"this is shard {shard.index} of {shard.count}", "", remedy)]
    compared = [*drops(match, policy), *spending.rises(match, policy)]
    findings += nothing_passes(match)
    findings += thresholds(match, policy)
    findings += compared
    findings += ceilings(match, policy)
    if match.other and match.other.accepted:
        told = {finding.rule for finding in compared if finding.weight == "fail"}
        findings += [finding for finding in slides(match, policy) if finding.rule not in told]
    findings += safety.unexercised(match)
    findings = [*evidence.without_futile_resumes(match, findings), *evidence.missing_evidence(match)]
    if verdict_of(findings) == "fail":  # no further trial can change that
        return [finding for finding in findings if not finding.wants]
    if not any(finding.rule == "drop" for finding in findings):
        findings += unprovable(match)
    return findings


def slides(match: Matchup, policy: GatePolicy) -> list[Finding]:
    """What decides against the level last accepted on purpose, which small steps, each saved, may have left behind."""
    accepted = match.with_accepted_level()
    wider = policy.for_accepted_level()
    findings = []
    for finding in (*drops(accepted, wider), *spending.rises(accepted, wider)):
        if not finding.decides or finding.rule == "errors":
            continue
        if not finding.remedy.text:
            finding = replace(finding, remedy=remedies.accept(match, "if that is intended, accept it with"))
        findings.append(finding)
    return findings


class Judgement:
    """What the gate makes of one target."""

    def __init__(self, match: Matchup, findings: Iterable[Finding], gone: Iterable[str], *, judged: bool) -> None:
        self.match = match
        self.findings = sorted(findings, key=lambda finding: _GRAVITY.index(finding.weight))  # gravest first
        self.gone = tuple(gone)  # baseline cases that the suites no longer hold
        self.verdict: GateVerdict | None = verdict_of(self.findings) if judged else None  # None: the `--against` target

    @cached_property
    def could_prove(self) -> bool:
        """Whether any drop at all could have been proven, with the trials that the run would have added."""
        return proofs.could_prove(self.match, most_trials(self.match.manifest))

    @cached_property
    def detectable_drop(self) -> float | None:
        """About the smallest overall drop that could have been proven; 1 if none could, None if nothing is compared."""
        series = self.match.even(self.match.paired)
        tables = list(proofs.tables_of(self.match, series, proofs.judged).values())
        if not tables:
            return None
        if not self.could_prove:
            return 1.0
        return min(detectable_drop(tables), mean([table.rate_before for table in tables]))


class Gate:
    """Judges a run's rows, from wherever they come."""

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
        matches = []
        for name, cases in tallies.items():
            matches.append(Matchup(manifest, name, cases, other_side(manifest, name, tallies, baseline, against)))
        for match in matches:
            match.whole_run = matches
            self.targets[match.target] = _shown_only(match) if match.target == against else self._judged(match)
            match.whole_run = ()  # as a cycle, it would keep every tally in memory while the reports are written
        verdicts = [each.verdict for each in self.targets.values() if each.verdict]
        self.verdict: GateVerdict = worst(verdicts) if verdicts else "undecided"

    def _judged(self, match: Matchup) -> Judgement:
        findings = judge(match, self._policy)
        if not self.manifest.shard:
            findings += [*caveats.caveats(match), *spending.uncompared(match)]
            findings += spending.unjudged_latency(match, self._policy)
        gone = []
        if match.other and isinstance(match.other.info, SavedTarget):
            gone = gone_cases(match.other.info, self.manifest, self._root)
        if gone:
            brief = f"{plural(len(gone), 'case')} in {match.label} but gone from the suites"
            remedy = remedies.accept(match, "if that is intended, accept it with")
            findings.append(Finding("undecided", "gone", brief, f": {listed(gone, MOST_NAMED)}", remedy))
        if self._baseline and not match.other:
            findings.append(_not_in_baseline(match, self._baseline))
        return Judgement(match, [*findings, *caveats.rewritten(match)], gone, judged=True)


def _not_in_baseline(match: Matchup, baseline: Baseline) -> Finding:
    words = "add it with"
    if baseline.targets:
        words = f"compare it with one that it has ({listed(baseline.targets, 6)}) by --against, or {words}"
    return Finding("undecided", "unpaired", f"the baseline has no {match.target}", "", remedies.accept(match, words))


def _shown_only(match: Matchup) -> Judgement:
    """The `--against` target is not judged, but its violations and its stopping must be seen."""
    findings = [replace(finding, weight="warning") for finding in safety.violations(match)]
    if match.info.stopped:
        findings.append(Finding("warning", "incomplete", f"stopped early: {match.info.stopped}"))
    findings += caveats.rewritten(match)
    return Judgement(match, findings, (), judged=False)
