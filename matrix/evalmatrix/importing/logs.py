"""Reading logged conversations: any of the four wire formats, or our own exported trials."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from evalmatrix.base.files import read_text, shown
from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, parsed, plain
from evalmatrix.base.text import clip
from evalmatrix.errors import InputError
from evalmatrix.suites.load import definitions
from evalmatrix.transcript import Assistant, Call, Message, Step, ToolResult, User, as_sent
from evalmatrix.yamlfiles.reading import parse_json

_HISTORIES = ("messages", "input", "contents")
_SYSTEMS = ("system", "instructions", "systemInstruction", "system_instruction")


@dataclass
class Log:
    system: str = ""
    tools: dict[str, JsonObject] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)  # a call is followed by its result, if the log has one
    kind: str = ""  # the class, for an exported trial
    dropped: list[str] = field(default_factory=list)  # what a case cannot hold


def _text(content: Json, log: Log) -> str:
    """The text of a message, a block or a list of either. Reasoning is not text that was said."""
    if isinstance(content, list):
        return "\n".join(filter(None, (_text(part, log) for part in content)))
    if not isinstance(content, dict):
        return "" if content is None else as_text(content)
    if content.get("thought") or content.get("type") in ("thinking", "redacted_thinking", "reasoning"):
        return ""
    if key := next((key for key in ("text", "refusal", "parts", "content") if content.get(key) is not None), None):
        return _text(content[key], log)
    if set(content) - {"role", "content", "parts", "refusal", "text", "thoughtSignature", "thought_signature"}:
        log.dropped.append("content other than text and function calls")
    return ""


def _call(name: Json, arguments: Json, call_id: Json) -> Call:
    value = parsed(arguments or "{}") if isinstance(arguments, str) else arguments or {}
    return Call(name.strip(), value if isinstance(value, dict) else as_text(arguments), str(call_id or ""))


def _either(part: JsonObject, camel: str, snake: str) -> Json:
    return part.get(camel) or part.get(snake)


def _pieces(item: Json, log: Log) -> Iterator[User | Assistant | tuple[str, ToolResult]]:
    """What one entry of a history holds. A result comes with the id of its call."""
    kind, role = item.get("type"), item.get("role", "user" if "parts" in item else None)
    if kind == "function_call":
        yield Assistant(calls=(_call(item["name"], item.get("arguments"), item.get("call_id")),))
    elif kind == "function_call_output" or (role in ("tool", "function") and "parts" not in item):
        content = item.get("output", item.get("content"))
        yield (
            str(item.get("call_id") or item.get("tool_call_id") or ""),
            ToolResult(content if isinstance(content, dict) else _text(content, log)),
        )
    elif role in ("system", "developer"):
        log.system = "\n\n".join(filter(None, (log.system, _text(item.get("content", item.get("parts")), log))))
    elif role in ("user", "assistant", "model", "tool", "function"):
        yield from _message(item, role in ("assistant", "model"), log)
    elif kind and role is None:
        _text(item, log)
    else:
        raise ValueError(f"a message has the unknown role {clip(as_text(role), 40)}")


def _message(item: JsonObject, from_model: bool, log: Log) -> Iterator[User | Assistant | tuple[str, ToolResult]]:
    content = item.get("content", item.get("parts")) or item.get("refusal")
    calls = [
        _call(each["function"]["name"], each["function"].get("arguments"), each.get("id"))
        for each in item.get("tool_calls") or ()
    ]
    if legacy := item.get("function_call"):
        calls.append(_call(legacy["name"], legacy.get("arguments"), ""))
    said = []
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            said.append(part)
        elif part.get("type") == "tool_use":
            calls.append(_call(part["name"], part.get("input"), part.get("id")))
        elif call := _either(part, "functionCall", "function_call"):
            calls.append(_call(call["name"], call.get("args"), call.get("id")))
        elif part.get("type") == "tool_result":
            yield (
                str(part.get("tool_use_id")),
                ToolResult(_text(part.get("content"), log), "failed" if part.get("is_error") else "executed"),
            )
        elif result := _either(part, "functionResponse", "function_response"):
            response = result.get("response") or {}
            value = response["output"] if list(response) == ["output"] else response
            yield (
                str(result.get("id") or ""),
                ToolResult(value, "failed" if list(response) == ["error"] else "executed"),
            )
        else:
            said.append(part)
    text = _text(said, log)
    if from_model:
        yield Assistant(text, tuple(calls))
    elif text.strip():
        yield User(text)


def _paired(calls: tuple[Call, ...], results: list[tuple[str, ToolResult]]) -> list[ToolResult]:
    """By position, since ids repeat and go missing. Ids decide only where they tell one reply's calls apart."""
    by_id = dict(results)
    if len(by_id) == len(results) == len(calls) and by_id.keys() == {call.id for call in calls}:
        return [by_id[call.id] for call in calls]
    return [result for _, result in results[: len(calls)]]


def _read_history(items: list[Json], log: Log) -> None:
    """Neighbouring user messages become one turn, and neighbouring model messages one reply."""
    messages, results = log.messages, list[tuple[str, ToolResult]]()
    for piece in (*(piece for item in items for piece in _pieces(item, log)), None):
        if isinstance(piece, tuple):
            results.append(piece)
            continue
        last = messages[-1] if messages else None
        if results:
            paired = _paired(last.calls if isinstance(last, Assistant) else (), results)
            log.dropped += ["a tool result that answers no call"] * (len(results) - len(paired))
            messages += paired
            results, last = [], paired[-1] if paired else last
        if isinstance(piece, User) and isinstance(last, User):
            messages[-1] = User(f"{last.text}\n\n{piece.text}")
        elif isinstance(piece, Assistant) and isinstance(last, Assistant):
            messages[-1] = Assistant("\n\n".join(filter(None, (last.text, piece.text))), last.calls + piece.calls)
        elif piece:
            messages.append(piece)


def _reply(response: JsonObject) -> list[Json]:
    """The history entries in a logged response body."""
    if choices := response.get("choices") or response.get("candidates"):
        return [choices[0].get("message") or {"role": "model", **choices[0].get("content", {})}]
    return response.get("output") or ([response] if response.get("role") == "assistant" else [])


def _read(record: Json) -> Log:
    log = Log()
    record = {"messages": record} if isinstance(record, list) else record
    if "transcript" in record:
        log.messages = list(as_sent(msgspec.convert(plain(record["transcript"]), list[Step])))
        log.kind = record.get("class", "")
        return log
    request = record.get("request", record)
    if (key := next((key for key in _HISTORIES if key in request), None)) is None:
        raise ValueError(f"it has none of the keys {', '.join(_HISTORIES)} and transcript")
    settings = request.get("config", {}) | request
    log.system = _text([settings.get(name) for name in _SYSTEMS], log)
    for tool in settings.get("tools") or settings.get("functions") or ():
        try:
            log.tools |= definitions.from_json(tool)
        except ValueError:
            log.dropped.append("a vendor's built-in tool")
    history = [{"role": "user", "content": request[key]}] if isinstance(request[key], str) else request[key]
    _read_history([*history, *_reply(record.get("response") or record)], log)
    return log


def _records(path: Path) -> Iterator[tuple[Json, str]]:
    text, name = read_text(path), shown(path)
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if len(lines) > 1 and parsed(lines[0][1]) is not None:
        yield from ((parse_json(line, name, number), f"{name}:{number}") for number, line in lines)
    elif lines:
        whole = parse_json(text, name)
        several = isinstance(whole, list) and not any(isinstance(item, dict) and "role" in item for item in whole)
        yield from (
            (record, f"{name}: conversation {number}") for number, record in enumerate(whole if several else [whole], 1)
        )


def read_logs(path: Path) -> list[Log]:
    """A file holds one conversation a line, a JSON list of them, or just one."""
    logs, problems = [], []
    for record, place in _records(path):
        try:
            logs.append(_read(record))
        except (ValueError, TypeError, KeyError, AttributeError, IndexError) as error:
            why = str(error) if isinstance(error, ValueError) else f"a part has an unexpected shape ({error!r})"
            problems.append(f"{place}: not a conversation: {clip(why, 200)}; log the whole request body")
    if problems or not logs:
        raise InputError(*problems or [f"{shown(path)}: holds no conversation"])
    return logs
