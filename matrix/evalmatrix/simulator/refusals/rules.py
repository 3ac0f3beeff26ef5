"""Helpers with which the vendors' validation rules are written."""

import base64
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, TypeVar

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.base.text import clip
from evalmatrix.server.errors import HttpError

T = TypeVar("T")


class Refused(HttpError):
    """The vendor would not take this request."""

    def __init__(self, message: str, *, status: int = 400, code: str | None = None, param: str | None = None) -> None:
        super().__init__(status, message, code, param=param)


class State(NamedTuple):
    """Reasoning state that came back in a request."""

    anchor: str  # the text, id or name that the token signs
    token: str | None  # None: it should have come back, and did not
    complaint: str  # the vendor's error message if the state was altered


def require(holds: object, message: str, **details: Any) -> None:
    if not holds:
        raise Refused(message, **details)


def optional(holder: JsonObject, key: str, kind: type[T], path: str = "") -> T | None:
    value = holder.get(key)
    if value is not None and not isinstance(value, kind):
        raise Refused(f"{path}{key}: Invalid type, expected {kind.__name__}", code="invalid_type", param=path + key)
    return value


def needed(holder: JsonObject, key: str, kind: type[T], path: str = "") -> T:
    value = optional(holder, key, kind, path)
    if value is None:
        raise Refused(f"{path}{key}: Field required", code="missing_required_parameter", param=path + key)
    return value


def objects(holder: JsonObject, key: str, path: str = "") -> Iterator[tuple[str, JsonObject]]:
    """Each object of a list that may be missing, with its path."""
    for index, item in enumerate(optional(holder, key, list, path) or ()):
        if not isinstance(item, dict):
            raise Refused(f"{path}{key}.{index}: Invalid type, expected an object", code="invalid_type")
        yield f"{path}{key}.{index}.", item


def parts(holder: JsonObject, key: str, path: str = "") -> Iterator[tuple[str, JsonObject]]:
    """Like `objects`, for content that may also be bare text, which yields nothing."""
    if not isinstance(holder.get(key), str):
        yield from objects(holder, key, path)


def only(holder: JsonObject, known: Collection[str], complaint: str, path: str = "") -> None:
    for key in holder:
        if key not in known:
            raise Refused(complaint.format(path + clip(key, 64)), code="unknown_parameter", param=path + key)


def schemas_in(schema: Json) -> Iterator[JsonObject]:
    """A JSON Schema, and those inside it."""
    if not isinstance(schema, dict):
        return
    yield schema
    fields = optional(schema, "properties", dict) or {}
    shared = optional(schema, "$defs", dict) or {}
    choices = optional(schema, "anyOf", list) or ()
    for inner in (*fields.values(), *shared.values(), *choices, schema.get("items")):
        yield from schemas_in(inner)


def is_base64(text: str) -> bool:
    try:
        return bool(base64.b64decode(text, validate=True))
    except ValueError:
        return False


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())
