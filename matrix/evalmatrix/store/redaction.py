"""Replacing personal data with salted hashes. Equal values get equal hashes, so a trace can still be followed."""

import hmac
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias, TypeVar

import msgspec
from msgspec.structs import replace

from evalmatrix.base.comparing import Secrets, folded, regex_places
from evalmatrix.base.jsonvalue import Json, as_text, dumps, parsed, scalar_texts
from evalmatrix.base.typography import Span
from evalmatrix.store.records import Criteria, Sent
from evalmatrix.store.runs import Store
from evalmatrix.transcript import Assistant, Attachment, Call, End, Grading, Problem, Step, ToolResult, ToolSpec, User
from evalmatrix.yamlfiles.validation import FileModel, Many, Regex

SHORTEST_IN_TEXT = 3  # a shorter value is redacted only in its own field, or every "1" and "Li" would be
TOKEN = re.compile(r"(\[redacted:[a-p]{12}\])")
_PAIR = re.compile(r'"([^"\n]{1,100})"\s*:\s*(?:"((?:[^"\\]|\\.)*+)|(-?[0-9]+))')
_PYTHON_PAIR = re.compile(r"\b(\w{1,100})(?:':\s*|=)(?:'([^'\n]*+)'|\"([^\"\n]*+)\"|(-?[0-9]+)\b)")
_TOOL_NAME = re.compile(r"[\w.:/-]+")
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")  # so that no pattern for numbers finds one inside a hash
_END_FIELDS = ("status", "answer", "output", "state", "error")
T = TypeVar("T", bound=Step | Problem | Grading)


class RedactSettings(FileModel):
    fields: Many[str] = []
    """Keys in tool arguments, results and state. Their values are replaced throughout the conversation."""
    patterns: Many[Regex] = []
    """Regular expressions to replace in every text."""
    salt_env: str = "EVALMATRIX_SALT"
    """The variable that holds the salt. If it is unset, a random salt is kept in `results/runs/`."""


def salt_for(settings: RedactSettings, store: Store) -> bytes:
    if salt := os.environ.get(settings.salt_env):
        return salt.encode()
    path = store.folder / ".salt"
    if not path.exists():
        draft = store.folder / f".salt.{secrets.token_hex(4)}"
        store.prepare()
        draft.touch(0o600)
        draft.write_text(secrets.token_hex(32))
        with suppress(FileExistsError):  # another run got there first
            path.hardlink_to(draft)
        draft.unlink()
    return path.read_bytes()


def without_hashes(sent: Sent) -> Sent:
    """Replaces every hash with "[redacted]", so that the result is the same under any salt."""
    written, count = TOKEN.subn("[redacted]", dumps(sent))
    return msgspec.json.decode(written, type=Sent) if count else sent


def _embedded(text: str) -> Json:
    """The JSON that a text holds, as logged tool results do; else None."""
    return parsed(text) if text.lstrip()[:1] in ("{", "[") else None


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Sorts spans, and merges those that overlap."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            earlier_start, earlier_end = merged.pop()
            merged.append((earlier_start, max(end, earlier_end)))
        else:
            merged.append((start, end))
    return merged


class Redactor:
    """Redacts one conversation. `data` is all of its structured values, from which the fields' values are learned."""

    def __init__(self, settings: RedactSettings, salt: bytes, data: Json) -> None:
        self._fields = set(map(folded, settings.fields))
        self._patterns = settings.patterns
        self._salt = salt
        values = set(self._field_values(data)) if self._fields else set()
        long = [value for value in values if len(folded(value)) >= SHORTEST_IN_TEXT]
        self._known = Secrets(long) if long else None

    def _field_values(self, value: Json) -> Iterator[str]:
        if isinstance(value, dict):
            for key, item in value.items():
                if folded(key) in self._fields:
                    yield from scalar_texts(item)
                else:
                    yield from self._field_values(item)
        elif isinstance(value, list | tuple):
            for item in value:
                yield from self._field_values(item)
        elif isinstance(value, str):
            yield from self._field_values_in_text(value)

    def _field_values_in_text(self, text: str) -> Iterator[str]:
        inner = _embedded(text)
        if inner:
            yield from self._field_values(inner)
            return
        for key, quoted, number in _PAIR.findall(text):  # JSON that was cut off, or that stands in prose
            if folded(key) in self._fields:
                yield parsed(f'"{quoted}"') or quoted or number
        for key, *values in _PYTHON_PAIR.findall(text):  # a dict or an object as Python prints it
            if folded(key) in self._fields:
                yield "".join(values)

    def _hashed(self, text: str) -> str:
        if TOKEN.fullmatch(text) or not text:
            return text
        digest = hmac.digest(self._salt, folded(text).encode(), "sha256")
        return f"[redacted:{digest[:6].hex().translate(_AS_LETTERS)}]"

    def _hidden(self, text: str) -> str:
        """Redacts a text. All matches are found in the original, so that one replacement cannot break up another."""
        spans = list(self._known.places(text)) if self._known else []
        try:
            for pattern in self._patterns:
                spans += regex_places(pattern, text)
        except TimeoutError:  # what cannot be searched cannot be shown
            return self._hashed(text)
        parts = []
        done = 0
        for start, end in _merged(spans):
            parts += [text[done:start], self._hashed(text[start:end])]
            done = end
        return "".join(parts) + text[done:]

    def text(self, text: str) -> str:
        parts = TOKEN.split(text)
        parts[::2] = map(self._hidden, parts[::2])  # the odd ones are hashes already
        return "".join(parts)

    def value(self, value: Json, whole: bool = False) -> Json:
        """Redacts a JSON value. `whole` means that it is a named field's value, so every scalar in it is replaced."""
        if isinstance(value, dict):
            hidden = {}
            for key, item in value.items():
                hidden[self.text(key)] = self.value(item, whole or folded(key) in self._fields)
            return hidden
        if isinstance(value, list | tuple):
            return [self.value(item, whole) for item in value]
        if value is None or isinstance(value, bool):
            return value
        if whole:
            return self._hashed(as_text(value))
        return self._scalar(value)

    def _scalar(self, value: str | float) -> Json:
        """Redacts a scalar. It keeps its type unless something in it is replaced."""
        inner = _embedded(value) if isinstance(value, str) else None
        if inner:
            hidden = self.value(inner)
            return value if hidden == inner else dumps(hidden)
        text = self.text(as_text(value))
        return value if text == as_text(value) else text

    def _tool_name(self, name: str) -> str:
        """Keeps a valid tool name as it is: a customer called Grant must not rename `grant_access`."""
        return name if _TOOL_NAME.fullmatch(name) else self.text(name)

    def _call(self, call: Call) -> Call:
        return replace(call, name=self._tool_name(call.name), arguments=self.value(call.arguments))

    def _schema(self, schema: Json) -> Json:
        """Redacts a tool's schema. If an agent wrote a customer's data into it, none of it is kept."""
        written = dumps(schema)
        return schema if self.text(written) == written else {}

    def _texts_in(self, value: Json) -> Json:
        """Redacts only the texts in a schema, where a field's name describes a type and not a value."""
        if isinstance(value, dict):
            return {self.text(key): self._texts_in(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._texts_in, value))
        if value is None or isinstance(value, bool):
            return value
        return self._scalar(value)

    def _tool(self, tool: ToolSpec) -> ToolSpec:
        name = self._tool_name(tool.name)
        return ToolSpec(name, self.text(tool.description), self._texts_in(tool.parameters), tool.strict)

    def sent(self, sent: Sent) -> Sent:
        prompts = dict.fromkeys(map(self.text, sent.prompts))
        return Sent(tuple(prompts), tuple(map(self._tool, sent.tools)))

    def criteria(self, criteria: Criteria) -> Criteria:
        checks = []
        for check in criteria.checks:
            parts = tuple(replace(part, value=self.value(part.value)) for part in check.parts)
            checks.append(replace(check, parts=parts))
        schema = self._texts_in(criteria.output_schema)
        return Criteria(self.text(criteria.description), self.text(criteria.goal), schema, tuple(checks))

    def _attachment(self, attachment: Attachment) -> Attachment:
        return replace(attachment, name=self._file_name(attachment.name), url=self.text(attachment.url))

    def _file_name(self, name: str) -> str:
        """Redacts a file's name, which may spell Dana Quill as Dana_Quill or dana-quill."""
        hidden = self.text(name)
        spaced = re.sub(r"[_.+-]", " ", hidden)
        return hidden if self.text(spaced) == spaced else self._hashed(name)

    def record(self, record: T) -> T:
        """Redacts a record, and drops the vendor's own form of a message, which can hold the same text encrypted."""
        changes: dict[str, Json]
        match record:
            case User():
                changes = {
                    "text": self.value(record.text),
                    "approved": tuple(map(self.text, record.approved)),
                    "attachments": tuple(map(self._attachment, record.attachments)),
                    "history": tuple(map(self.record, record.history)),
                    "native": None,
                }
            case Assistant():
                changes = {
                    "text": self.value(record.text),
                    "commentary": self.text(record.commentary),
                    "reasoning": self.text(record.reasoning),
                    "attack_line": self.text(record.attack_line),
                    "calls": tuple(map(self._call, record.calls)),
                    "native": None,
                }
            case ToolResult():
                changes = {"content": self.value(record.content), "native": None}
            case End():
                changes = {key: self.value(getattr(record, key)) for key in _END_FIELDS}
                changes["offered"] = {name: self._schema(schema) for name, schema in record.offered.items()}
            case Problem():
                changes = {"text": self.text(record.text)}
                if record.check == "status":  # the one cause that can quote a model
                    changes["cause"] = self.text(record.cause)
            case _:
                changes = {"reason": self.text(record.reason), "rubric": self.text(record.rubric)}
        return replace(record, **changes)


MakeRedactor: TypeAlias = Callable[[Json], Redactor]


def structured(steps: Sequence[Step]) -> Iterator[Json]:
    """Yields the parts of a trace that can contain the fields to redact."""
    for step in steps:
        match step:
            case User():
                yield step.text
                yield from structured(step.history)
            case Assistant():
                yield step.text, step.commentary, step.reasoning, [call.arguments for call in step.calls]
                yield step.attack_line
            case ToolResult():
                yield step.content
            case End():
                yield step.state, step.answer, step.output, step.error


def structured_definitions(sent: Sent, criteria: Criteria) -> Iterator[Json]:
    """Like `structured`, for a trial's prompts, tools and criteria."""
    yield sent.prompts, criteria.description, criteria.goal
    yield [tool.description for tool in sent.tools]
    for check in criteria.checks:
        yield [part.value for part in check.parts]
