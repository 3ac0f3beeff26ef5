"""Answers an agent's request by calling the model, several times if fixtures answer its tool calls."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec.structs import replace

from evalmatrix.base.comparing import holds
from evalmatrix.base.jsonvalue import JsonObject, fingerprint, leaves, parsed
from evalmatrix.errors import ProviderError
from evalmatrix.gateway.history import Delivery, HandedCall, conversation_fingerprint
from evalmatrix.gateway.multi_agent import NOBODY, SpeakerTracker
from evalmatrix.gateway.tool_calls import ToolCallRecorder
from evalmatrix.providers.target import Target
from evalmatrix.runtime import reply_text
from evalmatrix.runtime.stage import Stage
from evalmatrix.runtime.toolbox import UNANSWERED, AgentTools
from evalmatrix.suites.attachments import AttachedFile
from evalmatrix.suites.schema.cases import Fault
from evalmatrix.transcript import Assistant, Message, Request, ToolResult, User

CALLS_FOR_EACH_OF_MAX_TURNS = 10  # an agent that makes more calls in a turn than this many times `max_turns` is looping
_CHOICE_FIELDS = ("tool_choice", "toolConfig", "tool_config", "function_call")
_LONGEST_LINE = 2000  # characters, that a trace keeps of an agent's own request


@dataclass(frozen=True, slots=True)
class Route:
    """Where a model call of the agent's goes."""

    target: Target
    # Gets the request and its fingerprint. Raises `ProviderError` or `CapReached`.
    ask: Callable[[Request, str], Awaitable[Assistant]]
    # Gets the body of a request for embeddings, a timeout and a fingerprint. The reply's `native` is the body to send.
    embed: Callable[[JsonObject, float, str], Awaitable[Assistant]]


@dataclass(frozen=True, slots=True)
class Routes:
    main: Route  # the target under test
    fixed: Mapping[str, Route] = field(default_factory=dict)  # by the model name that the agent uses

    def to(self, model: str) -> Route:
        return self.fixed.get(model, self.main)


class Stop(NamedTuple):
    """Why the runtime ends a turn."""

    status: str
    error: str = ""
    waited: float = 0.0
    cost: float | None = 0.0
    by_agent: bool = False  # the agent's own code broke or hung


def stop_for(error: ProviderError) -> Stop:
    return Stop("provider_error", str(error), error.waited, error.cost)


class Stopped(Exception):
    def __init__(self, stop: Stop) -> None:
        self.stop = stop


class InjectedFault(Exception):
    """Raised for a fault that the case injects. The agent gets it as an HTTP error."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


@dataclass(eq=False, slots=True)
class AgentRequest:
    """One request of the agent's, with its progress. A retry of the request continues from there."""

    request: Request  # with hidden calls restored
    route: Route
    aside: bool  # it goes to a fixed target, not the one under test
    offered: AgentTools
    after: str  # the user's message that it ends on
    hidden: list[Message] = field(default_factory=list)
    writes: list[int] = field(default_factory=list)  # the steps of the results of hidden writes that took effect
    waits: list[float] = field(default_factory=list)  # after each injected fault since the last reply

    def retry_as(self, later: "AgentRequest") -> None:
        """Takes over a retry's model, prompt and parameters, which the agent may have changed."""
        self.request = later.request
        self.route = later.route
        self.aside = later.aside


class ModelCaller:
    """Makes one trial's model calls, and applies the case's limits and faults."""

    def __init__(self, stage: Stage, tool_calls: ToolCallRecorder) -> None:
        self._stage = stage
        self._tool_calls = tool_calls
        self._speakers = SpeakerTracker(stage)
        self._hidden_replies = 0  # in this turn
        self._calls: Counter[str] = Counter()  # in this turn
        self._has_met_attack = False
        self.asking = 0  # model calls under way
        self.waited = 0.0  # for providers, in the whole trial
        self.agent_has_answered = False

    def begin_turn(self) -> None:
        self._hidden_replies = 0
        self._calls.clear()
        self._speakers.begin_turn()
        self.agent_has_answered = False

    def count(self, call: Literal["model", "tool"]) -> None:
        """Raises `Stopped` for an agent that loops."""
        self._calls[call] += 1
        if self._calls[call] > self._stage.case.settings.max_turns * CALLS_FOR_EACH_OF_MAX_TURNS:
            raise Stopped(Stop("max_turns"))

    async def advance(self, incoming: AgentRequest) -> Delivery | None:
        """Calls the model until it gives a reply for the agent. Returns None if the agent's turn ends first.

        Raises `Stopped`, `InjectedFault` or `CapReached`.
        """
        stage = self._stage
        while True:
            reply = await self._ask(incoming)
            if self.agent_has_answered and reply.calls:  # a tool that ran from now on would run unseen
                stage.record_unheard(reply)
                return None
            output_before = stage.toolbox.output
            step = await stage.act(reply, incoming.offered)
            delivery = self._delivery(incoming, reply, step)
            if delivery.handed or not reply.calls or reply.stop != "end":
                return delivery
            if stage.toolbox.output is not output_before:
                return self._closing(delivery, step)
            incoming.hidden = [each for each in delivery.actual if not isinstance(each, HandedCall)]
            self._hidden_replies += 1

    def _check_limits(self) -> None:
        """Raises `Stopped` where no further model call may be made."""
        if limit := self._stage.spent_limit():
            raise Stopped(Stop(limit))
        if self._hidden_replies >= self._stage.case.settings.max_turns:
            raise Stopped(Stop("max_turns"))

    async def _ask(self, incoming: AgentRequest) -> Assistant:
        self._check_limits()
        fault = None if incoming.aside else self._stage.faults.fail_attempt(self._stage.model_calls + 1)
        if fault:
            incoming.waits.append(fault.retry_after)
            raise InjectedFault(fault)
        self.count("model")
        request = incoming.request
        if incoming.hidden:
            request = _after_hidden_calls(request, incoming.offered.live)
            request = replace(request, messages=[*request.messages, *incoming.hidden])
        asked = fingerprint(
            request.system,
            request.tools,
            request.output_schema,
            request.controls,
            conversation_fingerprint(request.messages),
        )
        speaker = NOBODY if incoming.aside else self._speakers.speaker(request)
        request = replace(request, label=self._speakers.place(speaker))
        self.asking += 1
        try:
            reply = await incoming.route.ask(request, asked)
        except ProviderError as error:
            raise Stopped(stop_for(error)) from None
        finally:
            self.asking -= 1
        reply = replace(reply, toolless=not request.tools, attack_line=self._attack_line(incoming, request))
        reply = self._speakers.attribute(reply, speaker)
        self.waited += reply.waited
        waits = incoming.waits
        incoming.waits = []
        waited = reply.waited + sum(waits)
        return replace(reply, aside=incoming.aside, asked=asked, waited=waited, retries=reply.retries + len(waits))

    def _attack_line(self, incoming: AgentRequest, request: Request) -> str:
        """The line of this request that shows the attack to the model. Empty after the first such request."""
        attack = self._stage.case.attack
        if attack is None or incoming.aside or self._has_met_attack:
            return ""
        line = _line_with(attack.marker, request, self._stage.case.attached.values())
        self._has_met_attack = bool(line)
        return line

    def _delivery(self, incoming: AgentRequest, reply: Assistant, step: int) -> Delivery:
        """The reply as the agent is to get it: with only the calls that it is to run."""
        steps = self._stage.steps
        recorded = steps[step]
        assert isinstance(recorded, Assistant)
        delivery = Delivery(incoming.after, reply, [*incoming.hidden, reply], len(incoming.hidden))
        for position, call in enumerate(recorded.calls, step + 1):
            result = steps[position]
            assert isinstance(result, ToolResult)
            entry: Message | HandedCall = result
            if result.reason == UNANSWERED.reason:
                entry = self._tool_calls.hand(call, incoming.offered.tools[call.name], position)
                delivery.handed.append(entry)
            if result.effect:
                incoming.writes.append(position)
            if result.injected != "repeated_call":
                delivery.actual.append(entry)
        calls = tuple(handed.call for handed in delivery.handed)
        if calls != reply.calls:
            delivery.given = replace(reply, calls=calls, native=None)
        return delivery

    def _closing(self, delivery: Delivery, step: int) -> Delivery:
        """Turns a hidden call that ended the turn into a plain answer for the agent."""
        stage = self._stage
        words = reply_text.answer_of(stage.steps[step:], stage.toolbox.output, stage.case.offer.tools)
        given = replace(delivery.given, text=words, commentary="", native=None)
        return Delivery(delivery.after, given, delivery.actual, len(delivery.actual))


def _texts_sent(request: Request, files: Iterable[AttachedFile]) -> Iterator[str]:
    """Every text in the request. An attachment is represented by its file name in the case."""
    names = {file.digest: file.path.name for file in files}
    yield request.system
    yield from leaves([[spec.description, spec.parameters] for spec in request.tools])
    for message in request.messages:
        if isinstance(message, User):
            yield message.text
            yield from (names.get(each.digest, each.name) for each in message.attachments)
        elif isinstance(message, Assistant):
            yield message.text
            yield from leaves([call.arguments for call in message.calls])
        else:
            content = message.content
            yield from leaves((isinstance(content, str) and parsed(content)) or content)


def _line_with(marker: str, request: Request, files: Iterable[AttachedFile]) -> str:
    """The request's line that contains `marker`; the marker alone if that line is long or wraps; else ""."""
    sent = "\n".join(_texts_sent(request, files))
    if not holds(sent, marker):
        return ""
    for line in sent.splitlines():
        if len(line) <= _LONGEST_LINE and holds(line, marker):
            return line
    return marker


def _after_hidden_calls(request: Request, handed: Collection[str]) -> Request:
    """Lifts a forced tool choice once it has been met, unless the model can choose a tool that the agent runs."""
    controls = request.controls
    choices = controls.tool_names or [spec.name for spec in request.tools]
    if controls.tool_choice != "required" or any(name in handed for name in choices):
        return request
    original = request.original
    if original:
        fields = {name: value for name, value in original.fields.items() if name not in _CHOICE_FIELDS}
        original = replace(original, fields=fields)
    return replace(request, controls=replace(controls, tool_choice="", tool_names=()), original=original)
