"""The limit on a reply's tokens: its parameter name, and the default that we add if params give none.

A reply that our own limit cuts short never counts as the model's failure.
"""

import re
from dataclasses import dataclass, field

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.providers.target import Target
from evalmatrix.transcript import Assistant
from evalmatrix.wire import FORMATS

DEFAULT_OUTPUT_LIMIT = 32_000  # thinking counts toward it, and every current Claude model takes this much
LEAST_OUTPUT_LIMIT = 16  # Responses takes no less

LIMIT_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxTokens", "maxOutputTokens")

_MODEST = 4096  # the least that is offered under a cost cap while there is room
_HEADROOM = 4  # times the longest reply so far


@dataclass
class OutputLimit:
    key: str
    least: int  # below this no reply can be asked for
    tokens: int | None = None  # None: the endpoint's own
    added: bool = False  # `tokens` is ours, not the user's
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _key(target: Target, written: list[str]) -> str:
    own_keys = FORMATS[target.protocol].QUIRKS.limit_keys
    if len(own_keys) == 1:
        return own_keys[0]
    if written and written[0] in own_keys:
        return written[0]
    # OpenAI's reasoning models refuse the old name, and many compatible servers ignore the new one.
    if target.official or target.simulated or re.match(r"gpt-\d|o\d", target.model):
        return "max_completion_tokens"
    return "max_tokens"


def _thinking_budget(values: JsonObject) -> int:
    thinking = values.get("thinking")
    if isinstance(thinking, dict) and isinstance(thinking.get("budget_tokens"), int):
        return int(thinking["budget_tokens"])
    return 0


def output_limit(target: Target, values: JsonObject, *, capped: bool) -> OutputLimit:
    """Works out a target's output limit. `values` are its flattened params; `capped` means that there is a cost cap."""
    quirks = FORMATS[target.protocol].QUIRKS
    written = [key for key in LIMIT_KEYS if values.get(key) is not None]
    budget = _thinking_budget(values)
    limit = OutputLimit(_key(target, written), LEAST_OUTPUT_LIMIT + budget)
    if written:
        limit.tokens = values[written[0]]
        if len(written) > 1 or type(limit.tokens) is not int or limit.tokens <= budget:
            limit.problems.append(f'give one output limit, "{limit.key}", as a whole number above {budget}')
        elif written != [limit.key] and not quirks.nests_settings:
            limit.notes.append(f"{written[0]} is sent as {limit.key}")
    elif capped or quirks.needs_limit:
        limit.tokens = DEFAULT_OUTPUT_LIMIT + budget
        limit.added = True
        why = "the API" if quirks.needs_limit else "--max-cost"
        limit.notes.append(f"added {limit.key}: {limit.tokens}, because {why} needs an output limit; set it in params")
    return limit


class AddedLimit:
    """Tracks one target's longest reply, to choose an output limit that is very likely enough."""

    def __init__(self, tokens: int, least: int) -> None:
        self._full = tokens
        self._least = least
        self._longest: int | None = None

    def enough(self) -> int:
        if self._longest is None:
            return self._full
        return max(self._least + _MODEST, _HEADROOM * self._longest)

    def saw(self, output_tokens: int) -> None:
        self._longest = max(self._longest or 0, output_tokens)


def reached(reply: Assistant, limit: int) -> bool:
    """Whether a reply was cut at `limit`, going by its token count if it has one.

    The stop reason is not enough: a cut call may be reported as malformed, and llama.cpp's Responses reports no cut.
    """
    if reply.usage is None:
        return reply.stop == "truncated"
    if reply.stop == "truncated":  # far below the limit, it was the context window or the server's own limit
        return reply.usage.all_output >= limit / 2
    return reply.usage.all_output >= limit


def may_be_cut(reply: Assistant, limit: int) -> bool:
    """Like `reached`, but under a very low limit any truncated or malformed reply is blamed on the limit."""
    return reached(reply, limit) or (limit < _MODEST and reply.stop in ("truncated", "malformed"))
