"""Loading and calling users' Python: checks, agents and tools."""

import asyncio
import importlib.util
import inspect
import re
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import lru_cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from evalmatrix.base.files import read_text, shown
from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.base.text import clip, suggest
from evalmatrix.errors import EvalmatrixError, InputError

_IMPORT = re.compile(r"^[ \t]*(?:from +(\w+)|import +([\w., ]+))", re.MULTILINE)
_FIRST_OF_EACH = re.compile(r"(?:^|,) *(\w+)")  # a and c, in `a.b, c as d`


class UserFunction(NamedTuple):
    function: Callable[..., Any]
    fingerprint: str  # of its source


class UserCodeFailed(EvalmatrixError):
    """A user's function raised. `__cause__` is what it raised."""


def describe(error: BaseException) -> str:
    """An exception on one line, with the place in the user's code that raised it."""
    not_the_users = (str(Path(__file__).parent), sys.prefix, sys.base_prefix, "<")
    text = f"{type(error).__name__}: {clip(str(error), 2000)}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(not_the_users):
            return f"{text} ({shown(Path(frame.filename))}:{frame.lineno})"
    return text


@lru_cache(maxsize=256)
def _code(source: str, path: Path) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)


def fresh_module(path: Path) -> ModuleType:
    """Runs a file as a new module, so that its globals start fresh. Raises `InputError` if it cannot be imported."""
    source = read_text(path)
    module = ModuleType(f"{path.stem}_{fingerprint(str(path))}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(_code(source, path), module.__dict__)
    except (Exception, SystemExit) as error:
        raise InputError(f"{shown(path)}: cannot be imported: {describe(error)}") from None
    return module


def _home_of(name: str, folders: Sequence[Path]) -> Path | None:
    for folder in folders:
        for path in (folder / f"{name}.py", folder / name / "__init__.py"):
            if path.is_file():
                return path
    return None


def _imports(path: Path, folders: Sequence[Path]) -> Iterator[tuple[str, Path]]:
    """The modules and packages in `folders` that a file imports."""
    for after_from, after_import in _IMPORT.findall(read_text(path)):
        for name in _FIRST_OF_EACH.findall(after_from or after_import):
            home = _home_of(name, folders)
            if home:
                yield name, home


def sources(path: Path, folders: Sequence[Path]) -> list[str]:
    """Returns the text of a file and of all that it imports from `folders`, transitively, with packages in full.

    Relative imports, dynamic imports and packages without an `__init__.py` are not followed.
    """
    texts = {path: read_text(path)}
    waiting = [path]
    while waiting:
        for _, home in _imports(waiting.pop(), folders):
            files = [home]
            if home.stem == "__init__" and home not in texts:
                files = sorted(home.parent.rglob("*.py"))
            for file in files:
                if file not in texts:
                    texts[file] = read_text(file)
                    waiting.append(file)
    return list(texts.values())


def source_fingerprint(path: Path, folders: Sequence[Path]) -> str:
    return fingerprint(sources(path, folders))


def let_import(path: Path, root: Path) -> None:
    """Adds a file's folder and the project's root to `sys.path`.

    Raises `InputError` if the file imports a neighbour, but Python would find another module of that name first.
    """
    for folder in map(str, (path.parent, root)):
        if folder not in sys.path:
            sys.path.append(folder)
    for name, home in _imports(path, [path.parent]):
        found = _installed(name)
        if found and found.resolve() != home.resolve():
            raise InputError(f"{shown(path)}: `import {name}` would get {shown(found)}, not {shown(home)}; rename one")


def _installed(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    if spec is None or not spec.origin:
        return None
    return Path(spec.origin)


def module_path(name: str, find: Callable[[str], Path], root: Path) -> Path:
    """The file that `file.py` or `package.module` means. Raises `ValueError`."""
    if name.endswith(".py"):
        return find(name)
    in_project = root.joinpath(*name.split(".")).with_suffix(".py")
    if in_project.is_file():
        return in_project
    installed = _installed(name)
    if installed and installed.suffix == ".py":
        return installed
    raise ValueError(f'no installed module is named "{name}"; for a file, write its path with .py')


def public_functions(module: ModuleType) -> dict[str, Callable[..., Any]]:
    """Returns the public functions that the module defines, not those that it imports."""
    functions: dict[str, Callable[..., Any]] = {}
    for name, value in vars(module).items():
        if inspect.isfunction(value) and value.__module__ == module.__name__ and not name.startswith("_"):
            functions[name] = value
    return functions


def function_in(module: ModuleType, name: str) -> Callable[..., Any]:
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        raise ValueError(f'unknown function "{name}"; {suggest(name, public_functions(module))}')
    return function


async def call_apart(function: Callable[[], Any], timeout: float) -> Any:
    """Call a sync or async function in a thread of its own, so that it can block neither the run nor its exit.

    Raises `UserCodeFailed`, or `TimeoutError`, after which the thread is abandoned.
    """
    done: Future[Any] = Future()
    done.set_running_or_notify_cancel()

    async def finish(pending: Awaitable[Any]) -> Any:
        return await asyncio.wait_for(pending, timeout + 1)

    def work() -> None:
        try:
            value = function()
            if inspect.isawaitable(value):
                value = asyncio.run(finish(value))
            done.set_result(value)
        except BaseException as error:  # even SystemExit must cost one trial, not the run
            failure = UserCodeFailed(describe(error))
            failure.__cause__ = error
            done.set_exception(failure)

    threading.Thread(target=work, name="evalmatrix-user-code", daemon=True).start()
    return await asyncio.wait_for(asyncio.wrap_future(done), timeout)
