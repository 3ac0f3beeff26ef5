"""Shared code for writing a request body: walking the conversation, and merging the fields to send."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.transcript import Assistant, Call, Original, ProtocolName, Request, ToolResult, User

_SAFE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_GROUPS = ("generationConfig", "output_config", "reasoning", "text")  # fields that hold unrelated settings
_ABOUT_TOOLS = ("tools", "tool_choice", "parallel_tool_calls", "toolConfig")


class AnsweredReply(NamedTuple):
    """A reply with the results of its calls."""

    reply: Assistant
    native: Json  # None unless this protocol wrote the reply
    ids: list[str]  # one for each call
    results: list[ToolResult]

    def calls(self) -> Iterator[tuple[str, Call]]:
        return zip(self.ids, self.reply.calls, strict=True)

    def answers(self) -> Iterator[tuple[str, ToolResult]]:
        return zip(self.ids, self.results, strict=False)

    def said(self) -> list[str]:
        return [text for text in (self.reply.commentary, self.reply.text) if text]

    def echo(self, items: Json, is_call: Callable[[JsonObject], bool], id_key: str = "") -> list[JsonObject] | None:
        """Returns the vendor's own items with ids filled in, or `None` if absent or no longer matching the calls."""
        if not isinstance(items, list) or sum(map(is_call, items)) != len(self.ids):
            return None
        ids = iter(self.ids)
        echoed = []
        for item in items:
            if id_key and is_call(item):
                item = {**item, id_key: next(ids)}
            echoed.append(item)
        return echoed


def round_of(reply: Assistant, protocol: ProtocolName, stem: str, used: set[str]) -> AnsweredReply:
    """Starts an `AnsweredReply`, and gives each call an id, which is added to `used`.

    A call keeps its own id if this protocol accepts it and it is not yet used. Otherwise one is made from `stem`.
    """
    native = reply.native if reply.protocol == protocol else None
    ids = []
    for position, call in enumerate(reply.calls):
        call_id = call.id
        acceptable = bool(call_id) and (native is not None or _SAFE_ID.fullmatch(call_id))
        if not acceptable or call_id in used:
            call_id = f"call_{stem}_{position}"
        while call_id in used:
            call_id += "x"
        used.add(call_id)
        ids.append(call_id)
    return AnsweredReply(reply, native, ids, [])


def place_of(user_count: int, *, after_reply: bool) -> int:
    """Returns a system message's position. Only user messages are counted, since the gateway can add replies."""
    return 2 * user_count + (1 if after_reply else 0)


def _merged(under: JsonObject, over: JsonObject) -> JsonObject:
    merged = dict(under)
    for key, value in over.items():
        if key in _GROUPS and isinstance(value, dict):
            earlier = merged.get(key)
            value = _merged(earlier if isinstance(earlier, dict) else {}, value) or None
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = value
    return merged


class RequestWriter:
    """Writes a request, reusing the parts that are unchanged since an agent wrote them in this protocol."""

    def __init__(self, request: Request, protocol: ProtocolName) -> None:
        self._request, self._protocol = request, protocol
        original = request.original
        self.original: Original | None = original if original and original.protocol == protocol else None
        self.keeps_prompt = self.original is not None and self.original.system == request.system

    def native(self, message: User | ToolResult) -> Json:
        return message.native if self.original else None

    def conversation(self) -> list[User | AnsweredReply | JsonObject]:
        """User messages, replies with their results, and an agent's own system messages."""
        instructions: defaultdict[int, list[JsonObject]] = defaultdict(list)
        if self.original and self.keeps_prompt:
            for place, instruction in self.original.instructions:
                instructions[place].append(instruction)
        entries: list[User | AnsweredReply | JsonObject] = [*instructions.pop(0, ())]
        used: set[str] = set()
        user_count = 0
        for index, message in enumerate(self._request.messages):
            if isinstance(message, User):
                entries += instructions.pop(place_of(user_count, after_reply=True), ())
                entries.append(message)
                user_count += 1
                entries += instructions.pop(place_of(user_count, after_reply=False), ())
            elif isinstance(message, Assistant):
                entries.append(round_of(message, self._protocol, str(index), used))
            elif entries and isinstance(entries[-1], AnsweredReply):
                entries[-1].results.append(message)
        for remaining in instructions.values():
            entries += remaining
        return entries

    def fields(self, write_controls: Callable[[Request], JsonObject], given: JsonObject) -> JsonObject:
        """Merges the `given` fields over the request's own. A null in `given` removes a field."""
        if self.original:
            return _merged(self.original.fields, given)
        own = _merged({}, write_controls(self._request))  # without its nulls and empty groups
        return _merged(own, given)

    def set_prompt(self, body: JsonObject, key: str, written: Json) -> None:
        if self.keeps_prompt:
            return
        body.pop(key, None)
        if self._request.system:
            body[key] = written

    def set_tools(self, body: JsonObject, written: Sequence[object]) -> None:
        if not self.original:
            body["tools"] = written
        elif self.original.tools != self._request.tools or "tools" not in body:
            body["tools"] = [*written, *self.original.builtin_tools]
        if not body["tools"]:  # vendors refuse an empty list, and settings about tools without any
            for key in _ABOUT_TOOLS:
                body.pop(key, None)
