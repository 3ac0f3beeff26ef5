"""The httpx transport under all three SDKs. It is aiohttp underneath, at a fraction of the CPU of httpx's own."""

import time
from collections.abc import AsyncIterator
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import httpx2
from yarl import URL

from evalmatrix.errors import Fatal, ProviderError, Rejected, Transient
from evalmatrix.providers.network import CONNECT_SECONDS, tls_context
from evalmatrix.wire.common import MAX_REPLY_BYTES, TOO_LARGE
from evalmatrix.wire.streams import MAX_STREAM_BYTES

SENT_AT = "sent_at"  # a response's extension: `time.perf_counter()` as its request left

_KEPT_FROM_HTTPX = (b"content-encoding", b"set-cookie")  # aiohttp has decoded the body, and no cookie is wanted
_STREAM_TYPES = ("text/event-stream", "application/vnd.amazon.eventstream")
_BEFORE_SENDING = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


class Unreachable(Transient):
    """No connection was made, so nothing was sent."""


class ConnectionDropped(Transient):
    """The connection broke before a response began."""


class Offline(Exception):
    """A dry call reached the transport before it was opened for sending."""


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse, where: str) -> None:
        self._response = response
        self._where = where

    async def __aiter__(self) -> AsyncIterator[bytes]:
        streamed = self._response.status < 300 and self._response.content_type in _STREAM_TYPES
        room = MAX_STREAM_BYTES if streamed else MAX_REPLY_BYTES
        try:
            while chunk := await self._response.content.readany():
                room -= len(chunk)
                if room < 0:
                    raise Rejected(TOO_LARGE)
                yield chunk
        except (aiohttp.ClientError, OSError) as error:
            raise Transient(f"the connection to {self._where} broke ({type(error).__name__})") from None

    async def aclose(self) -> None:
        self._response.release()


@lru_cache(maxsize=256)
def _as_written(url: str) -> URL:
    """Parses a URL without quoting it again, which would break a signed request."""
    return URL(url, encoded=True)


@lru_cache(maxsize=256)
def _as_text(headers: tuple[tuple[bytes, bytes], ...]) -> list[tuple[str, str]]:
    return [(name.decode(), value.decode()) for name, value in headers]


class Transport(httpx2.AsyncBaseTransport):
    """An httpx transport over aiohttp that follows no redirect.

    It raises `Offline` until `online` is set, and then reports network failures as `ProviderError`.
    """

    def __init__(self, session: aiohttp.ClientSession, base_url: str, proxy: str | None) -> None:
        self.online = False
        self.where = urlsplit(base_url).netloc
        self._session = session
        self._options: dict[str, Any] = {"allow_redirects": False}
        if proxy:
            self.where += " through the proxy"
            self._options["proxy"] = URL(proxy)
        if base_url.startswith("https") or (proxy or "").startswith("https"):
            self._options["ssl"] = tls_context()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if not self.online:
            raise Offline
        url = _as_written(str(request.url))
        headers = _as_text(tuple(request.headers.raw))
        sent_at = time.perf_counter()
        try:
            response = await self._session.post(url, headers=headers, data=request.read(), **self._options)
        except _BEFORE_SENDING as error:
            raise self._unsent(error) from None
        except (aiohttp.ClientError, OSError) as error:
            raise ConnectionDropped(f"the connection to {self.where} broke ({type(error).__name__})") from None
        return httpx2.Response(
            response.status,
            headers=[header for header in response.raw_headers if header[0].lower() not in _KEPT_FROM_HTTPX],
            stream=_Body(response, self.where),
            extensions={SENT_AT: sent_at},
        )

    def _unsent(self, error: Exception) -> ProviderError:
        start = f"cannot connect to {self.where}"
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            reason = getattr(error.certificate_error, "verify_message", "not trusted")
            return Fatal(f"{start}: certificate: {reason}; name your CA in SSL_CERT_FILE or SSL_CERT_DIR")
        if isinstance(error, aiohttp.ClientConnectorError):
            return Unreachable(f"{start}: {error.os_error.strerror or type(error.os_error).__name__}")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            kind = Unreachable if error.status >= 500 else Fatal
            return kind(f"{start}: HTTP {error.status}; check HTTPS_PROXY and NO_PROXY")
        return Unreachable(f"{start} within {CONNECT_SECONDS:g} s")


class HttpClient(httpx2.AsyncClient):
    """An httpx client that adds no header, cookie or timeout of its own. The caller times the whole attempt."""

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport=transport, trust_env=False)
        self._direct = transport
        self._parsed_url = lru_cache(httpx2.URL)
        self._parsed_headers = lru_cache(httpx2.Headers)

    def build_request(self, method: str, url: httpx2.URL | str, **options: Any) -> httpx2.Request:
        """Builds a request from cached parts.

        Parsing the URL and headers each time would take a fifth of a call's CPU.
        """
        headers = options["headers"]
        if isinstance(headers, list):
            headers = self._parsed_headers(tuple(headers))
        body = httpx2.ByteStream(options["content"])
        return httpx2.Request(method, self._parsed_url(url), headers=headers, stream=body)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """Sends a request. An unsigned stream goes straight to the transport, as no redirect or cookie is wanted."""
        if options.get("auth") or not options.get("stream"):
            return await super().send(request, **options)
        response = await self._direct.handle_async_request(request)
        response.request = request
        return response
