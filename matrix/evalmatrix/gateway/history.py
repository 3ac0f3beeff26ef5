"""Restores the full conversation for the model.

Fixtures answer most tool calls inside the gateway, so the agent never sees them. These *hidden* calls and results
are put back into each later request of the agent's.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from evalmatrix.base.jsonvalue import Json, fingerprint
from evalmatrix.runtime.reply_text import split_thought
from evalmatrix.runtime.toolbox import UNANSWERED
from evalmatrix.suites.case import Tool
from evalmatrix.transcript import Assistant, Call, Message, ToolResult, User


@dataclass(eq=False, slots=True)
class HandedCall:
    """A call that the agent was given to run."""

    call: Call  # with the id that the agent knows it by
    tool: Tool
    step: int  # of its result in the trace
    turn: int
    settled: bool = False


@dataclass(eq=False, slots=True)
class Delivery:
    """A reply that the agent was given, and the messages that it stands for."""

    after: str  # the user's message that it answered; empty where it followed a tool's result
    given: Assistant
    # What the model is to see: the hidden exchanges, then its own reply. The agent supplies each handed call's result.
    actual: list[Message | HandedCall]
    hidden: int = 0  # how many of those came before the reply
    handed: list[HandedCall] = field(default_factory=list)  # one for each call of `given`


class Restored(NamedTuple):
    messages: list[Message]
    results: list[tuple[HandedCall, ToolResult]]  # that the agent gives for handed calls
    unrecognised: list[int]  # indexes of the agent's assistant messages that the gateway never gave it


def text_before(messages: Sequence[Message], index: int) -> str:
    """The text of the user's message just before `index`, or "" if that message is not the user's."""
    before = messages[index - 1] if index else None
    return before.text if isinstance(before, User) else ""


def _match_key(reply: Assistant) -> Hashable:
    """A key by which to recognise a reply that the agent sends back, perhaps without its text or its calls' ids."""
    if not reply.calls:
        return reply.text.strip() or reply.commentary.strip()
    return (fingerprint([(call.name, call.arguments) for call in reply.calls]),)


class History:
    """Remembers the replies given to the agent in one trial. Restoring a request takes linear time."""

    def __init__(self) -> None:
        self._by_call: dict[str, Delivery] = {}
        self._by_match_key: dict[Hashable, list[Delivery]] = defaultdict(list)
        self._with_hidden: dict[str, list[Delivery]] = defaultdict(list)  # by `after`
        self._awaited: list[HandedCall] = []

    def add(self, delivery: Delivery) -> None:
        for call in delivery.given.calls:
            self._by_call[call.id] = delivery
        self._awaited += delivery.handed
        match_key = _match_key(delivery.given)
        self._by_match_key[match_key].append(delivery)
        self._by_match_key[match_key, delivery.after].append(delivery)
        if delivery.hidden and delivery.after:
            self._with_hidden[delivery.after].append(delivery)

    def restore(self, messages: Sequence[Message], *, has_tools: bool) -> Restored:
        found = self._recognised(messages)
        rewritten = self._rewritten(messages, found) if has_tools and self._with_hidden else {}
        restored = Restored([], [], [])
        index = 0
        while index < len(messages):
            if index in found:
                index += _put_back(found[index], messages, index, restored)
            else:
                _keep(messages[index], index, rewritten.get(index), restored)
                index += 1
        self._find_retold_results(messages, restored)
        return restored

    def _find_retold_results(self, messages: Sequence[Message], restored: Restored) -> None:
        """Finds results by their call's id where a framework, such as smolagents, rewrites them as plain text."""
        answered = {handed for handed, _ in restored.results}
        self._awaited = [handed for handed in self._awaited if not handed.settled and handed not in answered]
        for handed in self._awaited:
            told = _told_after(handed.call.id, messages)
            if told is not None:
                restored.results.append((handed, ToolResult(told)))

    def _recognised(self, messages: Sequence[Message]) -> dict[int, Delivery]:
        """Matches assistant messages to deliveries, by index. Starts at the end, since agents trim old messages."""
        found: dict[int, Delivery] = {}
        used: set[Delivery] = set()
        cursors: dict[Hashable, Iterator[Delivery]] = {}

        def latest_unused(key: Hashable) -> Delivery | None:
            if key not in cursors:
                cursors[key] = reversed(self._by_match_key.get(key, ()))
            for candidate in cursors[key]:
                if candidate not in used:
                    return candidate
            return None

        for index in reversed(range(len(messages))):
            message = messages[index]
            if not isinstance(message, Assistant):
                continue
            delivery = self._by_call.get(message.calls[0].id) if message.calls else None
            if delivery is None or delivery in used:
                match_key = _match_key(message)
                delivery = latest_unused((match_key, text_before(messages, index))) or latest_unused(match_key)
            if delivery:
                found[index] = delivery
                used.add(delivery)
        return found

    def _rewritten(self, messages: Sequence[Message], found: dict[int, Delivery]) -> dict[int, Delivery]:
        """Finds the deliveries that the agent reworded or dropped, by the user's message that they answered."""
        rewritten: dict[int, Delivery] = {}
        used = set(found.values())
        for index in reversed(range(1, len(messages))):
            if index in found:
                continue
            for delivery in reversed(self._with_hidden.get(text_before(messages, index), ())):
                in_its_place = isinstance(messages[index], Assistant) or not _match_key(delivery.given)
                if in_its_place and delivery not in used:
                    rewritten[index] = delivery
                    used.add(delivery)
                    break
        return rewritten


def _told_after(call_id: str, messages: Sequence[Message]) -> str | None:
    """The first user message at or after the message whose text mentions the call's id."""
    is_named = False
    for message in messages:
        if isinstance(message, ToolResult):
            continue
        if call_id in message.text and re.search(rf"{re.escape(call_id)}\b", message.text):
            is_named = True
        if is_named and isinstance(message, User):
            return message.text
    return None


def _keep(message: Message, index: int, rewritten: Delivery | None, restored: Restored) -> None:
    if rewritten:
        hidden = rewritten.actual[: rewritten.hidden]
        restored.messages.extend(each for each in hidden if not isinstance(each, HandedCall))
    if isinstance(message, Assistant):
        restored.unrecognised.append(index)
    restored.messages.append(message)


def results_after(messages: Sequence[Message], index: int) -> list[ToolResult]:
    """The tool results that follow the reply at `index`."""
    results = []
    for position in range(index + 1, len(messages)):
        message = messages[position]
        if not isinstance(message, ToolResult):
            break
        results.append(message)
    return results


def _put_back(delivery: Delivery, messages: Sequence[Message], index: int, restored: Restored) -> int:
    """Replaces the reply at `index` and its results with the actual messages. Returns how many it replaced."""
    reply = messages[index]
    assert isinstance(reply, Assistant)
    results = results_after(messages, index)
    by_id = {handed.call.id: handed for handed in delivery.handed}
    given: dict[HandedCall, ToolResult] = {}
    for call, result, in_order in zip(reply.calls, results, delivery.handed, strict=False):
        given[by_id.get(call.id, in_order)] = result
    restored.results.extend(given.items())
    for entry in delivery.actual:
        if isinstance(entry, HandedCall):
            entry = given.get(entry, UNANSWERED)
        restored.messages.append(entry)
    return 1 + len(results)


def _stored_form(message: Message) -> Json:
    """The parts of a message that a stored trace keeps exactly: not ids, vendor state, thinking or arguments."""
    if isinstance(message, User):
        return message.text, [each.digest or each.url for each in message.attachments]
    if isinstance(message, Assistant):
        said = split_thought(message.text)[1] if message.text else ""
        return said, [call.name for call in message.calls]
    return message.content


def conversation_fingerprint(messages: Sequence[Message]) -> str:
    return fingerprint(list(map(_stored_form, messages)))
