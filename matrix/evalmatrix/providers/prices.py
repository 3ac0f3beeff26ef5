"""What a model costs. List prices are looked up once, so that pricing a request is a few multiplications."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, time
from typing import Any, NamedTuple

from evalmatrix.providers.rates import Rates
from evalmatrix.providers.target import Target
from evalmatrix.transcript import Usage

_SNAPSHOT = re.compile(r"[-@](?:\d{4}-\d\d-\d\d|\d{8}|latest|00\d|preview(?:-\d\d-\d\d(?:\d\d)?)?)$")
_PRICED_PARAMS = ("service_tier", "speed", "inference_geo")
_LONG_CACHE = ("cache_ttl", "1h")

BYTES_A_TOKEN = 4  # for estimates


class Tariff(NamedTuple):
    """A model's prices on one day."""

    tiers: tuple[tuple[int, Rates], ...]  # rising; each holds for a whole request with more input tokens than this

    def _at(self, input_tokens: int) -> Rates:
        return next((rates for start, rates in reversed(self.tiers) if input_tokens > start), self.tiers[0][1])

    def cost(self, usage: Usage) -> float:
        rates = self._at(usage.all_input)
        read = rates.input if rates.cache_read is None else rates.cache_read
        write = rates.input if rates.cache_write is None else rates.cache_write
        inputs = usage.input * rates.input + usage.cache_read * read + usage.cache_write * write
        return round((inputs + usage.all_output * rates.output) / 1e6, 12)

    def worst(self, input_tokens: int) -> tuple[float, float]:
        """The most that this much input can cost, and the most that each output token can."""
        rates = self._at(input_tokens)
        dearest = max(rates.input, rates.cache_read or 0, rates.cache_write or 0)
        return input_tokens * dearest / 1e6, rates.output / 1e6


def _exact_names(clause: Any) -> Iterator[str]:
    """The names that a genai-prices match rule spells out. Its prefix rules would also match typing errors."""
    for inner in getattr(clause, "or_", None) or getattr(clause, "and_", ()):
        yield from _exact_names(inner)
    for kind in ("equals", "starts_with", "contains"):
        if name := getattr(clause, kind, None):
            yield name.lower()


def _listed(vendor: str, model: str, date: str, options: tuple[tuple[str, str], ...]) -> Tariff | None:
    from genai_prices.data_snapshot import get_snapshot

    name = model.lower().removeprefix("models/")
    try:
        _, info = get_snapshot().find_provider_model(name, None, vendor, None)
    except LookupError:
        known = (each for provider in get_snapshot().providers if provider.id == vendor for each in provider.models)
        if (by_id := next((each for each in known if each.id == name), None)) is None:
            return None
        info = by_id
    if not {name, _SNAPSHOT.sub("", name)} & {info.id.lower(), *_exact_names(info.match)}:
        return None
    day = datetime.combine(datetime.fromisoformat(date), time(12), UTC)
    context: Any = dict(options)
    prices = info.get_prices(day, context)
    columns: dict[str, Any] = {
        "input": prices.input_mtok,
        "output": prices.output_mtok,
        "cache_read": prices.cache_read_mtok,
        "cache_write": (_LONG_CACHE in options and prices.cache_write_1h_mtok) or prices.cache_write_mtok,
    }
    if columns["input"] is None or columns["output"] is None:
        return None

    def above(start: int) -> Rates:
        values: dict[str, Any] = {}
        for column, price in columns.items():
            reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= start]
            values[column] = None if price is None else float(reached[-1] if reached else getattr(price, "base", price))
        return Rates(**values, vendor=vendor, matched=info.id, date=date, options=options)

    starts = {0, *(tier.start for price in columns.values() for tier in getattr(price, "tiers", ()))}
    return Tariff(tuple((start, above(start)) for start in sorted(starts)))


def tariff(target: Target) -> Tariff | None:
    """Today's prices, or `None` where they are unknown."""
    if target.price:
        return Tariff(((0, target.price),))
    params = {"service_tier": target.params.get("serviceTier"), **target.params}
    options = [(key, value.lower()) for key in _PRICED_PARAMS if isinstance(value := params.get(key), str)]
    if isinstance(cache := params.get("cache_control"), dict) and cache.get("ttl") == "1h":
        options.append(_LONG_CACHE)
    today = datetime.now(UTC).date().isoformat()
    return _listed(target.host.price_list, target.model, today, tuple(options))


def rates(target: Target) -> Rates | None:
    found = tariff(target)
    return found.tiers[0][1] if found else None


def reprice(rates: Rates, date: str) -> Rates:
    """The same model's prices on another ISO date. Those from a provider file, or no longer listed, are kept."""
    if not rates.vendor or rates.date == date:
        return rates
    found = _listed(rates.vendor, rates.matched, date, rates.options)
    return found.tiers[0][1] if found else rates


def estimate(target: Target, input_tokens: int, output_tokens: int) -> float | None:
    """The cost of these tokens with no caching, over any number of requests that stay below long-context prices."""
    base = rates(target)
    return None if base is None else (input_tokens * base.input + output_tokens * base.output) / 1e6
