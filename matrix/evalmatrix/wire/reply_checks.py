"""Checks that a reply was read in full: no tool call or failure in any part of it may be overlooked."""

from collections.abc import Iterable

from evalmatrix.base.jsonvalue import Json
from evalmatrix.base.text import clip
from evalmatrix.errors import Rejected
from evalmatrix.transcript import Stop

# Finish reasons in lower case. Proxies pass one vendor's on in another's protocol, so all protocols share them.
_CALLED = ("tool_calls", "tool_call", "tool_use", "function_call")
_FINISHED = "stop end_turn stop_sequence eos eos_token end complete completed finished compaction"
_CUT = "length max_tokens max_output_tokens model_length model_context_window_exceeded pause_turn continuation"
_REFUSED = """
    content_filter content_filtered refusal guardrail_intervened sensitive safety recitation language blocklist
    prohibited_content spii model_armor escalation pup_limited_disabled
"""
_BOTCHED = """
    malformed_function_call unexpected_tool_call too_many_tool_calls malformed_response schema_enforcement_failed
"""
STOPS: dict[str, Stop] = {
    **dict.fromkeys(("", *_CALLED, *_FINISHED.split()), "end"),
    **dict.fromkeys(_CUT.split(), "truncated"),
    **dict.fromkeys(_REFUSED.split(), "refused"),
    **dict.fromkeys(_BOTCHED.split(), "malformed"),
}

_CALL_KEYS = frozenset(("tool_calls", "function_call", "functionCall"))
_CALL_TYPES = ("tool_use", "tool_call", "function_call", "custom_tool_call")
_PAYLOADS = frozenset(("input", "args", "arguments", "tools", "metadata", "usage"))  # may hold anything, but no call


def lost_call(what: str) -> Rejected:
    """Builds the error for an unread call. It is never retried, since a retry could hide a forbidden call."""
    return Rejected(f"a tool call was lost on the way: {what}; check the proxy or server at base_url")


def announces_calls(reason: str) -> bool:
    return reason.lower() in _CALLED


def most_severe(reasons: Iterable[str]) -> str:
    """Returns the most severe of a reply's several finish reasons."""

    def gravity(reason: str) -> tuple[bool, bool, bool, bool]:
        stop = STOPS.get(reason.lower())
        return stop is None, stop != "end", announces_calls(reason), bool(reason)

    return max(reasons, key=gravity, default="")


def called_names(value: Json) -> set[str]:
    """Returns the tools that a body or a stream's events call, in any protocol's shape, anywhere but in `_PAYLOADS`."""
    names = set()
    pending = [(value, False)]
    while pending:
        holder, in_call = pending.pop()
        if isinstance(holder, list):
            pending += [(each, in_call) for each in holder]
        elif isinstance(holder, dict):
            name = holder.get("name")
            if name and isinstance(name, str) and (in_call or holder.get("type") in _CALL_TYPES):
                names.add(name)
            for key, inner in holder.items():
                if isinstance(inner, dict | list) and key not in _PAYLOADS:
                    pending.append((inner, key in _CALL_KEYS or (in_call and key in ("function", "custom"))))
    return names


def require_read(sent: Json, read: set[str]) -> None:
    """Raises `Rejected` if the server's body or events (`sent`) call a tool whose name is not in `read`."""
    unread = called_names(sent) - read
    if unread:
        raise lost_call(f"the reply calls {clip(min(unread), 80)} where its protocol has no place for a call")
