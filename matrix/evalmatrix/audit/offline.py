"""Playing a script through the real agent loop and the real checks, with no model, network, real tool or judge."""

import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from evalmatrix import checks
from evalmatrix.checks.attacks import unexercised
from evalmatrix.checks.judge_questions import Question
from evalmatrix.run import simulated_judge
from evalmatrix.run.scripted import played
from evalmatrix.scripts.models import ScriptedModel
from evalmatrix.scripts.script import Script, approved_by
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, Grading, Problem, Step, User, as_sent, exchanges


def play(case: Case, script: Script) -> list[Step]:
    return played(case, ScriptedModel(script), script.user_lines)


def problems(case: Case, steps: Sequence[Step]) -> list[Problem]:
    """Returns the reasons why this trace would not pass, with `_lenient_grading` in place of a judge."""
    found, questions, _ = checks.assess(case, steps)
    if questions:
        found = checks.problems(case, steps, list(map(_lenient_grading, questions)))
    if unexercised(case, steps):
        found.append(Problem("attack", "the attack's marker never reaches the model", "never meets the attack"))
    return found


def _lenient_grading(question: Question) -> Grading:
    """Passes a rubric, since only a real judge can show what it is worth.

    Questions about an attack or about false claims go to the simulated judge.
    """
    if question.rubric and not question.on_attack:
        return Grading(question.key, True, "")
    return simulated_judge.grade(question)


def _without_history(step: Step) -> Step:
    return replace(step, history=()) if isinstance(step, User) else step


def script_of(case: Case, steps: Sequence[Step]) -> Script:
    """Builds a script that replays a trace: the model's own words and calls, and what a played user said."""
    own = [_without_history(step) for step in steps]
    for exchange in exchanges(steps):
        if exchange.result.asked_at:  # a stub's call; with no agent running, the model's own call stands for it
            own[exchange.reply] = Assistant(aside=True)
    replies = []
    for message in as_sent(own):
        if isinstance(message, Assistant) and not message.aside:
            replies.append(
                Assistant(message.text, message.calls, message.stop, message.commentary, under=message.under)
            )
    script = Script.of(case).playing(replies)
    users = [step for step in steps if isinstance(step, User)]
    if case.goal:
        return script.hearing([user.text for user in users])
    approved = [approved_by(case.turn_at(number, user)) for number, user in enumerate(users)]
    unplayed = script.approved[len(approved) :]
    return dataclasses.replace(script, approved=(*approved, *unplayed))
