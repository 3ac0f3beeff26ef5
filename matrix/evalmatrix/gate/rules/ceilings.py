"""Absolute limits on cost and time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import isnan
from typing import NamedTuple

from evalmatrix.base.text import dollars, listed, seconds
from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.increases import SLACK, Values
from evalmatrix.gate.measures import COST, FIRST_TOKEN, SECONDS, Measure
from evalmatrix.gate.policy import GatePolicy, Thresholds
from evalmatrix.gate.rounds import USUAL_TRIALS
from evalmatrix.gate.rules.cost_latency import LESS_CONCURRENCY, OVERLOADED
from evalmatrix.gate.stats import mean, quantiles
from evalmatrix.gate.tally import known
from evalmatrix.gate.verdicts import Finding, Remedy, Rule, scope


def _least_mean(cases: Sequence[Values]) -> float:
    """Returns the mean with unknown values taken as zero: a lower bound, which can break a ceiling but not meet one."""
    return mean([sum(known(values)) / len(values) for values in cases])


def _quantile(share: float, cases: Sequence[Values]) -> float:
    measured = list(filter(None, map(known, cases)))
    if not measured:
        return 0.0
    (value,) = quantiles(measured, share)
    return value


class _Ceiling(NamedTuple):
    key: str  # in the policy
    rule: Rule
    name: str
    measure: Measure
    figure: Callable[[Sequence[Values]], float]
    show: Callable[[float], str]
    if_unknown: str = ""


def _timed(key: str, timing: Measure, percentile: int, if_unknown: str = "") -> _Ceiling:
    name = f"{timing.timing} p{percentile}"
    return _Ceiling(key, "latency", name, timing, partial(_quantile, percentile / 100), seconds, if_unknown)


_SET_PRICE = "set the model's `price` in its provider file"
_SET_STREAM = "set `stream: true` in the provider file"
_CEILINGS = (
    _Ceiling("max_cost_per_trial", "cost", "the cost of a trial", COST, _least_mean, dollars, _SET_PRICE),
    _timed("max_latency_p50", SECONDS, 50),
    _timed("max_latency_p95", SECONDS, 95),
    _timed("max_first_token_p50", FIRST_TOKEN, 50, _SET_STREAM),
    _timed("max_first_token_p95", FIRST_TOKEN, 95, _SET_STREAM),
)


def ceilings(comparison: Comparison, policy: GatePolicy) -> Iterator[Finding]:
    yield from _within(comparison, "", comparison.deciding, policy)
    for kind, cases in comparison.by_class(comparison.deciding).items():
        own = policy.classes.get(kind)
        if own:
            yield from _within(comparison, kind, cases, own)


def _within(comparison: Comparison, kind: str, cases: Sequence[str], limits: Thresholds) -> Iterator[Finding]:
    for ceiling in _CEILINGS:
        limit = getattr(limits, ceiling.key)
        if limit is None:
            continue
        by_case = {
            case: trials.column(ceiling.measure) for case, trials in comparison.even(cases).items() if trials.judged
        }
        if not by_case:
            continue
        figure = ceiling.figure(list(by_case.values()))
        unknown = [case for case, values in by_case.items() if isnan(sum(values))]
        if figure > limit * (1 + SLACK):
            what = f"{ceiling.name}{scope(kind)} is {ceiling.show(figure)}"
            brief = f"{what}, above the `{ceiling.key}` of {ceiling.show(limit)}"
            yield _broken(comparison, kind, ceiling, brief, by_case)
        elif unknown:
            brief = f"`{ceiling.key}`{scope(kind)} cannot pass"
            detail = f", since the {ceiling.measure.timing or 'cost'} of {listed(unknown, 3)} is unknown"
            yield Finding("undecided", ceiling.rule, brief, detail, Remedy(ceiling.if_unknown), kind=kind)


def _broken(comparison: Comparison, kind: str, ceiling: _Ceiling, brief: str, by_case: Mapping[str, Values]) -> Finding:
    def peak(case: str) -> float:
        return max(known(by_case[case]), default=0)

    highest = sorted(by_case, key=peak, reverse=True)
    wants = comparison.short_of(USUAL_TRIALS, by_case) if comparison.manifest.auto else {}
    detail = f"; highest in {listed(highest[:3])}"
    finding = partial(Finding, rule=ceiling.rule, detail=detail, kind=kind, wants=wants, figure=ceiling.name)
    if ceiling.measure.timing and comparison.manifest.overloaded:
        return finding("undecided", brief=brief + OVERLOADED, remedy=LESS_CONCURRENCY)
    cases = comparison.by_class(comparison.deciding)[kind] if kind else comparison.deciding
    if wants or not comparison.is_complete(cases):
        return finding("undecided", brief=f"{brief}, but some trials have not run yet")
    return finding("fail", brief=brief)
