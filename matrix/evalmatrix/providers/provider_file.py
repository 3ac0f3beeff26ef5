"""What a provider file may hold."""

import re
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from evalmatrix.base.text import clip
from evalmatrix.providers.credentials import HEADER_VALUE, VARIABLE
from evalmatrix.providers.hosts.table import CloudName
from evalmatrix.providers.target import CLOUD_NAME
from evalmatrix.transcript import ProtocolName
from evalmatrix.yamlfiles.validation import FileModel, Text


# These messages never repeat the value, which may be a key that was pasted in the wrong place.
def checked_base_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not re.fullmatch(r"[!-~]+", url):
        raise ValueError("the base URL should look like https://example.com/v1 or http://127.0.0.1:8080/v1")
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise ValueError('the base URL cannot hold a password or a query; pass secrets by "api_key_env" or "headers"')
    return url.rstrip("/")


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or name.startswith(("AIza", "gsk_", "hf_")):
        raise ValueError('"api_key_env" takes the name of an environment variable, such as MY_KEY, not the key itself')
    return name


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9_.-]+", name) or name.lower() in ("content-length", "transfer-encoding"):
            raise ValueError(f'"{clip(name, 40)}" cannot be set as a header; remove it')
        if not HEADER_VALUE.fullmatch(value) or "${" in VARIABLE.sub("", value):
            raise ValueError(f'header "{name}" should be one line of ASCII text, with variables written as ${{NAME}}')
    return headers


class PriceEntry(FileModel):
    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)


class _Settings(FileModel):
    concurrency: int | None = Field(None, ge=1, le=1024)
    """A fixed number of requests in flight. Left out: it adapts."""
    requests_per_minute: float | None = Field(None, gt=0)
    """Space requests evenly to stay within this."""
    tokens_per_minute: float | None = Field(None, gt=0)
    """A limit on input and output tokens together."""
    params: dict[str, Any] = {}
    """Request fields, as the vendor's API names them. `null` leaves one out."""
    stream: bool | None = None
    """Stream replies, which also measures the time to the first token."""
    prompt_cache: bool | None = None
    """Mark requests for Anthropic's or OpenAI's prompt cache. Left out: yes, unless there is a `base_url`."""


class ModelEntry(_Settings):
    """One model's own settings. Its limits apply on top of the provider's, and its params go over them by key."""

    id: Text | None = None
    """The name that is sent. Left out: the entry's name."""
    system_file: str | None = None
    """A file that replaces the built-in loop's system prompt. The cases must share one."""
    prompt: Text = ""
    """The variant to send, among a suite's `prompts`."""
    append_prompt: str | None = None
    """A file whose text is added to the system prompt, also your own agent's. Side calls and the judge never get it."""
    env: dict[str, Text] = {}
    """Variables for your own agent, over those of `agent.env`."""
    price: PriceEntry | None = None
    """USD a million tokens: `input`, `output`, and `cache_read` and `cache_write`, which default to `input`."""

    @model_validator(mode="after")
    def _one_prompt(self) -> Self:
        if self.prompt and self.system_file:
            raise ValueError("give prompt or system_file, not both")
        return self


class ProviderFile(_Settings):
    """An endpoint and how to call it. Its limits are shared by all of its models."""

    protocol: ProtocolName | None = None
    """`openai-responses`, `openai-chat`, `anthropic` or `gemini`. A built-in provider or a `host` needs none."""
    host: CloudName | None = None
    """`bedrock`, `bedrock-mantle` (its Messages endpoint), `vertex` or `foundry`."""
    region: str | None = Field(None, pattern=f"^{CLOUD_NAME}$")
    """For Bedrock and Vertex. Left out: from the cloud's usual variables."""
    project: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9.:-]*$")
    """For Vertex. Left out: from the environment or the credentials."""
    resource: str | None = Field(None, pattern=f"^{CLOUD_NAME}$")
    """For Foundry. Left out: `ANTHROPIC_FOUNDRY_RESOURCE`."""
    base_url: Annotated[str, AfterValidator(checked_base_url)] | None = None
    """The endpoint as the vendor's SDK takes it, with `/v1` only for OpenAI's protocols."""
    api_key_env: Annotated[str, AfterValidator(_variable_name)] | None = None
    """The variable that holds the key. A `base_url` is sent no other key."""
    api_version: str | None = Field(None, pattern=r"^v[0-9a-z]+$")
    """For Gemini. Left out: `v1` for Google's stable models, `v1beta1` on Vertex, else `v1beta`."""
    headers: Annotated[dict[str, Text], AfterValidator(_headers)] = {}
    """Extra headers. `${NAME}` is read from the environment and kept secret."""
    models: dict[str, ModelEntry | None] = {}
    """Settings by model. Any model name works without an entry."""
