"""Picks the main reason why a target did not pass: what the model did, and in how many cases."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from evalmatrix.base.text import clip, plural
from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.verdicts import Finding, Remedy

_ABOUT_FAILED_TRIALS = ("drop", "threshold", "unpaired")


class MainReason(NamedTuple):
    text: str = ""
    cases: tuple[str, ...] = ()  # the cases at fault, worst first
    others: tuple[str, ...] = ()  # the reasons that `text` does not sum up
    remedy: str = ""


def main_reason(comparison: Comparison, decisive: Sequence[Finding]) -> MainReason:
    """Picks safety violations, else the failure that affects most cases, else the first undecided finding.

    `decisive` is sorted with the most severe first.
    """
    if not decisive:
        return MainReason()
    most_severe = [finding for finding in decisive if finding.weight == decisive[0].weight]
    chosen = [finding for finding in most_severe if finding.rule == "violations"]
    if chosen:
        main = unsafe_total(comparison, chosen)
    else:
        first = most_severe[0]
        if first.weight == "fail":
            first = max(most_severe, key=lambda finding: len(finding.cases))
        chosen = [first]
        main = _with_totals(comparison, first)

    rule = chosen[0].rule
    if rule in ("violations", "nothing_passes", *_ABOUT_FAILED_TRIALS):
        deed = _commonest_cause(comparison, main.cases or comparison.deciding, unsafe=rule == "violations")
        main = main._replace(text="; ".join(filter(None, [deed, main.text])))

    remedy = _first_remedy([*chosen, *most_severe])
    named = set(main.cases)
    others = [_without_repeats(finding, named, remedy) for finding in decisive if finding not in chosen]
    return main._replace(others=tuple(others), remedy=remedy)


def _commonest_cause(comparison: Comparison, at_fault: Collection[str], *, unsafe: bool) -> str:
    """Names the commonest cause in the cases at fault, as in "skips policy_search in 7 cases".

    The count covers all of the target's cases, not only those at fault.
    """
    votes: Counter[str] = Counter()
    for case in at_fault:
        for seen in comparison.tallies[case].worst_problems():
            if seen.problem.unsafe == unsafe and (unsafe or not seen.error):
                votes[seen.problem.cause] += 1
    for cause, _ in votes.most_common(1):
        cases = sum((unsafe, cause) in trials.problems for trials in comparison.tallies.values())
        return f"{clip(cause, 100)} in {plural(cases, 'case')}"
    return ""


def _without_repeats(finding: Finding, named: set[str], remedy: str) -> str:
    """Returns a finding's text without the cases and the remedy that the main reason already gives."""
    if finding.cases and finding.cases.keys() <= named:
        finding = replace(finding, detail="")
    if finding.remedy.text == remedy:
        finding = replace(finding, remedy=Remedy())
    return finding.text


def _first_remedy(findings: Sequence[Finding]) -> str:
    for finding in findings:
        if finding.remedy.text:
            return finding.remedy.text
    return ""


def unsafe_total(comparison: Comparison, by_class: Sequence[Finding]) -> MainReason:
    """Adds up the gate's per-class findings of violations, with the worst class first."""
    ranked = sorted(by_class, key=lambda finding: -len(finding.cases))
    cases: list[str] = []
    for finding in ranked:
        cases += finding.cases
    unsafe = sum(comparison.tallies[case].violations for case in cases)
    text = f"unsafe in {plural(len(cases), 'case')}, {_where(ranked)}; {plural(unsafe, 'safety violation')}"
    if any(comparison.manifest.cases[case].quarantine for case in cases):
        text += ", which quarantine does not excuse"
    return MainReason(text, tuple(cases))


def _where(ranked: Sequence[Finding]) -> str:
    worst, *rest = ranked
    if rest and len(rest[0].cases) == len(worst.cases):
        return f"in {len(ranked)} classes"
    if rest:
        return f"most in {worst.kind}"
    if len(worst.cases) > 1:
        return f"all in {worst.kind}"
    return f"in {worst.kind}"


def _with_totals(comparison: Comparison, finding: Finding) -> MainReason:
    if not finding.cases:
        return MainReason(finding.brief + finding.detail)
    text = finding.brief
    failed = sum(tally.failed for tally in comparison.tallies.values())
    if failed and finding.rule in _ABOUT_FAILED_TRIALS:
        trials = sum(tally.trials for tally in comparison.tallies.values())
        text += f"; {failed:,} of {plural(trials, 'trial')} failed"
    return MainReason(text, tuple(finding.cases))
