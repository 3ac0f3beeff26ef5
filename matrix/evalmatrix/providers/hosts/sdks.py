"""Posting a body through each vendor's SDK. An SDK loads when its protocol is first used."""

import re
import ssl
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from evalmatrix.base.jsonvalue import JsonObject, encode

if TYPE_CHECKING:
    import httpx2

Send: TypeAlias = Callable[[JsonObject], Awaitable[object]]


class Endpoint(NamedTuple):
    base_url: str
    key: str
    model: str
    api_version: str | None
    http: "httpx2.AsyncClient"


def poster(client: Any, url: str) -> Send:
    """The raw path of the OpenAI and Anthropic SDKs."""
    import httpx2

    options = {"timeout": client.timeout}
    return lambda body: client.post(url, cast_to=httpx2.Response, content=encode(body), options=options)


def _anthropic(endpoint: Endpoint) -> Send:
    from anthropic import AsyncAnthropic

    client = AsyncAnthropic(
        api_key=endpoint.key, base_url=endpoint.base_url, http_client=endpoint.http, max_retries=0, open_telemetry=False
    )
    return poster(client, f"{endpoint.base_url}/v1/messages")


def _gemini(endpoint: Endpoint) -> Send:
    import httpx2
    from google.genai import Client, types

    # The SDK would load the CA certificates for its synchronous and WebSocket clients, which are never used.
    unused = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    options = types.HttpOptions(
        base_url=endpoint.base_url,
        api_version=endpoint.api_version or ("v1beta" if re.search("-(latest|preview|exp)", endpoint.model) else None),
        httpx_async_client=endpoint.http,
        httpx_client=httpx2.Client(transport=httpx2.BaseTransport(), trust_env=False),
        async_client_args={"ssl": unused},
    )
    client = Client(vertexai=False, api_key=endpoint.key, http_options=options)
    placeholder = types.Content(role="user", parts=[])  # `extra_body` replaces it

    class Config(types.GenerateContentConfig):
        """Spares each request a deep copy of its history, and dozens of fruitless walks over these fields."""

        def __deepcopy__(self, memo: Any = None) -> Self:
            return self

        def __contains__(self, key: str) -> bool:
            return False

    settings = Config(
        should_return_http_response=True,
        automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
        automatic_continuation=False,
    )
    no_options = types.HttpOptions()

    async def send(body: JsonObject) -> object:
        config = settings.model_copy(update={"http_options": no_options.model_copy(update={"extra_body": body})})
        return await client.aio.models.generate_content(model=endpoint.model, contents=placeholder, config=config)

    return send


def _openai_chat(endpoint: Endpoint) -> Send:
    from openai import AsyncOpenAI

    client = AsyncOpenAI(api_key=endpoint.key, base_url=endpoint.base_url, http_client=endpoint.http, max_retries=0)
    return poster(client, f"{endpoint.base_url}/chat/completions")


def _openai_responses(endpoint: Endpoint) -> Send:
    from openai import AsyncOpenAI

    client = AsyncOpenAI(api_key=endpoint.key, base_url=endpoint.base_url, http_client=endpoint.http, max_retries=0)
    return poster(client, f"{endpoint.base_url}/responses")


CONNECT: dict[str, Callable[[Endpoint], Send]] = {
    "openai-responses": _openai_responses,
    "openai-chat": _openai_chat,
    "anthropic": _anthropic,
    "gemini": _gemini,
}
