"""Reads an agent's request: records the tool results in it, and prepares it for the target."""

from collections.abc import Sequence

from msgspec.structs import replace

from evalmatrix.base.text import listed, plural
from evalmatrix.gateway.case_inputs import CaseInputs, hide_calls, holds_turn
from evalmatrix.gateway.history import Delivery, History, results_after, text_before
from evalmatrix.gateway.model_calls import AgentRequest, Routes, Stop, Stopped
from evalmatrix.gateway.observations import Observations
from evalmatrix.gateway.offered_tools import agent_tools, is_withheld, vendor_tools
from evalmatrix.gateway.tool_calls import RecordingObserver, ToolCallRecorder
from evalmatrix.runtime.toolbox import AgentTools
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, Message, Request, ToolSpec, User
from evalmatrix.wire.append_prompt import with_appended_prompt


class RequestReader:
    """Turns an agent's raw requests into model requests, for one trial."""

    def __init__(
        self,
        case: Case,
        routes: Routes,
        case_inputs: CaseInputs,
        tool_calls: ToolCallRecorder,
        observations: Observations,
        recording: RecordingObserver | None,
    ) -> None:
        """`recording` is set during `evalmatrix record`, when the agent also runs its own read tools."""
        self._case = case
        self._recording = recording
        self._history = History()
        self._offered: dict[str, AgentTools] = {}  # by fingerprint
        self._routes = routes
        self._target = routes.main.target
        self._case_inputs = case_inputs
        self._tool_calls = tool_calls
        self._observations = observations
        self.turns: list[User] = []

    def begin_turn(self, user: User) -> None:
        hide_calls(user.history, self._history)
        self.turns.append(user)
        self._case_inputs.begin(user)

    def note_delivery(self, delivery: Delivery) -> None:
        self._history.add(delivery)

    def read(self, request: Request, tools: str) -> AgentRequest:
        """`tools` is the fingerprint of the request's tools. Raises `Stopped`."""
        after = text_before(request.messages, len(request.messages))
        messages = self._true_history(request)
        _refuse_missing_results(request.messages)
        _refuse_unseen_tools(request)
        assert request.original
        route = self._routes.to(request.original.model)
        aside = route is not self._routes.main
        self._observations.see_request(request, tools, route.target, aside=aside)
        if self._recording:
            self._recording.saw_request(request)
        kept = tuple(spec for spec in request.tools if not is_withheld(self._case, spec.name))
        if tools not in self._offered:
            self._offered[tools] = self._read_tools(kept)
        timeouts = self._case.settings.timeouts
        request = replace(request, messages=messages, tools=kept, timeout=min(timeouts.model, timeouts.trial))
        if not aside:
            request = self._with_appended_prompt(self._case_inputs.add_to(request))
        return AgentRequest(request, route, aside, self._offered[tools], after)

    def _with_appended_prompt(self, request: Request) -> Request:
        """Adds `append_prompt`, except to a side call: a request without tools from an agent that has some."""
        text = self._target.appended
        if not text:
            return request
        has_tools = self._case.offer.tools or self._observations.schemas
        if has_tools and not request.tools and not any(map(_makes_calls, request.messages)):
            self._observations.note("append_prompt is not added to side calls, which are requests without tools")
            return request
        return with_appended_prompt(request, text)

    def _read_tools(self, specs: Sequence[ToolSpec]) -> AgentTools:
        try:
            offered = agent_tools(self._case, specs, recording=self._recording is not None)
        except ValueError as error:
            raise Stopped(Stop("crashed", str(error))) from None
        if self._recording:
            self._recording.saw_tools(self._case, offered.tools.values())
        return offered

    def _true_history(self, request: Request) -> list[Message]:
        """The messages with hidden calls restored. Also records the results of tools that the agent ran."""
        restored = self._history.restore(request.messages, has_tools=bool(request.tools))
        for handed, result in restored.results:
            self._tool_calls.settle(handed, result)
        self._record_unrecognised(request.messages, restored.unrecognised)
        return restored.messages

    def _record_unrecognised(self, messages: Sequence[Message], unrecognised: Sequence[int]) -> None:
        """Records calls that the gateway never gave the agent. Those before the conversation are prompt examples."""
        calling = [index for index in unrecognised if _makes_calls(messages[index])]
        if not calling:
            return
        start = self._start_of_conversation(messages)
        for name in self._tool_calls.record_unrecognised(messages, [index for index in calling if index > start]):
            self._observations.note(
                f"the agent ran its real {name} with no call from the gateway, so no fixture applied"
            )

    def _start_of_conversation(self, messages: Sequence[Message]) -> int:
        """The index of the user's first turn, or of the last user message if the agent dropped or reworded it."""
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
    """Refuses a call that has no result, as every vendor would in production."""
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
