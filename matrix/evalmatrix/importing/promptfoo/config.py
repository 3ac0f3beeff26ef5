"""Reading a promptfoo config: the files that it names, its references and its variables."""

import csv
import glob
import io
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path

from evalmatrix.base.files import read_text, shown
from evalmatrix.base.jsonvalue import Json, JsonObject, dumps, leaves
from evalmatrix.errors import InputError
from evalmatrix.importing.promptfoo import assertions, templates
from evalmatrix.importing.values import items, mapping
from evalmatrix.yamlfiles.reading import Document, parse_json

FILE = "file://"
MOST_COMBINATIONS = 1000
_CODE = (".js", ".cjs", ".mjs", ".ts", ".cts", ".mts", ".py", ".rb", ".sh", ".bash")
_NOT_TEXT = (".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg", ".mp3", ".wav", ".mp4")
_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")
_YAML = (".yaml", ".yml")


def is_code(reference: str) -> bool:
    if reference.startswith(("exec:", "package:")):
        return True
    return Path(reference.removeprefix(FILE).partition(":")[0]).suffix in _CODE


def is_reference(value: Json) -> bool:
    """Whether a value stands for the content of a file, or for what code returns."""
    return isinstance(value, str) and value.startswith((FILE, "package:"))


def _with_plain_numbers(value: Json) -> Json:
    """Normalizes numbers as JavaScript does: 49.90 is 49.9, 2.0 is 2, and integer keys come first."""
    if isinstance(value, dict):
        numbered = sorted(filter(_INDEX.fullmatch, value), key=int)
        return {key: _with_plain_numbers(value[key]) for key in dict.fromkeys([*numbered, *value])}
    if isinstance(value, list):
        return list(map(_with_plain_numbers, value))
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 2**53 else float(value)
    return value


def _csv_test(row: dict[str, str]) -> JsonObject:
    test: JsonObject = {"vars": {}, "assert": [], "options": {}}
    for heading, cell in row.items():
        if heading is None or cell is None:
            continue
        column = heading.strip()
        if not column.startswith("__"):
            test["vars"][column] = cell
        elif not cell.strip() or column.startswith("__metadata"):
            continue
        elif column.startswith("__expected"):
            test["assert"].append(assertions.from_cell(cell.strip()))
        elif column in ("__prefix", "__suffix"):
            test["options"][column.removeprefix("__")] = cell
        else:
            test[column.removeprefix("__")] = cell
    return test


def csv_rows(text: str, name: str) -> list[dict[str, str]]:
    try:
        return list(csv.DictReader(io.StringIO(text)))
    except csv.Error as error:
        raise InputError(f"{name}: not valid CSV: {error}") from None


def _json_lines(text: str, name: str) -> Iterator[Json]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield parse_json(line, name, number)


def _beside(path: Path, test: Json) -> Json:
    """Resolves the files in a test's `vars`, relative to the file that holds the test."""
    if not isinstance(test, dict) or not isinstance(test.get("vars"), str | list):
        return test
    folder = glob.escape(str(path.resolve().parent))
    named = [
        str(Path(folder, each.removeprefix(FILE))) if isinstance(each, str) else each for each in items(test["vars"])
    ]
    return test | {"vars": named}


class Config:
    def __init__(self, path: Path) -> None:
        self.name = shown(path)
        self._folder = path.parent
        data = _with_plain_numbers(Document(path).data)
        if not isinstance(data, dict) or not data.keys() & {"tests", "scenarios"}:
            raise InputError(f"{self.name}: not a promptfoo config with `tests`; a log is JSON or JSON Lines")
        self.data: JsonObject = data

    def paths(self, reference: str) -> list[Path]:
        name = reference.removeprefix(FILE)
        found = sorted(glob.glob(name, root_dir=self._folder, recursive=True))  # noqa: PTH207 (it may be absolute)
        return [self._folder / each for each in found or [name]]

    def load(self, path: Path) -> Json:
        suffix = path.suffix.lower()
        if suffix in (*_YAML, ".json"):
            return _with_plain_numbers(Document(path).data)
        if suffix in (".xlsx", ".xls"):
            raise InputError(f"{shown(path)}: cannot be read; save the sheet as CSV, and name that file in the config")
        text = read_text(path)
        if suffix == ".jsonl":
            return _with_plain_numbers(list(_json_lines(text, shown(path))))
        if suffix == ".csv":
            return list(map(_csv_test, csv_rows(text, shown(path))))
        return text

    def resolved(self, value: Json) -> Json:
        """What a `file://` or a `$ref` stands for. Code, and a `$ref` that leads nowhere, stay as they are written."""
        if isinstance(value, dict) and isinstance(value.get("$ref"), str):
            file, _, pointer = value["$ref"].partition("#")
            target = self.load(self.paths(file)[0]) if file else self.data
            for key in filter(None, pointer.split("/")):
                target = mapping(target).get(key)
            beside = {key: item for key, item in value.items() if key != "$ref"}
            return target | beside if isinstance(target, dict) else target or value
        if isinstance(value, str) and value.startswith(FILE) and not is_code(value):
            return self.load(self.paths(value)[0])
        return value

    def listed(self, value: Json) -> Iterator[Json]:
        """Yields the items of a list. An item that names files is replaced by the items in them."""
        for item in items(value):
            if isinstance(item, str) and not is_code(item) and (item.startswith(FILE) or "://" not in item):
                for path in self.paths(item):
                    for each in items(self.load(path)):
                        yield _beside(path, each)
            else:
                yield from items(self.resolved(item))

    def _file_texts(self, reference: str) -> Iterator[str]:
        """The text of each file that a variable names."""
        if is_code(reference):
            raise ValueError("a variable comes from code")
        if reference.lower().endswith(_NOT_TEXT):
            raise ValueError("a variable is a file that is not text; write that case with `attachments`")
        for path in self.paths(reference):
            yield dumps(self.load(path)) if path.suffix in _YAML else read_text(path).strip()

    def _choices(self, written: Json, *, expand: bool) -> Iterator[Json]:
        """The values that one variable takes."""
        several = expand and isinstance(written, list) and written and isinstance(written[0], str)
        for value in written if several else [written]:
            if is_reference(value):
                yield from self._file_texts(value)
            elif isinstance(value, str):
                yield value.removesuffix("\n")
            elif any(is_reference(leaf) or leaf == "$ref" for leaf in leaves(value)):
                raise ValueError("a variable holds a file:// or a $ref inside a list or a mapping")
            else:
                yield value

    def variables(self, written: JsonObject, *, expand: bool) -> Iterator[JsonObject]:
        """Yields each combination of the variables. Raises `ValueError`.

        A variable takes one value for each file that it matches and, with `expand`, for each text in its list.
        """
        choices = {}
        for name, value in written.items():
            own = value if is_reference(value) else self.resolved(value)
            choices[name] = list(self._choices(own, expand=expand))
        if math.prod(map(len, choices.values())) > MOST_COMBINATIONS:
            raise ValueError(f"its variables make more than {MOST_COMBINATIONS:,} combinations")
        for values in itertools.product(*choices.values()):
            yield _filled_in(dict(zip(choices, values, strict=True)))


def _filled_in(variables: JsonObject) -> JsonObject:
    """Fills in variables that refer to other variables. Those others must not refer to any themselves."""
    names = [name for name, value in variables.items() if templates.is_filled_from(value, variables)]
    plain = {name: value for name, value in variables.items() if name not in names}
    try:
        return plain | {name: templates.rendered(variables[name], plain) for name in names}
    except ValueError as error:
        raise ValueError(f"in a variable, {error}") from None
