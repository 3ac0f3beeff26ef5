"""The gate's significance levels, and the rounds of its sequential tests.

The scheduler and the gate walk the same rounds, on each case's first trials in order. So the trials that a finding
`wants` are the next ones run, and the verdict needs only the stored rows. The figures were set with benchmarks/gate.py.
"""

from typing import NamedTuple

from evalmatrix.store.records import Manifest
from evalmatrix.store.runs import MAX_TRIALS

USUAL_TRIALS = 5

# An unchanged run may fail by chance 5% of the time. The three tests of the pass rate share that significance level.
OVERALL_LEVEL = 0.025
CLASS_LEVEL = 0.01  # for all classes together
CASE_LEVEL = 0.015  # for all cases together


class Round(NamedTuple):
    depth: int  # trials per case
    # the share of a test's significance level that this round uses. Rounds overlap, so shares may sum to more than 1
    share: float
    overall: float = 0.0  # an overall drop with a p-value up to this gets the next round
    in_class: float = 0.0  # the same limit for a drop in one class


ALL_TRIALS = Round(MAX_TRIALS, 1.0)
DEFAULT_ROUNDS = (Round(USUAL_TRIALS, 0.6, 0.05, 0.005), Round(10, 0.5, 0.03, 0.003), Round(20, 0.4), Round(40, 0.4))
AUTO_ROUNDS = (
    Round(1, 0.3, 0.55, 0.04),
    Round(2, 0.3, 0.35, 0.03),
    Round(3, 0.3, 0.22, 0.02),
    Round(4, 0.3, 0.14, 0.01),
    Round(6, 0.4, 0.08, 0.01),
    Round(8, 0.5, 0.05, 0.005),
    Round(12, 0.9),
)
AUTO_CASE_DEPTHS = (1, 2, 3, 5, 7, 9, 12, 16)  # an auto run follows single cases in rounds of their own


def rounds_of(manifest: Manifest) -> tuple[Round, ...]:
    if manifest.auto:
        return AUTO_ROUNDS
    if manifest.extends:
        return DEFAULT_ROUNDS
    return (ALL_TRIALS,)


def most_trials(manifest: Manifest) -> int:
    """Returns the most trials that the run gives a case, not counting a top-up."""
    if manifest.auto:
        return AUTO_CASE_DEPTHS[-1]
    if manifest.extends:
        return DEFAULT_ROUNDS[-1].depth
    return manifest.trials


def next_depth(manifest: Manifest, depth: int) -> int:
    """Returns the trials per case of the round after `depth`, or 0 if the run adds no more."""
    if manifest.auto and depth < USUAL_TRIALS:
        return USUAL_TRIALS
    if manifest.extends:
        for each in DEFAULT_ROUNDS:
            if each.depth > depth:
                return each.depth
    return 0
