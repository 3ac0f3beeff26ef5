"""The built-in agent: it asks the model, answers its calls, and asks again."""

from msgspec.structs import replace

from evalmatrix.errors import ProviderError
from evalmatrix.runtime.stage import Stage
from evalmatrix.transcript import Controls, End, Model, Request, User


class BuiltInAgent:
    def __init__(self, stage: Stage, model: Model, *, system: str | None = None, label: str = "") -> None:
        """`system` replaces the case's prompt; `label` goes into each request."""
        self._stage = stage
        self._model = model
        self._settings = settings = stage.case.settings
        if system is None:
            system = settings.system
        timeout = min(settings.timeouts.model, settings.timeouts.trial)
        self._request = Request(system, stage.case.offer.specs, stage.messages, timeout, label, settings.output_schema)
        if settings.output_schema and not settings.strict_output:
            self._request = replace(self._request, controls=Controls(loose_schema=True))

    async def answer(self, user: User) -> End:
        stage = self._stage
        attempts = self._settings.max_attempts
        for _ in range(self._settings.max_turns):
            if stop := stage.spent_limit():
                return stage.end(stop)
            waits = stage.faults.waits_before(len(stage.replies) + 1)
            if len(waits) >= attempts:
                return stage.end("provider_error", waited=sum(waits[: attempts - 1]))
            try:
                reply = await self._model.ask(self._request)
            except ProviderError as error:
                return stage.end("provider_error", str(error), error.waited, error.cost)
            if waits:
                reply = replace(reply, waited=reply.waited + sum(waits), retries=reply.retries + len(waits))
            await stage.act(reply)
            if reply.stop != "end":
                return stage.end(reply.stop)
            is_answer = not reply.calls and reply.under is None  # a script may play a sub-agent's answer too
            if is_answer or stage.toolbox.turn_ended:
                return stage.end(stage.spent_limit())
        return stage.end("max_turns")
