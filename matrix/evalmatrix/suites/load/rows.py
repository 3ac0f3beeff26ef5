"""Reads cases from a JSON Lines or CSV file, one per row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import TypeAlias

from evalmatrix.base.files import MAX_FILE_BYTES, read_text, shown
from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, fingerprint
from evalmatrix.base.text import suggest
from evalmatrix.errors import InputError
from evalmatrix.suites.schema.cases import CaseFile
from evalmatrix.suites.schema.expectations import Expect
from evalmatrix.yamlfiles.reading import parse_json, parse_yaml, scalar

Key: TypeAlias = tuple[str, ...]  # a path into a case
Columns: TypeAlias = Mapping[str, Key]  # by heading, as `_spelt` gives it

IGNORED: Key = ("",)
_NO_HEADING: Key = ()
_DESCRIPTION: Key = ("description",)
_REMARKS = ("remark", "remarks", "note", "notes", "comment", "comments")
_CASE_KEYS = [field.alias or name for name, field in CaseFile.model_fields.items()]
_KEYS = sorted({*_CASE_KEYS, *Expect.model_fields})
_TEXT_KEYS = ("id", "user", "user_goal", "system", "description", "same_as", "extends", "expect.answer_matches")
_ID_WORDS = 5


def _spelt(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.strip().casefold())


def _key(name: str, unknown: str) -> Key:
    """Turns a heading, such as `Answer includes` or `expect.output.plan`, into a path in a case.

    Raises `ValueError`, which begins with `unknown` if a case has no such key.
    """
    first, *rest = (part.strip() for part in name.split("."))
    first = _spelt(first)
    if first == "expect" and rest:
        rest[0] = _spelt(rest[0])
    if first in _REMARKS:
        return _DESCRIPTION
    if first in Expect.model_fields and first in _CASE_KEYS:
        raise ValueError(f'the column "{name}" is ambiguous; name it expect.{first}, or set it in defaults')
    if first in Expect.model_fields:
        return ("expect", first, *rest)
    if first not in _CASE_KEYS:
        raise ValueError(f"{unknown}; {suggest(first, _KEYS)}")
    return (first, *rest)


def read_columns(written: Mapping[str, str | None]) -> Columns:
    """A suite's `columns`. Raises `ValueError`."""
    columns = {}
    for heading, name in written.items():
        columns[_spelt(heading)] = IGNORED if name is None else _key(name, f'"{name}" is no key of a case')
    return columns


def _key_under(heading: str, columns: Columns, place: str) -> Key:
    if not heading:
        return _NO_HEADING
    if _spelt(heading) in columns:
        return columns[_spelt(heading)]
    remedy = f"in the suite, `columns: {{{heading}: KEY}}` maps one, and null for KEY ignores it"
    try:
        return _key(heading, f'unknown column "{heading}" (the first row must name the columns; {remedy})')
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None


def _header(headings: list[str], columns: Columns, place: str) -> list[Key]:
    keys = [_key_under(heading, columns, place) for heading in headings]
    single = sorted(key for key in keys if key not in (_NO_HEADING, IGNORED, _DESCRIPTION))
    for key, following in pairwise(single):
        if following[: len(key)] == key:
            raise InputError(f"{place}: two columns set {'.'.join(key)}; remove one")
    return keys


def _cell(text: str, key: Key, place: str) -> Json:
    name = ".".join(key)
    if name in _TEXT_KEYS:
        return text
    if text[0] not in "[{":
        # Read as one text, a list of things that must not appear would never be found.
        if key[-1] in ("answer_excludes", "secrets", "tags") and re.search(r"[,;\n]", text):
            raise InputError(f'{place}: {key[-1]} could be one text or several; write [a, b], or ["a, b"] for one')
        return scalar(text)
    try:
        value, problems = parse_yaml(text, place)
    except InputError:
        problems = ['it starts like a list or mapping but is not one; for text write ["..."]']
    if problems:
        raise InputError(f"{place}: column {name}: {problems[0].rpartition(': ')[2]}")
    return value


def _put(case: JsonObject, key: Key, value: Json) -> None:
    if key == _DESCRIPTION and "description" in case:
        value = f"{case['description']}\n{value}"
    *parents, last = key
    for parent in parents:
        case = case.setdefault(parent, {})
    case[last] = value


def _case(keys: list[Key], cells: list[str], place: str) -> JsonObject:
    case: JsonObject = {}
    for index, text in enumerate(cells):
        if not text:
            continue
        if index >= len(keys) or keys[index] == _NO_HEADING:
            raise InputError(f"{place}: cell {index + 1} has no column; put quotes round text that holds the separator")
        if keys[index] != IGNORED:
            _put(case, keys[index], _cell(text, keys[index], place))
    return case


def _separator(text: str) -> str:
    first_line = text.lstrip().partition("\n")[0]
    unquoted = re.sub(r'"[^"]*"', "", first_line)
    return max(",;\t", key=unquoted.count)


def _filled_rows(text: str, name: str) -> Iterator[tuple[list[str], str]]:
    """The cells of each row that has any, with its place."""
    text = re.sub(r"\A\"?sep=.\"?", "", text)  # a spreadsheet's hint, on a line of its own
    csv.field_size_limit(MAX_FILE_BYTES)
    reader = csv.reader(io.StringIO(text), delimiter=_separator(text), skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            place = f"{name}:{line}"
            line = reader.line_num + 1
            cells = list(map(str.strip, row))
            if any(cells):
                yield cells, place
    except csv.Error as error:
        raise InputError(f"{name}:{line}: not valid CSV: {error}; write a quote inside a quoted cell twice") from None


def _without_titles(rows: list[tuple[list[str], str]], columns: Columns) -> list[tuple[list[str], str]]:
    """Drops title rows: a lone cell above a row of known headings."""
    for number, (cells, place) in enumerate(rows):
        if sum(map(bool, cells)) > 1:
            with suppress(InputError):
                _header(cells, columns, place)
                return rows[number:]
            break
    return rows


def _csv_rows(text: str, name: str, columns: Columns) -> Iterator[tuple[Json, str]]:
    keys: list[Key] = []
    for cells, place in _without_titles(list(_filled_rows(text, name)), columns):
        if not keys:
            keys = _header(cells, columns, place)
            continue
        case = _case(keys, cells, place)
        if case.keys() - {"description"}:  # else the row is only a remark
            yield case, place


def _renamed(row: Json, columns: Columns) -> Json:
    if not isinstance(row, dict) or not columns:
        return row
    case = {name: value for name, value in row.items() if _spelt(name) not in columns}
    if not isinstance(case.get("expect", {}), dict):
        return row
    for name, value in row.items():
        key = columns.get(_spelt(name), IGNORED)
        if key != IGNORED:
            _put(case, key, value)
    return case


def _json_rows(text: str, name: str, columns: Columns) -> Iterator[tuple[Json, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield _renamed(parse_json(line, name, number), columns), f"{name}:{number}"


def _made_up_id(case: JsonObject, path: Path) -> str:
    """Derives an id from the user's words, so that sorting rows or editing an expectation keeps a case's baseline."""
    said = [case.get(key) for key in ("user", "turns", "user_goal")]
    words = re.findall(r"\w{1,20}", as_text(said[0] or "").lower())[:_ID_WORDS]
    return "-".join([_spelt(path.stem)[:60], *words, fingerprint(said)[:6]])


def read_rows(path: Path, columns: Columns) -> Iterator[tuple[Json, str]]:
    """Yields each case, with its `file:line`."""
    name = shown(path)
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        rows = _csv_rows(read_text(path), name, columns)
    elif suffix in (".jsonl", ".ndjson"):
        rows = _json_rows(read_text(path), name, columns)
    else:
        raise InputError(f"{name}: cases_from takes a .csv or .jsonl file; save it as one of those")
    used: Counter[str] = Counter()
    for case, place in rows:
        if isinstance(case, dict) and "id" not in case:
            case_id = _made_up_id(case, path)
            used[case_id] += 1
            case["id"] = case_id if used[case_id] == 1 else f"{case_id}-{used[case_id]}"
        yield case, place
