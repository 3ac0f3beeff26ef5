"""From logs to the content of a suite file."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from evalmatrix.base.jsonvalue import Json, JsonObject, dumps, parsed, too_deep
from evalmatrix.importing.logs import Log
from evalmatrix.importing.schemas import inferred
from evalmatrix.suites import matcher
from evalmatrix.suites.load import fitting
from evalmatrix.suites.load.tools import schema_check
from evalmatrix.suites.schema.settings import MAX_TURNS, Settings, Timeouts
from evalmatrix.transcript import Assistant, ToolResult, User
from evalmatrix.yamlfiles.validation import at

FREE_TEXT_WORDS = 4  # an argument this long is prose, which no other run would repeat
SPARE_TURNS = 3
SECONDS_A_REPLY = 30


@dataclass
class _Called:
    name: str
    arguments: JsonObject
    result: ToolResult
    ends_turn: bool = False


@dataclass
class _Turn:
    user: str
    replies: list[tuple[str, list[_Called]]] = field(default_factory=list)


def _turns(log: Log) -> list[_Turn]:
    turns: list[_Turn] = []
    for index, message in enumerate(log.messages):
        if isinstance(message, User):
            turns.append(_Turn(message.text))
        elif isinstance(message, Assistant) and not turns:
            log.dropped.append("a reply before the first user turn")
        elif isinstance(message, Assistant):
            called = list(_calls(message, log.messages[index + 1 : index + 1 + len(message.calls)], log))
            if called or not message.calls:
                turns[-1].replies.append((message.text, called))
    log.dropped += ["a user turn that got no reply"] * sum(not turn.replies for turn in turns)
    turns = [turn for turn in turns if turn.replies]
    for turn in turns:
        if last := turn.replies[-1][1]:
            last[-1].ends_turn = True
    return turns


def _calls(reply: Assistant, following: Sequence[object], log: Log) -> Iterator[_Called]:
    answered = next((index for index, each in enumerate(following) if not isinstance(each, ToolResult)), len(following))
    for index, call in enumerate(reply.calls):
        result = following[index] if index < answered else None
        if isinstance(call.arguments, str):
            log.dropped.append("a call whose arguments are not a JSON object")
            continue
        if not isinstance(result, ToolResult):
            log.dropped.append('the result of a call, which the log lacks (it answers {"ok": true})')
            result = ToolResult({"ok": True})
        yield _Called(call.name, call.arguments, result)


def _literal(value: Json) -> Json:
    """A pattern for just this value, even if it has keys that are named like operators."""
    return {"exactly": value} if isinstance(value, dict | list) else value


def _fixture(called: _Called, schema: JsonObject) -> JsonObject:
    when: JsonObject = {}
    for key, value in called.arguments.items():
        prose = isinstance(value, str) and len(value.split()) >= FREE_TEXT_WORDS
        try:
            if (
                value is not None
                and not prose
                and matcher.matches(fitted := fitting.fitted({key: _literal(value)}, schema), called.arguments)
            ):
                when |= fitted
        except ValueError:  # the call broke the schema there
            continue
    content = called.result.content
    if (
        isinstance(content, str)
        and isinstance(inner := parsed(content), dict | list)
        and not too_deep([[[[[[inner]]]]]])
    ):
        content = inner
    if re.search(r'"\$(?:state|argument)":', dumps(content)):
        content = dumps(content)  # as text, or a fixture would fill it in
    if called.result.is_error:
        answer = {
            "error": (content["error"] if isinstance(content, dict) and list(content) == ["error"] else content)
            or "error"
        }
    else:
        answer = {"returns": content}
    return ({"when": when} if when else {}) | answer | ({"ends_turn": True} if called.ends_turn else {})


def _fixtures(calls: Sequence[_Called], schemas: Mapping[str, JsonObject]) -> JsonObject:
    """In the order of the log. One that a later call would match too answers only once."""
    fixtures: dict[str, list[JsonObject]] = {}
    for index, called in enumerate(calls):
        fixture = _fixture(called, schemas[called.name])
        later = (each for each in calls[index + 1 :] if each.name == called.name)
        if any(matcher.matches(fixture.get("when", {}), each.arguments) for each in later):
            fixture["times"] = 1
        fixtures.setdefault(called.name, []).append(fixture)
    return fixtures


def _move(text: str, calls: Sequence[_Called]) -> JsonObject:
    uses = [{each.name: each.arguments} for each in calls]
    return ({"say": text} if text or not uses else {}) | ({"call": uses if len(uses) > 1 else uses[0]} if uses else {})


def _limits(turns: Sequence[_Turn]) -> JsonObject:
    limits: JsonObject = {}
    if (longest := max(len(turn.replies) for turn in turns) + SPARE_TURNS) > Settings.model_fields["max_turns"].default:
        limits["max_turns"] = min(longest, MAX_TURNS)
    if (seconds := sum(len(turn.replies) for turn in turns) * SECONDS_A_REPLY) > Timeouts.model_fields["trial"].default:
        limits["timeouts"] = {"trial": min(seconds, 86_400)}
    return limits


class Draft:
    """`known` are the schemas of an included file's tools; with such a file the prompt is its own too."""

    def __init__(self, logs: Sequence[Log], known: Mapping[str, JsonObject] | None) -> None:
        self._own_prompt = known is None
        self._logs = [(log, turns) for log in logs if (turns := _turns(log))]
        self.dropped = Counter(what for log in logs for what in log.dropped)
        self.dropped["a conversation with no reply to a user"] = len(logs) - len(self._logs)
        self._system = Counter(log.system for log in logs).most_common(1)[0][0]
        self._tools: dict[str, JsonObject] = {}
        seen: dict[str, list[JsonObject]] = {}
        for log, turns in self._logs:
            for name, tool in log.tools.items():
                self.dropped["another definition of a tool (the first is kept)"] += (
                    self._tools.setdefault(name, tool) != tool
                )
            for called in self._calls(turns):
                seen.setdefault(called.name, []).append(called.arguments)
        self.calls = sum(map(len, seen.values()))
        self.inferred = [
            name for name in seen if "parameters" not in self._tools.get(name, {}) and name not in (known or {})
        ]
        self._tools |= {
            name: {"description": "", **self._tools.get(name, {}), "parameters": inferred(seen[name])}
            for name in self.inferred
        }
        self._tools = {name: tool for name, tool in self._tools.items() if name not in (known or {})}
        self._schemas = {name: tool.get("parameters", {"type": "object"}) for name, tool in self._tools.items()} | dict(
            known or {}
        )
        self._errors = {
            name: schema_check(schema, at(f'the logged tool "{name}"')) for name, schema in self._schemas.items()
        }

    @staticmethod
    def _calls(turns: Sequence[_Turn]) -> list[_Called]:
        return [called for turn in turns for _, calls in turn.replies for called in calls]

    def _case(self, case_id: str, log: Log, turns: Sequence[_Turn], bad: bool, expect: JsonObject | None) -> JsonObject:
        calls = self._calls(turns)
        case: JsonObject = {"id": case_id} | ({"class": log.kind} if log.kind else {})
        if self._own_prompt and log.system != self._system:
            case["system"] = log.system
        offered = list(dict.fromkeys([*log.tools, *(called.name for called in calls)]))
        if self._own_prompt and log.tools and len(offered) < len(self._tools):
            case["tools"] = offered
        case |= _limits(turns)
        if any(self._errors[called.name](called.arguments) for called in calls):
            case["guards"] = {"schema": False}  # the real runtime let these calls through
        case |= {"user": turns[0].user} if len(turns) == 1 else {"turns": [{"user": turn.user} for turn in turns]}
        suggested: JsonObject = {"calls": [called.name for called in calls]} if calls else {"exact_calls": []}
        if turns[-1].replies[-1][0].strip():
            suggested["answer_matches"] = r"\S"
        case["expect"] = expect or ({} if bad else suggested)
        if calls:
            case["fixtures"] = _fixtures(calls, self._schemas)
        case["bad_run" if bad else "reference"] = [_move(*reply) for turn in turns for reply in turn.replies]
        return case

    def suite(self, name: str, bad: bool, expect: JsonObject | None) -> JsonObject:
        width = len(str(len(self._logs)))
        cases = [
            self._case(f"{name}-{number:0{width}}", log, turns, bad, expect)
            for number, (log, turns) in enumerate(self._logs, 1)
        ]
        head = {"system": self._system if self._own_prompt else "", "tools": self._tools}
        return {key: value for key, value in head.items() if value} | {"cases": cases}
