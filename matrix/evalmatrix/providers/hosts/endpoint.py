"""What a host's SDK is given, and what it gives back."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import httpx2

from evalmatrix.base.jsonvalue import JsonObject, encode
from evalmatrix.providers.target import Target


class Endpoint(NamedTuple):
    target: Target
    base_url: str
    key: str
    http: httpx2.AsyncClient


class Post(Protocol):
    async def __call__(self, body: JsonObject, stream: bool, headers: Mapping[str, str]) -> httpx2.Response:
        """The response of any status, which the caller reads and closes."""


def client_options(endpoint: Endpoint) -> dict[str, Any]:
    """For the OpenAI and Anthropic SDKs. Retries of theirs would hide inside the latency."""
    return {"base_url": endpoint.base_url, "http_client": endpoint.http, "max_retries": 0, "timeout": 600.0}


def raw_post(client: Any, url: str, status_error: Any) -> Post:
    """Posts bytes through an OpenAI or Anthropic client, which spares a walk over the whole history."""

    async def post(body: JsonObject, stream: bool, headers: Mapping[str, str]) -> httpx2.Response:
        options = {"headers": headers, "timeout": client.timeout}
        try:
            response = await client.post(
                url, cast_to=httpx2.Response, content=encode(body), options=options, stream=True
            )
        except status_error as error:
            response = error.response
        assert isinstance(response, httpx2.Response)
        return response

    return post
