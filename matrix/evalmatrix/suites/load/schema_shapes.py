"""What a JSON Schema admits at one place, seen through `$ref`, `anyOf`, `oneOf` and `allOf`."""

from dataclasses import dataclass
from itertools import product
from typing import Self
from urllib.parse import unquote

from evalmatrix.base.jsonvalue import Json, JsonObject

MAX_STEPS = 2000  # of unfolding one place; a schema that needs more is taken to admit anything
MAX_DEPTH = 32

_INDIRECTIONS = ("$ref", "allOf", "anyOf", "oneOf")
_TYPE_NAMES = ((bool, "boolean"), (int | float, "number"), (str, "string"), (list, "array"), (dict, "object"))


class _TooIntricate(Exception):
    pass


def type_name(value: Json) -> str:
    for kind, name in _TYPE_NAMES:
        if isinstance(value, kind):
            return name
    return "null"


def _target(pointer: str, root: JsonObject) -> Json:
    """What a `$ref` points at; a schema that admits anything if it cannot be followed."""
    if pointer != "#" and not pointer.startswith("#/"):
        return True
    schema: Json = root
    for escaped in pointer.split("/")[1:]:
        key = unquote(escaped).replace("~1", "/").replace("~0", "~")
        if isinstance(schema, list):
            schema = {str(index): item for index, item in enumerate(schema)}
        if not isinstance(schema, dict) or key not in schema:
            return True
        schema = schema[key]
    return schema


def _both(one: JsonObject, other: JsonObject) -> JsonObject:
    both = one | other
    if "properties" in one and "properties" in other:
        fields = one["properties"] | other["properties"]
        for name in one["properties"].keys() & other["properties"].keys():
            fields[name] = {"allOf": [one["properties"][name], other["properties"][name]]}
        both["properties"] = fields
    return both


class _Unfolding:
    def __init__(self, root: JsonObject) -> None:
        self._root = root
        self._steps = 0

    def options(self, schema: Json, depth: int = 0) -> list[JsonObject]:
        """Schemas without indirection, one of which a value must fit."""
        if not isinstance(schema, dict):
            return [] if schema is False else [{}]
        if schema.get("not") == {}:  # how zod writes the missing half of an optional value
            return []
        if not any(key in schema for key in _INDIRECTIONS):
            return [schema]
        choices = [[part] for part in schema.get("allOf", ())]
        choices += [schema[key] for key in ("anyOf", "oneOf") if key in schema]
        if "$ref" in schema:
            choices.append([_target(schema["$ref"], self._root)])
        options = [{key: value for key, value in schema.items() if key not in _INDIRECTIONS}]
        for choice in choices:
            chosen = self.any_of(choice, depth + 1)
            self._spend(len(options) * len(chosen), depth)
            options = [_both(one, other) for one, other in product(options, chosen)]
        return options

    def any_of(self, schemas: list[Json], depth: int = 0) -> list[JsonObject]:
        options = []
        for schema in schemas:
            self._spend(1, depth)
            options += self.options(schema, depth)
        return options

    def _spend(self, steps: int, depth: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS or depth > MAX_DEPTH:
            raise _TooIntricate


def _values(option: JsonObject) -> list[Json] | None:
    if "const" in option:
        return [option["const"]]
    if option.get("type") == "null":
        return [None]
    values: list[Json] | None = option.get("enum")
    return values


def _types(option: JsonObject) -> set[str]:
    """Returns the types that a schema allows; empty if it does not say."""
    written = option.get("type")
    if written is None:
        return set(map(type_name, _values(option) or ()))
    return {written} if isinstance(written, str) else set(written)


@dataclass(frozen=True, slots=True)
class Shape:
    options: list[JsonObject]
    root: JsonObject

    @classmethod
    def of(cls, schemas: list[Json], root: JsonObject) -> Self:
        try:
            options = _Unfolding(root).any_of(schemas)
        except _TooIntricate:
            options = []
        return cls(options or [{}], root)

    @property
    def types(self) -> set[str]:
        """Returns the allowed types; empty if any type is allowed."""
        each = [_types(option) for option in self.options]
        return set().union(*each) if all(each) else set()

    def admits(self, kind: str) -> bool:
        return bool(self._of_type(kind))

    def _of_type(self, kind: str) -> list[JsonObject]:
        names = {"number", "integer"} if kind == "number" else {kind}
        return [option for option in self.options if not _types(option) or _types(option) & names]

    def values(self, kind: str) -> list[Json] | None:
        """Returns all the allowed values of this type, or None if they are not enumerated."""
        values = []
        for option in self._of_type(kind):
            listed = _values(option)
            if listed is None:
                return None
            values += listed
        return values

    def field_names(self) -> list[str] | None:
        """Returns the known field names; None if the schema has no `properties`, or explicitly allows other keys."""
        names: list[str] = []
        for option in self._of_type("object"):
            is_open = option.get("additionalProperties", False) is not False or "patternProperties" in option
            if is_open or "properties" not in option:
                return None
            names += option["properties"]
        return list(dict.fromkeys(names))

    def field(self, name: str) -> "Shape":
        schemas = []
        for option in self._of_type("object"):
            if name in option.get("properties", ()):
                schemas.append(option["properties"][name])
            elif "patternProperties" in option:
                schemas.append(True)
            else:
                schemas.append(option.get("additionalProperties", "properties" not in option))
        return Shape.of(schemas, self.root)

    def item(self, index: int | None = None) -> "Shape":
        """The item at `index`, or at any place."""
        schemas = []
        for option in self._of_type("array"):
            leading = option.get("prefixItems", [])
            others = option.get("items", True)
            if isinstance(others, list):  # a tuple, as draft 7 writes it
                leading = option["items"]
                others = option.get("additionalItems", True)
            if index is None:
                schemas += [*leading, others]
            else:
                schemas.append(leading[index] if index < len(leading) else others)
        return Shape.of(schemas, self.root)
