"""One trial as the gateway sees it: the model that an agent's requests reach."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject, fingerprint
from evalmatrix.base.text import listed
from evalmatrix.errors import CapReached, ProviderError
from evalmatrix.gateway import requests
from evalmatrix.gateway.enclosures import Enclosures, hide_calls, holds_turn
from evalmatrix.gateway.history import Delivery, History, Restored, text_before
from evalmatrix.gateway.ledger import Ledger, Watcher
from evalmatrix.gateway.offered import agent_tools, is_withheld
from evalmatrix.gateway.relay import Errand, Relay, Stop, Stopped, Struck, stop_for
from evalmatrix.gateway.routes import Routes
from evalmatrix.gateway.sightings import Leftovers, Sightings
from evalmatrix.runtime.stage import Stage
from evalmatrix.runtime.toolbox import AgentTools
from evalmatrix.server.endpoint import HttpError
from evalmatrix.suites.schema.cases import Fault
from evalmatrix.transcript import Assistant, Message, Request, ToolSpec, User

_FAULT_STATUS = {"rate_limit": 429, "server_error": 500, "timeout": 504}
_AT_ONCE = 0.001  # the Retry-After of an injected fault, whose wait is reported and takes no real time
REMEMBERS = "the agent's request carries on a conversation of an earlier trial; keep each session's history apart"


def _injected(fault: Fault) -> HttpError:
    message = f"evalmatrix injected this fault: {fault.kind}"
    return HttpError(_FAULT_STATUS[fault.kind], message, retry_after=_AT_ONCE)


def _refusal(message: str) -> HttpError:
    return HttpError(400, f"evalmatrix: {message}", retry=False)


@dataclass(eq=False, slots=True)
class _Pending:
    """An errand, with the task that is working on it or whose outcome nobody has taken yet."""

    errand: Errand
    likeness: str  # fingerprint of its messages and tools, without the prompt
    task: asyncio.Task[Delivery | Struck | None] | None = None
    turn_taking: asyncio.Lock = field(default_factory=asyncio.Lock)
    delivered: bool = False


class Session:
    """Satisfies `transcript.Model`. Requests are served only while a turn is open."""

    def __init__(
        self, stage: Stage, routes: Routes, leftovers: Leftovers, enclosures: Enclosures, watch: Watcher | None
    ) -> None:
        """`watch` is given by `record`, which also has the agent run its read tools."""
        self._stage = stage
        self._routes = routes
        self._leftovers = leftovers
        self._watch = watch
        self._history = History()
        self._ledger = Ledger(stage, watch)
        self._turns: list[User] = []
        self._pending: dict[str, _Pending] = {}  # of this turn, by the request's fingerprint
        self._tasks: set[asyncio.Task[Delivery | Struck | None]] = set()
        self._open = asyncio.Event()
        self._over = False
        self.relay = Relay(stage, self._ledger)
        self.enclosures = enclosures
        self.sightings = Sightings()
        self._offered: dict[str, AgentTools] = {}  # by fingerprint
        self.stop: asyncio.Future[Stop | BaseException] = asyncio.get_running_loop().create_future()
        self.unmet_waits: list[float] = []  # of the injected faults since the last reply that the agent got
        self.timed_out = False
        self.has_strays = False  # the worker sent something that does not belong to this trial
        self.remembers = False  # that was its first request, so the trial can begin again elsewhere

    def open_turn(self, user: User) -> None:
        if user.history:
            hide_calls(user.history, self._history)
        self._turns.append(user)
        self._pending.clear()
        self._ledger.turn += 1
        self.sightings.said.add(user.text.strip())
        self.enclosures.begin(user)
        self.relay.begin_turn()
        self._open.set()

    async def close_turn(self) -> None:
        """Lets the model calls that are under way finish, so that each is paid for and on record."""
        self._open.clear()
        self.relay.agent_has_answered = True
        while self._tasks:
            await asyncio.wait(self._tasks)

    def end(self) -> None:
        self._over = True
        self._open.set()
        for task in self._tasks:
            task.cancel()
        if any(pending.errand.callers for pending in self._pending.values()):
            self.has_strays = True

    def halt(self, reason: Stop | BaseException) -> None:
        if not self.stop.done():
            self.stop.set_result(reason)

    def time_out(self, stop: Stop) -> None:
        self.timed_out = True
        self.halt(stop)

    def note_refusal(self, why: str, *, unknown_reference: bool = False) -> None:
        """The server refused a request before it came here. An id that it does not know may be the last trial's."""
        self.sightings.refusal = why
        self.sightings.note(f"a request was refused: {why}")
        if unknown_reference and self._leftovers.are_possible:
            self._refuse_as_leftover()

    async def _admit(self) -> None:
        if not self._open.is_set():
            self.has_strays = True  # until a turn takes it up
            await self._open.wait()
            self.has_strays = self._over
        self._refuse_if_stopped()

    def _refuse_if_stopped(self) -> None:
        if self._over:
            raise _refusal("the trial is over")
        if self.stop.done():
            reason = self.stop.result()
            why = reason.error or reason.status if isinstance(reason, Stop) else reason
            raise _refusal(f"the trial was stopped: {why}")

    async def ask(self, request: Request) -> Assistant:
        await self._admit()
        try:
            pending = self._pending_for(request)
        except Stopped as stopped:
            self.halt(stopped.stop)
            raise _refusal(stopped.stop.error) from None
        pending.errand.callers += 1
        try:
            outcome = await self._outcome(pending)
        finally:
            pending.errand.callers -= 1
        if isinstance(outcome, Struck):
            self.unmet_waits.append(outcome.fault.retry_after)
            raise _injected(outcome.fault)
        self._refuse_if_stopped()
        if outcome is None:
            raise _refusal("the turn is over")
        pending.delivered = True
        if not pending.errand.aside:
            self.unmet_waits.clear()
        self._history.add(outcome)
        self.sightings.said.add(outcome.given.text.strip())
        return outcome.given

    async def _outcome(self, pending: _Pending) -> Delivery | Struck | None:
        """The work goes on if the caller hangs up, and its outcome is kept for the caller's next try."""
        async with pending.turn_taking:
            if pending.task is None:
                pending.task = asyncio.create_task(self._work(pending.errand))
                self._tasks.add(pending.task)
                pending.task.add_done_callback(self._tasks.discard)
            outcome = await asyncio.shield(pending.task)
            pending.task = None
            return outcome

    async def _work(self, errand: Errand) -> Delivery | Struck | None:
        try:
            return await self.relay.advance(errand)
        except Struck as struck:
            return struck
        except Stopped as stopped:
            self.halt(stopped.stop)
        except Exception as error:  # the cost cap, or a fault of ours: the trial's own task raises it
            self.halt(error)
        return None

    def _pending_for(self, request: Request) -> _Pending:
        tools = fingerprint(request.tools)
        likeness = fingerprint(tools, request.messages)
        key = fingerprint(likeness, request.system)
        errand = self._errand(request, tools)
        pending = self._pending.get(key) or self._abandoned(likeness)
        if pending is None:
            pending = _Pending(errand, likeness)
        else:  # the agent may have changed its model or its parameters for this try
            earlier = pending.errand
            earlier.request, earlier.route, earlier.aside = errand.request, errand.route, errand.aside
        self._pending[key] = pending
        return pending

    def _abandoned(self, likeness: str) -> _Pending | None:
        """An unanswered try at the same request under another prompt, such as one that holds the time."""
        for pending in self._pending.values():
            if pending.likeness == likeness and not pending.delivered and not pending.errand.callers:
                return pending
        return None

    def _errand(self, request: Request, tools: str) -> Errand:
        """Reads the results that the request brings, and makes it fit for the target. Raises `Stopped`."""
        self._refuse_leftovers(request.messages)
        if unseen := requests.vendor_tools(request)[1]:
            why = f"the agent offers the built-in tool {listed(unseen)}, whose calls the gateway cannot see or stop"
            raise Stopped(Stop("crashed", f"{why}; make it a function tool, or leave it out in tests"))
        route = self._routes.to(request.original.model if request.original else "")
        aside = route is not self._routes.main
        self.sightings.see(request, tools, route.target, aside=aside)
        case = self._stage.case
        kept = tuple(spec for spec in request.tools if not is_withheld(case, spec.name))
        timeouts = case.settings.timeouts
        sent = replace(self._with_true_history(request, aside), tools=kept, timeout=min(timeouts.model, timeouts.trial))
        if self._watch and request.original:
            self._watch.saw_model(request.original.protocol, request.original.model)
        if tools not in self._offered:
            self._offered[tools] = self._read_tools(kept)
        return Errand(sent, route, aside, self._offered[tools], text_before(request.messages, len(request.messages)))

    def _read_tools(self, specs: Sequence[ToolSpec]) -> AgentTools:
        try:
            offered = agent_tools(self._stage.case, specs, recording=self._watch is not None)
        except ValueError as error:
            raise Stopped(Stop("crashed", str(error))) from None
        if self._watch:
            self._watch.saw_tools(self._stage.case, offered.tools.values())
        return offered

    def _refuse_leftovers(self, messages: Sequence[Message]) -> None:
        if self._leftovers.found_in(messages, self._turns):
            self._refuse_as_leftover()
            raise _refusal(REMEMBERS)

    def _refuse_as_leftover(self) -> None:
        self.has_strays = True
        self.sightings.note("a request that belonged to an earlier trial was refused")
        if len(self._turns) == 1 and not self._pending and not self._stage.turn_steps():
            self.remembers = True
            self.halt(Stop("crashed", REMEMBERS))

    def _with_true_history(self, request: Request, aside: bool) -> Request:
        restored = self._history.restore(request.messages, has_tools=bool(request.tools))
        for handed, result in restored.results:
            self._ledger.settle(handed, result)
        self._record_strangers(request.messages, restored)
        request = replace(request, messages=restored.messages)
        return request if aside else self.enclosures.add_to(request)

    def _record_strangers(self, messages: Sequence[Message], restored: Restored) -> None:
        """Calls ahead of the conversation are examples in a prompt. Those inside it were really made."""
        calling = [index for index in restored.strangers if getattr(messages[index], "calls", ())]
        if not calling:
            return
        spoken = [index for index, message in enumerate(messages) if isinstance(message, User)]
        opening = [index for index in spoken if holds_turn(messages[index], self._turns[0])]
        start = opening[0] if opening else max(spoken, default=0)
        for name in self._ledger.record_strangers(messages, [index for index in calling if index > start]):
            self.sightings.note(f"the agent ran its real {name} with no call from the gateway, so no fixture applied")

    async def call_tool(self, name: str, arguments: Json) -> JsonObject:
        """Answers `turn.call`. Once the trial is stopped there is no result."""
        try:
            self.relay.count_call()
        except Stopped as stopped:
            self.halt(stopped.stop)
        if self.stop.done():
            return {}
        result = await self._ledger.relay(name, arguments)
        return {"result": result.content}

    async def embed(self, model: str, body: JsonObject) -> Json:
        await self._admit()
        route = self._routes.fixed.get(model)
        if route is None:
            remedy = f"name their target, as in `agent: {{models: {{{model}: openai:{model}}}}}`"
            self.halt(Stop("crashed", f"the agent asks for embeddings, which the target does not give; {remedy}"))
        else:
            asked = fingerprint(body)
            try:
                self.relay.check_limits()
                reply = await route.embed(body, self._stage.case.settings.timeouts.model, asked)
                self._refuse_if_stopped()
                self._stage.record_unheard(replace(reply, aside=True, asked=asked))
                return reply.native
            except Stopped as stopped:
                self.halt(stopped.stop)
            except ProviderError as error:
                self.halt(stop_for(error))
            except CapReached as error:
                self.halt(error)
        self._refuse_if_stopped()
        raise AssertionError("halted")
