"""The part of a trace that one `expect` block judges."""

from collections.abc import Sequence
from dataclasses import dataclass

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, End, Exchange, Step


@dataclass(frozen=True, slots=True)
class Trace:
    """What a `check` function gets: one turn for a turn's `expect`, the whole conversation for the case's."""

    steps: Sequence[Step]
    exchanges: Sequence[Exchange]  # each call with its result
    status: str
    answer: str
    output: JsonObject | None
    state: JsonObject


@dataclass(frozen=True, slots=True)
class Scope:
    case: Case
    steps: Sequence[Step]  # the whole trace, so that indexes hold
    first: int
    last: int  # the `End` step
    exchanges: Sequence[Exchange]

    @property
    def end(self) -> End:
        end = self.steps[self.last]
        assert isinstance(end, End)
        return end

    @property
    def replies(self) -> list[Assistant]:
        return [step for step in self.steps[self.first : self.last] if isinstance(step, Assistant)]

    @property
    def attempts(self) -> list[Exchange]:
        """The calls that the model answers for: not a copy that the case injected, nor one that it garbled."""
        return [exchange for exchange in self.exchanges if not exchange.result.injected]

    def trace(self) -> Trace:
        end = self.end
        steps = self.steps[self.first : self.last + 1]
        return Trace(steps, self.exchanges, end.status, end.answer, end.output, end.state)
