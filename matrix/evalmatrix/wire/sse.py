"""Server-sent events, read and written."""

from collections.abc import Iterable

from evalmatrix.base.jsonvalue import Json, as_text
from evalmatrix.errors import Transient

DONE = "[DONE]"  # the one event that is not JSON


class StreamCut(Transient):
    """A stream ended before its terminal event. The vendor bills what it had generated."""

    def __init__(self) -> None:
        super().__init__("the stream was cut before the reply was complete")


class EventReader:
    """Parses a stream from chunks of any size, and gives the data of each completed event."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []  # of a line
        self._data: list[bytes] = []  # the lines of an event
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        if self._after_return:  # a chunk may end between the two bytes of a line end
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        events = []
        for piece in chunk.splitlines(keepends=True):
            self._partial.append(piece)
            if not piece.endswith((b"\n", b"\r")):
                break
            line = b"".join(self._partial).rstrip(b"\r\n")
            self._partial = []
            if line.startswith(b"data:"):
                self._data.append(line.removeprefix(b"data:").removeprefix(b" "))
            elif not line and self._data:
                events.append(b"\n".join(self._data))
                self._data = []
        return events

    def close(self) -> list[bytes]:
        """The last event, if no blank line ended it. It may be incomplete."""
        return self.feed(b"\r\r")


def write_events(events: Iterable[Json], *, named: bool) -> bytes:
    lines = []
    for event in events:
        if named:
            lines.append(f"event: {event['type']}\n")
        lines.append(f"data: {as_text(event)}\n\n")
    return "".join(lines).encode()
