"""One small reader for each framework's way of writing a message. Each gives Chat Completions messages for `wire`."""

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.importing.dialects import bedrock, langchain, otel, pydantic_ai, vercel
from evalmatrix.importing.dialects.chat import CALL_WORDS, Parts, result_text, role_named, unknown_call
from evalmatrix.importing.values import UnreadableLog, decoded, label, mappings

# In the order in which they are asked whether they wrote a message.
_DIALECTS = (pydantic_ai, vercel, otel, langchain, bedrock)
_KNOWN_KEYS = ("tool_calls", "function_call")


def is_message(value: Json) -> bool:
    if not isinstance(value, dict):
        return False
    if "role" in value or value.get("type") in ("function_call", "function_call_output"):
        return True
    return pydantic_ai.wrote(value) or langchain.wrote(value)


def _is_calls(content: Json) -> bool:
    """Whether content is a list of calls, which is how some tracers write a reply's calls."""
    calls = mappings(content)
    return bool(calls) and all(isinstance(call.get("function"), dict) and "id" in call for call in calls)


def _tidied(message: JsonObject) -> list[JsonObject]:
    """Undoes a tracer's changes to a message in a wire format."""
    role = role_named(label(message, "role"))
    content = message.get("content")
    if role == "assistant":
        for key, value in message.items():
            if CALL_WORDS.search(key) and key not in _KNOWN_KEYS and isinstance(value, dict | list) and value:
                raise unknown_call(key)
    if "parts" in message or not role:
        return [message]
    if role != "user" and _is_calls(content):
        return [{"role": "assistant", "tool_calls": mappings(content)}]
    if role == "tool":
        parts = Parts(role)
        parts.result(content, label(message, "tool_call_id", "id"), failed=message.get("status") == "error")
        return parts.messages()
    if isinstance(message.get("tool_calls"), str):
        message = message | {"tool_calls": decoded(message["tool_calls"])}
    if isinstance(content, dict) and "type" not in content:
        message = message | {"content": result_text(content)}
    return [message | {"role": role}]


def translated(message: Json) -> list[JsonObject]:
    """Translates one entry of a history into the equivalent entries of a wire format."""
    match message:
        case str():
            return [{"role": "user", "content": message}]
        case [str(role), str(text)]:  # LangChain's short form
            return [{"role": role_named(role), "content": text}]
        case dict():
            pass
        case _:
            raise UnreadableLog("its list of messages holds something other than a message")
    if "toolCalls" in message:
        message = dict(message)
        message["tool_calls"] = message.pop("toolCalls")
    for dialect in _DIALECTS:
        if dialect.wrote(message):
            found: list[JsonObject] = dialect.read(message)
            return found
    return _tidied(message)
