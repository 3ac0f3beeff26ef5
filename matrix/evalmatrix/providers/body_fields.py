"""Reads and edits the settings in a request's body: the fields that tune a reply, not the conversation itself."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TypeAlias

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.wire.common import without

Path: TypeAlias = tuple[str, ...]

CHOICE_KEYS = ("tool_choice", "toolConfig")


def words(text: str) -> str:
    """Splits text into lower-case words: `thinkingLevel` and `thinking_level` both give "thinking level"."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", text)
    return " ".join(re.findall("[a-z0-9]+", spaced.lower()))


key_words = lru_cache(maxsize=1024)(words)

_GROUPS = {"generation config", "thinking config", "output config", "reasoning", "text"}
# Without one of these the request would ask something else, or would lose a guard.
_ESSENTIAL = {
    *("model", "stream", "messages", "input", "contents", "system", "instructions", "system instruction", "tools"),
    *("format", "output format", "response format", "response schema", "response json schema", "response mime type"),
    *("modalities", "response modalities", "audio", "web search options", "mcp servers", "container", "prompt"),
    *("previous response id", "conversation", "cached content", "anthropic version"),
    *("inference geo", "moderation", "safety settings", "model armor config"),
}
_TOOL_ITSELF = ("type", "name", "description", "input_schema", "parameters")


def settings(holder: JsonObject, above: Path = ()) -> Iterator[tuple[Path, Json]]:
    for key, value in holder.items():
        name = key_words(key)
        if name in _GROUPS and isinstance(value, dict):
            yield from settings(value, (*above, key))
        elif name not in _ESSENTIAL and value is not None:
            yield (*above, key), value


def tool_fields(body: JsonObject) -> list[str]:
    """Returns the options that the request's tools turn on, such as `strict`."""
    keys: dict[str, None] = {}
    for tool in body.get("tools") or ():
        fields = tool.get("function") or tool
        if "input_schema" in fields or "parameters" in fields:
            keys |= {key: None for key, value in fields.items() if value and key not in _TOOL_ITSELF}
    return list(keys)


def is_effort(path: Path) -> bool:
    return key_words(path[-1]) in ("effort", "reasoning effort", "thinking level")


def value_at(holder: Json, path: Path) -> Json:
    for key in path:
        if not isinstance(holder, dict):
            return None
        holder = holder.get(key)
    return holder


def with_value(holder: JsonObject, path: Path, value: Json) -> JsonObject:
    """Returns a copy with `value` at `path`, which must exist. `None` removes the key and any group left empty."""
    key = path[0]
    if len(path) > 1:
        value = with_value(holder[key], path[1:], value) or None
    return without(holder, key) if value is None else holder | {key: value}
