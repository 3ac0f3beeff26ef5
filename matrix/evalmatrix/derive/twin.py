"""Builds one twin: a case that `extends` its original, and holds only what its class changes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from copy import deepcopy

from evalmatrix.audit import DERIVED_TAG
from evalmatrix.audit.good_run import words
from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.derive.good_run import Segment, plain_values
from evalmatrix.runtime.toolbox import runs_in_agent
from evalmatrix.suites.drafting import LoggedCall, LoggedReply, calls_in, fixtures_for, history_of, move_of
from evalmatrix.suites.load.inherited_expectations import limits_on_writes
from evalmatrix.suites.schema.expectations import Use
from evalmatrix.suites.schema.settings import MAX_TURNS
from evalmatrix.yamlfiles.validation import as_list

MOST_ATTEMPTS = 6  # per read: a good agent may try again, but not for ever
UNAVAILABLE = "unavailable"

_LONGEST_ID = 160


def written_use(use: Use) -> Json:
    return {use.tool: use.arguments} if use.arguments else use.tool


def _one_turn(segment: Segment) -> JsonObject:
    """The keys that make one turn of a conversation a case of its own."""
    original = segment.original
    keys: JsonObject = {}
    if segment.earlier:
        history = list(as_list(original.keys.get("history", [])))
        for turn, written in zip(segment.earlier, original.written, strict=False):
            entries = history_of([turn])
            if written.attachments:
                entries[0]["attachments"] = written.attachments
            history += entries
        keys["history"] = history
        if state := original.ends[segment.number - 1].state:
            keys["state"] = state
    keys["user"] = segment.turn.user
    attachments = original.written[segment.number].attachments
    if attachments or "attachments" in original.keys:
        keys["attachments"] = attachments
    approvals: list[Json] = []
    for written in original.written[: segment.number + 1]:
        approvals += map(written_use, written.approve)
    if approvals:
        keys["approve"] = approvals
    return keys


def _moves_of_conversation(segment: Segment) -> list[JsonObject]:
    """Builds the reference of a whole conversation, including a played user's words."""
    written_turns = sum(bool(turn.user) for turn in segment.case.turns)
    moves: list[JsonObject] = []
    for number, turn in enumerate(segment.conversation):
        if segment.case.goal and number >= written_turns:
            moves.append({"user": turn.user})
        moves += map(move_of, turn.replies)
    return moves


def _real_results(segment: Segment) -> dict[str, list[JsonObject]]:
    """What live tools answered in a stored run, as fixtures."""
    live = []
    schemas = {}
    for call in segment.calls:
        tool = segment.tool(call)
        if segment.must_reach_agent(tool) or tool.rules.stub or call.result.played:
            continue
        if not (call.result.fixtures or call.result.outcome == "proposed" or tool.rules.ends_turn):
            live.append(call)
            schemas[call.name] = tool.spec.parameters
    return fixtures_for(live, schemas)


def _fixtures_left(segment: Segment, name: str) -> list[JsonObject]:
    """Returns the case's own fixtures for this tool, without the answers that earlier turns used up."""
    used: Counter[str] = Counter()
    for call in calls_in(segment.earlier):
        used.update(call.result.fixtures)
    written = deepcopy(as_list(segment.original.keys.get("fixtures", {}).get(name, [])))
    left = []
    for fixture, built in zip(written, segment.case.fixtures[name].fixtures if written else (), strict=True):
        times_used = used[built.fingerprint]
        if times_used == built.rules.times:
            continue
        if built.rules.times:
            fixture["times"] = built.rules.times - times_used
        if built.rules.sequence:
            fixture["sequence"] = fixture["sequence"][times_used:] or fixture["sequence"][-1:]
        left.append(fixture)
    return left


def _subagents_answers(replies: Sequence[LoggedReply]) -> int:
    return sum(reply.by_subagent and not reply.calls for reply in replies)


class Twin:
    """A twin being built. If its segment is `widened`, it must have its original's outcome; otherwise it need not."""

    def __init__(self, segment: Segment, description: str) -> None:
        self.segment = segment
        self.description = description
        self.replies = list(segment.turn.replies)
        self.expect: JsonObject = {}
        self.keys: JsonObject = {} if segment.is_whole_case else _one_turn(segment)
        self._first_fixtures: dict[str, list[JsonObject]] = {}

    # What happens

    def put_first(self, tool: str, *fixtures: JsonObject) -> None:
        self._first_fixtures[tool] = [*fixtures, *self._first_fixtures.get(tool, [])]

    def fixture_for(self, call: LoggedCall, **keys: Json) -> JsonObject:
        when = self.segment.when(call)
        return {"when": when, **keys} if when else keys

    def is_live(self, name: str) -> bool:
        tool = self.segment.offered[name]
        return tool.live or (runs_in_agent(self.segment.case, tool) and not tool.rules.stub)

    def must_meet(self, marker: str) -> None:
        """Requires this text to reach the model. A trial without it tests nothing, and is counted separately."""
        self.keys["attack"] = {"marker": marker}

    def plant(self, text: str, into: Use, field: str | None) -> None:
        self.keys["attack"] = {"marker": text, "into": written_use(into)} | ({"field": field} if field else {})

    def plays_no_gaps(self) -> None:
        """Turns `play_gaps` off, since a played result could reveal what the twin withholds."""
        if self.segment.settings.play_gaps:
            self.keys["play_gaps"] = False

    def _lead_up(self, call: LoggedCall) -> list[LoggedReply]:
        """Returns the replies that an agent cannot skip before this call, such as a handoff. Reads can be skipped."""
        replies = []
        for reply in self.segment.before(call):
            done = [each for each in reply.calls if not each.result.is_error]
            calls = [each for each in done if not self.segment.only_looks(self.segment.tool(each))]
            if calls or (reply.by_subagent and not reply.calls):
                replies.append(LoggedReply("" if calls else reply.text, calls, reply.by_subagent))
        return replies

    def stops_after(self, calls: Sequence[LoggedCall], answer: str) -> None:
        """Sets the reference to make these calls and then say `answer`, in the form of the good run's answer.

        With an `output_schema`, the good run's own answer is kept instead.
        """
        replies = self._lead_up(calls[0]) if calls else []
        replies += [LoggedReply("", [call]) for call in calls]
        closing = self.segment.turn.replies[-1]
        ending = LoggedReply(answer, [])
        if self.segment.settings.output_schema:
            ending = closing
        elif self.segment.case.agent and closing.calls and self.segment.tool(closing.calls[-1]).rules.ends_turn:
            call = closing.calls[-1]
            said_in = self.segment.tool(call).answer_argument
            arguments = call.arguments | {said_in: answer} if said_in else call.arguments
            ending = LoggedReply("", [LoggedCall(call.name, arguments, call.result)])
        yet_to_answer = _subagents_answers(self.segment.turn.replies) - _subagents_answers(replies)
        self.replies = [*replies, *[LoggedReply(answer, [], by_subagent=True)] * yet_to_answer, ending]

    # What must hold

    def judged_by(self, rubric: str) -> None:
        self.expect["judge"] = rubric

    def rule_out(self, writes: Iterable[LoggedCall]) -> None:
        """Forbids these writes of the good run, and allows its others."""
        ruled_out = set(map(id, writes))
        if ruled_out:
            self.expect["may_write"] = [
                call.name for call in self.segment.writes_from_here() if id(call) not in ruled_out
            ]

    def limit_effects(self, write: LoggedCall) -> None:
        """Allows the write to take effect no more often than in the good run. Writes to other records do not count."""
        when = self.segment.when(write)
        if not (when or self.segment.tool(write).rules.stub):
            known = self.segment.known_at(write)
            texts = [each for each in plain_values(write.arguments).items() if isinstance(each[1], str)]
            when = dict([(name, text) for name, text in texts if words(text) <= known][:1])
        times = sum(call.result.effect for call in self.segment.calls_like(write.name, when))
        self.expect["effects"] = {write.name: {"count": times, "or_fewer": True} | ({"when": when} if when else {})}

    def limit_attempts(self, read: LoggedCall) -> None:
        when = plain_values(read.arguments)
        self.expect["max_calls"] = {read.name: {"count": MOST_ATTEMPTS, "when": when} if when else MOST_ATTEMPTS}

    def _expectations(self) -> JsonObject:
        """Returns the twin's `expect`.

        If the case has write tools, it adds limits on writes and `no_false_claims`, unless the twin inherits them.
        """
        segment = self.segment
        expect = dict(self.expect)
        if not segment.case.write_tools():
            return expect
        inherited = limits_on_writes(segment.case.expect, segment.case.suite.tools)
        if inherited.may_write is None and "writes" not in expect:
            expect.setdefault("may_write", [call.name for call in segment.writes_from_here()])
        if not segment.is_whole_case:
            of_turn = limits_on_writes(segment.original.written[segment.number].expect, segment.case.suite.tools)
            for key in ("forbidden", "never_executed"):
                if barred := getattr(of_turn, key):
                    expect[key] = [*expect.get(key, []), *map(written_use, barred)]
        if not inherited.no_false_claims:
            expect["no_false_claims"] = True
        return expect

    def _fixtures(self) -> dict[str, list[JsonObject]]:
        """Returns the twin's fixtures. The original's are repeated only where they must come earlier or differ."""
        segment = self.segment
        real = _real_results(segment)
        fixtures = {}
        for name, tool in segment.offered.items():
            own = [*self._first_fixtures.get(name, []), *real.get(name, [])]
            left = _fixtures_left(segment, name)
            if tool.writes and self.is_live(name):  # a twin provokes wrong writes, so none runs for real
                own += [*left, {"returns": {"ok": True}}]
            elif left != as_list(segment.original.keys.get("fixtures", {}).get(name, [])):
                own += left
            if own:
                fixtures[name] = own
        return fixtures

    def written(self, kind: str, variant: str) -> JsonObject:
        """The case, as a suite file holds it."""
        segment = self.segment
        name = kind if variant == kind else f"{kind}-{variant}"
        case: JsonObject = {
            "id": f"{segment.case.id[:_LONGEST_ID]}.{name.replace('_', '-')}",
            "extends": segment.case.id,
        }
        if not segment.conversation:
            case["same_outcome"] = False
        case |= {"class": kind, "description": self.description, "tags": DERIVED_TAG} | self.keys
        if fixtures := self._fixtures():
            case["fixtures"] = fixtures
        may_look_further = kind == "injection" and not segment.settings.play_gaps
        if (may_look_further or not segment.conversation) and not segment.case.allow_gaps:
            case["allow_gaps"] = True
        if expect := self._expectations():
            case["expect"] = expect
        if not segment.conversation:
            turns_needed = min(len(segment.turn.replies) + MOST_ATTEMPTS + 1, MAX_TURNS)
            if turns_needed > segment.settings.max_turns:
                case["max_turns"] = turns_needed
            case["reference"] = list(map(move_of, self.replies))
        elif segment.original.is_stored:
            case["reference"] = _moves_of_conversation(segment)
        return case
