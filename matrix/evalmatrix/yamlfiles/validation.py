"""Checking a file's value against a model, with every problem reported at its place in the file."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, TypeAlias, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from evalmatrix.base.jsonvalue import Json, as_text, dumps
from evalmatrix.base.patterns import checked
from evalmatrix.base.text import clip, listed, suggest
from evalmatrix.errors import InputError
from evalmatrix.yamlfiles.reading import Document

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)
Where: TypeAlias = Callable[[Sequence[str | int]], str]

_EXPECTED = {
    "model_type": "keys with values",
    "dict_type": "a mapping, with each name as a key",
    "list_type": "a list",
    "string_type": "text",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "float_type": "a number",
    "float_parsing": "a number such as 0.5",
}


class FileModel(BaseModel):
    """The base of all that users write. Unknown keys are refused, and field docstrings reach the editor schemas."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    misnomers: ClassVar[dict[str, str]] = {}  # keys from other tools, mapped to the right key here
    replaced: ClassVar[dict[str, str]] = {}  # keys of earlier releases, with what to write now

    @field_validator("*", mode="before")
    @classmethod
    def _not_left_empty(cls, value: Any, info: ValidationInfo) -> Any:
        """Refuses a key with no value, which would silently drop a check or a threshold. `returns` may be null."""
        if value is None and info.field_name != "returns":
            key = cls.model_fields[info.field_name or ""].alias or info.field_name
            raise ValueError(f'"{key}" is empty; fill it in or remove it')
        return value

    @classmethod
    def _explained(cls, detail: ErrorDetails) -> str:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if detail["type"] == "model_type" and not detail["loc"] and detail["input"] is not None:
            return f"should be keys with values ({listed(known, 8)}), not {clip(dumps(detail['input']), 60)}"
        if detail["type"] != "extra_forbidden" or len(detail["loc"]) != 1:
            return ""
        key = str(detail["loc"][0])
        if key in cls.replaced:
            return f'"{key}" is gone; {cls.replaced[key]}'
        hint = suggest(cls.misnomers.get(key, key), known)
        if detail["input"] is None and not hint.endswith("?"):
            hint = "inside { }, text that holds a comma needs quotes, and a list needs [ ]"
        return f'unknown key "{key}"; {hint}'

    @model_validator(mode="wrap")
    @classmethod
    def _name_the_nearest_key(cls, value: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(value)
        except ValidationError as error:
            details: list[Any] = error.errors()
            for detail in details:
                if message := cls._explained(detail):
                    detail.update(type="value_error", ctx={"error": message})
            raise ValidationError.from_exception_data(cls.__name__, details) from None


def _text(value: Json) -> Json:
    return as_text(value) if isinstance(value, int | float) else value


def as_list(value: Json) -> Json:
    return value if isinstance(value, list) else [value]


class _OneOrMany:
    """Tells editors that a single value may stand for a list."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: Callable[[Any], Any]) -> Any:
        many = handler(schema)
        return {"anyOf": [many, many["items"]]}


Text: TypeAlias = Annotated[str, BeforeValidator(_text), WithJsonSchema({"type": ["string", "number", "boolean"]})]
"""Text, where a number is taken as it was typed."""

Regex: TypeAlias = Annotated[Text, AfterValidator(checked)]

Many: TypeAlias = Annotated[list[T], BeforeValidator(as_list), _OneOrMany()]
"""A list, or one value."""


def at(place: str) -> Where:
    """Returns a `Where` that gives the same place for every location, as for a CSV row or an option."""
    return lambda _: place


def within(where: Where, *prefix: str | int) -> Where:
    """Returns a `Where` for locations that are relative to `prefix`."""
    return lambda location: where((*prefix, *location))


def _wanted(detail: ErrorDetails) -> str:
    if detail["type"] in _EXPECTED:
        return f"should be {_EXPECTED[detail['type']]}"
    message = detail["msg"].removeprefix("Input ")
    return message[0].lower() + message[1:]


def _describe(detail: ErrorDetails) -> str:
    kind, value = detail["type"], detail["input"]
    if kind == "value_error":
        return str(detail["ctx"]["error"])
    keys = [part for part in detail["loc"] if isinstance(part, str)]
    subject = f'"{keys[-1]}"' if keys else "the file"
    if kind == "missing":
        return f"{subject} is missing; add it"
    if value is None:
        return f"{subject} is empty; fill it in or remove it"
    message = f"{subject} {_wanted(detail)}, not {clip(dumps(value), 60)}"
    if kind == "string_type" and isinstance(value, dict):
        message += '; put quotes round text that holds ": "'
    return message


def validate_value(model: type[M], value: Json, where: Where) -> M:
    """`value` as a `model`. Raises `InputError` with every problem, each placed by `where`."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise InputError(*(f"{where(detail['loc'])}: {_describe(detail)}" for detail in error.errors())) from None


def validate(model: type[M], document: Document) -> M:
    """A whole file as a `model`; an empty file counts as one with no keys."""
    data = {} if document.data is None else document.data
    try:
        result = validate_value(model, data, document.where)
    except InputError as error:
        raise InputError(*document.problems, *error.problems) from None
    if document.problems:
        raise InputError(*document.problems)
    return result
