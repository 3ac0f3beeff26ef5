"""The agent loop: one case, played once against one model."""

import time

from msgspec.structs import replace

from evalmatrix.errors import ProviderError
from evalmatrix.run.faults import Faults
from evalmatrix.suites.case import Case
from evalmatrix.suites.guards import MALFORMED
from evalmatrix.suites.toolbox import UNFINISHED, RealTools, Toolbox, blocked
from evalmatrix.transcript import Assistant, End, Message, Model, Request, Step, ToolResult, total_cost, total_usage


class Conversation:
    def __init__(
        self, case: Case, model: Model, *, system: str | None = None, label: str = "", real: RealTools | None = None
    ) -> None:
        """`system` replaces the case's prompt; `label` goes into each request."""
        self._case = case
        self._settings = settings = case.settings
        self._model = model
        self._toolbox = Toolbox(case, real)
        self._faults = Faults(case.faults)
        self._messages: list[Message] = []  # what the model sees: no `End`, and no call that the case injected
        self._replies: list[Assistant] = []
        self._seconds = 0.0  # of models and real tools; waiting for a provider is not counted
        timeout = min(settings.timeouts.model, settings.timeouts.trial)
        self._request = Request(
            settings.system if system is None else system, case.offer.specs, self._messages, timeout, label
        )
        self.steps: list[Step] = []

    async def play(self) -> list[Step]:
        """The trace. Raises only `CapReached`, and `steps` then holds what had happened."""
        for turn in self._case.turns:
            user = self._toolbox.begin(turn)
            self._messages.append(user)
            self.steps.append(user)
            stop, end = await self._turn()
            self.steps.append(end)
            if stop:
                break
        return self.steps

    async def _turn(self) -> tuple[str, End]:
        said = ""
        for _ in range(self._settings.max_turns):
            if stop := self._exhausted():
                break
            waits = self._faults.waits_before(len(self._replies) + 1)
            if len(waits) >= (attempts := self._settings.max_attempts):
                return "provider_error", self._toolbox.end(said, "provider_error", waited=sum(waits[: attempts - 1]))
            try:
                reply = await self._model.ask(self._request)
            except ProviderError as error:
                return "provider_error", self._toolbox.end(said, "provider_error", str(error), error.waited)
            if waits:
                reply = replace(reply, waited=reply.waited + sum(waits), retries=reply.retries + len(waits))
            said = reply.text
            await self._act(reply)
            if (stop := "" if reply.stop == "end" else reply.stop) or not reply.calls or self._toolbox.turn_ended:
                stop = stop or self._exhausted()
                break
        else:
            stop = "max_turns"
        return stop, self._toolbox.end(said, stop)

    async def _act(self, reply: Assistant) -> None:
        self._replies.append(reply)
        self._messages.append(reply)
        calls, results, started = list(reply.calls), list[ToolResult](), time.perf_counter()
        try:
            for call in reply.calls:
                fault = self._faults.strike(call, len(self._replies)) if reply.stop == "end" else ""
                if fault == "malformed_arguments":
                    results.append(replace(blocked(MALFORMED), injected=fault))
                else:
                    results.append(await self._toolbox.call(call) if reply.stop == "end" else UNFINISHED)
                self._messages.append(results[-1])
                if fault == "repeated_call":
                    calls.insert(len(results), call)
                    results.append(replace(await self._toolbox.call(call), injected=fault))
        finally:  # even if the trial ends here, what the model attempted is on record
            results += [self._toolbox.cut_short() for _ in calls[len(results) :]]
            self.steps += [reply if len(calls) == len(reply.calls) else replace(reply, calls=tuple(calls)), *results]
        self._seconds += reply.seconds + time.perf_counter() - started

    def _exhausted(self) -> str:
        if self._seconds > self._settings.timeouts.trial:
            return "timeout"
        budget, replies = self._settings.budget, self._replies
        if not (replies and budget.model_fields_set):
            return ""
        usage = total_usage(reply.usage for reply in replies)
        spent = (
            usage.total if usage else None,
            total_cost(reply.cost for reply in replies),
            sum(len(reply.calls) for reply in replies),
        )
        limits = (budget.tokens, budget.cost, budget.calls)
        over = (
            limit is not None and (amount is None or amount > limit)
            for amount, limit in zip(spent, limits, strict=True)
        )
        return "budget" if any(over) else ""
