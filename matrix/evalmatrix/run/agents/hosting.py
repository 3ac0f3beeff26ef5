"""Sets up a run's gateway and workers, and routes agents' model calls to their targets."""

import os
import re
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import JsonObject, dumps
from evalmatrix.errors import Rejected
from evalmatrix.gateway.model_calls import Route, Routes
from evalmatrix.gateway.serving import Gateway
from evalmatrix.providers.config import provider_paths
from evalmatrix.providers.credentials import secret_values
from evalmatrix.providers.embeddings import Embedder
from evalmatrix.providers.network import open_session
from evalmatrix.providers.target import Target
from evalmatrix.run.agents.bypass_guard import BypassGuard
from evalmatrix.run.agents.gateway_agent import GatewayAgent
from evalmatrix.run.plan import Plan
from evalmatrix.run.prompts import system_for
from evalmatrix.run.real_tools import ToolRunner
from evalmatrix.run.recording import Recording
from evalmatrix.run.reuse import StoredReplies
from evalmatrix.runtime.stage import Stage
from evalmatrix.store.records import Trial
from evalmatrix.suites.case import Case
from evalmatrix.suites.load.tools import stubs_of
from evalmatrix.transcript import Assistant, Model, Request, as_sent
from evalmatrix.yamlfiles.reading import Document

if TYPE_CHECKING:
    from evalmatrix.providers.client import Pool

_KEY_VARIABLE = re.compile(r"api_key_env[\"']?\s*:\s*[\"']?(\w+)|\$\{(\w+)\}")


def _provider_keys(root: Path) -> set[str]:
    """The API keys that the project's provider files name, whether or not this run uses them."""
    keys = set()
    for path in filter(Path.is_file, provider_paths(root)):
        as_written = path.read_text(errors="replace")  # a line that is commented out may name a key too
        as_read = dumps(Document(path).data)  # with aliases resolved
        for match in _KEY_VARIABLE.finditer(f"{as_written}\n{as_read}"):
            keys.add(os.environ.get(match[1] or match[2], "").strip())
    return keys


class _Replayed:
    """Gives a stored reply only to the very request that it answered."""

    def __init__(self, trial: Trial | None, changed: str) -> None:
        self._changed = changed
        self._replies = StoredReplies(as_sent(trial.transcript) if trial else (), lambda reply: reply.asked)

    def _next(self, asked: str) -> Assistant:
        reply = None if self._changed else self._replies.take(asked)
        if reply is None:
            why = self._changed or "the agent's prompt, tools, parameters or messages differ from the stored trial's"
            raise Rejected(f"stale: {why}; make a new run to replay")
        return reply

    async def ask(self, request: Request, asked: str) -> Assistant:
        return self._next(asked)

    async def embed(self, body: JsonObject, timeout: float, asked: str) -> Assistant:
        return self._next(asked)


class AgentHost:
    """Creates each trial's agent. The gateway serves while this context is open."""

    def __init__(self, plan: Plan, tool_runner: ToolRunner) -> None:
        self._targets = {target.name: target for target in plan.called}
        self._recording = tool_runner if isinstance(tool_runner, Recording) else None
        agents = {case.agent for case in plan.cases.values() if case.agent}
        keys: set[str] = set()
        for target in plan.called:
            keys.update(secret_values(target))
        for root in {agent.root for agent in agents}:
            keys |= _provider_keys(root)
        for agent in agents:
            _ = agent.fingerprint  # of its files as they are before it starts, and not read while calls are timed
        self._agents = agents
        self._gateway = Gateway(agents, keys, may_fork=not plan.manifest.replay_of)
        self.guard = BypassGuard()
        self.scrubber = plan.scrubber()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self._session = await stack.enter_async_context(open_session())
            await stack.enter_async_context(self._gateway)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()
        for agent in self._agents:
            agent.work_tree.note_outputs()

    def start_early(self, case: Case, target: Target) -> None:
        """Has this case's Python function imported while the runner loads its own SDKs."""
        if case.agent and case.agent.function:
            self._gateway.workers.start_early(case.agent.with_env(target.env), stubs_of(case), target.name)

    def waiting_for_workers(self, target: str) -> int:
        return self._gateway.workers.waiting[target]

    def live_route(self, target: Target, model: Model, pool: "Pool", label: str) -> Route:
        """`label` tells a simulated target which trial this is."""
        embedder = Embedder(target, self._session, pool.model_prices[target.name], pool.budget)

        async def ask(request: Request, asked: str) -> Assistant:
            return await model.ask(replace(request, label=label + request.label if label else ""))

        return Route(target, ask, lambda body, timeout, asked: embedder.embed(body, timeout))

    def agent(self, stage: Stage, target: Target, route_to: Callable[[Target], Route]) -> GatewayAgent:
        case = stage.case
        assert case.agent
        fixed = {model: route_to(self._targets[name]) for model, name in case.agent.rules.models.items()}
        routes = Routes(route_to(target), fixed)
        return GatewayAgent(self._gateway, self.guard, stage, routes, system_for(target, case), self._recording)

    def replaying(self, stage: Stage, target: Target, stored: Trial | None, changed: str) -> GatewayAgent:
        """An agent that runs as usual, but gets its model's replies from `stored`."""
        replies = _Replayed(stored, changed)
        return self.agent(stage, target, lambda each: Route(each, replies.ask, replies.embed))
