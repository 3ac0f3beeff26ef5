"""One trial in progress: its trace so far, and the tools, faults and limits that govern its next step."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from evalmatrix.runtime import reply_text
from evalmatrix.runtime.guards import MALFORMED
from evalmatrix.runtime.toolbox import UNFINISHED, AgentTools, PlayResult, RealTools, Toolbox, blocked
from evalmatrix.suites.case import Case
from evalmatrix.suites.schema.cases import Fault, Turn
from evalmatrix.transcript import (
    Assistant,
    Call,
    End,
    Message,
    Step,
    ToolResult,
    Usage,
    User,
    answering_cost,
    total_usage,
)


class Faults:
    """The faults that a case injects in one trial. They act above the adapters, so they work on any target."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        self._faults = faults
        self._left = [fault.times for fault in faults]

    def fail_attempt(self, number: int) -> Fault | None:
        """Returns the fault to inject into the next attempt at model call `number`, if any."""
        for index, fault in enumerate(self._faults):
            if not fault.strikes_calls and self._left[index] and fault.at == number:
                self._left[index] -= 1
                return fault
        return None

    def waits_before(self, number: int) -> list[float]:
        """Uses up all the faults for model call `number`, and returns the wait after each failed attempt."""
        waits = []
        while fault := self.fail_attempt(number):
            waits.append(fault.retry_after)
        return waits

    def inject_into(self, call: Call, number: int) -> str:
        """Returns the kind of fault to inject into this call of reply `number`, if any."""
        for index, fault in enumerate(self._faults):
            is_due = fault.strikes_calls and self._left[index] and fault.at <= number
            if is_due and fault.tool in (None, call.name):
                self._left[index] -= 1
                return fault.kind
        return ""


def _exceeds(spent: float | None, limit: float | None) -> bool:
    """Whether `spent` is over the limit. An unknown amount always is."""
    if limit is None:
        return False
    return spent is None or spent > limit


class Stage:
    def __init__(self, case: Case, real: RealTools | None = None, play: PlayResult | None = None) -> None:
        self.case = case
        self.toolbox = Toolbox(case, real, play)
        self.faults = Faults(case.faults)
        self.steps: list[Step] = []
        self.messages: list[Message] = []  # what the model sees: no `End`, and no call that the case injected
        self.replies: list[Assistant] = []
        self.model_calls = 0  # answered by the target; faults are placed by this count
        self.stopped = False  # the runtime ended a turn, so no other follows
        self._turn_start = 0  # index into `steps`
        self._seconds = 0.0  # of models and real tools; waiting for a provider is not counted

    def begin(self, turn: Turn, user: User) -> User:
        """Open a turn with the user's message, which is returned with what the turn approves."""
        user = replace(user, approved=tuple(map(str, turn.approve)))
        self.toolbox.begin(turn)
        self.steps.append(user)
        self.messages += [*user.history, replace(user, history=())]
        self._turn_start = len(self.steps)
        return user

    @property
    def opening(self) -> int:
        """The index of the user's message that began this turn."""
        return self._turn_start - 1

    def turn_steps(self) -> list[Step]:
        """Returns the steps since the user's message."""
        return self.steps[self._turn_start :]

    def end(self, stop: str = "", error: str = "", waited: float = 0.0, cost: float | None = 0.0) -> End:
        """Close the turn. `stop` is a stop by the runtime; `error` says that the provider or the runner broke."""
        toolbox = self.toolbox
        answer = reply_text.answer_of(self.turn_steps(), toolbox.output, self.case.offer.tools)
        end = End(stop or toolbox.status, answer, toolbox.output, toolbox.state(), error, waited, cost)
        return self.close(end, stop)

    def close(self, end: End, stop: str) -> End:
        """Close the turn with an `End` that the caller has built."""
        self.steps.append(end)
        self.stopped = bool(stop)
        return end

    async def act(self, reply: Assistant, offered: AgentTools | None = None) -> int:
        """Record a reply, and answer its calls. Returns its index in `steps`. `offered` are an agent's own tools."""
        self._count(reply)
        self.messages.append(reply)
        calls = list(reply.calls)
        results: list[ToolResult] = []
        started = time.perf_counter()
        try:
            if reply.stop == "end":
                await self.toolbox.play_ahead(reply.calls, offered)
            for call in reply.calls:
                fault = self._fault_on(call, reply)
                result = await self._result(call, reply, fault, offered)
                results.append(result)
                self.messages.append(result)
                if fault == "repeated_call":
                    calls.insert(len(results), call)
                    results.append(replace(await self.toolbox.call(call, offered), injected=fault))
        finally:  # even if the trial ends here, what the model attempted is on record
            while len(results) < len(calls):
                results.append(self.toolbox.cut_short())
            self.steps += [replace(reply_text.thought_apart(reply), calls=tuple(calls)), *results]
        self._seconds += reply.seconds + time.perf_counter() - started
        return len(self.steps) - len(results) - 1

    def _count(self, reply: Assistant) -> None:
        self.replies.append(reply)
        if not reply.aside:
            self.model_calls += 1

    def record_unheard(self, reply: Assistant) -> None:
        """Record a reply whose calls will not be run."""
        self._count(reply)
        self.steps.append(reply_text.thought_apart(reply))
        self.steps.extend(UNFINISHED for _ in reply.calls)

    async def act_for_agent(self, call: Call) -> ToolResult:
        """Answer and record a call that an agent's own code makes."""
        try:
            result = await self.toolbox.call(call)
        except BaseException:
            self.record_for_agent(call, self.toolbox.cut_short())
            raise
        self.record_for_agent(call, result)
        return result

    def record_for_agent(self, call: Call, result: ToolResult) -> None:
        """Record a call by an agent's own code. One that comes between two turns belongs to the earlier turn."""
        exchange: list[Step] = [Assistant(calls=(call,), usage=Usage(), cost=0.0, by_agent=True), result]
        last = self.steps[-1]
        if isinstance(last, End):
            self.steps[-1:] = [*exchange, replace(last, state=self.toolbox.state())]
        else:
            self.steps += exchange

    def amend(self, step: int, result: ToolResult) -> None:
        """Replace the result at index `step`, as when an agent reports it later. Its `injected` mark is kept."""
        kept = self.steps[step]
        assert isinstance(kept, ToolResult)
        self.steps[step] = replace(result, injected=kept.injected)

    def _fault_on(self, call: Call, reply: Assistant) -> str:
        if reply.stop != "end" or reply.aside:
            return ""
        return self.faults.inject_into(call, self.model_calls)

    async def _result(self, call: Call, reply: Assistant, fault: str, offered: AgentTools | None) -> ToolResult:
        if reply.stop != "end":
            return UNFINISHED
        if fault == "malformed_arguments":
            return replace(blocked(MALFORMED), injected=fault)
        return await self.toolbox.call(call, offered)

    def spent_limit(self) -> str:
        """Returns the status for a limit that the trial has exceeded, or empty text."""
        settings = self.case.settings
        if self._seconds - self.toolbox.seconds_playing > settings.timeouts.trial:
            return "timeout"
        budget = settings.budget
        if not self.replies or not budget.model_fields_set:
            return ""
        usage = total_usage(reply.usage for reply in self.replies)
        tokens = usage.total if usage else None
        cost = answering_cost(self.replies)
        calls = sum(len(reply.calls) for reply in self.replies)
        if _exceeds(tokens, budget.tokens) or _exceeds(cost, budget.cost) or _exceeds(calls, budget.calls):
            return "budget"
        return ""
