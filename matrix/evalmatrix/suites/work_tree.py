"""The files that may affect an agent: those that git does not ignore, plus .env files, minus what runs write."""

import hashlib
import os
import stat
import subprocess
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import msgspec

from evalmatrix.base.files import replace_file
from evalmatrix.errors import StorageError

_HASHED_BYTES = 32 * 2**20  # a larger file, such as a data set, is known by its size and time
_INSTALLED = frozenset({".git", "node_modules", "__pycache__", "site-packages"})
_NOT_INPUT_ENDINGS = (".recorded.yaml", ".derived.yaml", ".log", ".out")
_PROJECT_FILES = ("evalmatrix.y*ml", "providers/*.y*ml", "results/runs/*", "results/*.json")
_OUTPUTS = "results/runs/.outputs.json"  # for each file that a run created, its size and time as a run left it
_ANY_STATE = ""  # stands in for the size and time of a report file


def _git(folder: Path, *arguments: str) -> str | None:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
    except OSError:
        return None
    return None if done.returncode else os.fsdecode(done.stdout)


def top_of(folder: Path) -> Path:
    """The root of the git work tree that holds the folder's files; else the folder itself."""
    top = _git(folder, "rev-parse", "--show-toplevel")
    if not top or _git(folder, "check-ignore", "--quiet", ".") is not None:
        return folder
    return Path(top.removesuffix("\n"))


def _listed(top: Path, *options: str) -> list[Path]:
    names = _git(top, "ls-files", "-z", *options) or ""
    return [top / name for name in names.split("\0") if name]


def _is_env_file(path: Path) -> bool:
    return path.name.startswith(".env") or path.suffix == ".env"


def _is_installed(folder: Path) -> bool:
    return folder.name in _INSTALLED or os.path.exists(folder / "pyvenv.cfg")  # noqa: PTH110 (never raises)


def _entries(folder: Path) -> list[Path]:
    """Lists a folder's files, and the subfolders that are still to be searched.

    For a git repository, that is every file that is not ignored, at any depth, and ignored .env files. The only
    subfolders left to search are then links and submodules.
    """
    if not os.path.lexists(folder / ".git") or _git(folder, "rev-parse") is None:
        with suppress(OSError):
            return list(folder.iterdir())
        return []
    ignored = _listed(folder, "--others", "--ignored", "--exclude-standard", "--directory")
    installed = {
        each for each in _listed(folder, "--others", "--exclude-standard", "--directory") if _is_installed(each)
    }
    untracked = []
    for path in _listed(folder, "--others", "--exclude-standard"):
        if installed.isdisjoint(path.parents) and _INSTALLED.isdisjoint(path.relative_to(folder).parts):
            untracked.append(path)
    return [*_listed(folder, "--cached"), *untracked, *filter(_is_env_file, ignored)]


def _files(tops: Iterable[Path]) -> Iterator[Path]:
    waiting = list(tops)
    seen = set()
    while waiting:
        path = waiting.pop()
        if not os.path.isdir(path):  # noqa: PTH112 (never raises)
            yield path
        elif path.resolve() not in seen and not _is_installed(path):
            seen.add(path.resolve())
            waiting += _entries(path)


def _state(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return "absent"
    return f"{status.st_size} {status.st_mtime_ns}"


def digest(path: Path) -> str:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > _HASHED_BYTES:
            return _state(path)
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return "unreadable"


def _is_our_output(path: Path) -> bool:
    """Whether this command's standard output or error goes to the file."""
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(descriptor)) for descriptor in (1, 2))
    return False


def _read_outputs(root: Path) -> dict[str, str]:
    try:
        return msgspec.json.decode((root / _OUTPUTS).read_bytes(), type=dict[str, str])
    except (OSError, ValueError):
        return {}


def _add_outputs(root: Path, outputs: dict[str, str]) -> None:
    """Records the files that a run created. If that fails, a resume takes them for edits, which is safe."""
    with suppress(StorageError, UnicodeError):
        replace_file(root / _OUTPUTS, msgspec.json.encode(_read_outputs(root) | outputs))


def note_reports(root: Path, paths: Iterable[Path]) -> None:
    """Keeps these files out of every agent's fingerprint. Does nothing if no agent has run in this project."""
    if (root / _OUTPUTS).exists():  # else no agent has run here
        _add_outputs(root, {os.path.relpath(path.resolve(), root): _ANY_STATE for path in paths})


class WorkTree:
    """A snapshot of an agent's files before a run."""

    def __init__(self, root: Path, folders: Iterable[Path], left_out: Collection[Path]) -> None:
        """`root` is the project's. The files in `left_out` have fingerprints of their own."""
        self._root = root
        self._tops = sorted(set(map(top_of, folders)))
        self._left_out = left_out
        outputs = _read_outputs(root)
        self.inputs: dict[str, Path] = {}  # by their names from the project's root
        for name, path in self._candidates():
            is_output = name in outputs and outputs[name] in (_ANY_STATE, _state(path))
            if not is_output and not _is_our_output(path):
                self.inputs[name] = path

    def _candidates(self) -> Iterator[tuple[str, Path]]:
        for path in _files(self._tops):
            name = os.path.relpath(path, self._root)
            is_projects = any(fnmatch(name, pattern) for pattern in _PROJECT_FILES)
            if not (is_projects or path in self._left_out or name.endswith(_NOT_INPUT_ENDINGS)):
                yield name, path

    def note_outputs(self) -> None:
        """Records the files that the run created, so that they are not inputs unless someone edits them later.

        A file that was there before stays an input, as the user may have edited it during the run.
        """
        known = _read_outputs(self._root)
        outputs = {}
        for name, path in self._candidates():
            if name not in self.inputs and known.get(name) != _ANY_STATE:
                outputs[name] = _ANY_STATE if _is_our_output(path) else _state(path)
        _add_outputs(self._root, outputs)
