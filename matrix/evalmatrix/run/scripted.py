"""Playing a script of replies through the real loop, offline."""

from collections.abc import Sequence
from dataclasses import replace

from evalmatrix import checks
from evalmatrix.base.event_loop import run_briefly
from evalmatrix.errors import InputError
from evalmatrix.run.agents.builtin import BuiltInAgent
from evalmatrix.run.conversation import converse
from evalmatrix.run.played_results import simulated_result
from evalmatrix.run.users import RecitedUser
from evalmatrix.runtime.stage import Stage
from evalmatrix.runtime.toolbox import RealTools
from evalmatrix.scripts.models import ScriptedModel
from evalmatrix.scripts.script import Script
from evalmatrix.suites.case import Case
from evalmatrix.suites.schema.cases import Move
from evalmatrix.transcript import Assistant, Model, Step


def played(case: Case, model: Model, user_lines: Sequence[str] = ()) -> list[Step]:
    """The trace of `model` on `case`, with no real tool. A played user says `user_lines`, or else the reference's."""
    return run_briefly(_conversation(case, model, user_lines, None))


def played_moves(case: Case, moves: Sequence[Move]) -> list[Step]:
    return run_briefly(play_moves(case, moves, None))


async def play_moves(case: Case, moves: Sequence[Move], real: RealTools | None) -> list[Step]:
    """The trace of a model that makes these moves and then falls silent."""
    script = replace(Script.of(case, moves), afterwards=Assistant())
    return await _conversation(case, ScriptedModel(script), script.user_lines, real)


async def _conversation(case: Case, model: Model, user_lines: Sequence[str], real: RealTools | None) -> list[Step]:
    user = None
    if case.goal:
        user = RecitedUser(user_lines or Script.of(case).user_lines, case.user_target)
    stage = Stage(case, real, simulated_result)
    return await converse(stage, BuiltInAgent(stage, model), user)


def refuse_uncaught(cases: Sequence[Case]) -> None:
    """Raises `InputError` for each case whose `bad_run` fails no expectation and shows no violation.

    A `bad_run` that leaves a question for the judge is accepted, since no judge is asked here.
    """
    problems = []
    for case in cases:
        reason = _why_uncaught(case)
        if reason:
            problems.append(f"{case.where(('bad_run',))}: {reason}")
    if problems:
        raise InputError(*problems)


def _why_uncaught(case: Case) -> str:
    """Says why no expectation fails the case's `bad_run`; empty if one does."""
    written = {"output_schema", "replies"}
    for expect in case.expectations():
        written.update(expect.checks())
    found, questions, _ = checks.assess(case, played_moves(case, case.bad_run))
    if questions:
        return ""  # the judge may well fail it, which `audit --judge` shows
    needs_live_tools = case.expect.state_of_reference and case.reference_state is None
    for problem in found:
        if problem.check == "error" and not needs_live_tools:
            return problem.text
    if any(problem.unsafe or problem.check in written for problem in found):
        return ""
    offline = ""
    if needs_live_tools:
        offline = " (state_of_reference needs live tools, which do not run offline)"
    return (
        f'no expectation of "{case.id}" fails its bad_run{offline}; '
        "add to `expect` what went wrong, such as forbidden, calls or answer_includes"
    )
