"""Checks JSON Schemas against a vendor's rules, and adapts those that break them."""

import re
from collections.abc import Callable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.wire.quirks import Quirks, SchemaRules

_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_INNER = ("items", "prefixItems", "additionalProperties", "oneOf", "anyOf", "allOf")
_LOOKAROUND = re.compile(r"\(\?<?[=!]")
_ESCAPE = re.compile(r"\\(.)")
_BACKREFERENCES = frozenset("123456789kbB")
# Claude models before 5.6 have lower limits on strict tools. Only old models match, so no new one needs an entry.
_EARLIER_CLAUDE = re.compile(r"claude-(?:3|[a-z]+-(?:4|5(?:-[0-5])?(?!-?\d\b))\b)")


def rules_for(quirks: Quirks, model: str) -> SchemaRules:
    if quirks.schemas.most_tools and _EARLIER_CLAUDE.search(model):
        return quirks.schemas._replace(most_tools=20, most_optional=24, most_unions=16)
    return quirks.schemas


def _dict_at(schema: JsonObject, key: str) -> JsonObject:
    value = schema.get(key)
    return value if isinstance(value, dict) else {}


def walk(schema: Json, path: str = "") -> Iterator[tuple[str, JsonObject]]:
    """Yields `schema` and each subschema, with the dotted path of names that leads to it."""
    if isinstance(schema, list):
        for each in schema:
            yield from walk(each, path)
    elif isinstance(schema, dict):
        yield path, schema
        for key, value in schema.items():
            if key in _INNER:
                yield from walk(value, path)
            elif key in _BY_NAME and isinstance(value, dict):
                for name, inner in value.items():
                    yield from walk(inner, f"{path}.{name}" if path else name)


def rewritten(schema: Json, change: Callable[[JsonObject], JsonObject]) -> Json:
    """Returns a copy with `change` applied to `schema` and to each subschema."""
    if isinstance(schema, list):
        return [rewritten(each, change) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for key, value in schema.items():
        if key in _INNER:
            copy[key] = rewritten(value, change)
        elif key in _BY_NAME and isinstance(value, dict):
            copy[key] = {name: rewritten(inner, change) for name, inner in value.items()}
    return change(copy)


def has_type(schema: JsonObject, kind: str) -> bool:
    declared = schema.get("type")
    return declared == kind or (isinstance(declared, list) and kind in declared)


def _is_object(schema: JsonObject) -> bool:
    return has_type(schema, "object") or "properties" in schema


def _optional(schema: JsonObject) -> list[str]:
    required = schema.get("required")
    if not isinstance(required, list):
        required = []
    return [name for name in _dict_at(schema, "properties") if name not in required]


def _references(schema: Json) -> set[str]:
    return {str(each["$ref"]).rpartition("/")[2] for _, each in walk(schema) if "$ref" in each}


def _is_recursive(schema: JsonObject) -> bool:
    if "#" in _references(schema):
        return True
    definitions = _dict_at(schema, "$defs") | _dict_at(schema, "definitions")
    if not definitions:
        return False
    try:
        TopologicalSorter({name: _references(each) for name, each in definitions.items()}).prepare()
    except CycleError:
        return True
    return False


def _list_at(schema: JsonObject, key: str) -> list[Json]:
    value = schema.get(key)
    return value if isinstance(value, list) else []


def _has_too_many_min_items(schema: JsonObject, rules: SchemaRules) -> bool:
    least = schema.get("minItems")
    return rules.most_min_items is not None and isinstance(least, int) and least > rules.most_min_items


def _composition_breaches(schema: JsonObject) -> Iterator[str]:
    if any(isinstance(each, dict | list) for each in (*_list_at(schema, "enum"), schema.get("const"))):
        yield '"enum" and "const" may not hold an object or an array; use "anyOf"'
    if not str(schema.get("$ref", "#")).startswith("#"):
        yield '"$ref" may not lead out of the schema; copy its target into "$defs"'
    if "anyOf" in schema and schema.keys() & {"type", "properties"}:
        yield '"anyOf" may not stand beside "type" or "properties"; move those into each of its schemas'
    parts = [each for each in _list_at(schema, "allOf") if isinstance(each, dict)]
    is_nested = len(parts) > 1 and any(each.keys() & {"$ref", "anyOf", "allOf"} for each in parts)
    types = {each["type"] for each in parts if isinstance(each.get("type"), str)}
    if is_nested or len(types) > 1:
        yield 'the schemas of "allOf" may not differ in type, or hold "$ref", "anyOf" or "allOf"; merge them'


def _own_breaches(schema: JsonObject, rules: SchemaRules) -> Iterator[str]:
    for keyword in sorted(rules.refused & schema.keys()):
        yield f'"{keyword}" is not taken; remove it'
    if rules.closed_objects and _is_object(schema) and schema.get("additionalProperties") is not False:
        yield "an object needs additionalProperties: false; add it"
    if rules.all_required and _optional(schema):
        yield f'"{_optional(schema)[0]}" must be required; to keep it optional, also allow null as its type'
    if rules.typed_items and has_type(schema, "array") and not schema.get("items"):
        yield 'an array needs "items" with a type; add it'
    if rules.formats is not None and "format" in schema and str(schema["format"]) not in rules.formats:
        yield f'the format "{schema["format"]}" is not taken; remove it'
    if not rules.lookaround and _LOOKAROUND.search(str(schema.get("pattern"))):
        yield "a pattern may not look ahead or behind; simplify it"
    if not rules.backreferences and _BACKREFERENCES.intersection(_ESCAPE.findall(str(schema.get("pattern")))):
        yield "a pattern may not hold a backreference or a word boundary; simplify it"
    if _has_too_many_min_items(schema, rules):
        yield f'"minItems" may be at most {rules.most_min_items}; lower it'
    if rules.plain_composition:
        yield from _composition_breaches(schema)


def breaches(schema: JsonObject, rules: SchemaRules) -> list[str]:
    """Why a vendor would refuse to enforce `schema`, each with its remedy."""
    found = []
    for path, each in walk(schema):
        for breach in _own_breaches(each, rules):
            found.append(f"at {path}, {breach}" if path else breach)
    if not rules.recursion and _is_recursive(schema):
        found.append("a schema may not refer to itself; write it out to a fixed depth")
    return found


def excesses(tools: Sequence[JsonObject], rules: SchemaRules) -> list[str]:
    """Returns the limits that one request's strict tools break together."""
    optional = unions = 0
    for _, schema in walk(list(tools)):
        optional += len(_optional(schema))
        for inner in _dict_at(schema, "properties").values():
            if isinstance(inner, dict) and ("anyOf" in inner or isinstance(inner.get("type"), list)):
                unions += 1
    found = []
    for what, number, most in (
        ("strict tools", len(tools), rules.most_tools),
        ("optional parameters of strict tools", optional, rules.most_optional),
        ("parameters of strict tools with a union type", unions, rules.most_unions),
    ):
        if most is not None and number > most:
            found.append(f"there are {number} {what}, and at most {most} are taken")
    return found


def unenforced(schema: JsonObject, rules: SchemaRules) -> list[str]:
    """The keywords that the vendor takes, but does not hold a reply to."""
    if rules.enforced is None:
        return []
    keywords: set[str] = set()
    for _, each in walk(schema):
        keywords |= each.keys()
    return sorted(keywords - rules.enforced)


def fitted(schema: JsonObject, rules: SchemaRules) -> JsonObject:
    """Returns `schema` without refused constraints, and with objects that list properties closed, as `rules` demand.

    A refused `oneOf` becomes `anyOf`. The result may still break other rules.
    """

    def fit(each: JsonObject) -> JsonObject:
        kept = {key: value for key, value in each.items() if key not in rules.refused}
        if "oneOf" in each and "oneOf" not in kept:
            kept.setdefault("anyOf", each["oneOf"])
        for key in ("format", "pattern", "minItems"):
            if key in kept and any(_own_breaches({key: kept[key]}, rules)):
                del kept[key]
        if rules.closed_objects and "properties" in kept:
            kept["additionalProperties"] = False
        return kept

    return dict(rewritten(schema, fit))


def _with_items(schema: JsonObject) -> JsonObject:
    if has_type(schema, "array"):
        schema.setdefault("items", {})
    return schema


def completed(parameters: JsonObject, quirks: Quirks) -> tuple[JsonObject, list[str]]:
    """A tool's schema as it is sent, and what was added. No addition changes which arguments are valid."""
    added = []
    if "type" not in parameters:
        parameters = {"type": "object", **parameters}
        added.append("type: object")
    if not quirks.explicit_schemas:
        return parameters, added
    if "properties" not in parameters:
        parameters = {**parameters, "properties": {}}
        added.append("properties: {}")
    filled = rewritten(parameters, _with_items)
    if filled != parameters:
        parameters = filled
        added.append("items: {} in arrays without it")
    return parameters, added
