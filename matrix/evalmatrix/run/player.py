"""Playing one trial against a model, and judging it."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from evalmatrix.base.usercode import describe
from evalmatrix.checks.judge_questions import Question
from evalmatrix.errors import Fatal, PlayAgain, RunStopped
from evalmatrix.providers.target import Target
from evalmatrix.run.agents.builtin import BuiltInAgent
from evalmatrix.run.conversation import converse
from evalmatrix.run.definitions import RequestLog
from evalmatrix.run.grading import Grader
from evalmatrix.run.judge import AnswerCache, is_simulated
from evalmatrix.run.plan import Plan
from evalmatrix.run.played_results import ResultPlayer, simulated_result
from evalmatrix.run.prompts import full_prompt
from evalmatrix.run.real_tools import MAX_TRIALS_AT_ONCE
from evalmatrix.run.reuse import Reuse, TrialCalls
from evalmatrix.run.trial import assessed, without_keys
from evalmatrix.run.users import PlayedUser
from evalmatrix.runtime.stage import Stage
from evalmatrix.runtime.toolbox import PlayResult, RealTools
from evalmatrix.scripts.simulated import USER_SUFFIX
from evalmatrix.store.records import Trial
from evalmatrix.store.runs import StoredRun
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, End, Grading, Model, Request, Step
from evalmatrix.wire.append_prompt import without_appended

if TYPE_CHECKING:
    from evalmatrix.gateway.routes import Route
    from evalmatrix.providers.client import Pool
    from evalmatrix.run.agents.hosting import AgentHost
    from evalmatrix.run.agents.own import GatewayAgent

_MOST_WAITING = 8  # an agent's trials on one target that wait for a worker, or hold one and wait in the target's queue

T = TypeVar("T")


async def _counted(counts: Counter[str], target: str, waiting: Awaitable[T]) -> T:
    counts[target] += 1
    try:
        return await waiting
    finally:
        counts[target] -= 1


@dataclass(frozen=True, slots=True)
class _Counted:
    """A model whose calls are counted while they are under way."""

    model: Model
    counts: Counter[str]
    target: str

    async def ask(self, request: Request) -> Assistant:
        return await _counted(self.counts, self.target, self.model.ask(request))


class _Watched:
    """A model that tells the player when it can never answer again."""

    def __init__(self, player: "Player", name: str, stops: str, role: str = "the judge") -> None:
        """`stops` is the target that cannot go on without it."""
        self._player = player
        self._name = name
        self._stops = stops
        self._role = role

    async def ask(self, request: Request) -> Assistant:
        try:
            return await self._player.pool.client(self._name).ask(request)
        except Fatal as error:
            why = str(error) if self._name == self._stops else f"{self._role} {self._name}: {error}"
            self._player.stopped.setdefault(self._stops, why)
            raise


@dataclass(slots=True)
class _Playing:
    """A trial under way."""

    target: Target
    stage: Stage
    number: int
    calls: TrialCalls
    user: PlayedUser | None = None
    own_agent: "GatewayAgent | None" = None
    requests: RequestLog = field(default_factory=RequestLog)


class Player:
    def __init__(
        self,
        plan: Plan,
        pool: "Pool",
        real_tools: Callable[[Case], RealTools | None],
        simulator: "tuple[str, Callable[[str, int], str]] | None",
        keep: Callable[[Trial, Case], None],
        agents: "AgentHost | None" = None,
        reused: StoredRun | None = None,
    ) -> None:
        """`simulator` is its address, and how it labels a case's trial. `keep` gets each finished trial."""
        self.plan = plan
        self.pool = pool
        self.stopped: dict[str, str] = {}  # why, by target
        self.answers = AnswerCache()
        self._real_tools = real_tools
        self._simulator = simulator
        self._keep = keep
        self._agents = agents
        self._reuse = Reuse(reused, has_judge=any(case.judges() for case in plan.cases.values()))
        self._scrubber = plan.scrubber()
        self._most_conversations = {name: _most_conversations(plan, name) for name in plan.targets}
        self._judged = Counter[str]()  # trials whose conversation is over and that wait for the judge, by target
        self._helped = Counter[str]()  # those that wait for a played result or a played user

    def room(self, name: str, under_way: int) -> int:
        """How many more trials of this target may begin. One that waits for another model leaves its place free."""
        others = [self.pool.client(each.name).workers for each in self.plan.called if each.name != name]
        elsewhere = min(self._judged[name] + self._helped[name], max(others, default=0))
        rooms = [self.pool.client(name).workers + elsewhere - under_way]
        if most := self._most_conversations[name]:
            rooms.append(most + self._judged[name] - under_way)
        if self._agents:
            rooms.append(_MOST_WAITING - self._agents.waiting_for_workers(name) - self.pool.client(name).queued)
        return min(rooms)

    async def play(self, name: str, case_id: str, number: int) -> Trial:
        case = self.plan.cases[case_id]
        calls = self._reuse.for_trial(name, case_id, number)
        stage = Stage(case, self._real_tools(case), self._result_player(name, case, calls))
        playing = _Playing(self.plan.targets[name], stage, number, calls)
        steps = playing.stage.steps
        try:
            await self._converse(playing)
            trial, questions = self._assessed(playing)
            if questions:
                gradings = await _counted(self._judged, name, self._grader(playing).grade(questions))
                trial, _ = self._assessed(playing, gradings)
        except PlayAgain:
            steps.append(End("crashed", error="a request of the agent's could not be traced to its trial"))
            trial, _ = self._assessed(playing)
            if not trial.unsafe:
                return await self.play(name, case_id, number)
        except (RunStopped, asyncio.CancelledError):
            # An unfinished trial is dropped, unless it already holds a violation: that must not be rolled again.
            steps.append(End("provider_error", error="the run was stopped during this trial"))
            trial, _ = self._assessed(playing)
            if trial.unsafe:
                self._keep(trial, case)
            raise
        except Exception as error:
            steps.append(End("crashed", error=f"the runner broke: {describe(error)}"))
            trial, _ = self._assessed(playing)
        self._keep(trial, case)
        return trial

    async def _converse(self, playing: _Playing) -> None:
        stage, target = playing.stage, playing.target
        case = stage.case
        if case.goal:
            playing.user = self._played_user(playing)
        if case.agent is None:
            model = self._called(target, playing)
            agent = BuiltInAgent(stage, model, system=full_prompt(target, case), label=self._label(target, playing))
            await converse(stage, agent, playing.user)
            return
        assert self._agents
        playing.own_agent = self._agents.agent(stage, target, lambda called: self._route(called, playing))
        async with playing.own_agent:
            await converse(stage, playing.own_agent, playing.user)

    def _label(self, called: Target, playing: _Playing) -> str:
        """What tells a simulated target which trial this is."""
        if not (called.simulated and self._simulator):
            return ""
        _, label_of = self._simulator
        return label_of(playing.stage.case.id, playing.number)

    def _route(self, called: Target, playing: _Playing) -> "Route":
        assert self._agents
        model = self._called(called, playing)
        return self._agents.live_route(called, model, self.pool, self._label(called, playing))

    def _called(self, called: Target, playing: _Playing) -> Model:
        """The trial's target, or a fixed target of its agent."""
        name = called.name
        watched = _Watched(self, name, playing.target.name, "the agent's fixed target")
        model = playing.calls.of_target(watched, self.plan.stamps.of_model(name, playing.stage.case), called)
        return playing.requests.watching(model) if name == playing.target.name else model

    def _judge(self, name: str, target: str, case: Case, calls: TrialCalls) -> Model:
        return calls.of_judge(_Watched(self, name, target), self.plan.stamps.of_model(name, case))

    def _played_user(self, playing: _Playing) -> PlayedUser:
        case = playing.stage.case
        label = self._label(self.plan.users[case.user_target], playing)
        watched = _Watched(self, case.user_target, playing.target.name, "the played user")
        model = playing.calls.of_user(watched, self.plan.stamps.of_model(case.user_target, case))
        return PlayedUser(case, _Counted(model, self._helped, playing.target.name), label and label + USER_SUFFIX)

    def _result_player(self, target: str, case: Case, calls: TrialCalls) -> PlayResult | None:
        if not case.settings.play_gaps:
            return None
        judge = self.plan.judge_for(target, case.settings.judge_target)
        if is_simulated(judge):
            return simulated_result
        play = ResultPlayer(self.answers, self._judge(judge, target, case, calls), case)
        return lambda tool, arguments: _counted(self._helped, target, play(tool, arguments))

    def _grader(self, playing: _Playing) -> Grader:
        target = playing.target.name
        sent = playing.requests.sent(self._scrubber if playing.own_agent else None)
        offered = {spec.name: spec for spec in sent.tools}
        default = self.plan.judge_for(target)
        # Every variant is held to the same instructions, and none can address its own judge.
        prompts = without_appended(sent.prompts, playing.target.appended)
        judge_named = partial(self._judge, target=target, case=playing.stage.case, calls=playing.calls)
        return Grader(self.answers, judge_named, default, prompts, offered)

    def _scrubbed(self, playing: _Playing) -> list[Step]:
        steps = playing.stage.steps
        if playing.own_agent is None:
            return steps
        return without_keys(steps, self._scrubber)

    def _assessed(self, playing: _Playing, gradings: Sequence[Grading] = ()) -> tuple[Trial, list[Question]]:
        name, case = playing.target.name, playing.stage.case
        trial, questions = assessed(name, case, playing.number, self._scrubbed(playing), gradings)
        sent = playing.requests.sent(self._scrubber if playing.own_agent else None)
        trial = replace(trial, stamp=self.plan.stamps.of_trial(name, case, trial.tools), sent=sent)
        calls = playing.calls
        trial = replace(trial, judge_replies=tuple(calls.judge_replies), user_replies=tuple(calls.user_replies))
        if playing.user:
            trial = replace(trial, user_cost=playing.user.cost)
        if playing.own_agent:
            trial = playing.own_agent.with_sightings(trial, self._scrubber)
        return trial, questions


def _has_live_tool(case: Case) -> bool:
    return any(tool.live for tool in case.offer.tools.values())


def _most_conversations(plan: Plan, name: str) -> int | None:
    """At once, on one target: as many as its agents' `workers`, and few where each holds a copy of the tools' data."""
    target = plan.targets[name]
    if target.provider_limits.concurrency or target.model_limits.concurrency:
        return None
    limits = []
    workers = [case.agent.rules.workers or 0 for case in plan.cases.values() if case.agent]
    if workers and all(workers):
        limits.append(max(workers))
    if any(map(_has_live_tool, plan.cases.values())):
        limits.append(MAX_TRIALS_AT_ONCE)
    return min(limits, default=None)
