"""A team's own agent, ready to start, and the files that shape it."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.suites.schema.agent import AgentFile

_WORD = re.compile(rb"[\w-]+")
_SEARCHED_BYTES = 2**20  # of each file, for the names of others
_HASHED_BYTES = 32 * 2**20  # a larger file, such as a data set, is known by its size and time
_NOT_INPUT_FOLDERS = frozenset({"node_modules", "__pycache__", "site-packages"})
_OUTPUT_SUFFIXES = frozenset({".log", ".out", ".pid", ".tmp", ".pyc", ".db-wal", ".db-shm"})
_ALWAYS = frozenset({".env", "package.json", "package-lock.json", "requirements.txt", "uv.lock", "poetry.lock"})
_OWN_FILES = ("results", "providers", "schemas/suite.json", "schemas/project.json", "schemas/provider.json")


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
        digests = {os.path.relpath(path, self.root): digest for path, digest in self._digests().items()}
        return fingerprint(self.rules.model_dump(exclude_defaults=True, exclude={"workers"}), digests)

    def _digests(self) -> dict[Path, str]:
        """Its entry files, then each file that one of those names, and so on. That holds for any language."""
        candidates = list(self._candidates())
        by_name = _by_name(candidates, self._tops())
        waiting = [*self.entries, *filter(self._always_counts, candidates)]
        told = [*self.rules.command, *_input_values(self.rules.env)]
        for word in _WORD.findall(" ".join(told).encode()):
            waiting += by_name.pop(word, ())
        if not self.entries:  # as with `npm start`: nothing says where to begin
            waiting += candidates
        digests: dict[Path, str] = {}
        while waiting:
            path = waiting.pop()
            if path in digests:
                continue
            digests[path], beginning = _read(path)
            for word in set(_WORD.findall(beginning)):
                waiting += by_name.pop(word, ())
        return digests

    def _always_counts(self, path: Path) -> bool:
        return path.name in _ALWAYS or "prompt" in os.path.relpath(path, self.root).lower()

    def _tops(self) -> list[Path]:
        """The project, and the folders of what lies outside it."""
        folders = [self.folder, *(entry.parent for entry in self.entries)]
        outside = [folder for folder in folders if not folder.is_relative_to(self.root)]
        return list(dict.fromkeys([self.root, *outside]))

    def _candidates(self) -> Iterator[Path]:
        ours = {self.root / name for name in (*_OWN_FILES, "evalmatrix.yaml", "evalmatrix.yml")}
        for top in self._tops():
            for path in _files_below(top, ours):
                of_suite = path in self.suite_files or path.name.endswith(".recorded.yaml")
                if not of_suite and path.suffix not in _OUTPUT_SUFFIXES:
                    yield path


def _input_values(env: Mapping[str, str]) -> list[str]:
    return [value for name, value in env.items() if "LOG" not in name.upper().split("_")]


def _files_below(top: Path, left_out: Collection[Path]) -> Iterator[Path]:
    for folder, below, names in os.walk(top):
        below[:] = [name for name in below if _may_hold_input(Path(folder, name), left_out)]
        for name in names:
            path = Path(folder, name)
            if path not in left_out and (name == ".env" or not name.startswith(".")) and path.is_file():
                yield path


def _may_hold_input(folder: Path, left_out: Collection[Path]) -> bool:
    if folder.name.startswith(".") or folder.name in _NOT_INPUT_FOLDERS:
        return False
    if folder in left_out:
        return any(folder.glob("*.py"))  # the team's own package of that name
    return not (folder / "pyvenv.cfg").exists()


def _by_name(paths: list[Path], tops: list[Path]) -> dict[bytes, list[Path]]:
    """Files by each word that would lead to them: their name up to the first dot, or that of a folder above."""
    found: dict[bytes, list[Path]] = defaultdict(list)
    for path in paths:
        top = next(top for top in tops if path.is_relative_to(top))
        for part in path.relative_to(top).parts:
            if word := _WORD.search(os.fsencode(part)):
                found[word[0]].append(path)
    return found


def _read(path: Path) -> tuple[str, bytes]:
    """A file's digest, and its beginning if it is text."""
    try:
        status = path.stat()
        if status.st_size > _HASHED_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}", b""
        with path.open("rb") as file:
            beginning = file.read(_SEARCHED_BYTES)
            file.seek(0)
            digest = hashlib.file_digest(file, "blake2b").hexdigest()
    except OSError:
        return "unreadable", b""
    return digest, b"" if b"\0" in beginning else beginning
