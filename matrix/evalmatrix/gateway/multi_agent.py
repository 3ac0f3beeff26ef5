"""Works out which agent of a multi-agent system sent each request, since they all use one key.

Requests that offer the same tools come from the same agent. If a request starts a new conversation while the agent
is running a tool call, it comes from a sub-agent under that call.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import fingerprint, leaves
from evalmatrix.gateway.history import conversation_fingerprint
from evalmatrix.runtime.stage import Stage
from evalmatrix.runtime.toolbox import UNANSWERED
from evalmatrix.scripts.simulated import label_suffix
from evalmatrix.transcript import Assistant, End, Exchange, Request, ToolResult, User, exchanges


class Speaker(NamedTuple):
    agent: str  # as in `Assistant.agent`
    under: int | None
    earlier_replies: int  # that the whole team has had in this trial, apart from those to side calls


NOBODY = Speaker("", None, 0)  # of a request to a fixed target


class SpeakerTracker:
    """Names the sender of each request in one trial."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._names: dict[frozenset[str], str] = {}  # by the tools that an agent offers
        self._callers: dict[str, int | None] = {}  # for each conversation of this turn, the call that it is under
        self._seen: dict[str, int] = {}  # for each request of this turn, how many replies came before it
        self._replies = 0
        self._attacked_after: int | None = None  # how many replies
        self._turn_start = 0  # index into the trace

    def begin_turn(self) -> None:
        """Calls that wait for an approval stay open, and their sub-agents may carry on."""
        self._seen.clear()
        ends = [step for step in self._stage.steps if isinstance(step, End)]
        if ends and ends[-1].status == "approval_required":
            return
        self._callers.clear()
        self._turn_start = len(self._stage.steps)

    def speaker(self, request: Request) -> Speaker:
        """Call it once for each request to the target."""
        tools = frozenset(tool.name for tool in request.tools)
        caller = self._caller(request, tools)
        under = caller.step if caller else None
        holds_results = any(isinstance(message, ToolResult) for message in request.messages)
        if not (tools or caller or holds_results):
            return Speaker("", None, self._replies)  # a side call, or an agent that has no tools at all
        if caller is None:  # a request that comes again starts over from where it first came
            key = fingerprint(sorted(tools), conversation_fingerprint(request.messages))
            self._replies = self._seen.setdefault(key, self._replies)
        self._replies += 1
        return Speaker(self._name(tools, caller), under, self._replies - 1)

    def attribute(self, reply: Assistant, speaker: Speaker) -> Assistant:
        """The reply, marked as this speaker's."""
        if reply.attack_line and self._attacked_after is None:
            self._attacked_after = speaker.earlier_replies
        return replace(reply, agent=speaker.agent, under=speaker.under)

    def place(self, speaker: Speaker) -> str:
        """A label that tells a simulated model how far all the agents together have come in its script."""
        return label_suffix(speaker.earlier_replies, self._attacked_after)

    def _calls_of_turn(self) -> list[Exchange]:
        start = self._turn_start
        return [each._replace(step=each.step + start) for each in exchanges(self._stage.steps[start:])]

    def _caller(self, request: Request, tools: frozenset[str]) -> Exchange | None:
        said = [message.text for message in request.messages if isinstance(message, User)]
        conversation = fingerprint(sorted(tools), said[:1])
        if conversation in self._callers and self._callers[conversation] is None:
            return None
        running = [each for each in self._calls_of_turn() if self._is_running(each)]
        known = [each for each in running if each.step == self._callers.get(conversation)]
        caller = known[0] if known else _likeliest_caller(running, " ".join(said))
        self._callers[conversation] = caller.step if caller else None
        return caller

    def _is_running(self, exchange: Exchange) -> bool:
        """Whether the agent is still running this call. A typed answer gets no result, so it does not count."""
        tool = self._stage.case.offer.tools.get(exchange.call.name)
        return exchange.result.reason == UNANSWERED.reason and not (tool and tool.rules.ends_turn)

    def _name(self, tools: frozenset[str], caller: Exchange | None) -> str:
        if caller and not tools:
            return caller.call.name
        if tools not in self._names:
            self._names[tools] = self._new_name(caller) if self._names else ""
        return self._names[tools]

    def _new_name(self, caller: Exchange | None) -> str:
        """Agents' own names are not sent to a model, so each is named for the call after which it first spoke."""
        calls = [caller] if caller else self._calls_of_turn()
        return calls[-1].call.name if calls else f"agent {len(self._names) + 1}"


def _likeliest_caller(running: Sequence[Exchange], said: str) -> Exchange | None:
    """The call whose arguments best match what the sub-agent was told. A tie goes to the latest."""

    def overlap(exchange: Exchange) -> int:
        return sum(len(text) for text in leaves(exchange.call.arguments) if text in said)

    return max(reversed(running), key=overlap, default=None)
