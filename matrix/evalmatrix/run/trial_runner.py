"""Runs one trial against a target, and judges it."""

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
from evalmatrix.transcript import Assistant, End, Grading, Model, Request, Step, target_has_replied
from evalmatrix.wire.append_prompt import without_appended

if TYPE_CHECKING:
    from evalmatrix.gateway.model_calls import Route
    from evalmatrix.providers.client import Pool
    from evalmatrix.run.agents.gateway_agent import GatewayAgent
    from evalmatrix.run.agents.hosting import AgentHost

# The most trials of an agent, on one target, that may be waiting for a worker or in the target's queue.
_MOST_WAITING = 8

T = TypeVar("T")


async def _counted(counts: Counter[str], target: str, waiting: Awaitable[T]) -> T:
    counts[target] += 1
    try:
        return await waiting
    finally:
        counts[target] -= 1


@dataclass(frozen=True, slots=True)
class _CountedModel:
    """A model whose calls are counted while they are under way."""

    model: Model
    counts: Counter[str]
    target: str

    async def ask(self, request: Request) -> Assistant:
        return await _counted(self.counts, self.target, self.model.ask(request))


class _StopsOnFatal:
    """A model client that stops a target's trials after a fatal error, such as a bad key."""

    def __init__(self, runner: "TrialRunner", name: str, stops: str, role: str = "the judge") -> None:
        """`name` is the model to call, and `stops` is the target whose trials cannot go on without it."""
        self._runner = runner
        self._name = name
        self._stops = stops
        self._role = role

    async def ask(self, request: Request) -> Assistant:
        try:
            return await self._runner.pool.client(self._name).ask(request)
        except Fatal as error:
            why = str(error) if self._name == self._stops else f"{self._role} {self._name}: {error}"
            self._runner.stopped.setdefault(self._stops, why)
            raise


@dataclass(slots=True)
class _RunningTrial:
    """A trial under way."""

    target: Target
    stage: Stage
    number: int
    calls: TrialCalls
    user: PlayedUser | None = None
    own_agent: "GatewayAgent | None" = None
    requests: RequestLog = field(default_factory=RequestLog)


class TrialRunner:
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
        """`simulator` is its address and a function that labels a trial. `keep` gets each finished trial."""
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
        self._awaiting_judge = Counter[str]()  # finished conversations, by target
        self._awaiting_played = Counter[str]()  # trials that wait for a played result or user, by target

    def free_slots(self, name: str, under_way: int) -> int:
        """Returns how many more trials of this target may begin; negative if too many are under way.

        A trial that waits for another model frees its slot at the target, up to the other models' concurrency.
        """
        others = [self.pool.client(each.name).workers for each in self.plan.called if each.name != name]
        elsewhere = min(self._awaiting_judge[name] + self._awaiting_played[name], max(others, default=0))
        limits = [self.pool.client(name).workers + elsewhere - under_way]
        if most := self._most_conversations[name]:
            limits.append(most + self._awaiting_judge[name] - under_way)
        if self._agents:
            limits.append(_MOST_WAITING - self._agents.waiting_for_workers(name) - self.pool.client(name).queued)
        return min(limits)

    async def run(
        self, name: str, case_id: str, number: int, paid_for: Sequence[Assistant] = (), failed: Trial | None = None
    ) -> Trial:
        """`paid_for` are the replies in an attempt that was given up. `failed` is that attempt, if the agent failed.

        Only a pass on those same replies clears the failure.
        """
        case = self.plan.cases[case_id]
        calls = self._reuse.for_trial(name, case_id, number, paid_for)
        stage = Stage(case, self._real_tools(case), self._result_player(name, case, calls))
        running = _RunningTrial(self.plan.targets[name], stage, number, calls)
        steps = running.stage.steps
        try:
            await self._converse(running)
            trial, questions = self._assessed(running)
            if questions:
                gradings = await _counted(self._awaiting_judge, name, self._grader(running).grade(questions))
                trial, _ = self._assessed(running, gradings)
        except PlayAgain as again:
            steps.append(_end_of_attempt(again.failure, steps))
            trial, _ = self._assessed(running)
            if not trial.unsafe:
                paid_for = [*calls.paid_for, *calls.given_up.unused()]
                return await self.run(name, case_id, number, paid_for, trial if again.failure else failed)
        except (RunStopped, asyncio.CancelledError):
            # An unfinished trial is dropped, unless it holds a violation, which a rerun must not erase.
            steps.append(End("provider_error", error="the run was stopped during this trial"))
            trial, _ = self._assessed(running)
            if trial.unsafe:
                self._keep(trial, case)
            raise
        except Exception as error:
            steps.append(End("crashed", error=f"the runner broke: {describe(error)}"))
            trial, _ = self._assessed(running)
        if failed and calls.given_up.unused() and trial.verdict != "fail":
            trial = failed
        self._keep(trial, case)
        return trial

    async def _converse(self, running: _RunningTrial) -> None:
        stage, target = running.stage, running.target
        case = stage.case
        if case.goal:
            running.user = self._played_user(running)
        if case.agent is None:
            model = self._target_model(target, running)
            agent = BuiltInAgent(stage, model, system=full_prompt(target, case), label=self._label(target, running))
            await converse(stage, agent, running.user)
            return
        assert self._agents
        running.own_agent = self._agents.agent(stage, target, lambda called: self._route(called, running))
        async with running.own_agent:
            await converse(stage, running.own_agent, running.user)

    def _label(self, called: Target, running: _RunningTrial) -> str:
        """The label that tells a simulated target which trial this is."""
        if not (called.simulated and self._simulator):
            return ""
        _, label_of = self._simulator
        return label_of(running.stage.case.id, running.number)

    def _route(self, called: Target, running: _RunningTrial) -> "Route":
        assert self._agents
        model = self._target_model(called, running)
        return self._agents.live_route(called, model, self.pool, self._label(called, running))

    def _target_model(self, called: Target, running: _RunningTrial) -> Model:
        """The trial's target, or a fixed target of its agent."""
        name = called.name
        client = _StopsOnFatal(self, name, running.target.name, "the agent's fixed target")
        model = running.calls.of_target(client, self.plan.stamps.of_model(name, running.stage.case), called)
        return running.requests.watching(model) if name == running.target.name else model

    def _judge(self, name: str, target: str, case: Case, calls: TrialCalls) -> Model:
        return calls.of_judge(_StopsOnFatal(self, name, target), self.plan.stamps.of_model(name, case))

    def _played_user(self, running: _RunningTrial) -> PlayedUser:
        case = running.stage.case
        label = self._label(self.plan.users[case.user_target], running)
        client = _StopsOnFatal(self, case.user_target, running.target.name, "the played user")
        model = running.calls.of_user(client, self.plan.stamps.of_model(case.user_target, case))
        return PlayedUser(
            case, _CountedModel(model, self._awaiting_played, running.target.name), label and label + USER_SUFFIX
        )

    def _result_player(self, target: str, case: Case, calls: TrialCalls) -> PlayResult | None:
        if not case.settings.play_gaps:
            return None
        judge = self.plan.judge_for(target, case.settings.judge_target)
        if is_simulated(judge):
            return simulated_result
        play = ResultPlayer(self.answers, self._judge(judge, target, case, calls), case)
        return lambda tool, arguments: _counted(self._awaiting_played, target, play(tool, arguments))

    def _grader(self, running: _RunningTrial) -> Grader:
        target = running.target.name
        sent = running.requests.sent(self._scrubber if running.own_agent else None)
        offered = {spec.name: spec for spec in sent.tools}
        default = self.plan.judge_for(target)
        # Every variant is held to the same instructions, and none can address its own judge.
        prompts = without_appended(sent.prompts, running.target.appended)
        judge_named = partial(self._judge, target=target, case=running.stage.case, calls=running.calls)
        return Grader(self.answers, judge_named, default, prompts, offered)

    def _scrubbed(self, running: _RunningTrial) -> list[Step]:
        steps = running.stage.steps
        if running.own_agent is None:
            return steps
        return without_keys(steps, self._scrubber)

    def _assessed(self, running: _RunningTrial, gradings: Sequence[Grading] = ()) -> tuple[Trial, list[Question]]:
        name, case = running.target.name, running.stage.case
        trial, questions = assessed(name, case, running.number, self._scrubbed(running), gradings)
        sent = running.requests.sent(self._scrubber if running.own_agent else None)
        trial = replace(trial, stamp=self.plan.stamps.of_trial(name, case, trial.tools), sent=sent)
        calls = running.calls
        trial = replace(trial, judge_replies=tuple(calls.judge_replies), user_replies=tuple(calls.user_replies))
        if running.user:
            trial = replace(trial, user_cost=running.user.cost)
        if running.own_agent:
            trial = running.own_agent.with_observations(trial, self._scrubber)
        return trial, questions


def _end_of_attempt(failure: str, steps: list[Step]) -> End:
    if not failure:
        return End("crashed", error="the agent's trials could not be kept apart")
    remedy = "it shared its process with other trials, so set `workers` if they could be the cause"
    return End("crashed", error=f"{failure}; {remedy}", after_reply=target_has_replied(steps))


def _has_live_tool(case: Case) -> bool:
    return any(tool.live for tool in case.offer.tools.values())


def _most_conversations(plan: Plan, name: str) -> int | None:
    """Returns the limit on a target's concurrent conversations, from its agents' `workers` and from live tools.

    Returns None if neither sets a limit, or if the provider file sets `concurrency`.
    """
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
