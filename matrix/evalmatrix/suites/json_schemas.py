"""Checking values against the JSON Schemas in a suite: a tool's parameters, and a case's `output_schema`."""

from collections.abc import Callable
from typing import TypeAlias

import jsonschema_rs

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.base.text import clip
from evalmatrix.errors import InputError
from evalmatrix.suites.javascript import with_strict_patterns
from evalmatrix.yamlfiles.validation import Where

# Gives the first way in which a value breaks the schema, or None.
SchemaCheck: TypeAlias = Callable[[Json], str | None]

_HINTS = {
    "type": "type takes string, integer, number, boolean, array, object or null",
    "exclusiveMinimum": "it takes the bound itself, as in `exclusiveMinimum: 0`, and not true or false",
    "exclusiveMaximum": "it takes the bound itself, as in `exclusiveMaximum: 9`, and not true or false",
    "required": "required lists names beside `properties`, as in `required: [order_id]`",
}


def _no_remote(uri: str) -> Json:
    raise ValueError("a $ref must point inside the schema, as #/$defs/NAME does")


def _validator(schema: JsonObject) -> jsonschema_rs.Validator:
    try:
        return jsonschema_rs.validator_for(schema, retriever=_no_remote)
    except ValueError:  # zod writes its patterns out as they were typed
        return jsonschema_rs.validator_for(with_strict_patterns(schema), retriever=_no_remote)


def check_for(schema: JsonObject, where: Where) -> SchemaCheck:
    """Raises `InputError` if `schema`, which stands at `where`, is no JSON Schema."""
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
