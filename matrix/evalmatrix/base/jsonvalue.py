"""JSON values: writing, fingerprinting and walking them."""

import hashlib
from collections.abc import Iterator
from typing import Any, Self, TypeAlias

import msgspec

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

MAX_DEPTH = 64


class SpelledNumber(float):
    """A number from a user's file that remembers how it was typed, so that `49.90` can also be text."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.text,)


class NumberAsText(str):
    """A number from a user's file that stands for text. It is written and fingerprinted as the number."""

    number: Json

    def __new__(cls, number: Json) -> Self:
        text = super().__new__(cls, as_text(number))
        text.number = number
        return text

    def __reduce__(self) -> tuple[type[Self], tuple[Json]]:
        return type(self), (self.number,)


def _built_in(value: SpelledNumber | NumberAsText) -> Json:
    return value.number if isinstance(value, NumberAsText) else float(value)


encode = msgspec.json.Encoder(enc_hook=_built_in).encode
_encode_sorted = msgspec.json.Encoder(enc_hook=_built_in, order="sorted").encode


def dumps(value: Json) -> str:
    return encode(value).decode()


def as_text(value: Json) -> str:
    """Text as it is, a number as it was typed, anything else as JSON."""
    if isinstance(value, str):
        return value
    return value.text if isinstance(value, SpelledNumber) else dumps(value)


def fingerprint(*values: Json) -> str:
    """A short digest that does not depend on the order of keys."""
    return hashlib.blake2b(_encode_sorted(values), digest_size=6).hexdigest()


def leaves(value: Json) -> Iterator[str]:
    """Every key and scalar inside `value`, as text."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from leaves(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield as_text(value)


def scalars(value: Json, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text and number inside `value`, with the key that it stands under."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from scalars(item, name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from scalars(item, key)
    elif value is not None and not isinstance(value, bool):
        yield key, as_text(value)


def scalar_texts(value: Json) -> list[str]:
    """Like `scalars`, without the keys."""
    return [text for _, text in scalars(value)]


def too_deep(value: Json) -> bool:
    """Whether `value` nests more than MAX_DEPTH levels. What passes is safe to walk recursively."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
    return True


def plain(value: Json) -> Json:
    """A copy of `value` made of the built-in types alone, for libraries that take no others."""
    return msgspec.json.decode(encode(value))


def parsed(text: str) -> Json:
    """The JSON value that `text` holds; None if it holds none, or one that nests too deeply."""
    try:
        value = msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return None
    return None if too_deep(value) else value
