"""What a rule of the gate finds, and how findings add up to a verdict."""

from collections.abc import Iterable, Mapping
from typing import Literal

from evalmatrix.results.summary import GateVerdict
from evalmatrix.transcript import Record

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


def percent(share: float) -> str:
    return f"{share * 100:.1f}".removesuffix(".0") + "%"


def points(share: float) -> str:
    number = f"{share * 100:.1f}".removesuffix(".0")
    return f"{number} point{'' if number == '1' else 's'}"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.6f}".rstrip("0").ljust(5, "0")


def tabled_cost(amount: float) -> str:
    """As tables show it. Only what is free is $0."""
    if amount < 0.000001:
        return "<$0.000001" if amount else "$0"
    return f"${amount:,.{2 if amount >= 1 else 4 if amount >= 0.001 else 6}f}"


def seconds(amount: float) -> str:
    if amount < 0.9995:
        return f"{amount * 1000:.{1 if amount < 0.00995 else 0}f} ms"
    return f"{amount:.{2 if amount < 9.995 else 1 if amount < 99.95 else 0}f} s"


def scope(kind: str) -> str:
    """The words that place a finding in a class."""
    return f" in class {kind}" if kind else ""
