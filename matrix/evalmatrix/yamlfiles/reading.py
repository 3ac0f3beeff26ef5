"""Reading users' YAML and JSON files, with values kept as typed and a position for every problem."""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import yaml

from evalmatrix.base.files import MAX_FILE_BYTES, read_text, shown
from evalmatrix.base.jsonvalue import MAX_DEPTH, Json, JsonObject, SpelledNumber, too_deep
from evalmatrix.errors import InputError

MAX_ALIASED_VALUES = 2_000_000
MAX_ALIASED_CHARACTERS = 4 * MAX_FILE_BYTES

Location: TypeAlias = tuple[str | int, ...]
Marks: TypeAlias = dict[Location, tuple[int, int]]

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_DECIMAL = re.compile(r"-?(?:(?:0|[1-9][0-9]*)?\.[0-9]+(?:[eE][-+]?[0-9]+)?|(?:0|[1-9][0-9]*)[eE][-+]?[0-9]+)")
_MERGE = "<<"
_CAUSES = (
    (r'"[^"\n]*\\[dswDSW.(\[$+*?]', "in YAML put a regular expression in single quotes; in JSON double each backslash"),
    (r"^```", "remove the Markdown fence"),
    (r"^[^\"]*\xa0", "replace the non-breaking space with a plain one"),
    (r"^ *\t+[\w-]", "indent with spaces, not tabs"),
)
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels; flatten it"
_QUOTED_VALUE = re.compile(r"""[^:]*:\s*(?:&\S+\s+)?["'*]""")
_CUT_BY_HASH = re.compile(r" #[0-9A-Z][^\s]*[0-9]| #[0-9]")  # `order #123`: YAML would drop the rest as a comment


def scalar(text: str) -> Json:
    """Parses an unquoted value as null, a boolean or a decimal number. `NO`, `12:30`, `01234` and dates stay text."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
        return SpelledNumber(text)
    return text


@dataclass(slots=True)
class _Open:
    """A list or mapping that is still being parsed."""

    value: Any
    anchor: str | None
    size_before: tuple[int, int]
    key: str | None = None
    merged: list[JsonObject] = field(default_factory=list)

    @property
    def next_place(self) -> str | int:
        """The key or the index of the value that comes next."""
        return len(self.value) if self.key is None else self.key


class _Builder:
    """Builds values from parser events without recursion, so that size and depth limits apply as it reads."""

    def __init__(self, text: str, name: str, marks: Marks | None) -> None:
        self.hashes = {match.start() for match in _CUT_BY_HASH.finditer(text)}
        self.name = name
        self.marks = marks
        self.problems: list[str] = []
        self.documents: list[Json] = []
        self.stack = [_Open(self.documents, None, (0, 0))]
        self.anchors: dict[str, tuple[Json, int, int]] = {}
        self.values = self.characters = self.aliased = 0

    def at(self, event: yaml.Event, message: str) -> str:
        mark: Any = event.start_mark
        return f"{self.name}:{mark.line + 1}:{mark.column + 1}: {message}"

    def feed(self, event: Any) -> None:
        kind, top = type(event), self.stack[-1]
        if kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            self.close()
        elif not isinstance(event, yaml.NodeEvent):
            return
        elif top.key is None and type(top.value) is dict:
            self.key(event, top)
        else:
            if self.marks is not None and top.key is None:
                self.mark(event)
            self.value(event)

    def key(self, event: Any, top: _Open) -> None:
        if type(event) is not yaml.ScalarEvent:
            raise InputError(self.at(event, "a key must be text; put quotes round a value that starts with { or ["))
        if event.value in top.value:
            self.problems.append(self.at(event, f'duplicate key "{event.value}"; remove one of the two'))
        top.key = event.value
        self.characters += len(event.value)
        if self.marks is not None:
            self.mark(event)

    def mark(self, event: Any) -> None:
        assert self.marks is not None
        location = tuple(each.next_place for each in self.stack[1:])
        self.marks[location] = (event.start_mark.line + 1, event.start_mark.column + 1)

    def value(self, event: Any) -> None:
        kind = type(event)
        if kind is yaml.AliasEvent:
            self.alias(event)
            return
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self.problems.append(self.at(event, "tags are not supported; put quotes round a value that starts with !"))
        self.values += 1
        if kind is yaml.ScalarEvent:
            self.scalar(event)
        elif kind is yaml.MappingStartEvent:
            self.open(event, {})
        else:
            self.open(event, [])

    def scalar(self, event: Any) -> None:
        value = event.value
        self.characters += len(value)
        unquoted = event.implicit[0]
        if unquoted:
            value = scalar(value)
        if unquoted and self.hashes and event.end_mark.index in self.hashes:
            self.problems.append(self.at(event, '" #" starts a comment and cuts this value short; put it in quotes'))
        if event.anchor:
            self.anchors[event.anchor] = (value, 1, len(event.value))
        self.add(value)

    def open(self, event: Any, empty: Json) -> None:
        if len(self.stack) > MAX_DEPTH:
            raise InputError(self.at(event, _TOO_DEEP))
        self.stack.append(_Open(empty, event.anchor, (self.values - 1, self.characters)))

    def alias(self, event: Any) -> None:
        if event.anchor not in self.anchors:
            hint = "define it first with &, or put quotes round a value that starts with *"
            raise InputError(self.at(event, f'unknown anchor "{event.anchor}"; {hint}'))
        value, values, characters = self.anchors[event.anchor]
        self.values += values
        self.aliased += values
        self.characters += characters
        if self.aliased > MAX_ALIASED_VALUES or self.characters > MAX_ALIASED_CHARACTERS:
            limit = f"{MAX_ALIASED_VALUES:,} values or {MAX_ALIASED_CHARACTERS // 2**20} MiB"
            raise InputError(self.at(event, f"aliases expand past the limit of {limit}; share with `include` instead"))
        self.add(value)

    def close(self) -> None:
        done = self.stack.pop()
        for shared in done.merged:
            for key, value in shared.items():
                done.value.setdefault(key, value)
        if done.anchor:
            values, characters = done.size_before
            self.anchors[done.anchor] = (done.value, self.values - values, self.characters - characters)
        self.add(done.value)

    def add(self, value: Json) -> None:
        top = self.stack[-1]
        if top.key is None:
            top.value.append(value)
        elif top.key == _MERGE and type(value) is dict:
            top.merged.append(value)
        elif top.key == _MERGE and type(value) is list and all(type(item) is dict for item in value):
            top.merged += value
        else:
            top.value[top.key] = value
        top.key = None


def _hint(text: str, line: int, otherwise: str) -> str:
    """The likely cause of a syntax error, from its line (counted from 0) and the one before."""
    near = "\n".join(text.split("\n")[max(0, line - 1) : line + 1])
    for sign, hint in _CAUSES:
        if re.search(sign, near, re.MULTILINE):
            return hint
    return otherwise


def parse_yaml(text: str, name: str, marks: Marks | None = None) -> tuple[Json, list[str]]:
    """Returns the parsed value, and the problems that did not stop the parser."""
    builder = _Builder(text, name, marks)
    try:
        for event in yaml.parse(text, Loader=yaml.CSafeLoader):
            builder.feed(event)
    except yaml.MarkedYAMLError as error:
        mark: Any = error.problem_mark
        if "nesting depth" in str(error.problem):  # the scanner looks ahead, and can meet its own limit first
            raise InputError(f"{name}:{mark.line + 1}: {_TOO_DEEP}") from None
        hint = _hint(text, mark.line, 'check the indentation, and quote text that holds ": " or " #"')
        raise InputError(f"{name}:{mark.line + 1}:{mark.column + 1}: not valid YAML: {error.problem}; {hint}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise InputError(f"{name}:{line}: {error.reason}; remove them, and save the file as UTF-8") from None
    documents = [document for document in builder.documents if document is not None]
    if not documents:
        return None, builder.problems
    if len(documents) > 1:
        raise InputError(f'{name}: holds {len(documents)} YAML documents; remove the "---" between them')
    if builder.aliased and too_deep(documents[0]):
        raise InputError(f"{name}: aliases nest deeper than the limit of {MAX_DEPTH} levels; flatten them")
    return documents[0], builder.problems


def _repeated_key(pairs: list[tuple[str, Json]]) -> str:
    return Counter(key for key, _ in pairs).most_common(1)[0][0]


def parse_json(text: str, name: str, first_line: int = 1) -> Json:
    def mapping(pairs: list[tuple[str, Json]]) -> JsonObject:
        value = dict(pairs)
        if len(value) < len(pairs):
            key = _repeated_key(pairs)
            offset = max(text.rfind(json.dumps(key)), 0)
            line = first_line + text.count("\n", 0, offset)
            raise InputError(f'{name}:{line}: duplicate key "{key}"; remove one of the two')
        return value

    try:
        value = json.loads(text, object_pairs_hook=mapping, parse_float=scalar, parse_int=scalar, parse_constant=str)
        if too_deep(value):
            raise RecursionError
        if "\\ud" in text or "\\uD" in text:
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        usual = "JSON takes double quotes, no comment, and no comma before ] or }" if text.strip() else "it is empty"
        place = f"{name}:{first_line + error.lineno - 1}:{error.colno}"
        hint = _hint(text, error.lineno - 1, usual)
        raise InputError(f"{place}: not valid JSON: {error.msg}; {hint}") from None
    except RecursionError:
        raise InputError(f"{name}:{first_line}: {_TOO_DEEP}") from None
    except UnicodeEncodeError:
        raise InputError(
            f"{name}:{first_line}: holds half of a \\ud800-\\udfff pair, which is not text; remove it"
        ) from None
    return value


class Document:
    """A file's parsed value, with the line and column of each part."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = shown(path)
        self._text = read_text(path)
        self.data: Json
        self.problems: list[str] = []  # such as duplicate keys; `validation.validate` reports them with the rest
        if path.suffix.lower() == ".json":
            self.data = parse_json(self._text, self.name)
        else:
            self.data, self.problems = parse_yaml(self._text, self.name)

    @cached_property
    def _marks(self) -> Marks:
        """Positions cost time and memory, so the file is read again for them when the first one is needed."""
        marks: Marks = {}
        try:
            parse_yaml(self._text, self.name, marks)
        except InputError:  # the rare JSON that is not YAML: later parts get the position of their parent
            return marks
        return marks

    @cached_property
    def _lines(self) -> list[str]:
        return self._text.split("\n")

    def is_quoted(self, location: Location) -> bool:
        """Whether the value at `location` is in quotes. Also true for an alias, or if its position is unknown."""
        if location not in self._marks:
            return True
        line, column = self._marks[location]
        from_key = "\n".join(self._lines[line - 1 : line + 1])[column - 1 :]
        return _QUOTED_VALUE.match(from_key) is not None

    def where(self, location: Sequence[str | int] = ()) -> str:
        """`file:line:column` of the part at `location`, or of the nearest part around it."""
        for length in range(len(location), -1, -1):
            if mark := self._marks.get(tuple(location[:length])):
                return f"{self.name}:{mark[0]}:{mark[1]}"
        return f"{self.name}:1"
