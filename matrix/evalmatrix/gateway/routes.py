"""Where an agent's model calls go."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.providers.target import Target
from evalmatrix.transcript import Assistant, Request


@dataclass(frozen=True, slots=True)
class Route:
    target: Target
    # Gets the request and its fingerprint. Raises `ProviderError` or `CapReached`.
    ask: Callable[[Request, str], Awaitable[Assistant]]
    # Gets the body of a request for embeddings, a timeout and a fingerprint. The reply's `native` is the body to send.
    embed: Callable[[JsonObject, float, str], Awaitable[Assistant]]


@dataclass(frozen=True, slots=True)
class Routes:
    main: Route  # the target under test
    fixed: Mapping[str, Route] = field(default_factory=dict)  # by the model name that the agent uses

    def to(self, model: str) -> Route:
        return self.fixed.get(model, self.main)
