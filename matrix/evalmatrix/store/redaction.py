"""Replacing personal data with salted hashes. Equal values get equal hashes, so a trace can still be followed."""

import hmac
import os
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias, TypeVar

from msgspec.structs import replace

from evalmatrix.base import patterns
from evalmatrix.base.comparing import folded
from evalmatrix.base.jsonvalue import Json, as_text, dumps, parsed, scalars
from evalmatrix.store.runs import Store
from evalmatrix.transcript import Assistant, Call, End, Grading, Problem, Step, ToolResult, User
from evalmatrix.yamlfiles.validation import FileModel, Many, Regex

SHORTEST_IN_TEXT = 3  # a shorter value is replaced in its field alone, or every "1" and "Li" would go
TOKEN = re.compile(r"(\[redacted:[a-p]{12}\])")
_PAIR = re.compile(r'"([^"\n]{1,100})"\s*:\s*(?:"((?:[^"\\]|\\.)*+)|(-?[0-9]+))')
_TOOL_NAME = re.compile(r"[\w.:/-]+")
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")  # so that no pattern for numbers finds one inside a hash
T = TypeVar("T", bound=Step | Problem | Grading)


class RedactSettings(FileModel):
    fields: Many[str] = []
    """Keys in tool arguments, results and state. Their values are replaced there and wherever else they turn up."""
    patterns: Many[Regex] = []
    """Regular expressions, replaced in every text."""
    salt_env: str = "EVALMATRIX_SALT"
    """The variable that holds the salt. Unset, a random salt is kept in results/runs/."""


def salt_for(settings: RedactSettings, store: Store) -> bytes:
    if salt := os.environ.get(settings.salt_env):
        return salt.encode()
    path, draft = store.folder / ".salt", store.folder / f".salt.{secrets.token_hex(4)}"
    if not path.exists():
        store.prepare()
        draft.touch(0o600)
        draft.write_text(secrets.token_hex(32))
        with suppress(FileExistsError):  # another run got there first
            path.hardlink_to(draft)
        draft.unlink()
    return path.read_bytes()


def _embedded(text: str) -> Json:
    """The JSON that a text holds, as logged tool results do; else None."""
    return parsed(text) if text.lstrip()[:1] in ("{", "[") else None


class Redactor:
    """Redacts one conversation. `data` is all of its structured values, from which the fields' values are learned."""

    def __init__(self, settings: RedactSettings, salt: bytes, data: Json) -> None:
        self._fields = {folded(name) for name in settings.fields}
        self._patterns = settings.patterns
        self._salt = salt
        values = {each for value in self._field_values(data) for each in (value, dumps(value)[1:-1])}
        long = sorted((value for value in values if len(value.strip()) >= SHORTEST_IN_TEXT), key=len, reverse=True)
        # Not inside a longer Latin word or number; scripts that write without spaces have no such edge.
        edged = rf"(?<![A-Za-z0-9])(?:{'|'.join(map(re.escape, long))})(?![A-Za-z0-9])"
        self._known = re.compile(edged, re.IGNORECASE) if long else None

    def _field_values(self, value: Json) -> Iterator[str]:
        if isinstance(value, dict):
            for key, item in value.items():
                if folded(key) in self._fields:
                    yield from (text for _, text in scalars(item))
                else:
                    yield from self._field_values(item)
        elif isinstance(value, list | tuple):
            for item in value:
                yield from self._field_values(item)
        elif isinstance(value, str) and self._fields and (inner := _embedded(value)):
            yield from self._field_values(inner)
        elif isinstance(value, str) and self._fields:  # JSON that was cut off, or that stands in prose
            yield from (text or number for key, text, number in _PAIR.findall(value) if folded(key) in self._fields)

    def _hashed(self, text: str) -> str:
        if TOKEN.fullmatch(text) or not text:
            return text
        return f"[redacted:{hmac.digest(self._salt, folded(text).encode(), 'sha256')[:6].hex().translate(_AS_LETTERS)}]"

    def _hidden(self, text: str) -> str:
        """Matches are all sought in the text as it was, so that one cannot break up another."""
        spans = [match.span() for match in self._known.finditer(text)] if self._known else []
        try:
            spans += [span for pattern in self._patterns for span in patterns.spans(pattern, text)]
        except TimeoutError:  # what cannot be searched cannot be shown
            return self._hashed(text)
        merged: list[list[int]] = []
        for start, end in sorted(spans):
            if merged and start < merged[-1][1]:
                merged[-1][1] = max(end, merged[-1][1])
            else:
                merged.append([start, end])
        done, parts = 0, []
        for start, end in merged:
            parts += [text[done:start], self._hashed(text[start:end])]
            done = end
        return "".join(parts) + text[done:]

    def text(self, text: str) -> str:
        parts = TOKEN.split(text)
        parts[::2] = map(self._hidden, parts[::2])
        return "".join(parts)

    def value(self, value: Json, whole: bool = False) -> Json:
        """`whole`: this is a named field's value, so every scalar in it goes."""
        if isinstance(value, dict):
            return {
                self.text(key): self.value(item, whole or folded(key) in self._fields) for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.value(item, whole) for item in value]
        if value is None or isinstance(value, bool):
            return value
        if whole:
            return self._hashed(as_text(value))
        if isinstance(value, str) and (inner := _embedded(value)):
            hidden = self.value(inner)
            return value if hidden == inner else dumps(hidden)
        text = self.text(as_text(value))
        return value if text == as_text(value) else text

    def _name(self, tool: str) -> str:
        """A customer called Grant must not rename `grant_access`."""
        return tool if _TOOL_NAME.fullmatch(tool) else self.text(tool)

    def record(self, record: T) -> T:
        """A vendor's own form of a reply is dropped: it can hold the same text, encrypted."""
        changes: dict[str, Json]
        match record:
            case User():
                changes = {"text": self.value(record.text), "approved": tuple(map(self.text, record.approved))}
            case Assistant():
                calls = tuple(Call(self._name(call.name), self.value(call.arguments), call.id) for call in record.calls)
                changes = {
                    "text": self.value(record.text),
                    "commentary": self.text(record.commentary),
                    "calls": calls,
                    "native": None,
                }
            case ToolResult():
                changes = {"content": self.value(record.content)}
            case End():
                changes = {
                    key: self.value(getattr(record, key)) for key in ("status", "answer", "output", "state", "error")
                }
            case Problem():
                changes = {
                    "text": self.text(record.text),
                    "cause": self.text(record.cause) if record.check == "status" else record.cause,
                }
            case _:
                changes = {"reason": self.text(record.reason)}
        return replace(record, **changes)


MakeRedactor: TypeAlias = Callable[[Json], Redactor]


def structured(steps: Sequence[Step]) -> Iterator[Json]:
    """The parts of a trace in which named fields can stand."""
    for step in steps:
        if isinstance(step, Assistant):
            yield step.text, [call.arguments for call in step.calls]
        elif isinstance(step, ToolResult):
            yield step.content
        else:
            yield step.state if isinstance(step, End) else step.text
