"""What a model costs. List prices are looked up once, so that pricing a request is a few multiplications."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, time
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from evalmatrix.base.jsonvalue import Json
from evalmatrix.providers.rates import Rates
from evalmatrix.providers.target import Target
from evalmatrix.transcript import Usage

Options: TypeAlias = tuple[tuple[str, str], ...]  # what sets a price apart from the standard one

BYTES_A_TOKEN = 4  # for estimates

_SNAPSHOT = re.compile(r"[-@](?:\d{4}-\d\d-\d\d|\d{8}|latest|00\d|preview(?:-\d\d-\d\d(?:\d\d)?)?)$")
_BEDROCK_VERSION = re.compile(r"-v\d+(?::\d+)?$")
_OPTION_NAMES = {
    "service_tier": "service_tier",
    "serviceTier": "service_tier",
    "traffic_type": "service_tier",
    "speed": "speed",
    "inference_geo": "inference_geo",
}
_STANDARD = {
    "",
    "auto",
    "default",
    "standard",
    "standard_only",
    "on_demand",
    "unspecified",
    "traffic_type_unspecified",
    "global",
    "not_available",
}
_LONG_CACHE = ("cache_ttl", "1h")
# Vertex charges more outside its global endpoint for all but these, and genai-prices lists only the global price.
_ONE_PRICE_ON_VERTEX = re.compile(r"gemini-[123]|claude-3|claude-(?:opus|sonnet)-4(?:-1)?(?:@|$)")


class ModelPrices(NamedTuple):
    """A model's prices on one day."""

    # ascending; a tier applies to a whole request with more input tokens than this
    tiers: tuple[tuple[int, Rates], ...]

    @property
    def base(self) -> Rates:
        return self.tiers[0][1]

    def _at(self, input_tokens: int) -> Rates:
        for start, rates in reversed(self.tiers):
            if input_tokens > start:
                return rates
        return self.base

    def cost(self, usage: Usage) -> float:
        return _cost(self._at(usage.all_input), usage)

    def worst(self, input_tokens: int) -> tuple[float, float]:
        """Returns the highest possible cost of this input, and the cost of each output token."""
        rates = self._at(input_tokens)
        dearest = max(rates.input, rates.cache_read or 0, rates.cache_write or 0)
        return input_tokens * dearest / 1e6, rates.output / 1e6


def _cost(rates: Rates, usage: Usage) -> float:
    read = rates.input if rates.cache_read is None else rates.cache_read
    write = rates.input if rates.cache_write is None else rates.cache_write
    inputs = usage.input * rates.input + usage.cache_read * read + usage.cache_write * write
    return round((inputs + usage.all_output * rates.output) / 1e6, 12)


def options_in(*sources: Mapping[str, Json]) -> Options:
    """Collects the price options from params, a request's body or a reply. Later sources win."""
    found: dict[str, str] = {}
    for source in sources:
        for key, name in _OPTION_NAMES.items():
            value = source.get(key)
            if isinstance(value, str):
                found[name] = value.lower().removeprefix("on_demand_")
        cache = source.get("cache_control")
        if isinstance(cache, dict) and cache.get("ttl") == "1h":
            found.update([_LONG_CACHE])
    return tuple(option for option in found.items() if option[1] not in _STANDARD)


def _exact_names(clause: Any) -> Iterator[str]:
    """Yields the names in a genai-prices match rule, to compare exactly: a prefix rule would also match a typo."""
    for inner in getattr(clause, "or_", None) or getattr(clause, "and_", ()):
        yield from _exact_names(inner)
    for kind in ("equals", "starts_with", "ends_with", "contains"):
        if name := getattr(clause, kind, None):
            yield name.lower()


def _entry(price_list: str, model: str) -> Any:
    """genai-prices' entry for a model that it knows by this very name, or as a dated snapshot."""
    from genai_prices.data_snapshot import get_snapshot

    name = model.lower().removeprefix("models/")
    provider = get_snapshot().find_provider(name, price_list, None)
    for entry in provider.models:
        if entry.id == name:
            return entry
    match = provider.find_model(name, all_providers=get_snapshot().providers)
    if match is None:
        return None
    unversioned = _BEDROCK_VERSION.sub("", name)
    spellings = {name, unversioned, _SNAPSHOT.sub("", unversioned)}
    return match if spellings & {match.id.lower(), *_exact_names(match.match)} else None


def _has_variant(entry: Any, option: tuple[str, str], day: datetime) -> bool:
    for variant in entry.price_variants or ():
        if variant.when == dict([option]) and (variant.constraint is None or variant.constraint.active(day)):
            return True
    return False


def _price_above(price: Any, start: int) -> float | None:
    """Returns the price that applies above `start` tokens. `price` is a number, or has a base and tiers."""
    if price is None:
        return None
    reached = getattr(price, "base", price)
    for tier in getattr(price, "tiers", ()):
        if tier.start <= start:
            reached = tier.price
    return float(reached)


@lru_cache(maxsize=256)
def _listed(price_list: str, model: str, date: str, options: Options) -> ModelPrices | None:
    entry = _entry(price_list, model)
    if entry is None:
        return None
    day = datetime.combine(datetime.fromisoformat(date), time(12), UTC)
    for option in options:
        if option != _LONG_CACHE and option[1] not in _STANDARD and not _has_variant(entry, option, day):
            return None
    prices = entry.get_prices(day, dict(options))
    output = 0 if "embedding" in entry.id else prices.output_mtok
    if prices.input_mtok is None or output is None:
        return None
    columns = {
        "input": prices.input_mtok,
        "output": output,
        "cache_read": prices.cache_read_mtok,
        "cache_write": prices.cache_write_mtok,
    }
    if _LONG_CACHE in options and prices.cache_write_1h_mtok:
        columns["cache_write"] = prices.cache_write_1h_mtok
    starts = {0}
    for price in columns.values():
        starts.update(tier.start for tier in getattr(price, "tiers", ()))
    tiers = []
    for start in sorted(starts):
        values: dict[str, Any] = {column: _price_above(price, start) for column, price in columns.items()}
        tiers.append((start, Rates(**values, vendor=price_list, matched=entry.id, date=date, options=options)))
    return ModelPrices(tuple(tiers))


def model_prices(target: Target, options: Options | None = None) -> ModelPrices | None:
    """Today's prices, or `None` where they are unknown. `options` replace those that the target's params ask for."""
    if target.price:
        return ModelPrices(((0, target.price),))
    regional = target.cloud == "vertex" and target.region not in ("", "global")
    if regional and not _ONE_PRICE_ON_VERTEX.match(target.model):
        return None
    if options is None:
        options = options_in(target.params)
    today = datetime.now(UTC).date().isoformat()
    return _listed(target.host.price_list, target.model, today, options)


def rates(target: Target) -> Rates | None:
    found = model_prices(target)
    return found.base if found else None


def reprice(rates: Rates, date: str) -> Rates:
    """The same model's prices on another ISO date. Those from a provider file, or no longer listed, are kept."""
    if not rates.vendor or rates.date == date:
        return rates
    found = _listed(rates.vendor, rates.matched, date, rates.options)
    return found.base if found else rates


def estimate(target: Target, input_tokens: int, output_tokens: int, *, read: int = 0, written: int = 0) -> float | None:
    """The cost of these tokens, over any number of requests that stay below long-context prices.

    `read` and `written` are the parts of the input that come from the prompt cache and that go into it.
    """
    base = rates(target)
    if base is None:
        return None
    return _cost(base, Usage(input_tokens - read - written, read, written, output_tokens))
