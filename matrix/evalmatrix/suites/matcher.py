"""The one matcher, for arguments, `when`, `output` and `state`.

A pattern is a JSON value. A mapping matches a mapping that holds at least its keys; a list matches item by item; a
mapping whose only key is an operator applies that operator. At the top, keys are always field names.
"""

import unicodedata
from collections.abc import Iterator
from typing import Any, Final

from evalmatrix import patterns
from evalmatrix.jsonvalue import Json, JsonObject, as_text, dumps
from evalmatrix.text import clip, folded, suggest

OPERATORS = ("one_of", "regex", "range", "absent", "contains", "exactly", "not")
MISSING: Final[Any] = object()


def operator_of(pattern: Json) -> tuple[str, Json] | None:
    if type(pattern) is dict and len(pattern) == 1:
        name, operand = next(iter(pattern.items()))
        if name in OPERATORS:
            return name, operand
    return None


def _is_number(value: Json) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _equal(expected: Json, value: Json) -> bool:
    """JSON's equality, in which 1 is 1.0 but not true."""
    if isinstance(expected, dict):
        same_keys = isinstance(value, dict) and expected.keys() == value.keys()
        return same_keys and all(_equal(item, value[key]) for key, item in expected.items())
    if isinstance(expected, list):
        return isinstance(value, list) and len(expected) == len(value) and all(map(_equal, expected, value))
    if isinstance(expected, str) and isinstance(value, str):
        return expected == value or unicodedata.normalize("NFC", expected) == unicodedata.normalize("NFC", value)
    return isinstance(expected, bool) == isinstance(value, bool) and bool(expected == value)


def _applies(name: str, operand: Json, value: Json) -> bool:
    match name:
        case "one_of":
            return any(matches_value(option, value) for option in operand)
        case "absent":
            return (value is MISSING) is operand
        case "not":
            return not matches_value(operand, value)
        case "exactly":
            return _equal(operand, value)
        case "regex":
            return (isinstance(value, str) or _is_number(value)) and patterns.search(as_text(operand), as_text(value))
        case "range":
            low, high = operand
            return _is_number(value) and (low is None or low <= value) and (high is None or value <= high)
        case _:
            if isinstance(value, list):
                return any(matches_value(operand, item) for item in value)
            return isinstance(value, str) and folded(as_text(operand)) in folded(value)


def matches_value(pattern: Json, value: Json) -> bool:
    if operator := operator_of(pattern):
        return _applies(*operator, value)
    if isinstance(pattern, dict):
        return matches(pattern, value)
    if isinstance(pattern, list):
        return isinstance(value, list) and len(pattern) == len(value) and all(map(matches_value, pattern, value))
    return _equal(pattern, value)


def matches(fields: JsonObject, value: Json) -> bool:
    return isinstance(value, dict) and all(matches_value(item, value.get(key, MISSING)) for key, item in fields.items())


def differences(fields: JsonObject, value: JsonObject, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each field that does not match: its path, and a phrase with what was expected and what was found."""
    for key, pattern in fields.items():
        found = value.get(key, MISSING)
        if isinstance(pattern, dict) and isinstance(found, dict) and not operator_of(pattern):
            yield from differences(pattern, found, f"{prefix}{key}.")
        elif not matches_value(pattern, found):
            actual = "missing" if found is MISSING else clip(dumps(found), 80)
            yield prefix + key, f"{prefix}{key} is {actual}, expected {clip(dumps(pattern), 80)}"


def _check_operand(name: str, operand: Json) -> None:
    if name == "one_of" and not (isinstance(operand, list) and operand):
        raise ValueError("one_of takes a list of values, as in {one_of: [a, b]}")
    if name == "absent" and not isinstance(operand, bool):
        raise ValueError("absent takes true or false")
    if name == "contains" and operand in ("", None):
        raise ValueError("contains is empty; give it what to look for")
    if name == "regex":
        if operand is None or isinstance(operand, dict | list):
            raise ValueError("regex takes text; put the regular expression in single quotes")
        patterns.checked(as_text(operand))
    if name == "range":
        bounds = [bound for bound in operand if bound is not None] if isinstance(operand, list) else []
        if not bounds or len(operand) != 2 or not all(map(_is_number, bounds)) or bounds[0] > bounds[-1]:
            raise ValueError("range takes [lowest, highest], with null for an open end")


def _check_value(pattern: Json) -> None:
    if operator := operator_of(pattern):
        _check_operand(*operator)
        if operator[0] in ("one_of", "not", "contains"):
            _check_value(operator[1])
    elif isinstance(pattern, dict | list):
        if isinstance(pattern, dict) and pattern and all(key in OPERATORS for key in pattern):
            raise ValueError(f"{' and '.join(pattern)} cannot be combined; give one operator for each value")
        for item in pattern.values() if isinstance(pattern, dict) else pattern:
            _check_value(item)


def checked(fields: JsonObject) -> JsonObject:
    """`fields`, or a `ValueError` that says which operator is misused."""
    for pattern in fields.values():
        _check_value(pattern)
    return fields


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
