"""Trials that are missing or ended in an error. Alone they never fail a target, and they never let one pass unseen."""

from collections.abc import Iterable, Iterator

from evalmatrix.base.text import clip, listed, plural
from evalmatrix.gate import remedies
from evalmatrix.gate.matchup import Matchup
from evalmatrix.gate.rounds import USUAL_TRIALS, most_trials
from evalmatrix.gate.verdicts import Finding, Remedy


def completeness(match: Matchup) -> Iterator[Finding]:
    for why in filter(None, (match.info.stopped, match.manifest.stopped)):
        yield Finding("undecided", "incomplete", f"stopped early: {why}")
    yield from _missing(match)
    unseen = [case for case in match.deciding if match.tallies[case].errors and not match.tallies[case].judged]
    if unseen:
        yield errors_decide(match, unseen, f"every trial of {plural(len(unseen), 'case')} ended in an error")
    if match.both_ran:
        yield from _missing_on_other_side(match)
    if not match.deciding:
        remedy = Remedy("select others, or lift a quarantine")
        yield Finding("undecided", "quarantine", "all cases are quarantined, so none counts", remedy=remedy)


def _missing(match: Matchup) -> Iterator[Finding]:
    owed = {}
    for case, trials in match.tallies.items():
        count = trials.lacks(match.due(case))
        if count:
            owed[case] = count
    if owed:
        brief = f"{plural(sum(owed.values()), 'trial')} missing"
        reasons = {case: f"{plural(count, 'trial')} missing" for case, count in owed.items()}
        yield Finding("undecided", "incomplete", brief, f", in {listed(owed)}", remedies.resume(match), reasons)
    elif match.manifest.auto and not match.manifest.finished:
        yield Finding("undecided", "incomplete", "the run was interrupted", remedy=remedies.resume(match))


def _due_on_other_side(match: Matchup, case: str) -> int:
    manifest = match.manifest
    planned = max(manifest.planned(match.label, case), match.before[case].depth)
    if manifest.auto:
        return max(planned, USUAL_TRIALS)
    if manifest.extends:
        return max(planned, min(match.tallies[case].depth, most_trials(manifest)))
    return planned


def _missing_on_other_side(match: Matchup) -> Iterator[Finding]:
    gaps = []
    for case in match.deciding:
        trials = match.before[case]
        if not trials.judged or trials.absent(_due_on_other_side(match, case)):
            gaps.append(case)
    if not gaps:
        return
    stopped = match.manifest.targets[match.label].stopped
    brief = f"{match.label}, which it is compared with, has missing or errored trials"
    detail = f" in {listed(gaps)}"
    if stopped:
        detail += f" ({stopped})"
    broke = bool(stopped) or any(match.before[case].errors for case in gaps)
    yield Finding("undecided", "incomplete", brief, detail, remedies.resume(match, broke=broke))


def errors_decide(match: Matchup, cases: Iterable[str], what: str) -> Finding:
    """Undecided because of the errors in `cases`, on either side."""
    counts = {}
    for case in cases:
        count = match.tallies[case].errors
        if case in match.before:
            count += match.before[case].errors
        if count:
            counts[case] = count
    detail = f": {plural(sum(counts.values()), 'error')}{_example(match, counts)} in {listed(counts)}"
    reasons = {case: f"{plural(count, 'trial')} ended in an error" for case, count in counts.items()}
    return Finding("undecided", "errors", what, detail, remedies.resume(match, broke=True), reasons)


def _example(match: Matchup, cases: Iterable[str]) -> str:
    for case in cases:
        for seen in match.tallies[case].problems.values():
            if seen.error:
                return f' ("{clip(seen.problem.text, 200)}")'
    return ""
