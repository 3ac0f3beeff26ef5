"""One pure module for each wire format: requests and replies in both directions, plain and streamed."""

from collections.abc import Callable, Sequence
from typing import Protocol

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.transcript import Assistant, Attachment, Request, Usage
from evalmatrix.wire import anthropic, gemini, openai_chat, openai_responses
from evalmatrix.wire.quirks import Quirks
from evalmatrix.wire.reading import Reading


class Format(Protocol):
    """The functions that each of the four format modules has."""

    QUIRKS: Quirks

    def write_request(self, request: Request, model: str, fields: JsonObject) -> JsonObject:
        """Builds a request body. `fields` use the vendor's names and override the request's own; a null removes one."""

    def read_request(self, body: Json) -> Reading:
        """Parses a request body, leniently, since it also reads logs. Raises only `Unreadable`."""

    def result_attachments(self, native: Json) -> list[Attachment]:
        """The images and PDFs in the `native` of a tool result that `read_request` gave."""

    def write_reply(self, reply: Assistant, model: str, reply_id: str) -> JsonObject:
        """Builds a reply body. Any ids that the reply lacks are made from `reply_id`."""

    @property
    def read_reply(self) -> Callable[[Json], Assistant]:
        """Parses a reply body. Raises only `ProviderError`."""

    def read_usage(self, body: JsonObject) -> Usage | None:
        """Reads the usage, even from a body that is not a usable reply, since that is billed too."""

    def write_error(self, status: int, message: str, code: str | None = None, param: str | None = None) -> JsonObject:
        """The body that goes with an HTTP error."""

    def split_stream(self, body: JsonObject, asked: JsonObject) -> list[Json]:
        """The events for a body from `write_reply`. `asked` is the request's body."""

    def join_stream(self, events: Sequence[Json]) -> JsonObject:
        """Joins events into the body of a non-streamed call, or an error body.

        Raises `StreamCut`, `Unreadable`, or `Rejected` (as for a lost tool call).
        """

    def has_token(self, event: JsonObject) -> bool:
        """Whether an event carries something that the model generated."""


FORMATS: dict[str, Format] = {
    "openai-responses": openai_responses,
    "openai-chat": openai_chat,
    "anthropic": anthropic,
    "gemini": gemini,
}
