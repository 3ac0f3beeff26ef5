"""What a host's SDK is given, and what it gives back."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

import httpx2

from evalmatrix.base.jsonvalue import JsonObject, encode
from evalmatrix.errors import Fatal
from evalmatrix.providers.target import Target


class Endpoint(NamedTuple):
    target: Target
    base_url: str
    key: str  # empty where a cloud's own credentials are to be used
    http: httpx2.AsyncClient


class Post(Protocol):
    async def __call__(self, body: JsonObject, stream: bool, headers: Mapping[str, str]) -> httpx2.Response:
        """The response of any status, which the caller reads and closes."""


def need_extra(package: str, extra: str, purpose: str) -> None:
    try:
        found = find_spec(package)
    except ImportError:  # its parent is missing too
        found = None
    if found is None:
        raise Fatal(f"{purpose} needs the package {package}; run `pip install 'evalmatrix[{extra}]'`")


def client_options(endpoint: Endpoint) -> dict[str, Any]:
    """For the OpenAI and Anthropic SDKs. Retries of theirs would hide inside the latency."""
    return {"base_url": endpoint.base_url, "http_client": endpoint.http, "max_retries": 0, "timeout": 600.0}


def sdk_post(client: Any, url: str, status_error: Any, *, rewritten: bool = False) -> Post:
    """Posts through an OpenAI or Anthropic client.

    Bytes spare it a walk over the whole history, but one whose body and path are `rewritten` needs the JSON.
    """

    async def post(body: JsonObject, stream: bool, headers: Mapping[str, str]) -> httpx2.Response:
        payload = {"body": body} if rewritten else {"content": encode(body)}
        options = {"headers": headers, "timeout": client.timeout}
        try:
            response = await client.post(url, cast_to=httpx2.Response, options=options, stream=True, **payload)
        except status_error as error:
            response = error.response
        assert isinstance(response, httpx2.Response)
        return response

    return post


async def post_as_addressed(
    http: httpx2.AsyncClient,
    url: httpx2.URL,
    usual: httpx2.Headers | list[tuple[str, str]],
    body: JsonObject,
    headers: Mapping[str, str],
) -> httpx2.Response:
    """Posts to an address that an SDK gave, with its `usual` headers and this call's own on top."""
    request = http.build_request("POST", url, headers=usual, content=encode(body))
    request.headers.update(headers)
    return await http.send(request, stream=True)


def repeating(through_sdk: Post, http: httpx2.AsyncClient) -> Post:
    """For a client with a fixed key, whose requests all have one address and the same headers.

    The SDK makes the first request, which is a connection's rehearsal and is not sent. The others repeat its address
    and headers: having the SDK work them out for each call would take a fifth of a trial's CPU.
    """
    first: httpx2.Request | None = None

    async def keep(request: httpx2.Request) -> None:
        nonlocal first
        first = request
        http.event_hooks = {}

    async def post(body: JsonObject, stream: bool, headers: Mapping[str, str]) -> httpx2.Response:
        if first is None:
            return await through_sdk(body, stream, headers)
        return await post_as_addressed(http, first.url, first.headers, body, headers)

    http.event_hooks = {"request": [keep]}
    return post
