"""Pydantic AI's messages, from `all_messages_json`."""

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.importing.dialects.chat import Parts
from evalmatrix.importing.values import items, mappings


def wrote(message: JsonObject) -> bool:
    return message.get("kind") in ("request", "response") and "parts" in message


def read(message: JsonObject) -> list[JsonObject]:
    system = Parts("system")
    system.say(message.get("instructions"))
    parts = Parts("user" if message["kind"] == "request" else "assistant")
    for part in mappings(message["parts"]):
        content = part.get("content")
        match part.get("part_kind"):
            case "system-prompt":
                system.say(content)
            case "tool-call":
                parts.call(part.get("tool_name"), part.get("args"), part.get("tool_call_id"))
            case "tool-return":
                parts.result(content, part.get("tool_call_id"), failed=part.get("outcome", "success") != "success")
            case "retry-prompt" if part.get("tool_name"):
                parts.result(content, part.get("tool_call_id"), failed=True)
            case "user-prompt" | "text" | "retry-prompt":
                for piece in items(content):
                    if isinstance(piece, dict) and "kind" in piece:
                        parts.other({"type": piece["kind"]})
                    else:
                        parts.say(piece)
            case _:
                parts.other(part)
    if system.texts:
        return system.messages() + parts.messages()
    return parts.messages()
