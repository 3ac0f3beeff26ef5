"""An agent whose model calls go past the gateway runs its real tools, so it gets as few trials as can show that."""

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
class _Proof:
    """Whether one agent is known to use the gateway."""

    is_given: bool = False
    failures: int = 0
    one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)
    trying: object = None  # the trial that holds the lock


class BypassGuard:
    """One run's. Until a request of an agent's has reached the gateway, its trials run one at a time."""

    def __init__(self) -> None:
        self._proofs: dict[object, _Proof] = defaultdict(_Proof)
        self.stopped = ""  # why

    def _proof(self, case: Case) -> _Proof:
        assert case.agent
        return self._proofs[repr(case.agent.rules), case.agent.folder]

    async def admit(self, case: Case, trial: object) -> None:
        """Returns when this trial may begin. Raises `RunStopped`."""
        proof = self._proof(case)
        if not proof.is_given and proof.trying is not trial:
            await proof.one_at_a_time.acquire()
            proof.trying = trial
        if proof.is_given or self.stopped:
            self.release(case, trial)
        if self.stopped:
            raise RunStopped(self.stopped)

    def release(self, case: Case, trial: object) -> None:
        proof = self._proof(case)
        if proof.trying is trial:
            proof.trying = None
            proof.one_at_a_time.release()

    def saw_request(self, case: Case, trial: object) -> None:
        self._proof(case).is_given = True
        self.release(case, trial)

    def saw_no_request(self, case: Case, *, answered: bool) -> None:
        """In a whole trial. One that crashed may have done so before it came to a model call."""
        proof = self._proof(case)
        proof.failures += 1
        if answered:
            self.stop(f"the agent answered {case.id} {_PAST_THE_GATEWAY}")
        elif not proof.is_given and proof.failures >= MOST_FAILURES:
            self.stop(f"the agent failed {proof.failures} trials {_PAST_THE_GATEWAY}")

    def stop(self, why: str) -> None:
        """No further trial of an agent begins."""
        self.stopped = self.stopped or why
