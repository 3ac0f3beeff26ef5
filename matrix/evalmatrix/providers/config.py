"""Provider files, the built-in providers, and the targets that they define."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from evalmatrix.base.files import read_text, shown
from evalmatrix.base.text import clip, listed, suggest
from evalmatrix.errors import InputError
from evalmatrix.providers.credentials import HEADER_VALUE, VARIABLE
from evalmatrix.providers.hosts.table import VENDORS, Host
from evalmatrix.providers.rates import Rates
from evalmatrix.providers.target import Limits, Target
from evalmatrix.transcript import ProtocolName
from evalmatrix.yamlfiles.reading import Document
from evalmatrix.yamlfiles.validation import FileModel, Text, validate

SIMULATED_MODELS = ("careful", "sloppy", "gullible", "reckless", "flaky", "slow")
_SIMULATED_RATES = Rates(input=1.0, output=4.0)
_BUILT_IN: dict[str, ProtocolName] = {
    "openai": "openai-responses",
    "anthropic": "anthropic",
    "google": "gemini",
    "sim-openai": "openai-responses",
    "sim-openai-chat": "openai-chat",
    "sim-anthropic": "anthropic",
    "sim-google": "gemini",
}
SIMULATED_PROVIDERS = tuple(name for name in _BUILT_IN if name.startswith("sim-"))


# These messages never repeat the value, which may be a key that was pasted in the wrong place.
def _base_url(url: str) -> str:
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
    prompt_cache: bool | None = None
    """Anthropic's protocol only: ask for the prompt cache. Left out: yes, unless the file has a `base_url`."""


class ModelEntry(_Settings):
    """One model's own settings. Its limits apply on top of the provider's, and its params replace the provider's."""

    id: Text | None = None
    """The name that is sent. Left out: this entry's own name."""
    system_file: str | None = None
    """A file, from the project's root, that replaces the system prompt. Only for cases that share one prompt."""
    prompt: Text = ""
    """The name of the variant, under a suite's `prompts`, that this model is sent."""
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
    """The wire protocol. Required, unless the file overrides a built-in provider."""
    base_url: Annotated[str, AfterValidator(_base_url)] | None = None
    """The endpoint, as the vendor's SDK takes it. Left out: the vendor's own."""
    api_key_env: Annotated[str, AfterValidator(_variable_name)] | None = None
    """The environment variable that holds the key. With a `base_url` and none of this, no real key is sent."""
    api_version: str | None = Field(None, pattern=r"^v[0-9a-z]+$")
    """Gemini only: the version in the path, such as v1beta."""
    headers: Annotated[dict[str, Text], AfterValidator(_headers)] = {}
    """Extra HTTP headers. `${NAME}` in a value is read from the environment and treated as a secret."""
    models: dict[str, ModelEntry | None] = {}
    """Settings by model. Any model name works without an entry."""


def _conflicts(name: str, provider: ProviderFile) -> Iterable[tuple[str, str]]:
    """What is wrong between a file's keys, as (key, message)."""
    if not re.fullmatch(r"[\w.-]+", name):
        yield "", "a provider is named after its file; use only letters, digits, dots, dashes and underscores"
    if provider.protocol is None:
        yield "", f'"protocol" is missing; choose from {listed(VENDORS)}'
        return
    if name in SIMULATED_PROVIDERS:
        for key in ("base_url", "api_key_env", "headers"):
            if getattr(provider, key):
                yield key, f'"{key}" has no place in a simulated provider; give the file another name'
    if provider.api_version and provider.protocol != "gemini":
        yield "api_version", '"api_version" applies to the gemini protocol only; remove it'
    own = VENDORS[provider.protocol]
    others = {key for vendor in VENDORS.values() if vendor is not own for key in vendor.key_variables}
    if provider.api_key_env in others and not provider.base_url:
        yield "api_key_env", f'{provider.api_key_env} would be sent to {own.url}; set "base_url", or change "protocol"'


def _load(path: Path) -> ProviderFile:
    document = Document(path)
    provider = validate(ProviderFile, document)
    provider = provider.model_copy(update={"protocol": provider.protocol or _BUILT_IN.get(path.stem)})
    if problems := [f"{document.where([key])}: {message}" for key, message in _conflicts(path.stem, provider)]:
        raise InputError(*problems)
    return provider


def load_providers(root: Path) -> dict[str, ProviderFile]:
    """The built-in providers and those of `root/providers`, by name. Raises `InputError` with every problem."""
    providers = {name: ProviderFile(protocol=protocol) for name, protocol in _BUILT_IN.items()}
    problems: list[str] = []
    seen: dict[str, Path] = {}
    for path in sorted((root / "providers").glob("[!.]*")):
        if path.suffix.lower() not in (".yaml", ".yml", ".json"):
            continue
        if (first := seen.setdefault(path.stem, path)) != path:
            problems.append(f'{shown(path)}: provider "{path.stem}" is also defined by {shown(first)}; remove one')
        try:
            providers[path.stem] = _load(path)
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return providers


def _endpoint(provider: ProviderFile, vendor: Host) -> str:
    try:
        return provider.base_url or _base_url(os.environ.get(vendor.url_variable, "").strip() or vendor.url)
    except ValueError as error:
        raise InputError(f"{vendor.url_variable}: {error}") from None


def _system(root: Path, file: str, name: str) -> str:
    path = root / file
    if "\0" in file or not path.resolve().is_relative_to(root.resolve()) or not path.is_file():
        raise InputError(f'target "{name}": system_file "{file}" is no file in the project; give it from the root')
    return read_text(path)


def _resolve(name: str, providers: dict[str, ProviderFile], root: Path) -> Target:
    provider_name, _, alias = name.partition(":")
    if not alias:
        raise InputError(f'target "{name}" should be provider:model, such as sim-openai:careful or openai:gpt-6-luna')
    if "," in alias:
        raise InputError(f'target "{name}" holds a comma; repeat -t for each target, or list them one a line')
    if (provider := providers.get(provider_name)) is None:
        add = f"to add a provider, write providers/{provider_name}.yaml"
        raise InputError(f'target "{name}": unknown provider; {suggest(provider_name, providers)} ({add})')
    assert provider.protocol
    entry = provider.models.get(alias) or ModelEntry()
    model, vendor = entry.id or alias, VENDORS[provider.protocol]
    simulated = provider_name in SIMULATED_PROVIDERS
    if simulated and model not in SIMULATED_MODELS:
        raise InputError(f'target "{name}": unknown simulated model; {suggest(model, SIMULATED_MODELS)}')
    in_path = provider.protocol == "gemini" and not re.fullmatch(r"(?!.*\.\.)[\w.:@/-]+", model, re.ASCII)
    if in_path or not (name + model).isprintable() or model != model.strip():
        raise InputError(f"target {name!r}: the model's name holds characters that cannot be sent; check its spelling")
    official = not simulated and not provider.base_url
    price = Rates(**entry.price.model_dump()) if entry.price else _SIMULATED_RATES if simulated else None
    return Target(
        name=name,
        provider=provider_name,
        protocol=provider.protocol,
        model=model,
        params=provider.params | entry.params,
        system=_system(root, entry.system_file, name) if entry.system_file else None,
        variant=entry.prompt,
        simulated=simulated,
        base_url="" if simulated else _endpoint(provider, vendor),
        official=official,
        key_variables=(provider.api_key_env,) if provider.api_key_env else vendor.key_variables if official else (),
        api_version=provider.api_version,
        headers=provider.headers,
        prompt_cache=provider.prompt_cache if entry.prompt_cache is None else entry.prompt_cache,
        price=price,
        provider_limits=Limits(provider.concurrency, provider.requests_per_minute, provider.tokens_per_minute),
        model_limits=Limits(entry.concurrency, entry.requests_per_minute, entry.tokens_per_minute),
    )


def resolve_targets(names: Iterable[str], root: Path) -> list[Target]:
    """A target for each distinct `provider:model`, in order. Raises `InputError` with every problem."""
    providers = load_providers(root)
    targets: list[Target] = []
    problems: list[str] = []
    for name in dict.fromkeys(names):
        try:
            targets.append(_resolve(name, providers, root))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return targets
