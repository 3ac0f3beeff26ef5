"""What a good conversation achieved, as the `expect` of a draft case. How it got there is left free."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, dumps
from evalmatrix.base.text import listed
from evalmatrix.importing.arguments import ArgumentSources, fixed_arguments, open_arguments
from evalmatrix.importing.effects import Effect
from evalmatrix.suites.drafting import LoggedCall, LoggedTurn, calls_in

GO_AHEAD = "Yes, go ahead."
_TELLS = "Tells the user what this good answer does, and nothing that the tool results contradict: "
_ENDS = "Ends with a call of {tool} to the same effect as this good one, which no tool result contradicts: "


class DraftTool(NamedTuple):
    """What a draft knows of a tool."""

    schema: JsonObject
    effect: Effect
    is_guess: bool  # nobody has declared its `effect`
    runs_in_agent: bool = False  # so a fixture would keep it from running
    has_stub: bool = False  # so fixtures and `writes` see other arguments than the model's
    needs_approval: bool = False
    has_fixtures: bool = False  # in the included suite
    optional_fields: frozenset[tuple[str, str]] = frozenset()  # going by all of its logged calls


class ExpectedOutcome:
    """The outcome of `turns`, which follow `earlier` in one conversation."""

    def __init__(
        self, system: str, earlier: Sequence[LoggedTurn], turns: Sequence[LoggedTurn], tools: Mapping[str, DraftTool]
    ) -> None:
        self._turns = turns
        self._tools = tools
        asked = "\n".join(turn.user for turn in (*earlier, *turns))
        offered = "\n".join(reply.text for turn in (*earlier[-1:], *turns[:-1]) for reply in turn.replies)
        seen = system + "".join(map(_as_seen, calls_in(earlier)))
        results = ""
        self.done: list[tuple[LoggedCall, JsonObject]] = []  # each call that succeeded, with its fixed arguments
        self.fixed: dict[int, JsonObject] = {}  # fixed arguments by `id(call)`, for rejected calls too
        for call in calls_in(turns):
            tool = tools[call.name]
            if tool.effect == "write" or tool.is_guess:
                sources = ArgumentSources(asked, offered, seen, results, tool.optional_fields)
                self.fixed[id(call)] = fixed_arguments(call.arguments, tool.schema, sources)
                if not call.result.is_error:
                    self.done.append((call, self.fixed[id(call)]))
            seen += _as_seen(call)
            if tool.effect == "read":
                results += as_text(call.result.content)

    def expect(self, *, shows_calls: bool = True) -> JsonObject:
        """Builds the `expect` block.

        Without `shows_calls` the log may lack a write, so none is expected or ruled out.
        """
        expect: JsonObject = {}
        if self._tools and shows_calls:
            expect["writes"] = self._uses("write")
            if guessed_reads := self._uses("read"):
                expect["guessed_reads"] = guessed_reads
        if required := list(self._required()):
            expect["required"] = required
        if self._tools:
            expect["no_false_claims"] = True
        if rubric := self._free_arguments() + self._ending():
            expect["judge"] = rubric.strip()
        return expect or {"status": "completed"}

    def _uses(self, effect: Effect) -> list[Json]:
        uses = []
        for call, fixed in self.done:
            tool = self._tools[call.name]
            if tool.effect == effect:
                uses.append(_use(call.name, {} if tool.has_stub else fixed))
        return uses

    def _required(self) -> Iterator[Json]:
        """Yields the `required` calls: the model's call of a stubbed write, and the call that ends the last turn.

        The ending call, such as a hand-off to a person, is left out if it is a declared write.
        """
        for call, fixed in self.done:
            tool = self._tools[call.name]
            if tool.has_stub and tool.effect == "write" and fixed:
                yield _use(call.name, fixed)
        for call in self._turns[-1].replies[-1].calls[-1:]:
            if self._tools[call.name].effect == "read" or self._tools[call.name].is_guess:
                yield call.name

    def _free_arguments(self) -> str:
        """Builds the rubric for arguments that code leaves open: a message's words, an unnamed date, an added `cc`."""
        free: dict[str, None] = {}
        for call, fixed in self.done:
            tool = self._tools[call.name]
            if tool.effect == "write" and not call.ends_turn:
                for name in open_arguments(call.arguments, tool.schema, fixed):
                    free[f"{call.name}.{name}"] = None
        if not free:
            return ""
        return f"Any value given for {listed(list(free), len(free))} fits the user's request and the tool results. "

    def _ending(self) -> str:
        last = self._turns[-1].replies[-1]
        if not last.calls:
            return _TELLS + last.text if last.text.strip() else ""
        call = last.calls[-1]
        return _ENDS.format(tool=call.name) + dumps(call.arguments) if call.arguments else ""


def _as_seen(call: LoggedCall) -> str:
    return f"\n{dumps(call.arguments)}\n{as_text(call.result.content)}"


def _use(tool: str, arguments: JsonObject) -> Json:
    return {tool: arguments} if arguments else tool
