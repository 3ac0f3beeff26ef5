"""Calling models: queueing, the cost cap, retries, clocks and prices, once for all protocols."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack
from typing import Self

from msgspec.structs import replace
from tenacity import AsyncRetrying, retry_if_exception_type

from evalmatrix.base.jsonvalue import encode
from evalmatrix.errors import Fatal, InputError, ProviderError, Transient
from evalmatrix.providers import prices
from evalmatrix.providers.connection import Connection
from evalmatrix.providers.credentials import missing_credentials
from evalmatrix.providers.limits.cost_cap import CostCap, Quote
from evalmatrix.providers.limits.throttle import Allowance
from evalmatrix.providers.limits.traffic import Lane, LoadWatch, Turnstile
from evalmatrix.providers.params import prepare
from evalmatrix.providers.retries import Health, Tries
from evalmatrix.providers.target import DEFAULT_CONCURRENCY, OPENAI, Target
from evalmatrix.providers.tool_schemas import review
from evalmatrix.providers.transport import open_session
from evalmatrix.transcript import Assistant, Message, Request
from evalmatrix.wire.common import object_arguments

# No token is shorter than a byte, but vendors wrap a request in text of their own, and say more when it has tools.
_HIDDEN_TOKENS, _HIDDEN_TOOL_TOKENS = 100, 700


def _with_parsed_arguments(message: Message) -> Message:
    if isinstance(message, Assistant) and any(isinstance(call.arguments, str) for call in message.calls):
        calls = tuple(replace(call, arguments=object_arguments(call)) for call in message.calls)
        return replace(message, calls=calls, native=None)
    return message


def _may_be_cut(reply: Assistant, limit: int) -> bool:
    """A cut call can be reported as a malformed one, and llama.cpp's Responses reports no cut at all."""
    return reply.stop in ("truncated", "malformed") or (reply.usage is not None and reply.usage.all_output >= limit)


class Client:
    """One target. Satisfies `transcript.Model`."""

    def __init__(self, target: Target, connection: Connection, lane: Lane, pool: "Pool") -> None:
        self.target = target
        limits = (target.provider_limits, target.model_limits)
        self.workers = min((each.concurrency for each in limits if each.concurrency), default=DEFAULT_CONCURRENCY)
        self._counts_tokens = any(each.tokens_per_minute for each in limits)
        self._connection, self._lane, self._pool = connection, lane, pool
        self._tariff = pool.tariffs[target.name]
        self._params = prepare(target, capped=pool.budget.cap is not None)
        self._fields = self._params.fields(self._params.limit)
        self._compatible = target.protocol.startswith("openai") and target.base_url not in ("", OPENAI.url)
        self._health = Health()
        self._stopped: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def ask(self, request: Request) -> Assistant:
        started, tries = time.perf_counter(), Tries()
        try:
            outcome = await self._attempt(request, tries)
            if isinstance(outcome, ProviderError):
                outcome = await self._retry(request, tries, outcome)
        except ProviderError as error:
            error.waited = time.perf_counter() - started
            raise
        await self._pool.turnstile.turn()
        waited = max(0.0, time.perf_counter() - started - outcome.seconds)
        return replace(outcome, waited=round(waited, 4), retries=tries.count)

    async def _retry(self, request: Request, tries: Tries, first: ProviderError) -> Assistant:
        """Tenacity comes in only after a failure, which keeps its cost off the calls that need no second attempt."""
        outcome: Assistant | ProviderError = first
        parsed = [_with_parsed_arguments(message) for message in request.messages]
        throttled = isinstance(first, Transient) and first.throttled
        if self._compatible and not throttled and parsed != list(request.messages):
            # llama.cpp, vLLM and Ollama refuse a history that holds malformed arguments, even their own model's.
            request = replace(request, messages=parsed)
            if not isinstance(first, Transient):
                outcome = await self._attempt(request, tries)
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(Transient), stop=tries.stop, wait=tries.wait, sleep=self._nap, reraise=True
        )
        try:
            async for attempt in retrying:
                with attempt:
                    if attempt.retry_state.attempt_number > 1:
                        outcome = await self._attempt(request, tries)
                    if isinstance(outcome, ProviderError):
                        raise outcome
        except Transient as error:
            raise Transient(f"{error} (tried {tries.count} times)", throttled=error.throttled) from None
        assert isinstance(outcome, Assistant)
        return outcome

    async def _nap(self, seconds: float) -> None:
        if seconds:
            await asyncio.wait([self._stopped], timeout=seconds)

    def _stop(self, reason: str) -> Fatal:
        if not self._stopped.done():
            self._stopped.set_result(reason)
            self._lane.dismiss()
            self._pool.budget.dismiss(self.target.name, reason)
        return Fatal(self._stopped.result())

    async def _attempt(self, request: Request, tries: Tries) -> Assistant | ProviderError:
        # Under a cap the longer conversations go first, or a small one would begin many trials and finish none.
        priority = 1 if self._pool.budget.cap is None or tries.count else len(request.messages)
        if self._stopped.done() or (ticket := await self._lane.enter(priority)) is None:
            raise self._stop("")
        try:
            outcome = await self._send(request)
        finally:
            self._lane.leave()
        now = time.perf_counter()
        if isinstance(outcome, Fatal):
            raise self._stop(str(outcome))
        if isinstance(outcome, Transient):
            tries.failed(outcome)
            if outcome.throttled:
                self._lane.learner.refused(ticket, outcome.retry_after, now)
            if reason := self._health.failed(outcome, ticket.at, now):
                raise self._stop(reason)
        else:
            self._lane.learner.answered(ticket, now)
            self._health.answered(now)
        return outcome

    async def _send(self, request: Request) -> Assistant | ProviderError:
        budget, connection = self._pool.budget, self._connection
        body = connection.encode(request, self._fields)
        size = len(encode(body)) if self._counts_tokens or budget.cap is not None else 0
        if self._counts_tokens:
            self._lane.charge(size // prices.BYTES_A_TOKEN)
        held = await self._reserve(request, size)
        clamped = held is not None and held.limit != self._params.limit
        attempt, cost = connection.attempt(request), None
        try:
            if self._stopped.done():
                raise self._stop("")
            if held and clamped:
                body = connection.encode(request, self._params.fields(held.limit))
            await connection.post(attempt, body)
            outcome = connection.read(attempt)
            usage = outcome.usage if isinstance(outcome, Assistant) else None
            cost = self._tariff.cost(usage) if usage and self._tariff else None
        finally:
            budget.settle(held, cost if attempt.may_be_billed else 0.0)
        if self._counts_tokens and (usage or not attempt.may_be_billed):
            self._lane.charge((usage.total if usage else 0) - size // prices.BYTES_A_TOKEN)
        if isinstance(outcome, ProviderError):
            return outcome
        if held and clamped and _may_be_cut(outcome, held.limit):
            raise budget.reached()
        self._pool.watch.timed(attempt.seconds)
        return replace(outcome, cost=cost, seconds=round(attempt.seconds, 4))

    async def _reserve(self, request: Request, size: int) -> Quote | None:
        if self._pool.budget.cap is None:
            return None
        assert self._tariff and self._params.limit
        input_tokens = size + (_HIDDEN_TOOL_TOKENS if request.tools else _HIDDEN_TOKENS)
        quote = Quote(*self._tariff.worst(input_tokens), self._params.limit, self._params.least_limit)
        return await self._pool.budget.reserve(quote, self.target.name, len(request.messages)) if quote.worst else None


class Pool:
    """A run's clients, and all that they share. Raises `InputError`, before any request, if one cannot work."""

    turnstile: Turnstile
    watch: LoadWatch

    def __init__(
        self,
        targets: Iterable[Target],
        *,
        simulator_url: str | None = None,
        max_cost: float | None = None,
        spent: float = 0.0,
    ) -> None:
        self._targets = {target.name: target for target in targets}
        self._simulator_url = simulator_url
        self._clients: dict[str, Client] = {}
        self.budget = CostCap(max_cost, spent)
        self.tariffs = {name: prices.tariff(target) for name, target in self._targets.items()}
        problems = missing_credentials(self._targets.values())
        for name, target in self._targets.items():
            problems += review(target, ())[0]
            if max_cost is not None and self.tariffs[name] is None:
                where = f'add "price" under "models" in providers/{target.provider}.yaml'
                problems.append(f'--max-cost needs a price for "{name}", and none is known; check the name, or {where}')
        if problems:
            raise InputError(*problems)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            session = await stack.enter_async_context(open_session())
            self.turnstile = Turnstile()
            stack.callback(self.turnstile.close)
            shared: dict[str, Allowance] = {}
            for name, target in self._targets.items():
                connection = Connection(target, session, self._simulator_url)
                await connection.warm_up()
                provider = shared.setdefault(target.provider, Allowance(target.provider_limits))
                configured = target.provider_limits.concurrency or target.model_limits.concurrency
                own = (
                    target.model_limits if configured else replace(target.model_limits, concurrency=DEFAULT_CONCURRENCY)
                )
                lane = Lane(self.turnstile, (provider, Allowance(own)))
                self._clients[name] = Client(target, connection, lane, self)
            self.watch = LoadWatch()
            stack.callback(self.watch.close)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def client(self, name: str) -> Client:
        return self._clients[name]

    @property
    def spent(self) -> float:
        """USD so far. Under a cap, a call of unknown cost counts as its worst case; without one it is left out."""
        return self.budget.spent

    @property
    def overloaded(self) -> bool:
        """The runner was too busy to time calls well."""
        return self.watch.overloaded
