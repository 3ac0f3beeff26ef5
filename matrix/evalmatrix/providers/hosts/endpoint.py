"""The interface of a host module: an `Endpoint` goes in, and a function that posts requests comes out."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple, Protocol

import httpx2

from evalmatrix.base.jsonvalue import JsonObject, encode
from evalmatrix.errors import Fatal
from evalmatrix.providers.target import Target
from evalmatrix.providers.transport import HttpClient, Transport


class Endpoint(NamedTuple):
    target: Target
    base_url: str
    key: str  # empty where a cloud's own credentials are to be used
    transport: Transport


class Post(Protocol):
    async def __call__(self, body: JsonObject, stream: bool, headers: Mapping[str, str]) -> httpx2.Response:
        """Posts a body, and returns the response whatever its status. The caller reads and closes it."""


def need_extra(package: str, extra: str, purpose: str) -> None:
    try:
        found = find_spec(package)
    except ImportError:  # its parent is missing too
        found = None
    if found is None:
        raise Fatal(f"{purpose} needs the package {package}; run `pip install 'evalmatrix[{extra}]'`")


@contextmanager
def without_custom_headers(endpoint: Endpoint) -> Iterator[None]:
    """Hides the `*_CUSTOM_HEADERS` variables while a client is made, unless the target is official and not a cloud.

    Those headers are meant for the vendor alone, and the SDKs have no argument that turns them off.
    """
    is_vendor = endpoint.target.official and not endpoint.target.cloud
    names = () if is_vendor else ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS")
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def client_options(endpoint: Endpoint) -> dict[str, Any]:
    """Returns options for the OpenAI and Anthropic SDKs. Their retries are off, or they would count as latency."""
    http = HttpClient(endpoint.transport)
    return {"base_url": endpoint.base_url, "http_client": http, "max_retries": 0, "timeout": 600.0}


def sdk_post(client: Any, url: str, status_error: Any, *, rewritten: bool = False) -> Post:
    """Posts through an OpenAI or Anthropic client.

    The body goes as bytes, which saves the SDK a walk over the whole history, unless the SDK must rewrite it
    (`rewritten`).
    """

    async def post(body: JsonObject, stream: bool, headers: Mapping[str, str]) -> httpx2.Response:
        payload = {"body": body} if rewritten else {"content": encode(body)}
        options = {"headers": headers, "timeout": client.timeout}
        unread = stream or not rewritten  # Bedrock's client takes any response that is left unread for a stream
        try:
            response = await client.post(url, cast_to=httpx2.Response, options=options, stream=unread, **payload)
        except status_error as error:
            response = error.response
        assert isinstance(response, httpx2.Response)
        return response

    return post
