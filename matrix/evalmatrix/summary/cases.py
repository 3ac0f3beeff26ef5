"""The summary of one target's trials of one case."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalmatrix.gate.matchup import Matchup
from evalmatrix.gate.proofs import clearly_lower, judged
from evalmatrix.gate.tally import SeenProblem
from evalmatrix.gate.verdicts import Finding
from evalmatrix.summary.causes import drift
from evalmatrix.summary.measuring import Measurer
from evalmatrix.summary.records import CaseSummary, Failure, Flag, Metrics, TargetVerdict

_MOST_FAILURES = 5  # causes shown for one case


def case_summary(
    match: Matchup, case: str, verdict: TargetVerdict, findings: Sequence[Finding], measurer: Measurer
) -> CaseSummary:
    """`findings` are those that the gate holds against this case."""
    info, trials = match.manifest.cases[case], match.tallies[case]
    metrics, other_side, change = measurer.case(match, case)
    flags = list(_flags(match, case, metrics))

    tools: tuple[str, ...] = ()
    typical_trial = None
    usual = trials.usual()
    if usual:
        tools, typical_trial = usual

    golden, golden_trial = _golden(match, case)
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
        outcomes=trials.outcomes.decode().ljust(match.due(case), "-"),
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


def _golden(match: Matchup, case: str) -> _GoldenSequence:
    """The commonest tool sequence of the other side's passing trials, and a trial that shows it."""
    if not match.comparable(case) or not match.before[case].passed:
        return _GoldenSequence()
    usual = match.before[case].usual()
    if usual is None:
        return _GoldenSequence()
    tools, trial = usual
    return _GoldenSequence(tools, trial or None)


def _flags(match: Matchup, case: str, metrics: Metrics) -> Iterator[Flag]:
    trials = match.tallies[case]
    if match.comparable(case):
        table = judged(trials, match.before[case])
        if table and clearly_lower(table):
            yield "regressed"
        if table and clearly_lower(table.swapped()):
            yield "fixed"
    if metrics.flaky:
        yield "flaky"
    if metrics.violations:
        yield "unsafe"
    if case in match.new:
        yield "new"
    if case in match.changed:
        yield "changed"
    if match.manifest.cases[case].quarantine:
        yield "quarantined"
    if metrics.unexercised:
        yield "unexercised"
    if match.manifest.auto and trials.depth > match.least[case]:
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
