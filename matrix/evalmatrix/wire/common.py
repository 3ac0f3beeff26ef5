"""Reading JSON that others wrote: the limits on it, its fields, and the calls and token counts in it."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TypeVar

import msgspec

from evalmatrix.base.jsonvalue import MAX_DEPTH, Json, JsonObject, as_text, encode, too_deep
from evalmatrix.errors import Rejected, Transient
from evalmatrix.transcript import Assistant, Call, Stop, Usage
from evalmatrix.wire import reply_checks
from evalmatrix.wire.failures import classify

T = TypeVar("T")

MAX_REPLY_BYTES = 8 * 2**20
MAX_CALLS = 1000  # in one reply
TOO_LARGE = f"the reply is larger than the limit of {MAX_REPLY_BYTES // 2**20} MiB; set an output limit in params"
TOO_DEEP = f"the reply is nested deeper than the limit of {MAX_DEPTH} levels"


class Unreadable(ValueError):
    """A body does not have the shape that its protocol describes."""


def _deep(value: Json, written: bytes) -> bool:
    return written.count(b"{") + written.count(b"[") > MAX_DEPTH and too_deep(value)


def parse(content: bytes) -> Json:
    """Returns a body's JSON, or its text if it is not JSON. Either is safe to walk and to store.

    Raises `Rejected` if the JSON is nested too deeply.
    """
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


def _reply_object(body: Json) -> JsonObject:
    """Returns `body` if it is a storable JSON object within the limits, and otherwise raises `ProviderError`."""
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


def reads_reply(read: Callable[[JsonObject], Assistant]) -> Callable[[Json], Assistant]:
    """Wraps a format's reply reader to enforce the limits, reject unread tool calls and raise only `ProviderError`."""

    @wraps(read)
    def guarded(body: Json) -> Assistant:
        try:
            reply = read(_reply_object(body))
        except Unreadable as error:
            raise garbled(str(error)) from None
        if len(reply.calls) > MAX_CALLS:
            raise Rejected(f"the reply holds more than the limit of {MAX_CALLS:,} tool calls")
        if reply.stop != "malformed":
            reply_checks.require_read(body, {call.name for call in reply.calls})
        if reply.stop == "end" and not all(call.name for call in reply.calls):
            raise reply_checks.lost_call("one has no name")
        return reply

    return guarded


def read_stop(reason: str, reply: Assistant) -> Stop:
    """Maps a finish reason to a `Stop`.

    Raises `Unreadable` for an unknown reason, which may be a server's word for a failure, and `Rejected` if the reason
    announces tool calls that the reply lacks.
    """
    if reason.lower() not in reply_checks.STOPS:
        raise Unreadable(f"it ended for the reason {reason[:60]}")
    if reply_checks.announces_calls(reason) and not reply.calls:
        raise reply_checks.lost_call(f"the reply ended for the reason {reason}, and holds none")
    return reply_checks.STOPS[reason.lower()]


def raise_embedded_error(holder: JsonObject) -> None:
    if holder.get("error"):
        raise classify(200, {}, holder)


def optional(holder: JsonObject, key: str, kind: type[T]) -> T | None:
    value = holder.get(key)
    if value is not None and not isinstance(value, kind):
        raise Unreadable(f'"{key}" has the wrong type')
    return value


def get(holder: JsonObject, key: str, kind: type[T]) -> T:
    """Reads a field of type `kind`. A null or absent one gives that type's empty value."""
    value = holder.get(key)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise Unreadable(f'"{key}" has the wrong type')
    return value


def number(holder: JsonObject, key: str) -> float | None:
    value = holder.get(key)
    if value is not None and not isinstance(value, int | float):
        raise Unreadable(f'"{key}" should be a number')
    return value


def whole_number(holder: JsonObject, key: str) -> int | None:
    """Reads an integer field, which Google's SDK may write with a fraction."""
    value = number(holder, key)
    return None if value is None else int(value)


def objects(holder: JsonObject, key: str, *, required: bool = False) -> list[JsonObject]:
    items = get(holder, key, list)
    if required and holder.get(key) is None:
        raise Unreadable(f'"{key}" is missing')
    for item in items:
        if not isinstance(item, dict):
            raise Unreadable(f'"{key}" should be a list of objects')
    return items


def first_object(holder: JsonObject, key: str) -> JsonObject:
    items = objects(holder, key)
    return items[0] if items else {}


def texts(holder: JsonObject, key: str) -> tuple[str, ...]:
    """A field that is a text or a list of texts."""
    if isinstance(holder.get(key), str):
        return (holder[key],)
    return tuple(map(as_text, get(holder, key, list)))


def parts_of(holder: JsonObject, key: str) -> list[JsonObject]:
    """Content as a list of parts, though it may be written as bare text or as one part."""
    content = holder.get(key)
    if content is None:
        return []
    parts = []
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict):
            parts.append(part)
        else:
            parts.append({"type": "text", "text": as_text(part)})
    return parts


def without(holder: JsonObject, *keys: str) -> JsonObject:
    return {key: value for key, value in holder.items() if key not in keys}


def present(fields: JsonObject) -> JsonObject:
    """Returns `fields` without null or empty values. Zero and false are kept."""
    return {key: value for key, value in fields.items() if value not in (None, "", (), [], {})}


def read_arguments(value: Json) -> JsonObject | str:
    if isinstance(value, dict):
        return value
    if value is None:
        return {}
    text = as_text(value)
    if not text.strip():
        return {}
    try:
        parsed = parse(text.encode())
    except Rejected:
        return text
    return parsed if isinstance(parsed, dict) else text


def read_call(holder: JsonObject, arguments_key: str, call_id: Json) -> Call:
    """Reads a tool call. Arguments that are not a JSON object within the limits are kept as text."""
    return Call(get(holder, "name", str), read_arguments(holder.get(arguments_key)), as_text(call_id or ""))


def object_arguments(call: Call) -> JsonObject:
    """Returns a call's arguments as an object, for protocols that can carry nothing else."""
    return call.arguments if isinstance(call.arguments, dict) else {"unparsed_arguments": call.arguments}


def text_arguments(written: Json) -> str:
    """Returns a call's arguments as text to send back to a server. Missing or blank arguments become "{}"."""
    if written is None:
        return "{}"
    text = as_text(written)
    return text if text.strip() else "{}"


def count(holder: Json, *path: str) -> int | None:
    """A token count, or `None` where it is absent or absurd."""
    for key in path:
        if not isinstance(holder, dict):
            return None
        holder = holder.get(key)
    return holder if type(holder) is int and 0 <= holder < 10**10 else None


def split_usage(
    inputs: int | None, read: int | None, written: int | None, outputs: int | None, reasoning: int | None
) -> Usage | None:
    """Splits token totals into disjoint buckets. Returns `None` if a total is missing, or both are zero (uncounted)."""
    if inputs is None or outputs is None or not (inputs or outputs):
        return None
    read = min(read or 0, inputs)
    written = min(written or 0, inputs - read)
    reasoning = min(reasoning or 0, outputs)
    return Usage(inputs - read - written, read, written, outputs - reasoning, reasoning)


def labels(holder: Json, keys: Sequence[str]) -> dict[str, str]:
    """Returns the entries of `holder` under `keys` whose value is text."""
    if not isinstance(holder, dict):
        return {}
    found = {}
    for key in keys:
        if holder.get(key) and isinstance(holder[key], str):
            found[key] = holder[key]
    return found
