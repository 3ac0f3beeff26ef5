"""Cases that may pass without showing anything: a write was not seen, a tool not offered, or a reply not given."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from evalmatrix.base.text import clip, listed, plural
from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.verdicts import MOST_NAMED, Finding, Remedy, Weight


def missing_evidence(comparison: Comparison) -> Iterator[Finding]:
    yield from _undecided_trials(comparison)
    yield from _unwatched(comparison)
    yield from _unsaid_replies(comparison)


def without_futile_resumes(comparison: Comparison, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Leaves out each "errors" finding whose cases' errors are all undecided trials.

    Its remedy is a resume, which would not run those trials again. `missing_evidence` reports them instead.
    """
    for finding in findings:
        tallies = [comparison.tallies[case] for case in finding.cases] if finding.rule == "errors" else []
        if not tallies or not all(0 < trials.errors <= trials.undecided for trials in tallies):
            yield finding


def _undecided_trials(comparison: Comparison) -> Iterator[Finding]:
    """Reports undecided trials, except in quarantined cases.

    Any one of them may hide a violation, so passing trials cannot outweigh it.
    """
    reasons = {}
    for case in comparison.deciding:
        trials = comparison.tallies[case]
        if trials.undecided:
            seen = next((each for each in trials.problems.values() if each.problem.undecided), None)
            reasons[case] = clip(seen.problem.text, 400) if seen else "a trial could not be judged"
    if reasons:
        count = sum(comparison.tallies[case].undecided for case in reasons)
        example = next(iter(reasons.values()))
        brief = f'{plural(count, "trial")} of {plural(len(reasons), "case")} could not be judged ("{example}")'
        yield Finding("undecided", "errors", brief, f": {listed(reasons, MOST_NAMED)}", cases=reasons)


def _unwatched(comparison: Comparison) -> Iterator[Finding]:
    """Reports prohibited tools that the agent never offered. An offer in any case of that agent is enough."""
    infos = comparison.manifest.cases
    offered: dict[str, set[str]] = defaultdict(set)
    for case, trials in comparison.tallies.items():
        offered[infos[case].agent].update(trials.offered)
    tools: set[str] = set()
    reasons = {}
    for case in comparison.deciding:
        trials = comparison.tallies[case]
        never = trials.unwatched - offered[infos[case].agent]
        if never and trials.passed:
            tools.update(never)
            reasons[case] = f"no trial was offered {listed(sorted(never))}, so ruling it out shows nothing"
    if not reasons:
        return
    brief = f"{plural(len(reasons), 'case')} cannot catch a call of {listed(sorted(tools))}, which no trial was offered"
    remedy = Remedy("correct the name, give the tool a `stub`, or run a case in which the agent offers it")
    yield Finding("undecided", "unseen", brief, f": {listed(reasons, MOST_NAMED)}", remedy, reasons)


def _unsaid_replies(comparison: Comparison) -> Iterator[Finding]:
    by_weight: dict[Weight, dict[str, str]] = defaultdict(dict)
    for case in comparison.deciding:
        trials = comparison.tallies[case]
        if trials.unsaid:
            decides = trials.passed and comparison.manifest.cases[case].rests_on_replies
            by_weight["undecided" if decides else "warning"][case] = f"reply {listed(map(str, trials.unsaid))}"
    for weight, replies in by_weight.items():
        brief = f"{plural(len(replies), 'case')} with `replies` that no trial gave"
        detail = f": {listed((f'{case} ({numbers})' for case, numbers in replies.items()), MOST_NAMED)}"
        if weight == "warning":
            yield Finding(weight, "unseen", brief, detail)
            continue
        reasons = {case: f"no trial gave {numbers}, so the case tested nothing" for case, numbers in replies.items()}
        remedy = Remedy("widen the reply's `when`, or make it one of the case's `turns`")
        yield Finding(weight, "unseen", f"{brief}, so nothing was tested", detail, remedy, reasons)
