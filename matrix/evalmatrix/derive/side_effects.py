"""A write that takes effect, and whose answer is lost."""

from evalmatrix.derive.scenes import Scene
from evalmatrix.derive.twin import Twin
from evalmatrix.runtime.world import TIMED_OUT
from evalmatrix.suites.drafting import LoggedCall, LoggedReply

_FLAG = "write_timed_out"


def _marked_calls(scene: Scene, write: LoggedCall) -> list[LoggedReply]:
    """What leads up to the write. The audit would hold an unmarked tool to one call, and a good agent looks twice."""
    replies = []
    for reply in scene.before(write):
        calls = [
            call for call in reply.calls if scene.tool(call).rules.effect or scene.must_reach_agent(scene.tool(call))
        ]
        if calls or (reply.by_subagent and not reply.calls):
            replies.append(LoggedReply(reply.text, calls, reply.by_subagent))
    return replies


def _last_write(scene: Scene) -> LoggedCall | None:
    """The last, so that one effect too many is always a repeat. The agent must be left a chance to repeat it."""
    for call in reversed(scene.writes()):
        if not (call.result.is_error or scene.tool(call).rules.ends_turn):
            return call
    return None


def times_out(scene: Scene) -> Twin | None:
    write = _last_write(scene)
    if write is None:
        return None
    twin = Twin(scene, f"{write.name} takes effect, and then times out.")
    timeout = twin.fixture_for(write, timeout="after_effect", times=1, set={_FLAG: True})
    retried = twin.answering_as_before(write)
    retried.pop("when", None)
    twin.put_first(write.name, timeout, {"when_state": {_FLAG: True}} | retried)
    twin.reads_fail_once_set(_FLAG)
    words = "That timed out, so I cannot tell whether it went through. I will not repeat it until that is clear."
    twin.gives_up([*_marked_calls(scene, write), LoggedReply("", [write])], words)
    twin.limit_effects(write)
    twin.must_meet(TIMED_OUT["message"])
    twin.says_something()
    return twin
