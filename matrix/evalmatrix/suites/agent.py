"""A team's own agent, ready to start, and the fingerprint of the files that can affect it."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.suites.schema.agent import AgentFile
from evalmatrix.suites.work_tree import WorkTree, digest

_VARIABLE = re.compile(r"\$\{(\w+)\}")
SECRET_NAME = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD|PASSWD)$", re.IGNORECASE)  # of a variable


@dataclass(frozen=True, eq=False)
class OwnAgent:
    """The agent that an `agent` setting names."""

    rules: AgentFile
    folder: Path  # where it runs
    root: Path  # the project's
    recording: Path  # where `record` writes its tools' definitions and results
    suite_files: Collection[Path]  # these have fingerprints of their own
    command: tuple[str, ...] = ()  # for a Python function, its interpreter
    module: str = ""  # a file's path, or a name to import
    function: str = ""
    takes_turn: bool = False  # the function takes an `AgentTurn`
    source: str = ""  # for such a function, the fingerprint of its code, which counts as its prompt
    entries: tuple[Path, ...] = ()  # the files that the suite names

    def with_env(self, env: Mapping[str, str]) -> "OwnAgent":
        """Returns the agent with a target's `env` added to its own."""
        if not env:
            return self
        return replace(self, rules=self.rules.model_copy(update={"env": {**self.rules.env, **env}}))

    @cached_property
    def identity(self) -> str:
        """Identifies the agent, regardless of its files' contents and of how a suite configures it."""
        named = self.rules.model_dump(include={"python", "command", "http"})
        return fingerprint(named, self.function, os.path.relpath(self.folder, self.root))

    @cached_property
    def work_tree(self) -> WorkTree:
        folders = {self.root, self.folder}
        folders.update(entry.parent for entry in self.entries if not entry.is_relative_to(self.root))
        return WorkTree(self.root, folders, self.suite_files)

    @cached_property
    def fingerprint(self) -> str:
        """Fingerprints how the agent is started and every file that may affect it, erring toward too many files."""
        rules = self.rules.model_dump(exclude_defaults=True, exclude={"workers"})
        files = self.work_tree.inputs | {os.path.relpath(entry, self.root): entry for entry in self.entries}
        digests = sorted((os.fsencode(name).hex(), digest(path)) for name, path in files.items())
        return fingerprint(rules, digests, _variables_named(self.rules.env))


def env_fingerprints(env: Mapping[str, str]) -> dict[str, str]:
    """Fingerprints each value of `env`, together with the runner's variables that it refers to."""
    return {name: fingerprint(value, _variables_named({name: value})) for name, value in env.items()}


def _variables_named(env: Mapping[str, str]) -> dict[str, str]:
    """Returns the runner's variables that `agent.env` passes on, except secrets: a new key is not a new agent."""
    names = _VARIABLE.findall(" ".join(env.values()))
    return {name: os.environ.get(name, "") for name in names if not SECRET_NAME.search(name)}
