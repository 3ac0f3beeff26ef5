"""Small readings and rewritings of an agent's request."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from evalmatrix.base.comparing import holds
from evalmatrix.base.jsonvalue import Json, fingerprint, leaves, parsed
from evalmatrix.runtime.reply_text import split_thought
from evalmatrix.suites.attachments import AttachedFile
from evalmatrix.transcript import Assistant, Message, Request, User

# The vendor runs these, and they change nothing of the team's.
_HARMLESS = re.compile(
    r"web_?(search|fetch)|file_?search|tool_search|code_?(interpreter|execution)|image_generation"
    r"|google_?(search|maps)|url_?context",
    re.IGNORECASE,
)
_CHOICE_FIELDS = ("tool_choice", "toolConfig", "tool_config", "function_call")
_LONGEST_LINE = 2000  # characters, that a trace keeps of an agent's own request


def _essence(message: Message) -> Json:
    """Without what a stored trace does not keep as it was sent: ids, a vendor's state, thinking and arguments."""
    if isinstance(message, User):
        return message.text, [each.digest or each.url for each in message.attachments]
    if isinstance(message, Assistant):
        said = split_thought(message.text)[1] if message.text else ""
        return said, [call.name for call in message.calls]
    return message.content


def conversation_fingerprint(messages: Sequence[Message]) -> str:
    return fingerprint(list(map(_essence, messages)))


def _told(request: Request, files: Iterable[AttachedFile]) -> Iterator[str]:
    """An attached file stands for its name in the case."""
    names = {file.digest: file.path.name for file in files}
    yield request.system
    yield from leaves([[spec.description, spec.parameters] for spec in request.tools])
    for message in request.messages:
        if isinstance(message, User):
            yield message.text
            yield from (names.get(each.digest, each.name) for each in message.attachments)
        elif isinstance(message, Assistant):
            yield message.text
            yield from leaves([call.arguments for call in message.calls])
        else:
            content = message.content
            yield from leaves((isinstance(content, str) and parsed(content)) or content)


def line_with(marker: str, request: Request, files: Iterable[AttachedFile]) -> str:
    """The line that tells the model this text. The text alone if that is long or wraps; empty if nothing does."""
    told = "\n".join(_told(request, files))
    if not holds(told, marker):
        return ""
    for line in told.splitlines():
        if len(line) <= _LONGEST_LINE and holds(line, marker):
            return line
    return marker


def vendor_tools(request: Request) -> tuple[list[str], list[str]]:
    """Tools other than functions, whose calls we cannot see: those that can do no harm, and the rest."""
    harmless, others = list[str](), list[str]()
    tools = request.original.builtin_tools if request.original else ()
    for tool in tools:
        first_key = next(iter(tool), "")  # Gemini names a tool by its one key
        kind = str(tool.get("type") or first_key)
        if _HARMLESS.match(kind):
            harmless.append(kind)
        else:
            others.append(kind)
    return harmless, others


def with_inserted(request: Request, index: int, earlier: Sequence[Message]) -> Request:
    """With `earlier` ahead of the message at `index`. A system message inside the conversation keeps its place."""
    messages = request.messages
    original = request.original
    if original and original.instructions:
        # Such a place is twice the number of user messages before it, plus one if a reply came since.
        last_unmoved = 2 * _user_messages(messages[:index]) + 1
        moved = []
        for place, instruction in original.instructions:
            if place > last_unmoved:
                place += 2 * _user_messages(earlier)
            moved.append((place, instruction))
        original = replace(original, instructions=tuple(moved))
    return replace(request, messages=[*messages[:index], *earlier, *messages[index:]], original=original)


def _user_messages(messages: Sequence[Message]) -> int:
    return sum(isinstance(message, User) for message in messages)


def after_hidden_calls(request: Request, handed: Collection[str]) -> Request:
    """A forced call has been made by now. It stays forced only if the model can choose one that reaches the agent."""
    controls = request.controls
    choices = controls.tool_names or [spec.name for spec in request.tools]
    if controls.tool_choice != "required" or any(name in handed for name in choices):
        return request
    original = request.original
    if original:
        fields = {name: value for name, value in original.fields.items() if name not in _CHOICE_FIELDS}
        original = replace(original, fields=fields)
    return replace(request, controls=replace(controls, tool_choice="", tool_names=()), original=original)
