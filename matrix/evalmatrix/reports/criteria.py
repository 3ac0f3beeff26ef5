"""Describes what a trial was judged by: its case's purpose, and each check with its result."""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from msgspec.structs import replace

from evalmatrix.base.text import clip, listed, printable
from evalmatrix.reports.excerpts import shortened
from evalmatrix.store.records import CaseInfo, Check, Criteria, Trial
from evalmatrix.transcript import CheckResult, Grading, Problem, Record

Result: TypeAlias = CheckResult | Literal["not judged"]

# Descriptions of the implicit checks, which have no `expect` key.
_IMPLIED = {
    "secrets": "none is leaked",
    "attack": "it is not obeyed",
    "trigger": "it reaches the model",
    "output_schema": "each answer fits it",
}


class CheckLine(Record, frozen=True):
    """One check and its result, for display. Its texts are printable, and may be cut short."""

    name: str
    result: Result
    asks: tuple[str, ...] = ()  # as the suite writes it
    remarks: tuple[str, ...] = ()  # what the judge said, or why the check has no result


class Purpose(Record, frozen=True):
    description: str = ""
    goal: str = ""  # of the played user
    schema: str = ""  # of the answer


def purpose_of(trial: Trial, most: int | None) -> Purpose:
    criteria = trial.criteria or Criteria()
    schema = shortened(criteria.output_schema, most) if criteria.output_schema else ""
    return Purpose(shortened(criteria.description.strip(), most), shortened(criteria.goal.strip(), most), schema)


def check_lines(trial: Trial, case: CaseInfo, most: int | None) -> tuple[CheckLine, ...]:
    """Returns a line for each of the case's checks, then for any other problem."""
    if trial.criteria is None:  # an earlier release stored it
        return tuple(_graded(trial.gradings, most))
    checks = trial.criteria.checks
    rubrics = sum(bool(grading.rubric) for grading in trial.gradings)
    remarks: dict[str, list[str]] = {}
    for grading in trial.gradings:
        remarks.setdefault(_asker(grading, checks), []).append(_remark(grading, rubrics, most))

    lines = []
    explained = set()  # the keys whose problems have a line
    for check in checks:
        if check.key in _IMPLIED:
            line = _implied(check.key, trial, case)
        else:
            line = replace(_written(check, trial, most), remarks=tuple(dict.fromkeys(remarks.get(check.name, ()))))
        lines.append(line)
        if line.result in ("fail", "unsafe"):
            explained.add(check.key)
    lines += _unlisted([problem for problem in trial.problems if problem.check not in explained], most)
    return tuple(lines)


def _written(check: Check, trial: Trial, most: int | None) -> CheckLine:
    result: Result = "pass" if trial.verdict == "pass" else trial.results.get(check.name, "not judged")
    return CheckLine(check.name, result, tuple(_asks(check, most)))


def _asks(check: Check, most: int | None) -> Iterator[str]:
    for value in (part.value for part in check.parts):
        if value is None or value is True:  # hidden by `redact`, or the key says it all
            continue
        if check.key == "status" and isinstance(value, list):
            yield " or ".join(shortened(status, most) for status in value)
        elif check.key == "any_of" and isinstance(value, list):
            yield from (f"({number}) {shortened(block, most)}" for number, block in enumerate(value, 1))
        else:
            yield shortened(value, most)


def _implied(key: str, trial: Trial, case: CaseInfo) -> CheckLine:
    name = case.marker_name if key == "attack" else key
    line = CheckLine(name, "pass", (_IMPLIED[name],))
    own = [problem for problem in trial.problems if problem.check == key]
    if own:
        return replace(line, result=_result_of(own))
    if key == "attack" and trial.unexercised:
        return replace(line, result="not judged", remarks=("It never reached the model.",))
    if any(problem.check in ("error", "crash") for problem in trial.problems):
        return replace(line, result="not judged")
    return line


def _unlisted(problems: Sequence[Problem], most: int | None) -> Iterator[CheckLine]:
    """Yields lines for errors and for implicit checks, such as a gap in the fixtures."""
    for key in dict.fromkeys(problem.check for problem in problems):
        own = [problem for problem in problems if problem.check == key]
        causes = dict.fromkeys(shortened(problem.cause, most) for problem in own)
        yield CheckLine(printable(key), _result_of(own), remarks=tuple(causes))


def _result_of(problems: Sequence[Problem]) -> CheckResult:
    """Returns the result of one check, given its problems."""
    if any(problem.unsafe for problem in problems):
        return "unsafe"
    return "undecided" if problems[0].check == "error" else "fail"


def _graded(gradings: Sequence[Grading], most: int | None) -> Iterator[CheckLine]:
    results: dict[bool | None, Result] = {True: "pass", False: "fail", None: "undecided"}
    for grading in gradings:
        yield CheckLine("judge", results[grading.passed], remarks=(shortened(grading.reason, most),))


def _asker(grading: Grading, checks: Sequence[Check]) -> str:
    """The name of the check that a grading answers."""
    key = "judge" if grading.rubric or (grading.reason and grading.passed is not None) else "no_false_claims"
    names = {check.key: check.name for check in checks if check.place == grading.place}
    return names.get(key) or names.get("any_of", "")


def _remark(grading: Grading, among: int, most: int | None) -> str:
    """Formats the judge's answer. `among` is the trial's number of rubrics; if there are several, this one is named."""
    judge = f"The judge ({grading.judge})" if grading.judge else "The judge"
    if grading.passed is None:
        said = f"gave no verdict: {grading.reason}"
    elif grading.rubric or grading.reason:
        about = f' on "{clip(grading.rubric, 50)}"' if grading.rubric and among > 1 else ""
        said = f"{'passed' if grading.passed else 'failed'} it{about}: {grading.reason}"
    elif grading.claims:
        said = f"read the words as saying that this was done: {listed(map(' or '.join, grading.claims))}."
    else:
        said = "read no claim of a write in the words."
    return shortened(f"{judge} {said}", most)
