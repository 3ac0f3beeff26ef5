"""One trial in progress: its trace so far, and the tools, faults and limits that govern its next step."""

import time

from msgspec.structs import replace

from evalmatrix.runtime import speech
from evalmatrix.runtime.faults import Faults
from evalmatrix.runtime.guards import MALFORMED
from evalmatrix.runtime.toolbox import UNFINISHED, RealTools, Toolbox, blocked
from evalmatrix.suites.case import Case
from evalmatrix.suites.schema.cases import Turn
from evalmatrix.transcript import Assistant, Call, End, Message, Step, ToolResult, User, answering_cost, total_usage


def _exceeds(spent: float | None, limit: float | None) -> bool:
    """What is unknown is never within a limit."""
    if limit is None:
        return False
    return spent is None or spent > limit


class Stage:
    def __init__(self, case: Case, real: RealTools | None = None) -> None:
        self.case = case
        self.toolbox = Toolbox(case, real)
        self.faults = Faults(case.faults)
        self.steps: list[Step] = []
        self.messages: list[Message] = []  # what the model sees: no `End`, and no call that the case injected
        self.replies: list[Assistant] = []
        self.stopped = False  # the runtime ended a turn, so no other follows
        self._turn_start = 0  # index into `steps`
        self._seconds = 0.0  # of models and real tools; waiting for a provider is not counted

    def begin(self, turn: Turn, user: User) -> User:
        """Open a turn with the user's message, which is returned with what the turn approves."""
        user = replace(user, approved=self.toolbox.begin(turn).approved)
        self.steps.append(user)
        self.messages += [*user.history, replace(user, history=())]
        self._turn_start = len(self.steps)
        return user

    def end(self, stop: str = "", error: str = "", waited: float = 0.0, cost: float | None = 0.0) -> End:
        """Close the turn. `stop` is a stop by the runtime; `error` says that the provider or the runner broke."""
        end = self.toolbox.end("", stop, error, waited)
        answer = speech.answer_of(self.steps[self._turn_start :], end.output, self.case.offer.tools)
        end = replace(end, answer=answer, cost=cost)
        self.steps.append(end)
        self.stopped = bool(stop)
        return end

    async def act(self, reply: Assistant) -> None:
        """Record a reply, and answer its calls."""
        self.replies.append(reply)
        self.messages.append(reply)
        calls = list(reply.calls)
        results: list[ToolResult] = []
        started = time.perf_counter()
        try:
            for call in reply.calls:
                fault = self._fault_on(call, reply)
                result = await self._result(call, reply, fault)
                results.append(result)
                self.messages.append(result)
                if fault == "repeated_call":
                    calls.insert(len(results), call)
                    results.append(replace(await self.toolbox.call(call), injected=fault))
        finally:  # even if the trial ends here, what the model attempted is on record
            while len(results) < len(calls):
                results.append(self.toolbox.cut_short())
            self.steps += [replace(speech.thought_apart(reply), calls=tuple(calls)), *results]
        self._seconds += reply.seconds + time.perf_counter() - started

    def _fault_on(self, call: Call, reply: Assistant) -> str:
        if reply.stop != "end":
            return ""
        return self.faults.strike(call, len(self.replies))

    async def _result(self, call: Call, reply: Assistant, fault: str) -> ToolResult:
        if reply.stop != "end":
            return UNFINISHED
        if fault == "malformed_arguments":
            return replace(blocked(MALFORMED), injected=fault)
        return await self.toolbox.call(call)

    def spent_limit(self) -> str:
        """The stop for a limit that the trial has gone past; empty while it is within them all."""
        settings = self.case.settings
        if self._seconds > settings.timeouts.trial:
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
