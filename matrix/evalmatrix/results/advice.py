"""What helps with a migration: failures by cause, drift, what else differed, and which target to choose."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from evalmatrix.jsonvalue import as_text
from evalmatrix.results.baseline import SavedTarget, brief_params
from evalmatrix.results.matchup import Matchup
from evalmatrix.results.summary import CaseSummary, Cause, Metrics, TargetSummary
from evalmatrix.text import clip, listed, plural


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
    subject = "the candidate" if match.other else "the model"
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
    answered = sorted({model for trials in match.tallies.values() for model in trials.models})
    earlier = sorted(saved.answered if saved else {model for each in match.before.values() for model in each.models})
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


def best(targets: Mapping[str, TargetSummary], measure: Callable[[Metrics], float | None]) -> str | None:
    """The passing target with the least `measure`."""
    passing = {name: measure(target.metrics) for name, target in targets.items() if target.verdict == "pass"}
    return min(((value, name) for name, value in passing.items() if value is not None), default=(0, None))[1]


def frontier(targets: Mapping[str, TargetSummary], measure: Callable[[Metrics], float | None]) -> tuple[str, ...]:
    """The targets that no other beats on both pass rate and `measure`."""
    places = sorted(
        (value, -rate, name)
        for name, target in targets.items()
        if (value := measure(target.metrics)) is not None and (rate := target.metrics.pass_rate) is not None
    )
    return tuple(
        name
        for value, loss, name in places
        if not any(other[0] <= value and other[1] <= loss and other[:2] != (value, loss) for other in places)
    )
