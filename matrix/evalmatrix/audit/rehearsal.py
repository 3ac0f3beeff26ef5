"""Playing a script through the real agent loop and the real checks, with no model, network, real tool or judge."""

from collections.abc import Sequence

from evalmatrix import checks
from evalmatrix.checks.rubrics import grading_key
from evalmatrix.run.scripted import played
from evalmatrix.scripts.model import ScriptedModel
from evalmatrix.scripts.script import Script
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, Grading, Problem, Step, as_sent


def play(case: Case, script: Script) -> list[Step]:
    return played(case, ScriptedModel(script), script.user_lines)


def problems(case: Case, steps: Sequence[Step]) -> list[Problem]:
    """What the checks find, supposing that a judge passes every rubric."""
    judged = checks.scopes(case, steps) if case.rubrics() else []
    passed = [Grading(grading_key(rubric, scope), True, "") for expect, scope in judged for rubric in expect.judge]
    return checks.problems(case, steps, passed)


def replies_of(steps: Sequence[Step]) -> list[Assistant]:
    """What the model itself said and called in a trace."""
    return [Assistant(step.text, step.calls, step.stop) for step in as_sent(steps) if isinstance(step, Assistant)]
