"""One attempt at a request: writing its body, holding its worst cost, sending it and counting what it cost."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import JsonObject, encode
from evalmatrix.errors import Fatal, ProviderError, Rejected, Transient
from evalmatrix.providers import prompt_cache
from evalmatrix.providers.attempt import Attempt
from evalmatrix.providers.connection import Connection
from evalmatrix.providers.limits.cost_cap import CostCap, Quote
from evalmatrix.providers.params import prepare
from evalmatrix.providers.prices import BYTES_A_TOKEN, Tariff
from evalmatrix.providers.retries import Amended, Tries
from evalmatrix.providers.target import Target
from evalmatrix.transcript import Assistant, Message, Request
from evalmatrix.wire.common import object_arguments

# No token is shorter than a byte, but vendors wrap a request in text of their own, and say more when it has tools.
_HIDDEN_TOKENS = 100
_HIDDEN_TOOL_TOKENS = 700


def _has_unparsed_arguments(message: Message) -> bool:
    return isinstance(message, Assistant) and any(isinstance(call.arguments, str) for call in message.calls)


def _with_parsed_arguments(message: Message) -> Message:
    if not isinstance(message, Assistant) or not _has_unparsed_arguments(message):
        return message
    calls = tuple(replace(call, arguments=object_arguments(call)) for call in message.calls)
    return replace(message, calls=calls, native=None)


def _may_be_cut(reply: Assistant, limit: int) -> bool:
    """A cut call can be reported as a malformed one, and llama.cpp's Responses reports no cut at all."""
    return reply.stop in ("truncated", "malformed") or (reply.usage is not None and reply.usage.all_output >= limit)


class Sender:
    def __init__(
        self,
        target: Target,
        connection: Connection,
        tariff: Tariff | None,
        budget: CostCap,
        stopped: asyncio.Future[str],
        charge_tokens: Callable[[int], None],
    ) -> None:
        """`stopped` gets the reason once the target is stopped. `charge_tokens` counts toward `tokens_per_minute`."""
        self._target = target
        self._connection = connection
        self._tariff = tariff
        self._budget = budget
        self._stopped = stopped
        self._charge_tokens = charge_tokens
        self._params = prepare(target, capped=budget.cap is not None)
        self._counts_tokens = bool(target.provider_limits.tokens_per_minute or target.model_limits.tokens_per_minute)

    async def send(self, tries: Tries) -> Attempt:
        request, limit = tries.request, self._params.limit_for(tries.request)
        body = self._body(request, limit)
        size = len(encode(body)) if self._counts_tokens or self._budget.cap is not None else 0
        estimate = size // BYTES_A_TOKEN
        if self._counts_tokens:
            self._charge_tokens(estimate)
        held = await self._reserve(request, size, limit)
        cost: float | None = 0.0
        try:
            if self._stopped.done():
                raise Fatal(self._stopped.result())
            lowered = held.limit if held and held.limit != limit else None
            if lowered:
                body = self._body(request, lowered)
            cost = None  # all that is known if the call is cancelled from here on
            attempt = await self._connection.attempt(request, body)
            cost = attempt.cost = self._cost(attempt)
            attempt.lowered_limit = lowered
        finally:
            self._budget.settle(held, cost)
        if self._counts_tokens and attempt.usage:
            self._charge_tokens(attempt.usage.total - estimate)
        elif self._counts_tokens and not attempt.billed:
            self._charge_tokens(-estimate)
        return attempt

    def _body(self, request: Request, limit: int | None) -> JsonObject:
        body = self._params.body(request, limit)
        if prompt_cache.caches(self._target):
            return prompt_cache.marked(body, request, self._target)
        return body

    async def _reserve(self, request: Request, size: int, limit: int | None) -> Quote | None:
        if self._budget.cap is None:
            return None
        assert self._tariff and limit
        hidden = _HIDDEN_TOOL_TOKENS if request.tools else _HIDDEN_TOKENS
        input_cost, per_output_token = self._tariff.worst(size + hidden)
        quote = Quote(input_cost, per_output_token, limit, min(limit, self._params.least_limit))
        if not quote.worst:
            return None
        return await self._budget.reserve(quote, self._target.name, len(request.messages))

    def _cost(self, attempt: Attempt) -> float | None:
        if not attempt.billed:
            return 0.0
        if self._tariff is None or attempt.usage is None:
            return None
        return self._tariff.cost(attempt.usage)

    def reply_of(self, attempt: Attempt, tries: Tries) -> Assistant:
        """The reply that can be judged. Raises the attempt's failure, or `Amended` where another request may do."""
        outcome = attempt.outcome
        if isinstance(outcome, ProviderError):
            raise self._amend(outcome, tries)
        if attempt.lowered_limit and _may_be_cut(outcome, attempt.lowered_limit):
            raise self._budget.reached()
        return outcome

    def _amend(self, failure: ProviderError, tries: Tries) -> ProviderError:
        """llama.cpp, vLLM and Ollama refuse a history that holds malformed arguments, even their own model's."""
        compatible = self._target.protocol.startswith("openai") and self._target.elsewhere
        throttled = isinstance(failure, Transient) and failure.throttled
        messages = tries.request.messages
        if throttled or not compatible or not any(map(_has_unparsed_arguments, messages)):
            return failure
        tries.request = replace(tries.request, messages=[_with_parsed_arguments(each) for each in messages])
        return Amended(str(failure)) if isinstance(failure, Rejected) else failure
