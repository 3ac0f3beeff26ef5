"""Turns a recorded conversation into the keys of a case: fixtures, history and reference."""

import re
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from evalmatrix.base.jsonvalue import Json, JsonObject, dumps, parsed, too_deep
from evalmatrix.suites import matcher
from evalmatrix.suites.load import argument_patterns
from evalmatrix.transcript import Call, ToolResult

FREE_TEXT_WORDS = 4  # an argument this long is prose, which no other run would repeat
_RETRY_KEY = re.compile(r"(?i)idempoten|^nonce$")
_PLACEHOLDER = re.compile(r'"\$(?:state|argument)":')


class LoggedCall(msgspec.Struct):
    name: str
    arguments: JsonObject
    result: ToolResult
    ends_turn: bool = False

    def as_call(self) -> Call:
        return Call(self.name, self.arguments)


class LoggedReply(msgspec.Struct):
    text: str
    calls: list[LoggedCall]
    by_subagent: bool = False


class LoggedTurn(msgspec.Struct):
    user: str
    replies: list[LoggedReply] = []


def calls_in(turns: Iterable[LoggedTurn]) -> list[LoggedCall]:
    calls = []
    for turn in turns:
        for reply in turn.replies:
            calls += reply.calls
    return calls


def is_retry_key(name: str) -> bool:
    """Whether an argument is named like an idempotency key or a nonce, which the model makes up in each run."""
    return bool(_RETRY_KEY.search(name))


def is_prose(value: Json) -> bool:
    return isinstance(value, str) and len(value.split()) >= FREE_TEXT_WORDS


def _when(arguments: JsonObject, schema: JsonObject) -> JsonObject:
    when: JsonObject = {}
    for key, value in arguments.items():
        if value is None or is_prose(value) or is_retry_key(key):
            continue
        # `exactly` keeps a key that is named like an operator from being read as one.
        pattern = {"exactly": value} if isinstance(value, dict | list) else value
        try:
            fitted = argument_patterns.fitted({key: pattern}, schema)
        except ValueError:  # the call broke the schema there
            continue
        if matcher.matches(fitted, arguments):
            when |= fitted
    return when


def _content(result: ToolResult) -> Json:
    """Returns a result's content, parsed if it is JSON, so that people can read and edit it."""
    content = result.content
    if isinstance(content, str):
        structure = parsed(content)
        as_deep_as_in_a_suite = [[[[[[structure]]]]]]
        if isinstance(structure, dict | list) and not too_deep(as_deep_as_in_a_suite):
            content = structure
    if _PLACEHOLDER.search(dumps(content)):
        return dumps(content)  # as text, or a fixture would fill it in
    return content


def answer_of(result: ToolResult) -> JsonObject:
    """Returns a result as a fixture's `returns` or `error`."""
    content = _content(result)
    if not result.is_error:
        return {"returns": content}
    if isinstance(content, dict) and list(content) == ["error"]:
        content = content["error"]
    return {"error": content or "error"}


def fixtures_for(calls: Sequence[LoggedCall], schemas: Mapping[str, JsonObject]) -> dict[str, list[JsonObject]]:
    """Builds fixtures by tool, in the log's order. One that would also match a later call answers only once."""
    by_tool: dict[str, list[LoggedCall]] = {}
    for call in calls:
        by_tool.setdefault(call.name, []).append(call)
    fixtures: dict[str, list[JsonObject]] = {name: [] for name in by_tool}
    for name, its_calls in by_tool.items():
        for index, call in enumerate(its_calls):
            when = _when(call.arguments, schemas[name])
            fixture: JsonObject = {"when": when} if when else {}
            fixture |= answer_of(call.result)
            if call.ends_turn:
                fixture["ends_turn"] = True
            if any(matcher.matches(when, later.arguments) for later in its_calls[index + 1 :]):
                fixture["times"] = 1
            fixtures[name].append(fixture)
    return fixtures


def move_of(reply: LoggedReply) -> JsonObject:
    move: JsonObject = {}
    if reply.text or not reply.calls:
        move["say"] = reply.text
    uses = [{call.name: call.arguments} for call in reply.calls]
    if uses:
        move["call"] = uses if len(uses) > 1 else uses[0]
    elif reply.by_subagent:
        move["subagent"] = True
    return move


def history_of(turns: Sequence[LoggedTurn]) -> list[JsonObject]:
    entries: list[JsonObject] = []
    for turn in turns:
        entries.append({"user": turn.user})
        for reply in turn.replies:
            if reply.by_subagent:
                continue
            entry = move_of(reply)
            answers = [answer_of(call.result) for call in reply.calls]
            if len(answers) == 1:
                entry |= answers[0]
            elif answers:
                entry["returns"] = [answer.get("returns", answer) for answer in answers]
            if answers or reply.text.strip():
                entries.append(entry)
    return entries
