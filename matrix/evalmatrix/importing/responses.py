"""Reading what a logged response held: a vendor's body, messages, or just text."""

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text
from evalmatrix.errors import ProviderError
from evalmatrix.importing import call_detection, dialects
from evalmatrix.importing.dialects.chat import CALL_WORDS
from evalmatrix.importing.logs import Log
from evalmatrix.importing.requests import as_logged, flattened, note_built_in, read_history
from evalmatrix.importing.values import decoded, first, label, mapping, mappings
from evalmatrix.transcript import Assistant
from evalmatrix.wire import FORMATS, detect

_ENVELOPE_KEYS = {"choices", "candidates", "stop_reason"}


def _as_reply(message: JsonObject) -> JsonObject:
    if "type" in message:
        return message
    return {"role": "assistant"} | message


def _unwrapped(value: Json) -> Json:
    """Removes the wrappers that a tracer or a framework puts around a response's messages."""
    match value:
        case {"generations": list(generations)} if mappings(flattened(generations)):
            generation = mappings(flattened(generations))[0]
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
    """Parses a vendor's response body, or returns None. A framework's message can look like one, and hold more."""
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
    log = read_history(_answer_entries(value), {})
    log.is_garbled = call_detection.is_garbled(value)
    return log


def read_output(written: Json) -> Log:
    """Reads a response's body, one message, several, or just the answer's text."""
    value = decoded(written)
    fields = mapping(value)
    # Google's SDK can run the tools itself, and then reports those exchanges with the last reply.
    log = read_history(mappings(fields.get("automatic_function_calling_history")), {})
    reply = _vendors_reply(value)
    if reply:
        log.system = label(fields, "instructions")
        log.add_tools(fields.get("tools"))
        log.messages.append(as_logged(reply, log))
    else:
        log.add(_read_answer(_unwrapped(value)))
    note_built_in(log, value)
    if log.shows_calls and not log.call_count and call_detection.has_calls(value):
        log.hides_calls = True
    return log
