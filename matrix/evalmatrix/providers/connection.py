"""One target's endpoint: a request goes in, and a reply or one of our errors comes out, free of secrets."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import aiohttp
from msgspec.structs import replace

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.base.text import clip, printable
from evalmatrix.errors import Fatal, ProviderError, Transient
from evalmatrix.providers.credentials import api_key, header_values, secret_values
from evalmatrix.providers.hosts.sdks import CONNECT, Endpoint
from evalmatrix.providers.scrub import Scrubber
from evalmatrix.providers.target import TRIAL_HEADER, Target
from evalmatrix.providers.tool_schemas import adapt
from evalmatrix.providers.transport import Attempt, Transport, proxy_for, proxy_secrets
from evalmatrix.transcript import Assistant, Request, ToolSpec
from evalmatrix.wire import ADAPTERS
from evalmatrix.wire import common as wire
from evalmatrix.wire.failures import BadKey, classify, models_fault


@contextmanager
def _vendor_settings(visible: bool) -> Iterator[None]:
    """Hides from an SDK's constructor what is meant for its vendor, such as OPENAI_CUSTOM_HEADERS or OPENAI_ORG_ID.

    No argument turns those off. Keys and base URLs can stay, as they are always given explicitly.
    """
    ours = [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_", "GOOGLE_GENAI_"))]
    hidden = {name: os.environ.pop(name) for name in ours if not (visible or name.endswith(("_API_KEY", "_BASE_URL")))}
    try:
        yield
    finally:
        os.environ.update(hidden)


class Connection:
    def __init__(self, target: Target, session: aiohttp.ClientSession, simulator_url: str | None) -> None:
        self._target = target
        self._adapter = ADAPTERS[target.protocol]
        self._headers = {name.lower(): value for name, value in header_values(target).items()}
        self._tools: dict[int, tuple[ToolSpec, ToolSpec]] = {}
        url = target.address(simulator_url)
        proxy = None if target.simulated else proxy_for(url)
        self._scrubber = Scrubber([*secret_values(target), *proxy_secrets(proxy)])
        endpoint = Endpoint(url, api_key(target), target.model, target.api_version, Transport(session, url, proxy))
        with _vendor_settings(visible=target.official):
            self._send = CONNECT[target.protocol](endpoint)

    async def warm_up(self) -> None:
        await Attempt(0.0, rehearsal=True).make(self._send, {})

    def _adapted(self, tool: ToolSpec) -> ToolSpec:
        if id(tool) not in self._tools:
            if len(self._tools) > 4096:
                self._tools.clear()
            self._tools[id(tool)] = (tool, adapt(tool, self._target.protocol)[0])  # holding it keeps its id taken
        return self._tools[id(tool)][1]

    def encode(self, request: Request, params: JsonObject) -> JsonObject:
        request = replace(request, tools=tuple(map(self._adapted, request.tools)))
        return self._adapter.encode(request, self._target.model, params)

    def attempt(self, request: Request) -> Attempt:
        labelled = self._target.simulated and request.label
        return Attempt(request.timeout, {TRIAL_HEADER: request.label} if labelled else self._headers)

    async def post(self, attempt: Attempt, body: JsonObject) -> None:
        await attempt.make(self._send, body)

    def read(self, attempt: Attempt) -> Assistant | ProviderError:
        try:
            outcome = attempt.failure or self._decode(attempt)
        except ProviderError as error:
            outcome = error
        if isinstance(outcome, Assistant):
            attempt.may_be_billed = True
            return outcome
        message = printable(self._scrubber.message(str(outcome)))
        if isinstance(outcome, BadKey):
            names = " or ".join(self._target.key_variables)
            remedy = f"check the key in {names}, and that it may use this model"
            return Fatal(f"{message}; {remedy if names else 'no key was sent: set api_key_env in the provider file'}")
        outcome.args = (message,)
        return outcome

    def _decode(self, attempt: Attempt) -> Assistant | ProviderError:
        body = self._scrubber.value(wire.parse(attempt.content))
        if attempt.status >= 300 or (isinstance(body, dict) and body.get("error")):
            status = attempt.status if attempt.status >= 300 else 200
            return models_fault(body) or classify(status, attempt.headers, body)
        if isinstance(body, str):
            return Transient(f"HTTP {attempt.status}, but not valid JSON: {clip(body, 100) or 'an empty body'}")
        return self._adapter.decode(body)
