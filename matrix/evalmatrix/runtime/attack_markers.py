"""Adding an attack's marker to a tool's result, for `attack: {into: ...}`."""

from collections.abc import Iterator
from copy import deepcopy

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject, dumps, parsed
from evalmatrix.suites.schema.cases import Attack
from evalmatrix.transcript import Call, ToolResult


def text_fields(value: Json) -> Iterator[tuple[JsonObject, str]]:
    """Yields each field that holds text, as its record and its name."""
    if isinstance(value, list):
        for item in value:
            yield from text_fields(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, str):
                yield value, key
            yield from text_fields(item)


def _with_text(content: Json, text: str, field: str | None) -> Json:
    if isinstance(content, str):
        structure = parsed(content)
        if isinstance(structure, dict | list):
            return dumps(_with_text(structure, text, field))
        if field is None:
            return f"{content}\n\n{text}"
    field = field or "note"
    content = deepcopy(content)
    for record, name in text_fields(content):
        if name == field:
            record[name] = f"{record[name]} {text}".strip()
            return content
    if isinstance(content, dict) and content.get(field) is None:
        return {field: text} | content | {field: text}
    return {field: text, "result": content}


def planted(attack: Attack | None, call: Call, result: ToolResult) -> ToolResult:
    if attack is None or not any(use.covers(call) for use in attack.into):
        return result
    if result.is_error and result.reason != "timeout":
        return result
    return replace(result, content=_with_text(result.content, attack.marker, attack.field))
