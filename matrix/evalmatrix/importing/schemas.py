"""Inferring a tool's schema from the arguments that it was seen with."""

from collections.abc import Sequence

from evalmatrix.base.jsonvalue import Json, JsonObject

_TYPES = ((bool, "boolean"), (int, "integer"), (float, "number"), (str, "string"), (list, "array"), (dict, "object"))


def _type_of(value: Json) -> str:
    return next((name for kind, name in _TYPES if isinstance(value, kind)), "null")


def inferred(values: Sequence[Json]) -> JsonObject:
    """A schema that all of `values` meet. A key is required if it was never left out."""
    types = list(dict.fromkeys(map(_type_of, values)))
    if "number" in types and "integer" in types:
        types.remove("integer")
    schema: JsonObject = {"type": types if len(types) > 1 else types[0]} if set(types) - {"null"} else {}
    if objects := [value for value in values if isinstance(value, dict)]:
        seen: dict[str, list[Json]] = {}
        for each in objects:
            for key, item in each.items():
                seen.setdefault(key, []).append(item)
        schema["properties"] = {key: inferred(items) for key, items in seen.items()}
        if required := [key for key, items in seen.items() if len(items) == len(objects)]:
            schema["required"] = required
    if "array" in types:
        schema["items"] = inferred([item for value in values if isinstance(value, list) for item in value])
    return schema
