"""Checks by a user's function, and by a judge whose gradings are stored with the trace."""

from collections.abc import Iterator, Sequence
from copy import deepcopy

from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.base.text import clip
from evalmatrix.base.usercode import describe
from evalmatrix.checks.scope import Scope
from evalmatrix.suites.schema.expectations import Rubric
from evalmatrix.transcript import Grading, Problem


def check(names: list[str], scope: Scope) -> Iterator[Problem]:
    for name in names:
        try:
            found = scope.case.functions[name].function(deepcopy(scope.trace()))
            found = list(found) if isinstance(found, Iterator) else found
        except AssertionError as error:
            found = describe(error)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # sys.exit and pytest.fail too
            yield Problem("error", f"the check {name} broke: {describe(error)}", "breaks a check", scope.last)
            continue
        if found is None or found is True:
            continue
        problems = ["returned False"] if found is False else [found] if isinstance(found, str) else found
        if not isinstance(problems, list | tuple) or not all(isinstance(problem, str) for problem in problems):
            text = f"the check {name} returned {clip(repr(found), 60)}; return None, a bool, or problems as text"
            yield Problem("error", text, "breaks a check", scope.last)
            continue
        for problem in filter(None, problems):
            yield Problem("check", f"{name}: {clip(problem, 400)}", f"fails {name}", scope.last)


def grading_key(rubric: Rubric, scope: Scope) -> str:
    return fingerprint(rubric.rubric, scope.case.judge_of(rubric), scope.first, scope.last)


def judge(rubrics: list[Rubric], scope: Scope, gradings: Sequence[Grading]) -> Iterator[Problem]:
    by_key = {grading.key: grading for grading in gradings}
    for rubric in rubrics:
        grading = by_key.get(grading_key(rubric, scope))
        if grading is None or grading.passed is None:
            why = grading.reason if grading else "the rubric was not graded in that run, so run the case again"
            yield Problem("error", f"the judge gave no verdict: {why}", "gets no verdict from the judge", scope.last)
        elif not grading.passed:
            text = f'the judge failed it on "{clip(rubric.rubric, 80)}": {clip(grading.reason, 400)}'
            yield Problem("judge", text, "fails the judge's rubric", scope.last)
