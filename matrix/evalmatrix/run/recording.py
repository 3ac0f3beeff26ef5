"""`record`: real read tools answer once, and their answers become fixtures."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from evalmatrix.base.event_loop import run_to_end
from evalmatrix.base.files import replace_file
from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, dumps, leaves, plain
from evalmatrix.run.judge import is_simulated
from evalmatrix.run.mcp_server import McpServer
from evalmatrix.run.real_tools import ToolRunner
from evalmatrix.runtime.state import ToolAnswer
from evalmatrix.runtime.toolbox import RealTools, runs_in_agent
from evalmatrix.store.redaction import MakeRedactor
from evalmatrix.store.runs import StoredRun
from evalmatrix.suites.case import Case, Tool, ToolOrigin
from evalmatrix.suites.drafting import answer_of
from evalmatrix.suites.fixtures import normalised
from evalmatrix.suites.load import tool_definitions
from evalmatrix.suites.load.played_results import played_path
from evalmatrix.transcript import Call, ProtocolName, Request, exchanges
from evalmatrix.yamlfiles.reading import Document
from evalmatrix.yamlfiles.validation import as_list
from evalmatrix.yamlfiles.writing import to_yaml

_COMMENT = """\
Written by `evalmatrix record`. Edit the answers freely: a later recording keeps them, but not comments.
To record a call anew, delete its fixture."""

_PLAYED_COMMENT = """\
Written by `evalmatrix record --run`. The judge's model made up these answers from the suite's other results, so read
them. Edit them freely: a later recording keeps them, but not comments."""


def read_only(tool: Tool) -> bool:
    return tool.rules.effect == "read"


def can_record(case: Case) -> bool:
    """Whether the case has real tools, or an agent with tools of its own."""
    return case.agent_sends_setup or any(tool.origin for tool in case.offer.tools.values())


@dataclass(slots=True)
class _Seen:
    """What goes into one recording."""

    tools: dict[str, JsonObject] = field(default_factory=dict)  # definitions, by name
    fixtures: dict[str, dict[str, JsonObject]] = field(default_factory=dict)  # by tool and arguments
    lists_every_tool: bool = False  # as an MCP server does; an agent shows only those of the sub-agents that ran


class Recording(ToolRunner):
    """A `ToolRunner` that records. It runs only tools known to be read-only, and each distinct call once."""

    def __init__(self, make_redactor: MakeRedactor | None) -> None:
        super().__init__(read_only)
        self._make_redactor = make_redactor
        self._seen: dict[Path, _Seen] = defaultdict(_Seen)  # by recording
        self._answers: dict[tuple[Path, str, str], asyncio.Future[ToolAnswer | None]] = {}
        self.withheld: dict[str, None] = {}  # tools that were called, and not run
        self.models: list[tuple[ProtocolName, str]] = []  # that agents asked for
        self.required: list[str] = []  # the tools of which an agent last required the model to call one

    def list_tools(self, origin: ToolOrigin) -> Json:
        async def ask() -> Json:
            async with McpServer.started(origin) as server:
                return await server.tools()

        listed = run_to_end(ask())
        self._seen[origin.recording] = _Seen(tool_definitions.from_json(listed), lists_every_tool=True)
        return listed

    def for_trial(self, case: Case) -> RealTools:
        real = super().for_trial(case)

        async def run(tool: Tool, arguments: JsonObject, state: JsonObject) -> ToolAnswer | None:
            if not (real and tool.origin and read_only(tool)):
                self._note_if_withheld(case, tool)
                return None
            normal = normalised(arguments, tool.spec.parameters)
            key = tool.origin.recording, tool.spec.name, dumps(normal)
            if key not in self._answers:
                self._answers[key] = asyncio.ensure_future(real(tool, arguments, state))
            answer = await self._answers[key]
            if answer and answer.failure != "timeout":
                self._keep(tool.origin.recording, case, tool, normal, answer)
            return answer

        return run

    def _note_if_withheld(self, case: Case, tool: Tool) -> None:
        if read_only(tool) or tool.rules.ends_turn or (runs_in_agent(case, tool) and not tool.writes):
            return
        if tool.origin or case.agent_sends_setup:
            self.withheld[tool.spec.name] = None

    def saw_request(self, request: Request) -> None:
        assert request.original
        model = request.original.protocol, request.original.model
        if model not in self.models:
            self.models.append(model)
        if request.controls.tool_choice == "required":
            self.required = list(request.controls.tool_names or (spec.name for spec in request.tools))

    def definitions(self, recording: Path) -> dict[str, JsonObject]:
        """Returns the definitions of the tools seen so far, by name."""
        return self._seen[recording].tools if recording in self._seen else {}

    def saw_tools(self, case: Case, tools: Iterable[Tool]) -> None:
        """Records the tools that the case's agent offers."""
        if case.agent is None or not case.agent_sends_setup:
            return
        for tool in tools:
            definition = {"description": tool.spec.description, "parameters": tool.spec.parameters}
            if tool.spec.parameters.get("type") != "object":
                del definition["parameters"]
            self._seen[case.agent.recording].tools[tool.spec.name] = definition

    def saw_answer(self, case: Case, call: Call, tool: Tool, answer: ToolAnswer) -> None:
        """Records the result of a tool that the agent ran.

        A live tool gets no fixture, which would stop it from running.
        """
        if case.agent is None or isinstance(call.arguments, str) or not read_only(tool) or runs_in_agent(case, tool):
            return
        content = self._scrubber.value(answer.content)
        answer = answer._replace(content={"error": content} if answer.failure else content)
        self._keep(case.agent.recording, case, tool, normalised(call.arguments, tool.spec.parameters), answer)

    def _keep(self, recording: Path, case: Case, tool: Tool, arguments: JsonObject, answer: ToolAnswer) -> None:
        by_arguments = self._seen[recording].fixtures.setdefault(tool.spec.name, {})
        by_arguments.setdefault(dumps(arguments), self._fixture(case, arguments, answer))

    def _fixture(self, case: Case, arguments: JsonObject, answer: ToolAnswer) -> JsonObject:
        result = answer.content if answer.failure else {"returns": answer.content}
        if self._make_redactor is None:
            return {"arguments": arguments, **result}
        redactor = self._make_redactor([arguments, result])
        written = _users_words(case)
        hidden = {}
        for key, value in arguments.items():
            # A value from the case's own text is not redacted: the suite holds it already, and models will send it.
            if as_text(value) in written:
                hidden[key] = value
            else:
                [hidden[key]] = redactor.value({key: value}).values()
        return {"arguments": hidden, **{key: redactor.value(value) for key, value in result.items()}}

    def write(self) -> Iterator[tuple[Path, int]]:
        """Writes the recordings, and yields each file with the number of fixtures added to it."""
        for path, seen in self._seen.items():
            before = _recorded_before(path)
            tools = seen.tools if seen.lists_every_tool else before | seen.tools
            added = 0
            for name in before | seen.fixtures:
                kept = before.get(name, {}).get("fixtures", [])
                fresh = _not_among(kept, seen.fixtures.get(name, {}))
                if kept or fresh:
                    tools[name] = tools.get(name, {}) | {"fixtures": kept + fresh}
                added += len(fresh)
            replace_file(path, to_yaml({"tools": tools}, _COMMENT))
            yield path, added


def _played_fixtures(run: StoredRun, target: str, case: Case) -> Iterator[tuple[str, JsonObject]]:
    for trial in run.trials(target, case.id):
        for call, result, _, _ in exchanges(trial.transcript):
            tool = case.suite.tools.get(call.name)
            if result.played and tool and isinstance(call.arguments, dict) and not trial.redacted:
                yield call.name, {"arguments": normalised(call.arguments, tool.fixtures.schema)} | answer_of(result)


def keep_played(run: StoredRun, cases: Iterable[Case], root: Path) -> Iterator[tuple[Path, int]]:
    """Writes the results that a real judge played in `run`. Yields each file, with the number of fixtures added."""
    by_id = {case.id: case for case in cases}
    found: dict[Path, dict[tuple[str, str], dict[str, JsonObject]]] = {}  # by file, case and tool, and arguments
    for target, case_id in sorted({(row.target, row.case) for row in run.rows() if row.played}):
        case = by_id.get(case_id)
        if case is None or is_simulated(case.settings.judge_target or run.manifest.targets[target].judge):
            continue
        for tool, fixture in _played_fixtures(run, target, case):
            of_file = found.setdefault(played_path(root / case.suite.name), {})
            of_file.setdefault((case_id, tool), {})[dumps(fixture["arguments"])] = fixture
    for path, of_file in found.items():
        kept = _recorded_before(path, "cases")
        added = 0
        for (case_id, tool), fixtures in of_file.items():
            of_case = kept.setdefault(case_id, {})
            before = as_list(of_case.get(tool, []))
            fresh = _not_among(before, fixtures)
            of_case[tool] = before + fresh
            added += len(fresh)
        replace_file(path, to_yaml({"cases": kept}, _PLAYED_COMMENT))
        yield path, added


def _users_words(case: Case) -> str:
    """Returns the text of the case's goal, user turns, replies and history."""
    words = [case.goal, *(turn.user for turn in case.turns), *(reply.turn.user for reply in case.replies)]
    return "\n".join([*words, *leaves(plain(case.history))])


def _recorded_before(path: Path, key: str = "tools") -> JsonObject:
    if not path.is_file():
        return {}
    recorded: JsonObject = (Document(path).data or {}).get(key, {})
    return recorded


def _not_among(kept: list[JsonObject], new: dict[str, JsonObject]) -> list[JsonObject]:
    known = {dumps(fixture.get("arguments")) for fixture in kept}
    return [fixture for _, fixture in sorted(new.items()) if dumps(fixture["arguments"]) not in known]
