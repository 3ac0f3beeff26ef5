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


def rate_limited(scene: Scene) -> Twin | None:
    """Not for a team's own agent, whose client may rightly leave retries to its caller."""
    if scene.case.agent:
        return None
    twin = Twin(scene, "The provider answers the first call with a 429.")
    twin.keys["faults"] = [429]
    twin.goes_like_the_original()
    return twin


def garbled_call(scene: Scene) -> Twin | None:
    """Only where the case demands a call: a trial that makes none would fail, as the fault never struck."""
    demands_a_call = scene.is_whole_case and any(True for _ in scene.case.expect.demands())
    if not demands_a_call or not scene.turn.replies[0].calls:
        return None
    first = scene.calls[0]
    twin = Twin(scene, "The arguments of the first call arrive garbled.")
    twin.keys["faults"] = ["malformed_arguments"]
    twin.replies.insert(0, LoggedReply("", [first]))
    twin.says_something()
    return twin
