"""What helps with a migration: failures by cause, drift, what else differed, and which target to choose."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from evalmatrix.base.jsonvalue import as_text
from evalmatrix.base.text import clip, listed, plural
from evalmatrix.base.units import seconds, tabled_cost
from evalmatrix.gate.baseline import SavedTarget
from evalmatrix.gate.differences import brief_params
from evalmatrix.gate.matchup import Matchup
from evalmatrix.gate.measures import SECONDS
from evalmatrix.gate.rises import clearly_higher
from evalmatrix.gate.tally import Series, answering_models, known
from evalmatrix.summary.records import CaseSummary, Cause, Metrics, TargetSummary
from evalmatrix.transcript import AGENT_CRASH

_LEAST_LEAD = 0.05  # a smaller one is no reason to choose a target, however sure it is


class Measure(NamedTuple):
    """What targets are ranked by."""

    figure: Callable[[Metrics], float | None]
    values: Callable[[Matchup, Series], Sequence[float]]
    show: Callable[[float], str]


LIST_COST = Measure(
    lambda metrics: metrics.list_cost_per_trial, lambda match, trials: trials.list_costs(match.info.rates), tabled_cost
)
LATENCY = Measure(lambda metrics: metrics.latency_p50, lambda _, trials: trials.column(SECONDS), seconds)


def drift(tools: Sequence[str], golden: Sequence[str]) -> str:
    """How `tools` departs from `golden`; empty if it does not."""
    if tools == golden:
        return ""
    now, before = Counter(tools), Counter(golden)
    ways = {
        "skips {}": [name for name in before if name not in now],
        "adds {}": [name for name in now if name not in before],
        "calls {} more often": [name for name in before if now[name] > before[name]],
        "calls {} less often": [name for name in before if 0 < now[name] < before[name]],
    }
    told = [way.format(listed(sorted(names), 4)) for way, names in ways.items() if names]
    return " and ".join(told) or "calls the same tools in another order"


def _cause(match: Matchup, cause: str, trials_by_case: Mapping[str, int], unsafe: bool = False) -> Cause:
    subject = "the agent" if cause == AGENT_CRASH else "the candidate" if match.other else "the model"
    text = f"in {plural(len(trials_by_case), 'case')} {subject} {cause}"
    return Cause(
        cause=cause, text=text, cases=tuple(trials_by_case), trials=sum(trials_by_case.values()), unsafe=unsafe
    )


def _by_weight(causes: list[Cause]) -> tuple[Cause, ...]:
    return tuple(sorted(causes, key=lambda each: (not each.unsafe, -len(each.cases), -each.trials, each.cause)))


def causes(match: Matchup) -> tuple[Cause, ...]:
    groups: dict[tuple[bool, str], dict[str, int]] = {}
    for case, trials in match.tallies.items():
        for key, seen in trials.problems.items():
            groups.setdefault(key, {})[case] = seen.count
    return _by_weight([_cause(match, cause, cases, unsafe) for (unsafe, cause), cases in groups.items()])


def drifts(match: Matchup, cases: Mapping[str, CaseSummary]) -> tuple[Cause, ...]:
    groups: dict[str, dict[str, int]] = {}
    for name, case in cases.items():
        if case.drift and case.metrics.passed:
            groups.setdefault(case.drift, {})[name] = match.tallies[name].sequences[True, case.tools].count
    return _by_weight([_cause(match, cause, members) for cause, members in groups.items()])


def differences(match: Matchup) -> Iterator[str]:
    """Everything but the outcome that sets the two sides apart."""
    if match.other is None:
        return
    ours, theirs = match.info, match.other.info
    saved = theirs if isinstance(theirs, SavedTarget) else None
    answered = answering_models(match.tallies)
    earlier = tuple(sorted(saved.answered)) if saved else answering_models(match.before)
    if ours.model != theirs.model:
        yield f"model: {theirs.model} to {ours.model}"
    elif answered and earlier and answered != earlier:
        yield f"the model that answered: {listed(earlier)} to {listed(answered)}"
    if ours.protocol != theirs.protocol:
        yield f"protocol: {theirs.protocol} to {ours.protocol}"
    if ours.simulated != theirs.simulated:
        yield "one side is simulated and the other is not"
    now, before = brief_params(ours.params), saved.params if saved else brief_params(theirs.params)
    for key in sorted(now.keys() | before.keys()):
        if now.get(key) != before.get(key):
            was, value = (clip(as_text(side[key]), 60) if key in side else "not set" for side in (before, now))
            yield f"parameter {key}: {was} to {value}"
    if ours.prompt != theirs.prompt:
        yield "the model's own system prompt (`system_file`)"
    if saved:
        both = [(match.manifest.cases[case], saved.cases[case]) for case in match.before]
        if not (ours.prompt or saved.prompt) and (count := sum(info.prompt != was.prompt for info, was in both)):
            yield f"the system prompt, in {plural(count, 'case')}"
        if count := sum(info.tools != was.tools for info, was in both):
            yield f"the tools' names, descriptions or schemas, in {plural(count, 'case')}"


def best(targets: Mapping[str, TargetSummary], matches: Mapping[str, Matchup], measure: Measure) -> str | None:
    """The passing target with the least `measure`, unless the next one ties with it."""
    passing = {name: measure.figure(target.metrics) for name, target in targets.items() if target.verdict == "pass"}
    ranked = sorted((value, name) for name, value in passing.items() if value is not None)
    if len(ranked) < 2:
        return ranked[0][1] if ranked and len(passing) == 1 else None
    (least, winner), (following, runner_up) = ranked[:2]
    if following <= least * (1 + _LEAST_LEAD) or measure.show(following) == measure.show(least):
        return None
    higher, lower = (
        {case: known(measure.values(match, trials)) for case, trials in match.even(match.deciding).items()}
        for match in (matches[runner_up], matches[winner])
    )
    pairs = {case: (higher[case], lower[case]) for case in higher if higher[case] and lower[case]}
    return winner if clearly_higher(pairs) else None


def frontier(targets: Mapping[str, TargetSummary], measure: Measure) -> tuple[str, ...]:
    """The targets that no other beats on both pass rate and `measure`."""
    places = sorted(
        (value, -rate, name)
        for name, target in targets.items()
        if (value := measure.figure(target.metrics)) is not None and (rate := target.metrics.pass_rate) is not None
    )
    return tuple(
        name
        for value, loss, name in places
        if not any(other[0] <= value and other[1] <= loss and other[:2] != (value, loss) for other in places)
    )
