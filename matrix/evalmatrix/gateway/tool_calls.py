"""Records in the trace the tool calls that an agent runs itself, and their results."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, dumps, fingerprint, parsed
from evalmatrix.gateway.history import HandedCall, results_after
from evalmatrix.runtime.stage import Stage
from evalmatrix.runtime.state import ToolAnswer
from evalmatrix.suites.case import Case, Tool
from evalmatrix.transcript import Assistant, Call, Message, Request, ToolResult, exchanges

_SHORTEST_ID = 8

# How frameworks word a tool's exception. OpenAI's protocols have no flag for one.
_ERROR_TEXT = re.compile(r"Error(?::| executing tool| invoking tool)|An error occurred while running the tool")


class RecordingObserver(Protocol):
    """Lets `evalmatrix record` observe an agent's requests, tools and real results."""

    def saw_request(self, request: Request) -> None: ...

    def saw_tools(self, case: Case, tools: Iterable[Tool]) -> None: ...

    def saw_answer(self, case: Case, call: Call, tool: Tool, answer: ToolAnswer) -> None: ...


def _as_answer(result: ToolResult) -> ToolAnswer:
    content = result.content
    value = parsed(content) if isinstance(content, str) else None
    if isinstance(value, dict | list):
        content = value
    if result.is_error:
        return ToolAnswer(content, "error")
    return ToolAnswer(content, done=True)


def _read_for_errors(answer: ToolAnswer) -> ToolAnswer:
    """Marks a result as an error if it reads as one, though the agent did not flag it."""
    content = answer.content
    has_error_field = isinstance(content, dict) and bool(content.get("error"))
    if has_error_field or (isinstance(content, str) and _ERROR_TEXT.match(content)):
        return answer._replace(failure="error", done=False)
    return answer


def _turn_call(name: str, arguments: Json) -> Call:
    text = arguments if isinstance(arguments, str) else dumps(arguments)
    value = parsed(text or "{}")
    return Call(name, value if isinstance(value, dict) else text)


class ToolCallRecorder:
    """Matches the calls given to an agent with their results and stubs' calls, for one trial."""

    def __init__(self, stage: Stage, recording: RecordingObserver | None) -> None:
        self._stage = stage
        self._recording = recording
        self._numbers = itertools.count(1)
        self._ids: set[str] = set()
        self._open: list[HandedCall] = []
        self._own_calls: Counter[str] = Counter()  # on record, and made by the agent's code, not its model
        self.turn = 0

    def hand(self, call: Call, tool: Tool, step: int) -> HandedCall:
        """Notes a call that the agent is to run. Results are matched by id, so a short or repeated id is replaced."""
        while len(call.id) < _SHORTEST_ID or call.id in self._ids:
            call = replace(call, id=f"call_evalmatrix_{next(self._numbers)}")
        self._ids.add(call.id)
        handed = HandedCall(call, tool, step, self.turn)
        self._open.append(handed)
        return handed

    def settle(self, handed: HandedCall, result: ToolResult) -> None:
        """Takes the first result that the agent gives for a call."""
        if handed.settled:
            return
        answer = _as_answer(result)
        in_turn = handed.turn == self.turn
        settled = self._stage.toolbox.settle(handed.call, handed.tool, _read_for_errors(answer), in_turn=in_turn)
        if not in_turn and not settled.stub:
            settled = replace(settled, answered_in=self._stage.opening)
        handed.settled = True
        self._open.remove(handed)
        self._stage.amend(handed.step, settled)
        if self._recording:
            self._recording.saw_answer(self._stage.case, handed.call, handed.tool, answer)

    def note_possible_repeat(self, step: int) -> None:
        """Marks a write that a fixture answered as possibly repeated, unless it is idempotent."""
        [call] = [each.call for each in exchanges(self._stage.steps) if each.step == step]
        result = self._stage.steps[step]
        assert isinstance(result, ToolResult) and isinstance(call.arguments, dict)
        rules = self._stage.case.suite.tools[call.name].rules
        if not rules.idempotent and call.arguments.get(rules.idempotency_key or "") is None:
            self._stage.amend(step, replace(result, unknown="repeated"))

    def answer_stub(self, call: Call) -> ToolResult:
        """Answers and records a stub's call. It takes effect whether or not a model asked for it."""
        waiting = [each for each in self._open if each.call.name == call.name]
        alike = [each for each in waiting if _agree(each.call.arguments, call.arguments)]
        asked_at = tuple(handed.step for handed in alike or waiting)
        result = replace(self._stage.toolbox.call_stub(call), stub="called", asked_at=asked_at)
        self._stage.record_for_agent(call, result)
        return result

    async def answer_turn_call(self, name: str, arguments: Json) -> ToolResult:
        """Answers `turn.call`, by which the agent's own code reaches a tool of the suite's."""
        call = _turn_call(name, arguments)
        tool = self._stage.case.suite.tools.get(name)
        if tool and tool.rules.stub and isinstance(call.arguments, dict):
            return self.answer_stub(call)
        self._own_calls[fingerprint(call.name, call.arguments)] += 1
        return await self._stage.act_for_agent(call)

    def record_unrecognised(self, messages: Sequence[Message], indexes: Sequence[int]) -> list[str]:
        """Records the suite's tools that the agent ran with no call from the gateway. Returns their names."""
        in_request: Counter[str] = Counter()
        names = []
        for index in indexes:
            reply = messages[index]
            assert isinstance(reply, Assistant)
            for call, result in zip(reply.calls, results_after(messages, index), strict=False):
                tool = self._stage.case.suite.tools.get(call.name)
                key = fingerprint(call.name, call.arguments)
                in_request[key] += 1
                if tool and in_request[key] > self._own_calls[key]:
                    self._own_calls[key] += 1
                    answer = _read_for_errors(_as_answer(result))
                    settled = self._stage.toolbox.settle(call, tool, answer, in_turn=True)
                    self._stage.record_for_agent(call, settled)
                    if not tool.rules.stub:
                        names.append(call.name)
        return names


def _agree(asked: Json, made: Json) -> bool:
    """Whether each argument that both have is the same, as text."""
    if not (isinstance(asked, dict) and isinstance(made, dict)):
        return False
    return all(str(asked[name]) == str(made[name]) for name in asked.keys() & made.keys())
