"""Builds the content of a draft suite file from logs."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from evalmatrix.base.jsonvalue import Json, JsonObject, dumps, fingerprint
from evalmatrix.errors import InputError
from evalmatrix.importing.arguments import optional_fields
from evalmatrix.importing.effects import guess_effect, guessed_marks
from evalmatrix.importing.logs import Log
from evalmatrix.importing.outcomes import GO_AHEAD, DraftTool, ExpectedOutcome
from evalmatrix.importing.schema_inference import inferred
from evalmatrix.importing.turns import last_turn, stretches_that_matter
from evalmatrix.suites import matcher
from evalmatrix.suites.case import Tool
from evalmatrix.suites.drafting import (
    LoggedCall,
    LoggedTurn,
    answer_of,
    calls_in,
    fixtures_for,
    history_of,
    is_prose,
    move_of,
)
from evalmatrix.suites.fixtures import normalised
from evalmatrix.suites.load.tools import schema_check
from evalmatrix.suites.schema.agent import AgentFile
from evalmatrix.suites.schema.settings import MAX_TURNS, Settings
from evalmatrix.yamlfiles.validation import at

ROOMY_TURNS = 25  # another model may read far more than the logged one, and one thing at a time
SECONDS_A_REPLY = 30
LONGEST_TRIAL = 86_400


class Conversation(NamedTuple):
    log: Log
    turns: list[LoggedTurn]
    description: str


class CaseForm(NamedTuple):
    """What kind of case to make of each conversation."""

    bad: bool = False
    last_turn: bool = False
    expect: JsonObject | None = None


class Included(NamedTuple):
    """The suite that a draft includes, and whose prompt it then uses."""

    tools: Mapping[str, Tool]
    agents: Sequence[AgentFile]
    settings: Settings


def _is_usable(definition: JsonObject) -> bool:
    try:
        schema_check(definition.get("parameters", {}), at(""))
    except InputError:
        return False
    return True


def _known_tool(name: str, definition: JsonObject, included: Included | None) -> DraftTool:
    runs_in_agent = bool(included and any(agent.runs(name) for agent in included.agents))
    tool = included.tools.get(name) if included else None
    if tool is None:
        effect = definition.get("effect") or guess_effect(name, "read" if runs_in_agent else "write")
        return DraftTool(
            definition.get("parameters", {"type": "object"}), effect, "effect" not in definition, runs_in_agent
        )
    rules = tool.rules
    runs_in_agent |= rules.live and not tool.live
    guess = rules.guessed_effect or guess_effect(name, "read" if runs_in_agent or rules.ends_turn else "write")
    return DraftTool(
        schema=tool.spec.parameters,
        effect=rules.effect or guess,
        is_guess=rules.effect is None,
        runs_in_agent=runs_in_agent,
        has_stub=bool(rules.stub),
        needs_approval=bool(rules.approval),
        has_fixtures=bool(tool.fixtures.fixtures),
    )


def _write_fixtures(calls: Sequence[LoggedCall], outcome: ExpectedOutcome) -> list[JsonObject]:
    """Builds one write tool's fixtures.

    A rejected call fails again, and only the writes that the case expects succeed.
    """
    accepted = [call.arguments for call in calls if not call.result.is_error]
    fixtures = []
    for index, call in enumerate(calls):
        later = calls[index + 1 :]
        fixed = outcome.fixed[id(call)]
        # A rejected call's fixture matches any wording, unless the wording may be why it was rejected.
        may_be_reworded = fixed not in ({}, call.arguments) and not any(matcher.matches(fixed, a) for a in accepted)
        fixture: JsonObject
        if call.result.is_error and not may_be_reworded:
            fixture = {"arguments": call.arguments}
            is_repeated = any(each.arguments == call.arguments for each in later)
        else:
            fixture = {"when": fixed} if fixed else {}
            is_repeated = any(matcher.matches(fixed, each.arguments) for each in later)
        fixture |= answer_of(call.result)
        if call.ends_turn:
            fixture["ends_turn"] = True
        if is_repeated:
            fixture["times"] = 1
        fixtures.append(fixture)
    return fixtures


class Draft:
    def __init__(self, conversations: Sequence[Conversation], included: Included | None, form: CaseForm) -> None:
        self._conversations = conversations
        self._included = included
        self._form = form
        self._settings = included.settings if included else Settings.model_construct()
        self._max_turns = max(self._settings.max_turns, ROOMY_TURNS)
        self._system = Counter(each.log.system for each in conversations).most_common(1)[0][0]
        self.redefined: set[str] = set()  # tools that the logs define in several ways
        self.inferred: list[str] = []  # tools whose schema comes from their calls
        self.calls = 0
        self._definitions = self._define_tools()
        self.tools: dict[str, DraftTool] = {}
        accepted = [call for each in conversations for call in calls_in(each.turns) if not call.result.is_error]
        for name in (*(included.tools if included else ()), *self._definitions):
            tool = _known_tool(name, self._definitions.get(name, {}), included)
            logged = [call.arguments for call in accepted if call.name == name]
            self.tools[name] = tool._replace(optional_fields=optional_fields(logged))
        self._schema_errors: dict[str, Callable[[JsonObject], str | None]] = {
            name: schema_check(tool.schema, at(f'the tool "{name}"')) for name, tool in self.tools.items()
        }
        self._pool = self._pooled_reads()
        self._followed_up = {call.name for each in conversations for call in calls_in(each.turns) if not call.ends_turn}

    def _define_tools(self) -> dict[str, JsonObject]:
        tools: dict[str, JsonObject] = {}
        seen: dict[str, list[JsonObject]] = {}
        for log, turns, _ in self._conversations:
            for name, tool in log.tools.items():
                if tools.setdefault(name, tool) != tool:
                    self.redefined.add(name)
            for call in calls_in(turns):
                seen.setdefault(call.name, []).append(call.arguments)
        defined: dict[str, JsonObject] = {}
        for name in tools | seen:
            tool = tools.get(name, {})
            if self._included and name in self._included.tools:
                continue
            if not _is_usable(tool):
                tool = {"description": tool.get("description", "")}
                if name in seen:
                    tool["parameters"] = inferred(seen[name])
                    self.inferred.append(name)
            defined[name] = tool
        return defined

    def _is_write(self, name: str) -> bool:
        return self.tools[name].effect == "write"

    def _takes_fixtures(self, name: str) -> bool:
        return not (self.tools[name].runs_in_agent or self.tools[name].has_stub)

    def _stretches(self, turns: Sequence[LoggedTurn]) -> list[range]:
        """Returns the turns of each case.

        With `--expect` or `--bad`, a case is the whole conversation. With `--last-turn`, only its end becomes a case.
        """
        if self._form.bad or self._form.expect:
            return [last_turn(turns) if self._form.last_turn else range(len(turns))]
        stretches = stretches_that_matter(turns, self._is_write)
        return stretches[-1:] if self._form.last_turn else stretches

    def _key(self, call: LoggedCall) -> str:
        return fingerprint(call.name, normalised(call.arguments, self.tools[call.name].schema))

    def _changed_in_history(self) -> set[str]:
        """Returns the arguments of writes in some case's history, which make a shared read fixture out of date."""
        changed: set[str] = set()
        for _, turns, _ in self._conversations:
            for call in calls_in(turns[: self._stretches(turns)[-1].start]):
                if self._is_write(call.name) and not call.result.is_error:
                    changed.update(value for value in call.arguments.values() if isinstance(value, str))
        return changed

    def _pooled_reads(self) -> dict[str, LoggedCall]:
        """Returns the reads whose fixtures all cases share.

        Each is the first such call that succeeded before its conversation's writes. A read is left out if it shares an
        argument value with a write in some case's history.
        """
        changed = self._changed_in_history()
        pool: dict[str, LoggedCall] = {}
        for _, turns, _ in self._conversations:
            for call in calls_in(turns):
                if call.result.is_error or call.ends_turn or not self._takes_fixtures(call.name):
                    continue
                if self._is_write(call.name):
                    break
                texts = [value for value in call.arguments.values() if isinstance(value, str)]
                if changed.isdisjoint(texts):
                    pool.setdefault(self._key(call), call)
        return pool

    def _is_pooled(self, call: LoggedCall) -> bool:
        """Whether a shared fixture is enough. A call with free text also keeps its own, which matches any wording."""
        pooled = self._pool.get(self._key(call))
        if pooled is None or call.ends_turn or any(map(is_prose, call.arguments.values())):
            return False
        return dumps(answer_of(pooled.result)) == dumps(answer_of(call.result))

    def _fixtures(self, calls: Sequence[LoggedCall], outcome: ExpectedOutcome) -> JsonObject:
        by_tool: dict[str, list[LoggedCall]] = {}
        fixtures: JsonObject = {}
        for call in calls:
            tool = self.tools[call.name]
            if self._takes_fixtures(call.name):
                by_tool.setdefault(call.name, []).append(call)
            elif tool.has_stub and tool.effect == "write" and not (tool.has_fixtures or call.result.is_error):
                fixtures[call.name] = [answer_of(call.result)]  # no log shows the stub's own arguments or result
        for name, its_calls in by_tool.items():
            if self._is_write(name):
                fixtures[name] = _write_fixtures(its_calls, outcome)
            elif not all(map(self._is_pooled, its_calls)):
                fixtures |= fixtures_for(its_calls, {name: self.tools[name].schema})
                for call, fixture in zip(its_calls, fixtures[name], strict=True):
                    if call.result.is_error:  # this one call failed; with `when`, the tool would count as made to fail
                        fixture.pop("when", None)
                        fixture["arguments"] = call.arguments
                    elif name not in self._followed_up:  # a typed answer ends the turn whatever it says
                        fixture.pop("when", None)
        return fixtures

    def _limits(self, turns: Sequence[LoggedTurn]) -> JsonObject:
        limits: JsonObject = {}
        longest = 2 * max(len(calls_in([turn])) + 1 for turn in turns)
        if longest > self._max_turns:
            limits["max_turns"] = min(longest, MAX_TURNS)
        seconds = sum(len(turn.replies) for turn in turns) * SECONDS_A_REPLY
        if seconds > self._settings.timeouts.trial:
            limits["timeouts"] = {"trial": min(seconds, LONGEST_TRIAL)}
        return limits

    def _setting(self, log: Log, turns: Sequence[LoggedTurn]) -> JsonObject:
        """Returns the case's `system` and `tools`, where this conversation's differ from the suite's."""
        setting: JsonObject = {}
        if self._included:
            return setting
        if log.system != self._system:
            setting["system"] = log.system
        offered = list(dict.fromkeys([*log.tools, *(call.name for call in calls_in(turns))]))
        if log.tools and len(offered) < len(self._definitions):
            setting["tools"] = offered
        return setting

    def _case(self, case_id: str, conversation: Conversation, stretch: range) -> JsonObject:
        log, every_turn, description = conversation
        earlier, turns = every_turn[: stretch.start], every_turn[stretch.start : stretch.stop]
        calls = calls_in(turns)
        self.calls += len(calls)
        case: JsonObject = {"id": case_id}
        if log.kind:
            case["class"] = log.kind
        if description:
            case["description"] = description
        case |= self._setting(log, every_turn) | self._limits(turns)
        if any(self._schema_errors[call.name](call.arguments) for call in calls):
            case["guards"] = {"schema": False}  # the real runtime let these calls through
        if earlier:
            case["history"] = history_of(earlier)
        if len(turns) == 1:
            case["user"] = turns[0].user
        else:
            case["turns"] = [{"user": turn.user} for turn in turns]
        made = [call.name for call in calls if not call.result.is_error]
        if approved := [name for name in dict.fromkeys(made) if self.tools[name].needs_approval]:
            case["approve"] = approved
        outcome = ExpectedOutcome(log.system, earlier, turns, self.tools)
        case["expect"] = self._form.expect or ({} if self._form.bad else outcome.expect(shows_calls=log.shows_calls))
        if fixtures := self._fixtures(calls, outcome):
            case["fixtures"] = fixtures
        moves: list[JsonObject] = []
        for turn in turns:
            moves += map(move_of, turn.replies)
        case["bad_run" if self._form.bad else "reference"] = moves
        return case

    def _cases(self, name: str) -> Iterator[JsonObject]:
        width = len(str(len(self._conversations)))
        for number, conversation in enumerate(self._conversations, 1):
            stretches = self._stretches(conversation.turns)
            for stretch in stretches:
                turn = f"-turn-{stretch.stop}" if len(stretches) > 1 else ""
                yield self._case(f"{name}-{number:0{width}}{turn}", conversation, stretch)

    def new_guesses(self) -> dict[str, str]:
        """Returns the effects that this draft guesses. The included suite's guesses stay there, to be fixed once."""
        theirs = self._included.tools if self._included else {}
        guesses = {}
        for name, tool in self.tools.items():
            if tool.is_guess and not (name in theirs and theirs[name].rules.guessed_effect):
                guesses[name] = str(tool.effect)
        return guesses

    def _written_tools(self) -> dict[str, JsonObject]:
        tools: dict[str, JsonObject] = {
            name: guessed_marks(name, effect) for name, effect in self.new_guesses().items()
        }
        for name, definition in self._definitions.items():
            if not self.tools[name].runs_in_agent:
                tools[name] = tools.get(name, {}) | definition
        for call in self._pool.values():
            fixtures: list[Json] = tools.setdefault(call.name, {}).setdefault("fixtures", [])
            fixtures.append({"arguments": call.arguments} | answer_of(call.result))
        return tools

    def suite(self, name: str) -> JsonObject:
        suite: JsonObject = {}
        if self._system and not self._included:
            suite["system"] = self._system
        if self.tools:
            suite["play_gaps"] = True
            suite["max_turns"] = self._max_turns
        if self.tools and not (self._form.bad or self._settings.go_ahead):
            suite["go_ahead"] = GO_AHEAD
        if tools := self._written_tools():
            suite["tools"] = tools
        suite["cases"] = list(self._cases(name))
        return suite
