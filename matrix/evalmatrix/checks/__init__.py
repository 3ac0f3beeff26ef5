"""Judging a trace. Every check is a pure function of the case and the stored trace."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

from evalmatrix.base.patterns import SlowPattern
from evalmatrix.checks import always, answers, budgets, calls, custom
from evalmatrix.checks.scope import Scope
from evalmatrix.suites.case import Case
from evalmatrix.suites.schema.expectations import Expect
from evalmatrix.transcript import AGENT_CRASH, End, Grading, Problem, Step, exchanges

# Each `expect` key is judged by the function of the same name; `status` and `judge` are called apart.
_CHECKS: dict[str, Callable[[Any, Scope], Iterator[Problem]]] = {
    key: vars(module)[key]
    for key in Expect.model_fields
    for module in (calls, answers, budgets, custom)
    if key in vars(module) and key not in ("status", "judge")
}


def scopes(case: Case, steps: Sequence[Step]) -> list[tuple[Expect, Scope]]:
    """Each turn that was played with its expectations, and last the whole trace with the case's."""
    every = list(exchanges(steps))
    whole = [(case.expect, Scope(case, steps, 0, len(steps) - 1, every))]
    ends = [index for index, step in enumerate(steps) if isinstance(step, End)]
    starts = [0, *(end + 1 for end in ends)]
    return [
        (turn.expect, Scope(case, steps, first, last, [each for each in every if first < each.step < last]))
        for turn, first, last in zip(case.turns, starts, ends, strict=False)
        if turn.expect.model_fields_set
    ] + whole


def _unplayed(scope: Scope) -> Iterator[Problem]:
    played, turns = sum(isinstance(step, End) for step in scope.steps), len(scope.case.turns)
    if played < turns:
        text = f"the conversation stopped with status {scope.end.status} after {played} of {turns} turns"
        yield Problem("status", text, "stops before the last turn", scope.last)


def problems(case: Case, steps: Sequence[Step], gradings: Sequence[Grading] = ()) -> list[Problem]:
    """Why this trace does not pass, violations first. After an error only violations count beside it."""
    *turns, (_, whole) = judged = scopes(case, steps)
    work: list[Callable[[], Iterator[Problem]]] = [partial(always.secrets, whole)]
    for expect, scope in judged:
        last_turn_says = scope is whole and any(each.status and turn.last == whole.last for each, turn in turns)
        if expect.status or (scope is whole and not last_turn_says):
            work.append(partial(answers.status, expect.status, scope))
        work += [partial(_CHECKS[key], getattr(expect, key), scope) for key in expect.checks() if key in _CHECKS]
        if expect.judge:
            work.append(partial(custom.judge, expect.judge, scope, gradings))
    work += [partial(check, whole) for check in (always.gaps, always.attack, always.faults, _unplayed)]
    found: list[Problem] = []
    for check in work:
        try:
            found += check()
        except SlowPattern as error:
            found.append(Problem("error", str(error), "meets a regular expression that is too slow"))
    if broke := whole.end.error:
        cause = AGENT_CRASH if case.agent else "meets a fault in the runner"
        cause = "gets no answer from the provider" if whole.end.status == "provider_error" else cause
        found = [*(problem for problem in found if problem.unsafe), Problem("error", broke, cause, whole.last)]
    return sorted(dict.fromkeys(found), key=lambda problem: (not problem.unsafe, problem.check != "fixtures"))


def verdict(found: Sequence[Problem]) -> Literal["pass", "fail", "error"]:
    """A failure that was seen stands, even if something else broke."""
    if not found:
        return "pass"
    return "error" if all(problem.check == "error" for problem in found) else "fail"
