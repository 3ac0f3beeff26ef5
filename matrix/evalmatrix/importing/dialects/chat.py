"""Builds the Chat Completions messages that every dialect is translated to."""

import re
from dataclasses import dataclass, field

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text
from evalmatrix.base.text import clip
from evalmatrix.importing.values import UnreadableCalls, label

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "agent": "assistant", "function": "tool"}
_UNSAID = ("reasoning", "reasoning_content", "thinking", "redacted_thinking", "step-start")
_BUILT_IN = re.compile(
    r"server_tool|builtin|web_|code_|file_search|mcp_|tool_search|computer_|shell|image_generation|apply_patch"
)
CALL_WORDS = re.compile(r"(?i)tool|function")


def is_built_in(kind: str) -> bool:
    """Whether a part of this type is about a tool that the vendor runs."""
    return bool(_BUILT_IN.search(kind))


def may_be_call(kind: str) -> bool:
    return bool(CALL_WORDS.search(kind)) and not is_built_in(kind)


def role_named(name: str) -> str:
    name = name.lower().removeprefix("messagerole.")
    return _ROLES.get(name, name)


def unknown_call(form: str) -> UnreadableCalls:
    return UnreadableCalls(f'it has tool calls in an unknown form, "{clip(form, 40)}"')


def result_text(content: Json) -> str:
    """Returns a tool result as text. A list of text blocks is joined."""
    if isinstance(content, list) and content and all(map(_is_text_block, content)):
        return "\n".join(block["text"] for block in content)
    return "" if content is None else as_text(content)


def _is_text_block(block: Json) -> bool:
    if not isinstance(block, dict) or not isinstance(block.get("text"), str):
        return False
    return block.get("type") == "text" or len(block) == 1


@dataclass
class Parts:
    """What one message holds, gathered part by part."""

    role: str
    texts: list[str] = field(default_factory=list)
    calls: list[JsonObject] = field(default_factory=list)
    results: list[JsonObject] = field(default_factory=list)
    others: list[JsonObject] = field(default_factory=list)

    def say(self, text: Json) -> None:
        if text:
            self.texts.append(as_text(text))

    def call(self, name: Json, arguments: Json, call_id: Json) -> None:
        if not isinstance(name, str) or not name.strip():
            raise UnreadableCalls("a tool call has no name")
        function = {"name": name, "arguments": as_text(arguments or {})}
        self.calls.append({"id": str(call_id or ""), "type": "function", "function": function})

    def result(self, content: Json, call_id: Json, *, failed: bool = False) -> None:
        message = {"role": "tool", "tool_call_id": str(call_id or ""), "content": result_text(content)}
        self.results.append(message | {"is_error": failed})

    def other(self, part: JsonObject) -> None:
        """Handles a part that is not text, a call or a result.

        Reasoning is dropped, a part that might be a call raises `UnreadableCalls`, and any other keeps only its type.
        """
        kind = label(part, "type", "part_kind") or " ".join(part)
        if kind in _UNSAID or not kind:
            return
        if may_be_call(kind):
            raise unknown_call(kind)
        self.others.append({"type": kind})

    def messages(self) -> list[JsonObject]:
        text = "\n".join(self.texts)
        content: Json = text
        if self.others:
            content = [{"type": "text", "text": text}, *self.others]
        if self.calls:
            return [{"role": "assistant", "content": content, "tool_calls": self.calls}, *self.results]
        if self.results and not content:
            return self.results
        return [*self.results, {"role": role_named(self.role), "content": content}]
