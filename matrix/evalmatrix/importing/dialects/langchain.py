"""LangChain's messages: from `dumpd`, `messages_to_dict` or `model_dump`, and as tracing tools flatten them."""

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.importing.dialects.chat import Parts, role_named
from evalmatrix.importing.values import first, items, label, mapping, mappings

_TYPES = ("human", "ai", "system", "tool", "function", "chat")
# Content blocks that repeat what `tool_calls` holds.
_CALL_BLOCKS = ("tool_call", "tool_call_chunk", "invalid_tool_call", "tool_use", "function_call")


def _type_of(message: JsonObject) -> str:
    """Returns a message's short type name, such as `ai` for `AIMessageChunk`."""
    name = label(message, "type")
    if name == "constructor":
        name = "".join(map(str, items(message.get("id"))[-1:]))
    return name.removesuffix("Chunk").removesuffix("Message").lower()


def wrote(message: JsonObject) -> bool:
    if "additional_kwargs" in message:
        return True
    if _type_of(message) in _TYPES and message.keys() & {"content", "data", "kwargs"}:
        return True
    return any("function" not in call for call in mappings(message.get("tool_calls")))


def _calls(fields: JsonObject) -> list[JsonObject]:
    """Returns a message's calls from the first of several places that has any."""
    calls = mappings(fields.get("tool_calls")) + mappings(fields.get("invalid_tool_calls"))
    calls = calls or mappings(fields.get("tool_call_chunks"))
    if calls:
        return calls
    vendors = mapping(fields.get("additional_kwargs"))
    calls = mappings(first(vendors, "tool_calls", "function_call"))
    if calls:
        return calls
    blocks = items(fields.get("content"))
    return [block for block in blocks if isinstance(block, dict) and block.get("type") in _CALL_BLOCKS]


def _add_block(parts: Parts, block: Json) -> None:
    if not isinstance(block, dict):
        parts.say(block)
    elif block.get("type") == "text":
        parts.say(block.get("text"))
    elif block.get("type") == "tool_result":
        parts.result(block.get("content"), block.get("tool_use_id"), failed=bool(block.get("is_error")))
    elif block.get("type") not in _CALL_BLOCKS:
        parts.other(block)


def read(message: JsonObject) -> list[JsonObject]:
    fields = mapping(first(message, "kwargs", "data")) or message
    parts = Parts(role_named(label(fields, "role") or _type_of(message)))
    if parts.role == "tool":
        parts.result(fields.get("content"), fields.get("tool_call_id"), failed=fields.get("status") == "error")
        return parts.messages()
    for block in items(fields.get("content")):
        _add_block(parts, block)
    for call in _calls(fields):
        function = mapping(call.get("function")) or call
        arguments = first(function, "args", "arguments", "input")
        parts.call(first(function, "name", "toolName"), arguments, first(call, "call_id", "id", "toolCallId"))
    return parts.messages()
