"""What a rule of the gate finds, and how findings add up to a verdict."""

from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

from evalmatrix.transcript import Record

GateVerdict: TypeAlias = Literal["pass", "fail", "undecided"]

USUAL_TRIALS = 5

# The 5% of unchanged runs that may fail by chance, shared between the three tests of the pass rate.
OVERALL_LEVEL = 0.025
CLASS_LEVEL = 0.01  # for all classes together
CASE_LEVEL = 0.015  # for all cases together


class Finding(Record, frozen=True):
    weight: Literal["fail", "undecided", "warning", "note"]
    text: str
    cases: Mapping[str, str] = {}  # the cases at fault, each with its own reason
    kind: str = ""  # the class at fault
    wants: Mapping[str, int] = {}  # with `--trials auto`: the trial counts that would move this on


def worst(verdicts: Iterable[str]) -> GateVerdict:
    """A fail outranks undecided."""
    seen = set(verdicts)
    return "fail" if "fail" in seen else "undecided" if "undecided" in seen else "pass"


def scope(kind: str) -> str:
    """The words that place a finding in a class."""
    return f" in class {kind}" if kind else ""
