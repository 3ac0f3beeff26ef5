"""`record`: real read tools answer once, and their answers become fixtures."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from evalmatrix.base.files import replace_file
from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, dumps
from evalmatrix.base.loops import run_to_end
from evalmatrix.run.mcp_server import McpServer
from evalmatrix.run.real_tools import Workshop
from evalmatrix.runtime.toolbox import RealTools
from evalmatrix.runtime.world import ToolAnswer
from evalmatrix.store.redaction import MakeRedactor
from evalmatrix.suites.case import Case, Origin, Tool
from evalmatrix.suites.fixtures import normalised
from evalmatrix.suites.load import definitions
from evalmatrix.yamlfiles.reading import Document
from evalmatrix.yamlfiles.writing import to_yaml

_COMMENT = """\
Written by `evalmatrix record`. Edit the answers freely: a later recording keeps them, but not comments.
To record a call anew, delete its fixture."""


def read_only(tool: Tool) -> bool:
    return tool.rules.effect == "read"


class Recording(Workshop):
    """Runs only tools that are known to be read-only, and each distinct call once, as its fixture will answer it."""

    def __init__(self, make_redactor: MakeRedactor | None) -> None:
        super().__init__(read_only)
        self._make_redactor = make_redactor
        self._listed: dict[Path, Json] = {}  # each MCP server's tools, by recording
        self._answers: dict[tuple[Path, str, str], asyncio.Future[ToolAnswer | None]] = {}
        self._fixtures: dict[Path, dict[str, dict[str, JsonObject]]] = {}  # by recording, tool and arguments
        self.withheld: dict[str, None] = {}  # tools that were called, and not run

    def list_tools(self, origin: Origin) -> Json:
        async def ask() -> Json:
            async with McpServer.started(origin) as server:
                return await server.tools()

        self._listed[origin.recording] = run_to_end(ask())
        return self._listed[origin.recording]

    def for_trial(self, case: Case) -> RealTools:
        real = super().for_trial(case)

        async def run(tool: Tool, arguments: JsonObject, state: JsonObject) -> ToolAnswer | None:
            if not (real and tool.origin and read_only(tool)):
                self.withheld |= {tool.spec.name: None} if tool.origin and not tool.rules.ends_turn else {}
                return None
            normal = normalised(arguments, tool.spec.parameters)
            key = tool.origin.recording, tool.spec.name, dumps(normal)
            if key not in self._answers:
                self._answers[key] = asyncio.ensure_future(real(tool, arguments, state))
            answer = await self._answers[key]
            if answer and answer.failure != "timeout":
                self._fixtures.setdefault(key[0], {}).setdefault(key[1], {})[key[2]] = self._fixture(
                    case, normal, answer
                )
            return answer

        return run

    def _fixture(self, case: Case, arguments: JsonObject, answer: ToolAnswer) -> JsonObject:
        result = answer.content if answer.failure else {"returns": answer.content}
        if self._make_redactor is None:
            return {"arguments": arguments, **result}
        # What the case's own text holds is in the suite already, and a model will go on sending it as it is.
        redactor, written = self._make_redactor([arguments, result]), "\n".join(turn.user for turn in case.turns)
        hidden = {
            key: value if as_text(value) in written else redactor.value({key: value}).popitem()[1]
            for key, value in arguments.items()
        }
        return {"arguments": hidden, **{key: redactor.value(value) for key, value in result.items()}}

    def write(self) -> Iterator[tuple[Path, int]]:
        """Each file, with the number of fixtures added to it."""
        for path in self._listed | self._fixtures:
            before: JsonObject = ((Document(path).data if path.is_file() else None) or {}).get("tools", {})
            tools = definitions.from_json(self._listed[path]) if path in self._listed else {}
            new, added = self._fixtures.get(path, {}), 0
            for name in before | new:
                kept = before.get(name, {}).get("fixtures", [])
                known = {dumps(fixture.get("arguments")) for fixture in kept}
                fresh = [each for _, each in sorted(new.get(name, {}).items()) if dumps(each["arguments"]) not in known]
                tools.setdefault(name, {})["fixtures"] = kept + fresh
                added += len(fresh)
            replace_file(path, to_yaml({"tools": tools}, _COMMENT))
            yield path, added
