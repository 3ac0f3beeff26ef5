"""The rule on drops in the pass rate against the reference side, and on runs too small to detect one."""

from collections.abc import Iterator, Mapping, Sequence

from evalmatrix.base.text import listed, percent, plural, points
from evalmatrix.gate import remedies, significance
from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.rounds import CASE_LEVEL, most_trials, next_depth
from evalmatrix.gate.rules.completeness import errors_decide
from evalmatrix.gate.significance import CaseGroup, GroupResult, MakeTable
from evalmatrix.gate.stats import Table, adjusted_p_value, case_p_value, mean, pooled_p_value
from evalmatrix.gate.verdicts import MOST_NAMED, Finding, Remedy, scope, verdict_of, want_more


def drops(comparison: Comparison, policy: GatePolicy) -> Iterator[Finding]:
    if not comparison.paired:
        return
    findings, wants = _examine(comparison, policy, significance.without_errors)
    yield from findings
    if verdict_of(findings) == "fail":
        return
    errored = [case for case in comparison.paired if comparison.tallies[case].errors or comparison.before[case].errors]
    if errored:
        feared, feared_wants = _examine(comparison, policy, significance.worst_case)
        if comparison.manifest.auto:  # an auto run adds trials to make up for errors; other runs need a resume
            want_more(wants, feared_wants)
            feared_wants = {}
        in_doubt = feared or (feared_wants and not wants)
        if in_doubt and not findings and any(comparison.tallies[case].judged for case in errored):
            yield errors_decide(comparison, errored, "the verdict depends on trials that ended in an error")
    if wants:
        owed = {case: comparison.tallies[case].lacks(depth) for case, depth in wants.items()}
        brief = f"a drop against {comparison.label} is not yet ruled out"
        yield Finding(
            "undecided", "drop", brief, f" in {listed(wants, 6)}", remedies.resume(comparison, owed), wants=wants
        )


def _examine(comparison: Comparison, policy: GatePolicy, make_table: MakeTable) -> tuple[list[Finding], dict[str, int]]:
    """Returns the findings that need no more trials, and the trial counts that the open questions need."""
    cases = significance.examine_cases(comparison, make_table, policy.accepted_drop)
    wants = dict(cases.wants)
    broken = cases.having("proven")
    of_groups = []
    for group in significance.groups(comparison, policy):
        result = significance.examine_group(comparison, group, make_table)
        want_more(wants, result.wants)
        if result.state == "clear" or result.wants:
            continue
        finding = _group_finding(comparison, group, result)
        if not finding.cases.keys() <= set(broken):  # skip a group whose cases are all reported as broken
            of_groups.append(finding)
    settled = set(wants)
    for finding in of_groups:
        if finding.weight == "fail":
            settled.update(finding.cases)
    suspects = [case for case in cases.having("suspect") if case not in settled]
    findings = []
    if broken:
        findings.append(_broken_cases(comparison, broken))
    if suspects:  # listed before the groups, since a few cases are cheaper to rerun
        findings.append(_suspect_cases(comparison, suspects, make_table))
    return findings + of_groups, wants


def _broken_cases(comparison: Comparison, cases: Sequence[str]) -> Finding:
    what = f"less often than in {comparison.label}, more than chance explains"
    brief = f"{plural(len(cases), 'case')} passed {what}"
    detail = f": {comparison.scores(cases, MOST_NAMED)}"
    return Finding("fail", "drop", brief, detail, cases=comparison.each(cases, f"passes {what}"))


def _suspect_cases(comparison: Comparison, cases: Sequence[str], make_table: MakeTable) -> Finding:
    what = f"broken against {comparison.label}, but on too few trials to be sure"
    every = significance.tables_of(comparison, comparison.all_trials(comparison.paired), make_table)
    own = {case: every.pop(case) for case in cases}

    def proves(grown: list[Table]) -> bool:
        adjusted = adjusted_p_value([*grown, *every.values()])
        return adjusted(min(grown, key=case_p_value)) * comparison.family_size < CASE_LEVEL / 2

    return Finding(
        "undecided",
        "drop",
        f"{plural(len(cases), 'case')} looked {what}",
        f": {comparison.scores(cases, MOST_NAMED)}",
        remedies.top_up_to_confirm(comparison, own, proves),
        comparison.each(cases, f"looks {what}"),
    )


def _worst_cases(tables: Mapping[str, Table]) -> list[str]:
    """Returns the cases that account for a group's drop, worst first."""
    lower = [case for case, table in tables.items() if table.change < 0]
    lower.sort(key=lambda case: tables[case].change)
    clearly = [case for case in lower if significance.clearly_lower(tables[case])]
    return clearly or lower


def _group_finding(comparison: Comparison, group: CaseGroup, result: GroupResult) -> Finding:
    was = mean([table.rate_before for table in result.tables.values()])
    now = mean([table.rate for table in result.tables.values()])
    what = f"the pass rate{scope(group.kind)} fell from {percent(was)} in {comparison.label} to {percent(now)}"
    faults = _worst_cases(result.tables)
    reasons = {case: f"{comparison.score(case)}, and {what}" for case in faults}
    detail = f"; most in {comparison.scores(faults, 6 if group.kind else 12)}"
    if result.state == "proven":
        return Finding("fail", "drop", f"{what}, more than chance explains", detail, cases=reasons, kind=group.kind)
    if round(was - now, 12) > group.tolerance:
        brief = f"{what}, beyond the tolerance of {points(group.tolerance)}, but that could be chance"
    else:
        brief = f"{what}, which could be chance among {comparison.family_size} comparisons"

    def proves(grown: list[Table]) -> bool:
        return pooled_p_value(grown) * comparison.family_size < group.level

    remedy = remedies.top_up_to_confirm(comparison, result.tables, proves)
    return Finding("undecided", "drop", brief, detail, remedy, reasons, group.kind)


def unprovable(comparison: Comparison) -> Iterator[Finding]:
    """Handles a run with too few trials to detect any drop: it is undecided unless every compared trial passes."""
    if not comparison.judged_on_both_sides(comparison.paired):
        return
    if significance.can_detect_drop(comparison):
        return
    most = most_trials(comparison.manifest)
    could_with_more = significance.can_detect_drop(comparison, most)
    failing = comparison.imperfect(comparison.paired)
    brief = f"too few trials to detect any drop against {comparison.label}"
    if not failing:
        if not could_with_more:  # otherwise a failure would have triggered enough trials
            yield Finding("warning", "unprovable", brief)
        return
    wants = {}
    if could_with_more:
        depth = next_depth(comparison.manifest, comparison.even_depth(comparison.paired)) or most
        wants = comparison.short_of(depth, comparison.paired)
    what = f"{brief}, so every trial must pass"
    detail = f": {comparison.scores(failing)}"
    yield Finding(
        "undecided", "unprovable", what, detail, _make_provable(comparison), comparison.each(failing, what), wants=wants
    )


def _make_provable(comparison: Comparison) -> Remedy:
    if not any(comparison.before[case].passed for case in comparison.paired):
        if comparison.both_ran:
            return Remedy(f"{comparison.label} never passes, so compare with a target that does")
        return remedies.accept(comparison, f"no trial passes in {comparison.label}, so replace it with")
    for depth in remedies.DEPTHS:
        if significance.can_detect_drop(comparison, depth):
            return remedies.top_up(comparison, depth, comparison.paired)
    return remedies.top_up_reference(comparison, comparison.paired)
