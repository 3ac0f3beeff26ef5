"""Groups the cases that fail the same way, and those that pass but drift from the golden tool sequence."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from evalmatrix.base.text import listed, plural
from evalmatrix.gate.comparison import Comparison
from evalmatrix.summary.records import CaseSummary, Cause
from evalmatrix.transcript import AGENT_CRASH, CRASH_ON_REPLY


def causes(comparison: Comparison) -> tuple[Cause, ...]:
    groups: dict[tuple[bool, str], dict[str, int]] = {}
    for case, trials in comparison.tallies.items():
        for key, seen in trials.problems.items():
            groups.setdefault(key, {})[case] = seen.count
    found = []
    for (unsafe, cause), members in groups.items():
        found.append(_cause(comparison, cause, members, unsafe=unsafe))
    return _most_severe_first(found)


def drifts(comparison: Comparison, cases: Mapping[str, CaseSummary]) -> tuple[Cause, ...]:
    groups: dict[str, dict[str, int]] = {}
    for name, case in cases.items():
        if case.drift and case.metrics.passed:
            passing_so = comparison.tallies[name].sequences[True, case.tools]
            groups.setdefault(case.drift, {})[name] = passing_so.count
    return _most_severe_first(_cause(comparison, cause, members, unsafe=False) for cause, members in groups.items())


def drift(tools: Sequence[str], golden: Sequence[str]) -> str:
    """How `tools` departs from `golden`; empty if it does not."""
    if tools == golden:
        return ""
    now, before = Counter(tools), Counter(golden)
    in_both = now.keys() & before.keys()
    ways = {
        "skips {}": before.keys() - in_both,
        "adds {}": now.keys() - in_both,
        "calls {} more often": (now - before).keys() & in_both,
        "calls {} less often": (before - now).keys() & in_both,
    }
    told = []
    for way, names in ways.items():
        if names:
            told.append(way.format(listed(sorted(names), 4)))
    return " and ".join(told) or "calls the same tools in another order"


def _cause(comparison: Comparison, cause: str, trials_by_case: Mapping[str, int], *, unsafe: bool) -> Cause:
    text = f"in {plural(len(trials_by_case), 'case')} {_subject(comparison, cause)} {cause}"
    trials = sum(trials_by_case.values())
    return Cause(cause=cause, text=text, cases=tuple(trials_by_case), trials=trials, unsafe=unsafe)


def _subject(comparison: Comparison, cause: str) -> str:
    if cause in (AGENT_CRASH, CRASH_ON_REPLY):
        return "the agent"
    return "the candidate" if comparison.reference else "the model"


def _most_severe_first(found: Iterable[Cause]) -> tuple[Cause, ...]:
    return tuple(sorted(found, key=lambda cause: (not cause.unsafe, -len(cause.cases), -cause.trials, cause.cause)))
