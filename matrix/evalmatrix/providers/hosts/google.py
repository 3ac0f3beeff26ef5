"""Google's Gemini API, and the servers that speak its protocol."""

import os
import re
import ssl
from collections.abc import Mapping
from typing import Any

import httpx2
from google.genai import Client, types

from evalmatrix.base.jsonvalue import JsonObject, plain
from evalmatrix.providers.hosts.endpoint import Endpoint, Post
from evalmatrix.providers.target import Target
from evalmatrix.providers.transport import HttpClient


class _Answered(Exception):
    def __init__(self, response: httpx2.Response) -> None:
        self.response = response


class _RawClient(HttpClient):
    """Passes the raw response past the SDK as an exception, since the SDK would parse it and drop unknown fields."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        raise _Answered(await super().send(request, stream=True))


def _api_version(target: Target) -> str | None:
    """Returns the API version, or `None` to leave it to the SDK and its environment variable."""
    if target.api_version:
        return target.api_version
    if re.search("-(latest|preview|exp)", target.model):
        return "v1beta"
    if target.official and os.environ.get("GOOGLE_GENAI_API_VERSION"):
        return None
    if target.elsewhere:  # proxies and mock servers serve nothing else
        return "v1beta"
    return "v1"


def http_options(endpoint: Endpoint, api_version: str | None) -> types.HttpOptions:
    # The SDK would load the CA certificates for its synchronous and WebSocket clients, which are never used.
    return types.HttpOptions(
        base_url=endpoint.base_url,
        api_version=api_version,
        httpx_async_client=_RawClient(endpoint.transport),
        httpx_client=httpx2.Client(transport=httpx2.BaseTransport(), trust_env=False),
        async_client_args={"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)},
    )


def gemini_post(client: Client, endpoint: Endpoint) -> Post:
    model = endpoint.target.model
    usual: dict[str, Any] = {  # the SDK would make a deep copy of a `GenerateContentConfig`, with the whole body
        "automatic_function_calling": types.AutomaticFunctionCallingConfig(disable=True),
        "automatic_continuation": False,
    }
    replaced = types.Content(parts=[])  # `extra_body` wins over the SDK's own fields

    async def post(body: JsonObject, stream: bool, headers: Mapping[str, str]) -> httpx2.Response:
        options = types.HttpOptions(extra_body=plain(body), headers=dict(headers))
        config: Any = usual | {"http_options": options}
        models = client.aio.models
        try:
            if stream:
                await anext(await models.generate_content_stream(model=model, contents=replaced, config=config))
            else:
                await models.generate_content(model=model, contents=replaced, config=config)
        except _Answered as answered:
            answered.__traceback__ = None  # or a cycle keeps the SDK's frames, and the body, until a collection
            return answered.response
        raise RuntimeError("google-genai did not use the HTTP client that it was given")

    return post


def connect(endpoint: Endpoint) -> Post:
    options = http_options(endpoint, _api_version(endpoint.target))
    return gemini_post(Client(vertexai=False, api_key=endpoint.key, http_options=options), endpoint)
