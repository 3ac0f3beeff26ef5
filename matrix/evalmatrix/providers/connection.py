"""One target's endpoint: a body goes in, and an `Attempt` comes out, free of secrets.

The SDKs address, authenticate and version a request. Their errors differ and quote keys, so none is passed on.
"""

import asyncio
import time
from collections.abc import AsyncIterable, Iterator
from contextlib import aclosing, suppress
from importlib import import_module

import aiohttp
import httpx2
from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.base.text import clip, printable
from evalmatrix.errors import Fatal, InputError, ProviderError, Rejected, Transient
from evalmatrix.providers.attempt import Attempt, TimedOut
from evalmatrix.providers.credentials import api_key, header_values, secret_values, secrets_in
from evalmatrix.providers.hosts.endpoint import Endpoint, Post, without_custom_headers
from evalmatrix.providers.network import proxy_for, proxy_secrets
from evalmatrix.providers.scrub import Scrubber
from evalmatrix.providers.target import TRIAL_HEADER, Target
from evalmatrix.providers.transport import SENT_AT, Offline, Transport, Unreachable
from evalmatrix.transcript import Assistant, Request, Usage
from evalmatrix.wire import FORMATS, anthropic, tool_names
from evalmatrix.wire.common import Unreadable, parse
from evalmatrix.wire.failures import BadKey, classify, models_fault
from evalmatrix.wire.streams import StreamJoiner

_GAVE_UP_WAITING = (408, 504, 524)  # a proxy's timeouts, behind which the model may have gone on working


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields an error and its causes, since an SDK wraps what its transport raises."""
    while error:
        yield error
        error = error.__cause__


def _our_error(error: Exception) -> ProviderError | None:
    for cause in _causes(error):
        if isinstance(cause, ProviderError):
            return cause
    return None


def _chunks(response: httpx2.Response) -> AsyncIterable[bytes]:
    """Returns a response's body in decoded chunks. For an error, the SDK has already read the whole body."""
    if response.is_stream_consumed:
        return response.aiter_bytes()
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    return response.stream


class Connection:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._format = FORMATS[target.protocol]
        self._headers = header_values(target)
        self._scrubber = Scrubber(secret_values(target))

    async def open(self, session: aiohttp.ClientSession, simulator_url: str | None) -> None:
        """Loads the SDK and its credentials, and sends nothing. Raises `InputError` where no call could be made."""
        try:
            await self._connect(session, simulator_url)
            # Make a dry call as far as the transport, so that the SDK's lazy loading does not delay a timed call.
            await self._post({"model": self._target.model}, self._target.stream, self._headers)
        except InputError:
            raise
        except Exception as error:
            if not any(isinstance(cause, Offline) for cause in _causes(error)):
                failure = _our_error(error) or self._sdk_failure(error)
                raise InputError(f'target "{self._target.name}": {self._fit_to_show(failure)}') from None
        self._transport.online = True

    async def _connect(self, session: aiohttp.ClientSession, simulator_url: str | None) -> None:
        target = self._target
        # Its SDK takes seconds to load, and an agent's worker can start meanwhile.
        host = await asyncio.to_thread(import_module, f"evalmatrix.providers.hosts.{target.host.name}")
        url = target.address(simulator_url) or host.address(target)
        proxy = None if target.simulated else proxy_for(url)
        self._keep_secret(set(proxy_secrets(proxy)))
        self._transport = Transport(session, url, proxy)
        endpoint = Endpoint(target, url, api_key(target), self._transport)
        with without_custom_headers(endpoint):
            self._post: Post = host.connect(endpoint)

    def _keep_secret(self, secrets: set[str]) -> None:
        if not secrets <= self._scrubber.secrets:
            self._scrubber = Scrubber(secrets | self._scrubber.secrets)

    async def attempt(self, request: Request, body: JsonObject) -> Attempt:
        """Sends `body`, which was written from `request`."""
        try:
            async with asyncio.timeout(request.timeout):
                attempt = await self._exchange(request, body)
        except TimeoutError:
            late = f"no reply from {self._transport.where} within {request.timeout:g} s"
            remedy = "a slow model needs a higher timeouts.model, and timeouts.trial no lower"
            attempt = Attempt(TimedOut(f"{late}; {remedy}"), billed=True)
        if isinstance(attempt.outcome, ProviderError):
            attempt.outcome = self._fit_to_show(attempt.outcome)
        return attempt

    async def _exchange(self, request: Request, body: JsonObject) -> Attempt:
        headers = self._headers
        if self._target.simulated and request.label:
            headers = {TRIAL_HEADER: request.label}
        if request.original and request.original.protocol == self._target.protocol:
            headers = request.original.headers | headers
        if self._target.protocol == "anthropic":
            headers = anthropic.with_betas(headers, body)
        try:
            response = await self._post(body, request.stream, headers)
        except Exception as error:
            failure = _our_error(error)
            if failure is None:
                return Attempt(self._sdk_failure(error), billed=False)
            return Attempt(failure, billed=not isinstance(failure, Unreachable | Fatal))
        if self._target.cloud:  # a cloud's tokens are refreshed during the run
            self._keep_secret(set(secrets_in(response.request.headers)))
        async with aclosing(response):
            return await self._read(response, request)

    def _sdk_failure(self, error: Exception) -> ProviderError:
        if self._target.cloud:
            words = clip(self._scrubber.message(str(error)), 300)
            return Transient(f"cannot sign in to {self._target.cloud}: {words}; {self._key_remedy()}")
        return Rejected(f"the SDK could not make the call: {error.__cause__ or error}")

    async def _read(self, response: httpx2.Response, request: Request) -> Attempt:
        status = response.status_code
        headers = dict(response.headers.multi_items())
        billed = status < 300 or status in _GAVE_UP_WAITING
        try:
            body, first_token, seconds = await self._receive(response, request.stream and status < 300)
        except Exception as error:
            failure = _our_error(error) or Transient(f"the reply cannot be read ({type(error).__name__})")
            return Attempt(failure, billed, status, headers)
        body = self._scrubber.value(body)
        try:
            reply = tool_names.restored(self._reply(status, headers, body), request.tools)
        except ProviderError as error:
            usage = self._usage(body)
            return Attempt(error, billed or bool(usage), status, headers, seconds, usage)
        if first_token is not None:
            reply = replace(reply, first_token=round(first_token, 4))
        return Attempt(reply, True, status, headers, seconds, reply.usage or self._usage(body))

    async def _receive(self, response: httpx2.Response, stream: bool) -> tuple[Json, float | None, float]:
        """Reads a response, and returns its body in non-streamed form, with the seconds to its first token and last
        byte.
        """
        sent_at = response.extensions[SENT_AT]
        if not stream:
            content = b"".join([chunk async for chunk in _chunks(response)])
            seconds = time.perf_counter() - sent_at
            return parse(content), None, seconds
        joiner = StreamJoiner(self._target.protocol)
        first_token = None
        async for chunk in _chunks(response):
            arrived = time.perf_counter()
            joiner.feed(chunk)
            if joiner.began and first_token is None:
                first_token = arrived - sent_at
        seconds = time.perf_counter() - sent_at
        return joiner.body(), first_token, seconds

    def _reply(self, status: int, headers: dict[str, str], body: Json) -> Assistant:
        if status >= 300 or (isinstance(body, dict) and body.get("error")):
            reply = models_fault(body)
            if reply is None:
                raise classify(status if status >= 300 else 200, headers, body)
            return reply
        if isinstance(body, str):
            raise Transient(f"HTTP {status}, but not valid JSON: {clip(body, 100) or 'an empty body'}")
        return self._format.read_reply(body)

    def _usage(self, body: Json) -> Usage | None:
        """Returns the usage reported by a body that is not a valid reply."""
        if isinstance(body, dict):
            with suppress(Unreadable):
                return self._format.read_usage(body)
        return None

    def _fit_to_show(self, error: ProviderError) -> ProviderError:
        message = printable(self._scrubber.message(str(error)))
        if isinstance(error, BadKey):
            return Fatal(f"{message}; {self._key_remedy()}")
        error.args = (message,)
        error.__context__ = None
        return error

    def _key_remedy(self) -> str:
        variables = " or ".join(self._target.key_variables)
        if not variables:
            return "no key was sent: set api_key_env in the provider file"
        if not api_key(self._target):
            return f"check your cloud credentials, and that they may use this model, or set {variables}"
        return f"check the key in {variables}, and that it may use this model"
