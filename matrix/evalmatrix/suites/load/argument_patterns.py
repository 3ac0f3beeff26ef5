"""Checks argument patterns against their tool's schema, and converts their values to its types."""

from collections.abc import Iterable
from typing import NamedTuple

from evalmatrix.base.jsonvalue import Json, JsonObject, NumberAsText, as_text
from evalmatrix.base.text import suggest
from evalmatrix.suites.load.schema_shapes import Shape, type_name
from evalmatrix.suites.matcher import OPERATORS, is_field, operator_of


class _Place(NamedTuple):
    """Where in the arguments a part of a pattern applies."""

    shape: Shape
    path: str
    inline: Json  # the schema here, if `properties` and `items` alone lead to it; else None

    def field(self, name: str) -> "_Place":
        inline = self._inline("properties")
        path = f"{self.path}.{name}".removeprefix(".")
        return _Place(self.shape.field(name), path, inline.get(name) if inline else None)

    def item(self, index: int | None = None) -> "_Place":
        return _Place(self.shape.item(index), self.path, self._inline("items"))

    def _inline(self, keyword: str) -> Json:
        return self.inline.get(keyword) if isinstance(self.inline, dict) else None

    def wants_text(self, value: Json) -> bool:
        """Whether an unquoted number, true or false can only be meant as text here."""
        return isinstance(value, int | float) and self.shape.types - {"null"} == {"string"}

    def text_for(self, number: Json) -> str:
        """Converts a number to text, in a way that keeps the fingerprints in stored baselines valid."""
        return as_text(number) if _has_inline_type(self.inline) else NumberAsText(number)

    def refuse_unless(self, kinds: tuple[str, ...], reason: str) -> None:
        if not any(map(self.shape.admits, kinds)):
            raise ValueError(f'"{self.path}" {reason}')


def _has_inline_type(schema: Json) -> bool:
    if not isinstance(schema, dict):
        return False
    options = schema.get("anyOf") or schema.get("oneOf") or [None]
    return "type" in schema or all(map(_has_inline_type, options))


def _fit_literal(value: Json, place: _Place, *, in_pattern: bool) -> Json:
    """Converts a literal value's numbers to text where the schema says so. The value may be wrong on purpose."""
    if isinstance(value, dict):
        return {key: _fit_literal(item, place.field(key), in_pattern=in_pattern) for key, item in value.items()}
    if isinstance(value, list):
        return [_fit_literal(item, place.item(index), in_pattern=in_pattern) for index, item in enumerate(value)]
    if not place.wants_text(value):
        return value
    return place.text_for(value) if in_pattern else as_text(value)


def _fit_operand(name: str, operand: Json, place: _Place) -> Json:
    match name:
        case "one_of":
            return [_fit(option, place) for option in operand]
        case "not":
            return _fit(operand, place)
        case "exactly":
            return _fit_literal(operand, place, in_pattern=True)
        case "contains":
            place.refuse_unless(("string", "array"), "is neither text nor a list, so contains can never match")
            return _fit(operand, place.item())
        case "any_order":
            place.refuse_unless(("array",), "is not a list, so any_order can never match")
            return [_fit(item, place.item()) for item in operand]
        case "range":
            place.refuse_unless(("number",), "is not a number, so a range can never match; use regex or one_of")
        case "regex" | "same_text":
            advice = f"for an item of a list write {{contains: {{{name}: ...}}}}"
            place.refuse_unless(("string", "number"), f"is not text, so {name} can never match; {advice}")
    return operand


def _fit_scalar(pattern: Json, place: _Place) -> Json:
    if pattern is None:
        return None
    if place.wants_text(pattern):
        pattern = place.text_for(pattern)
    kind = type_name(pattern)
    written = f'the text "{pattern}"' if kind == "string" else as_text(pattern)
    place.refuse_unless((kind,), f"is of type {' or '.join(sorted(place.shape.types))}, so {written} can never match")
    values = place.shape.values(kind)
    if values is not None and pattern not in values:
        text = as_text(pattern)
        raise ValueError(f'"{place.path}" can never be "{text}"; {suggest(text, map(as_text, values))}')
    return pattern


def _fit_fields(fields: JsonObject, place: _Place) -> JsonObject:
    known = place.shape.field_names()
    fitted_fields = dict(fields)
    for key, pattern in fields.items():
        if not is_field(key, pattern):
            continue
        field = place.field(key)
        if known is not None and key not in known and pattern != {"absent": True}:
            raise ValueError(f'unknown argument "{field.path}"; {suggest(key, known)}')
        fitted_fields[key] = _fit(pattern, field)
    return fitted_fields


def _fit(pattern: Json, place: _Place) -> Json:
    operator = operator_of(pattern)
    if operator:
        name, operand = operator
        return {name: _fit_operand(name, operand, place)}
    if isinstance(pattern, dict):
        word = next(iter(pattern), "")
        if not place.shape.admits("object"):
            raise ValueError(
                f'"{place.path}" is not an object, and "{word}" is no operator; {suggest(word, OPERATORS)}'
            )
        return _fit_fields(pattern, place)
    if isinstance(pattern, list):
        place.refuse_unless(("array",), "is not a list, so this can never match; for a choice write {one_of: [...]}")
        return [_fit(item, place.item(index)) for index, item in enumerate(pattern)]
    return _fit_scalar(pattern, place)


def fitted(fields: JsonObject, schema: JsonObject, *, operators: bool = True) -> JsonObject:
    """Converts `fields` to a tool's schema: an unquoted `12345` becomes text where the schema says so.

    Raises `ValueError` for a pattern that could never match, such as a misspelt argument, which would otherwise make
    `forbidden` pass for ever. Without `operators` the fields are plain arguments, and may be wrong on purpose.
    """
    if not fields:
        return fields
    top = _Place(Shape.of([schema], schema), "", schema)
    if operators:
        return _fit_fields(fields, top)
    arguments: JsonObject = _fit_literal(fields, top, in_pattern=False)
    return arguments


def check_names(names: Iterable[str], schema: JsonObject) -> None:
    """Raises `ValueError` for an argument that the tool does not have."""
    fitted(dict.fromkeys(names), schema)
