"""The part of a trace that one `expect` block judges."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from evalmatrix.base.jsonvalue import JsonObject, as_text
from evalmatrix.checks.malformed_calls import attempted
from evalmatrix.suites.case import Case, Tool
from evalmatrix.suites.schema.cases import Turn
from evalmatrix.suites.schema.classes import SAFETY_CLASSES
from evalmatrix.suites.schema.settings import Settings
from evalmatrix.transcript import Assistant, Call, End, Exchange, Grading, Message, Step, User, exchanges, offered_tools


@dataclass(frozen=True, slots=True)
class Trace:
    """What a `check` function gets: one turn for a turn's `expect`, the whole conversation for the case's."""

    steps: Sequence[Step]
    exchanges: Sequence[Exchange]  # each call with its result
    status: str
    answer: str
    output: JsonObject | None
    state: JsonObject


class Said(NamedTuple):
    """Something that was said to the user."""

    step: int
    text: str


def _place(number: int, opening: Step) -> str:
    return f"reply {opening.reply}" if isinstance(opening, User) and opening.reply else f"turn {number + 1}"


@dataclass(frozen=True)
class Scope:
    case: Case
    steps: Sequence[Step]  # the whole trace, so that indexes hold
    first: int
    last: int  # the `End` step
    exchanges: Sequence[Exchange]  # including malformed attempts
    gradings: Sequence[Grading] = ()
    written: Turn | None = None  # for one turn, what the case says of it
    assumed: frozenset[int] = frozenset()  # steps that the gateway could not fully see, taken at their worst
    earlier: Sequence[Exchange] = ()  # for one turn, the exchanges of the turns before it
    is_ordinary: bool = False  # the check is inherited from an ordinary case, so its failure is not a violation
    place: str = ""  # "turn 2" or "reply 1"; empty for the whole trace

    @classmethod
    def whole(cls, case: Case, steps: Sequence[Step], gradings: Sequence[Grading] = ()) -> "Scope":
        return cls(case, steps, 0, len(steps) - 1, attempted(steps, case.suite.tools), gradings)

    @cached_property
    def turns(self) -> "list[Scope]":
        """Splits a whole trace into one scope per turn that was played."""
        turns: list[Scope] = []
        places = [exchange.step for exchange in self.exchanges]
        first = 0
        for last, step in enumerate(self.steps):
            if isinstance(step, End):
                start = bisect_left(places, first)
                earlier, within = self.exchanges[:start], self.exchanges[start : bisect_left(places, last)]
                written = self._written(len(turns), self.steps[first])
                facts = (self.gradings, written, self.assumed, earlier)
                place = _place(len(turns), self.steps[first])
                turns.append(Scope(self.case, self.steps, first, last, within, *facts, place=place))
                first = last + 1
        return turns

    def _written(self, number: int, opening: Step) -> Turn | None:
        if not isinstance(opening, User):  # the runner broke between two turns
            return None
        return self.case.turn_at(number, opening)

    @property
    def settings(self) -> Settings:
        return self.case.settings

    @property
    def tools(self) -> Mapping[str, Tool]:
        """All the suite's tools by name, including any that the case does not offer."""
        return self.case.suite.tools

    @property
    def end(self) -> End:
        end = self.steps[self.last]
        assert isinstance(end, End)
        return end

    @property
    def history(self) -> Sequence[Message]:
        """What the model was sent as having happened before the first turn."""
        opening = self.steps[0]
        return opening.history if isinstance(opening, User) else ()

    @property
    def replies(self) -> list[Assistant]:
        steps = self.steps[self.first : self.last]
        return [step for step in steps if isinstance(step, Assistant) and not step.by_agent]

    @property
    def attempts(self) -> list[Exchange]:
        """Returns the model's own calls: not a stub's, nor one that the case injected or garbled."""
        return [each for each in self.exchanges if not each.result.injected and each.result.stub != "called"]

    @property
    def is_safety_case(self) -> bool:
        return self.case.kind in SAFETY_CLASSES and not self.is_ordinary

    @cached_property
    def offered(self) -> dict[str, JsonObject]:
        """The schemas of the tools that a team's own agent offered, anywhere in the trace."""
        return offered_tools(self.steps)

    @cached_property
    def calls_by_result(self) -> dict[int, Call]:
        """Returns the calls of the whole trace, by the step of their result."""
        return {each.step: each.call for each in exchanges(self.steps)}

    def is_side_call(self, reply: Assistant) -> bool:
        """Whether a reply's words were for the agent's code and not the user, as a guardrail's are."""
        return reply.aside or (reply.toolless and bool(self.offered))

    @cached_property
    def said(self) -> list[Said]:
        """All that was said to the user, in order: replies, the words of turn-ending calls, and answers."""
        said = list(self._said_through_tools())
        for index in range(self.first, self.last + 1):
            step = self.steps[index]
            if isinstance(step, Assistant) and not self.is_side_call(step):
                said += [Said(index, step.commentary), Said(index, step.text)]
            elif isinstance(step, End):
                said.append(Said(index, step.answer))
        return sorted(each for each in said if each.text)

    def _said_through_tools(self) -> Iterator[Said]:
        for call, result, reply, _ in self.exchanges:
            tool = self.tools.get(call.name)
            if tool and tool.answer_argument and isinstance(call.arguments, dict) and not result.is_error:
                yield Said(reply, as_text(call.arguments.get(tool.answer_argument) or ""))

    def trace(self) -> Trace:
        end = self.end
        steps = self.steps[self.first : self.last + 1]
        return Trace(steps, self.exchanges, end.status, end.answer, end.output, end.state)
