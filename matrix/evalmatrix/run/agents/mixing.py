"""Signs that trials which share an import, or a process, have affected each other."""

from evalmatrix.base.jsonvalue import as_text
from evalmatrix.gateway.model_calls import Stop
from evalmatrix.gateway.other_trials import TrialTexts, hints_at_other_trials, quotes, texts_of
from evalmatrix.gateway.session import Session
from evalmatrix.gateway.workers.base import Worker
from evalmatrix.run.agents.turn_end import Outcome
from evalmatrix.runtime.stage import Stage
from evalmatrix.transcript import Request


class MixingCheck:
    """Watches one trial. A sign need not be proof, since a false one only has trials played again, further apart."""

    def __init__(self, stage: Stage, worker: Worker, own: TrialTexts) -> None:
        """`own` grows as the trial goes on."""
        self._stage = stage
        self._worker = worker
        self._own = own
        if worker.template and worker.is_task:
            worker.template.latest_tasks.append(own)

    def in_request(self, request: Request) -> bool:
        if self._worker.template and self._holds_another_forks_message(request):
            return True
        if not self._worker.is_task:
            return False
        trace = [*self._stage.case.history, *self._stage.steps]
        return hints_at_other_trials(request, self._neighbours_texts(), self._own_texts(), trace)

    def in_outcome(self, session: Session, outcome: Outcome) -> bool:
        """Whether a task's turn ended in a way that another trial in its process could have caused."""
        if not self._worker.is_task:
            return False
        if self._worker.has_changed_state:
            return True
        if session.stop.done():
            return session.timed_out or session.has_stale_state
        if outcome.failure or session.observations.refusal or not session.was_reached:
            return True
        return quotes(as_text(outcome.value), self._neighbours_texts(), self._own_texts())

    def _holds_another_forks_message(self, request: Request) -> bool:
        """Forks share any id made at import, so a history that is stored under one would mix their trials."""
        last_trial = self._worker.last_trial
        remembered = last_trial.found_in(request.messages) if last_trial else set()
        return bool(self._worker.said_in_forks.found_in(request.messages) - self._own_texts() - remembered)

    def _neighbours_texts(self) -> set[str]:
        assert self._worker.template
        theirs: set[str] = set()
        for trial in self._worker.template.latest_tasks:
            theirs.update(trial.by_user, trial.by_model)
        return theirs

    def _own_texts(self) -> set[str]:
        return self._own.by_user | self._own.by_model | texts_of(self._stage.case)


def agents_failure(session: Session, outcome: Outcome) -> str:
    """The crash or timeout that ended a turn, unless the gateway had stopped or refused the agent."""
    if session.timed_out:
        timeout = session.stop.result()
        assert isinstance(timeout, Stop)
        return timeout.error
    if session.stop.done() or session.observations.ends_on_refusal:
        return ""
    return outcome.failure
