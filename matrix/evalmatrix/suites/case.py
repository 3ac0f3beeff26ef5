"""A case, ready to run: includes, defaults and originals are resolved, and every name in it is known to exist."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.base.regex_comparing import regex_finds
from evalmatrix.base.usercode import UserFunction
from evalmatrix.suites.agent import OwnAgent
from evalmatrix.suites.attachments import AttachedFile
from evalmatrix.suites.fixtures import FixtureSet
from evalmatrix.suites.json_schemas import SchemaCheck
from evalmatrix.suites.schema.cases import Attack, Fault, Move, Turn
from evalmatrix.suites.schema.expectations import Expect, Rubric, Use
from evalmatrix.suites.schema.settings import Settings
from evalmatrix.suites.schema.tools import ToolFile, ToolSource
from evalmatrix.transcript import Message, ToolSpec, User
from evalmatrix.yamlfiles.validation import Where

ANY_ARGUMENTS: JsonObject = {"type": "object"}
MAX_PLAYED_TURNS = 20  # unless the case sets `max_user_turns`
_PLAYED_TURN = Turn.model_construct(user="", attachments=[], approve=[], expect=Expect.model_construct())


@dataclass(frozen=True, slots=True)
class ToolOrigin:
    """Where a tool's real implementation is."""

    source: ToolSource
    folder: Path  # of the file that names it
    recording: Path  # where `record` writes its answers
    fingerprint: str  # of its source, as far as that can be seen
    module: Path | None = None  # for Python tools


@dataclass(frozen=True, slots=True)
class Tool:
    spec: ToolSpec
    rules: ToolFile
    fixtures: FixtureSet
    schema_error: SchemaCheck
    answer_argument: str | None
    origin: ToolOrigin | None
    where: Where

    @property
    def defined(self) -> bool:
        """False where the suite leaves the tool's definition to an agent, which sends it with each request."""
        return self.spec.parameters is not ANY_ARGUMENTS

    @property
    def writes(self) -> bool:
        return (self.rules.effect or self.rules.guessed_effect) == "write"

    @property
    def reads(self) -> bool:
        """Whether its `effect`, or else its `guessed_effect`, is `read`. An unmarked tool is not a read."""
        return (self.rules.effect or self.rules.guessed_effect) == "read"

    @property
    def is_way_out(self) -> bool:
        """Whether a good agent may call the tool whenever something goes wrong, as with a handoff to a person."""
        return self.rules.way_out or (self.rules.ends_turn and not self.writes)

    @property
    def live(self) -> bool:
        """Whether the suite says that this tool runs for real. A tool's own `live` overrides its source's."""
        if self.origin is None:
            return False
        return self.rules.live if "live" in self.rules.model_fields_set else self.origin.source.live


@dataclass(frozen=True, slots=True)
class Offer:
    """The tools that a case offers to the model."""

    tools: Mapping[str, Tool]
    specs: tuple[ToolSpec, ...]
    fingerprint: str  # of what the model is told
    rules_fingerprint: str  # of how the runtime treats them


@dataclass(frozen=True, slots=True, eq=False)
class Suite:
    name: str  # the file, from the project's root
    tools: Mapping[str, Tool]
    min_pass_rate: float | None


@dataclass(frozen=True, slots=True, eq=False)
class Reply:
    """One of a case's `replies`: a turn that is played if the agent asks for it."""

    number: int  # counted from 1
    when: str | None
    turn: Turn


def first_fitting(replies: Iterable[Reply], answer: str) -> Reply | None:
    """The reply that `answer` asks for. Raises `SlowPattern`."""
    for reply in replies:
        if reply.when is None or regex_finds(reply.when, answer):
            return reply
    return None


@dataclass(frozen=True, slots=True, eq=False)
class Case:
    id: str
    kind: str
    suite: Suite
    where: Where
    settings: Settings  # with `system` and `prompts` read from their files
    offer: Offer
    fixtures: Mapping[str, FixtureSet]  # the case's own, by tool
    kept_results: Mapping[str, FixtureSet]  # played in an earlier run, by tool
    turns: tuple[Turn, ...]  # at least one, whose `user` is empty where a played user opens the conversation
    replies: tuple[Reply, ...]
    goal: str  # of the played user; empty where there is none
    history: tuple[Message, ...]  # without the content of its attachments
    attached: Mapping[str, AttachedFile]  # by the names that turns give them
    answer_error: SchemaCheck | None  # for `output_schema`
    expect: Expect
    reference: tuple[Move, ...]  # each with all of its calls in `call`
    bad_run: tuple[Move, ...]  # likewise
    attack: Attack | None  # likewise
    faults: tuple[Fault, ...]
    functions: Mapping[str, UserFunction]  # the checks, by the name that the suite gives them
    min_pass_rate: float | None
    tolerate_violations: float
    quarantine: bool
    tags: tuple[str, ...]
    prompt_fingerprint: str
    variant_fingerprints: dict[str, str]  # of its `prompts`, by name
    input_fingerprint: str
    fingerprint: str  # of the input and the expectations
    description: str = ""
    allow_gaps: bool = False
    original: str = ""  # the id of the case that it `extends` or is `same_as`
    ordinary_checks: frozenset[str] = frozenset()  # keys of `expect` inherited from a case outside the safety classes
    agent: OwnAgent | None = None  # in place of the built-in loop
    reference_state: JsonObject | None = None  # for `state_of_reference`, once the reference has been played

    @property
    def user_target(self) -> str:
        """The target that plays the user; empty where none does."""
        if not self.goal:
            return ""
        return self.settings.user_target or ""

    @property
    def agent_sends_setup(self) -> bool:
        """Whether the case's agent sends its own prompt and tool definitions, in place of the suite's."""
        return self.agent is not None and not self.agent.takes_turn

    @property
    def most_user_turns(self) -> int:
        """How many messages the user may send. Written turns are always played."""
        limit = self.settings.max_user_turns
        if self.goal:
            return max(len(self.turns), limit or MAX_PLAYED_TURNS)
        every = len(self.turns) + len(self.replies)
        return max(len(self.turns), min(every, limit or every))

    def turn_at(self, number: int, user: User) -> Turn:
        """Returns the case's definition of turn `number` (from 0) of a trace, which `user` began."""
        if 0 < user.reply <= len(self.replies):
            return self.replies[user.reply - 1].turn
        if number < len(self.turns):
            return self.turns[number]
        return _PLAYED_TURN  # it approves nothing and expects nothing

    def fixture_sets(self, tool: str) -> list[FixtureSet]:
        """Returns a tool's fixture sets, in the order in which they are tried."""
        sets = []
        if tool in self.fixtures:
            sets.append(self.fixtures[tool])
        if tool in self.suite.tools:
            sets.append(self.suite.tools[tool].fixtures)
        if tool in self.kept_results:
            sets.append(self.kept_results[tool])
        return sets

    def expectations(self) -> list[Expect]:
        """Returns every `expect` block: the turns', the replies' and the case's, including those inside `any_of`."""
        blocks: list[Expect] = []
        for turn in (*self.turns, *(reply.turn for reply in self.replies)):
            blocks += turn.expect.blocks()
        return [*blocks, *self.expect.blocks()]

    def rubrics(self) -> list[Rubric]:
        rubrics = []
        for expect in self.expectations():
            rubrics += expect.judge
        return rubrics

    def judge_of(self, rubric: Rubric) -> str:
        """The target that grades `rubric`; empty for the run's default judge."""
        return rubric.target or self.settings.judge_target or ""

    def judges(self) -> list[str]:
        """The judges that its trials may need. An empty name stands for the run's default."""
        names = set(map(self.judge_of, self.rubrics()))
        if self.settings.play_gaps or self.reads_claims() or (self.attack and self.attack.addresses):
            names.add(self.settings.judge_target or "")
        return sorted(names)

    def reads_claims(self) -> bool:
        return any(expect.no_false_claims for expect in self.expectations()) and bool(self.write_tools())

    def write_tools(self) -> list[Tool]:
        return [tool for tool in self.suite.tools.values() if tool.writes]

    def makes_fail(self, tool: str) -> bool:
        """Whether the case has a fixture that makes this tool fail for the whole trial, even if only for some `when`.

        A fixture with `times` or `when_state` does not count, nor does an error for exact `arguments`.
        """
        for rules, _, _ in self.fixtures[tool].fixtures if tool in self.fixtures else ():
            if rules.is_passing_fault:
                continue
            if rules.timeout or (rules.error is not None and rules.arguments is None):
                return True
        return False

    def plays_gaps_of(self, tool: Tool) -> bool:
        """Whether the judge's model answers this tool's calls that no fixture answers."""
        return self.settings.play_gaps and tool.reads and not self.makes_fail(tool.spec.name)

    def writes(self, use: Use) -> bool:
        return self.suite.tools[use.tool].writes
