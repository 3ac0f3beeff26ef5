"""Putting a `Request` together from the pieces that a format finds in a body."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text
from evalmatrix.base.text import clip
from evalmatrix.transcript import (
    Assistant,
    Attachment,
    Call,
    Controls,
    Message,
    Original,
    ProtocolName,
    Request,
    ToolResult,
    ToolSpec,
    User,
)
from evalmatrix.wire.common import Unreadable, get, present, without
from evalmatrix.wire.writing import place_of

MediaReader: TypeAlias = Callable[[JsonObject], Attachment | None]

STRAY_RESULT = "a tool result that answers no call"


class Reading(NamedTuple):
    request: Request
    lost: tuple[str, ...]  # what the body held that the request's plain fields do not
    unpaired: tuple[tuple[str, ToolResult], ...] = ()  # results that answer no call of the body, with their call ids


class _Result(NamedTuple):
    result: ToolResult
    call_id: str
    name: str


def request_object(body: Json) -> JsonObject:
    if not isinstance(body, dict):
        raise Unreadable("the body is not a JSON object")
    return body


def unknown_role(role: Json) -> Unreadable:
    return Unreadable(f"a message has the unknown role {clip(as_text(role), 40)}")


def is_plain(parts: Sequence[JsonObject]) -> bool:
    """Whether these parts are at most one plain text part, so that a string can replace them."""
    return len(parts) <= 1 and all(part.keys() <= {"type", "text"} for part in parts)


def _joined(pieces: Iterable[str], between: str = "\n\n") -> str:
    return between.join(filter(None, pieces))


def _one_reply(pieces: list[Assistant]) -> Assistant:
    if len(pieces) == 1:
        return pieces[0]
    calls: list[Call] = []
    native: list[JsonObject] = []
    for piece in pieces:
        calls += piece.calls
        if isinstance(piece.native, list):
            native += piece.native
    text = _joined(piece.text for piece in pieces)
    commentary = _joined(piece.commentary for piece in pieces)
    return replace(pieces[-1], text=text, commentary=commentary, calls=tuple(calls), native=native or None)


def _paired(calls: Sequence[Call], results: list[_Result]) -> tuple[list[ToolResult], list[_Result]]:
    """Pairs results with calls. Returns them in call order, up to the first unanswered call, and then the leftovers.

    Ids can repeat or be missing, so a result that matches no call's id is matched by tool name, or else by position.
    """
    ids = {call.id for call in calls if call.id}
    names = {call.name for call in calls}
    waiting: defaultdict[tuple[str, str], deque[_Result]] = defaultdict(deque)
    for result in results:
        if result.call_id in ids:
            waiting["id", result.call_id].append(result)
        elif result.name in names:
            waiting["name", result.name].append(result)
        else:
            waiting["position", ""].append(result)
    paired = []
    for call in calls:
        fitting = waiting["id", call.id] or waiting["name", call.name] or waiting["position", ""]
        if not fitting:
            break
        paired.append(fitting.popleft().result)
    return paired, list(chain.from_iterable(waiting.values()))


class RequestReader:
    """Builds a request from its pieces, given in order. Neighbouring pieces that the model wrote become one reply."""

    def __init__(self, protocol: ProtocolName) -> None:
        self.tools: list[ToolSpec] = []
        self.output_schema: JsonObject | None = None
        self._protocol = protocol
        self._controls: JsonObject = {}
        self._prompts: list[str] = []
        self._instructions: list[tuple[int, JsonObject]] = []
        self._builtin_tools: list[JsonObject] = []
        self._features: list[str] = []
        self._tuning: list[str] = []
        self._unpaired: list[tuple[str, ToolResult]] = []
        self._has_result_media = False
        self._messages: list[Message] = []
        self._user_count = 0
        self._pieces: list[Assistant] = []  # of the reply that is being read
        self._results: list[_Result] = []  # of its calls

    def control(self, **controls: Any) -> None:
        self._controls |= present(controls)

    def feature(self, name: str) -> None:
        """Records a feature that only this protocol can express."""
        self._features.append(clip(name, 100))

    def unknown_content(self, kind: Json) -> None:
        self.feature(f'content of the type "{as_text(kind)}"')

    def builtin_tool(self, name: Json, tool: JsonObject) -> None:
        self._builtin_tools.append(tool)
        self.feature(f'the built-in tool "{as_text(name)}"')

    def other_fields(
        self, holder: JsonObject, known: Collection[str], features: Collection[str] = (), path: str = ""
    ) -> None:
        """Takes note of each field that is not `known`: it is one of the `features`, or else a tuning parameter."""
        for key in present(holder):
            if key in features:
                self.feature(f'the field "{path}{key}"')
            elif key not in known:
                self._tuning.append(clip(path + key, 100))

    def text_of(self, parts: Iterable[JsonObject], read_media: MediaReader = lambda part: None) -> str:
        """Returns the text of a prompt or a tool result.

        For a result, `read_media` recognises images and PDFs. They are left out of the text, and only noted as present.
        """
        pieces = []
        for part in parts:
            if "text" in part:
                pieces.append(get(part, "text", str))
            elif read_media(part):
                self._has_result_media = True
            elif part.keys() & {"type", "inlineData", "fileData"}:
                kind = as_text(part.get("type") or ", ".join(part))
                self.feature(f'content of the type "{kind}" in a tool result or a prompt')
            else:
                pieces.append(as_text(part))
        return _joined(pieces, "\n")

    def prompt(self, text: str, message: JsonObject | None = None) -> None:
        """Adds system text. `message` is given if the text was among the conversation's messages."""
        self._prompts.append(text)
        if message is not None:
            self._instructions.append((place_of(self._user_count, after_reply=bool(self._pieces)), message))

    def user(self, parts: Iterable[JsonObject], read_media: MediaReader, native: Json) -> None:
        pieces, attachments = [], []
        for part in parts:
            if part.get("text") is not None:
                pieces.append(get(part, "text", str))
            elif attachment := read_media(part):
                attachments.append(attachment)
            else:
                self.unknown_content(part.get("type") or ", ".join(part))
        self._close_reply()
        self._messages.append(User(_joined(pieces, "\n"), attachments=tuple(attachments), native=native))
        self._user_count += 1

    def reply(self, piece: Assistant) -> None:
        if self._results:
            self._close_reply()
        self._pieces.append(piece)

    def result(self, result: ToolResult, call_id: Json, name: str = "") -> None:
        self._results.append(_Result(result, as_text(call_id or ""), name))

    def _close_reply(self) -> None:
        left = self._results
        if self._pieces:
            reply = _one_reply(self._pieces)
            paired, left = _paired(reply.calls, self._results)
            self._messages += [reply, *paired]
        for result in left:
            self._unpaired.append((result.call_id, result.result))
        self._pieces, self._results = [], []

    def finish(self, body: JsonObject, *conversation_keys: str) -> Reading:
        self._close_reply()
        features = tuple(dict.fromkeys(self._features))
        original = Original(
            protocol=self._protocol,
            model=get(body, "model", str),
            fields=without(body, "model", "stream", "stream_options", *conversation_keys),
            system=_joined(self._prompts),
            tools=tuple(self.tools),
            builtin_tools=tuple(self._builtin_tools),
            instructions=tuple(self._instructions),
            features=features,
            tuning=tuple(self._tuning),
        )
        request = Request(
            original.system,
            original.tools,
            self._messages,
            output_schema=self.output_schema,
            stream=bool(body.get("stream")),
            controls=Controls(**self._controls),
            original=original,
        )
        lost = list(features)
        if self._has_result_media:
            lost.append("an image or a PDF in a tool result")
        if self._unpaired:
            lost.append(STRAY_RESULT)
        return Reading(request, tuple(lost), tuple(self._unpaired))
