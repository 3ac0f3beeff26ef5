"""What OpenAI refuses on both of its protocols."""

import re
from collections.abc import Iterator

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.simulator.refusals.rules import Refused, is_base64, needed, only, optional, require, schemas_in, words

UNKNOWN = "Unknown parameter: '{}'."
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NOT_AT_ROOT = words("oneOf anyOf allOf enum not")
_NOT_STRICT = words("allOf patternProperties uniqueItems contains propertyNames")


def check_sampling(body: JsonObject, effort: Json) -> None:
    require(effort is None or effort in _EFFORTS, f"Unsupported value: '{effort}' is no reasoning effort.")
    for key in ("temperature", "top_p"):
        unsupported = f"Unsupported parameter: '{key}' is not supported with this model."
        allowed = effort in (None, "none") or body.get(key) is None
        require(allowed, unsupported, code="unsupported_parameter", param=key)
    heat = body.get("temperature") or 0
    require(isinstance(heat, int | float) and 0 <= heat <= 2, "Invalid 'temperature': expected 0 to 2.")


def _strict_faults(schema: JsonObject) -> Iterator[str]:
    for key in sorted(_NOT_STRICT & schema.keys()):
        yield f"'{key}' is not permitted"
    if schema.get("type") == "array" and not schema.get("items"):
        yield "array schema missing items"
    if schema.get("type") != "object":
        return
    if schema.get("additionalProperties") is not False:
        yield "'additionalProperties' is required to be supplied and to be false"
    required = optional(schema, "required", list) or ()
    for key in optional(schema, "properties", dict) or ():
        if key not in required:
            yield f"'required' must include every key in properties: '{key}'"


def _schema_faults(schema: JsonObject, *, strict: bool) -> Iterator[str]:
    for key in sorted(_NOT_AT_ROOT & schema.keys()):
        yield f"'{key}' is not permitted at the top level"
    if schema and schema.get("type") != "object":
        yield "the schema must be of type 'object'"
    if strict:
        for each in schemas_in(schema):
            yield from _strict_faults(each)


def _checked_name(holder: JsonObject, path: str) -> str:
    name = needed(holder, "name", str, path)
    require(_NAME.fullmatch(name), f"Invalid '{path}name': string does not match pattern.", code="invalid_value")
    return name


def check_function(declaration: JsonObject, keys: frozenset[str], path: str) -> None:
    only(declaration, keys, UNKNOWN, path)
    name = _checked_name(declaration, path)
    schema = optional(declaration, "parameters", dict, path) or {}
    for fault in _schema_faults(schema, strict=bool(declaration.get("strict"))):
        raise Refused(f"Invalid schema for function '{name}': {fault}.", code="invalid_function_parameters")


def check_output_schema(described: JsonObject, path: str) -> None:
    only(described, ("type", "name", "description", "schema", "strict"), UNKNOWN, path)
    name = _checked_name(described, path)
    for fault in _schema_faults(needed(described, "schema", dict, path), strict=bool(described.get("strict"))):
        raise Refused(f"Invalid schema for response_format '{name}': {fault}.", code="invalid_json_schema")


def check_url(holder: JsonObject, key: str, media_types: tuple[str, ...], path: str) -> None:
    url = needed(holder, key, str, path)
    if url.startswith(("http://", "https://")):
        return
    head, _, content = url.partition(";base64,")
    sound = head.startswith("data:") and head.removeprefix("data:") in media_types and is_base64(content)
    expected = f"Expected a base64-encoded data URL of {' or '.join(media_types)}."
    require(sound, f"Invalid '{path}{key}'. {expected}", code="invalid_value")


def check_file(file: JsonObject, path: str) -> None:
    if not file.get("file_url"):
        needed(file, "filename", str, path)
        check_url(file, "file_data", ("application/pdf",), path)


def short_id(holder: JsonObject, key: str, most: int, path: str) -> str:
    value = needed(holder, key, str, path)
    if len(value) > most:
        raise Refused(f"Invalid '{path}{key}': string too long, at most {most}.", code="string_above_max_length")
    return value
