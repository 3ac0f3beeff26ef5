"""Reading suite files, with all that they include and refer to."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from evalmatrix.base import usercode
from evalmatrix.base.files import read_text, shown
from evalmatrix.base.jsonvalue import Json, JsonObject, fingerprint, plain
from evalmatrix.base.usercode import UserFunction
from evalmatrix.errors import InputError
from evalmatrix.suites.agent import OwnAgent
from evalmatrix.suites.attachments import AttachedFile, examined
from evalmatrix.suites.case import Origin
from evalmatrix.suites.json_schemas import SchemaCheck, check_for
from evalmatrix.suites.load import definitions
from evalmatrix.suites.load.run_together import run_together
from evalmatrix.suites.load.tools import ToolLayer
from evalmatrix.suites.schema.cases import SuiteFile
from evalmatrix.suites.schema.settings import Settings
from evalmatrix.suites.schema.tools import ToolFile, ToolSource
from evalmatrix.yamlfiles.reading import Document
from evalmatrix.yamlfiles.validation import Where, validate, validate_value, within

MAX_INCLUDE_DEPTH = 16
RECORDED = ".recorded"
_SCHEMA_ROOTS = {"type", "anyOf", "oneOf", "allOf", "enum", "const", "$ref"}  # without one, a schema admits any text

# Asks a running MCP server for its tools, as `tools/list` gives them.
ListTools: TypeAlias = Callable[[Origin], Json]


@dataclass(slots=True)
class SourceFile:
    path: Path
    where: Where
    content: SuiteFile
    settings: dict[str, Any] = field(default_factory=dict)  # those that it sets, with files resolved
    tools: list[tuple[str, ToolLayer]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    broken: bool = False  # it or its includes have problems, so its cases cannot be checked in full


class Files:
    """Reads each file once, and collects the problems of all."""

    def __init__(self, root: Path, list_tools: ListTools | None = None) -> None:
        self.root = root
        self.problems: list[str] = []
        self.referenced: set[Path] = set()
        self.agents: dict[tuple[str, Path], OwnAgent] = {}  # by setting and folder
        self._list_tools = list_tools
        self._read: dict[Path, SourceFile] = {}
        self._modules: dict[Path, ModuleType] = {}
        self._functions: dict[tuple[str, Path, bool], UserFunction] = {}
        self._texts: dict[Path, str] = {}
        self._attachments: dict[Path, AttachedFile] = {}
        self._answer_checks: dict[str, SchemaCheck] = {}

    @contextmanager
    def collecting(self, where: Where, *location: str | int) -> Iterator[None]:
        """Note a problem and go on. A `ValueError` is placed at `location`."""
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
        """A path in a suite counts from that file's folder, or else from the project's root."""
        name = name.replace("\\", "/")
        for base in (folder, self.root):
            try:
                if (path := base / name).is_file():
                    self.referenced.add(path := path.resolve())
                    return path
            except OSError as error:
                raise ValueError(f"cannot be a file's name: {error.strerror}") from None
        raise ValueError(
            f"there is no file {shown(folder / name)}; paths count from this file's folder, or the project's"
        )

    def _module(self, name: str, folder: Path) -> Path:
        path = usercode.module_path(name, lambda file: self.find(file, folder), self.root)
        usercode.let_import(path, self.root)
        return path

    def function(self, name: str, folder: Path, *, under_test: bool) -> UserFunction:
        """An agent's fingerprint covers the project's code that it imports; a check's only its neighbours."""
        if (key := (name, folder, under_test)) not in self._functions:
            module_name, _, function_name = name.rpartition(":")
            if not module_name:
                raise ValueError(f'"{name}" does not name a function; write file.py:function')
            if (path := self._module(module_name, folder)) not in self._modules:
                self._modules[path] = usercode.fresh_module(path)
            digest = usercode.source_fingerprint(path, [path.parent, self.root] if under_test else [path.parent])
            self._functions[key] = UserFunction(usercode.function_in(self._modules[path], function_name), digest)
        return self._functions[key]

    def settings(self, written: Settings, folder: Path, where: Where) -> dict[str, Any]:
        """The settings that a file or a case sets, with prompts read from their files."""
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
        """For an `output_schema`. Raises `InputError` or `ValueError`."""
        key = fingerprint(schema)
        if key not in self._answer_checks:
            if not schema.keys() & _SCHEMA_ROOTS or "schema" in schema or "json_schema" in schema:
                raise ValueError("output_schema takes the JSON Schema itself, as in {type: object, properties: ...}")
            self._answer_checks[key] = check_for(schema, where)
        return self._answer_checks[key]

    def attachment(self, name: str, folder: Path) -> AttachedFile:
        """Raises `ValueError`."""
        if "://" in name:
            raise ValueError("an attachment is a file in the project, not an address; download it")
        path = self.find(name, folder)
        if path not in self._attachments:
            self._attachments[path] = examined(path)
        return self._attachments[path]

    def chain(self, path: Path) -> list[SourceFile]:
        """The files that make up a suite, each once, with every file after those that it includes."""
        chain: dict[Path, SourceFile] = {}

        def visit(file: SourceFile, trail: tuple[Path, ...]) -> None:
            for index, name in enumerate(file.content.include):
                before = len(self.problems)
                with self.collecting(file.where, "include", index):
                    included = self.find(name, file.path.parent)
                    if included in trail:
                        cycle = " > ".join(map(shown, (*trail[trail.index(included) :], included)))
                        raise ValueError(f"these files include each other: {cycle}; remove one include")
                    if len(trail) > MAX_INCLUDE_DEPTH:
                        raise ValueError(f"includes nest deeper than the limit of {MAX_INCLUDE_DEPTH}; flatten them")
                    if included not in chain:
                        visit(self._file(included), (*trail, included))
                file.broken |= len(self.problems) > before
            chain[file.path] = file

        visit(self._file(path), (path,))
        return list(chain.values())

    def _file(self, path: Path) -> SourceFile:
        if path not in self._read:
            document, before = Document(path), len(self.problems)
            self.problems += run_together(document)
            try:
                file = SourceFile(path, document.where, validate(SuiteFile, document))
                file.settings = self.settings(file.content, path.parent, file.where)
                for index, source in enumerate(file.content.tools_from):
                    with self.collecting(file.where, "tools_from", index):
                        file.tools += self._tools_from(source, index, file)
                file.tools += own_tools(file.content, file.where)
            except InputError as error:
                self.problems += error.problems
                file = SourceFile(path, document.where, _salvaged(document.data))
            file.problems, file.broken = self.problems[before:], len(self.problems) > before
            self._read[path] = file
        self.problems += self._read[path].problems
        return self._read[path]

    def _tools_from(self, source: ToolSource, index: int, file: SourceFile) -> list[tuple[str, ToolLayer]]:
        folder, where = file.path.parent, within(file.where, "tools_from", index)
        if source.file:
            document = Document(self.find(source.file, folder))
            self.problems += document.problems
            return _layers(definitions.from_json(document.data), where, None, source.file)
        earlier = sum(not each.file for each in file.content.tools_from[:index])
        recording = folder / f"{file.path.stem}{f'.{earlier + 1}' if earlier else ''}{RECORDED}.yaml"
        defined: dict[str, JsonObject] = {}
        if source.python:
            module_name, _, only = source.python.partition(":")
            module = self._module(module_name, folder)
            origin = Origin(
                source, folder, recording, usercode.source_fingerprint(module, [module.parent, self.root]), module
            )
            defined = definitions.from_python(module, only)
        else:
            scripts = [path for word in source.mcp if word.endswith(".py") and (path := folder / word).is_file()]
            digests = [usercode.source_fingerprint(path, [path.parent]) for path in scripts]
            origin = Origin(source, folder, recording, fingerprint(source.mcp, digests))
            if self._list_tools:
                defined = definitions.from_json(self._list_tools(origin))
            elif not recording.is_file():
                raise ValueError("this server's tools are not recorded yet; run `evalmatrix record`")
        if not recording.is_file():
            return _layers(defined, where, origin)
        document = Document(recording)
        recorded = own_tools(validate(SuiteFile, document), document.where, origin)
        # A source that is at hand has the last word on which tools exist and on how they are defined.
        return [(name, layer) for name, layer in recorded if name in defined or not defined] + _layers(
            defined, where, origin
        )


def own_tools(content: SuiteFile, where: Where, origin: Origin | None = None) -> list[tuple[str, ToolLayer]]:
    return [(name, ToolLayer(rules, within(where, "tools", name), origin)) for name, rules in content.tools.items()]


def _layers(
    defined: dict[str, JsonObject], where: Where, origin: Origin | None, file: str = ""
) -> list[tuple[str, ToolLayer]]:
    layers = []
    for name, tool in defined.items():
        called = f'the tool "{name}" in {file}' if file else f'the tool "{name}"'
        named = partial(_in_source, where, called)
        layers.append((name, ToolLayer(validate_value(ToolFile, tool, named), named, origin)))
    return layers


def _in_source(where: Where, tool: str, location: Sequence[str | int]) -> str:
    """A tool from `tools_from` has no line in the suite, so a problem inside it names the tool and the keyword."""
    if not location:
        return where(())
    return f"{where(())}: {tool}, at {'.'.join(map(str, location))}"


def _salvaged(data: Json) -> SuiteFile:
    """What is left of a file with problems: enough to report those of its cases in the same go."""
    data = data if isinstance(data, dict) else {}
    cases, defaults, tools = data.get("cases"), data.get("defaults"), data.get("tools")
    whole = isinstance(tools, dict) and "include" not in data and "tools_from" not in data
    return SuiteFile.model_construct(
        cases=cases if isinstance(cases, list) else [],
        defaults=defaults if isinstance(defaults, dict) else {},
        tools=dict.fromkeys(tools) if whole else {},  # type: ignore[arg-type]
    )
