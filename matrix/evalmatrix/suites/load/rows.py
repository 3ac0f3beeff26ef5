"""Cases from a JSON Lines or CSV file, one a row."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from evalmatrix.base.files import MAX_FILE_BYTES, read_text, shown
from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.base.text import suggest
from evalmatrix.errors import InputError
from evalmatrix.suites.schema.cases import CaseFile
from evalmatrix.suites.schema.expectations import Expect
from evalmatrix.yamlfiles.reading import parse_json, parse_yaml, scalar

_CASE_KEYS = [field.alias or name for name, field in CaseFile.model_fields.items()]
_COLUMNS = sorted({*_CASE_KEYS, *Expect.model_fields})
_TEXT_COLUMNS = {("id",), ("user",), ("system",), ("description",), ("same_as",), ("expect", "answer_matches")}


def _column(heading: str, place: str) -> tuple[str, ...]:
    """`Answer includes`, `expect.answer_includes` and `expect.output.plan` as paths into a case."""
    parts = [part.strip() for part in heading.split(".")]
    for index in range(min(2 if parts[0].lower() == "expect" else 1, len(parts))):
        parts[index] = re.sub(r"[\s-]+", "_", parts[index].lower())
    if parts[0] in Expect.model_fields and parts[0] in _CASE_KEYS:
        raise InputError(
            f'{place}: the column "{heading}" is ambiguous; name it expect.{parts[0]}, or set it in defaults'
        )
    if parts[0] in Expect.model_fields:
        return ("expect", *parts)
    if parts[0] not in _CASE_KEYS:
        rule = "the first row must name the columns, and notes go under description"
        raise InputError(f'{place}: unknown column "{heading}" ({rule}); {suggest(parts[0], _COLUMNS)}')
    return tuple(parts)


def _cell(text: str, column: tuple[str, ...], place: str) -> Json:
    if column in _TEXT_COLUMNS:
        return text
    if text[0] not in "[{":
        # Read as one text, a list of things that must not appear would never be found.
        if column[-1] in ("answer_excludes", "secrets", "tags") and re.search(r"[,;\n]", text):
            raise InputError(f'{place}: {column[-1]} could be one text or several; write [a, b], or ["a, b"] for one')
        return scalar(text)
    try:
        value, problems = parse_yaml(text, place)
    except InputError:
        problems = ['it starts like a list or mapping but is not one; for text write ["..."]']
    if problems:
        raise InputError(f"{place}: column {'.'.join(column)}: {problems[0].rpartition(': ')[2]}")
    return value


def _case(columns: list[tuple[str, ...]], cells: list[str], place: str) -> JsonObject:
    case: JsonObject = {}
    for index, text in enumerate(cells):
        if not text:
            continue
        if index >= len(columns) or not columns[index]:
            raise InputError(f"{place}: cell {index + 1} has no column; put quotes round text that holds the separator")
        *parents, key = columns[index]
        target = case
        for parent in parents:
            target = target.setdefault(parent, {})
        target[key] = _cell(text, columns[index], place)
    return case


def _csv_rows(text: str, name: str) -> Iterator[tuple[JsonObject, str]]:
    text = re.sub(r"\A\"?sep=.\"?", "", text)  # a spreadsheet's hint, on a line of its own
    separator = max(",;\t", key=text.lstrip().partition("\n")[0].count)  # no column's name holds any of them
    csv.field_size_limit(MAX_FILE_BYTES)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    columns: list[tuple[str, ...]] = []
    line = 1
    try:
        for row in reader:
            place, line, cells = f"{name}:{line}", reader.line_num + 1, [cell.strip() for cell in row]
            if any(cells) and columns:
                yield _case(columns, cells, place), place
            elif any(cells):
                columns = [_column(heading, place) if heading else () for heading in cells]
                named = sorted(filter(None, columns))
                for column, other in zip(named, named[1:], strict=False):  # noqa: RUF007
                    if other[: len(column)] == column:
                        raise InputError(f"{place}: two columns set {'.'.join(column)}; remove one")
    except csv.Error as error:
        raise InputError(f"{name}:{line}: not valid CSV: {error}; write a quote inside a quoted cell twice") from None


def read_rows(path: Path) -> Iterator[tuple[Json, str]]:
    """Each case, with its `file:line`."""
    name, suffix = shown(path), path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        yield from _csv_rows(read_text(path), name)
    elif suffix in (".jsonl", ".ndjson"):
        for number, line in enumerate(read_text(path).split("\n"), 1):
            if line.strip():
                yield parse_json(line, name, number), f"{name}:{number}"
    else:
        raise InputError(f"{name}: cases_from takes a .csv or .jsonl file; save it as one of those")
