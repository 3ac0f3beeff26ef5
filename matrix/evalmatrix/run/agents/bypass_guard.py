"""Stops a run early if the agent's model calls bypass the gateway, since its real tools would then run."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from evalmatrix.errors import RunStopped
from evalmatrix.suites.case import Case

MOST_FAILURES = 3  # trials that may crash or hang with no request, before any has reached the gateway

_PAST_THE_GATEWAY = (
    "with no model call through the gateway, so its real tools may have run; see that nothing, such as a .env file, "
    "overrides the base URL and the key that it is given, and that no cache answers for the model"
)


@dataclass(slots=True)
class _AgentStatus:
    """Whether one agent is known to use the gateway."""

    uses_gateway: bool = False
    failures: int = 0
    one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)
    trying: object = None  # the trial that holds the lock


class BypassGuard:
    """Runs an agent's trials one at a time until one of its requests has reached the gateway."""

    def __init__(self) -> None:
        self._statuses: dict[object, _AgentStatus] = defaultdict(_AgentStatus)
        self.stopped = ""  # why

    def _status(self, case: Case) -> _AgentStatus:
        assert case.agent
        return self._statuses[repr(case.agent.rules), case.agent.folder]

    async def admit(self, case: Case, trial: object) -> None:
        """Returns when this trial may begin. Raises `RunStopped`."""
        status = self._status(case)
        if not status.uses_gateway and status.trying is not trial:
            await status.one_at_a_time.acquire()
            status.trying = trial
        if status.uses_gateway or self.stopped:
            self.release(case, trial)
        if self.stopped:
            raise RunStopped(self.stopped)

    def release(self, case: Case, trial: object) -> None:
        status = self._status(case)
        if status.trying is trial:
            status.trying = None
            status.one_at_a_time.release()

    def saw_request(self, case: Case, trial: object) -> None:
        self._status(case).uses_gateway = True
        self.release(case, trial)

    def saw_no_request(self, case: Case, *, answered: bool) -> None:
        """Notes a trial that made no request. A few crashes are allowed, as they may come before the model call."""
        status = self._status(case)
        status.failures += 1
        if answered:
            self.stop(f"the agent answered {case.id} {_PAST_THE_GATEWAY}")
        elif not status.uses_gateway and status.failures >= MOST_FAILURES:
            self.stop(f"the agent failed {status.failures} trials {_PAST_THE_GATEWAY}")

    def stop(self, why: str) -> None:
        """No further trial of an agent begins."""
        self.stopped = self.stopped or why
