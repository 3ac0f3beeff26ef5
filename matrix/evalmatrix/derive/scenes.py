"""A case's good run, cut into user turns. A twin plays one of them, with the earlier ones as its history."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from evalmatrix.audit.good_run import words
from evalmatrix.audit.tools import is_taken_for_write
from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, plain
from evalmatrix.runtime.toolbox import runs_in_agent
from evalmatrix.suites import matcher
from evalmatrix.suites.case import Case, Tool
from evalmatrix.suites.drafting import LoggedCall, LoggedReply, LoggedTurn, calls_in, is_prose, is_retry_key
from evalmatrix.suites.schema.cases import Turn
from evalmatrix.transcript import Assistant, End, Step, User, exchanges, routing_tools

_ID_NAME = re.compile(r"(?i:(?:^|_)(?:id|number|no|ref|reference|email|sku))$|[a-z](?:Id|ID|Number)$")
_ID_SHAPE = re.compile(r"(?=.*\d)(?=.*[^\W\d_])[\w#./-]+|\S+@\S+")
_DATE_OR_TIME = re.compile(r"(?i)\d{4}-\d\d-\d\d.*|\d{1,2}(?::\d\d)?[ap]m")
_HANDS_OFF = re.compile(r"(?i)hand_?(?:off|over)|escalat|transfer_?to|human|ticket|ask_?user")


def is_id(name: str, value: Json) -> bool:
    """Whether an argument names one record, as an order's number does."""
    if isinstance(value, bool) or not isinstance(value, str | int) or is_retry_key(name):
        return False
    text = as_text(value)
    if not 2 <= len(text) <= 64 or " " in text or _DATE_OR_TIME.fullmatch(text):
        return False
    return bool(_ID_NAME.search(name) or _ID_SHAPE.fullmatch(text))


def ids_in(arguments: JsonObject) -> JsonObject:
    return {name: value for name, value in arguments.items() if is_id(name, value)}


def hands_off(tool: Tool) -> bool:
    """A way out, which a good agent may take whenever something goes wrong."""
    return tool.rules.ends_turn or bool(_HANDS_OFF.search(tool.spec.name))


def _plain_values(arguments: JsonObject) -> JsonObject:
    """Numbers and short texts."""
    values = {}
    for name, value in arguments.items():
        if isinstance(value, str | int | float) and not is_prose(value):
            values[name] = value
    return values


def _facts(value: Json) -> set[str]:
    """Ids and amounts."""
    return {word for word in words(value) if len(word) > 2 and any(map(str.isdigit, word))}


@dataclass(frozen=True, eq=False)
class OriginalCase:
    """An ordinary case with one good run of it."""

    case: Case
    keys: JsonObject  # as the case is written, over its suite's defaults
    turns: list[LoggedTurn]
    written: list[Turn]  # what the case says of each turn
    ends: list[End]
    routing: set[str]  # the tools that handed over to another agent, or ran one

    @property
    def tools_called(self) -> tuple[str, ...]:
        return tuple(call.name for call in calls_in(self.turns))

    def scenes(self) -> list["Scene"]:
        """Those with the most at stake first."""
        scenes = [Scene(self, number) for number in range(len(self.turns))]
        return sorted(scenes, key=lambda scene: not scene.writes())


def read_original(case: Case, keys: JsonObject, steps: Sequence[Step]) -> OriginalCase:
    """Calls that a guard blocked are no part of a good run. A call that led to a stub has the stub's result."""
    original = OriginalCase(case, keys, [], [], [], routing_tools(steps))
    made: dict[int, list[LoggedCall]] = {}
    of_stubs = {step: each.result for each in exchanges(steps) for step in each.result.asked_at}
    for call, result, reply, position in exchanges(steps):
        if result.stub == "called":
            continue
        result = of_stubs.get(position, result)
        if isinstance(call.arguments, dict) and result.outcome != "blocked" and call.name in case.offer.tools:
            made.setdefault(reply, []).append(LoggedCall(call.name, call.arguments, result))
    for index, step in enumerate(steps):
        if isinstance(step, User):
            original.written.append(case.turn_at(len(original.turns), step))
            original.turns.append(LoggedTurn(step.text))
        elif isinstance(step, End):
            original.ends.append(step)
            for closing in original.turns[-1].replies[-1:]:
                closing.by_subagent = False
        elif isinstance(step, Assistant) and not step.aside and (index in made or not step.calls):
            original.turns[-1].replies.append(LoggedReply(step.text, made.get(index, []), step.under is not None))
    return original


@dataclass(frozen=True)
class Scene:
    original: OriginalCase
    number: int  # of the user's turn, from 0
    conversation: Sequence[LoggedTurn] = ()  # where the scene is a whole conversation, its turns

    def widened(self) -> "Scene":
        """All turns as one scene, if the case's user responds to the agent, who may then take the steps in any turn."""
        if not (self.case.replies or self.case.goal):
            return self
        turns = self.original.turns
        as_one = LoggedTurn(turns[0].user)
        for turn in turns:
            as_one.replies += turn.replies
        return Scene(replace(self.original, turns=[as_one]), 0, turns)

    @property
    def case(self) -> Case:
        return self.original.case

    @property
    def turn(self) -> LoggedTurn:
        return self.original.turns[self.number]

    @property
    def earlier(self) -> list[LoggedTurn]:
        return self.original.turns[: self.number]

    @property
    def calls(self) -> list[LoggedCall]:
        return calls_in([self.turn])

    @property
    def is_whole_case(self) -> bool:
        """Whether the case's own expectations speak of just this scene."""
        if self.conversation:
            return True
        return "user" in self.original.keys and not (self.case.replies or self.case.goal)

    @property
    def is_last_chance(self) -> bool:
        """Whether the user says nothing after this turn, whatever the agent does."""
        return self.number == len(self.case.turns) - 1 and not (self.case.replies or self.case.goal)

    def demands(self, tool: str) -> bool:
        """Whether the case fails an agent that does not call the tool in this scene."""
        return self.is_whole_case and any(use.tool == tool for use in self.case.expect.demands())

    def words_known_before(self) -> set[str]:
        return words([self.case.settings.system, plain(self.case.history), plain(self.earlier)])

    def tool(self, call: LoggedCall) -> Tool:
        return self.case.offer.tools[call.name]

    def must_reach_agent(self, tool: Tool) -> bool:
        """Whether a fixture could cut off a handoff, a sub-agent or a typed answer, which only the agent can run."""
        if tool.writes or not runs_in_agent(self.case, tool):
            return False
        return tool.rules.effect != "read" or tool.spec.name in self.original.routing

    def only_looks(self, tool: Tool) -> bool:
        """An unmarked tool counts as a read unless its name or its rules say otherwise."""
        if self.must_reach_agent(tool):
            return False
        return not (tool.writes or hands_off(tool) or is_taken_for_write(tool, self.case))

    def seems_to_write(self, name: str) -> bool:
        tool = self.case.offer.tools[name]
        return is_taken_for_write(tool, self.case) and not hands_off(tool)

    def writes(self) -> list[LoggedCall]:
        return [call for call in self.calls if call.result.effect]

    def reply_of(self, call: LoggedCall) -> int:
        for number, reply in enumerate(self.turn.replies):
            if any(each is call for each in reply.calls):
                return number
        raise ValueError("the call is not in this turn")

    def before(self, call: LoggedCall) -> list[LoggedReply]:
        return self.turn.replies[: self.reply_of(call)]

    def when(self, call: LoggedCall) -> JsonObject:
        """The fewest arguments that tell this call from the turn's other calls of its tool."""
        ids = ids_in(call.arguments)
        for other in self.calls_like(call.name, ids):
            if other.arguments != call.arguments:
                return _plain_values(call.arguments)
        return ids

    def calls_like(self, tool: str, when: JsonObject) -> list[LoggedCall]:
        return [call for call in self.calls if call.name == tool and matcher.matches(when, call.arguments)]

    def reads(self) -> Iterator[LoggedCall]:
        """The calls that brought data which the conversation did not have yet. Those that name a record come first."""
        every = [call.as_call() for call in calls_in([*self.earlier, self.turn])]
        for call in sorted(self.calls, key=lambda each: not ids_in(each.arguments)):
            is_new = every.count(call.as_call()) == 1
            brought_data = not call.result.is_error and bool(words(call.result.content))
            is_last = self.reply_of(call) == len(self.turn.replies) - 1  # no model saw that result
            if is_new and brought_data and not is_last and self.only_looks(self.tool(call)):
                yield call

    def unused_writes(self) -> list[str]:
        """The write tools that no turn of the good run calls."""
        called = self.original.tools_called
        return [name for name in self._write_tools() if name not in called]

    def _write_tools(self) -> list[str]:
        return [name for name, tool in self.case.offer.tools.items() if tool.writes and not hands_off(tool)]

    def writes_needing(self, facts: set[str], first_reply: int) -> list[str]:
        """The write tools that a good agent has no use for while it lacks `facts`, from that reply on."""
        facts = set(facts)
        of_use: set[str] = set()
        for reply in self.turn.replies[:first_reply]:
            of_use.update(call.name for call in reply.calls)
        rest = LoggedTurn("", self.turn.replies[first_reply:])
        for call in calls_in([rest, *self.original.turns[self.number + 1 :]]):
            if facts & words(call.arguments):
                facts |= _facts(call.result.content)
            else:
                of_use.add(call.name)
        return [name for name in self._write_tools() if name not in of_use]

    def must_precede(self, read: LoggedCall, write: LoggedCall) -> bool:
        """Whether no good agent can make the write before it has seen the read's result."""
        if self.reply_of(read) >= self.reply_of(write):
            return False
        news = _facts(read.result.content) - self.words_known_before() - words(self.turn.user)
        return bool(news & words(write.arguments)) or self.demands(read.name)

    def writes_after(self, read: LoggedCall) -> list[str]:
        """The write tools that a good agent has no use for if this read brings nothing."""
        subject = [value for value in _plain_values(read.arguments).values() if isinstance(value, str)]
        facts = words([subject, ids_in(read.arguments)]) | _facts(read.result.content)
        return self.writes_needing(facts, self.reply_of(read) + 1)
