"""Checking values against the JSON Schemas in a suite: a tool's parameters, and a case's `output_schema`."""

import re
from collections.abc import Callable
from typing import TypeAlias

import jsonschema_rs

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.base.text import clip
from evalmatrix.errors import InputError
from evalmatrix.yamlfiles.validation import Where

_ESCAPE = r"\\[pP]\{[^}]*\}|\\."
_TOKEN = re.compile(rf"\[(?:\\.|[^\]\\])*+\]|\{{\d+(?:,\d*)?\}}|{_ESCAPE}|.", re.DOTALL)
_MEMBER = re.compile(rf"{_ESCAPE}|.", re.DOTALL)
_SHORTHAND = re.compile(r"\\[dDsSwW]|\\[pP]\{")
_NEEDLESS_ESCAPE = re.compile(r"\\[^bBcdDfknpPrsStuvwWx0-9^$\\.*+?()\[\]{}|/-]")

# Gives the first way in which a value breaks the schema, or None.
SchemaCheck: TypeAlias = Callable[[Json], str | None]

_HINTS = {
    "type": "type takes string, integer, number, boolean, array, object or null",
    "exclusiveMinimum": "it takes the bound itself, as in `exclusiveMinimum: 0`, and not true or false",
    "exclusiveMaximum": "it takes the bound itself, as in `exclusiveMaximum: 9`, and not true or false",
    "required": "required lists names beside `properties`, as in `required: [order_id]`",
}


def _strict_token(token: str) -> str:
    return token[1] if _NEEDLESS_ESCAPE.fullmatch(token) else token


def _strict_class(written: str) -> str:
    """A dash beside a shorthand, as in `[\\w-.]`, is a dash and not a range."""
    members = _MEMBER.findall(written)
    strict = []
    for index, member in enumerate(members):
        is_dash = member == "-" and (_SHORTHAND.match(members[index - 1]) or _SHORTHAND.match(members[index + 1]))
        strict.append(r"\-" if is_dash else _strict_token(member))
    return "".join(strict)


def _strict(pattern: str) -> str:
    strict = []
    for token in _TOKEN.findall(pattern):
        if token in ("{", "}", "]"):
            strict.append("\\" + token)
        elif token.startswith("[") and len(token) > 1:
            strict.append(_strict_class(token))
        else:
            strict.append(_strict_token(token))
    return "".join(strict)


def with_strict_patterns(schema: Json) -> Json:
    """Rewrites patterns that JavaScript accepts without the `u` flag, so that a strict validator accepts them too."""
    if isinstance(schema, list):
        return [with_strict_patterns(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    strict = {key: with_strict_patterns(value) for key, value in schema.items()}
    if isinstance(strict.get("pattern"), str):
        strict["pattern"] = _strict(strict["pattern"])
    if isinstance(strict.get("patternProperties"), dict):
        strict["patternProperties"] = {_strict(key): value for key, value in strict["patternProperties"].items()}
    return strict


def _no_remote(uri: str) -> Json:
    raise ValueError("a $ref must point inside the schema, as #/$defs/NAME does")


def _validator(schema: JsonObject) -> jsonschema_rs.Validator:
    try:
        return jsonschema_rs.validator_for(schema, retriever=_no_remote)
    except ValueError:  # zod writes its patterns out as they were typed
        return jsonschema_rs.validator_for(with_strict_patterns(schema), retriever=_no_remote)


def check_for(schema: JsonObject, where: Where) -> SchemaCheck:
    """Builds a validator. Raises `InputError` at `where` if `schema` is not a valid JSON Schema."""
    try:
        validator = _validator(schema)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        path = getattr(error, "instance_path", [])
        message = clip(getattr(error, "message", str(error)), 240)
        if path and path[-1] in _HINTS:
            message = _HINTS[path[-1]]
        raise InputError(f"{where(path)}: not a valid JSON Schema: {message}") from None

    def first_error(value: Json) -> str | None:
        if validator.is_valid(value):
            return None
        error = next(validator.iter_errors(value))
        field = ".".join(map(str, error.instance_path))
        return clip(f"{field}: {error.message}" if field else error.message, 300)

    return first_error
