"""Playing a script of replies through the real loop, offline and at once."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from evalmatrix import checks
from evalmatrix.errors import InputError
from evalmatrix.run.agents.builtin import BuiltInAgent
from evalmatrix.run.conversation import converse
from evalmatrix.runtime.stage import Stage
from evalmatrix.suites.case import Case
from evalmatrix.suites.schema.cases import Move
from evalmatrix.transcript import Assistant, Model, Request, Step, Usage


class Script:
    """A model that says what it is given to say, for nothing, and then falls silent."""

    def __init__(self, moves: Iterable[Move]) -> None:
        self._moves = iter(moves)

    async def ask(self, request: Request) -> Assistant:
        move = next(self._moves, None) or Move.model_construct()
        return replace(move.as_reply(), usage=Usage(), cost=0.0)


def played(case: Case, model: Model) -> list[Step]:
    """The trace of a model that never waits for anything, so that no event loop is needed."""
    stage = Stage(case)
    next(converse(stage, BuiltInAgent(stage, model)).__await__(), None)
    return stage.steps


def refuse_uncaught(cases: Sequence[Case]) -> None:
    """Raises `InputError` for each case whose `bad_run` no expectation fails."""
    problems = []
    for case in cases:
        written = {key for expect in case.expectations() for key in expect.checks()} | {"secrets"}
        found = checks.problems(case, played(case, Script(case.bad_run)))
        if broken := [problem for problem in found if problem.check == "error"]:
            problems.append(f"{case.where(('bad_run',))}: {broken[0].text}")
        elif not any(problem.check in written for problem in found):
            offline = " (a judge cannot be asked offline)" if "judge" in written else ""
            problems.append(
                f'{case.where(("bad_run",))}: no expectation of "{case.id}" fails its bad_run{offline}; '
                "add to `expect` what went wrong, such as forbidden, calls or answer_includes"
            )
    if problems:
        raise InputError(*problems)
