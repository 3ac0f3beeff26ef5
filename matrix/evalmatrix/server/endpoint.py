"""The handler for the requests that come with one API key."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.base.text import clip
from evalmatrix.server.errors import Hangup, HttpError, unreadable
from evalmatrix.server.memory import ResponseMemory, ThreadMemory
from evalmatrix.transcript import Model, ProtocolName, Request
from evalmatrix.wire import FORMATS
from evalmatrix.wire.common import Unreadable

__all__ = ["Arrival", "Handler", "Hangup", "HttpError", "ModelEndpoint", "read_request"]

_THREADS_BETA = re.compile(r"message-threads-[\d-]+,? ?")  # not passed on: we expand threads, and some hosts lack them


class Arrival(NamedTuple):
    """A request for a reply, which has passed the size and depth limits but is not yet parsed into a `Request`."""

    protocol: ProtocolName
    body: JsonObject  # with `model` and `stream`, also where they came in the path
    headers: Mapping[str, str]


class Handler(ABC):
    @abstractmethod
    async def answer(self, arrival: Arrival) -> JsonObject:
        """The reply's body, in the protocol of the request."""

    async def other(self, path: str, body: Json) -> Json:
        """The answer to a request that asks for no reply, such as one for embeddings. A GET has no body."""
        raise HttpError(404, f"This server does not serve {clip(path)}.")

    def refused(self, error: HttpError) -> None:  # noqa: B027
        """Called when a request is refused before any model sees it, as for an unreadable body or a cloud's API."""


class ModelEndpoint(Handler):
    """Serves one `Model`, which always gets the whole conversation."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._responses = ResponseMemory()
        self._threads = ThreadMemory()

    def _memory_for(self, arrival: Arrival) -> ResponseMemory | ThreadMemory | None:
        if arrival.protocol == "openai-responses":
            return self._responses
        if arrival.protocol == "anthropic" and "thread" in arrival.body:
            return self._threads
        return None

    async def answer(self, arrival: Arrival) -> JsonObject:
        memory = self._memory_for(arrival)
        try:
            body = memory.whole(arrival.body) if memory else arrival.body
            request = read_request(arrival.protocol, body)
        except HttpError as error:
            self.refused(error)
            raise
        reply = await self.model.ask(_with_headers(request, arrival))
        model = reply.model or body.get("model") or ""
        written = FORMATS[arrival.protocol].write_reply(reply, model, secrets.token_hex(8))
        if memory:
            memory.keep(body, written)
        return written


def _with_headers(request: Request, arrival: Arrival) -> Request:
    passed = FORMATS[arrival.protocol].QUIRKS.passed_headers
    headers = {}
    for name in passed:
        value = _THREADS_BETA.sub("", arrival.headers.get(name, "")).strip(", ")
        if value:
            headers[name] = value
    if not headers or request.original is None:
        return request
    return replace(request, original=replace(request.original, headers=headers))


def read_request(protocol: ProtocolName, body: JsonObject) -> Request:
    """Parses a request. Raises `HttpError`, as every vendor would, if it is unreadable, empty or has a stray result.

    A stray tool result, which answers no call, would otherwise be dropped silently.
    """
    try:
        reading = FORMATS[protocol].read_request(body)
    except Unreadable as error:
        raise unreadable(error) from None
    if reading.unpaired:
        call_id, _ = reading.unpaired[0]
        raise unreadable(f'the tool result with the id "{clip(call_id, 80)}" answers no call before it')
    if not reading.request.messages and not reading.request.system:
        raise unreadable("it holds no message")
    return reading.request
