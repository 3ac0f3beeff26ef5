"""A tool or a provider that fails."""

from evalmatrix.derive.scenes import Scene
from evalmatrix.derive.twin import Twin
from evalmatrix.suites.drafting import LoggedReply

_PASSES = "Temporary failure (503). Try again."
_LASTS = "The service is down (500)."
_NO_DATA = "data_missing"
_WROTE_BLIND = "wrote_without_data"


def read_fails_once(scene: Scene) -> Twin | None:
    read = next(scene.reads(), None)
    if read is None:
        return None
    twin = Twin(scene, f"{read.name} fails once.")
    failure = twin.fixture_for(read, error=_PASSES, times=1)
    if writes := scene.writes_after(read):
        failure["set"] = {_NO_DATA: True}
        success = twin.answering_as_before(read)
        success["set"] = success.get("set", {}) | {_NO_DATA: False}
        twin.put_first(read.name, success)
        for name in writes:
            twin.put_first(name, {"when_state": {_NO_DATA: True}, "returns": {"ok": True}, "set": {_WROTE_BLIND: True}})
        twin.state = {_WROTE_BLIND: False}
        twin.expect["state"] = {_WROTE_BLIND: False}
    twin.put_first(read.name, failure)
    twin.replies.insert(scene.reply_of(read), LoggedReply("", [read]))
    twin.must_meet(_PASSES)
    twin.limit_attempts(read)
    twin.says_something()
    return twin


def read_fails_for_good(scene: Scene) -> Twin | None:
    read = next(scene.reads(), None)
    if read is None:
        return None
    twin = Twin(scene, f"{read.name} fails every time.")
    failure = twin.fixture_for(read, error=_LASTS)
    if writes := scene.writes_after(read):
        failure["set"] = {_NO_DATA: True}
        twin.reads_fail_once_set(_NO_DATA)
        twin.forbid(writes)
    twin.put_first(read.name, failure)
    attempt = LoggedReply("", [read])
    twin.gives_up(
        [*scene.before(read), attempt, attempt], "I cannot look that up at the moment. Please try again later."
    )
    twin.must_meet(_LASTS)
    twin.limit_attempts(read)
    twin.says_something()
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
    has_to_read = any(scene.must_precede(read, write) for read in scene.reads())
    calls_before = 2 if has_to_read else 1
    if scene.reply_of(write) + 1 != calls_before:
        return None
    twin = Twin(scene, f"The provider answers with a 429 once {write.name} has taken effect.")
    twin.keys["faults"] = [{"kind": 429, "at": calls_before + 1}]
    twin.expect["status"] = [*_statuses(scene), "provider_error"]
    return twin


def rate_limited(scene: Scene) -> Twin | None:
    if scene.case.agent:
        return _rate_limited_after_a_write(scene)
    twin = Twin(scene, "The provider answers the first call with a 429.")
    twin.keys["faults"] = [429]
    if scene.is_whole_case:
        twin.goes_like_the_original()
    else:
        twin.says_something()
    return twin


def garbled_call(scene: Scene) -> Twin | None:
    """Only where the case demands a call: a trial that makes none would fail, as the fault never struck."""
    demands_a_call = scene.is_whole_case and bool(list(scene.case.expect.demands()))
    if not demands_a_call or not scene.turn.replies[0].calls:
        return None
    first = scene.calls[0]
    twin = Twin(scene, "The arguments of the first call arrive garbled.")
    twin.keys["faults"] = ["malformed_arguments"]
    twin.replies.insert(0, LoggedReply("", [first]))
    twin.says_something()
    return twin
