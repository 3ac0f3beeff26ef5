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
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from evalmatrix.base.files import read_text, shown
from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.base.text import clip, suggest
from evalmatrix.errors import EvalmatrixError, InputError


class UserFunction(NamedTuple):
    function: Callable[..., Any]
    fingerprint: str  # of its source


class UserCodeFailed(EvalmatrixError):
    """A user's function raised. `__cause__` is what it raised."""


def describe(error: BaseException) -> str:
    """An exception on one line, with the place in the user's code that raised it."""
    ours = str(Path(__file__).parent)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    own = [frame for frame in frames if not frame.filename.startswith((sys.prefix, sys.base_prefix, "<"))]
    place = f" ({shown(Path(own[-1].filename))}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {clip(str(error), 2000)}{place}"


@lru_cache(maxsize=256)
def _code(source: str, path: Path) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)


def fresh_module(path: Path) -> ModuleType:
    """The file, run anew, so that its globals are as they were at the start."""
    source = read_text(path)
    module = ModuleType(f"{path.stem}_{fingerprint(str(path))}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(_code(source, path), module.__dict__)
    except (Exception, SystemExit) as error:
        raise InputError(f"{shown(path)}: cannot be imported: {describe(error)}") from None
    return module


def _imports(path: Path, folders: Sequence[Path]) -> Iterator[tuple[str, Path]]:
    """The modules and packages in `folders` that a file imports."""
    for statement in re.findall(r"^[ \t]*(?:from +(\w+)|import +([\w., ]+))", read_text(path), re.MULTILINE):
        for name in re.findall(r"(?:^|,) *(\w+)", "".join(statement)):
            found = (each for folder in folders for each in (folder / f"{name}.py", folder / name / "__init__.py"))
            if home := next(filter(Path.is_file, found), None):
                yield name, home


def sources(path: Path, folders: Sequence[Path]) -> list[str]:
    """The text of a file, and of all that it imports from `folders`, directly or not."""
    files, waiting = {path: read_text(path)}, [path]
    while waiting:
        for _, home in _imports(waiting.pop(), folders):
            for each in sorted(home.parent.rglob("*.py")) if home.stem == "__init__" and home not in files else [home]:
                if each not in files:
                    files[each] = read_text(each)
                    waiting.append(each)
    return list(files.values())


def source_fingerprint(path: Path, folders: Sequence[Path]) -> str:
    return fingerprint(sources(path, folders))


def let_import(path: Path, root: Path) -> None:
    """Let a file import its neighbours and the project's modules. Python knows a module by its name alone."""
    sys.path += [str(folder) for folder in (path.parent, root) if str(folder) not in sys.path]
    for name, home in _imports(path, [path.parent]):
        if (found := _installed(name)) and found.resolve() != home.resolve():
            raise InputError(f"{shown(path)}: `import {name}` would get {shown(found)}, not {shown(home)}; rename one")


def _installed(name: str) -> Path | None:
    with suppress(ImportError, ValueError):
        if (spec := importlib.util.find_spec(name)) and spec.origin:
            return Path(spec.origin)
    return None


def module_path(name: str, find: Callable[[str], Path], root: Path) -> Path:
    """The file that `file.py` or `package.module` means. Raises `ValueError`."""
    if name.endswith(".py"):
        return find(name)
    if (own := root.joinpath(*name.split(".")).with_suffix(".py")).is_file():
        return own
    if (found := _installed(name)) and found.suffix == ".py":
        return found
    raise ValueError(f'no installed module is named "{name}"; for a file, write its path with .py')


def public_functions(module: ModuleType) -> dict[str, Callable[..., Any]]:
    return {
        name: value
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__ and not name.startswith("_")
    }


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
            done.set_result(asyncio.run(finish(value)) if inspect.isawaitable(value) else value)
        except BaseException as error:  # even SystemExit must cost one trial, not the run
            failure = UserCodeFailed(describe(error))
            failure.__cause__ = error
            done.set_exception(failure)

    threading.Thread(target=work, name="evalmatrix-user-code", daemon=True).start()
    return await asyncio.wait_for(asyncio.wrap_future(done), timeout)
