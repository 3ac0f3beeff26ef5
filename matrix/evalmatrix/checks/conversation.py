"""Checks that follow from how a case's conversation is set up: its `replies` and its `output_schema`."""

from collections.abc import Iterator

from evalmatrix.base.text import clip
from evalmatrix.checks.answers import answer_json, fence_advice, quoted_answer
from evalmatrix.checks.scope import Scope
from evalmatrix.suites.json_schemas import SchemaCheck
from evalmatrix.transcript import RUNTIME_STOPS, Problem, User


def unreached_replies(whole: Scope) -> Iterator[Problem]:
    """Fails the expectations of a reply that was never given, since they were not tested."""
    if not whole.case.replies:
        return
    given = {step.reply for step in whole.steps if isinstance(step, User)}
    for reply in whole.case.replies:
        if reply.number in given or not reply.turn.expect.checks():
            continue
        text = f'the user never got to say "{clip(reply.turn.user, 60)}", so what is expected of that turn was not seen'
        if reply.when:
            text += f"; it waits for an answer that matches {clip(reply.when, 60)}, and {quoted_answer(whole)}"
        yield Problem("replies", text, f"never asks for the user's reply {reply.number}", whole.last)


def output_schema(whole: Scope) -> Iterator[Problem]:
    """Checks each answer against `output_schema`. A turn that a tool or the runtime ended has no answer."""
    check = whole.case.answer_error
    if check is None:
        return
    answered = [turn for turn in whole.turns if _has_answer(turn)]
    for turn in answered:
        yield from _against_schema(check, turn)
    checks_more = any(expect.checks() for expect in whole.case.expectations())
    if not answered and not checks_more and whole.end.output is not None:
        text = "a tool ended every turn, so no answer could be checked against output_schema"
        yield Problem("output_schema", text, "gives no answer in the schema's shape", whole.last)


def _has_answer(turn: Scope) -> bool:
    """Whether the turn has an answer. An object that an agent returns is both its answer and the turn's output."""
    end = turn.end
    if end.status in RUNTIME_STOPS:
        return False
    if end.output is None:
        return True
    return turn.case.agent is not None and isinstance(answer_json(turn), dict)


def _against_schema(check: SchemaCheck, turn: Scope) -> Iterator[Problem]:
    value = answer_json(turn)
    if value is None and turn.end.answer.strip() != "null":
        text = f"expected JSON and nothing else, as output_schema asks{fence_advice(turn)}; {quoted_answer(turn)}"
        yield Problem("output_schema", text, "answers with something other than JSON", turn.last)
        return
    error = check(value)
    if error:
        yield Problem("output_schema", f"the answer breaks output_schema: {error}", "breaks output_schema", turn.last)
