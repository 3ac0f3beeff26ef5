"""Helpers for reading logged values, which may have any shape, and are often JSON inside a text."""

from evalmatrix.base.jsonvalue import Json, JsonObject, parsed


class UnreadableLog(ValueError):
    """One log cannot become a case. The message is the reason, and is the same for all logs like it."""


class UnreadableCalls(UnreadableLog):
    """The log has tool calls that cannot be read. Without them, a case would say the opposite of the log."""


def decoded(value: Json) -> Json:
    """Decodes a text that holds a JSON list, mapping or string, however often it was encoded. Other values are kept."""
    while isinstance(value, str) and value.lstrip()[:1] in ("[", "{", '"'):
        inner = parsed(value)
        if inner is None:
            break
        value = inner
    return value


def mapping(value: Json) -> JsonObject:
    value = decoded(value)
    return value if isinstance(value, dict) else {}


def items(value: Json) -> list[Json]:
    """A list's items, or the one value that stands in place of a list."""
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def mappings(value: Json) -> list[JsonObject]:
    return [item for item in items(decoded(value)) if isinstance(item, dict)]


def first(holder: JsonObject, *keys: str) -> Json:
    """The value of the first of these keys that has one."""
    for key in keys:
        if holder.get(key) is not None:
            return holder[key]
    return None


def label(holder: JsonObject, *keys: str) -> str:
    """Returns the value of the first of these keys that has one, as text; empty unless it is a string or an integer."""
    value = first(holder, *keys)
    return str(value) if isinstance(value, str | int) else ""
