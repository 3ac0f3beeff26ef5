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
    """USD a million input tokens."""
    output: float = Field(ge=0)
    """USD a million output tokens, reasoning included."""
    cache_read: float | None = Field(None, ge=0)
    """USD a million tokens read from the prompt cache. Left out: as `input`."""
    cache_write: float | None = Field(None, ge=0)
    """USD a million tokens written to the prompt cache. Left out: as `input`."""


class _Settings(FileModel):
    concurrency: int | None = Field(None, ge=1, le=1024)
    """Requests in flight at most."""
    requests_per_minute: float | None = Field(None, gt=0)
    """Requests are spaced evenly to stay within this."""
    tokens_per_minute: float | None = Field(None, gt=0)
    """Input and output tokens together."""
    params: dict[str, Any] = {}
    """Fields added to each request, as the vendor's API names them. `null` leaves a field out."""
    stream: bool | None = None
    """Have replies streamed, which also measures the time to the first token."""
    prompt_cache: bool | None = None
    """Mark requests for Anthropic's or OpenAI's prompt cache. Left out: yes, unless the file has a `base_url`."""


class ModelEntry(_Settings):
    """One model's own settings. Its limits apply on top of the provider's, and its params replace the provider's."""

    id: Text | None = None
    """The name that is sent. Left out: this entry's own name."""
    system_file: str | None = None
    """A file, from the project's root, that replaces the system prompt. Only for cases that share one prompt."""
    prompt: Text = ""
    """The name of the variant, under a suite's `prompts`, that this model is sent."""
    append_prompt: str | None = None
    """A file, from the project's root, whose text is added to the end of the system prompt, even an agent's own."""
    env: dict[str, Text] = {}
    """Environment variables for an agent's workers, over those of `agent.env`."""
    price: PriceEntry | None = None
    """Replaces the list price."""

    @model_validator(mode="after")
    def _one_prompt(self) -> Self:
        if self.prompt and self.system_file:
            raise ValueError("give prompt or system_file, not both")
        return self


class ProviderFile(_Settings):
    """An endpoint and how to call it. Its limits are shared by all of its models."""

    protocol: ProtocolName | None = None
    """The wire protocol. Required, unless the file names a `host` or overrides a built-in provider."""
    host: CloudName | None = None
    """The cloud that serves the models. A file named after one need not repeat it."""
    region: str | None = Field(None, pattern=f"^{CLOUD_NAME}$")
    """Bedrock and Vertex. Left out: from the cloud's usual environment variables."""
    project: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9.:-]*$")
    """Vertex: the Google Cloud project. Left out: from the environment or the credentials."""
    resource: str | None = Field(None, pattern=f"^{CLOUD_NAME}$")
    """Foundry: the resource's name. Left out: ANTHROPIC_FOUNDRY_RESOURCE."""
    base_url: Annotated[str, AfterValidator(checked_base_url)] | None = None
    """The endpoint, as the vendor's SDK takes it. Left out: the vendor's own."""
    api_key_env: Annotated[str, AfterValidator(_variable_name)] | None = None
    """The environment variable that holds the key. With a `base_url` and none of this, no real key is sent."""
    api_version: str | None = Field(None, pattern=r"^v[0-9a-z]+$")
    """Gemini only: the version in the path, such as v1beta."""
    headers: Annotated[dict[str, Text], AfterValidator(_headers)] = {}
    """Extra HTTP headers. `${NAME}` in a value is read from the environment and treated as a secret."""
    models: dict[str, ModelEntry | None] = {}
    """Settings by model. Any model name works without an entry."""
