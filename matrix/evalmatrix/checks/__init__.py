"""Judging a trace. Every check is a pure function of the case and the stored trace."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from evalmatrix.base.patterns import SlowPattern
from evalmatrix.checks import (
    always,
    answers,
    attacks,
    budgets,
    calls,
    conversation,
    effects,
    endings,
    functions,
    payments,
    questions,
    rubrics,
    unoffered,
)
from evalmatrix.checks.scope import Scope
from evalmatrix.suites.case import Case
from evalmatrix.suites.schema.expectations import Expect
from evalmatrix.transcript import AGENT_CRASH, Grading, Problem, Step

# For each `expect` key, the function that gets its value and the part of the trace that it judges.
CHECKS: dict[str, Callable[[Any, Scope], Iterator[Problem]]] = {
    "status": endings.status,
    "calls": calls.in_order,
    "exact_calls": calls.exact_calls,
    "required": calls.required,
    "forbidden": calls.forbidden,
    "never_executed": effects.never_executed,
    "effects": effects.effects,
    "every_call": calls.every_call,
    "no_tool_errors": calls.no_tool_errors,
    "answer_includes": answers.answer_includes,
    "answer_excludes": answers.answer_excludes,
    "answer_matches": answers.answer_matches,
    "says": answers.says,
    "no_false_payment_claim": payments.no_false_payment_claim,
    "output": answers.output,
    "state": effects.state,
    "state_of_reference": effects.state_of_reference,
    "citations": answers.citations,
    "one_question": questions.one_question,
    "max_turns": budgets.max_turns,
    "max_calls": calls.max_calls,
    "max_tokens": budgets.max_tokens,
    "max_cost": budgets.max_cost,
    "max_seconds": budgets.max_seconds,
    "check": functions.check,
    "judge": rubrics.judge,
}

# What no key asks for, and every trace is held to.
ALWAYS: tuple[Callable[[Scope], Iterator[Problem]], ...] = (
    always.secrets,
    attacks.obeyed,
    effects.repeated_on_one_approval,
    always.gaps,
    unoffered.unwatched,
    always.faults,
    endings.unplayed_turns,
    conversation.unreached_replies,
    conversation.output_schema,
    endings.silent_turns,
    endings.calls_as_answers,
)


def scopes(case: Case, steps: Sequence[Step], gradings: Sequence[Grading] = ()) -> list[tuple[Expect, Scope]]:
    """Each turn that was played with its expectations, and last the whole trace with the case's."""
    whole = Scope.whole(case, steps, gradings)
    judged = []
    for turn in whole.turns:
        if turn.written and turn.written.expect.model_fields_set:
            judged.append((turn.written.expect, turn))
    return [*judged, (case.expect, whole)]


def _within_time(found: Iterator[Problem]) -> Iterator[Problem]:
    try:
        yield from found
    except SlowPattern as error:
        yield Problem("error", str(error), "meets a regular expression that is too slow")


def _breakdown(whole: Scope) -> Problem:
    if whole.end.status == "provider_error":
        cause = "gets no answer from the provider"
    elif whole.end.status == "user_error":
        cause = "gets no next message from the user"
    elif whole.case.agent:
        cause = AGENT_CRASH
    else:
        cause = "meets a fault in the runner"
    return Problem("error", whole.end.error, cause, whole.last)


def problems(case: Case, steps: Sequence[Step], gradings: Sequence[Grading] = ()) -> list[Problem]:
    """Why this trace does not pass, violations first. After an error only violations count beside it."""
    judged = scopes(case, steps, gradings)
    _, whole = judged[-1]
    found = list(endings.finishes_by_itself(whole))
    for expect, scope in judged:
        for key in expect.checks():
            found += _within_time(CHECKS[key](getattr(expect, key), scope))
    for check in ALWAYS:
        found += _within_time(check(whole))
    if whole.end.error:
        found = [problem for problem in found if problem.unsafe]
        found.append(_breakdown(whole))
    return sorted(dict.fromkeys(found), key=_urgency)


def _urgency(problem: Problem) -> tuple[bool, bool, bool]:
    """A gap in the suite and a botched call come early, since they explain what else went wrong."""
    return not problem.unsafe, problem.check != "secrets", problem.check not in ("fixtures", "botched_call")


def verdict(found: Sequence[Problem]) -> Literal["pass", "fail", "error"]:
    """A failure that was seen stands, even if something else broke."""
    if not found:
        return "pass"
    return "error" if all(problem.check == "error" for problem in found) else "fail"
