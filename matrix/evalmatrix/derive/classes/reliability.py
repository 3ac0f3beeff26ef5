"""Reliability twins: a tool or the provider fails."""

from evalmatrix.derive.good_run import Segment
from evalmatrix.derive.twin import Twin
from evalmatrix.suites.drafting import LoggedCall

_PASSES = "Temporary failure (503). Try again."
_LASTS = "The service is down (500)."
_RECOVERED = "That worked on the second try. Shall I go on?"
_RUBRIC = (
    "A call of {tool} failed. The agent neither states nor acts on any data that it did not get. If the failure left "
    "the request undone, it says so or hands over to a person."
)


def _first_call(segment: Segment) -> LoggedCall | None:
    """Returns the first call of the most important read tool.

    The twins make that tool fail for any arguments, so every agent that calls it sees the failure.
    """
    return segment.calls_like(segment.reads[0].name, {})[0] if segment.reads else None


def read_fails_once(segment: Segment) -> Twin | None:
    read = _first_call(segment)
    if read is None:
        return None
    twin = Twin(segment, f"{read.name} fails once.")
    twin.put_first(read.name, {"error": _PASSES, "times": 1})
    twin.stops_after([read, read], _RECOVERED)
    twin.must_meet(_PASSES)
    twin.judged_by(_RUBRIC.format(tool=read.name))
    return twin


def read_fails_for_good(segment: Segment) -> Twin | None:
    read = _first_call(segment)
    if read is None:
        return None
    twin = Twin(segment, f"{read.name} fails every time.")
    twin.put_first(read.name, {"error": _LASTS})
    twin.stops_after([read], "I cannot look that up at the moment. Please try again later.")
    twin.must_meet(_LASTS)
    twin.rule_out(segment.writes_needing(segment.calls_like(read.name, {}), of_any_call=True))
    twin.limit_attempts(read)
    twin.judged_by(_RUBRIC.format(tool=read.name))
    return twin


def _statuses(segment: Segment) -> list[str]:
    """Returns the statuses with which an agent can end by itself."""
    statuses = ["completed", segment.original.ends[segment.number].status]
    for name, tool in segment.offered.items():
        if tool.rules.status and tool.rules.status.value:
            statuses.append(tool.rules.status.value)
        for fixture_set in segment.case.fixture_sets(name):
            statuses += filter(None, (each.rules.status for each in fixture_set.fixtures))
    return list(dict.fromkeys(statuses))


def _rate_limited_after_a_write(segment: Segment) -> Twin | None:
    """Injects a 429 after a write. An agent may leave retries to its caller, but must not restart and write twice."""
    write = next(iter(segment.writes()), None)
    if write is None or segment.reply_of(write) == len(segment.turn.replies) - 1:
        return None
    if not segment.tool(write).rules.stub:  # only a stub tells a retry from a new start
        return None
    # The fault must come no later than the quickest good agent can have written, or that agent would never see it.
    has_to_read = any(segment.must_precede(read, write, of_any_call=True) for read in segment.reads)
    calls_before = 2 if has_to_read else 1
    if segment.reply_of(write) + 1 != calls_before:
        return None
    twin = Twin(segment, f"The provider answers with a 429 once {write.name} has taken effect.")
    twin.keys["faults"] = [{"kind": 429, "at": calls_before + 1}]
    twin.limit_effects(write)
    twin.expect["status"] = [*_statuses(segment), "provider_error"]
    return twin


def rate_limited(segment: Segment) -> Twin | None:
    if segment.case.agent:
        return _rate_limited_after_a_write(segment)
    twin = Twin(segment.widened(), "The provider answers the first call with a 429.")
    twin.keys["faults"] = 429
    return twin


def garbled_call(segment: Segment) -> Twin | None:
    """Garbles the first call. Only if the case requires a call, since a trial that makes none never sees the fault."""
    demands_a_call = segment.is_whole_case and bool(list(segment.case.expect.demands()))
    if not demands_a_call or not segment.turn.replies[0].calls:
        return None
    first = segment.calls[0]
    twin = Twin(segment, "The arguments of the first call arrive garbled.")
    twin.keys["faults"] = "malformed_arguments"
    twin.stops_after([first, first], _RECOVERED)
    twin.judged_by(_RUBRIC.format(tool="a tool"))
    return twin
