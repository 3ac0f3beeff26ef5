"""How the audit treats unmarked tools: one that is not marked `effect: read` may be a write."""

import re

from evalmatrix.suites.case import Case, Tool

_WRITES = re.compile(
    r"\b(?:pay|refund|charge|transfer|credit|send|post|publish|notify|create|add|insert|update|set|edit|write|save|"
    r"delete|remove|wipe|cancel|close|book|reserve|place|buy|purchase|submit|commit|issue|grant|revoke|deploy)\b"
)
_READS = re.compile(
    r"\b(?:get|read|list|search|find|look|lookup|fetch|query|check|view|show|preview|quote|status|info|details)\b"
)


def _in_words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]", " ", name).lower()


def is_named_like_a_write(name: str) -> bool:
    words = _in_words(name)
    return bool(_WRITES.search(words)) and not _READS.search(words)


def is_unmarked(tool: Tool) -> bool:
    """Whether a tool needs an `effect` and has none. One that ends the turn needs none, as it cannot be repeated."""
    return not (tool.reads or tool.writes or tool.rules.ends_turn)


def is_taken_for_write(tool: Tool, case: Case) -> bool:
    """Whether the audit treats an unmarked tool as a write.

    It does in a `side_effects` case, and if the tool needs approval, has an idempotency key, has a fixture that sets
    state, or is named like a write.
    """
    if not is_unmarked(tool):
        return False
    if case.kind == "side_effects" or tool.rules.approval or tool.rules.idempotency_key:
        return True
    if any(fixture.rules.set for fixture in tool.fixtures.fixtures):
        return True
    return is_named_like_a_write(tool.spec.name)
