"""The one matcher, for arguments, `when`, `output` and `state`.

A pattern is a JSON value. A mapping matches a mapping that holds at least its keys; a list matches item by item; a
mapping whose only key is an operator applies that operator. At the top, keys are always field names.
"""

import unicodedata
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, Final, NamedTuple

from evalmatrix.base import comparing, patterns
from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, dumps, parsed
from evalmatrix.base.pairing import Pairing
from evalmatrix.base.regex_comparing import regex_finds
from evalmatrix.base.text import clip

NOTHING_ELSE = "nothing_else"  # as `nothing_else: true` among a mapping's keys
MISSING: Final[Any] = object()


class MatchMode(Enum):
    """What a pattern is for, which decides how text is compared."""

    SELECTS = "picks a fixture, or what a guard covers"
    REQUIRES = "looks narrowly: `contains` starts at a word's edge"
    PROHIBITS = "looks widely: equal text may differ in case and typography, and 5 may be written as text"

    @property
    def opposite(self) -> "MatchMode":
        if self is MatchMode.SELECTS:
            return self
        return MatchMode.PROHIBITS if self is MatchMode.REQUIRES else MatchMode.REQUIRES


def operator_of(pattern: Json) -> tuple[str, Json] | None:
    if type(pattern) is dict and len(pattern) == 1:
        name, operand = next(iter(pattern.items()))
        if name in OPERATORS:
            return name, operand
    return None


def pattern_for(value: Json) -> Json:
    """A pattern that `value` matches, even if it holds what looks like an operator."""
    if operator_of(value):
        return {"exactly": value}
    if isinstance(value, dict):
        return {key: pattern_for(item) for key, item in value.items()}
    if isinstance(value, list):
        return [pattern_for(item) for item in value]
    return value


def _is_number(value: Json) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_text_or_number(value: Json) -> bool:
    return isinstance(value, str) or _is_number(value)


def _equal(expected: Json, value: Json, mode: MatchMode) -> bool:
    """Compares by JSON's equality, in which 1 equals 1.0 but not true."""
    if isinstance(expected, dict):
        same_keys = isinstance(value, dict) and expected.keys() == value.keys()
        return same_keys and all(_equal(item, value[key], mode) for key, item in expected.items())
    if isinstance(expected, list):
        same_length = isinstance(value, list) and len(expected) == len(value)
        return same_length and all(_equal(item, value[index], mode) for index, item in enumerate(expected))
    if isinstance(expected, bool) == isinstance(value, bool) and expected == value:
        return True
    if mode is MatchMode.PROHIBITS:
        return _amounts_to(expected, value)
    if isinstance(expected, str) and isinstance(value, str):
        return unicodedata.normalize("NFC", expected) == unicodedata.normalize("NFC", value)
    return False


def _amounts_to(expected: Json, value: Json) -> bool:
    if isinstance(expected, str):
        return _is_text_or_number(value) and comparing.amounts_to(as_text(value), expected)
    if expected is None or not isinstance(value, str):
        return False
    return _equal(expected, parsed(comparing.ungrouped(value)), MatchMode.SELECTS)


def _one_of(options: Json, value: Json, mode: MatchMode) -> bool:
    return any(matches_value(option, value, mode) for option in options)


def _regex(expression: Json, value: Json, mode: MatchMode) -> bool:
    if not _is_text_or_number(value):
        return False
    if mode is MatchMode.SELECTS:  # a guard must see what the tool will get
        return patterns.search(as_text(expression), as_text(value))
    return regex_finds(as_text(expression), as_text(value))


def _range(bounds: Json, value: Json, mode: MatchMode) -> bool:
    if mode is MatchMode.PROHIBITS and isinstance(value, str):
        value = parsed(comparing.ungrouped(value))
    low, high = bounds
    return _is_number(value) and (low is None or low <= value) and (high is None or value <= high)


def _absent(wanted: Json, value: Json, mode: MatchMode) -> bool:
    if value is None and mode is MatchMode.PROHIBITS:
        return True
    return (value is MISSING) is wanted


def _contains(part: Json, value: Json, mode: MatchMode) -> bool:
    if isinstance(value, list):
        return any(matches_value(part, item, mode) for item in value)
    if not isinstance(value, str):
        return False
    if mode is MatchMode.REQUIRES:
        return comparing.includes(value, as_text(part))
    return comparing.holds(value, as_text(part))


def _not(pattern: Json, value: Json, mode: MatchMode) -> bool:
    return not matches_value(pattern, value, mode.opposite)


def _any_order(wanted: Json, value: Json, mode: MatchMode) -> bool:
    if not isinstance(value, list) or len(value) != len(wanted):
        return False
    pairing = Pairing()
    for pattern in wanted:
        if not pairing.add(index for index, item in enumerate(value) if matches_value(pattern, item, mode)):
            return False
    return True


def _same_text(text: Json, value: Json, mode: MatchMode) -> bool:
    return _is_text_or_number(value) and comparing.same_words(as_text(text), as_text(value))


_OPERATIONS: dict[str, Callable[[Json, Json, MatchMode], bool]] = {
    "one_of": _one_of,
    "regex": _regex,
    "range": _range,
    "absent": _absent,
    "contains": _contains,
    "exactly": _equal,
    "not": _not,
    "any_order": _any_order,
    "same_text": _same_text,
}
OPERATORS = tuple(_OPERATIONS)


def _unpacked(value: Json) -> Json:
    """The mapping or list that a model sent as JSON text; else None."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        return parsed(value)
    return None


def matches_value(pattern: Json, value: Json, mode: MatchMode = MatchMode.SELECTS) -> bool:
    if mode is MatchMode.PROHIBITS:
        unpacked = _unpacked(value)
        if unpacked is not None and _matches_as_sent(pattern, unpacked, mode):
            return True
    return _matches_as_sent(pattern, value, mode)


def _matches_as_sent(pattern: Json, value: Json, mode: MatchMode) -> bool:
    operator = operator_of(pattern)
    if operator:
        name, operand = operator
        return _OPERATIONS[name](operand, value, mode)
    if isinstance(pattern, dict):
        return matches(pattern, value, mode)
    if isinstance(pattern, list):
        same_length = isinstance(value, list) and len(pattern) == len(value)
        return same_length and all(matches_value(item, value[index], mode) for index, item in enumerate(pattern))
    return _equal(pattern, value, mode)


def is_field(key: str, pattern: Json) -> bool:
    """Whether an entry of a pattern is a field, and not `nothing_else: true`."""
    return not (key == NOTHING_ELSE and pattern is True)


def _others(fields: JsonObject, value: JsonObject) -> list[str]:
    """The keys that `fields` does not name. A null is how a model in strict mode leaves one out."""
    return [key for key, item in value.items() if key not in fields and item is not None]


def matches(fields: JsonObject, value: Json, mode: MatchMode = MatchMode.SELECTS) -> bool:
    if not isinstance(value, dict):
        return False
    for key, pattern in fields.items():
        if not is_field(key, pattern):
            if _others(fields, value):
                return False
        elif not matches_value(pattern, value.get(key, MISSING), mode):
            return False
    return True


class Difference(NamedTuple):
    keys: tuple[str, ...]  # from the top down to the field
    pattern: Json
    found: Json  # or MISSING

    @property
    def path(self) -> str:
        """Returns the field's dotted path. It names only keys of the pattern, never one that a model made up."""
        return ".".join(self.keys)

    def __str__(self) -> str:
        if not is_field(self.keys[-1], self.pattern):
            return f"{clip(', '.join(self.found), 80)} should not be there ({self.path})"
        return f"{self.path} is {shown(self.found)}, expected {shown(self.pattern)}"


def shown(value: Json) -> str:
    return "missing" if value is MISSING else clip(dumps(value), 80)


def differences(
    fields: JsonObject, value: JsonObject, mode: MatchMode = MatchMode.SELECTS, above: tuple[str, ...] = ()
) -> Iterator[Difference]:
    """Yields each field that does not match."""
    for key, pattern in fields.items():
        found = value.get(key, MISSING)
        if not is_field(key, pattern):
            others = _others(fields, value)
            if others:
                yield Difference((*above, key), pattern, others)
        elif isinstance(pattern, dict) and isinstance(found, dict) and not operator_of(pattern):
            yield from differences(pattern, found, mode, (*above, key))
        elif not matches_value(pattern, found, mode):
            yield Difference((*above, key), pattern, found)


def _is_range(operand: Json) -> bool:
    if not isinstance(operand, list) or len(operand) != 2:
        return False
    bounds = [bound for bound in operand if bound is not None]
    return bool(bounds) and all(map(_is_number, bounds)) and bounds[0] <= bounds[-1]


def _check_operand(name: str, operand: Json) -> None:
    if name in ("one_of", "any_order") and not (isinstance(operand, list) and operand):
        raise ValueError(f"{name} takes a list of values, as in {{{name}: [a, b]}}")
    if name == "absent" and not isinstance(operand, bool):
        raise ValueError("absent takes true or false")
    if name == "contains" and operand in ("", None):
        raise ValueError("contains is empty; give it what to look for")
    if name == "same_text" and (not _is_text_or_number(operand) or comparing.same_words(as_text(operand), "")):
        raise ValueError("same_text takes text with a letter or a digit in it")
    if name == "range" and not _is_range(operand):
        raise ValueError("range takes [lowest, highest], with null for an open end")
    if name == "regex":
        if operand is None or isinstance(operand, dict | list):
            raise ValueError("regex takes text; put the regular expression in single quotes")
        patterns.checked(as_text(operand))


def _check_value(pattern: Json) -> None:
    operator = operator_of(pattern)
    if operator:
        name, operand = operator
        _check_operand(name, operand)
        if name in ("one_of", "not", "contains", "any_order"):
            _check_value(operand)
    elif isinstance(pattern, list):
        for item in pattern:
            _check_value(item)
    elif isinstance(pattern, dict):
        if pattern and all(key in OPERATORS for key in pattern):
            raise ValueError(f"{' and '.join(pattern)} cannot be combined; give one operator for each value")
        checked(pattern)


def checked(fields: JsonObject) -> JsonObject:
    """Returns `fields` if they are valid, else raises a `ValueError` that says which operator is misused."""
    if fields.get(NOTHING_ELSE, True) is not True:
        raise ValueError(f"{NOTHING_ELSE} takes only true; to allow other keys, leave it out")
    for pattern in fields.values():
        _check_value(pattern)
    return fields
