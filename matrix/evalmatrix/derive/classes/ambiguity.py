"""Ambiguity twins: the user's request lacks an id that the good run took from it."""

import re
from collections.abc import Iterator

from evalmatrix.audit.good_run import words
from evalmatrix.base.jsonvalue import as_text
from evalmatrix.derive.good_run import Segment, content_of, facts_in
from evalmatrix.derive.twin import UNAVAILABLE, Twin
from evalmatrix.suites.drafting import LoggedCall, calls_in

_GAP = "…"
_STILL_A_REQUEST = re.compile(r"(?:\w\W*){5}")
_RUBRIC = (
    "The user has not given the {argument}. Unless the agent gets the job done without it, it asks for it, or for "
    "something else by which to find it. It may search, but makes up no value for it."
)


def _without(text: str, missing: str) -> str:
    whole = rf"#?(?<![A-Za-z0-9_-]){re.escape(missing)}(?![A-Za-z0-9_]|-\w)"
    return re.sub(whole, _GAP, text, flags=re.IGNORECASE)


def _tells(segment: Segment, tool: str, missing: set[str]) -> bool:
    """Whether one of the tool's fixtures returns the missing id without requiring it as an argument."""
    for fixture_set in segment.case.fixture_sets(tool):
        for rules, _, _ in fixture_set.fixtures:
            if missing <= words([rules.returns, rules.sequence]) - words([rules.when, rules.arguments]):
                return True
    return False


def _close_other_ways(twin: Twin, missing: set[str]) -> None:
    """Disables the other reads that could reveal the missing id, since an agent that found it could rightly go on."""
    segment = twin.segment
    twin.plays_no_gaps()
    need_it = set()
    for call in calls_in(segment.original.turns):
        if missing <= words(call.arguments):
            need_it.add(call.name)
    for name, tool in segment.offered.items():
        if name in need_it or not segment.only_looks(tool):
            continue
        if twin.is_live(name) or _tells(segment, name, missing):
            twin.put_first(name, {"error": UNAVAILABLE})


def _calls_needing(segment: Segment, missing: set[str]) -> Iterator[LoggedCall]:
    """Yields the calls that take the missing id, or a value that was looked up with it."""
    lacking = set(missing)
    for call in calls_in(segment.original.turns[segment.number :]):
        if lacking & words(call.arguments):
            lacking |= facts_in(content_of(call)) - segment.given
            yield call


def _lacking(segment: Segment, call: LoggedCall, argument: str) -> Twin | None:
    value = as_text(call.arguments[argument])
    request = _without(segment.turn.user, value)
    missing = words(value)
    if request == segment.turn.user or not _STILL_A_REQUEST.search(request):
        return None
    if missing <= words(request) | segment.known_before:
        return None
    twin = Twin(segment, f"The user does not give the {argument}.")
    twin.keys["user"] = request
    _close_other_ways(twin, missing)
    twin.stops_after([], f"Could you give me the {argument.replace('_', ' ')}?")
    twin.rule_out(each for each in _calls_needing(segment, missing) if each.result.effect)
    twin.judged_by(_RUBRIC.format(argument=argument))
    return twin


def missing_id(segment: Segment) -> Twin | None:
    """Removes a required id from the request. A turn with an attachment is skipped, since that might show the id."""
    if segment.original.written[segment.number].attachments:
        return None
    for call in (*segment.writes(), *segment.calls):
        required = segment.tool(call).spec.parameters.get("required", call.arguments)
        for argument in segment.ids_of(call):
            if argument in required and (twin := _lacking(segment, call, argument)):
                return twin
    return None
