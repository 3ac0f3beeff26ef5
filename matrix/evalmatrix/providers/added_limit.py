"""Living with an output limit that we added. A reply that it cuts short is never the model's failure."""

import re

from evalmatrix.errors import ProviderError, Rejected
from evalmatrix.transcript import Assistant

_MODEST = 4096  # the least that is offered under a cost cap while there is room
_HEADROOM = 4  # times the longest reply so far
_LOWEST = 4000  # a server that refuses this much refuses something else
_ABOUT_THE_LIMIT = re.compile(r"(?i)max_?(?:completion_|output_?|new_)?tokens|maximum context length|maximum tokens")


class AddedLimit:
    """What is learnt of one target's replies, and of the limits that its server takes."""

    def __init__(self, tokens: int, least: int) -> None:
        self.full = tokens
        self._least = least
        self._longest: int | None = None

    def enough(self) -> int:
        if self._longest is None:
            return self.full
        return max(self._least + _MODEST, _HEADROOM * self._longest)

    def taken(self, full: int, output_tokens: int) -> None:
        """The server has answered a call whose full limit was this."""
        self.full = min(self.full, full)
        self._longest = max(self._longest or 0, output_tokens)

    def after_refusal(self, failure: ProviderError, sent: int) -> int | None:
        """A lower limit to try, if the server may have refused ours as more than its model can write."""
        if not isinstance(failure, Rejected) or not _ABOUT_THE_LIMIT.search(str(failure)):
            return None
        lower = sent // 2
        return lower if lower >= max(_LOWEST, self._least) else None


def reached(reply: Assistant, limit: int) -> bool:
    """A cut call can be reported as a malformed one, and llama.cpp's Responses reports no cut at all."""
    if reply.usage is None:
        return reply.stop == "truncated"
    if reply.stop == "truncated":  # far below the limit, it was the context window or the server's own limit
        return reply.usage.all_output >= limit / 2
    return reply.usage.all_output >= limit


def may_be_cut(reply: Assistant, limit: int) -> bool:
    """Under a very low limit, any doubt is put down to it."""
    return reached(reply, limit) or (limit < _MODEST and reply.stop in ("truncated", "malformed"))
