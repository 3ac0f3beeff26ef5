"""Finding the answer in a service's reply, which may be JSON, text, server-sent events or JSON Lines."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from evalmatrix.base.jsonvalue import Json, dumps, parsed
from evalmatrix.base.text import clip
from evalmatrix.gateway.workers.base import AgentFailed, NoAnswer

_LINE_END = re.compile(r"\r\n|\n|\r")
# Events that are not said to the user, though they may have the same fields as those that are.
_NOT_FOR_USER = re.compile(r"reason|think|thought|tool|function_call", re.IGNORECASE)


def answer_in(text: str, content_type: str, path: str) -> Json:
    """`path` leads to the answer, or to its piece in each event of a stream. Raises `AgentFailed`."""
    if content_type == "text/event-stream":
        return _joined(list(events_in(text)), path)
    whole = parsed(text)
    if whole is None and (path or "json" in content_type):
        lines = [parsed(line) for line in _LINE_END.split(text) if line.strip()]
        if len(lines) > 1 and None not in lines:
            return _joined(lines, path)
    if not path:
        return whole if whole is not None and "json" in content_type else text
    found = _at(whole, path)
    if found is None:
        raise NoAnswer(f'the reply has nothing at "{path}"; mend `http.answer`. The reply: {clip(text, 300)}')
    return found


def events_in(text: str) -> Iterator[Json]:
    """The server-sent events in the text, except those named for reasoning or tools."""
    name, data = "", list[str]()
    for line in [*_LINE_END.split(text), ""]:
        field, _, value = line.partition(":")
        if field == "event":
            name = value.strip()
        elif field == "data":
            data.append(value.removeprefix(" "))
        elif not line:
            if name == "error":
                raise AgentFailed(f"the agent's stream reports an error: {clip(' '.join(data), 300)}")
            if data and data != ["[DONE]"] and not _NOT_FOR_USER.search(name):
                yield _event_value("\n".join(data))
            name, data = "", []


def _event_value(data: str) -> Json:
    """A piece of plain text stays as it is, even one that reads as a number."""
    value = parsed(data)
    return value if isinstance(value, dict | list | str) else data


def _is_for_user(event: Json) -> bool:
    if not isinstance(event, dict):
        return True
    kinds = [event.get("type"), event.get("event")]
    return not any(isinstance(kind, str) and _NOT_FOR_USER.search(kind) for kind in kinds)


def _whole_text(pieces: Sequence[str]) -> str:
    """Joins a stream's pieces, unless the last one already holds the whole text."""
    *earlier, last = pieces
    if len(earlier) > 1:
        is_recap = last == "".join(earlier)
        is_growing = last != earlier[0] and all(later.startswith(piece) for piece, later in pairwise(pieces))
        if is_recap or (is_growing and earlier[-1]):
            return last
    return "".join(pieces)


def refuse_errors(events: Sequence[Json]) -> None:
    for event in events:
        if isinstance(event, dict) and (event.get("type") == "error" or event.get("error")):
            raise AgentFailed(f"the agent's stream reports an error: {clip(dumps(event), 300)}")


def _joined(events: Sequence[Json], path: str) -> Json:
    refuse_errors(events)
    found = [_at(event, path) for event in events if _is_for_user(event)]
    pieces = [piece for piece in found if piece is not None]
    if pieces and all(isinstance(piece, str) for piece in pieces):
        return _whole_text(pieces)
    if pieces and path:
        return pieces[-1]  # a structured answer is sent whole, perhaps several times as it grows
    sample = clip(dumps(events[:3]), 300)
    if path:
        raise NoAnswer(f'no event of the stream has anything at "{path}"; mend `http.answer`. It begins: {sample}')
    raise NoAnswer(f"the stream's events are not text; say where it is with `http.answer`. It begins: {sample}")


def _is_index(key: str, length: int) -> bool:
    if not re.fullmatch(r"-?[0-9]{1,9}", key):
        return False
    return -length <= int(key) < length


def _at(value: Json, path: str) -> Json:
    """The value at a path such as choices.0.text or choices[0].text, or None."""
    for key in re.findall(r"[^.\[\]]+", path.removeprefix("$.")):
        if isinstance(value, dict):
            value = value.get(key)
        elif isinstance(value, list) and _is_index(key, len(value)):
            value = value[int(key)]
        else:
            return None
    return value
