"""One trial as the gateway sees it: the model that an agent's requests reach."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject, fingerprint
from evalmatrix.errors import CapReached, ProviderError
from evalmatrix.gateway.history import Delivery
from evalmatrix.gateway.intake import Intake
from evalmatrix.gateway.leftovers import Leftovers
from evalmatrix.gateway.relay import Errand, Relay, Stop, Stopped, Struck, stop_for
from evalmatrix.runtime.stage import Stage
from evalmatrix.server.endpoint import HttpError
from evalmatrix.suites.schema.cases import Fault
from evalmatrix.transcript import Assistant, Call, Request, ToolResult, User

_FAULT_STATUS = {"rate_limit": 429, "server_error": 500, "timeout": 504}
_AT_ONCE = 0.001  # the Retry-After of an injected fault, whose wait is reported and takes no real time
_REMEMBERS = "the agent's request carries on a conversation of an earlier trial; keep each session's history apart"

_Outcome: TypeAlias = Delivery | Struck | None  # None: the turn or the trial ended first


def _injected(fault: Fault) -> HttpError:
    message = f"evalmatrix injected this fault: {fault.kind}"
    return HttpError(_FAULT_STATUS[fault.kind], message, retry_after=_AT_ONCE)


@dataclass(eq=False, slots=True)
class _Pending:
    """An errand, with the task that is working on it or whose outcome nobody has taken yet."""

    errand: Errand
    likeness: str  # fingerprint of its messages and tools, without the prompt
    task: asyncio.Task[_Outcome] | None = None
    one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)
    delivered: bool = False


class Session:
    """Satisfies `transcript.Model`. Requests are served only while a turn is open."""

    def __init__(self, stage: Stage, intake: Intake, leftovers: Leftovers, on_request: Callable[[], None]) -> None:
        """`on_request` is told of each request for a model's reply, even one that is refused."""
        self._on_request = on_request
        self._stage = stage
        self._leftovers = leftovers
        self._pending: dict[str, _Pending] = {}  # of this turn, by the request's fingerprint
        self._tasks: set[asyncio.Task[_Outcome]] = set()
        self._open = asyncio.Event()
        self._held = 0  # requests that wait for the next turn
        self._over = False
        self.intake = intake
        self.sightings = intake.sightings
        self.relay = Relay(stage, intake.ledger)
        self.stop: asyncio.Future[Stop | BaseException] = asyncio.get_running_loop().create_future()
        self.unmet_waits: list[float] = []  # of the injected faults since the last reply that the agent got
        self.timed_out = False
        self.was_reached = False  # by a request for a model's reply
        self.has_strays = False  # the worker makes requests that no turn is waiting for
        self.remembers = False  # its first request held the last trial, so this one can begin again elsewhere

    def open_turn(self, user: User) -> None:
        self._pending.clear()
        self.sightings.ends_on_refusal = False
        self.intake.begin_turn(user)
        self.relay.begin_turn()
        self._open.set()

    async def close_turn(self) -> None:
        """Lets the model calls that are under way finish, so that each is paid for and on record."""
        self._open.clear()
        self.relay.agent_has_answered = True
        while self._tasks:
            self.has_strays = True
            await asyncio.wait(self._tasks)

    def end(self) -> None:
        self._over = True
        self._open.set()
        for task in self._tasks:
            task.cancel()
        if self._held:
            self.has_strays = True

    def halt(self, reason: Stop | BaseException) -> None:
        if not self.stop.done():
            self.stop.set_result(reason)

    def time_out(self, stop: Stop) -> None:
        self.timed_out = True
        self.halt(stop)

    def note_refusal(self, why: str, *, unknown_reference: bool = False) -> None:
        """The server refused a request before it came here. An id that it does not know may be the last trial's."""
        if not self._over:
            self._note_request()
        self.sightings.refusal = why
        self.sightings.ends_on_refusal = True
        self.sightings.note(f"a request was refused: {why}")
        if unknown_reference and self._leftovers.are_possible:
            self._note_leftover()

    def _note_request(self) -> None:
        self.was_reached = True
        self._on_request()

    async def ask(self, request: Request) -> Assistant:
        await self._wait_for_turn()
        self._note_request()
        self._refuse_leftover(request)
        tools = fingerprint(request.tools)
        try:
            errand = self.intake.errand(request, tools)  # even after a stop: it may show that a real tool ran
        except Stopped as stopped:
            self.halt(stopped.stop)
            raise self._refusal() from None
        pending = self._pending_for(request, tools, errand)
        for step in pending.errand.writes:  # it has come again, as a retry or as a new start of the turn
            self.intake.ledger.note_possible_repeat(step)
        outcome = None if self.stop.done() else await self._outcome(pending, errand)
        if isinstance(outcome, Struck):
            self.unmet_waits.append(outcome.fault.retry_after)
            raise _injected(outcome.fault)
        if outcome is None or self.stop.done():
            raise self._refusal()
        pending.delivered = True
        if not errand.aside:
            self.unmet_waits.clear()
            self.sightings.ends_on_refusal = False
        self.intake.note_delivery(outcome)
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
        return len(self.intake.turns) > 1 or bool(self._pending or self._stage.turn_steps())

    def _refuse_leftover(self, request: Request) -> None:
        if not self._leftovers.are_possible:
            return
        turns = self.intake.turns
        carries_on = not self._has_begun() and self._leftovers.carries_on(request.messages, turns[0])
        if carries_on or self._leftovers.is_late(request.messages, turns):
            self._note_leftover()
            raise self._refusal(_REMEMBERS)

    def _note_leftover(self) -> None:
        self.has_strays = True
        self.sightings.note("a request that belonged to an earlier trial was refused")
        if not self._has_begun():
            self.remembers = True
            self.halt(Stop("crashed", _REMEMBERS))

    def _pending_for(self, request: Request, tools: str, errand: Errand) -> _Pending:
        likeness = fingerprint(tools, request.output_schema, request.messages)
        key = fingerprint(likeness, request.system)
        pending = self._pending.get(key) or self._abandoned(likeness) or _Pending(errand, likeness)
        self._pending[key] = pending
        return pending

    def _abandoned(self, likeness: str) -> _Pending | None:
        """An unanswered try at the same request under another prompt, such as one that holds the time."""
        for pending in self._pending.values():
            if pending.likeness == likeness and not pending.delivered and not pending.one_at_a_time.locked():
                return pending
        return None

    async def _outcome(self, pending: _Pending, errand: Errand) -> _Outcome:
        """The work goes on if the caller hangs up, and its outcome is kept for the caller's next try."""
        async with pending.one_at_a_time:
            if pending.task is None:
                if not self._open.is_set() or self._over:
                    return None
                pending.errand.retry_as(errand)
                pending.task = asyncio.create_task(self._work(pending.errand))
                self._tasks.add(pending.task)
                pending.task.add_done_callback(self._tasks.discard)
            outcome = await asyncio.shield(pending.task)
            pending.task = None
            return outcome

    async def _work(self, errand: Errand) -> _Outcome:
        try:
            return await self.relay.advance(errand)
        except Struck as struck:
            return struck
        except Stopped as stopped:
            self.halt(stopped.stop)
        except Exception as error:  # the cost cap, or a fault of ours: the trial's own task raises it
            self.halt(error)
        return None

    def call_stub(self, call: Call) -> ToolResult:
        """Even after a stop, since the real write would have run."""
        try:
            self.relay.count("tool")
        except Stopped as stopped:
            self.halt(stopped.stop)
        return self.intake.ledger.answer_stub(call)

    async def call_tool(self, name: str, arguments: Json) -> JsonObject:
        """Answers `turn.call`. Once the trial is stopped there is no result."""
        try:
            self.relay.count("tool")
        except Stopped as stopped:
            self.halt(stopped.stop)
        if self.stop.done():
            return {}
        result = await self.intake.ledger.answer_turn_call(name, arguments)
        return {"result": result.content}

    async def embed(self, model: str, body: JsonObject) -> Json:
        await self._wait_for_turn()
        route = self.intake.routes.fixed.get(model)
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
