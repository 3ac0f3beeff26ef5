"""Splits a case's good run into segments, one per user turn, and works out what its calls depend on."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from evalmatrix.audit.good_run import words
from evalmatrix.base.jsonvalue import Json, JsonObject, plain
from evalmatrix.runtime.toolbox import runs_in_agent
from evalmatrix.suites import matcher
from evalmatrix.suites.case import Case, Tool
from evalmatrix.suites.drafting import LoggedCall, LoggedReply, LoggedTurn, answer_of, calls_in, is_prose
from evalmatrix.suites.fixtures import FixtureSet
from evalmatrix.suites.schema.cases import Turn
from evalmatrix.suites.schema.settings import Settings
from evalmatrix.transcript import Assistant, Call, End, Step, ToolResult, User, exchanges, routing_tools

# AB-17, HXDUBJ, 10492, ann@mail.example, notes.txt
_CODE = re.compile(r"(?=.*\d)(?=.*[^\W\d_])[\w#./-]+|[A-Z]{5,}|\d{3,}|\S+@\S+|[\w/-]+(?:\.[a-z]{2,})+")
_LEAST_NUMERIC_ID = 1000  # a smaller number is more likely a count
_DATE = re.compile(r"\d{4}-\d\d-\d\d.*")


def is_date(value: Json) -> bool:
    return isinstance(value, str) and _DATE.fullmatch(value) is not None


def is_id(value: Json) -> bool:
    """Whether a value has the form of a record's key."""
    if isinstance(value, bool) or not isinstance(value, str | int) or is_date(value):
        return False
    if isinstance(value, int):
        return value >= _LEAST_NUMERIC_ID
    return len(value) <= 64 and _CODE.fullmatch(value) is not None


def plain_values(arguments: JsonObject) -> JsonObject:
    """Returns the arguments that are numbers or short texts."""
    values = {}
    for name, value in arguments.items():
        if isinstance(value, str | int | float) and not is_prose(value):
            values[name] = value
    return values


def content_of(call: LoggedCall) -> Json:
    """Returns a call's result, parsed if it is JSON; None for an error."""
    return answer_of(call.result).get("returns")


def facts_in(value: Json) -> set[str]:
    """Returns the words of a value that hold a digit or an @, such as amounts and most ids."""
    return {word for word in words(value) if "@" in word or any(map(str.isdigit, word))}


@lru_cache(maxsize=256)
def _results_of(fixtures: FixtureSet) -> dict[str, set[str]]:
    """Returns the words of each fixture's result, by the fixture's fingerprint."""
    return {each.fingerprint: words([each.rules.returns, each.rules.sequence]) for each in fixtures.fixtures}


@dataclass(frozen=True, eq=False)
class OriginalCase:
    """An ordinary case with one good run of it."""

    case: Case
    keys: JsonObject  # the case's keys as written, merged over its suite's defaults
    turns: list[LoggedTurn]
    written: list[Turn]  # what the case says of each turn
    ends: list[End]
    routing: set[str]  # the tools that handed over to another agent, or ran one
    is_stored: bool  # the good run is a stored trial, and not the case's reference

    @property
    def tools_called(self) -> tuple[str, ...]:
        return tuple(call.name for call in calls_in(self.turns))

    def segments(self) -> list["Segment"]:
        """Returns one segment per turn, those with writes first."""
        segments = [Segment(self, number) for number in range(len(self.turns))]
        return sorted(segments, key=lambda segment: not segment.writes())


def read_original(case: Case, keys: JsonObject, steps: Sequence[Step], *, is_stored: bool) -> OriginalCase:
    """Reads a good run. Blocked calls are dropped, and a stub's result goes to the model's call that led to it."""
    original = OriginalCase(case, keys, [], [], [], routing_tools(steps), is_stored)
    stubs_results: dict[int, ToolResult] = {}
    for each in exchanges(steps):
        stubs_results |= dict.fromkeys(each.result.asked_at, each.result)
    made: dict[int, list[LoggedCall]] = {}
    for call, result, reply, index in exchanges(steps):
        is_models = result.stub != "called" and result.outcome != "blocked"
        if is_models and isinstance(call.arguments, dict) and call.name in case.offer.tools:
            made.setdefault(reply, []).append(LoggedCall(call.name, call.arguments, stubs_results.get(index, result)))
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
class Segment:
    """One turn of a good run, or all of them as one."""

    original: OriginalCase
    number: int  # of the user's turn, from 0
    conversation: Sequence[LoggedTurn] = ()  # the run's separate turns, if this segment joins them all

    def widened(self) -> "Segment":
        turns = self.original.turns
        as_one = LoggedTurn("\n".join(turn.user for turn in turns))
        for turn in turns:
            as_one.replies += turn.replies
        return Segment(replace(self.original, turns=[as_one]), 0, turns)

    @property
    def case(self) -> Case:
        return self.original.case

    @property
    def settings(self) -> Settings:
        return self.case.settings

    @property
    def turn(self) -> LoggedTurn:
        return self.original.turns[self.number]

    @property
    def earlier(self) -> list[LoggedTurn]:
        return self.original.turns[: self.number]

    @cached_property
    def calls(self) -> list[LoggedCall]:
        return calls_in([self.turn])

    @property
    def is_whole_case(self) -> bool:
        """Whether this segment covers the whole case, so that the case's messages and `expect` apply to it."""
        if self.conversation:
            return True
        has_one_message = "user" in self.original.keys and not (self.case.replies or self.case.goal)
        return has_one_message and len(self.original.turns) == 1

    def demands(self, tool: str) -> bool:
        """Whether the case fails an agent that does not call the tool in this segment."""
        return self.is_whole_case and any(use.tool == tool for use in self.case.expect.demands())

    @cached_property
    def known_before(self) -> set[str]:
        """The words of the prompt and of the earlier turns."""
        return words([self.settings.system, plain(self.case.history), plain(self.earlier)])

    @cached_property
    def given(self) -> set[str]:
        """The words that the agent has before its first call."""
        return self.known_before | words(self.turn.user)

    # Tools

    @property
    def offered(self) -> Mapping[str, Tool]:
        """The tools that the case offers, by name."""
        return self.case.offer.tools

    def tool(self, call: LoggedCall) -> Tool:
        return self.offered[call.name]

    def must_reach_agent(self, tool: Tool) -> bool:
        """Whether the agent must run this tool itself, since it may be a handoff, a sub-agent or a typed answer."""
        if tool.writes or not runs_in_agent(self.case, tool):
            return False
        return not tool.reads or tool.spec.name in self.original.routing

    def only_looks(self, tool: Tool) -> bool:
        """Whether a tool only reads.

        An unmarked tool counts as a read, as it does for the checks, unless it is a way out, needs approval, has an
        idempotency key or must reach the agent.
        """
        acts = tool.writes or tool.is_way_out or tool.rules.approval or tool.rules.idempotency_key
        return not (acts or self.must_reach_agent(tool))

    def write_tools(self) -> dict[str, Tool]:
        """Returns the write tools, except those marked `way_out`."""
        return {name: tool for name, tool in self.offered.items() if tool.writes and not tool.is_way_out}

    # Calls

    def writes(self) -> list[LoggedCall]:
        return [call for call in self.calls if call.result.effect and not self.tool(call).is_way_out]

    def writes_from_here(self) -> list[LoggedCall]:
        """Returns the writes of this and later turns, since an agent may act sooner than the good run did."""
        calls = calls_in(self.original.turns[self.number :])
        return [call for call in calls if call.result.effect and not self.tool(call).is_way_out]

    def reply_of(self, call: LoggedCall) -> int:
        """Returns the index of the reply that made a call; past the last reply for a call of a later turn."""
        for number, reply in enumerate(self.turn.replies):
            if any(each is call for each in reply.calls):
                return number
        return len(self.turn.replies)

    def before(self, call: LoggedCall) -> list[LoggedReply]:
        return self.turn.replies[: self.reply_of(call)]

    def known_at(self, call: LoggedCall) -> set[str]:
        """The words that the agent had when it made this call."""
        return self.given | words([content_of(each) for each in calls_in([LoggedTurn("", self.before(call))])])

    def ids_of(self, call: LoggedCall) -> JsonObject:
        """The arguments that name a record: they have a key's form, and the model did not make them up."""
        required = self.tool(call).spec.parameters.get("required", call.arguments)
        known = self.known_at(call)
        ids = {}
        for name, value in call.arguments.items():
            is_option = name not in required and isinstance(value, int)  # such as a page's size
            if is_id(value) and words(value) <= known and not is_option:
                ids[name] = value
        return ids

    def when(self, call: LoggedCall) -> JsonObject:
        """Returns arguments that tell this call from the turn's other calls of its tool; none for a stubbed tool.

        It tries the first id, then all the ids, and falls back on all the numbers and short texts.
        """
        if self.tool(call).rules.stub:
            return {}  # its fixtures see other arguments
        ids = self.ids_of(call)
        for when in (dict(list(ids.items())[:1]), ids):
            if all(other.arguments == call.arguments for other in self.calls_like(call.name, when)):
                return when
        return plain_values(call.arguments)

    def calls_like(self, tool: str, when: JsonObject) -> list[LoggedCall]:
        return [call for call in self.calls if call.name == tool and matcher.matches(when, call.arguments)]

    # What depends on what

    def only_in(self, read: LoggedCall, wanted: set[str], *, of_any_call: bool = False) -> set[str]:
        """Returns the `wanted` words that only this read reveals. `of_any_call` ignores its tool's other results."""
        own = words(content_of(read))
        left = (wanted & own) - self.given
        for name, tool in self.offered.items():
            if tool.writes or (of_any_call and name == read.name):
                continue
            results = [words(content_of(call)) for call in self.calls_like(name, {})] if left else []
            for fixtures in self.case.fixture_sets(name):
                results += [its for key, its in _results_of(fixtures).items() if key not in read.result.fixtures]
            for result in results:
                if result != own:
                    left -= result
        return left

    def must_precede(self, read: LoggedCall, write: LoggedCall, *, of_any_call: bool = False) -> bool:
        """Whether a good agent needs this read before the write. With `of_any_call`, any call of its tool will do."""
        if self.reply_of(read) >= self.reply_of(write):
            return False
        if self.demands(read.name) and (of_any_call or len(self.calls_like(read.name, {})) == 1):
            return True
        return bool(self.only_in(read, facts_in(write.arguments), of_any_call=of_any_call))

    def writes_needing(self, reads: Sequence[LoggedCall], *, of_any_call: bool = False) -> Iterator[LoggedCall]:
        for write in self.writes_from_here():
            if any(self.must_precede(read, write, of_any_call=of_any_call) for read in reads):
                yield write

    def _reads_with_data(self) -> Iterator[LoggedCall]:
        every = [call.as_call() for call in calls_in([*self.earlier, self.turn])]
        every += [Call(each.call.name, each.call.arguments) for each in exchanges(self.case.history)]
        for call in self.calls:
            is_new = every.count(call.as_call()) == 1
            is_last = self.reply_of(call) == len(self.turn.replies) - 1  # no model saw that result
            fewest_words = 1 if self.ids_of(call) else 2  # with no id, one word may be just a sum or today's date
            has_data = len(words(content_of(call))) >= fewest_words
            if is_new and has_data and not is_last and self.only_looks(self.tool(call)):
                yield call

    @cached_property
    def reads(self) -> list[LoggedCall]:
        """Returns the calls that brought new data, starting with those that any other agent is likeliest to make."""
        written = words([call.arguments for call in self.writes()])
        answered = words(self.turn.replies[-1].text) - self.given

        def use(read: LoggedCall) -> tuple[bool, bool, int]:
            is_needed = any(self.writes_needing([read], of_any_call=True))
            is_written_to = not written.isdisjoint(words(self.ids_of(read)))
            return is_needed or self.demands(read.name), is_written_to, len(answered & words(content_of(read)))

        return sorted(self._reads_with_data(), key=use, reverse=True)
