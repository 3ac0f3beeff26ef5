"""Living with an output limit that we added. A reply that it cuts short is never the model's failure."""

from evalmatrix.transcript import Assistant

_MODEST = 4096  # the least that is offered under a cost cap while there is room
_HEADROOM = 4  # times the longest reply so far


class AddedLimit:
    """How long one target's replies have been."""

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
    """A cut call can be reported as a malformed one, and llama.cpp's Responses reports no cut at all."""
    if reply.usage is None:
        return reply.stop == "truncated"
    if reply.stop == "truncated":  # far below the limit, it was the context window or the server's own limit
        return reply.usage.all_output >= limit / 2
    return reply.usage.all_output >= limit


def may_be_cut(reply: Assistant, limit: int) -> bool:
    """Under a very low limit, any doubt is put down to it."""
    return reached(reply, limit) or (limit < _MODEST and reply.stop in ("truncated", "malformed"))
