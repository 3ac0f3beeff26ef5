"""What OpenAI's two protocols have in common."""

import re
from collections.abc import Iterator

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.simulator.protocols.wire import Refused, declared, needed, only, optional, require, words

UNKNOWN = "Unknown parameter: '{}'."
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NOT_AT_ROOT = words("oneOf anyOf allOf enum not")
_NOT_STRICT = words("allOf patternProperties uniqueItems contains propertyNames")


def error(refused: Refused) -> JsonObject:
    details = {"message": str(refused), "type": "invalid_request_error", "param": refused.param, "code": refused.code}
    return {"error": details}


def reasons(body: JsonObject, effort: Json) -> bool:
    """Whether the request turns reasoning on, which rules out sampling settings."""
    require(effort is None or effort in _EFFORTS, f"Unsupported value: '{effort}' is no reasoning effort.")
    reasoning = effort not in (None, "none")
    for key in ("temperature", "top_p"):
        unsupported = f"Unsupported parameter: '{key}' is not supported with this model."
        require(not reasoning or body.get(key) is None, unsupported, code="unsupported_parameter", param=key)
    heat = body.get("temperature") or 0
    require(isinstance(heat, int | float) and 0 <= heat <= 2, "Invalid 'temperature': expected 0 to 2.")
    return reasoning


def _strict_faults(schema: Json) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    yield from (f"'{key}' is not permitted" for key in schema if key in _NOT_STRICT)
    fields = optional(schema, "properties", dict) or {}
    if schema.get("type") == "object":
        if schema.get("additionalProperties") is not False:
            yield "'additionalProperties' is required to be supplied and to be false"
        required = optional(schema, "required", list) or ()
        yield from (
            f"'required' must include every key in properties: '{key}'" for key in fields if key not in required
        )
    if schema.get("type") == "array" and not schema.get("items"):
        yield "array schema missing items"
    shared = optional(schema, "$defs", dict) or {}
    for inner in (*fields.values(), *shared.values(), *(optional(schema, "anyOf", list) or ()), schema.get("items")):
        yield from _strict_faults(inner)


def function(declaration: JsonObject, keys: frozenset[str], path: str) -> Json:
    only(declaration, keys, UNKNOWN, path)
    name = needed(declaration, "name", str, path)
    require(_NAME.fullmatch(name), f"Invalid '{path}name': string does not match pattern.", code="invalid_value")
    schema = optional(declaration, "parameters", dict, path) or {}
    faults = [f"'{key}' is not permitted at the top level" for key in schema if key in _NOT_AT_ROOT]
    if schema and schema.get("type") != "object":
        faults.append("the schema must be of type 'object'")
    if declaration.get("strict"):
        faults += _strict_faults(schema)
    if faults:
        raise Refused(f"Invalid schema for function '{name}': {faults[0]}.", code="invalid_function_parameters")
    return declared(name, declaration, schema)


def short_id(holder: JsonObject, key: str, most: int, path: str) -> str:
    value = needed(holder, key, str, path)
    if len(value) > most:
        raise Refused(f"Invalid '{path}{key}': string too long, at most {most}.", code="string_above_max_length")
    return value
