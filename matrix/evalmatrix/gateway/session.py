"""The gateway's side of one trial. To the agent's requests it acts as the model."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject, fingerprint
from evalmatrix.errors import CapReached, ProviderError
from evalmatrix.gateway.case_inputs import CaseInputs
from evalmatrix.gateway.history import Delivery
from evalmatrix.gateway.model_calls import AgentRequest, InjectedFault, ModelCaller, Routes, Stop, Stopped, stop_for
from evalmatrix.gateway.observations import Observations
from evalmatrix.gateway.other_trials import PreviousTrial
from evalmatrix.gateway.request_reader import RequestReader
from evalmatrix.gateway.tool_calls import RecordingObserver, ToolCallRecorder
from evalmatrix.runtime.stage import Stage
from evalmatrix.server.endpoint import HttpError
from evalmatrix.suites.schema.cases import Fault
from evalmatrix.transcript import Assistant, Call, Request, ToolResult, User

_FAULT_STATUS = {"rate_limit": 429, "server_error": 500, "timeout": 504}
_AT_ONCE = 0.001  # the Retry-After of an injected fault, whose wait is reported and takes no real time
_STALE_STATE = "the agent's request carries on a conversation of an earlier trial; keep each session's history apart"

_Outcome: TypeAlias = Delivery | InjectedFault | None  # None: the turn or the trial ended first


def _injected(fault: Fault) -> HttpError:
    message = f"evalmatrix injected this fault: {fault.kind}"
    return HttpError(_FAULT_STATUS[fault.kind], message, retry_after=_AT_ONCE)


@dataclass(eq=False, slots=True)
class _Pending:
    """A request, with the task that is answering it or whose result has not been collected yet."""

    incoming: AgentRequest
    match_key: str  # fingerprint of its messages and tools, without the prompt
    task: asyncio.Task[_Outcome] | None = None
    one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)
    delivered: bool = False


class Session:
    """Satisfies `transcript.Model`. Requests are served only while a turn is open."""

    def __init__(
        self,
        stage: Stage,
        routes: Routes,
        case_inputs: CaseInputs,
        previous_trial: PreviousTrial,
        recording: RecordingObserver | None,
        on_request: Callable[[Request | None], None],
    ) -> None:
        """`on_request` gets each request for a model's reply, even one that is refused; None if it cannot be read."""
        self._on_request = on_request
        self._stage = stage
        self._previous_trial = previous_trial
        self._pending: dict[str, _Pending] = {}  # of this turn, by the request's fingerprint
        self._tasks: set[asyncio.Task[_Outcome]] = set()
        self._open = asyncio.Event()
        self._held = 0  # requests that wait for the next turn
        self._over = False
        self._routes = routes
        self._case_inputs = case_inputs
        self.observations = Observations()
        self._tool_calls = ToolCallRecorder(stage, recording)
        self._reader = RequestReader(stage.case, routes, case_inputs, self._tool_calls, self.observations, recording)
        self._model_calls = ModelCaller(stage, self._tool_calls)
        self.stop: asyncio.Future[Stop | BaseException] = asyncio.get_running_loop().create_future()
        self.fault_waits: list[float] = []  # of the injected faults since the last reply that the agent got
        self.timed_out = False
        self.was_reached = False  # by a request for a model's reply
        self.has_extra_requests = False  # the worker makes requests that no turn is waiting for
        self.has_stale_state = False  # the worker remembers its last trial, so this one must start over on another

    @property
    def turns_begun(self) -> int:
        return len(self._reader.turns)

    @property
    def missing_input(self) -> str:
        """What the case gives in this turn that has not reached the model: "history", "attachments" or ""."""
        return self._case_inputs.missing

    @property
    def waits_for_model(self) -> bool:
        return self._model_calls.asking > 0

    @property
    def seconds_waited(self) -> float:
        """The time that this trial has spent in providers' queues and retries."""
        return self._model_calls.waited

    def open_turn(self, user: User) -> None:
        self._pending.clear()
        self.observations.see_turn(user)
        self._tool_calls.turn += 1
        self._reader.begin_turn(user)
        self._model_calls.begin_turn()
        self._open.set()

    async def close_turn(self) -> None:
        """Lets the model calls that are under way finish, so that each is paid for and on record."""
        self._open.clear()
        self._model_calls.agent_has_answered = True
        while self._tasks:
            self.has_extra_requests = True
            await asyncio.wait(self._tasks)

    def end(self) -> None:
        self._over = True
        self._open.set()
        for task in self._tasks:
            task.cancel()
        if self._held:
            self.has_extra_requests = True

    def halt(self, reason: Stop | BaseException) -> None:
        if not self.stop.done():
            self.stop.set_result(reason)

    def time_out(self, stop: Stop) -> None:
        self.timed_out = True
        self.halt(stop)

    def note_refusal(self, why: str, *, unknown_reference: bool = False) -> None:
        """Notes a request that the HTTP server refused. An unknown id in it may come from the previous trial."""
        if not self._over:
            self._note_request(None)
        self.observations.refusal = why
        self.observations.ends_on_refusal = True
        self.observations.note(f"a request was refused: {why}")
        if unknown_reference and self._previous_trial.exists:
            self._note_stale_request()

    def _note_request(self, request: Request | None) -> None:
        self.was_reached = True
        self._on_request(request)

    async def ask(self, request: Request) -> Assistant:
        await self._wait_for_turn()
        self._note_request(request)
        self._refuse_stale_request(request)
        tools = fingerprint(request.tools)
        try:
            incoming = self._reader.read(request, tools)  # even after a stop: it may show that a real tool ran
        except Stopped as stopped:
            self.halt(stopped.stop)
            raise self._refusal() from None
        pending = self._pending_for(request, tools, incoming)
        for step in pending.incoming.writes:  # it has come again, as a retry or as a new start of the turn
            self._tool_calls.note_possible_repeat(step)
        outcome = None if self.stop.done() else await self._outcome(pending, incoming)
        if isinstance(outcome, InjectedFault):
            self.fault_waits.append(outcome.fault.retry_after)
            raise _injected(outcome.fault)
        if outcome is None or self.stop.done():
            raise self._refusal()
        pending.delivered = True
        if not incoming.aside:
            self.fault_waits.clear()
            self.observations.ends_on_refusal = False
        self._reader.note_delivery(outcome)
        self.observations.see_reply(outcome.given)
        return outcome.given

    async def _wait_for_turn(self) -> None:
        self._held += 1
        try:
            await self._open.wait()
        finally:
            self._held -= 1
        if self._over:
            raise self._refusal()

    def _refusal(self, why: str = "the turn is over") -> HttpError:
        stop = self.stop.result() if self.stop.done() else None
        if isinstance(stop, Stop):
            why = f"the trial was stopped: {stop.error or stop.status}"
        return HttpError(400, f"evalmatrix: {why}", retry=False)

    def _has_begun(self) -> bool:
        return self.turns_begun > 1 or bool(self._pending or self._stage.turn_steps())

    def _refuse_stale_request(self, request: Request) -> None:
        if not self._previous_trial.exists:
            return
        turns = self._reader.turns
        carries_on = not self._has_begun() and self._previous_trial.carries_on(request, turns[0])
        if carries_on or self._previous_trial.is_late(request.messages, turns):
            self._note_stale_request()
            raise self._refusal(_STALE_STATE)

    def _note_stale_request(self) -> None:
        self.has_extra_requests = True
        self.observations.note("a request that belonged to an earlier trial was refused")
        if not self._has_begun():
            self.has_stale_state = True
            self.halt(Stop("crashed", _STALE_STATE))

    def _pending_for(self, request: Request, tools: str, incoming: AgentRequest) -> _Pending:
        match_key = fingerprint(tools, request.output_schema, request.messages)
        key = fingerprint(match_key, request.system)
        pending = self._pending.get(key) or self._abandoned(match_key) or _Pending(incoming, match_key)
        self._pending[key] = pending
        return pending

    def _abandoned(self, match_key: str) -> _Pending | None:
        """Finds an unanswered attempt at this request whose system prompt differs, as one with a timestamp does."""
        for pending in self._pending.values():
            if pending.match_key == match_key and not pending.delivered and not pending.one_at_a_time.locked():
                return pending
        return None

    async def _outcome(self, pending: _Pending, incoming: AgentRequest) -> _Outcome:
        """Answers the request. If the agent hangs up, the work goes on and its result is kept for the retry."""
        async with pending.one_at_a_time:
            if pending.task is None:
                if not self._open.is_set() or self._over:
                    return None
                pending.incoming.retry_as(incoming)
                pending.task = asyncio.create_task(self._work(pending.incoming))
                self._tasks.add(pending.task)
                pending.task.add_done_callback(self._tasks.discard)
            outcome = await asyncio.shield(pending.task)
            pending.task = None
            return outcome

    async def _work(self, incoming: AgentRequest) -> _Outcome:
        try:
            return await self._model_calls.advance(incoming)
        except InjectedFault as injected:
            return injected
        except Stopped as stopped:
            self.halt(stopped.stop)
        except Exception as error:  # the cost cap, or a fault of ours: the trial's own task raises it
            self.halt(error)
        return None

    def call_stub(self, call: Call) -> ToolResult:
        """Answers a stub's call, even in a stopped trial, since the real write would have run."""
        try:
            self._model_calls.count("tool")
        except Stopped as stopped:
            self.halt(stopped.stop)
        return self._tool_calls.answer_stub(call)

    async def call_tool(self, name: str, arguments: Json) -> JsonObject:
        """Answers `turn.call`. Once the trial is stopped there is no result."""
        try:
            self._model_calls.count("tool")
        except Stopped as stopped:
            self.halt(stopped.stop)
        if self.stop.done():
            return {}
        result = await self._tool_calls.answer_turn_call(name, arguments)
        return {"result": result.content}

    async def embed(self, model: str, body: JsonObject) -> Json:
        await self._wait_for_turn()
        route = self._routes.fixed.get(model)
        if route is None:
            remedy = f"name their target, as in `agent: {{models: {{{model}: openai:{model}}}}}`"
            self.halt(Stop("crashed", f"the agent asks for embeddings, which the target does not give; {remedy}"))
        if route is None or self.stop.done():
            raise self._refusal()
        asked = fingerprint(body)
        try:
            reply = await route.embed(body, self._stage.case.settings.timeouts.model, asked)
        except (ProviderError, CapReached) as error:
            self.halt(stop_for(error) if isinstance(error, ProviderError) else error)
            raise self._refusal() from None
        await self._wait_for_turn()
        self._stage.record_unheard(replace(reply, aside=True, asked=asked))
        return reply.native
