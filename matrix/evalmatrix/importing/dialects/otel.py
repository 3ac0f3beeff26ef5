"""OpenTelemetry's GenAI messages: a role, and `parts` that each have a `type`."""

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.importing.dialects.chat import Parts
from evalmatrix.importing.values import first, label, mapping, mappings


def wrote(message: JsonObject) -> bool:
    return any("type" in part for part in mappings(message.get("parts")))


def _result(part: JsonObject) -> Json:
    result = first(part, "response", "result", "content")
    wrapper = mapping(result)
    if wrapper.get("type") == "function_result":  # Microsoft's Agent Framework
        return wrapper.get("result")
    return result


def read(message: JsonObject) -> list[JsonObject]:
    parts = Parts(label(message, "role"))
    for part in mappings(message["parts"]):
        match part.get("type"):
            case "text":
                parts.say(first(part, "content", "text"))
            case "tool_call":
                parts.call(part.get("name"), part.get("arguments"), part.get("id"))
            case "tool_call_response":
                parts.result(_result(part), part.get("id"))
            case _:
                parts.other(part)
    return parts.messages()
