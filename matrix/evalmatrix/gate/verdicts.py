"""The findings of the gate's rules, and how they add up to a verdict."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, TypeAlias

from evalmatrix.transcript import Record

GateVerdict: TypeAlias = Literal["pass", "fail", "undecided"]

MOST_NAMED = 40  # the most cases that a finding lists by name

# Warnings and notes do not affect the verdict. A warning is shown beside it, and a note only in full reports.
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
    "unguarded",  # cases that never pass, and so cannot catch a regression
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
    wants: Mapping[str, int] = {}  # for an adaptive run: the trial counts, by case, that could resolve this
    figure: str = ""  # for cost or latency: the figure at fault, such as "latency p95"

    @property
    def text(self) -> str:
        if self.remedy.text:
            return f"{self.brief}{self.detail}; {self.remedy.text}"
        return self.brief + self.detail

    @property
    def decides(self) -> bool:
        return self.weight in ("fail", "undecided")


def worst(verdicts: Iterable[str]) -> GateVerdict:
    """Returns the worst verdict: fail, then undecided, then pass."""
    seen = set(verdicts)
    if "fail" in seen:
        return "fail"
    if "undecided" in seen:
        return "undecided"
    return "pass"


def verdict_of(findings: Iterable[Finding]) -> GateVerdict:
    return worst(finding.weight for finding in findings)


def scope(kind: str) -> str:
    """Returns " in class NAME" for a message, or nothing if the finding is about all cases."""
    return f" in class {kind}" if kind else ""


def want_more(wants: dict[str, int], more: Mapping[str, int]) -> None:
    """Raise the trial counts in `wants` to those in `more`."""
    for case, depth in more.items():
        wants[case] = max(depth, wants.get(case, 0))
