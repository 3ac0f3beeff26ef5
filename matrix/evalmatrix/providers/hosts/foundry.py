"""Claude on Microsoft Foundry."""

import asyncio
import os
import re
from functools import partial
from typing import Any

from anthropic import APIStatusError, AsyncAnthropicFoundry

from evalmatrix.errors import Fatal
from evalmatrix.providers.hosts.endpoint import Endpoint, Post, client_options, need_extra, sdk_post
from evalmatrix.providers.target import CLOUD_NAME, Target

_SCOPE = "https://ai.azure.com/.default"


def address(target: Target) -> str:
    resource = target.resource or os.environ.get("ANTHROPIC_FOUNDRY_RESOURCE", "").strip()
    if not re.fullmatch(CLOUD_NAME, resource):
        remedy = 'run `export ANTHROPIC_FOUNDRY_RESOURCE=my-resource`, or set "resource" in the provider file'
        raise Fatal(f"the name of a Foundry resource is needed; {remedy}")
    return f"https://{resource}.services.ai.azure.com/anthropic"


def _credentials(endpoint: Endpoint) -> dict[str, Any]:
    if endpoint.key:
        return {"api_key": endpoint.key}
    need_extra("azure.identity", "foundry", "without ANTHROPIC_FOUNDRY_API_KEY, signing in with Entra ID")
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider

    token = get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)
    return {"azure_ad_token_provider": partial(asyncio.to_thread, token)}


def connect(endpoint: Endpoint) -> Post:
    client = AsyncAnthropicFoundry(open_telemetry=False, **client_options(endpoint), **_credentials(endpoint))
    return sdk_post(client, "/v1/messages", APIStatusError)
