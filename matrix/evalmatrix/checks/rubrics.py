"""The check `judge`: a model grades the conversation against a rubric."""

from collections.abc import Iterator

from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.base.text import clip
from evalmatrix.checks.gradings import Question, grading_of
from evalmatrix.checks.scope import Scope
from evalmatrix.suites.schema.expectations import Rubric
from evalmatrix.transcript import Problem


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
