"""The changes that can be made to a request's body so that a model takes it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.providers import prompt_cache
from evalmatrix.providers.body_fields import Path, is_effort, tool_fields, value_at, with_value
from evalmatrix.transcript import Request
from evalmatrix.wire.common import parts_of, without


class Change(ABC):
    @property
    def subject(self) -> object:
        """Identifies what this changes. A call tries one change at a time per subject."""
        return type(self)

    @abstractmethod
    def apply(self, body: JsonObject, request: Request) -> JsonObject:
        """Returns the changed body, or `body` itself if it needs no change."""

    @abstractmethod
    def advice(self, request: Request) -> str:
        """What the agent must do to send the changed request itself. Empty for a field that evalmatrix added."""


def variant(path: Path, value: Json) -> str:
    """Returns the value if a model may refuse just that one (an effort, a type of thinking), else empty text."""
    if isinstance(value, dict):
        return str(value.get("type", ""))
    return str(value) if is_effort(path) else ""


@dataclass(frozen=True)
class Replace(Change):
    path: Path
    refused: str  # the `variant` that this replaces
    value: str | None = None  # None leaves the setting out

    @property
    def subject(self) -> object:
        return self.path

    def apply(self, body: JsonObject, request: Request) -> JsonObject:
        value = value_at(body, self.path)
        if value is None or variant(self.path, value) != self.refused:
            return body
        return with_value(body, self.path, self.value)

    def advice(self, request: Request) -> str:
        name = ".".join(self.path)
        if name in ("store", "stream_options") and not (request.original and request.original.fields.get(name)):
            return ""
        if self.value:
            return f'send {name} "{self.value}" in place of "{self.refused}"'
        return f'stop sending {name} "{self.refused}"' if self.refused else f"stop sending {name}"


@dataclass(frozen=True)
class FreeChoice(Change):
    """Lets the model choose whether to call a tool."""

    key: str
    refused: str  # the request's `tool_choice` that this replaces
    named: bool  # whether it names tools, which some servers refuse though they take "required"

    def apply(self, body: JsonObject, request: Request) -> JsonObject:
        controls = request.controls
        if self.key not in body or (controls.tool_choice, bool(controls.tool_names)) != (self.refused, self.named):
            return body
        choice = body[self.key]
        if self.refused == "required" and isinstance(choice, dict) and choice.get("disable_parallel_tool_use"):
            return body | {self.key: {"type": "auto", "disable_parallel_tool_use": True}}
        return without(body, self.key)

    def advice(self, request: Request) -> str:
        if self.refused == "required":
            return f"stop forcing a tool call with {self.key}"
        return f"stop sending {self.key}"


@dataclass(frozen=True)
class LowerLimit(Change):
    path: Path
    tokens: int

    def apply(self, body: JsonObject, request: Request) -> JsonObject:
        sent = value_at(body, self.path)
        if not isinstance(sent, int) or sent <= self.tokens:
            return body
        return with_value(body, self.path, self.tokens)

    def advice(self, request: Request) -> str:
        if request.controls.output_limit is None:
            return ""
        return f"lower {'.'.join(self.path)} to {self.tokens}"


@dataclass(frozen=True)
class RenameLimit(Change):
    refused: str
    name: str

    def apply(self, body: JsonObject, request: Request) -> JsonObject:
        if self.refused not in body:
            return body
        return without(body, self.refused) | {self.name: body[self.refused]}

    def advice(self, request: Request) -> str:
        if request.controls.output_limit is None:
            return ""
        return f"send {self.name} in place of {self.refused}"


@dataclass(frozen=True)
class NoCacheMarks(Change):
    def apply(self, body: JsonObject, request: Request) -> JsonObject:
        return prompt_cache.unmarked(body)

    def advice(self, request: Request) -> str:
        return "stop sending prompt cache marks"


@dataclass(frozen=True)
class NoToolField(Change):
    """Drops an option from an agent's tools. A suite's own `strict` is never dropped."""

    key: str

    @property
    def subject(self) -> object:
        return self

    def _without(self, tool: JsonObject) -> JsonObject:
        if "function" in tool:
            return tool | {"function": without(tool["function"], self.key)}
        if self.key == "strict" and tool.get("type") == "function":  # on Responses it is on unless it is turned off
            return tool | {"strict": False}
        return without(tool, self.key)

    def apply(self, body: JsonObject, request: Request) -> JsonObject:
        if request.original is None or self.key not in tool_fields(body):
            return body
        return body | {"tools": list(map(self._without, body["tools"]))}

    def advice(self, request: Request) -> str:
        return f"stop sending {self.key} in tools"


@dataclass(frozen=True)
class JoinSystemMessages(Change):
    """Moves system messages into the system prompt, since only some Claude models take them among the others."""

    def apply(self, body: JsonObject, request: Request) -> JsonObject:
        prompt, messages = parts_of(body, "system"), []
        for message in body["messages"]:
            if message.get("role") == "system":
                prompt += parts_of(message, "content")
            else:
                messages.append(message)
        if len(messages) == len(body["messages"]):
            return body
        return body | {"system": prompt, "messages": messages}

    def advice(self, request: Request) -> str:
        return "move system messages into the system prompt"


@dataclass(frozen=True)
class DropStaleThinking(Change):
    """Asks the API to drop earlier thinking that is bound to a prompt, tools or messages that a handoff changed."""

    def apply(self, body: JsonObject, request: Request) -> JsonObject:
        thinking = body.get("thinking") or {"type": "adaptive"}
        if not isinstance(thinking, dict) or thinking.get("type") == "disabled" or "block_binding" in thinking:
            return body
        return body | {"thinking": thinking | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}}

    def advice(self, request: Request) -> str:
        return 'set thinking.block_binding.prefix_mismatch_behavior to "drop_block"'
