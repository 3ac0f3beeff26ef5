"""Running real tools: during `record`, and where a suite marks them `live`."""

from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from pathlib import Path

from evalmatrix.base import usercode
from evalmatrix.base.jsonvalue import Json, JsonObject, plain
from evalmatrix.providers.scrub import Scrubber
from evalmatrix.run.mcp_server import McpServer
from evalmatrix.run.python_tools import ModuleCollector, PythonTools
from evalmatrix.runtime.state import ToolAnswer
from evalmatrix.runtime.toolbox import RealTools
from evalmatrix.suites.case import Case, Tool, ToolOrigin

MAX_TRIALS_AT_ONCE = 16  # unless the provider sets `concurrency`: each trial holds its own copy of the tools' data


class ToolRunner:
    """Runs a run's real tools. MCP servers start once; each trial runs Python files anew, for fresh state."""

    def __init__(self, may_run: Callable[[Tool], bool] = lambda tool: tool.live) -> None:
        self.may_run = may_run
        self._servers: dict[Path, McpServer] = {}  # by recording, which is one for each source
        self._scrubber = Scrubber(())
        self._collector = ModuleCollector()

    async def open(self, cases: Iterable[Case], scrubber: Scrubber, stack: AsyncExitStack) -> None:
        self._scrubber = scrubber
        offers = {id(case.offer): case.offer for case in cases}
        for offer in offers.values():
            for tool in offer.tools.values():
                origin = tool.origin
                if origin and origin.source.mcp and origin.recording not in self._servers and self.may_run(tool):
                    self._servers[origin.recording] = await stack.enter_async_context(McpServer.started(origin))

    def for_trial(self, case: Case) -> RealTools | None:
        if not any(tool.origin for tool in case.offer.tools.values()):
            return None
        python = PythonTools(self._collector)
        timeout = case.settings.timeouts.tool

        async def call(origin: ToolOrigin, name: str, arguments: JsonObject, state: JsonObject) -> tuple[Json, bool]:
            """The result, and whether it is an error."""
            if origin.module is None:
                return await self._servers[origin.recording].call(name, plain(arguments), timeout)
            return await python.call(origin.module, name, arguments, state, timeout), False

        async def run(tool: Tool, arguments: JsonObject, state: JsonObject) -> ToolAnswer | None:
            if tool.origin is None or not self.may_run(tool):
                return None
            try:
                value, failed = await call(tool.origin, tool.spec.name, arguments, state)
            except usercode.UserCodeFailed as error:
                value, failed = f"{type(error.__cause__).__name__}: {error.__cause__}", True
            except TimeoutError:
                return ToolAnswer(None, "timeout", done=True)  # it may yet take effect, so it counts as having done so
            value = self._scrubber.value(value)
            if failed:
                return ToolAnswer({"error": value}, "error")
            return ToolAnswer(value, done=True)

        return run
