"""What the four protocols share."""

import base64
import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text
from evalmatrix.base.text import clip
from evalmatrix.scripts.script import History
from evalmatrix.transcript import Assistant, Usage

T = TypeVar("T")


class Refused(Exception):
    """The vendor would not take this request."""

    def __init__(self, message: str, *, status: int = 400, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param


class State(NamedTuple):
    """Reasoning state that came back in a request."""

    anchor: str  # what it was issued for
    token: str | None  # None: it should have come back, and did not
    complaint: str  # the vendor's words if it is not as issued


@dataclass(slots=True)
class Reading:
    """A request that is sound in form. Only who issued its `states` can tell whether they are."""

    history: History = field(default_factory=History)
    states: list[State] = field(default_factory=list)


class Signer(NamedTuple):
    """Issues reasoning state that is good for one model in one trial, so nothing need be remembered."""

    model: str
    label: str

    def sign(self, anchor: str) -> str:
        digest = hashlib.blake2b(f"{self.model}\0{self.label}\0{anchor}".encode(), digest_size=45).digest()
        return base64.b64encode(b"\xfb\xef\xff" + digest).decode()  # "++//", which a careless re-encoding changes

    def verify(self, reading: Reading) -> None:
        for state in reading.states:
            require(state.token == self.sign(state.anchor), state.complaint)


class Answer(NamedTuple):
    reply: Assistant
    number: int  # of the reply in its trial; ids are made from it
    usage: Usage
    signer: Signer


class Dialect(Protocol):
    """A module of this package."""

    def read(self, body: JsonObject) -> Reading: ...
    def write(self, answer: Answer) -> JsonObject: ...
    def error(self, refused: Refused) -> JsonObject: ...


def require(holds: object, message: str, **details: Any) -> None:
    if not holds:
        raise Refused(message, **details)


def optional(holder: JsonObject, key: str, kind: type[T], path: str = "") -> T | None:
    value = holder.get(key)
    if value is not None and not isinstance(value, kind):
        raise Refused(f"{path}{key}: Invalid type, expected {kind.__name__}", code="invalid_type", param=path + key)
    return value


def needed(holder: JsonObject, key: str, kind: type[T], path: str = "") -> T:
    if (value := optional(holder, key, kind, path)) is None:
        raise Refused(f"{path}{key}: Field required", code="missing_required_parameter", param=path + key)
    return value


def objects(holder: JsonObject, key: str, path: str = "") -> Iterator[tuple[str, JsonObject]]:
    """Each object of a list that may be missing, with its path."""
    for index, item in enumerate(optional(holder, key, list, path) or ()):
        if not isinstance(item, dict):
            raise Refused(f"{path}{key}.{index}: Invalid type, expected an object", code="invalid_type")
        yield f"{path}{key}.{index}.", item


def only(holder: JsonObject, known: Collection[str], complaint: str, path: str = "") -> None:
    for key in holder:
        if key not in known:
            raise Refused(complaint.format(path + clip(key, 64)), code="unknown_parameter", param=path + key)


def text_of(holder: JsonObject, key: str, path: str = "") -> str:
    """Content that is either text or a list of parts."""
    if isinstance(content := holder.get(key), str):
        return content
    return "\n".join(as_text(part.get("text", "")) for _, part in objects(holder, key, path))


def declared(name: str, declaration: JsonObject, schema: Json) -> Json:
    """A tool as the model hears of it, the same on every protocol."""
    return [name, declaration.get("description") or "", schema]


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())
