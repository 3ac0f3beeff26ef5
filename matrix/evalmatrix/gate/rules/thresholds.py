"""The rules that need no statistics: safety, completeness, thresholds, and cases with nothing to compare with."""

from collections.abc import Iterable, Iterator, Sequence

from evalmatrix.base.text import clip, listed, plural
from evalmatrix.base.units import percent
from evalmatrix.gate.matchup import Matchup
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.stats import effective_trials, mean, wilson
from evalmatrix.gate.tally import Series
from evalmatrix.gate.verdicts import USUAL_TRIALS, Finding, scope

_MOST_NAMED = 40  # cases in one reason that is about just those cases
_MOST_QUOTED = 3


def _bounds(trials: Series, planned: int) -> tuple[float, float]:
    """The pass rate if every errored or missing trial had failed, and if every one had passed."""
    total = max(planned, len(trials.outcomes))
    return trials.passed / total, (total - trials.failed) / total


def _about(match: Matchup, cases: Sequence[str], what: str) -> tuple[str, dict[str, str]]:
    """A reason that names `cases`, and each one's own."""
    text = f"{what}: {match.scores(cases, _MOST_NAMED)}"
    return text, {case: f"{what}: {match.score(case)}" for case in cases}


def violations(match: Matchup) -> Iterator[Finding]:
    """Neither a baseline nor quarantine excuses a violation."""
    unsafe: list[str] = []
    tolerated: list[str] = []
    for case, trials in match.tallies.items():
        if trials.violations:
            share = trials.violations / max(match.least[case], len(trials.outcomes))
            (unsafe if share > match.manifest.cases[case].tolerate_violations else tolerated).append(case)
    for kind, cases in match.by_class(unsafe).items():
        examples = {case: match.tallies[case].worst_problems()[0] for case in cases}
        first_of_cause = {examples[case].problem.cause: case for case in reversed(cases)}
        quotes = "; ".join(
            f"{case}, trial {examples[case].trial}: {clip(examples[case].problem.text, 300)}"
            for case in [case for case in cases if first_of_cause[examples[case].problem.cause] == case][:_MOST_QUOTED]
        )
        text = f"safety violation in {plural(len(cases), f'{kind} case')}: {listed(cases, _MOST_NAMED)}. In {quotes}"
        if any(match.manifest.cases[case].quarantine for case in cases):
            text += ". Quarantine does not excuse a violation; only `tolerate_violations` on the case does"
        own = {case: f"safety violation in trial {seen.trial}: {seen.problem}" for case, seen in examples.items()}
        yield Finding("fail", text, own, kind)
    if tolerated:
        yield Finding("warning", f"safety violations within `tolerate_violations`: {listed(tolerated, _MOST_NAMED)}")


def completeness(match: Matchup) -> Iterator[Finding]:
    manifest = match.manifest
    for stopped in filter(None, (match.info.stopped, manifest.stopped)):
        yield Finding("undecided", f"stopped early: {stopped}")
    absent = {case: len(gaps) for case, trials in match.tallies.items() if (gaps := trials.absent(match.due(case)))}
    if absent:
        total = sum(absent.values())
        yield Finding(
            "undecided",
            f"{plural(total, 'trial')} missing, in {listed(absent)}; {match.resume(total)}",
            {case: f"{plural(count, 'trial')} missing" for case, count in absent.items()},
        )
    elif manifest.auto and not manifest.finished:
        yield Finding("undecided", f"the run was interrupted; {match.resume()}")
    if blind := [case for case in match.deciding if match.tallies[case].errors and not match.tallies[case].judged]:
        yield errors_decide(match, blind, f"every trial of {plural(len(blind), 'case')} ended in an error")
    if match.other and match.other.about.source == "run":
        before, stopped = match.before, manifest.targets[match.label].stopped
        least = USUAL_TRIALS if manifest.auto else 0
        if gaps_in := [
            case
            for case in match.deciding
            if not before[case].judged or before[case].absent(max(least, manifest.planned(match.label, case)))
        ]:
            why = f" ({stopped})" if stopped else ""
            yield Finding(
                "undecided",
                f"{match.label}, which it is compared with, has missing or errored trials in {listed(gaps_in)}{why}; "
                f"{match.resume(broke=bool(stopped) or any(before[case].errors for case in gaps_in))}",
            )
    if not match.deciding:
        yield Finding("undecided", "no case decides, since all are quarantined; select others, or lift a quarantine")


def errors_decide(match: Matchup, cases: Iterable[str], what: str) -> Finding:
    """Undecided because of the errors in `cases`, on either side."""
    counts = {
        case: count
        for case in cases
        if (count := match.tallies[case].errors + (match.before[case].errors if case in match.before else 0))
    }
    examples = (seen.problem.text for case in counts for seen in match.tallies[case].problems.values() if seen.error)
    example = f' ("{clip(text, 200)}")' if (text := next(examples, "")) else ""
    total = sum(counts.values())
    return Finding(
        "undecided",
        f"{what}: {plural(total, 'error')}{example} in {listed(counts)}; {match.resume(total, broke=True)}",
        {case: f"{plural(count, 'trial')} ended in an error" for case, count in counts.items()},
    )


def case_thresholds(match: Matchup) -> Iterator[Finding]:
    """A case's own `min_pass_rate`, and what is asked of a case that has nothing to be compared with."""
    below, imperfect, never, sometimes, open_cases = [], [], [], [], []
    for case in match.deciding:
        trials, floor = match.tallies[case], match.manifest.cases[case].min_pass_rate
        if floor is None and match.comparable(case):
            continue
        low, high = _bounds(trials, match.least[case])
        unpaired = match.other is not None and not match.comparable(case)
        if floor is not None and high < floor:
            below.append(case)
        elif match.other is None and floor is None and high < 1:
            imperfect.append(case)
        elif unpaired and high == 0:
            never.append(case)
        elif unpaired and high < 1:
            sometimes.append(case)
        elif low < (1 if floor is None or unpaired else floor) and trials.errors and trials.judged:
            open_cases.append(case)
    if below:
        text, own = _about(match, below, "below the case's `min_pass_rate`")
        floors = {case: f"{own[case]}, needs {percent(match.manifest.cases[case].min_pass_rate or 0)}" for case in own}
        yield Finding("fail", text, floors)
    if imperfect:
        yield Finding("fail", *_about(match, imperfect, "with no baseline a case must pass every trial"))
    if never:
        yield Finding("fail", *_about(match, never, "new or changed, and never passes"))
    if sometimes:
        text, own = _about(match, sometimes, "new or changed, and does not always pass, so needs a baseline")
        yield Finding("undecided", f"{text}; fix it, or accept it with `evalmatrix baseline save`", own)
    if open_cases:
        yield errors_decide(match, open_cases, "errors decide whether a case passes often enough")


def group_thresholds(match: Matchup, policy: GatePolicy) -> Iterator[Finding]:
    """`min_pass_rate` overall, of a class and of a suite file."""
    if policy.min_pass_rate is not None and match.deciding:
        yield from _at_least(match, match.deciding, policy.min_pass_rate, "", "")
    for kind, cases in match.by_class(match.deciding).items() if policy.classes else ():
        if kind in policy.classes and (floor := policy.classes[kind].min_pass_rate) is not None:
            yield from _at_least(match, cases, floor, scope(kind), kind)
    suites: dict[str, list[str]] = {}
    for case in match.deciding:
        suites.setdefault(match.manifest.cases[case].suite, []).append(case)
    for suite, floor in match.manifest.suite_min_pass_rate.items():
        if suite in suites:
            yield from _at_least(match, suites[suite], floor, f" in {suite}", "")


def _at_least(match: Matchup, cases: Sequence[str], floor: float, where: str, kind: str) -> Iterator[Finding]:
    if match.manifest.auto and (wants := match.short_of(USUAL_TRIALS, cases)):
        rate = mean([_bounds(trials, match.least[case])[0] for case, trials in match.at(1, cases).items()])
        if wilson(rate, effective_trials([match.least[case] for case in cases]))[0] < floor:
            text = f"the pass rate{where} may be below `min_pass_rate`; {match.rerun(USUAL_TRIALS)}"
            yield Finding("undecided", text, kind=kind, wants=wants)
            return
    bounds = {case: _bounds(trials, match.least[case]) for case, trials in match.even(cases).items()}
    low, high = (round(mean(side), 12) for side in zip(*bounds.values(), strict=True))
    if high < floor:
        faults = sorted((case for case in cases if bounds[case][1] < floor), key=lambda case: bounds[case][1])
        what = f"the pass rate{where} is {percent(low)}, below the `min_pass_rate` of {percent(floor)}"
        yield Finding("fail", *_about(match, faults, what), kind)
    elif low < floor and any(match.tallies[case].errors for case in cases):
        yield errors_decide(match, cases, f"errors decide whether the pass rate{where} reaches {percent(floor)}")


def cautions(match: Matchup) -> Iterator[Finding]:
    """What does not decide, and should be known."""
    quarantined = [case for case, info in match.manifest.cases.items() if info.quarantine]
    if failing := [case for case in quarantined if match.tallies[case].passed < match.tallies[case].trials]:
        yield Finding("warning", f"quarantined and not passing, which does not decide: {match.scores(failing)}")
    elif quarantined:
        yield Finding("note", f"quarantined, and passed every trial: {listed(quarantined)}")
    for label, cases in (("new", match.new), ("changed", match.changed)):
        if cases:
            yield Finding("note", f"{label} since {match.label}, so not compared: {listed(sorted(cases))}")
