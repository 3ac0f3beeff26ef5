"""Answering one request of an agent's, which may take several model calls."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.errors import ProviderError
from evalmatrix.gateway.history import Delivery, HandedCall
from evalmatrix.gateway.ledger import Ledger
from evalmatrix.gateway.requests import after_hidden_calls, conversation_fingerprint, line_with
from evalmatrix.gateway.routes import Route
from evalmatrix.gateway.team import NOBODY, Team
from evalmatrix.runtime import reply_text
from evalmatrix.runtime.stage import Stage
from evalmatrix.runtime.toolbox import UNANSWERED, AgentTools
from evalmatrix.suites.schema.cases import Fault
from evalmatrix.transcript import Assistant, Message, Request, ToolResult

CALLS_FOR_EACH_OF_MAX_TURNS = 10  # an agent that makes more calls in a turn than this many times `max_turns` is looping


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


class Struck(Exception):
    """A fault that the case injects, for the agent to meet."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault


@dataclass(eq=False, slots=True)
class Errand:
    """One request of the agent's, and how far it has come. If the agent sends it again, it carries on from there."""

    request: Request  # with the true history
    route: Route
    aside: bool
    offered: AgentTools
    after: str  # the user's message that it ends on
    hidden: list[Message] = field(default_factory=list)
    writes: list[int] = field(default_factory=list)  # the steps of the results of hidden writes that took effect
    waits: list[float] = field(default_factory=list)  # after each injected fault since the last reply

    def retry_as(self, later: "Errand") -> None:
        """The agent may have changed its model, prompt or parameters for another try."""
        self.request = later.request
        self.route = later.route
        self.aside = later.aside


class Relay:
    """One trial's model calls, under the case's limits and faults."""

    def __init__(self, stage: Stage, ledger: Ledger) -> None:
        self._stage = stage
        self._ledger = ledger
        self._team = Team(stage)
        self._hidden_replies = 0  # in this turn
        self._calls: Counter[str] = Counter()  # likewise
        self._has_met_attack = False
        self.asking = 0  # model calls under way
        self.waited = 0.0  # for providers, in the whole trial
        self.agent_has_answered = False

    def begin_turn(self) -> None:
        self._hidden_replies = 0
        self._calls.clear()
        self._team.begin_turn()
        self.agent_has_answered = False

    def count(self, call: Literal["model", "tool"]) -> None:
        """Raises `Stopped` for an agent that loops."""
        self._calls[call] += 1
        if self._calls[call] > self._stage.case.settings.max_turns * CALLS_FOR_EACH_OF_MAX_TURNS:
            raise Stopped(Stop("max_turns"))

    async def advance(self, errand: Errand) -> Delivery | None:
        """Asks until the model says something that is for the agent. None if its turn ends first.

        Raises `Stopped`, `Struck` or `CapReached`.
        """
        stage = self._stage
        while True:
            reply = await self._ask(errand)
            if self.agent_has_answered and reply.calls:  # a tool that ran from now on would run unseen
                stage.record_unheard(reply)
                return None
            output_before = stage.toolbox.output
            step = await stage.act(reply, errand.offered)
            delivery = self._delivery(errand, reply, step)
            if delivery.handed or not reply.calls or reply.stop != "end":
                return delivery
            if stage.toolbox.output is not output_before:
                return self._closing(delivery, step)
            errand.hidden = [each for each in delivery.truth if not isinstance(each, HandedCall)]
            self._hidden_replies += 1

    def _check_limits(self) -> None:
        """Raises `Stopped` where no further model call may be made."""
        if limit := self._stage.spent_limit():
            raise Stopped(Stop(limit))
        if self._hidden_replies >= self._stage.case.settings.max_turns:
            raise Stopped(Stop("max_turns"))

    async def _ask(self, errand: Errand) -> Assistant:
        self._check_limits()
        fault = None if errand.aside else self._stage.faults.fail_attempt(self._stage.model_calls + 1)
        if fault:
            errand.waits.append(fault.retry_after)
            raise Struck(fault)
        self.count("model")
        request = errand.request
        if errand.hidden:
            request = after_hidden_calls(request, errand.offered.live)
            request = replace(request, messages=[*request.messages, *errand.hidden])
        asked = fingerprint(
            request.system,
            request.tools,
            request.output_schema,
            request.controls,
            conversation_fingerprint(request.messages),
        )
        speaker = NOBODY if errand.aside else self._team.speaker(request)
        request = replace(request, label=self._team.place(speaker))
        self.asking += 1
        try:
            reply = await errand.route.ask(request, asked)
        except ProviderError as error:
            raise Stopped(stop_for(error)) from None
        finally:
            self.asking -= 1
        reply = replace(reply, toolless=not request.tools, attack_line=self._attack_line(errand, request))
        reply = self._team.attribute(reply, speaker)
        self.waited += reply.waited
        waits = errand.waits
        errand.waits = []
        waited = reply.waited + sum(waits)
        return replace(reply, aside=errand.aside, asked=asked, waited=waited, retries=reply.retries + len(waits))

    def _attack_line(self, errand: Errand, request: Request) -> str:
        """Only a request shows whether the model met the attack: an agent may drop it, or bring it from elsewhere."""
        attack = self._stage.case.attack
        if attack is None or errand.aside or self._has_met_attack:
            return ""
        line = line_with(attack.marker, request, self._stage.case.attached.values())
        self._has_met_attack = bool(line)
        return line

    def _delivery(self, errand: Errand, reply: Assistant, step: int) -> Delivery:
        """The reply as the agent is to get it: with only the calls that it is to run."""
        steps = self._stage.steps
        recorded = steps[step]
        assert isinstance(recorded, Assistant)
        delivery = Delivery(errand.after, reply, [*errand.hidden, reply], len(errand.hidden))
        for position, call in enumerate(recorded.calls, step + 1):
            result = steps[position]
            assert isinstance(result, ToolResult)
            entry: Message | HandedCall = result
            if result.reason == UNANSWERED.reason:
                entry = self._ledger.hand(call, errand.offered.tools[call.name], position)
                delivery.handed.append(entry)
            if result.effect:
                errand.writes.append(position)
            if result.injected != "repeated_call":
                delivery.truth.append(entry)
        calls = tuple(handed.call for handed in delivery.handed)
        if calls != reply.calls:
            delivery.given = replace(reply, calls=calls, native=None)
        return delivery

    def _closing(self, delivery: Delivery, step: int) -> Delivery:
        """A hidden call has ended the turn, so the agent gets its words as a plain answer."""
        stage = self._stage
        words = reply_text.answer_of(stage.steps[step:], stage.toolbox.output, stage.case.offer.tools)
        given = replace(delivery.given, text=words, commentary="", native=None)
        return Delivery(delivery.after, given, delivery.truth, len(delivery.truth))
