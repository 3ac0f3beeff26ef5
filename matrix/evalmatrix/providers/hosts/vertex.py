"""Claude and Gemini on Google Cloud's Vertex AI."""

import os
from typing import Any

import google.auth
from google.oauth2.credentials import Credentials

from evalmatrix.errors import Fatal
from evalmatrix.providers.hosts.endpoint import Endpoint, Post, client_options, sdk_post
from evalmatrix.providers.target import Target

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_PROJECT_VARIABLES = {
    "anthropic": ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"),
    "gemini": ("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"),
}


def _location(target: Target) -> str:
    return target.region or "global"


def address(target: Target) -> str:
    location = _location(target)
    if location == "global":
        origin = "https://aiplatform.googleapis.com"
    elif location in ("us", "eu"):
        origin = f"https://aiplatform.{location}.rep.googleapis.com"
    else:
        origin = f"https://{location}-aiplatform.googleapis.com"
    return f"{origin}/v1" if target.protocol == "anthropic" else origin


def _credentials_and_project(endpoint: Endpoint) -> tuple[Any, str]:
    target = endpoint.target
    credentials: Any
    if endpoint.key:
        credentials, their_project = Credentials(endpoint.key), None  # type: ignore[no-untyped-call]
    else:
        credentials, their_project = google.auth.default(scopes=[_SCOPE])
    variables = _PROJECT_VARIABLES[target.protocol]
    for project in (target.project, *map(os.environ.get, variables), their_project):
        if project and project.strip():
            return credentials, project.strip()
    raise Fatal(
        f'no Google Cloud project is set; run `export {variables[0]}=...`, or set "project" in the provider file'
    )


def _claude(endpoint: Endpoint, credentials: Any, project: str) -> Post:
    from anthropic import APIStatusError, AsyncAnthropicVertex

    client = AsyncAnthropicVertex(
        region=_location(endpoint.target),
        project_id=project,
        credentials=credentials,
        open_telemetry=False,
        **client_options(endpoint),
    )
    return sdk_post(client, "/v1/messages", APIStatusError, rewritten=True)


def _gemini(endpoint: Endpoint, credentials: Any, project: str) -> Post:
    from google.genai import Client

    from evalmatrix.providers.hosts.google import gemini_post, http_options

    client = Client(
        vertexai=True,
        location=_location(endpoint.target),
        project=project,
        credentials=credentials,
        http_options=http_options(endpoint, endpoint.target.api_version or "v1beta1"),
    )
    return gemini_post(client, endpoint)


def connect(endpoint: Endpoint) -> Post:
    credentials, project = _credentials_and_project(endpoint)
    if endpoint.target.protocol == "anthropic":
        return _claude(endpoint, credentials, project)
    return _gemini(endpoint, credentials, project)
