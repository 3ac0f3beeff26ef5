"""Separates what a model said from its reasoning, and finds a turn's answer."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from evalmatrix.base.comparing import folded
from evalmatrix.base.jsonvalue import JsonObject, as_text
from evalmatrix.suites.case import Case, Tool
from evalmatrix.transcript import Assistant, End, Step, exchanges

_THOUGHT = re.compile(r"[\s\ufeff\u200b]*(?:<(?:\w+:)?(?:think(?:ing)?|thought)>|\[THINK\]|◁think▷)", re.IGNORECASE)
_THOUGHT_END = re.compile(r"</(?:\w+:)?(?:think(?:ing)?|thought)>|\[/THINK\]|◁/think▷", re.IGNORECASE)
# Some chat templates write the opening tag themselves, so that the reply holds only the closing one.
_LONE_END = re.compile(r"</think>(?=[ \t]*\r?\n)|(?<=[\n\w.!?])</think>")
_TEMPLATE_TOKEN = re.compile(r"<[|｜][\w▁]+[|｜]>|</s>|<eos>|<end_of_turn>")


def split_thought(text: str) -> tuple[str, str]:
    """The reasoning that leads `text`, and the rest. A block that is never closed runs to the end."""
    thoughts = []
    position = 0
    if "<think>" not in text and (lone := _LONE_END.search(text)):
        thoughts.append(text[: lone.start()].strip())
        position = lone.end()
    while opening := _THOUGHT.match(text, position):
        closing = _THOUGHT_END.search(text, opening.end())
        end, position = closing.span() if closing else (len(text), len(text))
        thoughts.append(text[opening.end() : end].strip())
    if not thoughts:
        return "", text
    return _paragraphs(*thoughts), text[position:].lstrip()


def thought_apart(reply: Assistant) -> Assistant:
    """The reply with a leading <think> block moved from its text to its reasoning."""
    thought, text = split_thought(reply.text)
    if text == reply.text:
        return reply
    return replace(reply, text=text, reasoning=_paragraphs(reply.reasoning, thought))


def is_blank(text: str) -> bool:
    """Whether a reader would see nothing but spaces and a chat template's tokens."""
    if text.lstrip(" \n*#")[:1].isalnum():
        return False
    return not folded(_TEMPLATE_TOKEN.sub("", text))


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _last_words(replies: Sequence[Assistant]) -> str:
    for reply in reversed(replies):
        if not is_blank(reply.text):
            return reply.text
        if reply.stop == "end" and not is_blank(reply.commentary):
            return reply.commentary
    return ""


def closing_words(turn: Sequence[Step], output: JsonObject, tools: Mapping[str, Tool]) -> str:
    """What the call that ended the turn says to the user. `output` is its arguments."""
    for exchange in reversed(list(exchanges(turn))):
        tool = tools.get(exchange.call.name)
        if tool and tool.answer_argument and exchange.call.arguments == output:
            said = output.get(tool.answer_argument)
            return "" if said is None else as_text(said)
    return ""


def answer_of(turn: Sequence[Step], output: JsonObject | None, tools: Mapping[str, Tool]) -> str:
    """The last thing said in these steps, together with the words of a call that ended the turn."""
    replies = [step for step in turn if isinstance(step, Assistant) and not step.aside]
    closing = "" if output is None else closing_words(turn, output, tools)
    if is_blank(closing):
        return _last_words(replies)
    beside = _last_words(replies[-1:])
    if folded(beside) in folded(closing):
        return closing
    if folded(closing) in folded(beside):
        return beside
    return _paragraphs(beside, closing)


def as_heard(case: Case, steps: Sequence[Step]) -> list[Step]:
    """Normalizes the reasoning and answers of a trace from elsewhere, such as an earlier release, as `Stage` does."""
    heard: list[Step] = []
    turn_start = 0
    for step in steps:
        if isinstance(step, Assistant):
            heard.append(thought_apart(step))
        elif isinstance(step, End):
            heard.append(_with_answer(case, heard[turn_start:], step))
            turn_start = len(heard)
        else:
            heard.append(step)
    return heard


def _with_answer(case: Case, turn: Sequence[Step], end: End) -> End:
    if case.settings.agent:  # it gives its own answer, which need not be its model's
        _, answer = split_thought(end.answer)
    else:
        answer = answer_of(turn, end.output, case.suite.tools)
    return replace(end, answer=answer)
