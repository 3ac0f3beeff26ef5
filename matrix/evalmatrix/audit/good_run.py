"""Analyses a run that passes its case, to learn what each call was for and so which mutations are really wrong."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from evalmatrix.audit.offline import play, script_of
from evalmatrix.base.comparing import folded
from evalmatrix.base.jsonvalue import Json, JsonObject, scalars
from evalmatrix.scripts import mutations
from evalmatrix.scripts.mutations import Place
from evalmatrix.scripts.progress import Progress
from evalmatrix.scripts.script import Script
from evalmatrix.suites.case import Case, Tool
from evalmatrix.suites.schema.cases import Turn
from evalmatrix.suites.schema.expectations import Use
from evalmatrix.transcript import Assistant, Call, End, Message, Step, ToolResult, User

T = TypeVar("T")

MAX_PLACES = 6  # per tool and kind of bad agent; each replays the whole run, so no limit would mean quadratic time

_WORD = re.compile(r"\w+(?:[.@-]\w+)*")
_DIGIT = re.compile("[0-9]")
_DECIMAL = re.compile(r"[0-9]+\.[0-9]+")
_SHORT = 3  # words in a value such as "in transit"; anything longer is prose, and only its numbers and ids are facts


def spread(items: Sequence[T]) -> list[T]:
    """Samples at most MAX_PLACES items, evenly from the first to the last."""
    if len(items) <= MAX_PLACES:
        return list(items)
    return [items[step * (len(items) - 1) // (MAX_PLACES - 1)] for step in range(MAX_PLACES)]


def words(value: Json) -> set[str]:
    """Splits a value into normalized words, in which 49.90 and 49.9 are the same."""
    found = set()
    for _, text in scalars(value):
        for word in _WORD.findall(folded(text)):
            found.add(word.rstrip("0").rstrip(".") if _DECIMAL.fullmatch(word) else word)
    return found


def _facts(content: Json) -> set[str]:
    facts = set()
    for _, text in scalars(content):
        its_words = words(text)
        for word in its_words:
            if _DIGIT.search(word) or (len(its_words) <= _SHORT and len(word) > 3):
                facts.add(word)
    return facts


def _quoted(arguments: JsonObject, known: set[str]) -> JsonObject:
    quoted = {}
    for name, value in arguments.items():
        is_phrase = isinstance(value, str) and " " in value
        its_words = words(value)
        if not is_phrase and its_words <= known and any(map(_DIGIT.search, its_words)):
            quoted[name] = value
    return quoted


def _content(message: Message) -> Json:
    return message.content if isinstance(message, ToolResult) else message.text


@dataclass(slots=True)
class MadeCall:
    """One call that reached a tool."""

    place: Place
    turn: int
    call: Call
    arguments: JsonObject
    result: ToolResult
    tool: Tool
    quoted: JsonObject  # the arguments that are ids or numbers, taken from the user or from an earlier result
    news: set[str] = field(default_factory=set)  # facts that came from this result alone
    needed: bool = False  # it took effect, or a later reply uses one of its `news`

    @property
    def name(self) -> str:
        return self.call.name

    @property
    def use(self) -> Use:
        return Use(self.name, self.quoted)


def spread_by_tool(calls: Sequence[MadeCall]) -> list[MadeCall]:
    """Samples at most MAX_PLACES calls of each tool, keeping their order."""
    by_tool: dict[str, list[MadeCall]] = defaultdict(list)
    for made in calls:
        by_tool[made.name].append(made)
    chosen = []
    for its_calls in by_tool.values():
        chosen += spread(its_calls)
    return sorted(chosen, key=lambda made: made.place)


class GoodRun:
    def __init__(self, case: Case, steps: Sequence[Step]) -> None:
        self.case = case
        self.settings = case.settings
        self.steps = steps
        self.script = script_of(case, steps)
        self.ends = [step for step in steps if isinstance(step, End)]
        self.turns: list[Turn] = []  # what the case says of each turn that was played
        self.given: list[Json] = [_content(message) for message in case.history]  # the user's turns are added later
        self.progress = Progress()
        self.progress.hear([case.settings.system, list(self.given)])
        self.progress.hear([[spec.description, spec.parameters] for spec in case.offer.specs])
        self.made: list[MadeCall] = []
        self.turn_of: list[int] = []  # by reply
        self._read()
        self._weigh()

    def _read(self) -> None:
        known = words(self.given)
        position = 0
        for step in self.steps:
            if isinstance(step, User):
                self.turns.append(self.case.turn_at(len(self.turns), step))
                self.given.append(step.text)
                self.progress.hear(step.text)
                known |= words(step.text)
            elif isinstance(step, Assistant):
                self.turn_of.append(len(self.turns) - 1)
                self.progress.replies += 1
                position = 0
            elif isinstance(step, ToolResult) and step.injected != "repeated_call":
                self.progress.hear(step.content)
                self._note(Place(self.progress.replies - 1, position), step, known)
                position += 1

    def _note(self, place: Place, result: ToolResult, known: set[str]) -> None:
        call = self.script.replies[place.reply].calls[place.position]
        tool = self.case.offer.tools.get(call.name)
        if tool is None or result.outcome == "blocked" or isinstance(call.arguments, str):
            return
        made = MadeCall(place, self.turn_of[-1], call, call.arguments, result, tool, _quoted(call.arguments, known))
        self.made.append(made)
        if result.outcome == "executed":
            made.news = _facts(result.content) - words(call.arguments)
            known |= words(result.content)

    def _weigh(self) -> None:
        sources: Counter[str] = Counter()
        for made in self.made:
            sources.update(made.news)
        last_used: dict[str, int] = {}
        for index, reply in enumerate(self.script.replies):
            arguments = [call.arguments for call in reply.calls]
            for word in words([reply.text, arguments]):
                last_used[word] = index
        given = words(self.given)
        for made in self.made:
            made.news = {fact for fact in made.news - given if sources[fact] == 1}
            is_used_later = any(last_used.get(fact, -1) > made.place.reply for fact in made.news)
            made.needed = made.result.effect or is_used_later

    def play(self, script: Script) -> list[Step]:
        return play(self.case, script)

    @cached_property
    def call_counts(self) -> Counter[str]:
        """Counts the calls of each tool, including blocked ones."""
        return Counter(call.name for _, call in mutations.calls(self.script))

    def demands(self, tool: str) -> list[Use]:
        """The calls of `tool` that the case asks for."""
        demands = []
        for expect in self.case.expectations():
            demands += [use for use in expect.demands() if use.tool == tool]
        return demands

    def states_status(self, turn: int) -> bool:
        is_last = turn == len(self.ends) - 1
        return bool(self.turns[turn].expect.status or (is_last and self.case.expect.status))
