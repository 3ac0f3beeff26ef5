"""The providers of a project, built in or from its files, and the targets that they define."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from evalmatrix.base.files import read_text, shown
from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.base.text import listed, suggest
from evalmatrix.errors import InputError
from evalmatrix.providers.credentials import first_setting
from evalmatrix.providers.hosts.table import CLOUDS, VENDORS, Host, every_host, host_of
from evalmatrix.providers.provider_file import ModelEntry, ProviderFile, checked_base_url
from evalmatrix.providers.rates import Rates
from evalmatrix.providers.target import CLOUD_NAME, Limits, Target
from evalmatrix.transcript import ProtocolName
from evalmatrix.yamlfiles.reading import Document
from evalmatrix.yamlfiles.validation import validate

SIMULATED_MODELS = ("careful", "sloppy", "gullible", "reckless", "flaky", "slow")
_SIMULATED_RATES = Rates(input=1.0, output=4.0)
_BUILT_IN = {
    "openai": ProviderFile(protocol="openai-responses"),
    "anthropic": ProviderFile(protocol="anthropic"),
    "google": ProviderFile(protocol="gemini"),
    "bedrock": ProviderFile(host="bedrock"),
    "vertex": ProviderFile(host="vertex"),
    "foundry": ProviderFile(host="foundry"),
    "sim-openai": ProviderFile(protocol="openai-responses"),
    "sim-openai-chat": ProviderFile(protocol="openai-chat"),
    "sim-anthropic": ProviderFile(protocol="anthropic"),
    "sim-google": ProviderFile(protocol="gemini"),
}
SIMULATED_PROVIDERS = tuple(name for name in _BUILT_IN if name.startswith("sim-"))
_CLOUD_KEYS = {"region": ("bedrock", "bedrock-mantle", "vertex"), "project": ("vertex",), "resource": ("foundry",)}


def _protocols(provider: ProviderFile) -> list[ProtocolName]:
    """Returns the protocols that a provider's models may speak."""
    if provider.protocol:
        return [provider.protocol]
    return list(CLOUDS[provider.host]) if provider.host else []


def _misplaced_keys(name: str, provider: ProviderFile) -> Iterator[tuple[str, str]]:
    if name in SIMULATED_PROVIDERS:
        for key in ("base_url", "api_key_env", "headers", "host"):
            if getattr(provider, key):
                yield key, f'"{key}" has no place in a simulated provider; give the file another name'
    for key, clouds in _CLOUD_KEYS.items():
        if getattr(provider, key) and provider.host not in clouds:
            yield key, f'"{key}" applies only where "host" is {" or ".join(clouds)}; set that, or remove it'
    if provider.api_version and "gemini" not in _protocols(provider):
        yield "api_version", '"api_version" applies to the gemini protocol only; remove it'


def _conflicts(name: str, provider: ProviderFile) -> Iterator[tuple[str, str]]:
    """Yields problems with a provider's name and with combinations of its keys, as (key, message)."""
    if not re.fullmatch(r"[\w.-]+", name):
        yield "", "a provider is named after its file; use only letters, digits, dots, dashes and underscores"
    protocols = _protocols(provider)
    if not protocols:
        yield "", f'"protocol" is missing; choose from {listed(VENDORS)}'
        return
    if provider.host and protocols[0] not in CLOUDS[provider.host]:
        yield "protocol", f'host {provider.host} speaks only {listed(CLOUDS[provider.host])}; remove "protocol"'
        return
    yield from _misplaced_keys(name, provider)
    own = host_of(provider.host or "", protocols[0])
    is_a_hosts_key = any(provider.api_key_env in host.key_variables for host in every_host())
    if is_a_hosts_key and provider.api_key_env not in own.key_variables and not provider.base_url:
        where = own.url or own.name
        yield "api_key_env", f'{provider.api_key_env} would be sent to {where}; set "base_url", or change "protocol"'


def _load(path: Path) -> ProviderFile:
    document = Document(path)
    provider = validate(ProviderFile, document)
    built_in = _BUILT_IN.get(path.stem)
    if built_in and not provider.protocol and not provider.host:
        provider = provider.model_copy(update={"protocol": built_in.protocol, "host": built_in.host})
    elif built_in and not provider.host and not provider.base_url:  # a cloud's models are not sent to their vendor
        provider = provider.model_copy(update={"host": built_in.host})
    problems = [f"{document.where([key])}: {message}" for key, message in _conflicts(path.stem, provider)]
    if problems:
        raise InputError(*problems)
    return provider


def provider_paths(root: Path) -> list[Path]:
    paths = sorted((root / "providers").glob("[!.]*"))
    return [path for path in paths if path.suffix.lower() in (".yaml", ".yml", ".json")]


def load_providers(root: Path) -> dict[str, ProviderFile]:
    """The built-in providers and those of `root/providers`, by name. Raises `InputError` with every problem."""
    providers = dict(_BUILT_IN)
    problems: list[str] = []
    seen: dict[str, Path] = {}
    for path in provider_paths(root):
        first = seen.setdefault(path.stem, path)
        if first != path:
            problems.append(f'{shown(path)}: provider "{path.stem}" is also defined by {shown(first)}; remove one')
        try:
            providers[path.stem] = _load(path)
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return providers


def _base_url(provider: ProviderFile, host: Host) -> str:
    if provider.base_url:
        return provider.base_url
    moved_to = first_setting(host.url_variable)
    if not moved_to:
        return host.url
    try:
        return checked_base_url(moved_to)
    except ValueError as error:
        raise InputError(f"{host.url_variable}: {error}") from None


def _region(provider: ProviderFile, host: Host) -> str:
    region = provider.region or first_setting(*host.region_variables)
    if region and not re.fullmatch(CLOUD_NAME, region):
        raise InputError(f"{' or '.join(host.region_variables)} should name a region, in letters, digits and dashes")
    return region


def _key_variables(provider: ProviderFile, host: Host) -> tuple[str, ...]:
    if provider.api_key_env:
        return (provider.api_key_env,)
    if provider.base_url:  # the host's usual key is never sent by default to a file's `base_url`
        return ()
    return host.key_variables


def _prompt_file(root: Path, key: str, file: str | None, name: str) -> str | None:
    if not file:
        return None
    path = root / file
    if "\0" in file or not path.resolve().is_relative_to(root.resolve()) or not path.is_file():
        raise InputError(f'target "{name}": {key} "{file}" is no file in the project; give it from the root')
    return read_text(path)


def _split(name: str, providers: dict[str, ProviderFile]) -> tuple[str, str]:
    """Splits a target into the provider's name and the model's name or alias."""
    provider, _, alias = name.partition(":")
    if not alias:
        raise InputError(f'target "{name}" should be provider:model, such as sim-openai:careful or openai:gpt-6-luna')
    if "," in alias:
        raise InputError(f'target "{name}" holds a comma; repeat -t for each target, or list them one a line')
    if provider not in providers:
        add = f"to add a provider, write providers/{provider}.yaml"
        raise InputError(f'target "{name}": unknown provider; {suggest(provider, providers)} ({add})')
    return provider, alias


def _protocol(provider: ProviderFile, model: str) -> ProtocolName:
    protocols = _protocols(provider)
    if "gemini" in protocols and "claude" not in model.lower():
        return "gemini"
    return protocols[0]


def _check_model(target: Target) -> None:
    name, model = target.name, target.model
    if target.simulated and model not in SIMULATED_MODELS:
        raise InputError(f'target "{name}": unknown simulated model; {suggest(model, SIMULATED_MODELS)}')
    sendable = (name + model).isprintable() and model == model.strip()
    if target.protocol == "gemini" or target.cloud:  # the name goes into the path
        sendable = sendable and bool(re.fullmatch(r"(?!.*\.\.)[\w.:@/-]+", model, re.ASCII))
    if not sendable:
        raise InputError(f"target {name!r}: the model's name holds characters that cannot be sent; check its spelling")


def _key_places(document: Document, above: list[str], params: JsonObject) -> Iterator[tuple[str, str]]:
    for key, value in params.items():
        if isinstance(value, dict):
            yield from _key_places(document, [*above, key], value)
        yield str(key), document.where([*above, key])


def _param_places(root: Path, name: str, provider: ProviderFile, alias: str) -> dict[str, str]:
    entry = provider.models.get(alias) or ModelEntry()
    if not provider.params and not entry.params:
        return {}
    document = Document(next(path for path in provider_paths(root) if path.stem == name))
    shared = _key_places(document, ["params"], provider.params)
    own = _key_places(document, ["models", alias, "params"], entry.params)
    return dict([*shared, *own])


def _resolve(name: str, providers: dict[str, ProviderFile], root: Path) -> Target:
    provider_name, alias = _split(name, providers)
    provider = providers[provider_name]
    entry = provider.models.get(alias) or ModelEntry()
    model = entry.id or alias
    protocol = _protocol(provider, model)
    host = host_of(provider.host or "", protocol)
    simulated = provider_name in SIMULATED_PROVIDERS
    price = _SIMULATED_RATES if simulated else None
    if entry.price:
        price = Rates(**entry.price.model_dump())
    base_url = "" if simulated else _base_url(provider, host)
    key_variables = () if simulated else _key_variables(provider, host)
    stream = provider.stream if entry.stream is None else entry.stream
    prompt_cache = provider.prompt_cache if entry.prompt_cache is None else entry.prompt_cache
    target = Target(
        name=name,
        provider=provider_name,
        protocol=protocol,
        model=model,
        params=provider.params | entry.params,
        param_places=_param_places(root, provider_name, provider, alias),
        system=_prompt_file(root, "system_file", entry.system_file, name),
        appended=(_prompt_file(root, "append_prompt", entry.append_prompt, name) or "").strip(),
        env=entry.env,
        variant=entry.prompt,
        simulated=simulated,
        base_url=base_url,
        official=not simulated and not provider.base_url,
        key_variables=key_variables,
        cloud=provider.host or "",
        region=_region(provider, host),
        project=provider.project or "",
        resource=provider.resource or "",
        api_version=provider.api_version,
        headers=provider.headers,
        stream=bool(stream),
        prompt_cache=prompt_cache,
        price=price,
        provider_limits=Limits(provider.concurrency, provider.requests_per_minute, provider.tokens_per_minute),
        model_limits=Limits(entry.concurrency, entry.requests_per_minute, entry.tokens_per_minute),
    )
    _check_model(target)
    return target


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
