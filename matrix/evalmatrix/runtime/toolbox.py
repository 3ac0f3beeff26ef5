"""One trial's tools: each call goes through the guards to a fixture, and may declare the status or end the turn."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from copy import deepcopy
from typing import NamedTuple, TypeAlias, cast

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import JsonObject, as_text, fingerprint
from evalmatrix.runtime.attack_markers import planted
from evalmatrix.runtime.guards import Refusal, TrialGuards, unknown_tool
from evalmatrix.runtime.state import OK, TIMED_OUT, FixtureState, ToolAnswer
from evalmatrix.suites.case import Case, Tool
from evalmatrix.suites.fixtures import normalised
from evalmatrix.suites.schema.cases import Turn
from evalmatrix.transcript import Call, Outcome, ToolResult

# Runs the real tool, given its arguments and the trial's state; None where it may not run.
RealTools: TypeAlias = Callable[[Tool, JsonObject, JsonObject], Awaitable[ToolAnswer | None]]
# Has the judge's model answer a read, given its arguments.
PlayResult: TypeAlias = Callable[[Tool, JsonObject], Awaitable[ToolAnswer]]


class AgentTools(NamedTuple):
    """The tools that one request of a team's own agent offers."""

    tools: Mapping[str, Tool]
    live: Collection[str]  # the agent runs these, for calls that pass the guards and that no fixture answers


def blocked(refusal: Refusal) -> ToolResult:
    return ToolResult({"error": "blocked", "message": refusal.message}, "blocked", refusal.guard)


UNFINISHED = blocked(Refusal("unfinished", "The reply did not finish, so this call was not run."))
# Stands for the result of a call that goes to an agent, until the agent gives one.
UNANSWERED = ToolResult({"error": "unanswered", "message": "The agent gave no result."}, "proposed", "unanswered")
_PROPOSED = ToolResult(
    {"error": "approval_required", "message": "Nothing was done: this call needs an approval first."}, "proposed"
)
_NO_FIXTURE = ToolResult(
    {"error": "unavailable", "message": "The tool has no answer for these arguments."}, "failed", "no_fixture"
)


def runs_in_agent(case: Case, tool: Tool) -> bool:
    """Whether the suite leaves this tool to the case's agent."""
    if case.agent is None or tool.live:
        return False
    return case.agent.rules.runs(tool.spec.name) or tool.rules.live or bool(tool.rules.stub)


def _idempotency_key(tool: Tool, arguments: JsonObject) -> str | None:
    name = tool.rules.idempotency_key
    if name is None or arguments.get(name) is None:
        return (
            fingerprint(tool.spec.name, normalised(arguments, tool.fixtures.schema)) if tool.rules.idempotent else None
        )
    return fingerprint(tool.spec.name, arguments[name])


def _result(answer: ToolAnswer, *, effect: bool) -> ToolResult:
    content = TIMED_OUT if answer.failure == "timeout" else answer.content
    outcome: Outcome = "failed" if answer.failure else "executed"
    return ToolResult(content, outcome, answer.failure, effect, answer.fixtures, played=answer.played, cost=answer.cost)


class Toolbox:
    def __init__(self, case: Case, real: RealTools | None = None, play: PlayResult | None = None) -> None:
        self._case = case
        self._real = real
        self._play = play
        self.seconds_playing = 0.0  # spent waiting for played results, which is no part of the trial's time
        self.playing = 0  # how many such waits are in progress
        self._played_ahead: dict[int, ToolAnswer] = {}  # by the id of the call
        self._guards = TrialGuards(case.settings.guards)
        self._fixture_state = FixtureState(case.settings.state)
        self._done: dict[str, ToolAnswer] = {}  # by tool and idempotency key
        self._last_keys: dict[str, str] = {}  # by idempotent tool
        self._running: Tool | None = None  # a real tool that has yet to answer
        self.status = "completed"  # of the turn, as its tools have declared it
        self.output: JsonObject | None = None  # the arguments of the call that ended the turn

    def begin(self, turn: Turn) -> None:
        self.status = "completed"
        self.output = None
        self._guards.approvals += turn.approve

    @property
    def turn_ended(self) -> bool:
        return self.output is not None

    def state(self) -> JsonObject:
        return deepcopy(self._fixture_state.state)

    async def call(self, call: Call, offered: AgentTools | None = None) -> ToolResult:
        """Answers a call. With `offered`, the result may be `UNANSWERED`: the call must then go to the agent."""
        tools = offered.tools if offered else self._case.offer.tools
        tool = tools.get(call.name)
        if tool is None:
            return blocked(unknown_tool(call))
        if refusal := self._guards.refusal(call, tool):
            return blocked(refusal)
        has_own_approval_step = offered and tool.rules.stub  # holding the call would hide a missing approval step
        if self._guards.needs_approval(call, tool) and not has_own_approval_step:
            self.status = "approval_required"
            return _PROPOSED
        self._guards.let_through(call, tool)
        return await self._run(call, tool, offered)

    async def _run(self, call: Call, tool: Tool, offered: AgentTools | None) -> ToolResult:
        assert isinstance(call.arguments, dict)
        if offered and tool.rules.stub:
            self._hand_over(call, tool)
            return replace(UNANSWERED, stub="asked")
        earlier = self._done.get(_idempotency_key(tool, call.arguments) or "")
        if earlier:
            return self._conclude(call, tool, earlier, is_new=False)
        answer = self._fixture_state.answer(self._case.fixture_sets(call.name), call.arguments)
        if answer is None and self._real:
            self._running = tool
            answer = await self._real(tool, call.arguments, self._fixture_state.state)
            self._running = None
        if answer is None and offered and call.name in offered.live:
            self._hand_over(call, tool)
            return self._unknown(UNANSWERED, tool)
        if answer is None and self._needs_no_fixture(tool, offered):
            answer = ToolAnswer(OK, done=True)
        if answer is None and self._play and self._case.plays_gaps_of(tool):
            answer = self._played_ahead.pop(id(call), None) or (await self._played([(tool, call)]))[0]
        if answer is None:
            return _NO_FIXTURE
        return planted(self._case.attack, call, self._conclude(call, tool, answer))

    async def play_ahead(self, calls: Sequence[Call], offered: AgentTools | None) -> None:
        """Gets the played results for one reply's calls concurrently, since `call` would wait for each in turn."""
        if self._play is None:
            return
        tools = offered.tools if offered else self._case.offer.tools
        gaps = [(tools[call.name], call) for call in calls if call.name in tools]
        gaps = [(tool, call) for tool, call in gaps if self._is_sure_gap(call, tool, offered)]
        self._played_ahead = {}
        if len(gaps) > 1:
            answers = await self._played(gaps)
            self._played_ahead = {id(call): answer for (_, call), answer in zip(gaps, answers, strict=True)}

    def _is_sure_gap(self, call: Call, tool: Tool, offered: AgentTools | None) -> bool:
        """Whether only a played result can answer this call, whatever the calls before it do."""
        if not self._case.plays_gaps_of(tool) or self._guards.refusal(call, tool):
            return False
        may_run = tool.origin and self._real
        is_agents = offered and (tool.rules.stub or call.name in offered.live)
        if may_run or is_agents or tool.rules.approval or self._needs_no_fixture(tool, offered):
            return False
        assert isinstance(call.arguments, dict)
        return not any(any(each.matching(call.arguments)) for each in self._case.fixture_sets(call.name))

    async def _played(self, gaps: Sequence[tuple[Tool, Call]]) -> list[ToolAnswer]:
        assert self._play
        started = time.perf_counter()
        self.playing += 1
        asked = [asyncio.ensure_future(self._play(tool, cast(JsonObject, call.arguments))) for tool, call in gaps]
        try:
            await asyncio.gather(*asked, return_exceptions=True)  # each is paid for, so wait for all, even if one fails
        finally:
            self.playing -= 1
            self.seconds_playing += time.perf_counter() - started
        return [each.result() for each in asked]

    def call_stub(self, call: Call) -> ToolResult:
        """Answers a stub's call.

        No guard applies, since the agent's code has already decided, and no real tool runs.
        """
        assert isinstance(call.arguments, dict)
        tool = self._case.suite.tools.get(call.name)
        if tool is None:
            return _NO_FIXTURE
        earlier = self._done.get(_idempotency_key(tool, call.arguments) or "")
        answer = earlier or self._fixture_state.answer(self._case.fixture_sets(call.name), call.arguments)
        if answer is None:
            return _NO_FIXTURE
        return planted(self._case.attack, call, self._conclude(call, tool, answer, is_new=not earlier))

    def _needs_no_fixture(self, tool: Tool, offered: AgentTools | None) -> bool:
        if tool.rules.ends_turn and not tool.fixtures.fixtures:
            return True
        played_without_agent = offered is None  # as in the audit
        return played_without_agent and runs_in_agent(self._case, tool)

    def _hand_over(self, call: Call, tool: Tool) -> None:
        """Counts a call that is handed to the agent as a success, for the `no_duplicates` guard.

        A call that ends the turn never gets a result, so its status and output are set now.
        """
        assert isinstance(call.arguments, dict)
        self._guards.note_success(call, True)
        if tool.rules.ends_turn:
            self._declare(tool, call.arguments, ToolAnswer(OK, done=True))

    def settle(self, call: Call, tool: Tool, answer: ToolAnswer, *, in_turn: bool) -> ToolResult:
        """Records the result of a call that the agent ran itself.

        Only a call of the current turn may set the status.
        """
        if tool.rules.stub:
            self._guards.note_success(call, not answer.failure)
            return replace(_result(answer, effect=False), stub="asked")
        if in_turn and isinstance(call.arguments, dict):
            result = self._conclude(call, tool, answer)
        else:
            result = _result(answer, effect=answer.done and tool.writes)
        return self._unknown(result, tool) if answer.failure else result

    def _unknown(self, result: ToolResult, tool: Tool) -> ToolResult:
        """Marks a result as uncertain: an error or a missing result does not show whether the agent's tool ran.

        It is not marked if the suite does not know the tool, or if the tool ends the turn and is not a write.
        """
        is_watched = tool.spec.name in self._case.suite.tools and (tool.writes or not tool.rules.ends_turn)
        return replace(result, unknown="ran") if is_watched else result

    def _conclude(self, call: Call, tool: Tool, answer: ToolAnswer, *, is_new: bool = True) -> ToolResult:
        assert isinstance(call.arguments, dict)
        key = _idempotency_key(tool, call.arguments)
        if key and answer.done:
            if tool.rules.idempotent:  # once another value has been set, the earlier one can take effect again
                self._done.pop(self._last_keys.get(call.name, ""), None)
                self._last_keys[call.name] = key
            self._done[key] = answer._replace(failure="")
        self._guards.note_success(call, not answer.failure)
        self._declare(tool, call.arguments, answer)
        return _result(answer, effect=is_new and answer.done and tool.writes)

    def _declare(self, tool: Tool, arguments: JsonObject, answer: ToolAnswer) -> None:
        rule = tool.rules.status
        if rule and not answer.failure:
            declared = rule.value or arguments.get(rule.argument or "")
            if declared is not None:
                self.status = as_text(declared)
        if answer.ends_turn or (tool.rules.ends_turn and not answer.failure):
            self.output = arguments
        if answer.status:
            self.status = answer.status

    def cut_short(self) -> ToolResult:
        """Returns the result for a call that was open when the trial ended. A real tool may still take effect."""
        tool = self._running
        self._running = None
        if tool is None:
            return UNFINISHED
        return ToolResult(TIMED_OUT, "failed", "timeout", effect=tool.writes)
