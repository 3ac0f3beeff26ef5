"""Makes one attempt at a request: builds its body, reserves its cost, sends it and classifies the outcome."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import JsonObject, encode
from evalmatrix.errors import Fatal, ProviderError, Rejected, Transient
from evalmatrix.providers import prompt_cache
from evalmatrix.providers.attempt import Amended, Attempt
from evalmatrix.providers.billing import Billing
from evalmatrix.providers.connection import Connection
from evalmatrix.providers.input_tokens import InputTokens, input_tokens
from evalmatrix.providers.limits.cost_cap import CostCap, Quote
from evalmatrix.providers.output_limit import AddedLimit, may_be_cut, reached
from evalmatrix.providers.params import prepare
from evalmatrix.providers.refusal_parsing import Refusal
from evalmatrix.providers.refusals import Refusals, changed, lowered
from evalmatrix.providers.request_changes import Change, FreeChoice, NoCacheMarks
from evalmatrix.providers.retries import RetryState
from evalmatrix.providers.target import Target
from evalmatrix.transcript import Assistant, Message, Request
from evalmatrix.wire.common import object_arguments


def _has_unparsed_arguments(message: Message) -> bool:
    return isinstance(message, Assistant) and any(isinstance(call.arguments, str) for call in message.calls)


def _with_parsed_arguments(message: Message) -> Message:
    if not isinstance(message, Assistant) or not _has_unparsed_arguments(message):
        return message
    calls = tuple(replace(call, arguments=object_arguments(call)) for call in message.calls)
    return replace(message, calls=calls, native=None)


class Sender:
    def __init__(
        self,
        target: Target,
        connection: Connection,
        refusals: Refusals,
        budget: CostCap,
        stopped: asyncio.Future[str],
        charge_tokens: Callable[[int], None],
    ) -> None:
        """`stopped` gets the reason once the target is stopped. `charge_tokens` counts toward `tokens_per_minute`."""
        self._target = target
        self._connection = connection
        self._budget = budget
        self._stopped = stopped
        self._charge_tokens = charge_tokens
        self._account = Billing(target, budget)
        self._params = prepare(target, capped=budget.cap is not None)
        self._added = AddedLimit(self._params.limit or 0, self._params.least_limit)
        self._refusals = refusals
        self._caches = prompt_cache.caches(target)
        self._counts_tokens = bool(target.provider_limits.tokens_per_minute or target.model_limits.tokens_per_minute)

    def call(self, tries: RetryState) -> AbstractAsyncContextManager[None]:
        """Wraps all the attempts of one call."""
        request = tries.request
        original = request.original
        controls = replace(request.controls, seed=request.controls.seed is not None)  # it may differ in each call
        settings = (controls, original and original.tuning)
        has_settings = original or request.controls.tool_choice or self._is_ours(request)
        return self._refusals.call(settings if has_settings else None, tries.search)

    async def send(self, tries: RetryState) -> Attempt:
        """Makes one attempt. Its outcome is a reply that can be judged, or an error.

        The error is `Amended` if a changed request may succeed. Raises `CapReached` at the cost cap, `Fatal` if the
        target is stopped, and `Rejected` if the request needs something that the target lacks.
        """
        request = tries.request
        limit = self._limit(tries)
        body, tries.advice = self._body(tries, self._params.limit_for(request))
        size = self._measure(request, body)
        self._count_tokens(size.likely)
        held = await self._reserve(tries, body, size, limit)
        attempt = await self._attempt(tries, body, held, limit)
        if attempt.usage:
            self._count_tokens(attempt.usage.total - size.likely)
        elif not attempt.billed:
            self._count_tokens(-size.likely)
        if isinstance(attempt.outcome, ProviderError):
            attempt.outcome = self._after_failure(attempt.outcome, attempt.status, tries, held.limit if held else limit)
            return attempt
        self._refusals.answered(tries.search)
        if limit:
            attempt.outcome = self._unless_cut(attempt.outcome, tries, held, limit)
        return attempt

    def _is_ours(self, request: Request) -> bool:
        """Whether we choose the output limit: one is needed, and neither params nor the agent give it."""
        return self._params.limit is not None and self._params.adds_limit(request)

    def _changes(self, tries: RetryState) -> list[Change]:
        changes = [*self._refusals.changes, *tries.search.changes.values()]
        return [change for change in changes if self._applies(change, tries.request)]

    def _applies(self, change: Change, request: Request) -> bool:
        """Whether a learnt change applies. One about a judge's tool choice must not remove the choice in params."""
        return not isinstance(change, FreeChoice) or self._params.may_change((change.key,), request)

    def _limit(self, tries: RetryState) -> int | None:
        limit = self._params.limit_for(tries.request)
        return limit and lowered(limit, self._changes(tries))

    def _body(self, tries: RetryState, limit: int | None) -> tuple[JsonObject, list[str]]:
        """Returns the body to send, and the changes that the agent would need to send it itself."""
        request, changes = tries.request, self._changes(tries)
        body, advice = changed(self._params.body(request, limit), request, changes)
        if self._caches and NoCacheMarks() not in changes:
            body = prompt_cache.marked(body, request, self._target)
        return body, advice

    def _measure(self, request: Request, body: JsonObject) -> InputTokens:
        if self._counts_tokens or self._budget.cap is not None:
            return input_tokens(request, len(encode(body)))
        return InputTokens(0, 0)

    def _count_tokens(self, tokens: int) -> None:
        if self._counts_tokens:
            self._charge_tokens(tokens)

    async def _reserve(self, tries: RetryState, body: JsonObject, size: InputTokens, limit: int | None) -> Quote | None:
        if self._budget.cap is None:
            return None
        assert limit  # under a cap one is added where none is given
        may_be_modest = self._is_ours(tries.request) and not tries.was_cut
        enough = self._added.enough if may_be_modest else None
        least = min(limit, self._params.least_for(tries.request))
        quote = self._account.quote(body, size.most, limit, least, enough)
        if not quote.worst:
            return None
        return await self._budget.reserve(quote, self._target.name, len(tries.request.messages))

    async def _attempt(self, tries: RetryState, body: JsonObject, held: Quote | None, limit: int | None) -> Attempt:
        """Sends one attempt, and always settles its reservation."""
        if self._stopped.done():
            self._budget.settle(held, 0.0)
            raise Fatal(self._stopped.result())
        try:
            if held and held.limit != limit:
                body, _ = self._body(tries, held.limit)
            attempt = await self._connection.attempt(tries.request, body)
            attempt.cost = self._account.cost(body, attempt)
        except BaseException:  # cancelled, though the model may keep working
            self._budget.settle(held, None)
            raise
        self._account.settle(held, attempt)
        return attempt

    def _unless_cut(
        self, reply: Assistant, tries: RetryState, held: Quote | None, limit: int
    ) -> Assistant | ProviderError:
        """Returns the reply, or an error if our own limit cut it. Raises `CapReached` if the budget forced that limit.

        Only the user's or agent's limit can fail the model.
        """
        ours = self._is_ours(tries.request)
        if ours and reply.usage:
            self._added.saw(reply.usage.all_output)
        if held and held.squeezed and may_be_cut(reply, held.limit):
            raise self._budget.reached()
        if not ours and limit == self._params.limit_for(tries.request):
            return reply
        if ours and held and held.limit < limit and reached(reply, held.limit):
            tries.was_cut = True
            return Amended(f"the reply was cut at {held.limit:,} tokens")
        if reached(reply, limit):
            remedy = f"set {self._params.output_limit.key} under params in the provider file"
            return Rejected(f"the reply was cut at the output limit of {limit:,} that evalmatrix added; {remedy}")
        return reply

    def _after_failure(
        self, failure: ProviderError, status: int, tries: RetryState, limit: int | None
    ) -> ProviderError:
        if isinstance(failure, Rejected) and status < 400:  # a reply came, and asking again could hide what it held
            return failure
        if self._may_mind_arguments(failure, tries.request):
            messages = [_with_parsed_arguments(message) for message in tries.request.messages]
            tries.request = replace(tries.request, messages=messages)
            return Amended(str(failure)) if isinstance(failure, Rejected) else failure
        if isinstance(failure, Rejected):
            return self._after_refusal(str(failure), tries, limit)
        return failure

    def _after_refusal(self, message: str, tries: RetryState, limit: int | None) -> ProviderError:
        request, params = tries.request, self._params
        refusal = Refusal(message, params.body(request, limit), request, self._target.protocol)
        remedies = refusal.remedies(lambda path: params.may_change(path, request), limit, params.least_for(request))
        if tries.search.go_on(message, remedies):
            self._refusals.begin(tries.search)
            return Amended(message)
        for path in refusal.named() or refusal.family():
            if place := params.place_of(path):
                return Rejected(f"{message}; change or remove {path[-1]} under params, at {place}")
        return Rejected(message)

    def _may_mind_arguments(self, failure: ProviderError, request: Request) -> bool:
        """Whether a failure may be due to malformed arguments in the history, as on llama.cpp, vLLM and Ollama."""
        if isinstance(failure, Fatal) or (isinstance(failure, Transient) and failure.throttled):
            return False
        compatible = self._target.protocol.startswith("openai") and self._target.elsewhere
        return compatible and any(map(_has_unparsed_arguments, request.messages))
