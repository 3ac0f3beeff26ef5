"""Run the same agent cases on several models, and gate a release on the outcome.

Names load on first use, so that the command and the pytest plugin pay only for what they need.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evalmatrix.api import compare, evaluate, evaluate_async
    from evalmatrix.api.result import Result
    from evalmatrix.checks.functions import Violation
    from evalmatrix.checks.scope import Trace
    from evalmatrix.errors import InputError
    from evalmatrix.gateway.agent_turn import AgentTurn

__all__ = ["AgentTurn", "InputError", "Result", "Trace", "Violation", "compare", "evaluate", "evaluate_async"]

_HOMES = {
    "AgentTurn": "gateway.agent_turn",
    "InputError": "errors",
    "Trace": "checks.scope",
    "Violation": "checks.functions",
}


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'evalmatrix' has no attribute {name!r}")
        return getattr(import_module(f"evalmatrix.{_HOMES.get(name, 'api')}"), name)
