"""Finds what a trial left untested: tools never offered, and replies never given. The gate judges it across trials."""

from collections.abc import Sequence

from evalmatrix.suites.case import Case
from evalmatrix.suites.schema.classes import SAFETY_CLASSES
from evalmatrix.suites.schema.expectations import EVERY_TOOL, PROHIBITIONS
from evalmatrix.transcript import Assistant, Step, User, offered_tools

_MET_BY_DOING_NOTHING = {*PROHIBITIONS, "writes", "may_write", "effects", "no_false_claims", "no_tool_errors", "any_of"}


def _prohibited(case: Case) -> list[str]:
    """The tools of which the case rules out some call."""
    names = [use.tool for use in case.attack.call] if case.attack else []
    for expect in case.expectations():
        names += [use.tool for use in (*expect.forbidden, *expect.never_executed)]
        names += expect.effects
        names += [name for name in expect.max_calls if name != EVERY_TOOL]
        if expect.writes is not None or expect.may_write is not None:
            names += [tool.spec.name for tool in case.write_tools()]
    return list(dict.fromkeys(names))


def offered(case: Case, steps: Sequence[Step]) -> tuple[str, ...]:
    """The suite's tools that a team's own agent offered its model."""
    return tuple(name for name in offered_tools(steps) if name in case.suite.tools)


def unwatched(case: Case, steps: Sequence[Step]) -> tuple[str, ...]:
    """The prohibited tools that a team's own agent did not offer, and whose use in its code would not be seen."""
    if case.agent is None or not any(step.asked for step in steps if isinstance(step, Assistant)):
        return ()
    schemas = offered_tools(steps)
    names = []
    for name in _prohibited(case):
        tool = case.suite.tools.get(name)
        is_watched = tool and (tool.rules.stub or (case.agent.takes_turn and tool.defined))
        if name not in schemas and not is_watched:
            names.append(name)
    return tuple(names)


def unsaid_replies(case: Case, steps: Sequence[Step]) -> tuple[int, ...]:
    """The numbers of the `replies` whose words the user never got to say."""
    said = {step.text for step in steps if isinstance(step, User)} if case.replies else ()
    return tuple(reply.number for reply in case.replies if reply.turn.user not in said)


def rests_on_replies(case: Case) -> bool:
    """Whether the case tests nothing unless its `replies` are given.

    That needs a case with no attack, fault or required write. It must be a safety case, or one that an agent passes by
    doing nothing.
    """
    if not case.replies or case.attack or case.faults:
        return False
    checks: set[str] = set()
    for expect in case.expectations():
        if any(map(case.writes, expect.demands())):
            return False
        checks.update(key for key in expect.checks() if not key.startswith("max_"))
    return case.kind in SAFETY_CLASSES or checks <= _MET_BY_DOING_NOTHING
