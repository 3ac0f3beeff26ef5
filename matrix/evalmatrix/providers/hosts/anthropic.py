"""Anthropic, and the servers that speak its protocol."""

from anthropic import APIStatusError, AsyncAnthropic

from evalmatrix.providers.hosts import sdk_internals
from evalmatrix.providers.hosts.endpoint import Endpoint, Post, client_options, repeating, sdk_post


def connect(endpoint: Endpoint) -> Post:
    client = AsyncAnthropic(api_key=endpoint.key, open_telemetry=False, **client_options(endpoint))
    if not endpoint.target.official:  # what the environment holds is meant for Anthropic alone
        sdk_internals.forget_custom_headers(client)
    return repeating(sdk_post(client, f"{endpoint.base_url}/v1/messages", APIStatusError), endpoint.http)
