"""Joining a streamed reply, as it arrives, into the body that the plain call returns."""

from evalmatrix.base.jsonvalue import Json
from evalmatrix.errors import Rejected
from evalmatrix.transcript import ProtocolName
from evalmatrix.wire import FORMATS, reply_checks
from evalmatrix.wire.common import MAX_REPLY_BYTES, Unreadable, garbled, parse
from evalmatrix.wire.sse import DONE, EventReader, StreamCut

__all__ = ["MAX_STREAM_BYTES", "StreamCut", "StreamJoiner"]

MAX_STREAM_BYTES = 8 * MAX_REPLY_BYTES  # an event wraps a token in some hundred bytes

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class StreamJoiner:
    """Collects the bytes of one reply, which may turn out not to be a stream at all."""

    def __init__(self, protocol: ProtocolName) -> None:
        self.began = False  # the first token has come
        self._format = FORMATS[protocol]
        self._reader = EventReader()
        self._events: list[Json] = []
        self._chunks: list[bytes] = []  # kept until an event shows that this is a stream
        self._size = 0

    def feed(self, chunk: bytes) -> None:
        """Adds a chunk. Raises `Rejected` past the size limits."""
        if not self._size:
            chunk = chunk.removeprefix(_BYTE_ORDER_MARK)
        self._size += len(chunk)
        if self._size > MAX_STREAM_BYTES:
            raise Rejected(
                f"the stream is larger than the limit of {MAX_STREAM_BYTES // 2**20} MiB; set an output limit in params"
            )
        if not self._events:
            self._chunks.append(chunk)
        for data in self._reader.feed(chunk):
            if data.strip():
                self._take(parse(data.strip()))

    def _take(self, event: Json) -> None:
        self._events.append(event)
        if self.began or not isinstance(event, dict):
            return
        try:
            self.began = self._format.has_token(event)
        except Unreadable:
            return  # joining reports it

    def body(self) -> Json:
        """Returns the joined body, or an error body if the stream held an error.

        Raises `StreamCut` or `Transient` for a cut or garbled stream, and `Rejected` if, say, a tool call was lost.
        """
        for data in self._reader.close():
            last = parse(data.strip())
            if last == DONE or isinstance(last, dict):
                self._take(last)
        if self._events:
            return self._joined(self._events)
        content = b"".join(self._chunks)
        if not content.strip() or content.lstrip().startswith((b"data", b"event", b":")):
            raise StreamCut
        whole = parse(content)
        if isinstance(whole, list):  # how Gemini streams when it is not asked for events
            return self._joined(whole)
        return whole

    def _joined(self, events: list[Json]) -> Json:
        for event in events:
            if event != DONE and not isinstance(event, dict):
                raise garbled("an event of the stream is not a JSON object")
        try:
            body = self._format.join_stream(events)
        except Unreadable as error:
            raise garbled(str(error)) from None
        if not body.get("error"):
            reply_checks.require_read(events, reply_checks.called_names(body))
        return body
