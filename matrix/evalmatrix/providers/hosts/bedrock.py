"""Claude on Amazon Bedrock: its InvokeModel endpoint, and Mantle, which serves the Messages API as it is."""

import os
import re
from collections.abc import Mapping
from typing import Any

import httpx2
from anthropic import APIStatusError, AsyncAnthropicBedrock, AsyncAnthropicBedrockMantle

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.errors import Fatal
from evalmatrix.providers.hosts.endpoint import Endpoint, Post, client_options, need_extra, sdk_post
from evalmatrix.providers.target import Target

# Models up to 4.6 refuse the SDK's API version, and an ARN may stand for one of them.
_OLDER_MODEL = re.compile(r"^arn:|-v\d|claude-3|claude-[a-z]+-4(?:-[0-6])?(?:-\d{8})?$")
_OLDER_VERSION = {"anthropic_version": "bedrock-2023-05-31"}


def _region(target: Target) -> str:
    if target.region:
        return target.region
    need_extra("boto3", "bedrock", "without AWS_REGION or `region`, reading the region of your AWS profile")
    import boto3

    region: str | None = boto3.Session().region_name
    if not region:
        raise Fatal('no AWS region is set; run `export AWS_REGION=...`, or set "region" in the provider file')
    return region


def address(target: Target) -> str:
    if target.cloud == "bedrock-mantle":
        return f"https://bedrock-mantle.{_region(target)}.api.aws/anthropic"
    return f"https://bedrock-runtime.{_region(target)}.amazonaws.com"


def _credentials(endpoint: Endpoint) -> dict[str, Any]:
    if endpoint.key:  # nothing is signed, so any region will do
        return {"api_key": endpoint.key, "aws_region": endpoint.target.region or "us-east-1"}
    need_extra("boto3", "bedrock", "without AWS_BEARER_TOKEN_BEDROCK, signing with AWS credentials")
    return {  # where these are not set, boto3 goes on to profiles and roles
        "aws_access_key": os.environ.get("AWS_ACCESS_KEY_ID") or None,
        "aws_secret_key": os.environ.get("AWS_SECRET_ACCESS_KEY") or None,
        "aws_session_token": os.environ.get("AWS_SESSION_TOKEN") or None,
        "aws_region": _region(endpoint.target),
    }


async def _unchanged(request: Any, call_next: Any) -> Any:
    return await call_next(request)


def _invoke(client: AsyncAnthropicBedrock, target: Target) -> Post:
    send = sdk_post(client, "/v1/messages", APIStatusError, rewritten=True)
    version = _OLDER_VERSION if _OLDER_MODEL.search(target.model) else {}

    async def post(body: JsonObject, stream: bool, headers: Mapping[str, str]) -> httpx2.Response:
        if stream:
            need_extra("botocore", "bedrock", "streaming from Bedrock")
        return await send(version | body, stream, headers)

    return post


def connect(endpoint: Endpoint) -> Post:
    options = client_options(endpoint) | _credentials(endpoint)
    if endpoint.target.cloud == "bedrock-mantle":
        mantle = AsyncAnthropicBedrockMantle(open_telemetry=False, **options)
        return sdk_post(mantle, "/v1/messages", APIStatusError)
    # With any middleware, the SDK turns AWS's binary event stream into the server-sent events of Anthropic's own API.
    client = AsyncAnthropicBedrock(open_telemetry=False, middleware=[_unchanged], **options)
    return _invoke(client, endpoint.target)
