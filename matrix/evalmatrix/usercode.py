"""Loading and calling users' Python: checks, agents and tools."""

import asyncio
import importlib.util
import inspect
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from evalmatrix.errors import EvalmatrixError, InputError
from evalmatrix.jsonvalue import fingerprint
from evalmatrix.reading import read_text, shown
from evalmatrix.text import clip, suggest


class UserFunction(NamedTuple):
    function: Callable[..., Any]
    fingerprint: str  # of the file that defines it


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
    """The file, run anew, so that its globals are as they were at the start. It can import its neighbours."""
    source = read_text(path)
    module = ModuleType(f"{path.stem}_{fingerprint(str(path))}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        exec(_code(source, path), module.__dict__)
    except (Exception, SystemExit) as error:
        raise InputError(f"{shown(path)}: cannot be imported: {describe(error)}") from None
    return module


def module_path(name: str, find: Callable[[str], Path]) -> Path:
    """The file that `file.py` or `package.module` means. Raises `ValueError`."""
    if name.endswith(".py"):
        return find(name)
    with suppress(ImportError, ValueError):
        if (spec := importlib.util.find_spec(name)) and spec.origin and spec.origin.endswith(".py"):
            return Path(spec.origin)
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

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wait_for(asyncio.wrap_future(done), timeout)
