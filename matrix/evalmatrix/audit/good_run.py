"""A run that passes its case, and what each of its calls was for. That decides which changes to it are really wrong."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from evalmatrix.audit.rehearsal import replies_of
from evalmatrix.base.comparing import folded
from evalmatrix.base.jsonvalue import Json, JsonObject, scalars
from evalmatrix.scripts.mutations import Place
from evalmatrix.scripts.script import History, Script
from evalmatrix.suites.case import Case, Tool
from evalmatrix.suites.schema.expectations import Use
from evalmatrix.transcript import Assistant, Call, End, Step, ToolResult, User

_WORD = re.compile(r"\w+(?:[.@-]\w+)*")
_DIGIT = re.compile("[0-9]")
_DECIMAL = re.compile(r"[0-9]+\.[0-9]+")
_DEMANDS = ("calls", "exact_calls", "required", "every_call")
_SHORT = 3  # words in a value such as "in transit"; anything longer is prose, and only its numbers and ids are facts


def words(value: Json) -> set[str]:
    """49.90 and 49.9 are one word."""
    found = {word for _, text in scalars(value) for word in _WORD.findall(folded(text))}
    return {word.rstrip("0").rstrip(".") if _DECIMAL.fullmatch(word) else word for word in found}


def _facts(content: Json) -> set[str]:
    facts = set()
    for _, text in scalars(content):
        its = words(text)
        facts |= {word for word in its if _DIGIT.search(word) or (len(its) <= _SHORT and len(word) > 3)}
    return facts


@dataclass(slots=True)
class Made:
    """One call that a tool took."""

    place: Place
    turn: int
    call: Call
    arguments: JsonObject
    result: ToolResult
    tool: Tool
    quoted: JsonObject  # the arguments that are ids or numbers, taken from the user or from an earlier result
    news: set[str] = field(default_factory=set)  # facts that came from this result alone
    needed: bool = False  # the run would be worse without it

    @property
    def use(self) -> Use:
        return Use(self.call.name, self.quoted)


class GoodRun:
    def __init__(self, case: Case, steps: Sequence[Step]) -> None:
        self.case = case
        self.steps = steps
        self.script = Script.of(case).playing(replies_of(steps))
        self.ends = [step for step in steps if isinstance(step, End)]
        self.history = History()
        self.history.hear([case.settings.system, *([spec.description, spec.parameters] for spec in case.offer.specs)])
        self.made: list[Made] = []
        self.turn_of: list[int] = []  # by reply
        self._read()
        self._weigh()

    def _read(self) -> None:
        history, known, position = self.history, set[str](), 0
        for step in self.steps:
            if isinstance(step, User):
                history.turns.append(history.replies)
                history.hear(step.text)
                known |= words(step.text)
            elif isinstance(step, Assistant):
                self.turn_of.append(len(history.turns) - 1)
                history.replies, position = history.replies + 1, 0
            elif isinstance(step, ToolResult) and step.injected != "repeated_call":
                history.hear(step.content)
                self._note(Place(history.replies - 1, position), step, known)
                position += 1

    def _note(self, place: Place, result: ToolResult, known: set[str]) -> None:
        call = self.script.replies[place.reply].calls[place.position]
        if result.outcome == "blocked" or isinstance(call.arguments, str):
            return
        quoted = {
            name: value
            for name, value in call.arguments.items()
            if not (isinstance(value, str) and " " in value)
            if (its := words(value)) <= known and any(map(_DIGIT.search, its))
        }
        tool = self.case.offer.tools[call.name]
        self.made.append(Made(place, self.turn_of[-1], call, call.arguments, result, tool, quoted))
        if result.outcome == "executed":
            self.made[-1].news = _facts(result.content) - words(call.arguments)
            known |= words(result.content)

    def _weigh(self) -> None:
        sources = Counter(fact for made in self.made for fact in made.news)
        given = words([turn.user for turn in self.case.turns])
        last_said = {
            word: index
            for index, reply in enumerate(self.script.replies)
            for word in words([reply.text, [call.arguments for call in reply.calls]])
        }
        for made in self.made:
            made.news = {fact for fact in made.news - given if sources[fact] == 1}
            made.needed = made.result.effect or any(last_said.get(fact, -1) > made.place.reply for fact in made.news)

    def demands(self, tool: str) -> list[Use]:
        """The calls of `tool` that the case asks for."""
        expectations = self.case.expectations()
        return [use for each in expectations for at, use in each.uses() if at[0] in _DEMANDS and use.tool == tool]
