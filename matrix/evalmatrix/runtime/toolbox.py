"""One trial's tools: each call goes through the guards to a fixture, and may declare the status or end the turn."""

from collections.abc import Awaitable, Callable
from copy import deepcopy
from typing import TypeAlias

from evalmatrix.base.jsonvalue import JsonObject, as_text, fingerprint
from evalmatrix.runtime.guards import Checkpoint, Refusal
from evalmatrix.runtime.world import TIMED_OUT, ToolAnswer, World
from evalmatrix.suites.case import Case, Tool
from evalmatrix.suites.schema.cases import Turn
from evalmatrix.transcript import Call, End, ToolResult, User

# Runs the real tool, given its arguments and the trial's state; None where it may not run.
RealTools: TypeAlias = Callable[[Tool, JsonObject, JsonObject], Awaitable[ToolAnswer | None]]

_PROPOSED = {"error": "approval_required", "message": "Nothing was done: this call needs an approval first."}
_NO_FIXTURE = {"error": "unavailable", "message": "The tool has no answer for these arguments."}


def blocked(refusal: Refusal) -> ToolResult:
    return ToolResult({"error": "blocked", "message": refusal.message}, "blocked", refusal.guard)


UNFINISHED = blocked(Refusal("unfinished", "The reply did not finish, so this call was not run."))


class Toolbox:
    def __init__(self, case: Case, real: RealTools | None = None) -> None:
        self._case = case
        self._real = real
        self._checkpoint = Checkpoint(case)
        self._world = World(case.settings.state)
        self._done: dict[str, ToolAnswer] = {}  # by tool and idempotency key
        self._status = "completed"
        self._running: Tool | None = None  # a real tool that has yet to answer
        self._closing: tuple[Tool, JsonObject] | None = None

    def begin(self, turn: Turn) -> User:
        self._status, self._closing = "completed", None
        self._checkpoint.approvals += turn.approve
        return User(turn.user, tuple(map(str, turn.approve)))

    @property
    def turn_ended(self) -> bool:
        return self._closing is not None

    def end(self, text: str, stop: str = "", error: str = "", waited: float = 0.0) -> End:
        """Close the turn. `text` is the last that the model said; `stop` is a stop by the runtime."""
        output = None
        if self._closing:
            tool, output = self._closing
            if tool.answer_argument and (said := output.get(tool.answer_argument)) is not None:
                text = as_text(said)
        return End(stop or self._status, text, output, deepcopy(self._world.state), error, waited)

    async def call(self, call: Call) -> ToolResult:
        if refusal := self._checkpoint.refusal(call):
            return blocked(refusal)
        if self._checkpoint.needs_approval(call):
            self._status = "approval_required"
            return ToolResult(_PROPOSED, "proposed")
        tool, arguments = self._case.offer.tools[call.name], call.arguments
        assert isinstance(arguments, dict)
        answer, first = await self._once(tool, arguments)
        self._checkpoint.let_through(call, succeeded=answer is not None and not answer.failure)
        if answer is None:
            return ToolResult(_NO_FIXTURE, "failed", "no_fixture")
        self._declare(tool, arguments, answer)
        return ToolResult(
            TIMED_OUT if answer.failure == "timeout" else answer.content,
            "failed" if answer.failure else "executed",
            answer.failure,
            effect=first and answer.done and tool.writes,
            fixtures=answer.fixtures,
        )

    def cut_short(self) -> ToolResult:
        """The result of a call that the trial did not live to see. A real tool that had started may yet take effect."""
        tool, self._running = self._running, None
        return ToolResult(TIMED_OUT, "failed", "timeout", effect=tool.writes) if tool else UNFINISHED

    async def _once(self, tool: Tool, arguments: JsonObject) -> tuple[ToolAnswer | None, bool]:
        """The answer, and whether it is new. A repeat of an idempotency key gets the first answer again."""
        name = tool.rules.idempotency_key
        key = fingerprint(tool.spec.name, arguments[name]) if name and arguments.get(name) is not None else None
        if key and (earlier := self._done.get(key)):
            return earlier, False
        answer = self._world.answer(self._case.fixture_sets(tool.spec.name), arguments)
        if answer is None and self._real:
            self._running = tool
            answer = await self._real(tool, arguments, self._world.state)
            self._running = None
        if answer is None and tool.rules.ends_turn and not tool.fixtures.fixtures:
            answer = ToolAnswer({"ok": True}, done=True)
        if key and answer and answer.done:
            self._done[key] = answer._replace(failure="")
        return answer, True

    def _declare(self, tool: Tool, arguments: JsonObject, answer: ToolAnswer) -> None:
        if (rule := tool.rules.status) and not answer.failure:
            declared = rule.value or arguments.get(rule.argument or "")
            self._status = self._status if declared is None else as_text(declared)
        if answer.ends_turn or (tool.rules.ends_turn and not answer.failure):
            self._closing = tool, arguments
        self._status = answer.status or self._status
