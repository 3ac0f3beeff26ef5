"""Calling a team's Python functions as tools, with globals that are new for each trial and freed after it."""

import gc
import time
import typing
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from evalmatrix.base import usercode
from evalmatrix.base.jsonvalue import Json, JsonObject, plain
from evalmatrix.suites.load import tool_definitions

_MODULES_A_SWEEP = 8
_TOOL_SECONDS_A_SWEEP = 0.2  # of CPU: tools that take less hold little, and are not worth a sweep


class ModuleCollector:
    """Frees the modules of finished trials.

    A module and its functions refer to each other, so only a full garbage collection frees one. Python runs those too
    rarely for a module that holds a database.
    """

    def __init__(self) -> None:
        self.tool_seconds = 0.0  # since the last sweep
        self._modules = 0

    def make_room(self) -> None:
        """Collects garbage once enough modules were loaded and enough tool time has passed. Called before each load."""
        self._modules += 1
        if self._modules < _MODULES_A_SWEEP or self.tool_seconds < _TOOL_SECONDS_A_SWEEP:
            return
        for clear in getattr(typing, "_cleanups", ()):  # a cached `Optional[Item]` keeps Item's whole module alive
            clear()
        gc.collect()
        self._modules = 0
        self.tool_seconds = 0.0


class PythonTools:
    """One trial's own copy of each tool module, loaded when the trial first calls one of its tools."""

    def __init__(self, collector: ModuleCollector) -> None:
        self._collector = collector
        self._modules: dict[Path, ModuleType] = {}
        self._parsers: dict[Callable[..., Any], type[BaseModel]] = {}

    async def call(self, path: Path, name: str, arguments: JsonObject, state: JsonObject, timeout: float) -> Json:
        """Calls a tool. Raises `UserCodeFailed` or `TimeoutError`."""
        if path not in self._modules:
            self._collector.make_room()
        value = await usercode.call_apart(lambda: self._timed(path, name, arguments, state), timeout)
        return plain(to_jsonable_python(value, fallback=str, inf_nan_mode="null"))

    def _timed(self, path: Path, name: str, arguments: JsonObject, state: JsonObject) -> Any:
        started = time.thread_time()
        try:
            return self._invoke(path, name, arguments, state)
        finally:
            self._collector.tool_seconds += time.thread_time() - started

    def _invoke(self, path: Path, name: str, arguments: JsonObject, state: JsonObject) -> Any:
        if path not in self._modules:
            self._modules[path] = usercode.fresh_module(path)
        function = tool_definitions.function_of(self._modules[path], name)
        if function not in self._parsers:
            self._parsers[function] = tool_definitions.arguments_model(function)
        parser = self._parsers[function]
        keywords = {}
        for field, value in parser.model_validate(arguments):
            keywords[str(parser.model_fields[field].alias)] = value
        if tool_definitions.takes_state(function):
            keywords[tool_definitions.STATE] = state
        return function(**keywords)
