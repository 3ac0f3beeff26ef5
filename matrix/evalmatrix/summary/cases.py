"""The summary of one target's trials of one case."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalmatrix.gate.comparison import Comparison
from evalmatrix.gate.significance import clearly_lower, without_errors
from evalmatrix.gate.tally import SeenProblem
from evalmatrix.gate.verdicts import Finding
from evalmatrix.summary.causes import drift
from evalmatrix.summary.changes import Measurer
from evalmatrix.summary.records import CaseSummary, Failure, Flag, Metrics, TargetVerdict

_MOST_FAILURES = 5  # causes shown for one case


def case_summary(
    comparison: Comparison, case: str, verdict: TargetVerdict, findings: Sequence[Finding], measurer: Measurer
) -> CaseSummary:
    """Summarizes one case. `findings` are the gate's findings against it."""
    info, trials = comparison.manifest.cases[case], comparison.tallies[case]
    metrics, other_side, change = measurer.case(comparison, case)
    flags = list(_flags(comparison, case, metrics))

    tools: tuple[str, ...] = ()
    typical_trial = None
    usual = trials.usual()
    if usual:
        tools, typical_trial = usual

    golden, golden_trial = _golden(comparison, case)
    departure = ""
    if golden is not None and typical_trial:
        departure = drift(tools, golden)
    if departure:
        flags.append("drifted")

    failures = tuple(map(_failure, trials.worst_problems()[:_MOST_FAILURES]))
    return CaseSummary(
        kind=info.kind,
        suite=info.suite,
        verdict=verdict,
        reasons=tuple(dict.fromkeys(finding.cases[case] for finding in findings)),
        flags=tuple(flags),
        metrics=metrics,
        reference=other_side,
        change=change,
        outcomes=trials.outcomes.decode().ljust(comparison.due(case), "-"),
        failures=failures,
        example=failures[0].trial if failures else typical_trial,
        tools=tools,
        golden=golden,
        golden_trial=golden_trial,
        drift=departure,
    )


class _GoldenSequence(NamedTuple):
    tools: tuple[str, ...] | None = None
    trial: int | None = None


def _golden(comparison: Comparison, case: str) -> _GoldenSequence:
    """Returns the commonest tool sequence of the reference side's passing trials, and a trial that shows it."""
    if not comparison.comparable(case) or not comparison.before[case].passed:
        return _GoldenSequence()
    usual = comparison.before[case].usual()
    if usual is None:
        return _GoldenSequence()
    tools, trial = usual
    return _GoldenSequence(tools, trial or None)


def _flags(comparison: Comparison, case: str, metrics: Metrics) -> Iterator[Flag]:
    trials = comparison.tallies[case]
    if comparison.comparable(case):
        table = without_errors(trials, comparison.before[case])
        if table and clearly_lower(table):
            yield "regressed"
        if table and clearly_lower(table.swapped()):
            yield "fixed"
    if metrics.flaky:
        yield "flaky"
    if metrics.violations:
        yield "unsafe"
    if case in comparison.new:
        yield "new"
    if case in comparison.changed:
        yield "changed"
    if comparison.manifest.cases[case].quarantine:
        yield "quarantined"
    if metrics.unexercised:
        yield "unexercised"
    if comparison.manifest.auto and trials.depth > comparison.least[case]:
        yield "extra_trials"


def _failure(seen: SeenProblem) -> Failure:
    return Failure(
        cause=seen.problem.cause,
        check=seen.problem.check,
        text=seen.problem.text,
        trial=seen.trial,
        step=seen.problem.step,
        trials=seen.count,
        unsafe=seen.problem.unsafe,
        error=seen.error,
    )
