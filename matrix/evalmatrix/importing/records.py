"""The records in a log file, one at a time, so that a file of any length takes little memory."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from evalmatrix.base.files import shown
from evalmatrix.base.jsonvalue import MAX_DEPTH, Json, too_deep
from evalmatrix.errors import InputError

MAX_RECORD = 2**28  # characters
_CHUNK = 2**20
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".gz")
# A document that is one long list, bare or under the key that a tracing tool gives it.
_LIST_START = re.compile(r'(?:\{\s*"(data|resourceSpans|batches|observations|runs)"\s*:\s*)?\[')
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder(parse_constant=str, strict=False)


class LogRecord(NamedTuple):
    value: Json
    place: str  # file:line
    problem: str = ""  # why there is no value


def _record(value: Json, text: str, place: str) -> LogRecord:
    if too_deep(value):
        return LogRecord(None, place, f"it nests deeper than the limit of {MAX_DEPTH} levels")
    if "\\ud" in text or "\\uD" in text:  # a logger that cuts a text can leave half of a character
        value = _DECODER.decode(json.dumps(value, ensure_ascii=False).encode(errors="replace").decode())
    return LogRecord(value, place)


def _line(text: str, place: str) -> LogRecord:
    try:
        return _record(_DECODER.decode(text), text, place)
    except (ValueError, RecursionError):
        return LogRecord(None, place, "the line is not valid JSON")


def _lines(file: TextIO, name: str) -> Iterator[LogRecord]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD), ""), 1):
        if line.strip():
            yield _line(line, f"{name}:{number}")


def _is_json_lines(file: TextIO) -> bool:
    """Whether one of the first lines is a whole record, unindented. The very first may have been cut."""
    lines = [line for line in file.read(_CHUNK).split("\n") if line.strip()]
    file.seek(0)
    if len(lines) < 2 or lines[0].strip() in ("[", "{"):
        return False
    return any(line[0] in "[{" and not _line(line, "").problem for line in lines[:2])


class _Documents:
    """JSON documents, one after another. A long list is given item by item, each in its document's wrapping."""

    def __init__(self, file: TextIO, name: str) -> None:
        self._file = file
        self._name = name
        self._text = ""
        self._position = 0
        self._line = 1

    def __iter__(self) -> Iterator[LogRecord]:
        while self._peek():
            if len(self._text) - self._position < 100:
                self._read_more()
            start = _LIST_START.match(self._text, self._position)
            if start is None:
                yield self._value()
                continue
            self._advance(start.end())
            yield from self._items(start[1])
            if start[1]:
                yield from self._other_keys()

    def _items(self, key: str | None) -> Iterator[LogRecord]:
        while self._peek() != "]":
            item = self._value()
            yield item._replace(value={key: [item.value]}) if key else item
            if self._peek() == ",":
                self._advance(self._position + 1)
        self._advance(self._position + 1)

    def _other_keys(self) -> Iterator[LogRecord]:
        """What follows the list is a page's counts, or OTLP's log records."""
        if self._peek() == ",":
            self._position += 1
        self._text = "{" + self._text[self._position :]
        self._position = 0
        rest = self._value()
        if rest.problem or "resourceLogs" in rest.value:
            yield rest

    def _read_more(self) -> bool:
        unread = self._text[self._position :]
        if len(unread) > MAX_RECORD:
            raise InputError(
                f"{self._name}:{self._line}: one record is over the limit of {MAX_RECORD // 2**20} MiB; "
                "export it as JSON Lines, or in smaller parts"
            )
        more = self._file.read(max(_CHUNK, len(unread)))
        if more:
            self._text = unread + more
            self._position = 0
        return bool(more)

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _peek(self) -> str:
        """The next character that is not a space; empty at the end of the file."""
        while True:
            space = _SPACE.match(self._text, self._position)
            assert space
            self._advance(space.end())
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def _value(self) -> LogRecord:
        place = f"{self._name}:{self._line}"
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                cut_off = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 20
                if cut_off and self._read_more():
                    continue
                line = self._line + self._text.count("\n", self._position, error.pos)
                hint = "the file seems to be cut off" if cut_off else "a log is JSON or JSON Lines"
                raise InputError(f"{self._name}:{line}: not valid JSON: {error.msg}; {hint}") from None
            except (ValueError, RecursionError):
                raise InputError(f"{place}: nests too deeply, or holds a number that is too long") from None
            record = _record(value, self._text[self._position : end], place)
            self._advance(end)
            return record


def _rows(file: TextIO, name: str) -> Iterator[LogRecord]:
    csv.field_size_limit(MAX_RECORD)
    reader = csv.DictReader(file)
    if not {"input", "inputs", "messages"} & set(reader.fieldnames or ()):
        raise InputError(f"{name}: not an export of traces; for a spreadsheet of cases, name it in `cases_from`")
    for row in reader:
        yield LogRecord({key: cell for key, cell in row.items() if key and cell}, f"{name}:{reader.line_num}")


def _read(path: Path) -> Iterator[LogRecord]:
    name = shown(path)
    suffixes = [suffix.lower() for suffix in path.suffixes]
    binary = gzip.open(path) if suffixes[-1:] == [".gz"] else path.open("rb")  # noqa: SIM115
    with io.TextIOWrapper(binary, encoding="utf-8-sig") as file:
        if not file.seekable():
            yield from _Documents(file, name)
        elif ".csv" in suffixes:
            yield from _rows(file, name)
        elif _is_json_lines(file):
            yield from _lines(file, name)
        else:
            yield from _Documents(file, name)


def read_records(path: Path) -> Iterator[LogRecord]:
    """Raises `InputError` if the file as a whole cannot be read."""
    try:
        yield from _read(path)
    except UnicodeDecodeError:
        raise InputError(f"{shown(path)}: not UTF-8 text; save the file as UTF-8") from None
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"{shown(path)}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def log_files(path: Path) -> list[Path]:
    """The file itself, or the logs in a folder."""
    if not path.is_dir():
        return [path]
    found = sorted(each for each in path.rglob("[!.]*") if each.suffix.lower() in _SUFFIXES and each.is_file())
    if not found:
        raise InputError(f"{shown(path)}: holds no .json, .jsonl or .csv file")
    return found
