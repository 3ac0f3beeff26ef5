"""The HTTP server on loopback. It routes each request by path and API key, and answers plain or streamed."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

from aiohttp import web

from evalmatrix.base.jsonvalue import MAX_DEPTH, Json, JsonObject, encode
from evalmatrix.errors import EvalmatrixError, Rejected, Transient
from evalmatrix.providers.target import TRIAL_HEADER
from evalmatrix.server.endpoint import Arrival, Handler
from evalmatrix.server.errors import Hangup, HttpError
from evalmatrix.transcript import ProtocolName
from evalmatrix.wire import FORMATS
from evalmatrix.wire.common import parse
from evalmatrix.wire.sse import write_events

MAX_REQUEST_BYTES = 64 * 2**20
KEY_IN_PATH = "/key/"  # a path may start with this and a key, for a client that cannot send our key in a header

_KEY_HEADERS = (TRIAL_HEADER, "authorization", "x-api-key", "x-goog-api-key", "api-key")
_ENDINGS: dict[str, ProtocolName] = {
    "/responses": "openai-responses",
    "/chat/completions": "openai-chat",
    "/messages": "anthropic",
}
_GEMINI_PATH = re.compile(r"/models/(.+):(generateContent|streamGenerateContent)$")
_CLOUD_PATH = re.compile(r"/model/.+/(converse|invoke)[a-z-]*$|:(rawPredict|streamRawPredict)$")
_NO_CLOUD_APIS = (
    "Bedrock's and Vertex's own APIs are not served. In tests, give the agent its framework's Anthropic or OpenAI "
    "client, such as AnthropicModel in place of BedrockModel in Strands; the target can still be bedrock:MODEL."
)
_UNKNOWN_KEY = "The request has no key that this server gave out; use the API key that evalmatrix gave for this trial."


class _Route(NamedTuple):
    protocol: ProtocolName
    asks_for_reply: bool
    fields: JsonObject  # those of the body that this protocol puts in the path


def _route(request: web.BaseRequest) -> _Route:
    """Finds a request's protocol from the end of its path, since clients differ in prefix, or else from its headers."""
    path = request.path.rstrip("/")
    is_post = request.method == "POST"
    for ending, protocol in _ENDINGS.items():
        if path.endswith(ending):
            return _Route(protocol, is_post, {})
    found = _GEMINI_PATH.search(path)
    if found:
        return _Route("gemini", is_post, {"model": found[1], "stream": found[2] == "streamGenerateContent"})
    if "anthropic-version" in request.headers:
        return _Route("anthropic", False, {})
    if "x-goog-api-key" in request.headers:
        return _Route("gemini", False, {})
    return _Route("openai-chat", False, {})


def _keys(request: web.BaseRequest) -> Iterator[str]:
    for name in _KEY_HEADERS:
        if name in request.headers:
            yield request.headers[name].rpartition(" ")[2]
    yield from request.query.getall("key", ())
    if request.path.startswith(KEY_IN_PATH):
        yield request.path.removeprefix(KEY_IN_PATH).partition("/")[0]


async def _read_body(request: web.BaseRequest) -> JsonObject:
    too_large = f"The request is larger than the limit of {MAX_REQUEST_BYTES // 2**20} MiB."
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        raise HttpError(413, too_large)
    try:
        body = parse(await request.read())
    except web.HTTPRequestEntityTooLarge:
        raise HttpError(413, too_large) from None
    except web.RequestPayloadError:
        raise HttpError(400, "The body of the request cannot be decoded.") from None
    except Rejected:
        raise HttpError(400, f"The request is nested deeper than the limit of {MAX_DEPTH} levels.") from None
    if not isinstance(body, dict):
        raise HttpError(400, "The body of the request is not a JSON object.")
    return body


def _json(content: Json, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=encode(content), status=status, headers=headers, content_type="application/json")


def _stream(request: web.BaseRequest, arrival: Arrival, reply: JsonObject) -> web.Response:
    """Builds a streamed response. The reply is already complete, so all its events are sent together."""
    wire_format = FORMATS[arrival.protocol]
    events = wire_format.split_stream(reply, arrival.body)
    if arrival.protocol == "gemini" and request.query.get("alt") != "sse":
        return _json(events)
    content = write_events(events, named=wire_format.QUIRKS.names_events)
    return web.Response(body=content, content_type="text/event-stream", charset="utf-8")


def _as_http(error: EvalmatrixError) -> HttpError:
    if isinstance(error, HttpError):
        return error
    if isinstance(error, Transient):
        return HttpError(429 if error.throttled else 503, str(error), retry_after=error.retry_after)
    return HttpError(400, str(error), retry=False)


class Server:
    """Serves inside `async with`. `find` returns the handler for an API key, or `None` for an unknown key."""

    url: str  # the origin; OpenAI's SDK takes it with /v1 added

    def __init__(self, find: Callable[[str], Handler | None], *, port: int = 0, keep_alive: bool = True) -> None:
        self._find = find
        self._port = port
        self._keep_alive = keep_alive

    async def __aenter__(self) -> Self:
        application = web.Application(client_max_size=MAX_REQUEST_BYTES)
        application.router.add_route("*", "/{path:.*}", self._serve)
        self._runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=4096).start()
        except OSError:
            await self._runner.cleanup()
            raise
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def _serve(self, request: web.Request) -> web.Response:
        response = await self._respond(request)
        if not self._keep_alive:
            response.force_close()
        return response

    async def _respond(self, request: web.Request) -> web.Response:
        route = _route(request)
        try:
            return await self._answer(request, route)
        except Hangup:
            if request.transport:
                request.transport.abort()
            return web.Response()
        except EvalmatrixError as raised:
            error = _as_http(raised)
            body = FORMATS[route.protocol].write_error(error.status, str(error), error.code, error.param)
            return _json(body, error.status, error.headers())

    def _handler(self, request: web.Request) -> Handler:
        for key in _keys(request):
            handler = self._find(key)
            if handler:
                return handler
        raise HttpError(401, _UNKNOWN_KEY)

    async def _answer(self, request: web.Request, route: _Route) -> web.Response:
        handler = self._handler(request)
        if request.method != "POST":
            return _json(await handler.other(request.path, None))
        try:
            body = await _read_body(request)
            if _CLOUD_PATH.search(request.path):
                raise HttpError(400, _NO_CLOUD_APIS, retry=False)
        except HttpError as error:
            handler.refused(error)
            raise
        if not route.asks_for_reply:
            return _json(await handler.other(request.path, body))
        arrival = Arrival(route.protocol, body | route.fields, request.headers)
        reply = await handler.answer(arrival)
        return _stream(request, arrival, reply) if arrival.body.get("stream") else _json(reply)
