"""OpenAI, and the servers that speak its two protocols."""

from openai import APIStatusError, AsyncOpenAI

from evalmatrix.providers.hosts.endpoint import Endpoint, Post, client_options, sdk_post

_PATHS = {"openai-responses": "/responses", "openai-chat": "/chat/completions"}


def connect(endpoint: Endpoint) -> Post:
    client = AsyncOpenAI(api_key=endpoint.key, **client_options(endpoint))
    if not endpoint.target.official:  # what the environment holds is meant for OpenAI alone
        client.organization = client.project = client.admin_api_key = None
    url = endpoint.base_url + _PATHS[endpoint.target.protocol]
    return sdk_post(client, url, APIStatusError)
