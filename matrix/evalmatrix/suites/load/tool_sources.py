"""The tools that a file's `tools_from` names: from JSON, from Python or from an MCP server, with their recordings."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

from evalmatrix.base import usercode
from evalmatrix.base.jsonvalue import Json, JsonObject, fingerprint
from evalmatrix.suites.case import ToolOrigin
from evalmatrix.suites.load import tool_definitions
from evalmatrix.suites.load.tools import ToolLayer
from evalmatrix.suites.schema.cases import SuiteFile
from evalmatrix.suites.schema.tools import ToolFile, ToolSource
from evalmatrix.yamlfiles.reading import Document
from evalmatrix.yamlfiles.validation import Where, validate, validate_value, within

RECORDED = ".recorded"

# Asks a running MCP server for its tools, as `tools/list` gives them.
ListTools: TypeAlias = Callable[[ToolOrigin], Json]
Layers: TypeAlias = list[tuple[str, ToolLayer]]  # each with its tool's name


def own_tools(content: SuiteFile, where: Where, origin: ToolOrigin | None = None) -> Layers:
    """Returns the layers from a file's own `tools`."""
    return [(name, ToolLayer(rules, within(where, "tools", name), origin)) for name, rules in content.tools.items()]


def recording_of(suite: Path, earlier_sources: Sequence[ToolSource]) -> Path:
    """Returns the file where `record` writes a source's answers. From the second runnable source on, it is numbered."""
    number = 1 + sum(not source.file for source in earlier_sources)
    stem = suite.stem if number == 1 else f"{suite.stem}.{number}"
    return suite.with_name(f"{stem}{RECORDED}.yaml")


def from_json(document: Document, name: str, where: Where) -> Layers:
    return _layers(tool_definitions.from_json(document.data), where, None, name)


def from_python(source: ToolSource, module: Path, root: Path, recording: Path, where: Where) -> Layers:
    digest = usercode.source_fingerprint(module, [module.parent, root])
    origin = ToolOrigin(source, recording.parent, recording, digest, module)
    _, _, only = (source.python or "").partition(":")
    return _with_recording(tool_definitions.from_python(module, only), origin, where)


def from_mcp(source: ToolSource, list_tools: ListTools | None, recording: Path, where: Where) -> Layers:
    """Returns an MCP server's tools. Without `list_tools` no server is started, and they come from the recording."""
    folder = recording.parent
    digests = []
    for word in source.mcp:
        script = folder / word
        if word.endswith(".py") and script.is_file():
            digests.append(usercode.source_fingerprint(script, [script.parent]))
    origin = ToolOrigin(source, folder, recording, fingerprint(source.mcp, digests))
    if list_tools:
        return _with_recording(tool_definitions.from_json(list_tools(origin)), origin, where)
    if not recording.is_file():
        raise ValueError("this server's tools are not recorded yet; run `evalmatrix record`")
    return _with_recording({}, origin, where)


def _with_recording(defined: dict[str, JsonObject], origin: ToolOrigin, where: Where) -> Layers:
    """Adds recorded answers. If the source is available, it decides which tools exist and how they are defined."""
    recorded: Layers = []
    if origin.recording.is_file():
        document = Document(origin.recording)
        recorded = own_tools(validate(SuiteFile, document), document.where, origin)
    if not defined:
        return recorded
    still_there = [(name, layer) for name, layer in recorded if name in defined]
    return still_there + _layers(defined, where, origin)


def _layers(defined: dict[str, JsonObject], where: Where, origin: ToolOrigin | None, file: str = "") -> Layers:
    layers = []
    for name, tool in defined.items():
        called = f'the tool "{name}" in {file}' if file else f'the tool "{name}"'
        named = partial(_in_source, where, called)
        layers.append((name, ToolLayer(validate_value(ToolFile, tool, named), named, origin)))
    return layers


def _in_source(where: Where, tool: str, location: Sequence[str | int]) -> str:
    """Locates a problem in a `tools_from` tool by its name and keyword, since it has no line in the suite."""
    if not location:
        return where(())
    return f"{where(())}: {tool}, at {'.'.join(map(str, location))}"
