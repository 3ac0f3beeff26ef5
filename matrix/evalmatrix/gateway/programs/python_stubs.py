"""Puts stubs in the place of an agent's Python functions, in the agent's own interpreter (3.9 or newer).

A function gets new code and stays the same object, so the stub holds wherever it was imported, aliased or wrapped.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import http.client
import importlib
import inspect
import json
import os
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

PATH = "/.evalmatrix/python"  # on the worker's stub server
VARIABLE = "EVALMATRIX_STUBS"  # JSON: `names` by tool, that server's `port`, and the agent's `folders`
FILE_NAME = "<stub>"  # of a stub's code
_HOOK = "_evalmatrix_stub"


class StubError(RuntimeError):
    """What a stub raises for a fixture's `error`."""


class BadStub(Exception):
    """A stub names something that cannot be replaced."""


def plain(value: Any) -> Any:
    """A value that `json` cannot write, in a form that it can. Raises `TypeError`."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=str)
    if type(value).__module__.partition(".")[0] in ("datetime", "decimal", "uuid", "pathlib"):
        return str(value)
    raise TypeError(f"the answer holds a {type(value).__name__}; return text or something JSON-like")


def _as_json(value: Any) -> Any:
    """Converts to JSON. A value with no JSON form, such as a database connection, becomes its type's name."""
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=plain))
    except Exception:
        return f"<{type(value).__name__}>"


def _arguments(signature: inspect.Signature, args: Any, kwargs: Any, *, is_method: bool) -> dict[str, Any]:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    given = list(bound.arguments.items())
    arguments = {}
    for name, value in given[1:] if is_method else given:
        if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
            arguments.update(value)
        else:
            arguments[name] = value
    return {name: _as_json(value) for name, value in arguments.items()}


def _replace_code(function: FunctionType, hook: Callable[[Any, Any], Any]) -> None:
    """The new code must be of the old one's kind, and close over as many variables."""
    variables = "".join(f"v{number}, " for number in range(len(function.__code__.co_freevars)))
    keyword = "async def" if inspect.iscoroutinefunction(function) else "def"
    source = (
        f"def enclosing({variables}):\n"
        f"    {keyword} stub(*args, {_HOOK}, **kwargs):\n"
        f"        return {_HOOK}(args, kwargs)\n"
        f"        ({variables})\n"
        f"    return stub\n"
    )
    namespace: dict[str, Any] = {}
    exec(compile(source, FILE_NAME, "exec"), namespace)
    function.__code__ = namespace["enclosing"](*function.__code__.co_freevars).__code__
    function.__kwdefaults__ = {_HOOK: hook}


class PythonStub:
    def __init__(self, tool: str, name: str, port: int, folders: list[str]) -> None:
        """`name` is `module:function`, `port` is the worker's stub server's, and `folders` are the agent's."""
        self._tool = tool
        self._name = name
        self._port = port
        self._folders = folders
        module, _, self._attributes = name.partition(":")
        self._module = module.removesuffix(".py").replace("/", ".")
        self._file: Path | None = None  # once it is known

    def notice(self, module: ModuleType) -> None:
        """Replaces the function in a module that has just run, if that is its module under any name."""
        file = _file_of(module)
        if module.__name__ == self._module or (file and self._is_its_file(file)):
            self._file = file
            self._replace(module)

    def _is_its_file(self, file: Path) -> bool:
        """Until its module is imported by the stub's name for it, the file is sought where that import would look."""
        if self._file:
            return file == self._file
        *packages, name = self._module.split(".")
        if name not in (file.stem, file.parent.name):
            return False
        for folder in (*sys.path, *self._folders):
            for path in (Path(folder, *packages, name, "__init__.py"), Path(folder, *packages, f"{name}.py")):
                if path.is_file():
                    return path.resolve() == file
        return False

    def require(self) -> None:
        """Replaces the function in every copy of its module, which it imports if need be. Raises `BadStub`."""
        try:
            module = importlib.import_module(self._module)
        except ImportError as error:
            raise self._bad(f"{self._module} cannot be imported: {error}") from None
        self._file = _file_of(module)
        self._replace(module)
        for copy in list(sys.modules.values()):
            if isinstance(copy, ModuleType):
                self.notice(copy)

    def refuse_script(self) -> None:
        """Ends this process if it runs the function's file as a script, in which nothing could replace it."""
        script = sys.argv[0]
        if script == "-m":  # Python has yet to find the module's file
            words = getattr(sys, "orig_argv", sys.argv)  # 3.10 or newer
            script = words[-len(sys.argv)].replace(".", "/") + ".py"
        if self._is_its_file(Path(script).resolve()):
            why = str(self._bad("it is in a script that is run; move the function to a module that the script imports"))
            print(why, file=sys.stderr, flush=True)
            try:
                self._ask(None, refusal=why)
            finally:
                os._exit(1)

    def _bad(self, why: str) -> BadStub:
        return BadStub(f'the stub "{self._name}" of {self._tool} cannot be put in place: {why}')

    def _find(self, module: ModuleType) -> tuple[FunctionType, bool]:
        """The undecorated function, so that its decorators still run; and whether it takes `self` or `cls`."""
        owner: Any = None
        found: Any = module
        for attribute in self._attributes.split("."):
            if not hasattr(found, attribute):
                raise self._bad(f'there is no "{attribute}"; mend the name')
            owner, found = found, getattr(found, attribute)
        is_method = inspect.ismethod(found)
        if inspect.isclass(owner):
            is_method = not isinstance(inspect.getattr_static(owner, attribute, None), staticmethod)
        function = inspect.unwrap(getattr(found, "__func__", found))
        if not isinstance(function, FunctionType):
            raise self._bad(f"it is a {type(found).__name__}; name a Python function that it calls")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise self._bad("it is a generator; name a function that returns its result")
        return function, is_method

    def _replace(self, module: ModuleType) -> None:
        function, is_method = self._find(module)
        replaced_for = function.__dict__.setdefault(_HOOK, self._tool)
        if replaced_for != self._tool:
            raise self._bad(f"{replaced_for} has the same function as its stub; give each tool its own")
        if _HOOK in (function.__kwdefaults__ or ()):
            return
        signature = inspect.signature(function)
        _replace_code(
            function, lambda args, kwargs: self._ask(_arguments(signature, args, kwargs, is_method=is_method))
        )
        function.__dict__["__signature__"] = signature
        self._ask(None)

    def _ask(self, arguments: dict[str, Any] | None, refusal: str = "") -> Any:
        """Without arguments, it tells the server that the stub is in place, or why it cannot be."""
        connection = http.client.HTTPConnection("127.0.0.1", self._port)
        body = json.dumps({"tool": self._tool, "arguments": arguments, "refusal": refusal}, ensure_ascii=False)
        try:
            connection.request("POST", PATH, body.encode(errors="replace"), {"content-type": "application/json"})
            response = connection.getresponse()
            content = json.loads(response.read())
        finally:
            connection.close()
        if response.status == http.HTTPStatus.OK:
            return content
        message = content.get("message") or content["error"]
        if response.status == http.HTTPStatus.GATEWAY_TIMEOUT:
            raise TimeoutError(message)
        raise StubError(message)


def _file_of(module: ModuleType) -> Path | None:
    file = vars(module).get("__file__")
    return Path(file).resolve() if isinstance(file, str) else None


@functools.cache
def install() -> list[PythonStub]:
    """From now on, each function is replaced as soon as its module has run."""
    if VARIABLE not in os.environ:
        return []
    order = json.loads(os.environ[VARIABLE])
    stubs = [PythonStub(tool, name, order["port"], order["folders"]) for tool, name in order["names"].items()]
    for stub in stubs:
        stub.refuse_script()
    run_module = SourceFileLoader.exec_module

    def exec_module(self: SourceFileLoader, module: ModuleType) -> None:
        run_module(self, module)
        for stub in stubs:
            stub.notice(module)

    if stubs:
        SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign, assignment]
    return stubs
