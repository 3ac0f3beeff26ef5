"""The changed lines between two prompts, or two definitions of a tool."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from evalmatrix.base.jsonvalue import Json, dumps
from evalmatrix.transcript import ToolSpec

GAP = "…"  # stands for text that is left out

_LONG_LINE = 160  # characters; a longer line is compared sentence by sentence
_LEAD = 60  # characters kept before the first difference in two long lines
_SENTENCE_END = re.compile(r"(?<=[.!?。]) ")


def text_lines(text: str) -> list[str]:
    lines: list[str] = []
    for line in text.split("\n") if text else ():
        lines += _SENTENCE_END.split(line) if len(line) > _LONG_LINE else [line]
    return lines


def tool_lines(tool: ToolSpec) -> list[str]:
    """Renders a tool as self-contained lines for a diff, such as `parameters.properties.id.type: "string"`."""
    lines = [f"name: {tool.name}"]
    lines += [f"description: {line}" for line in text_lines(tool.description)]
    lines += _paths("parameters", tool.parameters)
    if tool.strict:
        lines.append("strict: true")
    return lines


def _paths(path: str, value: Json) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key in sorted(value):
            yield from _paths(f"{path}.{key}", value[key])
    else:
        yield f"{path}: {dumps(value)}"


def changed_lines(before: Sequence[str], now: Sequence[str], context: int = 0) -> tuple[str, ...]:
    """Returns a unified diff's lines: each starts with "-", "+" or, for a line of context, a space."""
    if before == now:
        return ()
    lines: list[str] = []
    for group in SequenceMatcher(None, before, now).get_grouped_opcodes(context):
        if lines and context:
            lines.append(f" {GAP}")
        for operation, old_start, old_end, new_start, new_end in group:
            old, new = before[old_start:old_end], now[new_start:new_end]
            if operation == "equal":
                lines += [f" {line}" for line in old]
                continue
            if len(old) == len(new) == 1:
                old, new = _from_the_change(old[0], new[0])
            lines += [f"-{line}" for line in old]
            lines += [f"+{line}" for line in new]
    return tuple(lines)


def _from_the_change(old: str, new: str) -> tuple[list[str], list[str]]:
    """Trims the shared start of two long lines, so that a report that cuts them short still shows the change."""
    shared = 0
    while shared < min(len(old), len(new)) and old[shared] == new[shared]:
        shared += 1
    if shared <= _LONG_LINE:
        return [old], [new]
    start = shared - _LEAD
    return [GAP + old[start:]], [GAP + new[start:]]
