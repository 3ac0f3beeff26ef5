"""Prices one target's calls: reserves their worst case under the cost cap, and then settles what they cost."""

from collections.abc import Callable

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.providers import prices, prompt_cache
from evalmatrix.providers.attempt import Attempt
from evalmatrix.providers.limits.cost_cap import CostCap, Quote
from evalmatrix.providers.prices import ModelPrices, Options
from evalmatrix.providers.target import Target
from evalmatrix.transcript import Assistant

_UNLISTED_MARKUP = 2  # the cap's guess at a tier or region with no listed price; priority tiers cost up to this


class Billing:
    def __init__(self, target: Target, cap: CostCap) -> None:
        self._target = target
        self._cap = cap
        # by every set of price options that was requested or served
        self._by_options: dict[Options, ModelPrices | None] = {}
        self._asked = self._prices_for(prices.options_in(target.params))
        self._prices_for(())  # a cheaper tier that is full may be served at the standard price

    def _prices_for(self, options: Options) -> ModelPrices | None:
        if options not in self._by_options:
            self._by_options[options] = prices.model_prices(self._target, options)
        return self._by_options[options]

    def _options(self, body: JsonObject, served: dict[str, str]) -> Options:
        mark = prompt_cache.longest_mark(body) if self._target.protocol == "anthropic" else {}
        return prices.options_in(body, mark, served)

    def quote(
        self, body: JsonObject, input_tokens: int, limit: int, least_limit: int, enough: Callable[[], int] | None
    ) -> Quote:
        """Prices a call's worst case.

        It uses the highest prices seen, since an account can serve a tier that was not requested.
        """
        self._prices_for(self._options(body, {}))
        input_cost = per_output_token = 0.0
        for model_prices in self._by_options.values():
            its_input, its_output = self._worst(model_prices, input_tokens)
            input_cost = max(input_cost, its_input)
            per_output_token = max(per_output_token, its_output)
        return Quote(input_cost, per_output_token, limit, least_limit, enough)

    def _worst(self, model_prices: ModelPrices | None, input_tokens: int) -> tuple[float, float]:
        if model_prices:
            return model_prices.worst(input_tokens)
        assert self._asked  # a cost cap is refused for a model with no price
        input_cost, per_output_token = self._asked.worst(input_tokens)
        return _UNLISTED_MARKUP * input_cost, _UNLISTED_MARKUP * per_output_token

    def cost(self, body: JsonObject, attempt: Attempt) -> float | None:
        if not attempt.billed:
            return 0.0
        if attempt.usage is None:
            return None
        served = attempt.outcome.served if isinstance(attempt.outcome, Assistant) else {}
        model_prices = self._prices_for(self._options(body, served))
        return model_prices.cost(attempt.usage) if model_prices else None

    def settle(self, held: Quote | None, attempt: Attempt) -> None:
        counted = attempt.cost
        if counted is None and held and attempt.usage and self._asked:
            counted = _UNLISTED_MARKUP * self._asked.cost(attempt.usage)
        self._cap.settle(held, counted)
