"""The gateway's servers, and which trial each address and key lead to."""

import os
from collections.abc import Collection, Iterable
from contextlib import AsyncExitStack
from typing import Self

from evalmatrix.base.jsonvalue import Json, JsonObject, encode
from evalmatrix.base.text import clip
from evalmatrix.errors import InputError
from evalmatrix.gateway.session import Session
from evalmatrix.gateway.workers.base import Worker
from evalmatrix.gateway.workers.pool import WorkerPool
from evalmatrix.providers.prices import BYTES_A_TOKEN
from evalmatrix.server.endpoint import HttpError, ModelEndpoint
from evalmatrix.server.serving import Server
from evalmatrix.suites.agent import OwnAgent

_ANY_PORT = 0


class _TrialEndpoint(ModelEndpoint):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._session = session

    def refused(self, error: HttpError) -> None:
        unknown = error.status == 404 or error.code == "previous_response_not_found"
        self._session.note_refusal(clip(str(error), 300), unknown_reference=unknown)

    async def other(self, path: str, body: JsonObject | None) -> Json:
        if body is not None and path.endswith("/embeddings"):
            return await self._session.embed(str(body.get("model")), body)
        if body is not None and path.endswith(("/count_tokens", "/input_tokens", ":countTokens")):
            self._session.observations.note("the agent's requests to count tokens got an estimate, from their size")
            tokens = len(encode(body)) // BYTES_A_TOKEN
            return {"input_tokens": tokens, "totalTokens": tokens}
        self._session.note_refusal(f"the gateway does not serve {clip(path)}")
        return await super().other(path, body)


class Gateway:
    """Serves while it is entered. Entering raises `InputError` if an agent's fixed port is taken."""

    def __init__(self, agents: Iterable[OwnAgent], vendor_keys: Collection[str], *, may_fork: bool) -> None:
        """`may_fork` says that the caller can rerun a trial, as it must if a request cannot be matched to its fork."""
        self._ports = {agent.rules.gateway_port or _ANY_PORT for agent in agents}
        self._addresses: dict[int, str] = {}
        self._endpoints: dict[tuple[str, str], ModelEndpoint] = {}  # by address and key
        self.workers = WorkerPool(self._address_for, self._listen_for_fork, vendor_keys, may_fork=may_fork)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            for port in self._ports:
                try:
                    self._addresses[port] = await self._listen(stack, port, keep_alive=True)
                except OSError as error:
                    why = os.strerror(error.errno or 0)
                    raise InputError(
                        f"gateway_port {port} cannot be opened: {why}; free it, or choose another"
                    ) from None
            self.workers.open()
            stack.push_async_callback(self.workers.close)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def _listen(self, stack: AsyncExitStack, port: int, *, keep_alive: bool) -> str:
        server: Server = Server(lambda key: self._find(server.url, key), port=port, keep_alive=keep_alive)
        await stack.enter_async_context(server)
        return server.url

    async def _listen_for_fork(self, stack: AsyncExitStack) -> str:
        return await self._listen(stack, _ANY_PORT, keep_alive=False)  # with a connection it could not be forked again

    def _find(self, address: str, key: str) -> ModelEndpoint | None:
        endpoint = self._endpoints.get((address, key))
        if endpoint is None:
            self.workers.called_outside_trials(address, key)
        return endpoint

    def _address_for(self, agent: OwnAgent) -> str:
        return self._addresses[agent.rules.gateway_port or _ANY_PORT]

    def connect(self, worker: Worker, session: Session) -> None:
        """From now on, this worker's requests belong to this trial."""
        self._endpoints[worker.gateway, worker.key] = _TrialEndpoint(session)

    def disconnect(self, worker: Worker) -> None:
        del self._endpoints[worker.gateway, worker.key]
