"""Detects the format of a logged body, where no URL path gives it."""

from collections.abc import Iterator

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.transcript import ProtocolName

_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "redacted_thinking", "document")


def _objects_in(value: Json) -> Iterator[JsonObject]:
    if isinstance(value, list):
        yield from (item for item in value if isinstance(item, dict))


def _protocol_of_message(message: JsonObject) -> ProtocolName | None:
    if "parts" in message:
        return "gemini"
    if message.get("type") in ("function_call", "function_call_output", "reasoning"):
        return "openai-responses"
    if message.get("tool_calls") or message.get("function_call") or message.get("role") in ("tool", "function"):
        return "openai-chat"
    for part in _objects_in(message.get("content")):
        if part.get("type") in _ANTHROPIC_BLOCKS or "source" in part or "signature" in part:
            return "anthropic"
        if part.get("type") in ("input_text", "output_text", "input_image", "input_file"):
            return "openai-responses"
    return None


def protocol_of_messages(messages: Json) -> ProtocolName | None:
    """Detects the protocol of some messages, or returns `None` if they look the same in all formats."""
    for message in _objects_in(messages):
        protocol = _protocol_of_message(message)
        if protocol:
            return protocol
    return None


def protocol_of(request: JsonObject) -> ProtocolName:
    if "contents" in request:
        return "gemini"
    if "input" in request and "messages" not in request:
        return "openai-responses"
    shown = protocol_of_messages(request.get("messages"))
    if shown in ("anthropic", "openai-chat"):
        return shown
    if "system" in request or any("input_schema" in tool for tool in _objects_in(request.get("tools"))):
        return "anthropic"
    return "openai-chat"


def reply_protocol_of(reply: JsonObject) -> ProtocolName | None:
    if "choices" in reply:
        return "openai-chat"
    if "candidates" in reply or "promptFeedback" in reply:
        return "gemini"
    if isinstance(reply.get("output"), list):
        return "openai-responses"
    if isinstance(reply.get("content"), list):
        return "anthropic"
    return None
