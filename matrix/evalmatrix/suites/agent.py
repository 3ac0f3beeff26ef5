"""A team's own agent, ready to start, and the files that shape it."""

import hashlib
import os
import re
import stat
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.suites.schema.agent import AgentFile

_ONLY_WORDS = re.sub(rb"[^\w\x80-\xff-]", b" ", bytes(range(256)))  # a table that turns all else into spaces
_VARIABLE = re.compile(r"\$\{(\w+)\}")
SECRET_NAME = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD|PASSWD)$", re.IGNORECASE)  # of a variable
_SEARCHED_BYTES = 2**20  # of each file, for the names of others
_HASHED_BYTES = 32 * 2**20  # a larger file, such as a data set, is known by its size and time
_NOT_INPUT_FOLDERS = frozenset({"node_modules", "__pycache__", "site-packages"})
_NOT_INPUT_ENDINGS = (".recorded.yaml", ".log", ".out", ".pid", ".tmp", ".pyc", ".db-wal", ".db-shm")
_ALWAYS = frozenset({".env", "package.json", "package-lock.json", "requirements.txt", "uv.lock", "poetry.lock"})
_OWN_FILES = (
    "evalmatrix.yaml",
    "evalmatrix.yml",
    "results",
    "providers",
    "schemas/suite.json",
    "schemas/project.json",
    "schemas/provider.json",
)


@dataclass(frozen=True, eq=False)
class OwnAgent:
    """What an `agent` setting names."""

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
    relays: frozenset[str] = frozenset()  # the tools that its code calls through the turn; * for any
    entries: tuple[Path, ...] = ()  # the files that the suite names

    @cached_property
    def fingerprint(self) -> str:
        """Of how it is started, and of every file that may shape it. It errs towards too many files."""
        rules = self.rules.model_dump(exclude_defaults=True, exclude={"workers"})
        return fingerprint(rules, self._digests(), _variables_named(self.rules.env))

    def _digests(self) -> dict[str, str]:
        """Its entry files, then each file that one of those names, and so on. That holds for any language."""
        candidates = self._candidates()
        by_word = _by_word(candidates)
        waiting = [_File(str(entry), os.path.relpath(entry, self.root)) for entry in self.entries]
        for file in candidates:
            # Without an entry, as with `npm start`, nothing says where to begin.
            if not self.entries or _always_counts(file):
                waiting.append(file)
        told = " ".join([*self.rules.command, *_input_values(self.rules.env)])
        for word in _words(told.encode()):
            waiting += by_word.pop(word, ())
        digests: dict[str, str] = {}
        while waiting:
            file = waiting.pop()
            if file.name in digests:
                continue
            digests[file.name], beginning = _read(file.path)
            for word in by_word.keys() & _words(beginning):
                waiting += by_word.pop(word)
        return digests

    def _candidates(self) -> "list[_File]":
        """The files of the project, and of the agent's folders that lie outside it."""
        left_out = {str(self.root / name) for name in _OWN_FILES}
        left_out.update(map(str, self.suite_files))
        tops = {self.root}
        for folder in (self.folder, *(entry.parent for entry in self.entries)):
            if not folder.is_relative_to(self.root):
                tops.add(folder)
        files: list[_File] = []
        for top in tops:
            files += _files_below(top, self.root, left_out)
        return files


class _File(NamedTuple):
    """Paths are plain text here, as a project can hold tens of thousands."""

    path: str
    name: str  # from the project's root


def _variables_named(env: Mapping[str, str]) -> dict[str, str]:
    """The runner's variables that `agent.env` hands on. A new key does not make another agent."""
    names = _VARIABLE.findall(" ".join(_input_values(env)))
    return {name: os.environ.get(name, "") for name in names if not SECRET_NAME.search(name)}


def _input_values(env: Mapping[str, str]) -> Iterator[str]:
    for name, value in env.items():
        if "LOG" not in name.upper().split("_"):
            yield value


def _always_counts(file: _File) -> bool:
    return file.name.rpartition(os.sep)[2] in _ALWAYS or "prompt" in file.name.lower()


def _files_below(top: Path, root: Path, left_out: Collection[str]) -> Iterator[_File]:
    for folder, below, names in os.walk(top):
        below[:] = [name for name in below if _may_hold_input(Path(folder, name), left_out)]
        from_root = f"{os.path.relpath(folder, root)}{os.sep}".removeprefix(f".{os.sep}")
        for name in names:
            path = f"{folder}{os.sep}{name}"
            is_hidden = name.startswith(".") and name not in _ALWAYS
            if not is_hidden and not name.endswith(_NOT_INPUT_ENDINGS) and path not in left_out:
                yield _File(path, from_root + name)


def _may_hold_input(folder: Path, left_out: Collection[str]) -> bool:
    if folder.name.startswith(".") or folder.name in _NOT_INPUT_FOLDERS:
        return False
    if str(folder) in left_out:
        return any(folder.glob("*.py"))  # the team's own package of that name
    return not os.path.exists(folder / "pyvenv.cfg")  # noqa: PTH110 (never raises)


def _words(text: bytes) -> list[bytes]:
    return text.translate(_ONLY_WORDS).split()


def _by_word(files: list[_File]) -> dict[bytes, list[_File]]:
    """By each word that would lead to them: their name up to the first dot, or that of a folder above."""
    found: dict[bytes, list[_File]] = defaultdict(list)
    for file in files:
        for part in file.name.split(os.sep):  # noqa: PTH206
            for first in _words(os.fsencode(part))[:1]:
                found[first].append(file)
    return found


def _read(path: str) -> tuple[str, bytes]:
    """A file's digest, and its beginning if it is text."""
    try:
        status = os.stat(path)  # noqa: PTH116
        if not stat.S_ISREG(status.st_mode):
            return "no file", b""
        if status.st_size > _HASHED_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}", b""
        content = Path(path).read_bytes()
    except OSError:
        return "unreadable", b""
    digest = hashlib.sha256(content).hexdigest()
    beginning = content[:_SEARCHED_BYTES]
    if b"\0" in beginning:
        return digest, b""
    return digest, beginning
