"""All that leans on what an SDK keeps private. test_sdk_internals.py and test_clouds.py fail when that changes."""

from typing import Any

import httpx2


def forget_custom_headers(client: Any) -> None:
    """Drops what an OpenAI or Anthropic client read from `*_CUSTOM_HEADERS`, which no argument turns off."""
    client._custom_headers.clear()


def bedrock_events_as_sse(response: httpx2.Response) -> httpx2.Response:
    """A response in AWS's binary event stream, as the server-sent events that Anthropic's own API gives."""
    from anthropic._cloud_clients.bedrock._stream_decoder import to_sse_response

    return to_sse_response(response)


class GeminiRoutes:
    """Where a google-genai client sends a model's requests, and with which headers.

    That SDK has no public way to post a finished body or to give back the bytes of a stream.
    """

    def __init__(self, client: Any, model: str) -> None:
        from google.genai._transformers import t_model

        self._client = client  # it closes its connections when it is collected
        self._api = client._api_client
        path = t_model(self._api, model)
        plain = self._api._build_request("post", f"{path}:generateContent", {})
        streamed = self._api._build_request("post", f"{path}:streamGenerateContent?alt=sse", {})
        self._urls = {False: httpx2.URL(plain.url), True: httpx2.URL(streamed.url)}
        self._headers: dict[str, str] = plain.headers

    def url(self, stream: bool) -> httpx2.URL:
        return self._urls[stream]

    async def headers(self) -> dict[str, str]:
        if self._api.api_key:
            return self._headers
        headers = {**self._headers, "Authorization": f"Bearer {await self._api._async_access_token()}"}
        if self._api._credentials.quota_project_id:
            headers["x-goog-user-project"] = self._api._credentials.quota_project_id
        return headers
