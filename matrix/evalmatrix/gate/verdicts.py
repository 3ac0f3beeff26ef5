"""What a rule of the gate finds, and how findings add up to a verdict."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, TypeAlias

from evalmatrix.transcript import Record

GateVerdict: TypeAlias = Literal["pass", "fail", "undecided"]

MOST_NAMED = 40  # cases in a finding that is about just those cases

# A warning does not decide, and stands beside the verdict: on a pass it is a caveat. A note is for those who ask.
Weight: TypeAlias = Literal["fail", "undecided", "warning", "note"]

Rule: TypeAlias = Literal[
    "violations",  # one finding for each class
    "incomplete",  # trials are missing, or the run stopped
    "errors",
    "shard",
    "nothing_passes",
    "unexercised",
    "unseen",  # a prohibited tool that was not offered, or a reply that was not given
    "threshold",  # a `min_pass_rate`, or the demand that a case with no baseline pass every trial
    "unpaired",  # cases, or a target, that the baseline lacks or has in another form
    "gone",
    "drop",  # in the pass rate
    "unprovable",  # too few trials to prove any drop
    "cost",
    "latency",  # time to first token too
    "unguarded",  # cases that never pass, and so guard nothing
    "quarantine",
    "filtered",
    "rewritten",  # what was not sent as an agent wrote it
]


class Remedy(NamedTuple):
    text: str = ""  # "finish the run with `evalmatrix run --resume ID` (5 trials, about $1)"
    command: str = ""  # the command in it, if there is one


class Finding(Record, frozen=True):
    weight: Weight
    rule: Rule
    brief: str  # what was found, with totals, fit for one line: no list of cases and no remedy
    detail: str = ""  # goes on from `brief`, with its own punctuation: ": a (0/5), b (1/5)"
    remedy: Remedy = Remedy()
    cases: Mapping[str, str] = {}  # the cases concerned, each with its own reason
    kind: str = ""  # the class concerned
    wants: Mapping[str, int] = {}  # in a run that adds trials by itself: the trial counts that would move this on
    figure: str = ""  # of a rule on cost or time: the one at fault, such as "latency p95"

    @property
    def text(self) -> str:
        if self.remedy.text:
            return f"{self.brief}{self.detail}; {self.remedy.text}"
        return self.brief + self.detail

    @property
    def decides(self) -> bool:
        return self.weight in ("fail", "undecided")


def worst(verdicts: Iterable[str]) -> GateVerdict:
    """A fail outranks undecided."""
    seen = set(verdicts)
    if "fail" in seen:
        return "fail"
    if "undecided" in seen:
        return "undecided"
    return "pass"


def verdict_of(findings: Iterable[Finding]) -> GateVerdict:
    return worst(finding.weight for finding in findings)


def scope(kind: str) -> str:
    """The words that place a finding in a class."""
    return f" in class {kind}" if kind else ""


def want_more(wants: dict[str, int], more: Mapping[str, int]) -> None:
    """Raise the trial counts in `wants` to those in `more`."""
    for case, depth in more.items():
        wants[case] = max(depth, wants.get(case, 0))
