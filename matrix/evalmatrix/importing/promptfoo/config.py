"""Reading a promptfoo config: the files that it names, its references and its templates."""

import csv
import glob
import io
import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from evalmatrix.base.files import read_text, shown
from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, dumps
from evalmatrix.errors import InputError
from evalmatrix.importing.promptfoo import assertions
from evalmatrix.importing.values import items, mapping
from evalmatrix.yamlfiles.reading import Document, parse_json

FILE = "file://"
MOST_COMBINATIONS = 1000
_CODE = (".js", ".cjs", ".mjs", ".ts", ".py", ".rb")
_NOT_TEXT = (".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp", ".mp3", ".wav", ".mp4")


class _Unset(jinja2.Undefined):
    """A variable that a test does not set. A template may ask whether it is set, but not print it."""

    __str__ = jinja2.StrictUndefined.__str__


def is_code(reference: str) -> bool:
    return reference.startswith("exec:") or Path(reference.removeprefix(FILE).partition(":")[0]).suffix in _CODE


def _csv_test(row: dict[str, str]) -> JsonObject:
    test: JsonObject = {"vars": {}, "assert": [], "options": {}}
    for column, cell in row.items():
        if column is None or cell is None:
            continue
        if column.startswith("__expected") and cell.strip():
            test["assert"].append(assertions.from_cell(cell.strip()))
        elif column == "__description":
            test["description"] = cell
        elif column in ("__prefix", "__suffix"):
            test["options"][column.removeprefix("__")] = cell
        elif not column.startswith("__"):
            test["vars"][column.strip()] = cell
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


class Config:
    def __init__(self, path: Path) -> None:
        self.name = shown(path)
        self._folder = path.parent
        data = Document(path).data
        if not isinstance(data, dict) or not data.keys() & {"tests", "scenarios"}:
            raise InputError(f"{self.name}: not a promptfoo config with `tests`; a log is JSON or JSON Lines")
        self.data: JsonObject = data
        self._templates = SandboxedEnvironment(undefined=_Unset, finalize=self._printed)
        self._templates.filters["dump"] = dumps

    @staticmethod
    def _printed(value: Json) -> Json:
        return value if isinstance(value, jinja2.Undefined) else as_text(value)

    def _paths(self, reference: str) -> list[Path]:
        name = reference.removeprefix(FILE)
        found = sorted(glob.glob(name, root_dir=self._folder, recursive=True))  # noqa: PTH207 (it may be absolute)
        return [self._folder / each for each in found or [name]]

    def _load(self, path: Path) -> Json:
        suffix = path.suffix.lower()
        if suffix in (".yaml", ".yml", ".json"):
            return Document(path).data
        if suffix in (".xlsx", ".xls"):
            raise InputError(f"{shown(path)}: cannot be read; save the sheet as CSV, and name that file in the config")
        text = read_text(path)
        if suffix == ".jsonl":
            return list(_json_lines(text, shown(path)))
        if suffix == ".csv":
            return list(map(_csv_test, csv_rows(text, shown(path))))
        return text.strip()

    def text_of(self, reference: str) -> str:
        return read_text(self._paths(reference)[0]).strip()

    def resolved(self, value: Json) -> Json:
        """What a `file://` or a `$ref` stands for. Code is never run, and stays as it is written."""
        if isinstance(value, dict) and isinstance(value.get("$ref"), str):
            file, _, pointer = value["$ref"].partition("#")
            value = self._load(self._paths(file)[0]) if file else self.data
            for key in filter(None, pointer.split("/")):
                value = mapping(value).get(key)
            return value
        if isinstance(value, str) and value.startswith(FILE) and not is_code(value):
            return self._load(self._paths(value)[0])
        return value

    def listed(self, value: Json) -> Iterator[Json]:
        """The items of a list, any of which may name files that hold more."""
        for item in items(value):
            if isinstance(item, str) and not is_code(item) and (item.startswith(FILE) or "://" not in item):
                for path in self._paths(item):
                    yield from items(self._load(path))
            else:
                yield from items(self.resolved(item))

    def _variable(self, value: Json) -> Json:
        if isinstance(value, str) and value.startswith(FILE):
            if is_code(value):
                raise ValueError("a variable comes from code")
            if value.lower().endswith(_NOT_TEXT):
                raise ValueError("a variable is a file that is not text; write that case with `attachments`")
        return self.resolved(value)

    def _filled_in(self, variables: JsonObject) -> JsonObject:
        """A variable may name others. Any other braces in it are its own text."""
        filled = dict(variables)
        for name, value in variables.items():
            with suppress(ValueError):
                filled[name] = self.rendered(value, variables)
        return filled

    def variables(self, written: JsonObject, *, expand: bool) -> Iterator[JsonObject]:
        """A list of texts makes one test for each. Raises `ValueError`."""
        choices = {}
        for name, value in written.items():
            several = expand and isinstance(value, list) and value and isinstance(value[0], str)
            choices[name] = list(map(self._variable, value if several else [value]))
        if math.prod(map(len, choices.values())) > MOST_COMBINATIONS:
            raise ValueError(f"its variables make more than {MOST_COMBINATIONS:,} combinations")
        for values in itertools.product(*choices.values()):
            yield self._filled_in(dict(zip(choices, values, strict=True)))

    def rendered(self, value: Json, variables: JsonObject) -> Json:
        """Nunjucks templates, which Jinja reads alike. Raises `ValueError`."""
        if isinstance(value, list):
            return [self.rendered(item, variables) for item in value]
        if isinstance(value, dict):
            return {key: self.rendered(item, variables) for key, item in value.items()}
        if not isinstance(value, str) or ("{{" not in value and "{%" not in value):
            return value
        try:
            return self._templates.from_string(value).render(variables)
        except (jinja2.TemplateError, TypeError, ArithmeticError) as error:
            raise ValueError(f"a template cannot be filled in ({error})") from None
