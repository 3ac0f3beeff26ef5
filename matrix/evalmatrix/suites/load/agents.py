"""Finding what an `agent` setting names, without running it."""

import glob
import inspect
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from evalmatrix.base import usercode
from evalmatrix.base.files import read_text, shown
from evalmatrix.base.text import suggest
from evalmatrix.suites import stubs
from evalmatrix.suites.agent import OwnAgent
from evalmatrix.suites.case import Tool
from evalmatrix.suites.load.files import Files, SourceFile
from evalmatrix.suites.load.tool_sources import RECORDED, own_tools
from evalmatrix.suites.load.tools import ToolLayer
from evalmatrix.suites.schema.agent import AgentFile
from evalmatrix.suites.schema.cases import CaseFile, SuiteFile
from evalmatrix.yamlfiles.reading import Document
from evalmatrix.yamlfiles.validation import Where, validate, within


def agent_blocks(chain: Sequence[SourceFile]) -> list[AgentFile]:
    """Every well-formed `agent` block of a suite. Such agents send tool definitions, so the suite needs none."""
    settings = [file.settings.get("agent") for file in chain]
    blocks = [setting for setting in settings if isinstance(setting, AgentFile)]
    defaults = [file.content.defaults for file in chain]
    for row in (*defaults, *chain[-1].content.cases):
        if isinstance(row, dict) and isinstance(row.get("agent"), dict):
            with suppress(ValidationError):  # reported with its case
                blocks.append(AgentFile.model_validate(row["agent"]))
    return blocks


def stub_problems(agent: OwnAgent, tools: Mapping[str, Tool]) -> Iterator[str]:
    """Yields a problem for each stub that cannot be installed in this agent, so that the real tool would run."""
    has_address = any(stubs.PLACEHOLDER in value for value in agent.rules.env.values())
    owners: dict[str, str] = {}
    for name, tool in tools.items():
        stub = tool.rules.stub
        if stub is None:
            continue
        place = tool.where(("stub",))
        is_route = stubs.http_route(stub) is not None
        if owners.setdefault(stub, name) != name:
            yield f"{place}: {owners[stub]} has the same stub; give each tool its own"
        elif agent.rules.gateway_port:
            yield f"{place}: a stub cannot reach a service that is running already; let `agent.command` start it"
        elif is_route and not has_address:
            yield f"{place}: the agent is not told where its HTTP stubs are; add `env: {{NAME: $stubs}}` to `agent`"


def _recording(file: SourceFile) -> Path:
    """Where `record` keeps what it saw of the agent that this file names."""
    shares_name = any(not source.file for source in file.content.tools_from)
    stem = f"{file.path.stem}.agent" if shares_name else file.path.stem
    return file.path.with_name(f"{stem}{RECORDED}.yaml")


class Agents:
    """Resolves one suite's agents. Their problems are added to `files.problems`."""

    def __init__(self, files: Files, chain: Sequence[SourceFile]) -> None:
        self._files = files
        self._chain = chain
        self.define_tools = bool(agent_blocks(chain))
        self.exist = any(file.content.agent for file in chain) or self.define_tools
        self._shared: OwnAgent | None = None
        for file in chain:
            if file.content.agent:
                self._shared = self._find(file.content.agent, file, file.where)

    def of(self, case: CaseFile, where: Where) -> OwnAgent | None:
        if case.agent:
            return self._find(case.agent, self._chain[-1], where)
        return self._shared

    def recorded_tools(self) -> list[tuple[str, ToolLayer]]:
        """Returns the tool definitions and results that `record` saved. The suite's own settings override them."""
        if not self.define_tools:
            return []
        layers = []
        for file in self._chain:
            if not _recording(file).is_file():
                continue
            with self._files.collecting(file.where, "agent"):
                document = Document(_recording(file))
                layers += own_tools(validate(SuiteFile, document), document.where)
        return layers

    def _find(self, setting: str | AgentFile, file: SourceFile, where: Where) -> OwnAgent | None:
        files = self._files
        rules = AgentFile.model_construct(python=setting) if isinstance(setting, str) else setting
        key = (repr(setting), file.path)
        if key not in files.agents:
            agent = OwnAgent(rules, file.path.parent, files.root.resolve(), _recording(file), files.suite_paths())
            with files.collecting(where, "agent"):
                if isinstance(setting, str):
                    files.agents[key] = _taking_turns(agent, setting, files)
                else:
                    files.agents[key] = _described(agent, files, within(where, "agent"))
        return files.agents.get(key)


def _taking_turns(agent: OwnAgent, name: str, files: Files) -> OwnAgent:
    """The agent whose function takes an `AgentTurn`."""
    found = files.function(name, agent.folder, under_test=True)
    try:
        inspect.signature(found.function).bind(None)
    except TypeError:
        hint = f"for a function of the user's text write `agent: {{python: {name}}}`"
        raise ValueError(f"{name} must take exactly one argument, an AgentTurn; {hint}") from None
    module, _, function = name.rpartition(":")
    path = usercode.module_path(module, lambda file: files.find(file, agent.folder), files.root)
    return replace(
        agent,
        command=(sys.executable,),
        module=str(path),
        function=function,
        entries=(path,),
        takes_turn=True,
        source=found.fingerprint,
    )


def _described(agent: OwnAgent, files: Files, where: Where) -> OwnAgent:
    rules = agent.rules
    if rules.folder:
        agent = replace(agent, folder=(agent.folder / rules.folder).resolve())
        if not agent.folder.is_dir():
            raise ValueError(f"there is no folder {shown(agent.folder)}; it counts from this file's folder")
    if rules.python:
        with files.collecting(where, "python"):
            agent = _with_function(agent, rules.python, files)
        with files.collecting(where, "interpreter"):
            agent = replace(agent, command=(_program(rules.interpreter or sys.executable, agent),))
    if rules.command:
        with files.collecting(where, "command"):
            agent = _with_command(agent)
    for index, pattern in enumerate(rules.files):
        with files.collecting(where, "files", index):
            agent = replace(agent, entries=(*agent.entries, *_matching(pattern, agent.folder)))
    return agent


def _with_function(agent: OwnAgent, name: str, files: Files) -> OwnAgent:
    """Resolves an agent function without importing it, since its packages may be in another environment."""
    module, _, function = name.rpartition(":")
    if not module or not re.fullmatch(r"\w+(\.\w+)*", function):
        raise ValueError(f'"{name}" does not name a function; write file.py:function')
    if not module.endswith(".py"):
        return replace(agent, module=module, function=function, entries=_package_files(module, agent))
    path = files.find(module, agent.folder)
    source = read_text(path)
    first_name = function.partition(".")[0]
    if not re.search(rf"\b{first_name}\b|import \*", source):
        defined = re.findall(r"^(?:async +)?def +([^\W_]\w*)", source, re.MULTILINE)
        raise ValueError(f'{shown(path)} has no function "{function}"; {suggest(function, defined)}')
    return replace(agent, module=str(path), function=function, entries=(path,))


def _package_files(module: str, agent: OwnAgent) -> tuple[Path, ...]:
    found: list[Path] = []
    for base in (agent.folder, agent.root, agent.root / "src"):
        place = base.joinpath(*module.split("."))
        found += filter(Path.is_file, [place.with_suffix(".py"), place / "__init__.py"])
    return tuple(found)


def _with_command(agent: OwnAgent) -> OwnAgent:
    words = agent.rules.command
    if len(words) == 1 and not os.path.isfile(agent.folder / words[0]):  # noqa: PTH113 (never raises)
        words = shlex.split(words[0]) or words
    program = _program(words[0], agent)
    named = [agent.folder / word for word in words[1:]]
    if _is_script(Path(program), agent):
        named.append(Path(program))
    entries = tuple(path.resolve() for path in named if os.path.isfile(path))  # noqa: PTH113
    return replace(agent, command=(program, *words[1:]), entries=entries)


def _is_script(program: Path, agent: OwnAgent) -> bool:
    """Whether the program is the team's own, and not an interpreter."""
    in_environment = (program.parent.parent / "pyvenv.cfg").exists() or "node_modules" in program.parts
    return program.is_relative_to(agent.root) and not in_environment


def _program(name: str, agent: OwnAgent) -> str:
    """Returns a program's absolute path. Links are not resolved, since a virtual environment's python is one."""
    if "/" not in name and os.sep not in name:
        found = shutil.which(name, path=agent.rules.env.get("PATH"))
        if found is None:
            raise ValueError(f'no program "{name}" is on PATH; install it, or give its path, as in ./{name}')
        return os.path.abspath(found)  # noqa: PTH100
    for base in (agent.folder, agent.root):
        if found := shutil.which(base / Path(name).expanduser()):
            return os.path.abspath(found)  # noqa: PTH100
    raise ValueError(
        f"{shown(agent.folder / name)} is missing or not executable; "
        "paths count from this file's folder, or the project's"
    )


def _matching(pattern: str, folder: Path) -> list[Path]:
    if os.path.isdir(folder / pattern):  # noqa: PTH112
        pattern += "/**"
    found = [folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True)]  # noqa: PTH207
    paths = [path.resolve() for path in found if path.is_file() and "__pycache__" not in path.parts]
    if not paths:
        raise ValueError(f'no file matches "{pattern}"; paths count from this file\'s folder')
    return paths
