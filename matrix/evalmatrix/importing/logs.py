"""One logged request and its response, in a wire format or a framework's dialect, as neutral messages."""

import re
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, plain
from evalmatrix.base.text import clip
from evalmatrix.errors import ProviderError
from evalmatrix.importing import dialects, signs
from evalmatrix.importing.dialects import langchain
from evalmatrix.importing.dialects.chat import CALL_WORDS, is_built_in, may_be_call, result_text, unknown_call
from evalmatrix.importing.values import UnreadableCalls, UnreadableLog, decoded, first, items, label, mapping, mappings
from evalmatrix.suites.load import definitions
from evalmatrix.transcript import Assistant, Call, Message, Step, ToolResult, User, as_sent, exchanges
from evalmatrix.wire import FORMATS, detect
from evalmatrix.wire.common import Unreadable
from evalmatrix.wire.reading import STRAY_RESULT

_HISTORIES = ("messages", "contents", "input", "traj", "trajectory", "conversation", "chat_history", "history")
_SYSTEMS = ("system", "instructions", "systemInstruction", "system_instruction", "system_prompt")
_WRAPPERS = ("request", "body", "inputs", "values", "kwargs", "input")
_ANSWERS = ("response", "outputs", "output")
_ENVELOPE_KEYS = {"choices", "candidates", "stop_reason"}
_BUILT_IN_USE = "the use of a vendor's built-in tool"


class Log(msgspec.Struct):
    """A conversation, or a stretch of one."""

    system: str = ""
    tools: dict[str, JsonObject] = {}
    messages: list[Message] = []  # a call is followed by its result, if the log has one
    unpaired: list[tuple[str, ToolResult]] = []  # results whose call is not in this stretch, each with the call's id
    kind: str = ""  # the class, for an exported trial
    shows_calls: bool = True  # false if a call may have been made that `messages` does not hold
    hides_calls: bool = False  # there were signs of calls that no reader found
    is_garbled: bool = False  # what stands for a message is the text of cut or printed data
    dropped: list[str] = []  # what a case cannot hold
    place: str = ""  # file:line

    @property
    def users(self) -> list[str]:
        return [message.text for message in self.messages if isinstance(message, User)]

    @property
    def replies(self) -> list[Assistant]:
        return [message for message in self.messages if isinstance(message, Assistant)]

    @property
    def call_count(self) -> int:
        return sum(len(reply.calls) for reply in self.replies)

    def add_tools(self, written: Json) -> None:
        written = decoded(written)
        if isinstance(written, list):
            for each in written:
                self.add_tools(each)
        elif written:
            try:
                self.tools = self.tools | definitions.from_json(written) | self.tools
            except ValueError:
                self.dropped.append("a vendor's built-in tool")

    def leave_out_call(self, what: str) -> None:
        self.dropped.append(what)
        self.shows_calls = False

    def forget_messages(self) -> None:
        """Before they are replaced by a fuller account of the same conversation."""
        self.messages = []
        self.hides_calls = False
        self.is_garbled = False

    def waiting_calls(self) -> tuple[Call, ...]:
        """Those of the last reply that have no result yet."""
        for answered, message in enumerate(reversed(self.messages)):
            if isinstance(message, Assistant):
                return message.calls[answered:]
            if isinstance(message, User):
                break
        return ()

    def add_results(self, results: list[tuple[str, ToolResult]]) -> None:
        """Answer the calls of the last reply that still wait: by id, else in order."""
        results = list(results)
        for call in self.waiting_calls()[: len(results)]:
            ids = [call_id for call_id, _ in results]
            position = ids.index(call.id) if call.id in ids else 0
            self.messages.append(results.pop(position)[1])
        self.unpaired += results

    def add(self, later: "Log") -> None:
        """Go on with the stretch that follows."""
        self.add_results(later.unpaired)
        self.messages += later.messages
        self.system = self.system or later.system
        self.tools = self.tools | later.tools | self.tools
        self.dropped += later.dropped
        self.shows_calls &= later.shows_calls
        self.hides_calls |= later.hides_calls
        self.is_garbled |= later.is_garbled


def _is_definition(entry: Json) -> bool:
    """Langfuse lists the tools that LangChain offers among the messages."""
    if not isinstance(entry, dict) or entry.get("role") != "tool" or "tool_call_id" in entry:
        return False
    content = entry.get("content")
    return isinstance(content, dict) and bool(content.keys() & {"function", "input_schema", "parameters"})


def _has_blocks(entry: JsonObject, *types: str) -> bool:
    content = entry.get("content")
    return isinstance(content, list) and any(block.get("type") in types for block in mappings(content))


def _note_built_in(log: Log, written: Json) -> None:
    if _BUILT_IN_USE not in log.dropped and signs.uses_built_in(written):
        log.leave_out_call(_BUILT_IN_USE)


def _check_translation(log: Log, written: Json, entries: list[JsonObject]) -> None:
    """A dialect's reader looks only where it knows calls to be."""
    is_reply = any(entry.get("role") in ("assistant", "model") for entry in entries)
    if not is_reply or any(entry.get("tool_calls") for entry in entries):
        return
    if signs.has_calls(written) and not signs.has_calls(entries):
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
        if in_chat_form and _has_blocks(entry, "tool_use", "tool_result"):  # a tracer converted only some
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
    """Gemini's parts have no type, but a key that says what they are."""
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


def _plain(message: Message, log: Log) -> Message:
    """Without what only its vendor can use."""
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
    """Chat Completions has no place for a dialect's word that a tool failed."""
    failed = set()
    for entry in entries:
        if entry.get("is_error") and label(entry, "tool_call_id"):
            failed.add(label(entry, "tool_call_id"))
    for each in list(exchanges(log.messages)):
        if each.call.id in failed:
            log.messages[each.step] = replace(each.result, outcome="failed")


def _read_history(history: list[Json], settings: JsonObject) -> Log:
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
    log.messages = [_plain(message, log) for message in reading.request.messages]
    log.unpaired = list(reading.unpaired)
    if log.call_count < sum(map(_seeming_calls, entries)):
        raise UnreadableCalls("it has tool calls in an unknown form")
    if not log.call_count:
        _note_built_in(log, history)
    _mark_failures(log, entries)
    return log


def _is_printed_objects(history: list[Json]) -> bool:
    """Texts alone do not say who spoke."""
    return len(history) > 1 and all(isinstance(entry, str) for entry in history)


def read_input(written: Json) -> Log | None:
    """A request's body or a list of messages. None if it is neither."""
    value = decoded(written)
    if dialects.is_message(value) and "messages" not in value:
        value = [value]
    if isinstance(value, list):
        if any(map(dialects.is_message, _flattened(value))):
            return _read_history(value, {})
        return None
    if not isinstance(value, dict):
        return None
    settings = mapping(value.get("config")) | value
    for key in (*_HISTORIES, "prompt"):
        history = decoded(value.get(key))
        if isinstance(history, list) and history and not _is_printed_objects(history):
            return _read_history(history, settings)
    for key in _WRAPPERS:
        if log := read_input(mapping(value.get(key)) or None):
            return log
    text = first(value, "input", "contents", "prompt")
    if not isinstance(text, str):
        return None
    log = _read_history([text], settings)
    log.is_garbled = signs.is_garbled(text)
    log.shows_calls = "model" in value  # else it may be the input of a whole agent, whose calls are not logged
    return log


def _flattened(entries: list[Json]) -> list[Json]:
    flat = []
    for entry in entries:
        flat += items(entry)
    return flat


def _as_reply(message: JsonObject) -> JsonObject:
    if "type" in message:
        return message
    return {"role": "assistant"} | message


def _unwrapped(value: Json) -> Json:
    """A response without what a tracer or a framework puts round its messages."""
    match value:
        case {"generations": list(generations)} if mappings(_flattened(generations)):
            generation = mappings(_flattened(generations))[0]
            return first(generation, "message", "text")
        case {"messages": list(messages)} | {"steps": [*_, {"response": {"messages": list(messages)}}]}:
            return messages
        case {"parts": list()}:
            return _as_reply(value)
        case {"message": dict(message)} | {"content": {"parts": _} as message} | [{"message": dict(message)}, *_]:
            return _as_reply(message)
        case {"choices": [dict(choice), *_]} | {"candidates": [dict(choice), *_]}:
            return _unwrapped(choice)
        case {"output": output} | {"outputs": output} | {"body": output} if not dialects.is_message(value):
            return _unwrapped(decoded(output))
        case _:
            return value


def _is_content_part(value: Json) -> bool:
    return isinstance(value, dict) and bool(value.keys() & {"type", "toolCallId", "text"})


def _answer_entries(value: Json) -> list[Json]:
    if isinstance(value, list) and any(map(dialects.is_message, value)):
        return value
    if dialects.is_message(value):
        return [value]
    if isinstance(value, list) and any(map(_is_content_part, value)):
        return [{"role": "assistant", "content": value}]
    if isinstance(value, dict) and ("content" in value or any(map(CALL_WORDS.match, value))):
        return [{"role": "assistant", "content": value.get("text")} | value]
    return [{"role": "assistant", "content": as_text(value)}]


def _vendors_reply(value: Json) -> Assistant | None:
    """None for what is not a whole response. A framework's message can look like one, and hold more."""
    if not isinstance(value, dict) or value.get("tool_calls"):
        return None
    if not (value.keys() & _ENVELOPE_KEYS or value.get("object") == "response"):
        return None
    protocol = detect.reply_protocol_of(value)
    if protocol is None:
        return None
    try:
        return FORMATS[protocol].read_reply(value)
    except ProviderError:
        return None


def _is_error(value: Json) -> bool:
    return isinstance(value, dict) and bool(value.get("error"))


def _read_answer(value: Json) -> Log:
    if value in (None, "", [], {}) or _is_error(value):
        return Log()
    log = _read_history(_answer_entries(value), {})
    log.is_garbled = signs.is_garbled(value)
    return log


def read_output(written: Json) -> Log:
    """A response's body, one message, several, or just the answer's text."""
    value = decoded(written)
    fields = mapping(value)
    # Google's SDK can run the tools itself, and then reports those exchanges with the last reply.
    log = _read_history(mappings(fields.get("automatic_function_calling_history")), {})
    reply = _vendors_reply(value)
    if reply:
        log.system = label(fields, "instructions")
        log.add_tools(fields.get("tools"))
        log.messages.append(_plain(reply, log))
    else:
        log.add(_read_answer(_unwrapped(value)))
    _note_built_in(log, value)
    if log.shows_calls and not log.call_count and signs.has_calls(value):
        log.hides_calls = True
    return log


def joined(asked: Log, answered: Log) -> Log:
    """An agent's output is often its whole state, which repeats the input."""
    if answered.users and answered.users[:1] == asked.users[:1]:
        asked.forget_messages()
    asked.add(answered)
    return asked


def _exported_trial(record: JsonObject) -> Log:
    try:
        steps = msgspec.convert(plain(record["transcript"]), list[Step])
    except msgspec.ValidationError:
        raise UnreadableLog("its transcript is not one that `evalmatrix export` writes") from None
    log = Log(kind=label(record, "class"))
    log.messages = [_plain(message, log) for message in as_sent(steps)]
    return log


def _beside_the_request(record: JsonObject) -> JsonObject:
    """In a request's body, `function_call` only chooses a tool."""
    of_request = {*_HISTORIES, *_WRAPPERS, "function_call"}
    return {key: value for key, value in record.items() if key not in of_request}


def read_log(record: Json) -> Log:
    """A record that is a conversation in itself. Raises `UnreadableLog`."""
    fields = record if isinstance(record, dict) else {}
    if "transcript" in fields:
        return _exported_trial(fields)
    asked = read_input(record)
    if asked is None:
        raise UnreadableLog("it is not a conversation or a span; log the whole request body")
    rest = _beside_the_request(fields)
    answer = first(rest, *_ANSWERS)
    if fields.keys() & {"choices", "candidates"} or isinstance(fields.get("output"), list):
        answer = rest
    log = joined(asked, read_output(answer))
    if not log.call_count and signs.lists_calls(rest):
        log.hides_calls = True
    return log
