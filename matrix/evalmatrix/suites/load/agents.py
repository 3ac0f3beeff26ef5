"""Finding what an `agent` setting names, without running it."""

import glob
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from evalmatrix.base import usercode
from evalmatrix.base.files import read_text, shown
from evalmatrix.base.text import suggest
from evalmatrix.base.usercode import UserFunction
from evalmatrix.suites.agent import OwnAgent
from evalmatrix.suites.load.files import Files, SourceFile
from evalmatrix.suites.schema.agent import AgentFile
from evalmatrix.yamlfiles.validation import Where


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


def turn_agent(files: Files, name: str, found: UserFunction, folder: Path) -> OwnAgent:
    """The agent whose function takes an `AgentTurn`. `found` is that function, already imported."""
    key = (name, folder)
    if key not in files.agents:
        module, _, function = name.rpartition(":")
        path = usercode.module_path(module, lambda file: files.find(file, folder), files.root)
        files.agents[key] = replace(
            _bare(files, AgentFile(python=name), folder),
            command=(sys.executable,),
            module=str(path),
            function=function,
            takes_turn=True,
            source=found.fingerprint,
            entries=(path,),
        )
    return files.agents[key]


def described_agent(files: Files, rules: AgentFile, folder: Path, where: Where) -> OwnAgent:
    """The agent of an `agent` block at `where`. Its problems are added to `files.problems`."""
    key = (rules.model_dump_json(), folder)
    if key in files.agents:
        return files.agents[key]
    agent = _bare(files, rules, folder)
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
            agent = replace(agent, entries=(*agent.entries, *_matching(pattern, folder)))
    files.agents[key] = agent
    return agent


def _bare(files: Files, rules: AgentFile, folder: Path) -> OwnAgent:
    return OwnAgent(rules, folder, files.root.resolve(), suite_files=files.suite_paths())


def _with_function(agent: OwnAgent, name: str, files: Files) -> OwnAgent:
    """Only the worker imports it, as its packages may be in another environment than ours."""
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
    found = []
    for base in (agent.folder, agent.root, agent.root / "src"):
        place = base.joinpath(*module.split("."))
        found += [path for path in (place.with_suffix(".py"), place / "__init__.py") if path.is_file()]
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
    """Its absolute path. Links are kept, since a virtual environment's python is one."""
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
