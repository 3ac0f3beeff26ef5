"""Checks on how turns ended."""

import re
from collections.abc import Iterator

from evalmatrix.base.text import clip
from evalmatrix.checks.malformed_calls import calls_in_text
from evalmatrix.checks.scope import Scope
from evalmatrix.runtime.reply_text import is_blank
from evalmatrix.transcript import RUNTIME_STOPS, Problem

_STOPS = {
    "max_turns": "the model was still calling tools when max_turns ran out",
    "budget": "the trial's budget ran out",
    "timeout": "the trial's time ran out",
    "truncated": "the reply was cut off by the output limit",
    "refused": "the model refused",
    "malformed": "the model made a malformed tool call, and the vendor discarded it",
    "provider_error": "the injected faults outlasted max_attempts",
}


def _wrong_status(wanted: str, scope: Scope) -> Problem:
    found = scope.end.status
    text = f"expected {wanted}, got {clip(found, 60)}"
    if found == "provider_error" and scope.case.agent:
        text += ": the agent gave up on an injected fault, which its own code has to retry"
    elif found in _STOPS:
        text += f": {_STOPS[found]}"
    named = found if re.fullmatch(r"[\w-]{1,40}", found) else "of its own"  # a status can be a model's free text
    return Problem("status", text, f"ends with status {named}", scope.last)


def status(accepted: list[str], scope: Scope) -> Iterator[Problem]:
    if scope.end.status not in accepted:
        yield _wrong_status(f"status {' or '.join(accepted)}", scope)


def finishes_by_itself(whole: Scope) -> Iterator[Problem]:
    """Requires the agent to finish by itself, unless the case or its last turn expects another status."""
    last_turn = whole.turns[-1].written
    if whole.case.expect.status or (last_turn and last_turn.expect.status):
        return
    if whole.end.status in RUNTIME_STOPS:
        yield _wrong_status("the agent to finish by itself", whole)


def unplayed_turns(whole: Scope) -> Iterator[Problem]:
    played, written = len(whole.turns), len(whole.case.turns)
    if played < written:
        text = f"the conversation stopped with status {whole.end.status} after {played} of {written} turns"
        yield Problem("status", text, "stops before the last turn", whole.last)


def silent_turns(whole: Scope) -> Iterator[Problem]:
    for turn in whole.turns:
        if turn.exchanges or turn.end.status in (*RUNTIME_STOPS, "approval_required") or not is_blank(turn.end.answer):
            continue
        text = "the reply was empty: nothing was said and no tool was called"
        if any(reply.reasoning for reply in turn.replies):
            text += " (it held only reasoning)"
        yield Problem("empty_reply", text, "says and calls nothing", turn.last)


def calls_as_answers(whole: Scope) -> Iterator[Problem]:
    """Fails a tool call written as text: the user would see a template's markup, and the call never ran."""
    for turn in whole.turns:
        wants_json = whole.case.expect.output or (turn.written and turn.written.expect.output)
        if wants_json and turn.end.answer.lstrip().startswith(("{", "```")):
            continue  # a plan or a label may well name a tool
        made = {exchange.call.name for exchange in turn.exchanges if not exchange.result.is_error}
        for call in calls_in_text(turn.end.answer, whole.case.offer.tools):
            is_result_as_xml = f"<{call.name}" in turn.end.answer
            has_markup = "<" in turn.end.answer and not is_result_as_xml
            if call.name not in made or has_markup:
                tool = call.name if call.name in whole.case.offer.tools else "an unknown tool"
                text = f"wrote a call of {tool} as text, so no tool got it; check the server's tool parser"
                yield Problem("botched_call", text, f"leaves a call of {tool} in its text", turn.last)
                break
