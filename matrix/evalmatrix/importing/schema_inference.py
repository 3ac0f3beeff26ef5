"""Inferring a tool's schema from the arguments that it was seen with."""

from collections.abc import Sequence
from itertools import chain

from evalmatrix.base.jsonvalue import Json, JsonObject

_TYPES = ((bool, "boolean"), (int, "integer"), (float, "number"), (str, "string"), (list, "array"), (dict, "object"))


def _type_of(value: Json) -> str:
    for python_type, name in _TYPES:
        if isinstance(value, python_type):
            return name
    return "null"


def _fields(objects: Sequence[JsonObject]) -> JsonObject:
    """Infers an object's schema. A key is required if it was never left out."""
    seen: dict[str, list[Json]] = {}
    for each in objects:
        for key, item in each.items():
            seen.setdefault(key, []).append(item)
    schema: JsonObject = {"properties": {key: inferred(values) for key, values in seen.items()}}
    required = [key for key, values in seen.items() if len(values) == len(objects)]
    if required:
        schema["required"] = required
    return schema


def inferred(values: Sequence[Json]) -> JsonObject:
    """A schema that all of `values` meet."""
    by_type: dict[str, list[Json]] = {}
    for value in values:
        by_type.setdefault(_type_of(value), []).append(value)
    if "number" in by_type:
        by_type.pop("integer", None)
    types = list(by_type)
    if types in ([], ["null"]):
        return {}
    schema: JsonObject = {"type": types if len(types) > 1 else types[0]}
    if "object" in by_type:
        schema |= _fields(by_type["object"])
    if "array" in by_type:
        schema["items"] = inferred(list(chain.from_iterable(by_type["array"])))
    return schema
