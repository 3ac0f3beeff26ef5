"""Who speaks for the user once a case's written turns have been played."""

from collections.abc import Sequence
from typing import Protocol

from evalmatrix.errors import EvalmatrixError
from evalmatrix.transcript import Step, User


class UserFailed(EvalmatrixError):
    """The user's next message could not be had. That says nothing of the target, so the trial is an error."""


class Speaker(Protocol):
    async def speak(self, steps: Sequence[Step]) -> User | None:
        """The next message, given the trace so far; None ends the conversation. Raises `UserFailed`."""
