"""Google's Gemini API, and the servers that speak its protocol."""

import os
import re
import ssl
from collections.abc import Mapping

import httpx2
from google.genai import Client, types

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.providers.hosts.endpoint import Endpoint, Post, post_as_addressed
from evalmatrix.providers.hosts.sdk_internals import GeminiRoutes
from evalmatrix.providers.target import Target


def _api_version(target: Target) -> str | None:
    """`None` leaves it to the SDK, and so to its variable."""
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
        httpx_async_client=endpoint.http,
        httpx_client=httpx2.Client(transport=httpx2.BaseTransport(), trust_env=False),
        async_client_args={"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)},
    )


def gemini_post(client: Client, endpoint: Endpoint) -> Post:
    routes = GeminiRoutes(client, endpoint.target.model)

    async def post(body: JsonObject, stream: bool, headers: Mapping[str, str]) -> httpx2.Response:
        usual = list((await routes.headers()).items())
        return await post_as_addressed(endpoint.http, routes.url(stream), usual, body, headers)

    return post


def connect(endpoint: Endpoint) -> Post:
    options = http_options(endpoint, _api_version(endpoint.target))
    return gemini_post(Client(vertexai=False, api_key=endpoint.key, http_options=options), endpoint)
