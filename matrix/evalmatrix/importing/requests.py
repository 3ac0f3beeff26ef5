"""Reading what a logged request held, in a wire format or a framework's dialect."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.base.text import clip
from evalmatrix.importing import call_detection, dialects
from evalmatrix.importing.dialects import langchain
from evalmatrix.importing.dialects.chat import is_built_in, may_be_call, result_text, unknown_call
from evalmatrix.importing.logs import Log
from evalmatrix.importing.values import UnreadableCalls, UnreadableLog, decoded, first, items, label, mapping, mappings
from evalmatrix.transcript import Assistant, Message, ToolResult, User, exchanges
from evalmatrix.wire import FORMATS, detect
from evalmatrix.wire.common import Unreadable
from evalmatrix.wire.reading import STRAY_RESULT

HISTORIES = ("messages", "contents", "input", "traj", "trajectory", "conversation", "chat_history", "history")
_SYSTEMS = ("system", "instructions", "systemInstruction", "system_instruction", "system_prompt")
WRAPPERS = ("request", "body", "inputs", "values", "kwargs", "input")
_BUILT_IN_USE = "the use of a vendor's built-in tool"


def _is_definition(entry: Json) -> bool:
    """Whether an entry is a tool's definition, which Langfuse lists among LangChain's messages."""
    if not isinstance(entry, dict) or entry.get("role") != "tool" or "tool_call_id" in entry:
        return False
    content = entry.get("content")
    return isinstance(content, dict) and bool(content.keys() & {"function", "input_schema", "parameters"})


def has_blocks(entry: JsonObject, *types: str) -> bool:
    content = entry.get("content")
    return isinstance(content, list) and any(block.get("type") in types for block in mappings(content))


def note_built_in(log: Log, written: Json) -> None:
    if _BUILT_IN_USE not in log.dropped and call_detection.uses_built_in(written):
        log.leave_out_call(_BUILT_IN_USE)


def _check_translation(log: Log, written: Json, entries: list[JsonObject]) -> None:
    """Checks that a dialect's reader lost no calls, since it looks only where it knows calls to be."""
    is_reply = any(entry.get("role") in ("assistant", "model") for entry in entries)
    if not is_reply or any(entry.get("tool_calls") for entry in entries):
        return
    if call_detection.has_calls(written) and not call_detection.has_calls(entries):
        log.hides_calls = True


def _in_wire_formats(history: list[Json], log: Log) -> list[JsonObject]:
    entries: list[JsonObject] = []
    called: set[str] = set()
    for written in history:
        if _is_definition(written):
            log.add_tools(written["content"])
            continue
        is_named_for_its_tool = isinstance(written, dict) and label(written, "role") in called
        translation = dialects.translated(written | {"role": "tool"} if is_named_for_its_tool else written)
        _check_translation(log, written, translation)
        entries += translation
        for entry in translation:
            for call in mappings(entry.get("tool_calls")):
                called.add(label(mapping(call.get("function")), "name"))
        called -= {"", "user", "assistant", "system"}
    return entries


def _translated(history: list[Json], log: Log) -> Iterator[JsonObject]:
    entries = _in_wire_formats(history, log)
    in_chat_form = any(entry.get("tool_calls") or entry.get("role") == "tool" for entry in entries)
    for entry in entries:
        if in_chat_form and has_blocks(entry, "tool_use", "tool_result"):  # a tracer converted only some
            yield from langchain.read(entry)
        elif entry.get("role") in ("system", "developer"):
            _add_system(log, result_text(first(entry, "content", "parts")))
        else:
            yield entry


def _add_system(log: Log, text: str) -> None:
    if text not in log.system:
        log.system = f"{log.system}\n\n{text}" if log.system else text


def _history_key(entries: list[JsonObject]) -> str:
    """The key under which a request would hold these entries. It tells `wire` their format."""
    protocol = detect.protocol_of_messages(entries)
    if protocol == "gemini":
        return "contents"
    if protocol == "openai-responses" or any("role" not in entry for entry in entries):
        return "input"
    return "messages"


def _note_lost(log: Log, lost: tuple[str, ...]) -> None:
    for what in lost:
        quoted = re.search(r'"([^"]*)', what)
        kind = quoted[1] if quoted else ""
        if is_built_in(kind):
            log.leave_out_call(_BUILT_IN_USE)
        elif may_be_call(kind) and "in a tool result" not in what:
            raise unknown_call(kind)
        elif what != STRAY_RESULT:
            log.dropped.append("content other than text and function calls")


def _kind_of_part(part: JsonObject) -> str:
    """Returns a part's kind. Gemini's parts have no type, but a key that says what they are."""
    filled_keys = [key for key, value in part.items() if value is not None]
    return label(part, "type") or " ".join(filled_keys)


def _seeming_calls(entry: JsonObject) -> int:
    """How many parts of a reply look like calls, in whatever format. Reading must find no fewer."""
    if entry.get("role") not in ("assistant", "model"):
        return 0
    count = len(items(entry.get("tool_calls") or None))
    content = first(entry, "content", "parts")
    if not isinstance(content, list):
        return count
    for part in mappings(content):
        if may_be_call(_kind_of_part(part)):
            count += 1
    return count


def as_logged(message: Message, log: Log) -> Message:
    """Returns a message without the parts that only its vendor can use."""
    match message:
        case User():
            log.dropped += ["an image or a file"] * len(message.attachments)
            return User(message.text)
        case Assistant():
            text = "\n\n".join(filter(None, (message.commentary, message.text)))
            return Assistant(text, message.calls)
        case ToolResult():
            return ToolResult(message.content, message.outcome)


def _mark_failures(log: Log, entries: list[JsonObject]) -> None:
    """Marks the results that a dialect says failed, since Chat Completions has no field for that."""
    failed = set()
    for entry in entries:
        if entry.get("is_error") and label(entry, "tool_call_id"):
            failed.add(label(entry, "tool_call_id"))
    for each in list(exchanges(log.messages)):
        if each.call.id in failed:
            log.messages[each.step] = replace(each.result, outcome="failed")


def read_history(history: list[Json], settings: JsonObject) -> Log:
    log = Log()
    if len(history) == 1 and isinstance(history[0], list) and mappings(history[0]):  # LangChain's batch of one
        history = history[0]
    body = {}
    for key in _SYSTEMS:
        if isinstance(settings.get(key), str):
            _add_system(log, settings[key])
        elif settings.get(key):
            body[key] = settings[key]
    entries = list(_translated(history, log))
    log.add_tools(first(settings, "tools", "functions"))
    if not entries:
        return log
    body[_history_key(entries)] = entries
    try:
        reading = FORMATS[detect.protocol_of(body)].read_request(body)
    except Unreadable as error:
        raise UnreadableLog(clip(str(error), 120)) from None
    _note_lost(log, reading.lost)
    _add_system(log, reading.request.system)
    log.messages = [as_logged(message, log) for message in reading.request.messages]
    log.unpaired = list(reading.unpaired)
    if log.call_count < sum(map(_seeming_calls, entries)):
        raise UnreadableCalls("it has tool calls in an unknown form")
    if not log.call_count:
        note_built_in(log, history)
    _mark_failures(log, entries)
    return log


def _is_printed_objects(history: list[Json]) -> bool:
    """Whether a history is only texts, such as printed objects, which do not say who spoke."""
    return len(history) > 1 and all(isinstance(entry, str) for entry in history)


def read_input(written: Json) -> Log | None:
    """Reads a request's body, a list of messages or one message. Returns None for anything else."""
    value = decoded(written)
    if dialects.is_message(value) and "messages" not in value:
        value = [value]
    if isinstance(value, list):
        if any(map(dialects.is_message, flattened(value))):
            return read_history(value, {})
        return None
    if not isinstance(value, dict):
        return None
    settings = mapping(value.get("config")) | value
    for key in (*HISTORIES, "prompt"):
        history = decoded(value.get(key))
        if isinstance(history, list) and history and not _is_printed_objects(history):
            return read_history(history, settings)
    for key in WRAPPERS:
        if log := read_input(mapping(value.get(key)) or None):
            return log
    text = first(value, "input", "contents", "prompt")
    if not isinstance(text, str):
        return None
    log = read_history([text], settings)
    log.is_garbled = call_detection.is_garbled(text)
    log.shows_calls = "model" in value  # else it may be the input of a whole agent, whose calls are not logged
    return log


def flattened(entries: list[Json]) -> list[Json]:
    flat = []
    for entry in entries:
        flat += items(entry)
    return flat
