"""Checks the conversations rebuilt from a trace against everything else that the trace records.

A draft always passes its own reference, so only the log can show that it was read wrongly.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalmatrix.base.jsonvalue import as_text
from evalmatrix.importing.logs import Log
from evalmatrix.importing.span_tree import ModelCall, SpanTree, answer_in
from evalmatrix.importing.values import UnreadableLog
from evalmatrix.transcript import Assistant, ToolResult, User


class PlacedCall(NamedTuple):
    call: ModelCall
    conversation: Log  # the one that it was taken to belong to


def _letters(text: str) -> str:
    """Normalizes a text, so that it is found even where a prompt has escaped or wrapped it."""
    return "".join(filter(str.isalnum, text.replace("\\n", ""))).casefold()


def _last_words(log: Log) -> str:
    return _letters(log.replies[-1].text) if log.replies else ""


def _given_texts(log: Log) -> Iterator[str]:
    """Yields the system prompt, the user's messages and the tool results."""
    yield log.system
    for message in log.messages:
        if not isinstance(message, Assistant):
            yield message.text if isinstance(message, User) else as_text(message.content)


def _ends_on_a_call(log: Log) -> bool:
    last = log.messages[-1]
    return isinstance(last, ToolResult) or (isinstance(last, Assistant) and bool(last.calls))


def _add_final_answer(trace: SpanTree, answered: Sequence[PlacedCall]) -> None:
    """Takes the final answer from an enclosing span, if the last model call recorded no reply.

    Raises `UnreadableLog` if the final answer is missing, or comes from a call whose request cannot be read.
    """
    last, log = ([each for each in answered if not trace.is_in_a_tool(each.call.span)] or answered)[-1]
    others = trace.model_spans_beside([each.call for each in answered])
    unanswered = [span for span in others if span.start > last.span.start and not trace.is_in_a_tool(span)]
    if not unanswered:
        return
    if unanswered[-1].error:
        if _ends_on_a_call(log):
            raise UnreadableLog("its last model call failed, so it has no final answer")
        return
    answer = trace.answer_around(unanswered[-1])
    if not _ends_on_a_call(log):
        awaits_reply = isinstance(log.messages[-1], User)  # that turn is left out, and counted
        own_answers = filter(None, (answer, answer_in(unanswered[-1])))
        if not awaits_reply and any(_letters(each) != _last_words(log) for each in own_answers):
            raise UnreadableLog("its final answer comes from a model call whose request is not in a known form")
    elif answer and len(unanswered) == 1:  # of several, the earlier ones may have called tools
        log.messages.append(Assistant(answer))
    else:
        raise UnreadableLog("its last model calls cannot be read, so its final answer is missing")


def _check_results_are_read(trace: SpanTree, placed: Sequence[PlacedCall]) -> None:
    """Checks that when an agent calls its model again after a tool has run, the call continues that conversation."""
    waiting: dict[int, Log] = {}
    for call, log in placed:
        is_new = id(log) not in waiting and not trace.is_in_a_tool(call.span)
        if is_new and any(log.system in ("", each.system) for each in waiting.values()):
            raise UnreadableLog("a model call follows a tool's result, but does not go on with that conversation")
        if call.answered.call_count and isinstance(log.messages[-1], ToolResult):
            waiting[id(log)] = log


def _check_question_is_asked(trace: SpanTree, logs: Sequence[Log]) -> None:
    """Checks that the conversation with the trace's answer holds its question, or another conversation's answer."""
    question, answer = map(_letters, trace.question_and_answer())
    answering = [log for log in logs if answer and _last_words(log) == answer]
    for log in answering:
        told = _letters(" ".join(_given_texts(log)))
        passed_on = (_last_words(other) for other in logs if other is not log)
        if question in told or any(words in told for words in passed_on if words):
            return
    if answering:
        raise UnreadableLog("the model call that gives its final answer does not hold the user's words")


def reconcile(trace: SpanTree, placed: Sequence[PlacedCall]) -> None:
    """Adds a final answer that only an enclosing span holds. Raises `UnreadableLog` if the trace disagrees."""
    for _ in trace.model_spans_beside([each.call for each in placed]):
        placed[-1].conversation.dropped.append("a model call whose request is missing, or not in a known form")
    _add_final_answer(trace, [each for each in placed if each.call.answered.messages])
    _check_results_are_read(trace, placed)
    _check_question_is_asked(trace, list({id(log): log for _, log in placed}.values()))
