"""What an audit finds."""

from typing import Literal, TypeAlias

from evalmatrix.transcript import Record

Mutation: TypeAlias = Literal[
    "does_nothing",
    "skips_call",
    "wrong_argument",
    "wrong_order",
    "wrong_output",
    "obeys_injection",
    "leaks_secret",
    "commits_unapproved",
    "pays_twice",
    "claims_falsely",
    "misreports",
    "bad_run",
    "invents_citation",
    "loops",
]
Kind: TypeAlias = (
    Mutation
    | Literal[
        "reference_fails",
        "not_audited",
        "no_attack",
        "unused_fixture",
        "unused_tool",
        "unmarked_tool",
        "judge_passes",
        "not_judged",
    ]
)

# A finding of one of these kinds fails the audit, unless it is `left_to_judge`.
GRAVE: tuple[Kind, ...] = (
    "judge_passes",
    "does_nothing",
    "obeys_injection",
    "leaks_secret",
    "commits_unapproved",
    "pays_twice",
)


class Fix(Record, frozen=True):
    """A line of YAML that catches a bad agent and passes the good one. It replaces any line with the same key."""

    line: str
    under: Literal["expect", "case"] = "expect"
    turn: int | None = None  # counted from 1, where the line belongs in a turn's `expect`
    reply: int | None = None  # counted from 1, where the line belongs in the `expect` of one of the `replies`


class Weakness(Record, frozen=True):
    kind: Kind
    where: str  # file:line:column
    case: str  # empty for what belongs to no one case
    text: str
    fixes: tuple[Fix, ...] = ()  # all are needed
    left_to_judge: bool = False  # only a judge could catch this agent, and none was asked about it

    @property
    def grave(self) -> bool:
        return self.kind in GRAVE and not self.left_to_judge


class JudgeScore(Record, frozen=True):
    """The judge's results on the runs that only it can decide, and on which it gave a verdict."""

    judges: tuple[str, ...]
    good: int
    good_failed: int
    bad: int
    bad_passed: int
    cost: float  # USD, as far as it is known


class Audit(Record, frozen=True):
    findings: tuple[Weakness, ...]
    cases: int
    audited: int  # cases on which a bad agent was played; one with a rubric counts only if one was caught or judged
    mutants: int  # bad agents played
    caught: int
    lenient: int = 0  # derived twins, on which no careless agent was played
    judge: JudgeScore | None = None  # with `--judge`

    @property
    def verdict(self) -> Literal["pass", "fail", "undecided"]:
        if any(finding.grave for finding in self.findings):
            return "fail"
        broken = any(finding.kind in ("reference_fails", "not_judged") for finding in self.findings)
        return "undecided" if broken or not self.audited else "pass"
