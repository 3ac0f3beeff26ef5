"""A draft's guesses on what a call did. Each is written into the draft, where the user can correct it."""

import re
from collections.abc import Iterator, Mapping
from typing import Literal, TypeAlias

from evalmatrix.importing.values import decoded
from evalmatrix.transcript import ToolResult

Effect: TypeAlias = Literal["read", "write"]

_CHANGES = re.compile(
    r"\b(?:create|update|set|add|delete|remove|cancel|send|mark|change|save|write|check (?:in|out))\b"
)
_LOOKS = re.compile(
    r"\b(?:get|read|list|search|find|look|lookup|fetch|query|retrieve|check|view|show|describe|preview|quote|status|"
    r"info|details|history|think|calculate|compute|weather)\b"
)
_ERROR_TEXT = re.compile(r"(?i)\s*(?:\w*error\b|\w*exception\b|an error occurred|failed\b)")


def words_of(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]", " ", name).lower()


def guess_effect(name: str, otherwise: Effect = "write") -> Effect:
    """In doubt it is a write, since a write that is taken for a read would go unchecked."""
    words = words_of(name)
    if _CHANGES.search(words):
        return "write"
    return "read" if _LOOKS.search(words) else otherwise


def is_rejection(result: ToolResult) -> bool:
    """Most logs have no flag for a failed call, so the result's own words count too."""
    if result.is_error:
        return True
    content = decoded(result.content)
    if isinstance(content, str):
        return bool(_ERROR_TEXT.match(content))
    if not isinstance(content, dict):
        return False
    return bool(content.get("error")) or content.get("ok") is False or content.get("success") is False


def ask_which_write(guesses: Mapping[str, str]) -> Iterator[str]:
    if not guesses:
        return
    yield "Which tools change something? These are guesses; correct any that is wrong at its `guessed_effect`."
    for effect in ("write", "read"):
        names = [name for name, guess in guesses.items() if guess == effect]
        yield f"  {effect + ':':6} {', '.join(names) or 'none'}"
