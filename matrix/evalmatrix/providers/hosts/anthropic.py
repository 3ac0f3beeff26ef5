"""Anthropic, and the servers that speak its protocol."""

from anthropic import APIStatusError, AsyncAnthropic

from evalmatrix.providers.hosts.endpoint import Endpoint, Post, client_options, sdk_post


def connect(endpoint: Endpoint) -> Post:
    client = AsyncAnthropic(api_key=endpoint.key, open_telemetry=False, **client_options(endpoint))
    return sdk_post(client, f"{endpoint.base_url}/v1/messages", APIStatusError)
