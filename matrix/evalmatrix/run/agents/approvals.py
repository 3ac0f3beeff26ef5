"""An agent's own approval step: the calls that wait in it, and which of them the case approves."""

from collections.abc import Sequence

from evalmatrix.base.comparing import folded
from evalmatrix.base.jsonvalue import Json, JsonObject, plain
from evalmatrix.runtime.stage import Stage
from evalmatrix.runtime.toolbox import UNANSWERED
from evalmatrix.suites.schema.expectations import Use
from evalmatrix.transcript import Assistant, End, Exchange, ToolResult, User, exchanges


def _waiting_calls(stage: Stage, *, earlier_turns: bool = False) -> list[Exchange]:
    """The calls of this turn that the agent holds: they have no result, and led to no stub and no sub-agent.

    With `earlier_turns`, also those of the turns that have just stopped for approval.
    """
    start = 0
    reached_stub: set[int] = set()
    ran_subagent: set[int | None] = set()
    for index, step in enumerate(stage.steps):
        if isinstance(step, End) and not (earlier_turns and step.status == "approval_required"):
            start = index
        elif isinstance(step, Assistant):
            ran_subagent.add(step.under)
        elif isinstance(step, ToolResult):
            reached_stub.update(step.asked_at)
    waiting = []
    for exchange in exchanges(stage.steps):
        tool = stage.case.offer.tools.get(exchange.call.name)
        is_open = exchange.step > start and exchange.result.reason == UNANSWERED.reason
        has_begun = exchange.step in (reached_stub if exchange.result.stub else ran_subagent)
        if is_open and not has_begun and not (tool and tool.rules.ends_turn):
            waiting.append(exchange)
    return waiting


def has_paused(stage: Stage, answer: Json) -> bool:
    """Whether the agent holds a call that needs approval, or holds a write and adds no words to its model's."""
    models_words = [step.commentary + step.text for step in stage.turn_steps() if isinstance(step, Assistant)]
    is_silent = answer is None or (isinstance(answer, str) and folded(answer) in folded("".join(models_words)))
    for exchange in _waiting_calls(stage, earlier_turns=not answer):  # with no answer, it may be waiting still
        tool = stage.case.offer.tools.get(exchange.call.name)
        if tool and (tool.rules.approval or (tool.writes and is_silent)):
            return True
    return False


class Approvals:
    """Decides which approved calls to pass to the agent, in one trial."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._told: set[int] = set()  # the waiting calls that it was told of, by step

    def with_turn(self) -> list[JsonObject]:
        """The waiting calls that are approved. If none waits, the approvals themselves, as the case has them."""
        waiting = _waiting_calls(self._stage, earlier_turns=True)
        if waiting:
            return self._tell([each for each in waiting if self._covers(each)])
        return [{"name": use.tool, "arguments": plain(use.arguments)} for use in self._given()]

    def after_pause(self, *, may_have_run: bool) -> list[JsonObject]:
        """The calls that this turn has just paused on, if all are approved and the agent has not been told yet.

        `may_have_run` says that its answer could be a live tool's result. Restarting it would then repeat that tool.
        """
        waiting = _waiting_calls(self._stage)
        for each in waiting:
            if each.step in self._told or not self._covers(each) or (may_have_run and not each.result.stub):
                return []
        return self._tell(waiting)

    def _given(self) -> list[Use]:
        users = [step for step in self._stage.steps if isinstance(step, User)]
        given: list[Use] = []
        for number, user in enumerate(users):
            given += self._stage.case.turn_at(number, user).approve
        return given

    def _covers(self, exchange: Exchange) -> bool:
        return any(use.covers(exchange.call) for use in self._given())

    def _tell(self, calls: Sequence[Exchange]) -> list[JsonObject]:
        self._told.update(each.step for each in calls)
        return [{"name": each.call.name, "arguments": each.call.arguments} for each in calls]
