"""The records in a log file, one at a time, so that a file of any length takes little memory."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import json_stream  # type: ignore[import-untyped]
from json_stream.base import StreamingJSONList, StreamingJSONObject  # type: ignore[import-untyped]

from evalmatrix.base.files import shown
from evalmatrix.base.jsonvalue import MAX_DEPTH, Json, encode, too_deep
from evalmatrix.base.text import clip
from evalmatrix.errors import InputError

MAX_RECORD = 2**28  # characters
_CHUNK = 2**20
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".gz")
_LIST_KEYS = ("data", "resourceSpans", "batches", "observations", "runs")  # under which tracing tools put a long list
_LONGEST_ESCAPE = len(r"\ud83d\ude00")
_ESCAPE = re.compile(r"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(?P<half>\\ud[89a-f][0-9a-f]{2})")
_DECODER = json.JSONDecoder(parse_constant=str, strict=False)


class LogRecord(NamedTuple):
    value: Json
    place: str  # the file, and the line or the number of the record
    problem: str = ""  # why there is no value


def _without_half_characters(text: str) -> str:
    """Replaces half of a surrogate pair, which a logger may leave when it truncates text, with a question mark."""
    if "\\ud" not in text and "\\uD" not in text:
        return text
    return _ESCAPE.sub(lambda escape: "?" if escape["half"] else escape[0], text)


def _record(value: Json, place: str) -> LogRecord:
    if too_deep(value):
        return LogRecord(None, place, f"it nests deeper than the limit of {MAX_DEPTH} levels")
    try:
        encode(value)
    except ValueError:
        return LogRecord(None, place, "it holds a number that is too long")
    return LogRecord(value, place)


def _with_nan_as_text(record: LogRecord) -> LogRecord:
    """Converts NaN and Infinity, which Python's loggers write, to text."""
    return record._replace(value=_DECODER.decode(json.dumps(record.value)))


def _line(text: str, place: str) -> LogRecord:
    try:
        return _record(_DECODER.decode(_without_half_characters(text)), place)
    except (ValueError, RecursionError):
        return LogRecord(None, place, "the line is not valid JSON")


def _lines(file: TextIO, name: str) -> Iterator[LogRecord]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD), ""), 1):
        if line.strip():
            yield _line(line, f"{name}:{number}")


def _is_json_lines(file: TextIO) -> bool:
    """Whether either of the first two lines is a whole, unindented record. The first may have been cut."""
    lines = [line for line in file.read(_CHUNK).split("\n") if line.strip()]
    file.seek(0)
    if len(lines) < 2 or lines[0].strip() in ("[", "{"):
        return False
    return any(line[0] in "[{" and not _line(line, "").problem for line in lines[:2])


def _parts(document: Any) -> Iterator[Json]:
    """Yields a document in parts, so that a long list need not fit in memory.

    A top-level list gives its items. A list under a first key in `_LIST_KEYS` gives `{key: [item]}` for each item. Any
    other document is yielded whole.
    """
    if isinstance(document, StreamingJSONList):
        yield from map(json_stream.to_standard_types, document)
        return
    if not isinstance(document, StreamingJSONObject):
        yield document
        return
    rest = {}
    is_list = False
    for position, (key, value) in enumerate(document.items()):
        if position == 0 and key in _LIST_KEYS and isinstance(value, StreamingJSONList):
            is_list = True
            yield from ({key: [item]} for item in _parts(value))
        else:
            rest[key] = json_stream.to_standard_types(value)
    if not is_list or "resourceLogs" in rest:  # else only a page's counts follow the list
        yield rest


class _Documents:
    """JSON documents, one after another."""

    def __init__(self, file: TextIO, name: str) -> None:
        self._file = file
        self._name = name
        self._number = 1  # of the record that is being read
        self._size = 0  # of what has been read of it
        self._failure: Exception | None = None  # json_stream passes on only the text of what reading raises

    @property
    def _place(self) -> str:
        return f"{self._name}, record {self._number}"

    def _read(self) -> str:
        try:
            if self._size > MAX_RECORD:
                limit = f"the limit of {MAX_RECORD // 2**20} MiB"
                raise InputError(f"{self._place}: is over {limit}; export it as JSON Lines, or in smaller parts")
            self._size += _CHUNK
            return self._file.read(_CHUNK)
        except Exception as error:
            self._failure = error
            raise

    def _chunks(self) -> Iterator[bytes]:
        """Yields the file in chunks, none of which ends inside an escape."""
        pieces = []
        for text in iter(self._read, ""):
            pieces.append(text)
            if "\\" not in text[-_LONGEST_ESCAPE:]:
                yield _without_half_characters("".join(pieces)).encode()
                pieces = []
        yield _without_half_characters("".join(pieces)).encode()

    def __iter__(self) -> Iterator[LogRecord]:
        try:
            for document in json_stream.load_many(self._chunks()):
                for value in _parts(document):
                    yield _with_nan_as_text(_record(value, self._place))
                    self._number += 1
                    self._size = 0
        except (ValueError, OSError, RecursionError) as error:
            problem = f"{self._place}: not valid JSON: {clip(str(error))}; a log is whole JSON, or JSON Lines"
            raise self._failure or InputError(problem) from None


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
    """Yields a file's records. Raises `InputError` if the file as a whole cannot be read."""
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
