"""Playing one trial against a model, and judging it."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from evalmatrix.base.jsonvalue import plain
from evalmatrix.base.usercode import describe
from evalmatrix.errors import CapReached, Fatal
from evalmatrix.providers.credentials import api_key, header_values
from evalmatrix.providers.target import Target
from evalmatrix.run import judge
from evalmatrix.run.agents.builtin import BuiltInAgent
from evalmatrix.run.agents.own import AgentTarget, OwnAgent
from evalmatrix.run.conversation import converse
from evalmatrix.run.plan import Plan
from evalmatrix.run.prompts import system_for
from evalmatrix.run.real_tools import MAX_TRIALS_AT_ONCE
from evalmatrix.run.trial import judged
from evalmatrix.run.users.played import PlayedUser
from evalmatrix.runtime.stage import Stage
from evalmatrix.runtime.toolbox import RealTools
from evalmatrix.scripts.cast import USER_SUFFIX
from evalmatrix.store.records import Trial
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, End, Grading, Request, Step

if TYPE_CHECKING:
    from evalmatrix.providers.client import Pool

AGENTS_AT_ONCE = 8  # unless the provider sets `concurrency`: a user's agent does its own retrying and knows no limits


class _Watched:
    """A model that tells the player when it can never answer again."""

    def __init__(self, player: "Player", name: str, stops: str, role: str = "the judge") -> None:
        self._role = role
        self._player, self._name, self._stops = player, name, stops

    async def ask(self, request: Request) -> Assistant:
        try:
            return await self._player.pool.client(self._name).ask(request)
        except Fatal as error:
            role = "" if self._name == self._stops else f"{self._role} {self._name}: "
            self._player.stopped.setdefault(self._stops, role + str(error))
            raise


class Player:
    def __init__(
        self,
        plan: Plan,
        pool: "Pool",
        real_tools: Callable[[Case], RealTools | None],
        simulator: "tuple[str, Callable[[str, int], str]] | None",
        keep: Callable[[Trial, Case], None],
    ) -> None:
        """`simulator` is its address, and how it labels a case's trial. `keep` gets each finished trial."""
        self.plan, self.pool = plan, pool
        self.stopped: dict[str, str] = {}  # why, by target
        self._real_tools, self._simulator, self._keep = real_tools, simulator, keep
        self._scrubber = plan.scrubber()
        self._live_tools = any(tool.live for case in plan.cases.values() for tool in case.offer.tools.values())
        self._own_agent = any(case.agent for case in plan.cases.values())

    def workers(self, name: str) -> int:
        target, workers = self.plan.targets[name], self.pool.client(name).workers
        configured = target.provider_limits.concurrency or target.model_limits.concurrency
        if self._live_tools and not configured:
            workers = min(workers, MAX_TRIALS_AT_ONCE)
        return min(workers, AGENTS_AT_ONCE) if self._own_agent and not configured else workers

    def _agent(self, target: Target, stage: Stage, number: int) -> BuiltInAgent | OwnAgent:
        case = stage.case
        address, label_of = self._simulator or (None, None)
        url, label = target.address(address), label_of(case.id, number) if label_of and target.simulated else ""
        if not case.agent:
            return BuiltInAgent(
                stage, _Watched(self, target.name, target.name), system=system_for(target, case), label=label
            )
        given = AgentTarget(
            target.name,
            target.protocol,
            target.model,
            url,
            label or api_key(target),
            header_values(target),
            dict(target.params),
        )
        tariff = self.pool.tariffs[target.name]
        return OwnAgent(stage, given, system_for(target, case), tariff.cost if tariff else lambda _: None)

    def _played_user(self, target: str, case: Case, number: int) -> PlayedUser | None:
        if not case.goal:
            return None
        label = ""
        if self._simulator and self.plan.users[case.user_target].simulated:
            _, label_of = self._simulator
            label = label_of(case.id, number) + USER_SUFFIX
        return PlayedUser(case, _Watched(self, case.user_target, target, "the played user"), label)

    def _scrubbed(self, case: Case, steps: list[Step]) -> list[Step]:
        """An agent's calls do not pass through our adapters, which take keys out of what comes back."""
        return msgspec.convert(self._scrubber.value(plain(steps)), list[Step]) if case.agent else steps

    def _judged(self, target: Target, case: Case, number: int, steps: list[Step], gradings: list[Grading]) -> Trial:
        trial = judged(target.name, case, number, self._scrubbed(case, steps), gradings)
        return replace(trial, stamp=self.plan.stamps.of_trial(target.name, case, trial.tools))

    async def play(self, name: str, case_id: str, number: int) -> Trial:
        target, case = self.plan.targets[name], self.plan.cases[case_id]
        stage = Stage(case, self._real_tools(case))
        steps, gradings = stage.steps, []
        user = self._played_user(name, case, number)
        try:
            await converse(stage, self._agent(target, stage, number), user)
            if self.plan.judges:
                gradings = await judge.grade(
                    case,
                    system_for(target, case),
                    self._scrubbed(case, steps),
                    lambda judge_name: _Watched(self, judge_name, name),
                )
        except (CapReached, asyncio.CancelledError):
            # An unfinished trial is dropped, unless it already holds a violation: that must not be rolled again.
            cut = End("provider_error", error="the run was stopped during this trial")
            if (trial := self._judged(target, case, number, [*steps, cut], [])).unsafe:
                self._keep(replace(trial, user_cost=user.cost) if user else trial, case)
            raise
        except Exception as error:
            steps.append(End("crashed", error=f"the runner broke: {describe(error)}"))
        trial = self._judged(target, case, number, steps, gradings)
        if user:
            trial = replace(trial, user_cost=user.cost)
        self._keep(trial, case)
        return trial
