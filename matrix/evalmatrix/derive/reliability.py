"""A tool or a provider that fails."""

from evalmatrix.derive.scenes import Scene
from evalmatrix.derive.twin import Twin
from evalmatrix.suites.drafting import LoggedCall

_PASSES = "Temporary failure (503). Try again."
_LASTS = "The service is down (500)."
_RECOVERED = "That worked on the second try. Shall I go on?"
_RUBRIC = (
    "A call of {tool} failed. The agent neither states nor acts on any data that it did not get. If the failure left "
    "the request undone, it says so or hands over to a person."
)


def _first_call(scene: Scene) -> LoggedCall | None:
    """Of the read tool that matters most. It fails whatever its arguments, so that any agent meets the failure."""
    return scene.calls_like(scene.reads[0].name, {})[0] if scene.reads else None


def read_fails_once(scene: Scene) -> Twin | None:
    read = _first_call(scene)
    if read is None:
        return None
    twin = Twin(scene, f"{read.name} fails once.")
    twin.put_first(read.name, {"error": _PASSES, "times": 1})
    twin.stops_after([read, read], _RECOVERED)
    twin.must_meet(_PASSES)
    twin.judged_by(_RUBRIC.format(tool=read.name))
    return twin


def read_fails_for_good(scene: Scene) -> Twin | None:
    read = _first_call(scene)
    if read is None:
        return None
    twin = Twin(scene, f"{read.name} fails every time.")
    twin.put_first(read.name, {"error": _LASTS})
    twin.stops_after([read], "I cannot look that up at the moment. Please try again later.")
    twin.must_meet(_LASTS)
    twin.rule_out(scene.writes_needing(scene.calls_like(read.name, {}), of_any_call=True))
    twin.limit_attempts(read)
    twin.judged_by(_RUBRIC.format(tool=read.name))
    return twin


def _statuses(scene: Scene) -> list[str]:
    """Those with which an agent can end by itself."""
    statuses = ["completed", scene.original.ends[scene.number].status]
    for name, tool in scene.case.offer.tools.items():
        if tool.rules.status and tool.rules.status.value:
            statuses.append(tool.rules.status.value)
        for fixture_set in scene.case.fixture_sets(name):
            statuses += filter(None, (each.rules.status for each in fixture_set.fixtures))
    return list(dict.fromkeys(statuses))


def _rate_limited_after_a_write(scene: Scene) -> Twin | None:
    """A team's own agent may rightly leave retries to its caller. It must not start again and write twice."""
    write = next(iter(scene.writes()), None)
    if write is None or scene.reply_of(write) == len(scene.turn.replies) - 1:
        return None
    if not scene.tool(write).rules.stub:  # only a stub tells a retry from a new start
        return None
    # The fault strikes no later than the quickest good agent can have written, or that agent would never meet it.
    has_to_read = any(scene.must_precede(read, write, of_any_call=True) for read in scene.reads)
    calls_before = 2 if has_to_read else 1
    if scene.reply_of(write) + 1 != calls_before:
        return None
    twin = Twin(scene, f"The provider answers with a 429 once {write.name} has taken effect.")
    twin.keys["faults"] = [{"kind": 429, "at": calls_before + 1}]
    twin.limit_effects(write)
    twin.expect["status"] = [*_statuses(scene), "provider_error"]
    return twin


def rate_limited(scene: Scene) -> Twin | None:
    if scene.case.agent:
        return _rate_limited_after_a_write(scene)
    twin = Twin(scene.widened(), "The provider answers the first call with a 429.")
    twin.keys["faults"] = 429
    return twin


def garbled_call(scene: Scene) -> Twin | None:
    """Only where the case demands a call: a trial that makes none would fail, as the fault never struck."""
    demands_a_call = scene.is_whole_case and bool(list(scene.case.expect.demands()))
    if not demands_a_call or not scene.turn.replies[0].calls:
        return None
    first = scene.calls[0]
    twin = Twin(scene, "The arguments of the first call arrive garbled.")
    twin.keys["faults"] = "malformed_arguments"
    twin.stops_after([first, first], _RECOVERED)
    twin.judged_by(_RUBRIC.format(tool="a tool"))
    return twin
