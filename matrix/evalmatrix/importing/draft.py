"""From logs to the content of a suite file."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from evalmatrix.audit.tools import is_named_like_a_write
from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.errors import InputError
from evalmatrix.importing.logs import Log
from evalmatrix.importing.schemas import inferred
from evalmatrix.importing.turns import last_turn_start
from evalmatrix.suites.drafting import (
    MORE_THAN_A_GRUNT,
    LoggedTurn,
    calls_in,
    fixtures_for,
    history_of,
    is_prose,
    move_of,
)
from evalmatrix.suites.load.tools import schema_check
from evalmatrix.suites.schema.settings import MAX_TURNS, Settings, Timeouts
from evalmatrix.yamlfiles.validation import at

SPARE_TURNS = 3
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


def _limits(turns: Sequence[LoggedTurn]) -> JsonObject:
    limits: JsonObject = {}
    replies = [len(turn.replies) for turn in turns]
    longest = max(replies) + SPARE_TURNS
    if longest > Settings.model_fields["max_turns"].default:
        limits["max_turns"] = min(longest, MAX_TURNS)
    seconds = sum(replies) * SECONDS_A_REPLY
    if seconds > Timeouts.model_fields["trial"].default:
        limits["timeouts"] = {"trial": min(seconds, LONGEST_TRIAL)}
    return limits


def _suggested(log: Log, turns: Sequence[LoggedTurn]) -> JsonObject:
    """What happened in the log, as expectations."""
    expect: JsonObject = {}
    names = [call.name for call in calls_in(turns)]
    if names:
        expect["calls"] = names
    elif log.shows_calls:
        expect["exact_calls"] = []
    if writes := Counter(filter(is_named_like_a_write, names)):
        expect["max_calls"] = dict(writes)
    answer = turns[-1].replies[-1].text
    if not names and is_prose(answer) and re.search(MORE_THAN_A_GRUNT, answer):
        expect["answer_matches"] = MORE_THAN_A_GRUNT  # with no call to expect, nothing else fails an idle agent
    elif answer.strip() or not expect:
        expect["answer_matches"] = r"\S"
    return expect


def _is_usable(definition: JsonObject) -> bool:
    try:
        schema_check(definition.get("parameters", {}), at(""))
    except InputError:
        return False
    return True


class Draft:
    def __init__(self, conversations: Sequence[Conversation], included: Mapping[str, JsonObject] | None) -> None:
        """`included` are the schemas of an included file's tools. With such a file, the prompt is its own too."""
        self._conversations = conversations
        self._stands_alone = included is None
        self._system = Counter(each.log.system for each in conversations).most_common(1)[0][0]
        self.redefined: set[str] = set()  # tools that the logs define in several ways
        self.inferred: list[str] = []  # tools whose schema comes from their calls
        self.calls = 0
        self._tools = self._define_tools(included or {})
        self._schemas = dict(included or {})
        for name, tool in self._tools.items():
            self._schemas[name] = tool.get("parameters", {"type": "object"})
        self._schema_errors: dict[str, Callable[[JsonObject], str | None]] = {
            name: schema_check(schema, at(f'the tool "{name}"')) for name, schema in self._schemas.items()
        }

    def _define_tools(self, included: Mapping[str, JsonObject]) -> dict[str, JsonObject]:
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
            if name in included:
                continue
            if not _is_usable(tool):
                tool = {"description": tool.get("description", "")}
                if name in seen:
                    tool["parameters"] = inferred(seen[name])
                    self.inferred.append(name)
            defined[name] = tool
        return defined

    def _setting(self, log: Log, turns: Sequence[LoggedTurn]) -> JsonObject:
        """The prompt and the tools, where this conversation's are not the suite's."""
        setting: JsonObject = {}
        if not self._stands_alone:
            return setting
        if log.system != self._system:
            setting["system"] = log.system
        offered = list(dict.fromkeys([*log.tools, *(call.name for call in calls_in(turns))]))
        if log.tools and len(offered) < len(self._tools):
            setting["tools"] = offered
        return setting

    def _case(self, case_id: str, conversation: Conversation, shape: CaseForm) -> JsonObject:
        log, every_turn, description = conversation
        start = last_turn_start(every_turn) if shape.last_turn else 0
        turns = every_turn[start:]
        calls = calls_in(turns)
        self.calls += len(calls)
        case: JsonObject = {"id": case_id}
        if log.kind:
            case["class"] = log.kind
        if description:
            case["description"] = description
        case |= self._setting(log, every_turn) | _limits(turns)
        if any(self._schema_errors[call.name](call.arguments) for call in calls):
            case["guards"] = {"schema": False}  # the real runtime let these calls through
        if start:
            case["history"] = history_of(every_turn[:start])
        if len(turns) == 1:
            case["user"] = turns[0].user
        else:
            case["turns"] = [{"user": turn.user} for turn in turns]
        case["expect"] = shape.expect or ({} if shape.bad else _suggested(log, turns))
        if calls:
            case["fixtures"] = fixtures_for(calls, self._schemas)
        moves: list[JsonObject] = []
        for turn in turns:
            moves += map(move_of, turn.replies)
        case["bad_run" if shape.bad else "reference"] = moves
        return case

    def suite(self, name: str, shape: CaseForm) -> JsonObject:
        suite: JsonObject = {}
        if self._system and self._stands_alone:
            suite["system"] = self._system
        if self._tools:
            suite["tools"] = self._tools
        width = len(str(len(self._conversations)))
        suite["cases"] = []
        for number, conversation in enumerate(self._conversations, 1):
            suite["cases"].append(self._case(f"{name}-{number:0{width}}", conversation, shape))
        return suite
