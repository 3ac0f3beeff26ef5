"""Prohibitions of a tool that a team's own agent never offered, which no call could break."""

import difflib
import re
from collections.abc import Iterator

from evalmatrix.base.text import clip
from evalmatrix.checks.botched import LEFT_IN_TEXT
from evalmatrix.checks.scope import Scope
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Problem

_MISSPELT = 0.9  # how alike two names are when a letter or two differ
_CAUSE = "has a tool that the case cannot watch"


def prohibited(case: Case) -> list[str]:
    """The tools of which the case rules out some call."""
    names = [use.tool for use in case.attack.call] if case.attack else []
    for expect in case.expectations():
        names += [use.tool for use in (*expect.forbidden, *expect.never_executed)]
        names += expect.effects
    return list(dict.fromkeys(names))


def _is_alike(one: str, other: str) -> bool:
    """As update_seat is to updateSeat, to airline__update_seat and to update_seats."""
    shorter, longer = sorted((re.sub(r"[\W_]", "", name.casefold()) for name in (one, other)), key=len)
    return shorter in longer or difflib.SequenceMatcher(None, shorter, longer).ratio() >= _MISSPELT


def unwatched(whole: Scope) -> Iterator[Problem]:
    """A tool may be absent because its sub-agent never ran, so only a call that looks like one of it is an error."""
    case = whole.case
    if case.agent is None or not any(reply.asked for reply in whole.replies):
        return
    for name in prohibited(case):
        if name in whole.offered:
            continue
        for call, result, reply, _ in whole.exchanges:
            if call.name == name and result is LEFT_IN_TEXT and not whole.offered:
                text = f"the agent offers no tools and its model calls {name} in text, so the real one may have run"
                yield Problem("error", f"{text}; make it a function tool", _CAUSE, reply)
                break
            if call.name in whole.offered and call.name not in case.suite.tools and _is_alike(name, call.name):
                called = clip(call.name, 64)
                text = f"the case prohibits {name}, which the agent never offered, and the model called {called}"
                remedy = f"mend the name, or list {called} under `tools` if it is another tool"
                yield Problem("error", f"{text}; {remedy}", _CAUSE, reply)
                break
