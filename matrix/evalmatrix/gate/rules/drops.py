"""Drops in the pass rate against the other side, and runs that are too small to show one."""

from collections.abc import Iterator, Mapping, Sequence

from evalmatrix.base.text import listed, plural
from evalmatrix.base.units import percent, points
from evalmatrix.gate import proofs, remedies
from evalmatrix.gate.matchup import Matchup
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.proofs import CaseGroup, GroupResult, MakeTable
from evalmatrix.gate.rounds import CASE_LEVEL, deeper, most_trials
from evalmatrix.gate.rules.completeness import errors_decide
from evalmatrix.gate.stats import Table, among, case_chance, mean, pooled_chance
from evalmatrix.gate.verdicts import MOST_NAMED, Finding, Remedy, scope, verdict_of, want_more


def drops(match: Matchup, policy: GatePolicy) -> Iterator[Finding]:
    if not match.paired:
        return
    findings, wants = _examine(match, policy, proofs.judged)
    yield from findings
    if verdict_of(findings) == "fail":
        return
    errored = [case for case in match.paired if match.tallies[case].errors or match.before[case].errors]
    if errored:
        feared, feared_wants = _examine(match, policy, proofs.at_worst)
        if match.manifest.auto:  # it makes up for errors by itself. Any other run gets them again from a resume
            want_more(wants, feared_wants)
            feared_wants = {}
        in_doubt = feared or (feared_wants and not wants)
        if in_doubt and not findings and any(match.tallies[case].judged for case in errored):
            yield errors_decide(match, errored, "the verdict depends on trials that ended in an error")
    if wants:
        owed = {case: match.tallies[case].lacks(depth) for case, depth in wants.items()}
        brief = f"a drop against {match.label} is not yet ruled out"
        yield Finding("undecided", "drop", brief, f" in {listed(wants, 6)}", remedies.resume(match, owed), wants=wants)


def _examine(match: Matchup, policy: GatePolicy, make_table: MakeTable) -> tuple[list[Finding], dict[str, int]]:
    """What is found with no more trials to come, and the trials that are wanted for the rest."""
    cases = proofs.examine_cases(match, make_table, policy.accepted_drop)
    wants = dict(cases.wants)
    broken = cases.having("proven")
    of_groups = []
    for group in proofs.groups(match, policy):
        result = proofs.examine_group(match, group, make_table)
        want_more(wants, result.wants)
        if result.state == "clear" or result.wants:
            continue
        finding = _group_finding(match, group, result)
        if not finding.cases.keys() <= set(broken):  # else it would only repeat them
            of_groups.append(finding)
    settled = set(wants)
    for finding in of_groups:
        if finding.weight == "fail":
            settled.update(finding.cases)
    suspects = [case for case in cases.having("suspect") if case not in settled]
    findings = []
    if broken:
        findings.append(_broken_cases(match, broken))
    if suspects:  # ahead of the groups, since a few cases are the cheaper to settle
        findings.append(_suspect_cases(match, suspects, make_table))
    return findings + of_groups, wants


def _broken_cases(match: Matchup, cases: Sequence[str]) -> Finding:
    what = f"less often than in {match.label}, more than chance explains"
    brief = f"{plural(len(cases), 'case')} passed {what}"
    detail = f": {match.scores(cases, MOST_NAMED)}"
    return Finding("fail", "drop", brief, detail, cases=match.each(cases, f"passes {what}"))


def _suspect_cases(match: Matchup, cases: Sequence[str], make_table: MakeTable) -> Finding:
    what = f"broken against {match.label}, but on too few trials to be sure"
    every = proofs.tables_of(match, match.all_trials(match.paired), make_table)
    own = {case: every.pop(case) for case in cases}

    def proves(grown: list[Table]) -> bool:
        chance_among = among([*grown, *every.values()])
        return chance_among(min(grown, key=case_chance)) * match.comparisons < CASE_LEVEL / 2

    return Finding(
        "undecided",
        "drop",
        f"{plural(len(cases), 'case')} looked {what}",
        f": {match.scores(cases, MOST_NAMED)}",
        remedies.settle_drop(match, own, proves),
        match.each(cases, f"looks {what}"),
    )


def _faults(tables: Mapping[str, Table]) -> list[str]:
    """The cases that a group's drop lies in, worst first."""
    lower = [case for case, table in tables.items() if table.change < 0]
    lower.sort(key=lambda case: tables[case].change)
    clearly = [case for case in lower if proofs.clearly_lower(tables[case])]
    return clearly or lower


def _group_finding(match: Matchup, group: CaseGroup, result: GroupResult) -> Finding:
    was = mean([table.rate_before for table in result.tables.values()])
    now = mean([table.rate for table in result.tables.values()])
    what = f"the pass rate{scope(group.kind)} fell from {percent(was)} in {match.label} to {percent(now)}"
    faults = _faults(result.tables)
    reasons = {case: f"{match.score(case)}, and {what}" for case in faults}
    detail = f"; most in {match.scores(faults, 6 if group.kind else 12)}"
    if result.state == "proven":
        return Finding("fail", "drop", f"{what}, more than chance explains", detail, cases=reasons, kind=group.kind)
    if round(was - now, 12) > group.tolerance:
        brief = f"{what}, beyond the tolerance of {points(group.tolerance)}, but that could be chance"
    else:
        brief = f"{what}, which could be chance among {match.comparisons} comparisons"

    def proves(grown: list[Table]) -> bool:
        return pooled_chance(grown) * match.comparisons < group.level

    remedy = remedies.settle_drop(match, result.tables, proves)
    return Finding("undecided", "drop", brief, detail, remedy, reasons, group.kind)


def unprovable(match: Matchup) -> Iterator[Finding]:
    """Where the trials could not have proven a drop, only a clean sweep passes."""
    if not match.judged_on_both_sides(match.paired):
        return
    if proofs.could_prove(match):
        return
    most = most_trials(match.manifest)
    could_with_more = proofs.could_prove(match, most)
    failing = match.imperfect(match.paired)
    brief = f"too few trials to detect any drop against {match.label}"
    if not failing:
        if not could_with_more:  # else a failure would have brought the trials to prove it
            yield Finding("warning", "unprovable", brief)
        return
    wants = {}
    if could_with_more:
        depth = deeper(match.manifest, match.even_depth(match.paired)) or most
        wants = match.short_of(depth, match.paired)
    what = f"{brief}, so every trial must pass"
    detail = f": {match.scores(failing)}"
    yield Finding(
        "undecided", "unprovable", what, detail, _make_provable(match), match.each(failing, what), wants=wants
    )


def _make_provable(match: Matchup) -> Remedy:
    if not any(match.before[case].passed for case in match.paired):
        if match.both_ran:
            return Remedy(f"{match.label} never passes, so compare with a target that does")
        return remedies.accept(match, f"no trial passes in {match.label}, so replace it with")
    for depth in remedies.DEPTHS:
        if proofs.could_prove(match, depth):
            return remedies.top_up(match, depth, match.paired)
    return remedies.deepen_other_side(match, match.paired)
