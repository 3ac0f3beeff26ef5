"""Every rule of the gate, applied to one target. The gate and the `--trials auto` scheduler both ask here."""

from evalmatrix.gate.matchup import Matchup
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.rules import thresholds as rules
from evalmatrix.gate.rules.drops import drops
from evalmatrix.gate.rules.spending import spending
from evalmatrix.gate.verdicts import Finding


def judge(match: Matchup, policy: GatePolicy) -> list[Finding]:
    """The findings, with safety violations first."""
    findings = [*rules.violations(match), *rules.completeness(match)]
    if shard := match.manifest.shard:
        text = f"this is shard {shard.index} of {shard.count}; join the shards with `evalmatrix merge` for the verdict"
        return [*findings, Finding("undecided", text)]
    findings += [
        *rules.case_thresholds(match),
        *rules.group_thresholds(match, policy),
        *drops(match, policy),
        *spending(match, policy),
        *rules.cautions(match),
    ]
    if any(finding.weight == "fail" for finding in findings):  # no further trial can change that
        return [finding for finding in findings if not finding.wants]
    return findings
