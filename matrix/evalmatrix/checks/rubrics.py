"""Checks by a judge, whose gradings are stored with the trace."""

from collections.abc import Iterator

from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.base.text import clip
from evalmatrix.checks.scope import Scope
from evalmatrix.suites.schema.expectations import Rubric
from evalmatrix.transcript import Problem


def grading_key(rubric: Rubric, scope: Scope) -> str:
    return fingerprint(rubric.rubric, scope.case.judge_of(rubric), scope.first, scope.last)


def judge(rubrics: list[Rubric], scope: Scope) -> Iterator[Problem]:
    by_key = {grading.key: grading for grading in scope.gradings}
    for rubric in rubrics:
        grading = by_key.get(grading_key(rubric, scope))
        if grading is None or grading.passed is None:
            why = grading.reason if grading else "the rubric was not graded in that run, so run the case again"
            yield Problem("error", f"the judge gave no verdict: {why}", "gets no verdict from the judge", scope.last)
        elif not grading.passed:
            text = f'the judge failed it on "{clip(rubric.rubric, 80)}": {clip(grading.reason, 400)}'
            yield Problem("judge", text, "fails the judge's rubric", scope.last)
