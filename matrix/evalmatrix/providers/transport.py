"""The HTTP client under all three SDKs. It times each attempt, and keeps what came back as bytes.

The SDKs address, authenticate and version a request. Their errors differ and quote keys, so none is passed on:
what happened is read from the `Attempt`.
"""

import asyncio
import codecs
import os
import ssl
import time
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
import certifi
import httpx2
from yarl import URL

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.errors import Fatal, InputError, ProviderError, Rejected, Transient
from evalmatrix.providers.hosts.sdks import Send
from evalmatrix.wire.common import MAX_REPLY_BYTES, TOO_LARGE

CONNECT_SECONDS = 10.0
_NO_BODY = httpx2.ByteStream(b"")


class TimedOut(Transient):
    """The request was sent, and no whole reply came in time."""


@dataclass(slots=True)
class Attempt:
    timeout: float
    extra_headers: Mapping[str, str] = field(default_factory=dict)
    rehearsal: bool = False  # go through the SDK, so that it loads what it needs, but send nothing
    may_be_billed: bool = False  # false only where the model is known to have done no work
    status: int = 0
    headers: Mapping[str, str] = field(default_factory=dict)
    content: bytes = b""
    seconds: float = 0.0
    failure: ProviderError | None = None  # no whole HTTP response came

    async def make(self, send: Send, body: JsonObject) -> None:
        token = _current.set(self)
        try:
            await send(body)
        except Exception as error:
            if not (self.status or self.failure):
                self.failure = Rejected(f"the SDK could not send the request: {error.__cause__ or error}")
        finally:
            _current.reset(token)


_current: ContextVar[Attempt] = ContextVar("attempt")


def open_session() -> aiohttp.ClientSession:
    codecs.lookup("idna")  # or the first connection would import it, inside a timed call
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
    )


@cache
def _trust(file: str | None, folder: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=file or (None if folder else certifi.where()), capath=folder or None)
    except OSError as error:
        raise InputError(f"SSL_CERT_FILE: {file} holds no usable certificates ({error}); correct or unset it") from None


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for `url`."""
    parts, proxies = urlsplit(url), getproxies_environment()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass_environment(parts.netloc, proxies):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        usable = URL(proxy).scheme in ("http", "https") and URL(proxy).host
    except ValueError:
        usable = False
    if not usable:
        variable = f"{parts.scheme.upper() if parts.scheme in proxies else 'ALL'}_PROXY"
        raise InputError(
            f"{variable} should look like http://host:port; change it, or list {parts.hostname} in NO_PROXY"
        )
    return proxy


def proxy_secrets(proxy: str | None) -> list[str]:
    password = urlsplit(proxy or "").password
    return [password, unquote(password)] if password else []


class Transport(httpx2.AsyncClient):
    """An httpx2 client to the SDKs, and aiohttp underneath, at a fraction of the CPU. It follows no redirect."""

    def __init__(self, session: aiohttp.ClientSession, base_url: str, proxy: str | None) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False, timeout=600)
        self._session = session
        self._where = urlsplit(base_url).netloc + (" through the proxy" if proxy else "")
        self._parse_url = cache(httpx2.URL)
        self._options: dict[str, Any] = {"allow_redirects": False, "proxy": URL(proxy) if proxy else None}
        if any(url.startswith("https") for url in (base_url, proxy or "")):
            self._options["ssl"] = _trust(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))

    def build_request(self, method: str, url: httpx2.URL | str, **options: Any) -> httpx2.Request:
        body = httpx2.ByteStream(options["content"])
        return httpx2.Request(method, self._parse_url(url), headers=options["headers"], stream=body)

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        attempt = _current.get()
        if not attempt.rehearsal:
            try:
                await self._exchange(request, attempt)
            except (aiohttp.ClientError, OSError, Rejected) as error:
                attempt.failure = self._explain(error, attempt)
                raise
        response = httpx2.Response(attempt.status or 200, stream=_NO_BODY, request=request)
        response.read()
        return response

    async def _exchange(self, request: httpx2.Request, attempt: Attempt) -> None:
        headers = {**dict(request.headers.multi_items()), **attempt.extra_headers}
        url, content = str(request.url), bytearray()
        attempt.may_be_billed = True
        started = time.perf_counter()
        async with (
            asyncio.timeout(attempt.timeout),
            self._session.post(url, headers=headers, data=request.read(), **self._options) as response,
        ):
            while chunk := await response.content.readany():
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    raise Rejected(TOO_LARGE)
            attempt.seconds = time.perf_counter() - started
        attempt.status, attempt.headers, attempt.content = response.status, response.headers, bytes(content)
        attempt.may_be_billed = response.status < 300 or response.status in (408, 504, 524)

    def _explain(self, error: Exception, attempt: Attempt) -> ProviderError:
        if isinstance(error, Rejected):
            return error
        unsent = aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError
        if not isinstance(error, unsent):
            if isinstance(error, TimeoutError):
                return TimedOut(f"no reply from {self._where} within {attempt.timeout:g} s")
            return Transient(f"the connection to {self._where} broke ({type(error).__name__})")
        attempt.may_be_billed = False
        start = f"cannot connect to {self._where}"
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            reason = getattr(error.certificate_error, "verify_message", "not trusted")
            return Fatal(f"{start}: certificate: {reason}; name your CA in SSL_CERT_FILE or SSL_CERT_DIR")
        if isinstance(error, aiohttp.ClientConnectorError):
            return Transient(f"{start}: {error.os_error.strerror or type(error.os_error).__name__}")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            kind = Transient if error.status >= 500 else Fatal
            return kind(f"{start}: HTTP {error.status}; check HTTPS_PROXY and NO_PROXY")
        return Transient(f"{start} within {CONNECT_SECONDS:g} s")
