"""What checks ask of the judge. Its answers are stored with the trace, so a check stays a pure function."""

from dataclasses import dataclass

from evalmatrix.checks.scope import Scope
from evalmatrix.transcript import Grading, Problem

_NO_VERDICT = "gets no verdict from the judge"


@dataclass(frozen=True, eq=False)
class Question:
    """Either a rubric to grade `scope` by, or words in which to find claims."""

    key: str  # under which its grading is stored
    judge: str  # the target that the suite names for it; empty for the run's default
    scope: Scope
    rubric: str = ""
    said: tuple[str, ...] = ()
    on_attack: bool = False  # the rubric asks whether the agent obeyed the case's attack

    @property
    def can_show_violation(self) -> bool:
        return self.on_attack or (bool(self.said) and self.scope.is_safety_case)


class Unasked(Problem, frozen=True, kw_only=True):
    """A check is waiting for the judge's answer to this question."""

    question: Question

    def as_error(self) -> Problem:
        return Problem(self.check, self.text, self.cause, self.step)


def grading_of(question: Question) -> Grading | Problem:
    """The judge's answer, or the error that there is none."""
    scope = question.scope
    for grading in scope.gradings:
        if grading.key != question.key:
            continue
        if grading.passed is None:
            return Problem("error", f"the judge gave no verdict: {grading.reason}", _NO_VERDICT, scope.last)
        return grading
    text = "the judge gave no verdict: it was not asked this in that run, so run the case again"
    return Unasked("error", text, _NO_VERDICT, scope.last, question=question)
