"""One pure module for each wire format."""

from typing import Protocol

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.transcript import Assistant, Request
from evalmatrix.wire import anthropic, gemini, openai_chat, openai_responses


class Adapter(Protocol):
    def encode(self, request: Request, model: str, params: JsonObject) -> JsonObject:
        """The request's body. `params` are fields of that body, as the vendor names them."""

    def decode(self, body: Json) -> Assistant:
        """The reply in a parsed body. Raises only `ProviderError`."""


ADAPTERS: dict[str, Adapter] = {
    "openai-responses": openai_responses,
    "openai-chat": openai_chat,
    "anthropic": anthropic,
    "gemini": gemini,
}
