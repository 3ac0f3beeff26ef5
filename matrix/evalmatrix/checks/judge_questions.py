"""The check `judge`, and the questions that checks put to the judge.

The judge's answers are stored with the trace, so a check stays a pure function.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.base.text import clip
from evalmatrix.checks.scope import Scope
from evalmatrix.suites.schema.expectations import Rubric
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


class AwaitingJudge(Problem, frozen=True, kw_only=True):
    """A check is waiting for the judge's answer to this question."""

    question: Question

    def as_error(self) -> Problem:
        return Problem(self.check, self.text, self.cause, self.step)


def grading_of(question: Question) -> Grading | Problem:
    """Returns the judge's answer, an error if it gave no verdict, or `AwaitingJudge` if it has not been asked."""
    scope = question.scope
    for grading in scope.gradings:
        if grading.key != question.key:
            continue
        if grading.passed is None:
            return Problem("error", f"the judge gave no verdict: {grading.reason}", _NO_VERDICT, scope.last)
        return grading
    text = "the judge gave no verdict: it was not asked this in that run, so run the case again"
    return AwaitingJudge("error", text, _NO_VERDICT, scope.last, question=question)


def question_on(rubric: Rubric, scope: Scope) -> Question:
    named = scope.case.judge_of(rubric)
    key = fingerprint(rubric.rubric, named, scope.first, scope.last)
    return Question(key, named, scope, rubric=rubric.rubric)


def judge(rubrics: list[Rubric], scope: Scope) -> Iterator[Problem]:
    for rubric in rubrics:
        grading = grading_of(question_on(rubric, scope))
        if isinstance(grading, Problem):
            yield grading
        elif not grading.passed:
            text = f'the judge failed it on "{clip(rubric.rubric, 80)}": {clip(grading.reason, 400)}'
            yield Problem("judge", text, "fails the judge's rubric", scope.last)
