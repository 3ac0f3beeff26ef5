"""What the adapters share: reading untrusted JSON, and walking a history."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from evalmatrix.base.jsonvalue import MAX_DEPTH, Json, JsonObject, as_text, encode, too_deep
from evalmatrix.errors import Rejected, Transient
from evalmatrix.transcript import Assistant, Call, Message, ToolResult, Usage, User
from evalmatrix.wire.failures import classify

T = TypeVar("T")

MAX_REPLY_BYTES = 8 * 2**20
MAX_CALLS = 1000  # in one reply
TOO_LARGE = f"the reply is larger than the limit of {MAX_REPLY_BYTES // 2**20} MiB; set an output limit in params"
TOO_DEEP = f"the reply is nested deeper than the limit of {MAX_DEPTH} levels"

_SAFE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


def _deep(value: Json, written: bytes) -> bool:
    return written.count(b"{") + written.count(b"[") > MAX_DEPTH and too_deep(value)


def parse(content: bytes) -> Json:
    """A body's JSON, or its text where it is not JSON. Either is safe to walk and to store."""
    try:
        value = msgspec.json.decode(content)
    except RecursionError:
        raise Rejected(TOO_DEEP) from None
    except (msgspec.DecodeError, ValueError):
        return content.decode(errors="replace")
    if _deep(value, content):
        raise Rejected(TOO_DEEP)
    return value


def garbled(what: str) -> Transient:
    return Transient(f"the reply is not what this protocol describes: {what}")


def reply_object(body: Json) -> JsonObject:
    """`body`, if it is an object within the limits that can be stored."""
    try:
        written = encode(body)
    except RecursionError:
        raise Rejected(TOO_DEEP) from None
    except (ValueError, OverflowError):
        raise garbled("it holds text or a number that cannot be stored") from None
    if len(written) > MAX_REPLY_BYTES:
        raise Rejected(TOO_LARGE)
    if _deep(body, written):
        raise Rejected(TOO_DEEP)
    if not isinstance(body, dict):
        raise garbled("it is not a JSON object")
    return body


def raise_embedded_error(holder: JsonObject) -> None:
    if holder.get("error"):
        raise classify(200, {}, holder)


def get(holder: JsonObject, key: str, kind: type[T]) -> T:
    """A field, which is empty when it is null or absent."""
    value = holder.get(key)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise garbled(f'"{key}" has the wrong type')
    return value


def objects(holder: JsonObject, key: str, *, required: bool = False) -> list[JsonObject]:
    items = get(holder, key, list)
    if (required and holder.get(key) is None) or not all(isinstance(item, dict) for item in items):
        raise garbled(f'"{key}" should be a list of objects')
    return items


def _arguments(value: Json) -> JsonObject | str:
    if isinstance(value, dict):
        return value
    if value is None or not (text := as_text(value)).strip():
        return {}
    try:
        parsed = parse(text.encode())
    except Rejected:
        return text
    return parsed if isinstance(parsed, dict) else text


def read_calls(found: Sequence[tuple[JsonObject, str]], key: str) -> tuple[Call, ...]:
    """Calls from (object, id) pairs. Arguments, under `key`, that are no JSON object within the limits stay text."""
    if len(found) > MAX_CALLS:
        raise Rejected(f"the reply holds more than the limit of {MAX_CALLS:,} tool calls")
    return tuple(Call(get(item, "name", str), _arguments(item.get(key)), call_id) for item, call_id in found)


def count(holder: Json, *path: str) -> int | None:
    """A token count, or `None` where it is absent or absurd."""
    for key in path:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder if type(holder) is int and 0 <= holder < 10**10 else None


def split_usage(
    inputs: int | None, read: int | None, written: int | None, outputs: int | None, reasoning: int | None
) -> Usage | None:
    """Disjoint buckets from totals and the parts inside them. Servers that do not count send zeros."""
    if inputs is None or outputs is None or not (inputs or outputs):
        return None
    read = min(read or 0, inputs)
    written = min(written or 0, inputs - read)
    reasoning = min(reasoning or 0, outputs)
    return Usage(inputs - read - written, read, written, outputs - reasoning, reasoning)


def object_arguments(call: Call) -> JsonObject:
    """For protocols that cannot carry arguments other than an object."""
    return call.arguments if isinstance(call.arguments, dict) else {"unparsed_arguments": call.arguments}


class Turn(NamedTuple):
    """A reply with the results of its calls."""

    reply: Assistant
    ids: list[str]  # one for each call
    results: list[ToolResult]

    def calls(self) -> Iterator[tuple[str, Call]]:
        return zip(self.ids, self.reply.calls, strict=True)

    def answers(self) -> Iterator[tuple[str, ToolResult]]:
        return zip(self.ids, self.results, strict=False)

    def echo(self, items: Json, is_call: Callable[[JsonObject], bool], id_key: str = "") -> list[JsonObject] | None:
        """The vendor's own items, with ids filled in. `None` if they are absent, or no longer tell of these calls."""
        if not isinstance(items, list) or sum(map(is_call, items)) != len(self.ids):
            return None
        ids = iter(self.ids)
        return [{**item, id_key: next(ids)} if id_key and is_call(item) else item for item in items]


def turns(messages: Sequence[Message]) -> list[User | Turn]:
    """The history with results grouped. A vendor's call id is kept; a missing or clashing one is made up."""
    grouped: list[User | Turn] = []
    used: set[str] = set()
    for index, message in enumerate(messages):
        if isinstance(message, User):
            grouped.append(message)
        elif isinstance(message, Assistant):
            ids: list[str] = []
            for position, call in enumerate(message.calls):
                if message.native is None:
                    keep = call.id not in used and bool(_SAFE_ID.fullmatch(call.id))
                else:
                    keep = bool(call.id) and call.id not in ids
                ids.append(call.id if keep else f"call_{index}_{position}")
                used.add(ids[-1])
            grouped.append(Turn(message, ids, []))
        elif isinstance(last := grouped[-1], Turn):
            last.results.append(message)
    return grouped


def with_tools(body: JsonObject, tools: Sequence[object]) -> JsonObject:
    """Vendors refuse an empty list of tools, and settings about tools without any."""
    if tools:
        return {**body, "tools": tools}
    return {
        key: value for key, value in body.items() if key not in ("tool_choice", "parallel_tool_calls", "toolConfig")
    }
