"""Taking in an agent's request: reading the results that it brings, and making it fit for the target."""

from collections.abc import Sequence

from msgspec.structs import replace

from evalmatrix.base.text import listed, plural
from evalmatrix.gateway.enclosures import Enclosures, hide_calls, holds_turn
from evalmatrix.gateway.history import Delivery, History, results_after, text_before
from evalmatrix.gateway.ledger import Ledger, Watcher
from evalmatrix.gateway.offered import agent_tools, is_withheld
from evalmatrix.gateway.relay import Errand, Stop, Stopped
from evalmatrix.gateway.requests import vendor_tools
from evalmatrix.gateway.routes import Routes
from evalmatrix.gateway.sightings import Sightings
from evalmatrix.runtime.stage import Stage
from evalmatrix.runtime.toolbox import AgentTools
from evalmatrix.transcript import Assistant, Message, Request, ToolSpec, User
from evalmatrix.wire.append_prompt import with_appended_prompt


class Intake:
    """One trial's."""

    def __init__(self, stage: Stage, routes: Routes, enclosures: Enclosures, watch: Watcher | None) -> None:
        """`watch` is given by `record`, which also has the agent run its read tools."""
        self._case = stage.case
        self._watch = watch
        self._history = History()
        self._offered: dict[str, AgentTools] = {}  # by fingerprint
        self.routes = routes
        self.enclosures = enclosures
        self.ledger = Ledger(stage, watch)
        self.sightings = Sightings()
        self.turns: list[User] = []

    def begin_turn(self, user: User) -> None:
        hide_calls(user.history, self._history)
        self.turns.append(user)
        self.ledger.turn += 1
        self.enclosures.begin(user)
        self.sightings.said.by_user.add(user.text.strip())

    def note_delivery(self, delivery: Delivery) -> None:
        self._history.add(delivery)
        self.sightings.said.by_model.add(delivery.given.text.strip())

    def errand(self, request: Request, tools: str) -> Errand:
        """`tools` is the fingerprint of the request's. Raises `Stopped`."""
        after = text_before(request.messages, len(request.messages))
        messages = self._true_history(request)
        _refuse_missing_results(request.messages)
        _refuse_unseen_tools(request)
        assert request.original
        route = self.routes.to(request.original.model)
        aside = route is not self.routes.main
        self.sightings.see(request, tools, route.target, aside=aside)
        if self._watch:
            self._watch.saw_request(request)
        kept = tuple(spec for spec in request.tools if not is_withheld(self._case, spec.name))
        if tools not in self._offered:
            self._offered[tools] = self._read_tools(kept)
        timeouts = self._case.settings.timeouts
        request = replace(request, messages=messages, tools=kept, timeout=min(timeouts.model, timeouts.trial))
        if not aside:
            request = self._with_appended_prompt(self.enclosures.add_to(request))
        return Errand(request, route, aside, self._offered[tools], after)

    def _with_appended_prompt(self, request: Request) -> Request:
        """Where the agent has tools, a request with neither tools nor their results is a side call."""
        text = self.routes.main.target.appended
        if not text:
            return request
        has_tools = self._case.offer.tools or self.sightings.schemas
        if has_tools and not request.tools and not any(map(_makes_calls, request.messages)):
            self.sightings.note("append_prompt is not added to side calls, which are requests without tools")
            return request
        return with_appended_prompt(request, text)

    def _read_tools(self, specs: Sequence[ToolSpec]) -> AgentTools:
        try:
            offered = agent_tools(self._case, specs, recording=self._watch is not None)
        except ValueError as error:
            raise Stopped(Stop("crashed", str(error))) from None
        if self._watch:
            self._watch.saw_tools(self._case, offered.tools.values())
        return offered

    def _true_history(self, request: Request) -> list[Message]:
        """Also puts on record what the request shows of the agent's own tools."""
        restored = self._history.restore(request.messages, has_tools=bool(request.tools))
        for handed, result in restored.results:
            self.ledger.settle(handed, result)
        self._record_strangers(request.messages, restored.strangers)
        return restored.messages

    def _record_strangers(self, messages: Sequence[Message], strangers: Sequence[int]) -> None:
        """Calls ahead of the conversation are examples in a prompt. Those inside it were really made."""
        calling = [index for index in strangers if _makes_calls(messages[index])]
        if not calling:
            return
        start = self._start_of_conversation(messages)
        for name in self.ledger.record_strangers(messages, [index for index in calling if index > start]):
            self.sightings.note(f"the agent ran its real {name} with no call from the gateway, so no fixture applied")

    def _start_of_conversation(self, messages: Sequence[Message]) -> int:
        """The user's first message; where the agent has dropped or reworded that, the user's last."""
        last = 0
        for index, message in enumerate(messages):
            if holds_turn(message, self.turns[0]):
                return index
            if isinstance(message, User):
                last = index
        return last


def _makes_calls(message: Message) -> bool:
    return isinstance(message, Assistant) and bool(message.calls)


def _refuse_missing_results(messages: Sequence[Message]) -> None:
    """Every vendor would, so the agent would break in production."""
    for index, message in enumerate(messages):
        if not isinstance(message, Assistant) or not message.calls:
            continue
        results = len(results_after(messages, index))
        if results < len(message.calls):
            calls = f"{plural(len(message.calls), 'tool call')} ({listed(call.name for call in message.calls)})"
            why = f"the agent sent {plural(results, 'result')} for a reply with {calls}, which every vendor refuses"
            raise Stopped(Stop("crashed", f"{why}; give each call a result", by_agent=True))


def _refuse_unseen_tools(request: Request) -> None:
    _, unseen = vendor_tools(request)
    if unseen:
        why = f"the agent offers the built-in tool {listed(unseen)}, whose calls the gateway cannot see or stop"
        raise Stopped(Stop("crashed", f"{why}; make it a function tool, or leave it out in tests"))
