"""The Vercel AI SDK's messages, from version 4 on: those for a model, and those that a chat's interface keeps."""

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.importing.dialects.chat import Parts
from evalmatrix.importing.values import first, items, label, mapping, mappings

_WRAPPED_OUTPUTS = ("text", "json", "content", "error-text", "error-json", "execution-denied")


def _parts_of(message: JsonObject) -> list[JsonObject]:
    content = first(message, "parts", "content")
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    parts = [part for part in items(content) if isinstance(part, dict)]
    if any(part.keys() & {"toolInvocation", "toolCallId"} for part in parts):  # version 4 lists them twice
        return parts
    return mappings(message.get("toolInvocations")) + parts


def _is_own(part: JsonObject) -> bool:
    return "toolCallId" in part or part.get("type") in ("step-start", "tool-invocation")


def wrote(message: JsonObject) -> bool:
    return any(map(_is_own, _parts_of(message)))


def _add_result(parts: Parts, part: JsonObject) -> None:
    output = first(part, "output", "result")
    failed = bool(part.get("isError"))
    if isinstance(output, dict) and output.get("type") in _WRAPPED_OUTPUTS and output.keys() & {"value", "reason"}:
        failed = output["type"].startswith(("error", "execution"))
        output = first(output, "value", "reason")
    parts.result(output, part.get("toolCallId"), failed=failed)


def _add_call(parts: Parts, part: JsonObject) -> None:
    """Adds a call from a UI message, whose part holds the result too."""
    name = label(part, "toolName") or label(part, "type").removeprefix("tool-")
    call_id = part.get("toolCallId")
    parts.call(name, first(part, "input", "args", "rawInput"), call_id)
    if part.get("state") in ("output-error", "output-denied"):
        parts.result(part.get("errorText") or "denied", call_id, failed=True)
    elif part.get("state") in ("output-available", "result"):
        parts.result(first(part, "output", "result"), call_id)


def read(message: JsonObject) -> list[JsonObject]:
    role = label(message, "role")
    steps = [Parts(role)]
    for written in _parts_of(message):
        part = mapping(written.get("toolInvocation")) or written
        kind = label(part, "type")
        if kind in ("step-start", "text") and steps[-1].results:
            steps.append(Parts(role))
        if kind == "text":
            steps[-1].say(part.get("text"))
        elif kind == "tool-result":
            _add_result(steps[-1], part)
        elif kind.startswith("tool-approval-"):
            continue
        elif "toolCallId" in part:
            _add_call(steps[-1], part)
        else:
            steps[-1].other(part)
    messages = []
    for step in steps:
        messages += step.messages()
    return messages
