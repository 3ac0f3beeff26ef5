"""The one matcher, for arguments, `when`, `output` and `state`.

A pattern is a JSON value. A mapping matches a mapping that holds at least its keys; a list matches item by item; a
mapping whose only key is an operator applies that operator. At the top, keys are always field names.
"""

import unicodedata
from collections.abc import Iterator
from typing import Any, Final

from evalmatrix.base import patterns
from evalmatrix.base.comparing import folded
from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, dumps
from evalmatrix.base.text import clip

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
