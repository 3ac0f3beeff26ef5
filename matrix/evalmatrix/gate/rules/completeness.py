"""The rule on missing and errored trials. They can make a target undecided, but never fail it."""

from collections.abc import Iterable, Iterator

from evalmatrix.base.text import clip, listed, plural
from evalmatrix.gate import remedies
from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.rounds import USUAL_TRIALS, most_trials
from evalmatrix.gate.verdicts import Finding, Remedy


def completeness(comparison: Comparison) -> Iterator[Finding]:
    for why in filter(None, (comparison.info.stopped, comparison.manifest.stopped)):
        yield Finding("undecided", "incomplete", f"stopped early: {why}")
    yield from _missing(comparison)
    unseen = [
        case for case in comparison.deciding if comparison.tallies[case].errors and not comparison.tallies[case].judged
    ]
    if unseen:
        yield errors_decide(comparison, unseen, f"every trial of {plural(len(unseen), 'case')} ended in an error")
    if comparison.both_ran:
        yield from _missing_on_reference(comparison)
    if not comparison.deciding:
        remedy = Remedy("select others, or lift a quarantine")
        yield Finding("undecided", "quarantine", "all cases are quarantined, so none counts", remedy=remedy)


def _missing(comparison: Comparison) -> Iterator[Finding]:
    owed = {}
    for case, trials in comparison.tallies.items():
        count = trials.lacks(comparison.due(case))
        if count:
            owed[case] = count
    if owed:
        brief = f"{plural(sum(owed.values()), 'trial')} missing"
        reasons = {case: f"{plural(count, 'trial')} missing" for case, count in owed.items()}
        yield Finding("undecided", "incomplete", brief, f", in {listed(owed)}", remedies.resume(comparison), reasons)
    elif comparison.manifest.auto and not comparison.manifest.finished:
        yield Finding("undecided", "incomplete", "the run was interrupted", remedy=remedies.resume(comparison))


def _due_on_reference(comparison: Comparison, case: str) -> int:
    manifest = comparison.manifest
    planned = max(manifest.planned(comparison.label, case), comparison.before[case].depth)
    if manifest.auto:
        return max(planned, USUAL_TRIALS)
    if manifest.extends:
        return max(planned, min(comparison.tallies[case].depth, most_trials(manifest)))
    return planned


def _missing_on_reference(comparison: Comparison) -> Iterator[Finding]:
    gaps = []
    for case in comparison.deciding:
        trials = comparison.before[case]
        if not trials.judged or trials.absent(_due_on_reference(comparison, case)):
            gaps.append(case)
    if not gaps:
        return
    stopped = comparison.manifest.targets[comparison.label].stopped
    brief = f"{comparison.label}, which it is compared with, has missing or errored trials"
    detail = f" in {listed(gaps)}"
    if stopped:
        detail += f" ({stopped})"
    broke = bool(stopped) or any(comparison.before[case].errors for case in gaps)
    yield Finding("undecided", "incomplete", brief, detail, remedies.resume(comparison, broke=broke))


def errors_decide(comparison: Comparison, cases: Iterable[str], what: str) -> Finding:
    """Returns an undecided finding that blames the errors in `cases`, of the candidate or the reference side."""
    counts = {}
    for case in cases:
        count = comparison.tallies[case].errors
        if case in comparison.before:
            count += comparison.before[case].errors
        if count:
            counts[case] = count
    detail = f": {plural(sum(counts.values()), 'error')}{_example(comparison, counts)} in {listed(counts)}"
    reasons = {case: f"{plural(count, 'trial')} ended in an error" for case, count in counts.items()}
    return Finding("undecided", "errors", what, detail, remedies.resume(comparison, broke=True), reasons)


def _example(comparison: Comparison, cases: Iterable[str]) -> str:
    for case in cases:
        for seen in comparison.tallies[case].problems.values():
            if seen.error:
                return f' ("{clip(seen.problem.text, 200)}")'
    return ""
