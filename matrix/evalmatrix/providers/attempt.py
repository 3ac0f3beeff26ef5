"""One attempt at a request, and its outcome."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from evalmatrix.errors import ProviderError, Transient
from evalmatrix.transcript import Assistant, Usage


class TimedOut(Transient):
    """The request was sent, and no whole reply came in time."""


class Amended(Transient):
    """The request was changed after a refusal, or after our own limit cut its reply, and is retried at once."""


@dataclass(slots=True)
class Attempt:
    outcome: Assistant | ProviderError  # free of secrets
    billed: bool  # false only where the model is known to have done no work
    status: int = 0  # 0: no response came
    headers: Mapping[str, str] = field(default_factory=dict)  # the response's; names in lower case
    seconds: float = 0.0  # from sending to the last byte; 0 where that never came
    usage: Usage | None = None  # a failure may report some too
    cost: float | None = None
