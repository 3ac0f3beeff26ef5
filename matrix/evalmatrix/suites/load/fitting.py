"""Reading a pattern in the light of its tool's schema."""

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text
from evalmatrix.base.text import suggest
from evalmatrix.suites.matcher import OPERATORS, operator_of


def _types(schema: Json) -> set[str]:
    """The JSON types that a schema admits; empty where it does not say."""
    if not isinstance(schema, dict):
        return set()
    if "type" in schema:
        return {schema["type"]} if isinstance(schema["type"], str) else set(schema["type"])
    options = [_types(option) for option in schema.get("anyOf") or schema.get("oneOf") or ()]
    return set().union(*options) if all(options) else set()


def _fit_value(pattern: Json, schema: Json, path: str, operators: bool) -> Json:
    if not isinstance(schema, dict):
        return pattern
    types = _types(schema)
    if operators and (operator := operator_of(pattern)):
        name, operand = operator
        if name == "one_of":
            return {name: [_fit_value(option, schema, path, True) for option in operand]}
        if name == "range" and types and not types & {"number", "integer"}:
            raise ValueError(f'"{path}" is not a number, so a range can never match; use regex or one_of')
        if name == "contains":
            return {name: _fit_value(operand, schema.get("items"), path, True)}
        return {name: _fit_value(operand, schema, path, name == "not")} if name in ("not", "exactly") else pattern
    if isinstance(pattern, dict):
        if operators and types and "object" not in types:
            word = next(iter(pattern), "")
            raise ValueError(f'"{path}" is not an object, and "{word}" is no operator; {suggest(word, OPERATORS)}')
        return fitted(pattern, schema, f"{path}.", operators=operators)
    if isinstance(pattern, list):
        if operators and types and "array" not in types:
            raise ValueError(f'"{path}" is not a list, so this can never match; for a choice write {{one_of: [...]}}')
        return [_fit_value(item, schema.get("items"), path, operators) for item in pattern]
    if isinstance(pattern, int | float) and types - {"null"} == {"string"}:
        pattern = as_text(pattern)
    if (
        operators
        and isinstance(pattern, str)
        and isinstance(options := schema.get("enum"), list)
        and pattern not in options
    ):
        raise ValueError(f'"{path}" can never be "{pattern}"; {suggest(pattern, map(as_text, options))}')
    if operators and isinstance(pattern, str) and types and "string" not in types:
        raise ValueError(f'"{path}" is of type {" or ".join(sorted(types))}, so the text "{pattern}" can never match')
    return pattern


def fitted(fields: JsonObject, schema: JsonObject, prefix: str = "", *, operators: bool = True) -> JsonObject:
    """`fields` read in the light of a tool's schema: an unquoted `12345` is text where the schema says so.

    Raises `ValueError` for a pattern that could never match, such as a misspelt argument, which would otherwise
    make `forbidden` pass for ever. Without `operators` the fields are plain arguments, and may be wrong on purpose.
    """
    known = schema.get("properties")
    if not isinstance(known, dict):
        return fields
    if operators and not schema.get("additionalProperties") and "patternProperties" not in schema:
        for key, pattern in fields.items():
            if key not in known and pattern != {"absent": True}:
                raise ValueError(f'unknown argument "{prefix}{key}"; {suggest(key, known)}')
    return {key: _fit_value(pattern, known.get(key), prefix + key, operators) for key, pattern in fields.items()}
