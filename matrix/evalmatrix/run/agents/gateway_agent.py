"""A team's own agent in one trial: a worker gets each user turn, while the gateway answers its model calls."""

import asyncio
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace as replace_in
from typing import Self

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject, leaves
from evalmatrix.base.text import clip, listed
from evalmatrix.errors import PlayAgain
from evalmatrix.gateway.case_inputs import CaseInputs, chat_messages
from evalmatrix.gateway.model_calls import Routes, Stop
from evalmatrix.gateway.observations import Observations
from evalmatrix.gateway.other_trials import PreviousTrial
from evalmatrix.gateway.serving import Gateway
from evalmatrix.gateway.session import Session
from evalmatrix.gateway.tool_calls import RecordingObserver
from evalmatrix.gateway.workers.base import AgentFailed, AwaitsApproval, NoAnswer, TurnInput, Worker
from evalmatrix.providers.scrub import Scrubber
from evalmatrix.run.agents import turn_end
from evalmatrix.run.agents.approvals import Approvals, has_paused
from evalmatrix.run.agents.bypass_guard import BypassGuard
from evalmatrix.run.agents.mixing import MixingCheck, agents_failure
from evalmatrix.run.agents.turn_end import Outcome
from evalmatrix.runtime.stage import Stage
from evalmatrix.store.records import Trial
from evalmatrix.suites.load.tools import stubs_of
from evalmatrix.transcript import Call, End, Request, ToolResult, User

_WIND_DOWN_SECONDS = 3.0  # for a stopped agent to return, so that its worker can be used again
_POLL_SECONDS = 0.05  # seconds, while a model call that may yet prove to be a wait outlasts the time limit


class GatewayAgent:
    """Satisfies `conversation.Agent` while it is entered, and `workers.base.CurrentTrial`."""

    def __init__(
        self,
        gateway: Gateway,
        guard: BypassGuard,
        stage: Stage,
        routes: Routes,
        system: str,
        recording: RecordingObserver | None,
    ) -> None:
        """`system` is the suite's prompt, for a function that takes an `AgentTurn`."""
        assert stage.case.agent
        self._agent = stage.case.agent
        self._gateway = gateway
        self._guard = guard
        self._stage = stage
        self._routes = routes
        self._system = system
        self._recording = recording
        self._name = str(uuid.uuid4())
        self._active: tuple[Worker, Session] | None = None
        self._is_between_turns = False
        self._is_given_up = False
        self._said: list[JsonObject] = []  # the conversation, as a chat window shows it
        self._seconds = 0.0  # that the agent has had, waits for providers included
        self._approvals = Approvals(stage)
        self.observations = Observations()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._active is None:
            return
        worker, session = self._active
        case = self._stage.case
        if error_type or self._is_given_up:
            worker.reusable = False
        elif not session.was_reached:
            answered = any(isinstance(step, End) and not step.error for step in self._stage.steps)
            self._guard.saw_no_request(case, answered=answered)
        self._guard.release(case, self)
        self._release()
        if self._is_given_up and not error_type:  # it had been stopped already, or had had its last turn
            raise PlayAgain
        if not error_type:
            turn_end.require_model_call(self._stage, self.observations, worker)

    async def _acquire_worker(self) -> tuple[Worker, Session]:
        """Gets this trial a worker. The wait is not timed. Raises `AgentFailed` or `RunStopped`."""
        if self._active:
            return self._active
        case = self._stage.case
        target = self._routes.main.target
        worker = await self._gateway.workers.take(self._agent.with_env(target.env), stubs_of(case), target.name)
        await worker.begin_trial()
        http = self._agent.rules.http
        sent = list(leaves(http.body)) if http else []
        case_inputs = CaseInputs(gives_history="$messages" in sent, gives_attachments="$attachments" in sent)
        previous_trial = PreviousTrial(worker.last_trial, case, can_restart=not self._agent.rules.gateway_port)
        session = Session(self._stage, self._routes, case_inputs, previous_trial, self._recording, self._on_request)
        self._gateway.connect(worker, session)
        if worker.stubs:
            worker.stubs.handler = session.call_stub
        self.observations = session.observations
        self._mixing = MixingCheck(self._stage, worker, session.observations.said)
        self._active = worker, session
        self._is_between_turns = False
        worker.trial = self
        await self._guard.admit(case, self)
        return self._active

    @property
    def leaves_cpu_idle(self) -> bool:
        return self._is_between_turns or self._waits_for_model()

    def _waits_for_model(self) -> bool:
        if self._active is None:
            return False
        _, session = self._active
        return session.waits_for_model or bool(self._stage.toolbox.playing)

    def play_again(self) -> None:
        assert self._active
        _, session = self._active
        self._is_given_up = True
        session.halt(PlayAgain())

    def _on_request(self, request: Request | None) -> None:
        """Stops the run at a model request if a stub is not in place, since the real function could run."""
        assert self._active
        worker, session = self._active
        if worker.stubs and worker.stubs.missing:
            why = f"the stub {listed(worker.stubs.missing.values())} was not in place at the agent's first model call"
            why += "; name a module that its Python process imports as it starts"
            session.halt(Stop("crashed", why))
            self._guard.stop(why)
        self._guard.saw_request(self._stage.case, self)
        if request and self._mixing.in_request(request):
            self._gateway.workers.isolate(worker)

    def _on_late_stub(self, call: Call) -> ToolResult:
        """Stops the run for a stub's call after its trial, which was judged without this write."""
        why = f"the agent called the stub of {clip(call.name)} after a trial of {self._stage.case.id} had ended"
        self._guard.stop(f"{why}, so no check saw it; let the agent finish its writes before it answers")
        return ToolResult({"error": "no_trial", "message": f"evalmatrix: {why}"}, "failed", "error")

    def _release(self) -> None:
        assert self._active
        worker, session = self._active
        self._active = None
        session.end()
        self._gateway.disconnect(worker)
        if worker.stubs:
            worker.stubs.handler = self._on_late_stub
        worker.last_trial = session.observations.said
        worker.said_in_forks.add(worker.last_trial)
        if session.has_extra_requests:
            worker.reusable = False
        self._gateway.workers.give_back(worker, has_stale_state=session.has_stale_state)

    async def answer(self, user: User) -> End:
        try:
            worker, session = await self._acquire_worker()
        except AgentFailed as failure:
            return self._stage.end("crashed", str(failure))
        self._is_between_turns = False
        session.open_turn(user)
        worker.said_in_forks.add(self.observations.said)
        outcome = await self._play_turn(user, worker, session)
        await session.close_turn()
        if self._mixing.in_outcome(session, outcome):
            again = PlayAgain(agents_failure(session, outcome))
            self._gateway.workers.isolate(worker)
            raise again
        if worker.stubs and worker.stubs.refusal:
            session.halt(Stop("crashed", worker.stubs.refusal))
            self._guard.stop(worker.stubs.refusal)
        self._is_between_turns = True
        if self._may_be_cached(worker, session, outcome):
            session.has_stale_state = True
        if session.has_stale_state and not self._agent.rules.gateway_port:
            self._release()  # nothing has happened yet, and from now on each trial gets a new process
            return await self.answer(user)
        end = turn_end.close_turn(self._stage, session, worker, outcome)
        self._said += [*chat_messages([*user.history, user]), {"role": "assistant", "content": end.answer}]
        return end

    async def _play_turn(self, user: User, worker: Worker, session: Session) -> Outcome:
        """Runs one turn. If the agent pauses on calls that are already approved, it is resumed at once."""
        turn_input = replace_in(self._turn_input(user, worker, session), approved=self._approvals.with_turn())
        while True:
            outcome = await self._outcome(worker, session, turn_input)
            may_go_on = outcome.paused and worker.takes_approvals and not session.stop.done()
            may_have_run = bool(outcome.value) and not outcome.says_it_paused
            approved = self._approvals.after_pause(may_have_run=may_have_run) if may_go_on else []
            if not approved:
                return outcome
            turn_input = replace_in(turn_input, text="", attachments=(), approved=approved)

    def _may_be_cached(self, worker: Worker, session: Session, outcome: Outcome) -> bool:
        """Whether a process that has run other trials answered a whole one with no model call."""
        if worker.last_trial is None or outcome.failure or self._agent.rules.gateway_port:
            return False
        is_untouched = not session.was_reached and not self._stage.turn_steps() and not session.stop.done()
        return is_untouched and self._stage.case.most_user_turns == 1

    def _turn_input(self, user: User, worker: Worker, session: Session) -> TurnInput:
        messages = [*self._said, *chat_messages([*user.history, user])]
        if not self._agent.takes_turn:
            return TurnInput(user.text, self._name, messages, user.attachments)
        return TurnInput(user.text, self._name, messages, (), self._turn_fields(worker), session.call_tool)

    def _turn_fields(self, worker: Worker) -> JsonObject:
        target, case = self._routes.main.target, self._stage.case
        asked = [step.text for step in self._stage.steps if isinstance(step, User)]
        answered = [step.answer for step in self._stage.steps if isinstance(step, End)]
        return {
            "target": {
                "name": target.name,
                "protocol": target.protocol,
                "model": target.model,
                "base_url": target.address_at(worker.gateway),
                "api_key": worker.key,
                "headers": {},
                "params": target.params,
            },
            "system": self._system,
            "history": list(zip(asked, answered, strict=False)),
            "max_turns": case.settings.max_turns,
            "tools": [tool.spec for tool in case.offer.tools.values() if tool.defined],
        }

    async def _outcome(self, worker: Worker, session: Session, turn_input: TurnInput) -> Outcome:
        answering = asyncio.create_task(worker.answer(turn_input))
        try:
            await self._wait(answering, session)
            if not answering.done() and not session.timed_out:
                await asyncio.wait([answering], timeout=_WIND_DOWN_SECONDS)
        finally:
            if not answering.done():
                answering.cancel()
                worker.reusable = False
                await asyncio.wait([answering])
        if answering.cancelled():
            return Outcome()
        try:
            value = answering.result()
            return Outcome(value, paused=has_paused(self._stage, value))
        except AwaitsApproval as pause:
            return Outcome(pause.answer, paused=True, says_it_paused=True)
        except AgentFailed as failure:
            if isinstance(failure, NoAnswer) and has_paused(self._stage, None):
                return Outcome(paused=True)
            return Outcome(failure=str(failure))

    async def _wait(self, answering: asyncio.Task[Json], session: Session) -> None:
        """Waits until the agent answers, or the trial is stopped or times out."""
        limit = self._stage.case.settings.timeouts.trial
        either: Sequence[asyncio.Future[Json]] = (answering, session.stop)
        while not answering.done() and not session.stop.done():
            left = limit - (self._seconds - session.seconds_waited - self._stage.toolbox.seconds_playing)
            if left <= 0 and not self._waits_for_model():
                why = f"the agent did not finish within timeouts.trial, {limit:g} s"
                session.time_out(Stop("timeout", why, by_agent=True))
                return
            started = time.perf_counter()
            await asyncio.wait(either, timeout=max(left, _POLL_SECONDS), return_when=asyncio.FIRST_COMPLETED)
            self._seconds += time.perf_counter() - started

    @property
    def prompt(self) -> str:
        """The system prompts that the model was sent, for a judge."""
        return "\n\n".join(filter(None, self.observations.prompts))

    def with_observations(self, trial: Trial, scrubber: Scrubber) -> Trial:
        seen = self.observations
        notes = tuple(map(scrubber.value, seen.notes))
        return replace(trial, seen_prompt=seen.prompt_fingerprints(), seen_tools=seen.tool_fingerprints(), notes=notes)
