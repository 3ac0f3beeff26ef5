"""Calling models: queueing, the cost cap, retries, clocks and prices, once for all protocols."""

import asyncio
import sys
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack, nullcontext
from typing import Self

from msgspec.structs import replace
from tenacity import AsyncRetrying, retry_if_exception_type

from evalmatrix.errors import Fatal, InputError, ProviderError, Transient
from evalmatrix.providers import prices, prompt_cache
from evalmatrix.providers.attempt import Attempt
from evalmatrix.providers.connection import Connection
from evalmatrix.providers.credentials import missing_credentials
from evalmatrix.providers.health import Health
from evalmatrix.providers.limits.capacity import Ticket
from evalmatrix.providers.limits.cost_cap import CostCap
from evalmatrix.providers.limits.overload import OverloadDetector
from evalmatrix.providers.limits.queues import Dispatcher, RequestQueue
from evalmatrix.providers.network import open_session
from evalmatrix.providers.prompt_cache import CacheWarmer
from evalmatrix.providers.refusals import Refusals
from evalmatrix.providers.retries import RetryState
from evalmatrix.providers.sender import Sender
from evalmatrix.providers.target import Target
from evalmatrix.providers.tool_schemas import review
from evalmatrix.transcript import Assistant, Request

_IF_TRANSIENT = retry_if_exception_type(Transient)


class Client:
    """The client of one target. Satisfies `transcript.Model`."""

    def __init__(self, target: Target, connection: Connection, queue: RequestQueue, pool: "Pool") -> None:
        self.target = target
        self._queue = queue
        self._pool = pool
        self._health = Health()
        self._stopped: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._refusals = Refusals()
        self._sender = Sender(target, connection, self._refusals, pool.budget, self._stopped, queue.charge)
        self._warming = CacheWarmer() if prompt_cache.caches(target) else None

    @property
    def workers(self) -> int:
        return self._queue.workers

    @property
    def queued(self) -> int:
        return self._queue.queued

    async def ask(self, request: Request) -> Assistant:
        started = time.perf_counter()
        if self.target.stream:
            request = replace(request, stream=True)
        tries = RetryState(request, self._health)
        warming = self._warming.of(request) if self._warming else nullcontext()
        try:
            async with warming, self._sender.call(tries):
                reply = await self._with_retries(tries)
        except ProviderError as error:
            error.waited = time.perf_counter() - started
            error.cost = tries.cost
            raise
        await self._pool.dispatcher.turn()
        return tries.summed_up(reply, time.perf_counter() - started)

    async def _with_retries(self, tries: RetryState) -> Assistant:
        """Makes attempts until one succeeds or the retry policy gives up.

        tenacity is set up only after the first failure, since that would add a twentieth to every call's CPU.
        """
        try:
            return await self._attempt(tries)
        except Transient as error:
            unhandled = [error]

        async def attempt() -> Assistant:
            if unhandled:
                raise unhandled.pop()
            return await self._attempt(tries)

        retrying = AsyncRetrying(
            retry=_IF_TRANSIENT, stop=tries.stop, wait=tries.wait, sleep=self._nap, retry_error_callback=tries.give_up
        )
        reply: Assistant = await retrying(attempt)
        return reply

    async def _attempt(self, tries: RetryState) -> Assistant:
        ticket = await self._enter(tries)
        self._health.sent(ticket.sent.at)
        try:
            attempt = await self._sender.send(tries)
        finally:
            self._queue.leave()
        now = time.perf_counter()
        self._report(ticket, attempt)
        reason = self._health.observe(tries.request, attempt, ticket.sent.at, now)
        tries.record(attempt, now)
        if reason:
            raise self._stop(reason)
        if isinstance(attempt.outcome, ProviderError):
            raise attempt.outcome
        return attempt.outcome

    async def _enter(self, tries: RetryState) -> Ticket:
        """Waits for a ticket from the queue, and for any other call that is searching for a fix to a refusal."""
        while True:
            if self._refusals.holds_back(tries.search):
                await self._refusals.settled()
            ticket = None if self._stopped.done() else await self._queue.enter(self._priority(tries))
            if ticket is None:
                raise Fatal(self._stopped.result())
            if not self._refusals.holds_back(tries.search):
                return ticket
            self._queue.leave()

    def _priority(self, tries: RetryState) -> int:
        if self._refusals.is_searching(tries.search):  # all the others wait for it
            return sys.maxsize
        if tries.request.one_off:  # a judge's question, for which a trial that has been paid for is waiting
            return sys.maxsize - 1
        # The longer conversations go first. Trials then end early and give up their workers, and a small cost cap
        # does not begin many trials and finish none.
        return 1 if tries.count else len(tries.request.messages)

    def _report(self, ticket: Ticket, attempt: Attempt) -> None:
        """Reports a reply or a 429 to the queue, which adapts its limits."""
        outcome = attempt.outcome
        if isinstance(outcome, Assistant):
            self._pool.watch.timed(attempt.seconds)
            self._queue.answered(ticket, attempt.headers, attempt.seconds, attempt.usage)
        elif isinstance(outcome, Transient) and outcome.throttled:
            self._queue.refused(ticket, attempt.headers, outcome.retry_after)

    async def _nap(self, seconds: float) -> None:
        """A back-off, which ends early if the target is stopped."""
        if seconds:
            await asyncio.wait([self._stopped], timeout=seconds)

    def _stop(self, reason: str) -> Fatal:
        if not self._stopped.done():
            self._stopped.set_result(reason)
            self._queue.dismiss()
            self._pool.budget.dismiss(self.target.name, reason)
        return Fatal(self._stopped.result())


class Pool:
    """A run's clients and their shared state. Raises `InputError`, before any request, if a target is unusable."""

    dispatcher: Dispatcher
    watch: OverloadDetector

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
        self.model_prices = {name: prices.model_prices(target) for name, target in self._targets.items()}
        problems = missing_credentials(self._targets.values())
        for name, target in self._targets.items():
            problems += review(target, ())[0]
            if max_cost is not None and self.model_prices[name] is None:
                where = f'add "price" under "models" in providers/{target.provider}.yaml'
                problems.append(f'--max-cost needs a price for "{name}", and none is known; check the name, or {where}')
        if problems:
            raise InputError(*problems)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            session = await stack.enter_async_context(open_session())
            self.dispatcher = Dispatcher()
            stack.callback(self.dispatcher.close)
            for name, target in self._targets.items():
                connection = Connection(target)
                await connection.open(session, self._simulator_url)
                self._clients[name] = Client(target, connection, self.dispatcher.queue(target), self)
            self.watch = OverloadDetector()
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
        """Whether the event loop stalled often enough to distort latencies."""
        return self.watch.overloaded
