"""One module for each wire protocol. Each has pure `encode` and `decode`, and imports its SDK only in `connect`."""

from typing import Protocol

from evalmatrix.jsonvalue import Json, JsonObject
from evalmatrix.providers.adapters import anthropic, gemini, openai_chat, openai_responses
from evalmatrix.providers.adapters.wire import Endpoint, Send
from evalmatrix.transcript import Assistant, Request


class Adapter(Protocol):
    def encode(self, request: Request, model: str, params: JsonObject) -> JsonObject:
        """The request's body. `params` are fields of that body, as the vendor names them."""

    def decode(self, body: Json) -> Assistant:
        """The reply in a parsed body. Raises only `ProviderError`."""

    def connect(self, endpoint: Endpoint) -> Send:
        """A function that posts a body through the vendor's SDK."""


ADAPTERS: dict[str, Adapter] = {
    "openai-responses": openai_responses,
    "openai-chat": openai_chat,
    "anthropic": anthropic,
    "gemini": gemini,
}
