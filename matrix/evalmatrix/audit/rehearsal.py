"""Playing a script through the real agent loop and the real checks, with no model, network, real tool or judge."""

from collections.abc import Sequence

from msgspec.structs import replace

from evalmatrix import checks
from evalmatrix.checks.custom import grading_key
from evalmatrix.run.scripted import played
from evalmatrix.scripts.script import History, Script
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, Grading, Problem, Request, Step, Usage, User, as_sent


class _Scripted:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._history = History()

    async def ask(self, request: Request) -> Assistant:
        if isinstance(request.messages[-1], User):
            self._history.turns.append(self._history.replies)
        reply = self._script.reply(self._script.position(self._history))
        self._history.replies += 1
        return replace(reply, usage=Usage(), cost=0.0)  # a script spends nothing, so it meets every budget


def play(case: Case, script: Script) -> list[Step]:
    return played(case, _Scripted(script))


def problems(case: Case, steps: Sequence[Step]) -> list[Problem]:
    """What the checks find, supposing that a judge passes every rubric."""
    judged = checks.scopes(case, steps) if case.rubrics() else []
    passed = [Grading(grading_key(rubric, scope), True, "") for expect, scope in judged for rubric in expect.judge]
    return checks.problems(case, steps, passed)


def replies_of(steps: Sequence[Step]) -> list[Assistant]:
    """What the model itself said and called in a trace."""
    return [Assistant(step.text, step.calls, step.stop) for step in as_sent(steps) if isinstance(step, Assistant)]
