"""What each vendor refuses. Written by hand and apart from `wire`, so that it checks the formats independently."""

from collections.abc import Callable

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.simulator.refusals import anthropic, gemini, openai_chat, openai_responses
from evalmatrix.simulator.refusals.rules import State

# Each raises `Refused`, or returns the reasoning state in the body, which only its issuer can verify.
CHECKS: dict[str, Callable[[JsonObject], list[State]]] = {
    "openai-responses": openai_responses.check,
    "openai-chat": openai_chat.check,
    "anthropic": anthropic.check,
    "gemini": gemini.check,
}
