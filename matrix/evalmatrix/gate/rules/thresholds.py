"""The rules on absolute pass rates: `min_pass_rate`, cases with no baseline, and targets that pass no trial."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from evalmatrix.base.text import percent, plural
from evalmatrix.gate import remedies
from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.rounds import USUAL_TRIALS
from evalmatrix.gate.rules.completeness import errors_decide
from evalmatrix.gate.stats import effective_trials, mean, wilson
from evalmatrix.gate.tally import Series
from evalmatrix.gate.verdicts import MOST_NAMED, Finding, Rule, Weight, scope


class Bounds(NamedTuple):
    """A pass rate if every errored or missing trial had failed, and if every one had passed."""

    low: float
    high: float


class Floor(NamedTuple):
    """A `min_pass_rate` of several cases together."""

    rate: float
    cases: Sequence[str]
    where: str = ""  # " in suites/a.yaml"
    kind: str = ""


def _bounds(trials: Series, least: int) -> Bounds:
    total = max(least, trials.depth)
    return Bounds(trials.passed / total, (total - trials.failed) / total)


def nothing_passes(comparison: Comparison) -> Iterator[Finding]:
    """Fails a target that passes no trial, however badly the reference side did.

    The target is undecided instead if trials are still to run, or if it has at least as many errors as failures.
    """
    tallies = [comparison.tallies[case] for case in comparison.deciding]
    failed = sum(trials.failed for trials in tallies)
    if not failed or any(trials.passed for trials in tallies):
        return
    if not comparison.is_complete(comparison.deciding):
        return  # the completeness rule already makes it undecided
    if sum(trials.errors for trials in tallies) >= failed:
        yield errors_decide(comparison, comparison.deciding, "no trial passes, but many ended in an error")
        return
    brief = f"no trial passes, in {plural(len(tallies), 'case')}"
    if comparison.manifest.auto and failed < USUAL_TRIALS:
        wants = comparison.short_of(USUAL_TRIALS, comparison.deciding)
        if wants:
            yield Finding("undecided", "nothing_passes", brief, remedy=remedies.resume(comparison), wants=wants)
            return
    failing = [case for case in comparison.deciding if comparison.tallies[case].failed]
    yield Finding("fail", "nothing_passes", brief, cases=comparison.each(failing, "no trial of any case passes"))


def floors(comparison: Comparison, policy: GatePolicy) -> list[Floor]:
    """Collects the `min_pass_rate` settings: overall, per class and per suite file."""
    found = []
    if policy.min_pass_rate is not None and comparison.deciding:
        found.append(Floor(policy.min_pass_rate, comparison.deciding))
    for kind, cases in comparison.by_class(comparison.deciding).items():
        own = policy.classes.get(kind)
        if own and own.min_pass_rate is not None:
            found.append(Floor(own.min_pass_rate, cases, scope(kind), kind))
    by_suite = defaultdict(list)
    for case in comparison.deciding:
        by_suite[comparison.manifest.cases[case].suite].append(case)
    for suite, rate in comparison.manifest.suite_min_pass_rate.items():
        if suite in by_suite:
            found.append(Floor(rate, by_suite[suite], f" in {suite}"))
    return found


def thresholds(comparison: Comparison, policy: GatePolicy) -> Iterator[Finding]:
    group_floors = floors(comparison, policy)
    floored: set[str] = set()
    for floor in group_floors:
        floored.update(floor.cases)
    yield from _single_cases(comparison, floored)
    for floor in group_floors:
        yield from _at_least(comparison, floor)


Shortfall = Literal["", "below", "imperfect", "never", "sometimes", "errors"]


def _shortfall(comparison: Comparison, case: str, floored: bool) -> Shortfall:
    """Says how a case misses its own threshold. `floored` means that a group's `min_pass_rate` covers the case."""
    trials = comparison.tallies[case]
    needed = comparison.manifest.cases[case].min_pass_rate
    low, high = _bounds(trials, comparison.least[case])
    if needed is not None and high < needed:
        return "below"
    if comparison.reference and not comparison.comparable(case):
        needed = 1
        if high < needed:
            return "never" if high == 0 else "sometimes"
    if needed is None:
        if comparison.reference or floored:
            return ""
        needed = 1
        if high < needed:
            return "imperfect"
    if low < needed and trials.errors and trials.judged:
        return "errors"
    return ""


def _single_cases(comparison: Comparison, floored: set[str]) -> Iterator[Finding]:
    short: dict[Shortfall, list[str]] = defaultdict(list)
    for case in comparison.deciding:
        short[_shortfall(comparison, case, case in floored)].append(case)

    def about(shortfall: Shortfall, weight: Weight, rule: Rule, what: str) -> Finding:
        cases = short[shortfall]
        brief = f"{what} ({plural(len(cases), 'case')})"
        return Finding(
            weight, rule, brief, f": {comparison.scores(cases, MOST_NAMED)}", cases=comparison.each(cases, what)
        )

    if short["below"]:
        finding = about("below", "fail", "threshold", "below the case's `min_pass_rate`")
        reasons = {}
        for case, reason in finding.cases.items():
            reasons[case] = f"{reason}, needs {percent(comparison.manifest.cases[case].min_pass_rate or 0)}"
        yield replace(finding, cases=reasons)
    if short["imperfect"]:
        what = "with no baseline a case must pass every trial"
        finding = about("imperfect", "fail", "threshold", what)
        yield replace(finding, brief=f"failures in {plural(len(finding.cases), 'case')}, and {what}")
    if short["never"]:
        yield about("never", "fail", "unpaired", "new or changed, and never passes")
    if short["sometimes"]:
        what = "new or changed, and does not always pass, so needs a baseline"
        finding = about("sometimes", "undecided", "unpaired", what)
        yield replace(finding, remedy=remedies.accept(comparison, "fix it, or accept it with"))
    if short["errors"]:
        yield errors_decide(comparison, short["errors"], "errors leave it open whether a case passes often enough")


def _in_doubt(comparison: Comparison, floor: Floor) -> bool:
    """Whether the pass rate may still be below the floor after an auto run's first trials."""
    rates = [_bounds(trials, comparison.least[case]).low for case, trials in comparison.at(1, floor.cases).items()]
    trials = effective_trials([comparison.least[case] for case in floor.cases])
    low, _ = wilson(mean(rates), trials)
    return low < floor.rate


def _at_least(comparison: Comparison, floor: Floor) -> Iterator[Finding]:
    subject = f"the pass rate{floor.where}"
    wants = comparison.short_of(USUAL_TRIALS, floor.cases) if comparison.manifest.auto else {}
    if wants and _in_doubt(comparison, floor):
        brief = f"{subject} may be below `min_pass_rate`"
        remedy = remedies.top_up(comparison, USUAL_TRIALS, floor.cases)
        yield Finding("undecided", "threshold", brief, remedy=remedy, kind=floor.kind, wants=wants)
        return
    bounds = {case: _bounds(trials, comparison.least[case]) for case, trials in comparison.even(floor.cases).items()}
    lows, highs = zip(*bounds.values(), strict=True)
    low, high = round(mean(lows), 12), round(mean(highs), 12)
    if high < floor.rate:
        faults = [case for case in floor.cases if bounds[case].high < floor.rate]
        faults.sort(key=lambda case: bounds[case].high)
        brief = f"{subject} is {percent(low)}, below the `min_pass_rate` of {percent(floor.rate)}"
        detail = f": {comparison.scores(faults, MOST_NAMED)}"
        yield Finding("fail", "threshold", brief, detail, cases=comparison.each(faults, brief), kind=floor.kind)
    elif low < floor.rate and any(comparison.tallies[case].errors for case in floor.cases):
        yield errors_decide(
            comparison, floor.cases, f"errors leave it open whether {subject} reaches {percent(floor.rate)}"
        )
