"""The errors that several packages share. A few others are defined where they are raised."""

from collections.abc import Mapping


class EvalmatrixError(Exception):
    """The base of our own errors. The message is fit to show to a user."""


class InputError(EvalmatrixError):
    """Bad usage or input (exit 2). Each problem says where, what and what next."""

    def __init__(self, *problems: str) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__("\n".join(self.problems))


class StorageError(EvalmatrixError):
    """A run could not be written, as on a full disk. What was written before is intact."""


class ProviderError(EvalmatrixError):
    """A model call gave no reply. The trial's verdict is `error`. The message never holds a key."""

    waited: float = 0.0  # seconds spent queueing, backing off and on attempts that failed
    cost: float | None = 0.0  # USD billed for those attempts


class Transient(ProviderError):
    """A failure that a retry may fix: throttling, overload, 5xx, a timeout, a cut connection, a garbled body."""

    def __init__(self, message: str, *, retry_after: float | None = None, throttled: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.throttled = throttled


class Rejected(ProviderError):
    """This request will never be accepted, but others may be."""


class Fatal(ProviderError):
    """No request to this target can succeed: a bad key, an unknown model, a spent quota."""


class PlayAgain(EvalmatrixError):
    """The trace may be missing one of the agent's requests, so the trial is dropped and run again."""

    def __init__(self, failure: str = "") -> None:
        """`failure` is the agent's crash or timeout, if the trial had one that another trial may have caused."""
        super().__init__(failure)
        self.failure = failure


class RunStopped(EvalmatrixError):
    """No further trial may run. This one is left unfinished, not judged."""


class CapReached(RunStopped):
    """`--max-cost` leaves no room for this call."""


def refuse_empty(options: Mapping[str, object]) -> None:
    """Refuses an option given as empty text, which could be mistaken for one that was left out."""
    if empty := [key for key, value in options.items() if value == ""]:
        raise InputError(f"--{empty[0]} is empty, as from a variable that is not set; give it a value, or leave it out")
