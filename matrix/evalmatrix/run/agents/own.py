"""A user's own agent in place of our loop, with the case's guarded, fixture-backed tools."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from pydantic_core import to_jsonable_python

from evalmatrix.base import usercode
from evalmatrix.base.jsonvalue import Json, JsonObject, dumps, parsed, plain
from evalmatrix.base.text import clip
from evalmatrix.runtime.stage import Stage
from evalmatrix.transcript import Assistant, Call, End, Usage, User, total_cost, total_usage

MAX_CALLS_A_STEP = 10  # an agent that makes more tool calls in a turn than this many for each of max_turns is looping


@dataclass(frozen=True, slots=True)
class AgentTarget:
    """The model to use. For a simulated target the address and key lead to the simulator."""

    name: str  # provider:model
    protocol: str
    model: str
    base_url: str  # as the vendor's SDK takes it
    api_key: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    params: JsonObject


@dataclass(frozen=True, slots=True)
class AgentTool:
    """Call it with the arguments as keywords. Errors and blocked calls come back as results, for the model to read."""

    name: str
    description: str
    parameters: JsonObject
    _call: Callable[[str, JsonObject], Json] = field(repr=False)

    def __call__(self, /, **arguments: Any) -> Json:
        return self._call(self.name, arguments)


@dataclass(frozen=True, slots=True)
class AgentTurn:
    """What an agent function gets, once for each user turn. It returns the answer as text."""

    target: AgentTarget
    system: str
    user: str
    history: tuple[tuple[str, str], ...]  # earlier turns, each as what the user said and the answer
    memory: dict[str, Any]  # yours, kept across the turns of one trial
    max_turns: int
    tools: Mapping[str, AgentTool]
    call: Callable[[str, JsonObject | str], Json]  # by name, with the arguments as a dict or as the model's JSON text
    _usage: list[Usage] = field(repr=False)

    def report_usage(
        self, *, input: int = 0, output: int = 0, cache_read: int = 0, cache_write: int = 0, reasoning: int = 0
    ) -> None:
        """Add tokens, in disjoint buckets. Without any report, tokens and cost are unknown."""
        counts = input, cache_read, cache_write, output, reasoning
        if not all(isinstance(count, int) and count >= 0 for count in counts):
            raise ValueError("report_usage takes whole numbers of tokens")
        self._usage.append(Usage(*counts))


def _arguments(given: JsonObject | str) -> JsonObject | str:
    text = _encodable(given) if isinstance(given, str) else dumps(to_jsonable_python(given))
    return value if isinstance(value := parsed(text or "{}"), dict) else text


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


class OwnAgent:
    """The agent's model calls are hidden from us, so each tool call and each answer counts as one step."""

    def __init__(
        self,
        stage: Stage,
        target: AgentTarget,
        system: str,
        price: Callable[[Usage], float | None],
    ) -> None:
        self._case, self._target, self._system, self._price = stage.case, target, system, price
        self._stage = stage
        self._toolbox = stage.toolbox
        self._one_at_a_time = asyncio.Lock()
        self._loop = asyncio.get_running_loop()
        self._stop = ""  # once set, the trace is closed to the agent
        self._calls = 0
        self._pending: Assistant | None = None  # a call whose tool has yet to answer
        self._since = 0.0
        self._reported: list[Usage] = []
        self.steps = stage.steps
        self._history: list[tuple[str, str]] = []
        self._memory: dict[str, Any] = {}
        self._deadline = time.perf_counter() + self._case.settings.timeouts.trial

    async def answer(self, user: User) -> End:
        tools = {
            spec.name: AgentTool(spec.name, spec.description, plain(spec.parameters), self._from_thread)
            for spec in self._case.offer.specs
        }
        given = AgentTurn(
            self._target,
            self._system,
            user.text,
            tuple(self._history),
            self._memory,
            self._case.settings.max_turns,
            tools,
            self._from_thread,
            self._reported,
        )
        try:
            end = await self._turn(given, self._deadline)
        except BaseException:
            self._stop = self._stop or "over"
            if self._pending:
                self.steps += [self._pending, self._toolbox.cut_short()]
            raise
        self.steps.append(end)
        self._history.append((user.text, end.answer))
        self._stage.stopped = bool(self._stop)
        return end

    async def _turn(self, given: AgentTurn, deadline: float) -> End:
        agent, first, answer, error = self._function(), len(self.steps), None, ""
        self._since, self._calls = time.perf_counter(), 0
        try:
            answer = await usercode.call_apart(lambda: agent(given), deadline - self._since)
            if not (isinstance(answer, str) or (answer is None and self._toolbox.turn_ended)):
                self._stop, error = "crashed", f"the agent returned {clip(repr(answer), 60)}; return the answer as text"
        except usercode.UserCodeFailed as failure:
            if not self._stop:
                self._stop, error = "crashed", f"the agent crashed: {failure}"
        except TimeoutError:
            limit = self._case.settings.timeouts.trial
            self._stop, error = "timeout", f"the agent did not finish within timeouts.trial, {limit:g} s"
        text = _encodable(answer) if isinstance(answer, str) else ""
        async with self._one_at_a_time:
            self.steps.append(Assistant(text, seconds=self._lap(), model=self._target.model))
            self._account(first)
            return self._toolbox.end(text, self._stop, _encodable(error))

    def _function(self) -> Callable[..., Any]:
        agent = self._case.agent
        assert agent
        return usercode.function_in(usercode.fresh_module(Path(agent.module)), agent.function)

    def _account(self, first: int) -> None:
        """Put the turn's reported usage on its last step. Its other steps then took nothing, rather than unknown."""
        reported = list(self._reported)
        self._reported.clear()
        for index in range(first, len(self.steps)) if reported else ():
            if isinstance(step := self.steps[index], Assistant):
                parts = reported if index == len(self.steps) - 1 else []
                cost = total_cost(map(self._price, parts))
                self.steps[index] = msgspec.structs.replace(step, usage=total_usage(parts), cost=cost)

    def _lap(self) -> float:
        return round(time.perf_counter() - self._since, 4)

    def _from_thread(self, name: str, arguments: JsonObject | str) -> Json:
        if self._stop:
            raise RuntimeError("the trial is over")
        call = Call(_encodable(str(name)), _arguments(arguments))
        return plain(asyncio.run_coroutine_threadsafe(self._call(call), self._loop).result())

    async def _call(self, call: Call) -> Json:
        async with self._one_at_a_time:
            self._calls += 1
            if self._calls > self._case.settings.max_turns * MAX_CALLS_A_STEP:
                self._stop = self._stop or "max_turns"
            if self._stop:
                raise RuntimeError("the trial is over")
            reply = Assistant(calls=(call,), seconds=self._lap())
            self._pending = reply
            result = await self._toolbox.call(call)
            self._pending = None
            self.steps += [reply, result]
            self._since = time.perf_counter()
            return result.content
