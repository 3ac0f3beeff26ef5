"""Of all that the gate holds against a target, the one reason to read first, with totals."""

from collections.abc import Sequence
from typing import NamedTuple

from evalmatrix.base.text import plural
from evalmatrix.gate.matchup import Matchup
from evalmatrix.gate.verdicts import Finding

_ABOUT_FAILED_TRIALS = ("drop", "threshold", "unpaired")


class MainReason(NamedTuple):
    text: str = ""
    cases: tuple[str, ...] = ()  # those at fault, worst first
    others: tuple[str, ...] = ()  # the reasons that `text` does not sum up
    remedy: str = ""


def main_reason(match: Matchup, decisive: Sequence[Finding]) -> MainReason:
    """Safety violations; else the failure that concerns most cases; else the first doubt.

    `decisive` has the gravest first.
    """
    if not decisive:
        return MainReason()
    gravest = [finding for finding in decisive if finding.weight == decisive[0].weight]
    chosen = [finding for finding in gravest if finding.rule == "violations"]
    if chosen:
        main = unsafe_total(match, chosen)
    else:
        widest = max(gravest, key=lambda finding: len(finding.cases))
        chosen = [widest if widest.weight == "fail" else gravest[0]]
        main = _with_totals(match, chosen[0])

    remedies = [finding.remedy.text for finding in (*chosen, *gravest) if finding.remedy.text]
    remedy = remedies[0] if remedies else ""
    others = []
    for finding in decisive:
        if finding not in chosen:
            others.append(finding.brief + finding.detail if finding.remedy.text == remedy else finding.text)
    return main._replace(others=tuple(others), remedy=remedy)


def unsafe_total(match: Matchup, by_class: Sequence[Finding]) -> MainReason:
    """The gate finds violations class by class. This adds them up, with the worst class first."""
    ranked = sorted(by_class, key=lambda finding: -len(finding.cases))
    cases: list[str] = []
    for finding in ranked:
        cases += finding.cases
    unsafe = sum(match.tallies[case].violations for case in cases)
    text = f"unsafe in {plural(len(cases), 'case')}, {_where(ranked)}; {plural(unsafe, 'safety violation')}"
    if any(match.manifest.cases[case].quarantine for case in cases):
        text += ", which quarantine does not excuse"
    return MainReason(text, tuple(cases))


def _where(ranked: Sequence[Finding]) -> str:
    worst, *rest = ranked
    if rest and len(rest[0].cases) == len(worst.cases):
        return f"in {len(ranked)} classes"
    if rest:
        return f"most in {worst.kind}"
    return f"all in {worst.kind}" if len(worst.cases) > 1 else f"in {worst.kind}"


def _with_totals(match: Matchup, finding: Finding) -> MainReason:
    if not finding.cases:
        return MainReason(finding.brief + finding.detail)
    text = finding.brief
    failed = sum(tally.failed for tally in match.tallies.values())
    if failed and finding.rule in _ABOUT_FAILED_TRIALS:
        trials = sum(tally.trials for tally in match.tallies.values())
        text += f"; {failed:,} of {plural(trials, 'trial')} failed"
    return MainReason(text, tuple(finding.cases))
