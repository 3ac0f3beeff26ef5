"""Reading suite files, with all that they include and refer to."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from evalmatrix.base import usercode
from evalmatrix.base.files import read_text, shown
from evalmatrix.base.jsonvalue import Json, JsonObject, fingerprint, plain
from evalmatrix.base.usercode import UserFunction
from evalmatrix.errors import InputError
from evalmatrix.suites.agent import OwnAgent
from evalmatrix.suites.attachments import AttachedFile, examined
from evalmatrix.suites.json_schemas import SchemaCheck, check_for
from evalmatrix.suites.load import tool_sources
from evalmatrix.suites.schema.cases import SuiteFile
from evalmatrix.suites.schema.settings import Settings
from evalmatrix.yamlfiles.reading import Document, Location
from evalmatrix.yamlfiles.validation import Where, validate, within

_SEPARATOR = re.compile(r"(?<!\d),|,(?!\d{1,3}\b)|[;\n，、；]")  # not the comma of 1,000 or 49,90

MAX_INCLUDE_DEPTH = 16
_SCHEMA_ROOTS = {"type", "anyOf", "oneOf", "allOf", "enum", "const", "$ref"}  # without one, a schema admits any text


def _blocks(value: Json, location: Location) -> Iterator[tuple[Location, JsonObject]]:
    """Yields the suite, its defaults, cases, turns and replies, and all their `expect` blocks."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _blocks(item, (*location, index))
    elif isinstance(value, dict):
        yield location, value
        for key in ("defaults", "cases", "turns", "replies", "expect", "any_of"):
            if key in value:
                yield from _blocks(value[key], (*location, key))


def _is_list_of_words(text: str) -> bool:
    """Whether a text reads as a list even in quotes: "refunded, paid" does, and "Yes, approved" does not."""
    first, *others = (part.strip() for part in _SEPARATOR.split(text.strip()))
    is_sentence = first.istitle() and all(part.islower() for part in others)
    return not is_sentence and all(len(part.split()) == 1 for part in (first, *others))


def run_together(data: Json, where: Where, is_quoted: Callable[[Location], bool]) -> Iterator[str]:
    """Yields a problem for each prohibition that is one text but reads like several, and so would never be found.

    To mean one text, users write a list of one, or put quotes round a sentence.
    """
    for location, block in _blocks(data, ()):
        for key in ("secrets", "answer_excludes"):
            text = block.get(key)
            if not isinstance(text, str) or not _SEPARATOR.search(text.strip()):
                continue
            if _is_list_of_words(text) or not is_quoted((*location, key)):
                place = where((*location, key))
                yield f'{place}: {key} could be one text or several; write [a, b], or ["a, b"] for one'


@dataclass(slots=True)
class SourceFile:
    path: Path
    where: Where
    content: SuiteFile
    settings: dict[str, Any] = field(default_factory=dict)  # those that it sets, with files resolved
    tools: tool_sources.Layers = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    broken: bool = False  # it or its includes have problems, so its cases cannot be checked in full


class Files:
    """Reads each file once, and collects the problems of all."""

    def __init__(self, root: Path, list_tools: tool_sources.ListTools | None = None) -> None:
        self.root = root
        self.problems: list[str] = []
        self.referenced: set[Path] = set()
        self.agents: dict[tuple[str, Path], OwnAgent] = {}  # by the setting and the file that holds it
        self._list_tools = list_tools
        self._read: dict[Path, SourceFile] = {}
        self._modules: dict[Path, ModuleType] = {}
        self._functions: dict[tuple[str, Path, bool], UserFunction] = {}
        self._texts: dict[Path, str] = {}
        self._attachments: dict[Path, AttachedFile] = {}
        self._answer_checks: dict[str, SchemaCheck] = {}

    @contextmanager
    def collecting(self, where: Where, *location: str | int) -> Iterator[None]:
        """Records any problem raised inside, and carries on. A `ValueError` is placed at `location`."""
        try:
            yield
        except InputError as error:
            self.problems += error.problems
        except ValueError as error:
            self.problems.append(f"{where(location)}: {error}")

    def suite_paths(self) -> Collection[Path]:
        """The suite files that have been read, and those that will be."""
        return self._read.keys()

    def find(self, name: str, folder: Path) -> Path:
        """Resolves a path in a suite, relative to that file's folder or else to the project's root."""
        name = name.replace("\\", "/")
        for base in (folder, self.root):
            try:
                is_there = (base / name).is_file()
            except OSError as error:
                raise ValueError(f"cannot be a file's name: {error.strerror}") from None
            if is_there:
                path = (base / name).resolve()
                self.referenced.add(path)
                return path
        raise ValueError(
            f"there is no file {shown(folder / name)}; paths count from this file's folder, or the project's"
        )

    def _module(self, name: str, folder: Path) -> Path:
        path = usercode.module_path(name, lambda file: self.find(file, folder), self.root)
        usercode.let_import(path, self.root)
        return path

    def function(self, name: str, folder: Path, *, under_test: bool) -> UserFunction:
        """Loads a user's function.

        An agent's fingerprint covers the project code that it imports. A check's covers only imports from its folder.
        """
        key = (name, folder, under_test)
        if key in self._functions:
            return self._functions[key]
        module_name, _, function_name = name.rpartition(":")
        if not module_name:
            raise ValueError(f'"{name}" does not name a function; write file.py:function')
        path = self._module(module_name, folder)
        if path not in self._modules:
            self._modules[path] = usercode.fresh_module(path)
        covered = [path.parent, self.root] if under_test else [path.parent]
        function = usercode.function_in(self._modules[path], function_name)
        self._functions[key] = UserFunction(function, usercode.source_fingerprint(path, covered))
        return self._functions[key]

    def settings(self, written: Settings, folder: Path, where: Where) -> dict[str, Any]:
        """The settings that a file or a case sets, except `min_pass_rate`, with prompts read from their files."""
        settings = {key: getattr(written, key) for key in written.model_fields_set if key in Settings.model_fields}
        settings.pop("min_pass_rate", None)
        if name := settings.pop("system_file", None):
            with self.collecting(where, "system_file"):
                settings["system"] = self._prompt(name, folder)
        if "prompts" in settings:
            settings["prompts"] = {}
            for variant, name in written.prompts.items():
                with self.collecting(where, "prompts", variant):
                    settings["prompts"][variant] = self._prompt(name, folder)
        if "output_schema" in settings:
            settings["output_schema"] = plain(written.output_schema)
            with self.collecting(where, "output_schema"):
                self.answer_check(settings["output_schema"], within(where, "output_schema"))
        return settings

    def _prompt(self, name: str, folder: Path) -> str:
        path = self.find(name, folder)
        if path not in self._texts:
            self._texts[path] = read_text(path)
        if not self._texts[path].strip():
            raise ValueError(f"{shown(path)} is empty; write the prompt in it")
        return self._texts[path]

    def answer_check(self, schema: JsonObject, where: Where) -> SchemaCheck:
        """Builds the validator for an `output_schema`. Raises `InputError` or `ValueError`."""
        key = fingerprint(schema)
        if key not in self._answer_checks:
            if not schema.keys() & _SCHEMA_ROOTS or "schema" in schema or "json_schema" in schema:
                raise ValueError("output_schema takes the JSON Schema itself, as in {type: object, properties: ...}")
            self._answer_checks[key] = check_for(schema, where)
        return self._answer_checks[key]

    def attachment(self, name: str, folder: Path) -> AttachedFile:
        """Finds and checks an attachment. Raises `ValueError`."""
        if "://" in name:
            raise ValueError("an attachment is a file in the project, not an address; download it")
        path = self.find(name, folder)
        if path not in self._attachments:
            self._attachments[path] = examined(path)
        return self._attachments[path]

    def chain(self, path: Path) -> list[SourceFile]:
        """The files that make up a suite, each once, with every file after those that it includes."""
        chain: dict[Path, SourceFile] = {}
        self._add_with_includes(self._file(path), (path,), chain)
        return list(chain.values())

    def _add_with_includes(self, file: SourceFile, trail: tuple[Path, ...], chain: dict[Path, SourceFile]) -> None:
        """`trail` leads from the suite to `file`."""
        before = len(self.problems)
        for index, name in enumerate(file.content.include):
            with self.collecting(file.where, "include", index):
                included = self.find(name, file.path.parent)
                _check_include(included, trail)
                if included not in chain:
                    self._add_with_includes(self._file(included), (*trail, included), chain)
        if len(self.problems) > before:
            file.broken = True
        chain[file.path] = file

    def _file(self, path: Path) -> SourceFile:
        if path not in self._read:
            before = len(self.problems)
            file = self._first_reading(path)
            file.problems = self.problems[before:]
            file.broken = bool(file.problems)
            self._read[path] = file
        self.problems += self._read[path].problems
        return self._read[path]

    def _first_reading(self, path: Path) -> SourceFile:
        document = Document(path)
        self.problems += run_together(document.data, document.where, document.is_quoted)
        try:
            content = validate(SuiteFile, document)
        except InputError as error:
            self.problems += error.problems
            return SourceFile(path, document.where, _salvaged(document.data))
        file = SourceFile(path, document.where, content, self.settings(content, path.parent, document.where))
        for index in range(len(content.tools_from)):
            with self.collecting(file.where, "tools_from", index):
                file.tools += self._tools_from(file, index)
        file.tools += tool_sources.own_tools(content, file.where)
        return file

    def _tools_from(self, file: SourceFile, index: int) -> tool_sources.Layers:
        source = file.content.tools_from[index]
        folder = file.path.parent
        where = within(file.where, "tools_from", index)
        if source.file:
            document = Document(self.find(source.file, folder))
            self.problems += document.problems
            return tool_sources.from_json(document, source.file, where)
        recording = tool_sources.recording_of(file.path, file.content.tools_from[:index])
        if source.python:
            module_name, _, _ = source.python.partition(":")
            return tool_sources.from_python(source, self._module(module_name, folder), self.root, recording, where)
        return tool_sources.from_mcp(source, self._list_tools, recording, where)


def _check_include(included: Path, trail: tuple[Path, ...]) -> None:
    if included in trail:
        cycle = [*trail[trail.index(included) :], included]
        raise ValueError(f"these files include each other: {' > '.join(map(shown, cycle))}; remove one include")
    if len(trail) > MAX_INCLUDE_DEPTH:
        raise ValueError(f"includes nest deeper than the limit of {MAX_INCLUDE_DEPTH}; flatten them")


def _salvaged(data: Json) -> SuiteFile:
    """Keeps the valid parts of a file with problems, so that its cases' problems can be reported in the same pass."""
    if not isinstance(data, dict):
        return SuiteFile.model_construct()
    kept: dict[str, Any] = {}
    if isinstance(data.get("cases"), list):
        kept["cases"] = data["cases"]
    if isinstance(data.get("defaults"), dict):
        kept["defaults"] = data["defaults"]
    defines_all_its_tools = "include" not in data and "tools_from" not in data
    if isinstance(data.get("tools"), dict) and defines_all_its_tools:
        kept["tools"] = dict.fromkeys(data["tools"])  # the names alone
    return SuiteFile.model_construct(**kept)
