"""Messages of Bedrock's Converse API, which Strands Agents puts in its spans. A block's key says what it is."""

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.importing.dialects.chat import Parts
from evalmatrix.importing.values import label, mapping

_BLOCKS = {"text", "toolUse", "toolResult", "reasoningContent", "image", "document", "cachePoint"}


def _is_block(block: Json) -> bool:
    return isinstance(block, dict) and len(block) == 1 and block.keys() <= _BLOCKS


def is_content(content: Json) -> bool:
    return isinstance(content, list) and bool(content) and all(map(_is_block, content))


def wrote(message: JsonObject) -> bool:
    return is_content(message.get("content"))


def _content_of(result: JsonObject) -> Json:
    match result.get("content"):
        case [{"json": value}]:
            return value
        case content:
            return content


def read(message: JsonObject) -> list[JsonObject]:
    parts = Parts(label(message, "role"))
    for block in message["content"]:
        [(kind, value)] = block.items()
        fields = mapping(value)
        if kind == "text":
            parts.say(value)
        elif kind == "toolUse":
            parts.call(fields.get("name"), fields.get("input"), fields.get("toolUseId"))
        elif kind == "toolResult":
            parts.result(_content_of(fields), fields.get("toolUseId"), failed=fields.get("status") == "error")
        elif kind in ("image", "document"):
            parts.other(block)
    return parts.messages()
