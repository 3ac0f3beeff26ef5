"""One target's endpoint: a body goes in, and an `Attempt` comes out, free of secrets.

The SDKs address, authenticate and version a request. Their errors differ and quote keys, so none is passed on.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import aclosing
from importlib import import_module

import aiohttp
import httpx2

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.base.text import clip, printable
from evalmatrix.errors import Fatal, InputError, ProviderError, Rejected, Transient
from evalmatrix.providers.attempt import Attempt, TimedOut
from evalmatrix.providers.credentials import api_key, header_values, secret_values
from evalmatrix.providers.hosts.endpoint import Endpoint, Post
from evalmatrix.providers.network import proxy_for, proxy_secrets
from evalmatrix.providers.scrub import Scrubber
from evalmatrix.providers.target import TRIAL_HEADER, Target
from evalmatrix.providers.transport import SENT_AT, Offline, Transport, Unreachable, http_client
from evalmatrix.transcript import Assistant, Request
from evalmatrix.wire import FORMATS, names
from evalmatrix.wire import common as wire
from evalmatrix.wire.failures import BadKey, classify, models_fault

_GAVE_UP_WAITING = (408, 504, 524)  # a proxy's timeouts, behind which the model may have gone on working


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """An SDK wraps what its transport raises."""
    while error:
        yield error
        error = error.__cause__


def _unwrapped(error: Exception) -> ProviderError:
    for cause in _causes(error):
        if isinstance(cause, ProviderError):
            return cause
    return Rejected(f"the SDK could not make the call: {error.__cause__ or error}")


class Connection:
    def __init__(self, target: Target, session: aiohttp.ClientSession, simulator_url: str | None) -> None:
        self._target = target
        self._format = FORMATS[target.protocol]
        self._headers = header_values(target)
        url = target.address(simulator_url)
        proxy = None if target.simulated else proxy_for(url)
        self._scrubber = Scrubber([*secret_values(target), *proxy_secrets(proxy)])
        self._transport = Transport(session, url, proxy)
        host = import_module(f"evalmatrix.providers.hosts.{target.host.name}")  # its SDK takes long to load
        self._post: Post = host.connect(Endpoint(target, url, api_key(target), http_client(self._transport)))

    async def open(self) -> None:
        """Takes one request as far as the transport, so that the SDK has loaded all it needs before calls are timed."""
        try:
            await self._post({"model": self._target.model}, False, self._headers)
        except Exception as error:
            if not any(isinstance(cause, Offline) for cause in _causes(error)):
                raise InputError(f'target "{self._target.name}": {self._fit_to_show(_unwrapped(error))}') from None
        self._transport.online = True

    async def attempt(self, request: Request, body: JsonObject) -> Attempt:
        """Sends `body`, which was written from `request`."""
        try:
            async with asyncio.timeout(request.timeout):
                response = await self._post(body, False, self._headers_for(request))
                attempt = await self._read(response)
        except TimeoutError:
            late = f"no reply from {self._transport.where} within {request.timeout:g} s"
            attempt = Attempt(TimedOut(late), billed=True)
        except Exception as error:
            failure = _unwrapped(error)
            attempt = Attempt(failure, billed=not isinstance(failure, Unreachable | Fatal))
        if isinstance(attempt.outcome, ProviderError):
            attempt.outcome = self._fit_to_show(attempt.outcome)
        else:
            attempt.outcome = names.restored(attempt.outcome, request.tools)
        return attempt

    def _headers_for(self, request: Request) -> dict[str, str]:
        if self._target.simulated and request.label:
            return {TRIAL_HEADER: request.label}
        return self._headers

    async def _read(self, response: httpx2.Response) -> Attempt:
        async with aclosing(response):
            content = await response.aread()
        seconds = time.perf_counter() - response.extensions[SENT_AT]
        status = response.status_code
        headers = dict(response.headers.multi_items())
        billed = status < 300 or status in _GAVE_UP_WAITING
        try:
            reply = self._decode(status, headers, self._scrubber.value(wire.parse(content)))
        except ProviderError as error:
            return Attempt(error, billed, status, headers, seconds)
        return Attempt(reply, True, status, headers, seconds, reply.usage)

    def _decode(self, status: int, headers: dict[str, str], body: Json) -> Assistant:
        if status >= 300 or (isinstance(body, dict) and body.get("error")):
            reply = models_fault(body)
            if reply is None:
                raise classify(status if status >= 300 else 200, headers, body)
            return reply
        if isinstance(body, str):
            raise Transient(f"HTTP {status}, but not valid JSON: {clip(body, 100) or 'an empty body'}")
        return self._format.read_reply(body)

    def _fit_to_show(self, error: ProviderError) -> ProviderError:
        message = printable(self._scrubber.message(str(error)))
        if isinstance(error, BadKey):
            return Fatal(f"{message}; {self._key_remedy()}")
        error.args = (message,)
        error.__context__ = None
        return error

    def _key_remedy(self) -> str:
        if not self._target.key_variables:
            return "no key was sent: set api_key_env in the provider file"
        return f"check the key in {' or '.join(self._target.key_variables)}, and that it may use this model"
