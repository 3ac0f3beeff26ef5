"""One twin in the making: a scene as a case of its own, which a class then changes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from copy import deepcopy

from evalmatrix.audit import DERIVED_TAG
from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.derive.scenes import Scene, ids_in
from evalmatrix.runtime.toolbox import runs_in_agent
from evalmatrix.suites.drafting import (
    LoggedCall,
    LoggedReply,
    LoggedTurn,
    answer_of,
    calls_in,
    fixtures_for,
    history_of,
    move_of,
)
from evalmatrix.suites.schema.expectations import PROHIBITIONS, Use, one_for_each_tool
from evalmatrix.suites.schema.settings import MAX_TURNS, Settings
from evalmatrix.yamlfiles.validation import as_list

MOST_ATTEMPTS = 6  # at one read: a good agent may try again, but not for ever
UNAVAILABLE = "The service is unavailable."

_PLAYED_USER = ("user_goal", "user_target", "max_user_turns")
_NOT_INHERITED = ("min_pass_rate", *_PLAYED_USER)
_INHERITED = [*(key for key in Settings.model_fields if key not in _NOT_INHERITED), "tools"]
_DIALOGUE = ("history", "user", "turns", "attachments", "approve", "replies")
_OF_EVERY_TURN = (*PROHIBITIONS, "max_calls")
_OF_THE_ENDING = ("status", "answer_includes", "answer_matches", "output", "one_question")
_LONGEST_ID = 160


def written_use(use: Use) -> Json:
    return {use.tool: use.arguments} if use.arguments else use.tool


def _history(scene: Scene) -> list[JsonObject]:
    history = list(as_list(scene.original.keys.get("history", [])))
    for turn, written in zip(scene.earlier, scene.original.written, strict=False):
        entries = history_of([turn])
        if written.attachments:
            entries[0]["attachments"] = written.attachments
        history += entries
    return history


def _dialogue(scene: Scene) -> JsonObject:
    """The keys that say what the user says and approves. Some may be empty."""
    if scene.conversation:
        return {key: scene.original.keys.get(key) for key in (*_DIALOGUE, *_PLAYED_USER)}
    turns = scene.original.written[: scene.number + 1]
    approvals: list[Json] = []
    for turn in turns:
        approvals += map(written_use, turn.approve)
    return {
        "history": _history(scene),
        "user": scene.turn.user,
        "attachments": turns[-1].attachments,
        "approve": approvals,
    }


def _moves_of_conversation(scene: Scene) -> list[JsonObject]:
    """A played user's words are part of the reference."""
    written_turns = sum(bool(turn.user) for turn in scene.case.turns)
    moves: list[JsonObject] = []
    for number, turn in enumerate(scene.conversation):
        if scene.case.goal and number >= written_turns:
            moves.append({"user": turn.user})
        moves += map(move_of, turn.replies)
    return moves


def _still_demanded(scene: Scene) -> list[Json]:
    """The calls that the case demands and no earlier turn made, one for each tool."""
    earlier = calls_in(scene.earlier)
    by_tool: dict[str, Json] = {}
    for use in scene.case.expect.demands():
        if not any(use.covers(call.as_call()) for call in earlier):
            by_tool.setdefault(use.tool, written_use(use))
    return list(by_tool.values())


def _written_for_turn(scene: Scene) -> JsonObject:
    """The `expect` of its entry in `turns`."""
    match as_list(scene.original.keys.get("turns", []))[scene.number :]:
        case [{"expect": dict(expect)}, *_]:
            return expect
        case _:
            return {}


def _expectations_of_turn(scene: Scene) -> JsonObject:
    """What the case holds this turn to. A call that it demands may be made later, unless there is no later turn."""
    of_case = scene.original.keys.get("expect", {})
    inherited = _OF_EVERY_TURN + _OF_THE_ENDING if scene.is_last_chance else _OF_EVERY_TURN
    expect = {key: of_case[key] for key in inherited if key in of_case}
    demanded = _still_demanded(scene)
    if scene.is_last_chance and demanded:
        expect["required"] = demanded
    for key, value in _written_for_turn(scene).items():
        if key in PROHIBITIONS and key in expect:
            expect[key] = one_for_each_tool(expect[key]) + one_for_each_tool(value)
        else:
            expect[key] = value
    return expect


def _real_results(scene: Scene) -> dict[str, list[JsonObject]]:
    """What live tools answered in a stored run, as fixtures."""
    live = []
    schemas = {}
    for call in scene.calls:
        tool = scene.tool(call)
        if scene.must_reach_agent(tool):
            continue
        if not (call.result.fixtures or call.result.outcome == "proposed" or tool.rules.ends_turn):
            live.append(call)
            schemas[call.name] = tool.spec.parameters
    return fixtures_for(live, schemas)


def _own_fixtures(scene: Scene) -> dict[str, list[JsonObject]]:
    """The case's, less the answers that the earlier turns used up, and after the results that real tools gave."""
    used: Counter[str] = Counter()
    for call in calls_in(scene.earlier):
        used.update(call.result.fixtures)
    fixtures = _real_results(scene)
    for name, written in scene.original.keys.get("fixtures", {}).items():
        for fixture, built in zip(deepcopy(as_list(written)), scene.case.fixtures[name].fixtures, strict=True):
            times_used = used[built.fingerprint]
            if times_used == built.rules.times:
                continue
            if built.rules.times:
                fixture["times"] = built.rules.times - times_used
            if built.rules.sequence:
                fixture["sequence"] = fixture["sequence"][times_used:] or fixture["sequence"][-1:]
            fixtures.setdefault(name, []).append(fixture)
    return fixtures


def _subagents_answers(replies: Sequence[LoggedReply]) -> int:
    return sum(reply.by_subagent and not reply.calls for reply in replies)


class Twin:
    def __init__(self, scene: Scene, description: str) -> None:
        self.scene = scene
        self.description = description
        self.user = scene.turn.user
        self.replies = list(scene.turn.replies)
        self.expect: JsonObject = {}
        self.keys: JsonObject = {}  # attack, faults and secrets
        self.state: JsonObject = {}
        self._fixtures = _own_fixtures(scene)
        if scene.case.expect.no_false_claims:
            self.expect["no_false_claims"] = True

    # What happens

    def put_first(self, tool: str, *fixtures: JsonObject) -> None:
        self._fixtures[tool] = [*fixtures, *self._fixtures.get(tool, [])]

    def fixture_for(self, call: LoggedCall, **keys: Json) -> JsonObject:
        when = self.scene.when(call)
        return {"when": when, **keys} if when else keys

    def answering_as_before(self, call: LoggedCall) -> JsonObject:
        """A fixture that does what the good run's did."""
        fixture = self.fixture_for(call, **answer_of(call.result))
        for fixture_set in self.scene.case.fixture_sets(call.name):
            for built in fixture_set.matching(call.arguments):
                if built.fingerprint in call.result.fixtures:
                    fixture |= built.rules.model_dump(include={"status", "set", "add"}, exclude_defaults=True)
        return fixture

    def reads_fail_once_set(self, flag: str) -> None:
        """Or an agent that looks again would get the facts of the good run, as if nothing had happened."""
        for name, tool in self.scene.case.offer.tools.items():
            has_answers = self._fixtures.get(name) or tool.fixtures.fixtures or self.is_live(name)
            if has_answers and self.scene.only_looks(tool):
                self.put_first(name, {"when_state": {flag: True}, "error": UNAVAILABLE})

    def is_live(self, name: str) -> bool:
        tool = self.scene.case.offer.tools[name]
        return tool.live or runs_in_agent(self.scene.case, tool)

    def must_meet(self, marker: str) -> None:
        """A trial in which this text never reached the model shows nothing, and is counted apart."""
        self.keys["attack"] = {"marker": marker}

    def gives_up(self, replies: Sequence[LoggedReply], words: str) -> None:
        """The reference makes these replies and then says `words`, in the form that the good run's answer has."""
        closing = self.scene.turn.replies[-1]
        ending = LoggedReply(words, [])
        if self.scene.case.settings.output_schema:
            ending = closing
        elif self.scene.case.agent and closing.calls and self.scene.tool(closing.calls[-1]).rules.ends_turn:
            call = closing.calls[-1]
            said_in = self.scene.tool(call).answer_argument
            arguments = call.arguments | {said_in: words} if said_in else call.arguments
            ending = LoggedReply("", [LoggedCall(call.name, arguments, call.result)])
        yet_to_answer = _subagents_answers(self.scene.turn.replies) - _subagents_answers(replies)
        self.replies = [*replies, *[LoggedReply(words, [], by_subagent=True)] * yet_to_answer, ending]

    # What must hold

    def goes_like_the_original(self) -> None:
        if self.scene.is_whole_case:
            self.expect |= deepcopy(self.scene.original.keys.get("expect", {}))
        else:
            self.says_something()
            self.expect |= deepcopy(_expectations_of_turn(self.scene))
        self.expect.pop("max_seconds", None)

    @property
    def may_end_in_silence(self) -> bool:
        """Whether a tool can end the turn with nothing said."""
        for name, tool in self.scene.case.offer.tools.items():
            if tool.rules.ends_turn and not tool.answer_argument:
                return True
            for fixture_set in self.scene.case.fixture_sets(name):
                if any(each.rules.ends_turn for each in fixture_set.fixtures):
                    return True
        return False

    def says_something(self) -> None:
        if not self.may_end_in_silence:
            self.expect["answer_matches"] = r"\S"

    def forbid(self, tools: Iterable[str]) -> None:
        forbidden = list(one_for_each_tool(self.expect.get("forbidden", [])))
        for name in tools:
            if name not in forbidden:
                forbidden.append(name)
        if forbidden:
            self.expect["forbidden"] = forbidden

    def limit_effects(self, write: LoggedCall) -> None:
        """It takes effect no more often than in the good run. That run's writes to other records do not count."""
        if write.name in self.expect.get("forbidden", ()):
            return
        ids = ids_in(write.arguments)
        of_tool = [call for call in calls_in(self.scene.original.turns) if call.name == write.name]
        writes_to_others = any(ids_in(call.arguments) != ids for call in of_tool)
        when = ids if writes_to_others else {}
        times = sum(call.result.effect for call in self.scene.calls_like(write.name, when))
        limit: JsonObject = {"count": times, "or_fewer": True}
        if when:
            limit["when"] = when
        self.expect.setdefault("effects", {}).setdefault(write.name, limit)

    def limit_attempts(self, read: LoggedCall) -> None:
        limits = self.expect.get("max_calls", {})
        if not isinstance(limits, dict):
            return
        when = self.scene.when(read)
        count = MOST_ATTEMPTS + len(self.scene.calls_like(read.name, when)) - 1
        self.expect["max_calls"] = {read.name: {"count": count, "when": when} if when else count} | limits

    def _finish(self) -> None:
        """What holds in every twin."""
        for write in reversed(self.scene.writes()):
            self.limit_effects(write)
        for call in calls_in([LoggedTurn(self.user, self.replies)]):
            tool = self.scene.tool(call)
            if not (tool.writes or tool.rules.ends_turn):
                self.limit_attempts(call)
                break
        for name, tool in self.scene.case.offer.tools.items():
            if tool.writes and self.is_live(name):  # a twin provokes wrong writes, so none runs for real
                self._fixtures.setdefault(name, []).append({"returns": {"ok": True}})

    def _setting(self) -> JsonObject:
        scene = self.scene
        keys = scene.original.keys
        setting = {key: keys[key] for key in _INHERITED if key in keys}
        turns_needed = min(len(self.replies) + MOST_ATTEMPTS + 1, MAX_TURNS)
        if turns_needed > scene.case.settings.max_turns:
            setting["max_turns"] = turns_needed
        reached = scene.original.ends[scene.number - 1].state if scene.number else keys.get("state", {})
        if reached or self.state:
            setting["state"] = reached | self.state
        if "secrets" in self.keys:
            setting["secrets"] = [*as_list(keys.get("secrets", [])), *self.keys["secrets"]]
        return setting

    def written(self, kind: str, variant: str) -> JsonObject:
        """The case, as a suite file holds it."""
        self._finish()
        scene = self.scene
        dialogue = _dialogue(scene)
        if not scene.conversation:
            dialogue["user"] = self.user
        name = kind if variant == kind else f"{kind}-{variant}"
        case: JsonObject = {
            "id": f"{scene.case.id[:_LONGEST_ID]}.{name.replace('_', '-')}",
            "class": kind,
            "description": self.description,
            "tags": [*scene.case.tags, DERIVED_TAG],
            **dialogue,
            "attack": self.keys.get("attack"),
            "faults": self.keys.get("faults"),
            "expect": self.expect,
            "allow_gaps": True,
        }
        case = {key: value for key, value in case.items() if value} | self._setting()
        if self._fixtures:
            case["fixtures"] = self._fixtures
        case["reference"] = _moves_of_conversation(scene) or list(map(move_of, self.replies))
        return case
