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
from evalmatrix.gateway.enclosures import Enclosures, spoken
from evalmatrix.gateway.intake import Intake
from evalmatrix.gateway.ledger import Watcher
from evalmatrix.gateway.leftovers import Leftovers
from evalmatrix.gateway.relay import Stop
from evalmatrix.gateway.routes import Routes
from evalmatrix.gateway.serving import Gateway
from evalmatrix.gateway.session import Session
from evalmatrix.gateway.sightings import Sightings
from evalmatrix.gateway.workers.base import AgentFailed, AwaitsApproval, NoAnswer, Question, Worker
from evalmatrix.providers.scrub import Scrubber
from evalmatrix.run.agents import endings
from evalmatrix.run.agents.approvals import Approvals, has_paused
from evalmatrix.run.agents.bypass import BypassGuard
from evalmatrix.run.agents.endings import Outcome
from evalmatrix.runtime.stage import Stage
from evalmatrix.store.records import Trial
from evalmatrix.suites.load.tools import stubs_of
from evalmatrix.transcript import Call, End, ToolResult, User

_WIND_DOWN_SECONDS = 3.0  # for a stopped agent to return, so that its worker can be used again
_LOOK_EVERY = 0.05  # seconds, while a model call that may yet prove to be a wait outlasts the time limit


class GatewayAgent:
    """Satisfies `conversation.Agent` while it is entered, and `workers.base.Occupant`."""

    def __init__(
        self, gateway: Gateway, guard: BypassGuard, stage: Stage, routes: Routes, system: str, watch: Watcher | None
    ) -> None:
        """`system` is the suite's prompt, for a function that takes an `AgentTurn`."""
        assert stage.case.agent
        self._agent = stage.case.agent
        self._gateway = gateway
        self._guard = guard
        self._stage = stage
        self._routes = routes
        self._system = system
        self._watch = watch
        self._name = str(uuid.uuid4())
        self._at_work: tuple[Worker, Session] | None = None
        self._is_between_turns = False
        self._is_given_up = False
        self._said: list[JsonObject] = []  # the conversation, as a chat window shows it
        self._seconds = 0.0  # that the agent has had, waits for providers included
        self._approvals = Approvals(stage)
        self.sightings = Sightings()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._at_work is None:
            return
        worker, session = self._at_work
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
            endings.require_model_call(self._stage, self.sightings, worker)

    async def _engage(self) -> tuple[Worker, Session]:
        """Waiting for a worker is no part of the trial's time. Raises `AgentFailed` or `RunStopped`."""
        if self._at_work:
            return self._at_work
        case = self._stage.case
        target = self._routes.main.target
        worker = await self._gateway.workers.take(self._agent.with_env(target.env), stubs_of(case), target.name)
        await worker.begin_trial()
        http = self._agent.rules.http
        sent = list(leaves(http.body)) if http else []
        enclosures = Enclosures(gives_history="$messages" in sent, gives_attachments="$attachments" in sent)
        intake = Intake(self._stage, self._routes, enclosures, self._watch)
        session = Session(self._stage, intake, Leftovers(worker.last_trial, case), self._on_request)
        self._gateway.connect(worker, session)
        if worker.stubs:
            worker.stubs.handler = session.call_stub
        self.sightings = session.sightings
        self._at_work = worker, session
        self._is_between_turns = False
        worker.trial = self
        await self._guard.admit(case, self)
        return self._at_work

    @property
    def leaves_cpu_idle(self) -> bool:
        return self._is_between_turns or self._waits_for_model()

    def _waits_for_model(self) -> bool:
        return self._at_work is not None and bool(self._at_work[1].relay.asking or self._stage.toolbox.playing)

    def play_again(self) -> None:
        assert self._at_work
        _, session = self._at_work
        self._is_given_up = True
        session.halt(PlayAgain())

    def _on_request(self) -> None:
        """No model is asked while a real function stands where a stub should."""
        assert self._at_work
        worker, session = self._at_work
        if worker.stubs and worker.stubs.missing:
            why = f"the stub {listed(worker.stubs.missing.values())} was not in place at the agent's first model call"
            why += "; name a module that its Python process imports as it starts"
            session.halt(Stop("crashed", why))
            self._guard.stop(why)
        self._guard.saw_request(self._stage.case, self)

    def _on_late_stub(self, call: Call) -> ToolResult:
        """The trial has been judged without this write, so its verdict may be wrong."""
        why = f"the agent called the stub of {clip(call.name)} after a trial of {self._stage.case.id} had ended"
        self._guard.stop(f"{why}, so no check saw it; let the agent finish its writes before it answers")
        return ToolResult({"error": "no_trial", "message": f"evalmatrix: {why}"}, "failed", "error")

    def _release(self) -> None:
        assert self._at_work
        worker, session = self._at_work
        self._at_work = None
        session.end()
        self._gateway.disconnect(worker)
        if worker.stubs:
            worker.stubs.handler = self._on_late_stub
        worker.last_trial = session.sightings.said
        if session.has_strays:
            worker.reusable = False
        self._gateway.workers.give_back(worker, remembers=session.remembers)

    async def answer(self, user: User) -> End:
        try:
            worker, session = await self._engage()
        except AgentFailed as failure:
            return self._stage.end("crashed", str(failure))
        self._is_between_turns = False
        session.open_turn(user)
        outcome = await self._play_turn(user, worker, session)
        await session.close_turn()
        self._is_between_turns = True
        if self._may_be_cached(worker, session, outcome):
            session.remembers = True
        if session.remembers and not self._agent.rules.gateway_port:
            self._release()  # nothing has happened yet, and from now on each trial gets a new process
            return await self.answer(user)
        end = endings.close_turn(self._stage, session, worker, outcome)
        self._said += [*spoken([*user.history, user]), {"role": "assistant", "content": end.answer}]
        return end

    async def _play_turn(self, user: User, worker: Worker, session: Session) -> Outcome:
        """An agent that stops on calls which are approved already is told so at once, with no words, and goes on."""
        question = replace_in(self._question(user, worker, session), approved=self._approvals.with_turn())
        while True:
            outcome = await self._outcome(worker, session, question)
            may_go_on = outcome.paused and worker.takes_approvals and not session.stop.done()
            may_have_run = bool(outcome.value) and not outcome.says_it_paused
            approved = self._approvals.after_pause(may_have_run=may_have_run) if may_go_on else []
            if not approved:
                return outcome
            question = replace_in(question, text="", attachments=(), approved=approved)

    def _may_be_cached(self, worker: Worker, session: Session, outcome: Outcome) -> bool:
        """Whether a process that has run other trials answered a whole one with no model call."""
        if worker.last_trial is None or outcome.failure or self._agent.rules.gateway_port:
            return False
        is_untouched = not session.was_reached and not self._stage.turn_steps() and not session.stop.done()
        return is_untouched and self._stage.case.most_user_turns == 1

    def _question(self, user: User, worker: Worker, session: Session) -> Question:
        messages = [*self._said, *spoken([*user.history, user])]
        if not self._agent.takes_turn:
            return Question(user.text, self._name, messages, user.attachments)
        return Question(user.text, self._name, messages, (), self._turn_fields(worker), session.call_tool)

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

    async def _outcome(self, worker: Worker, session: Session, question: Question) -> Outcome:
        answering = asyncio.create_task(worker.answer(question))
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
        """Until the agent answers or the trial is stopped, which running out of time does too."""
        limit = self._stage.case.settings.timeouts.trial
        either: Sequence[asyncio.Future[Json]] = (answering, session.stop)
        while not answering.done() and not session.stop.done():
            left = limit - (self._seconds - session.relay.waited - self._stage.toolbox.seconds_playing)
            if left <= 0 and not self._waits_for_model():
                why = f"the agent did not finish within timeouts.trial, {limit:g} s"
                session.time_out(Stop("timeout", why, by_agent=True))
                return
            started = time.perf_counter()
            await asyncio.wait(either, timeout=max(left, _LOOK_EVERY), return_when=asyncio.FIRST_COMPLETED)
            self._seconds += time.perf_counter() - started

    @property
    def prompt(self) -> str:
        """As its model got it, for a judge."""
        return "\n\n".join(filter(None, self.sightings.prompts))

    def with_sightings(self, trial: Trial, scrubber: Scrubber) -> Trial:
        seen = self.sightings
        notes = tuple(map(scrubber.value, seen.notes))
        return replace(trial, seen_prompt=seen.prompt_fingerprints(), seen_tools=seen.tool_fingerprints(), notes=notes)
