"""Running real tools: during `record`, and where a suite marks them `live`."""

from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from evalmatrix.base import usercode
from evalmatrix.base.jsonvalue import Json, JsonObject, plain
from evalmatrix.providers.scrub import Scrubber
from evalmatrix.run.mcp_server import McpServer
from evalmatrix.runtime.toolbox import RealTools
from evalmatrix.runtime.world import ToolAnswer
from evalmatrix.suites.case import Case, Tool
from evalmatrix.suites.load import definitions


class Workshop:
    """A run's real tools. MCP servers start once; each trial runs Python files anew, for fresh state."""

    def __init__(self, may_run: Callable[[Tool], bool] = lambda tool: tool.live) -> None:
        self._may_run = may_run
        self._servers: dict[Path, McpServer] = {}  # by recording, which is one for each source
        self._needed = False
        self._scrubber = Scrubber(())

    async def open(self, cases: Iterable[Case], scrubber: Scrubber, stack: AsyncExitStack) -> None:
        self._scrubber = scrubber
        for offer in {id(case.offer): case.offer for case in cases}.values():
            for origin in (tool.origin for tool in offer.tools.values() if tool.origin and self._may_run(tool)):
                self._needed = True
                if origin.source.mcp and origin.recording not in self._servers:
                    self._servers[origin.recording] = await stack.enter_async_context(McpServer.started(origin))

    def for_trial(self, case: Case) -> RealTools | None:
        if not self._needed:
            return None
        modules: dict[Path, ModuleType] = {}

        async def run(tool: Tool, arguments: JsonObject, state: JsonObject) -> ToolAnswer | None:
            if tool.origin is None or not self._may_run(tool):
                return None
            name, path, timeout = tool.spec.name, tool.origin.module, case.settings.timeouts.tool
            try:
                if path is None:
                    value, failed = await self._servers[tool.origin.recording].call(name, plain(arguments), timeout)
                else:
                    value = await usercode.call_apart(lambda: _call(modules, path, name, arguments, state), timeout)
                    value, failed = _as_json(value), False
            except usercode.UserCodeFailed as error:
                value, failed = f"{type(error.__cause__).__name__}: {error.__cause__}", True
            except TimeoutError:
                return ToolAnswer(None, "timeout", done=True)  # it may yet take effect, so it counts as having done so
            value = self._scrubber.value(value)
            return ToolAnswer({"error": value}, "error") if failed else ToolAnswer(value, done=True)

        return run


def _call(modules: dict[Path, ModuleType], path: Path, name: str, arguments: JsonObject, state: JsonObject) -> Any:
    if path not in modules:
        modules[path] = usercode.fresh_module(path)
    function = getattr(modules[path], name)
    parsed: BaseModel = definitions.arguments_model(function).model_validate(arguments)
    fields = type(parsed).model_fields
    keywords = {str(fields[field].alias): value for field, value in parsed}
    return function(**keywords, **({definitions.STATE: state} if definitions.takes_state(function) else {}))


def _as_json(value: Any) -> Json:
    return plain(to_jsonable_python(value, fallback=str, inf_nan_mode="null"))
