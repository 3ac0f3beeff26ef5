"""If one of these fails, an SDK has changed what `hosts/sdk_internals.py` leans on."""

import asyncio

import anthropic
import httpx2
import openai
import pytest
from google import genai
from google.oauth2.credentials import Credentials

from evalmatrix.providers.hosts.sdk_internals import GeminiRoutes, forget_custom_headers

NOWHERE = "http://127.0.0.1:1"


@pytest.mark.parametrize(("make", "vendor"), [(openai.AsyncOpenAI, "OPENAI"), (anthropic.AsyncAnthropic, "ANTHROPIC")])
def test_custom_headers_can_be_forgotten(make, vendor, monkeypatch):
    monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", "X-Org: ambient")
    client = make(api_key="dummy", base_url=NOWHERE)
    assert client.default_headers["X-Org"] == "ambient"
    forget_custom_headers(client)
    assert "X-Org" not in client.default_headers


VERTEX = {"vertexai": True, "project": "p", "location": "eu", "credentials": Credentials("t", quota_project_id="q")}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("options", [{"vertexai": False, "api_key": "dummy"}, VERTEX])
def test_gemini_routes_are_those_of_the_sdks_public_methods(options, stream):
    seen = []

    def answer(request):
        seen.append(request)
        return httpx2.Response(200, json={})

    async def main():
        http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
        http.headers.clear()
        client = genai.Client(**options, http_options={"base_url": NOWHERE, "httpx_async_client": http})
        if stream:
            async for _ in await client.aio.models.generate_content_stream(model="m", contents="Hi"):
                pass
        else:
            await client.aio.models.generate_content(model="m", contents="Hi")
        routes = GeminiRoutes(client, "m")
        return routes.url(stream), httpx2.Headers(await routes.headers())

    url, headers = asyncio.run(main())
    assert url == seen[0].url
    assert set(seen[0].headers) - set(headers) == {"host", "content-length"}
    assert all(
        seen[0].headers[name] == headers[name]
        for name in headers
        if name.startswith(("auth", "x-goog-user", "x-goog-api-key"))
    )
