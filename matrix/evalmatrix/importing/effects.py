"""Guesses whether a logged call wrote or failed. Each guess is written into the draft for the user to correct."""

import re
from collections.abc import Iterator, Mapping
from typing import Literal, TypeAlias

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, dumps
from evalmatrix.importing.values import decoded
from evalmatrix.transcript import Call, ToolResult

Effect: TypeAlias = Literal["read", "write"]

_CHANGES = re.compile(
    r"\b(?:create|update|set|add|delete|remove|cancel|send|mark|change|save|write|check (?:in|out)|"
    r"edit|modify|replace|clear|reset|toggle|accept|approve|reject|submit|share|pay|deposit|and)\b"
)
_LOOKS = re.compile(
    r"\b(?:get|read|list|search|find|look|lookup|fetch|query|retrieve|check|view|show|describe|preview|quote|status|"
    r"info|details|history|think|calculate|compute|weather|final)\b"
)
_HANDS_OVER = re.compile(r"\b(?:humans?|escalate)\b")
_ERROR_TEXT = re.compile(r"(?i)\s*(?:\w*error\b|\w*exception\b|an error occurred|failed\b)")
_REFUSAL_TEXT = re.compile(
    r"(?i)\W*(?:traceback|cannot|could not|unable|invalid|permission denied|not (?:found|allowed)|"
    r"http [45]\d\d|[45]\d\d (?:bad|unauthorized|forbidden|not|conflict|unprocessable|too|internal|service))\b"
)
_FAILED_STATUS = re.compile(r"(?i)error|fail(?:ed|ure)?|refused|rejected|declined|[45]\d\d")


def words_of(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]", " ", name).lower()


def guess_effect(name: str, otherwise: Effect = "write") -> Effect:
    """Guesses a tool's effect. The default is a write, since a write taken for a read would go unchecked."""
    words = words_of(name)
    if _CHANGES.search(words):
        return "write"
    return "read" if _LOOKS.search(words) else otherwise


def guessed_marks(name: str, effect: str) -> JsonObject:
    """Returns the keys to write for an unmarked tool: `guessed_effect`, and `way_out` if its name suggests one."""
    marks: JsonObject = {"guessed_effect": effect}
    if effect == "write" and _HANDS_OVER.search(words_of(name)):
        marks["way_out"] = True
    return marks


def _is_refusal(call: Call, content: Json) -> bool:
    """Whether a write's result looks like a refusal. Not used for reads, whose records may hold the same words."""
    if isinstance(content, str):
        return bool(_REFUSAL_TEXT.match(content))
    asked = dumps([call.name, call.arguments]).lower()  # `mark_failed` succeeds with the status "failed"
    for key in ("status", "status_code", "statusCode"):
        status = as_text(content.get(key)).lower()
        if _FAILED_STATUS.fullmatch(status) and status[:4] not in asked:
            return True
    return any(content.get(key) for key in ("errors", "refused"))


def is_rejection(call: Call, result: ToolResult) -> bool:
    """Whether a call failed. Most logs have no flag for that, so the result's own words count too."""
    if result.is_error:
        return True
    content = decoded(result.content)
    if not isinstance(content, str | dict):
        return False
    if guess_effect(call.name) == "write" and _is_refusal(call, content):
        return True
    if isinstance(content, str):
        return bool(_ERROR_TEXT.match(content))
    is_flagged = any(content.get(key) for key in ("error", "isError", "is_error"))
    return is_flagged or content.get("ok") is False or content.get("success") is False


def ask_which_write(guesses: Mapping[str, str]) -> Iterator[str]:
    if not guesses:
        return
    yield "Which tools change something? These are guesses; correct any that is wrong at its `guessed_effect`."
    for effect in ("write", "read"):
        names = [name for name, guess in guesses.items() if guess == effect]
        yield f"  {effect + ':':6} {', '.join(names) or 'none'}"
