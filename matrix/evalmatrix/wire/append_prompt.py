"""Adding a model entry's `append_prompt` to the end of a system prompt."""

from collections.abc import Iterable

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json
from evalmatrix.transcript import Request

_PROMPT_FIELDS = ("system", "instructions", "systemInstruction")
_TEXT_HOLDERS = ("text", "content", "parts")  # in a message, a block or a part


def appended(prompt: str, text: str) -> str:
    return "\n\n".join(filter(None, (prompt, text)))


def without_appended(prompts: Iterable[str], text: str) -> list[str]:
    """The prompts as they were before `text` was added."""
    if not text:
        return list(prompts)
    return [prompt.removesuffix(f"\n\n{text}") for prompt in prompts if prompt != text]


def _extended(written: Json, text: str) -> Json:
    """A prompt in any protocol's form, with `text` at the end of its last piece."""
    if isinstance(written, str):
        return appended(written, text)
    if isinstance(written, list) and written:
        return [*written[:-1], _extended(written[-1], text)]
    for key in _TEXT_HOLDERS:
        if isinstance(written, dict) and key in written:
            return written | {key: _extended(written[key], text)}
    return written


def with_appended_prompt(request: Request, text: str) -> Request:
    """Appends `text` to the system prompt, and leaves the agent's roles, blocks and cache marks as they are."""
    system = appended(request.system, text)
    original = request.original
    assert original
    fields = dict(original.fields)
    instructions = list(original.instructions)
    leading = sum(place == 0 for place, _ in instructions)
    key = next(filter(fields.get, _PROMPT_FIELDS), None)
    if key and not leading:
        fields[key] = _extended(fields[key], text)
    elif instructions:
        last = max(leading - 1, 0)
        place, message = instructions[last]
        instructions[last] = place, _extended(message, text)
    edited = replace(original, fields=fields, instructions=tuple(instructions))
    if edited == original:  # there is no text to extend, so the prompt is written anew
        return replace(request, system=system)
    return replace(request, system=system, original=replace(edited, system=system))
