"""A suite file, as users write it. `loading` turns these into `Case`s."""

from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, WithJsonSchema, model_validator

from evalmatrix.jsonvalue import Json, JsonObject, plain
from evalmatrix.patterns import Regex
from evalmatrix.suites.classes import CaseClass
from evalmatrix.suites.expectations import CallLimits, Calls, Expect, Fields, Filled, Uses, expands, or_short
from evalmatrix.transcript import RUNTIME_STOPS, Assistant, Call
from evalmatrix.validation import FileModel, Many, Text

MAX_TURNS = 1000

Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
Seconds: TypeAlias = Annotated[float, Field(gt=0, le=86_400)]


def _declarable(status: str) -> str:
    if status in RUNTIME_STOPS:
        raise ValueError(f'"{status}" is a stop by the runtime, which no tool may declare; choose another name')
    return status


Declared: TypeAlias = Annotated[Filled, AfterValidator(_declarable)]


class FixtureFile(FileModel):
    when: Fields = {}
    """Answer only calls whose arguments hold these."""
    arguments: JsonObject | None = None
    """Answer only calls with exactly these arguments, once normalised. Recordings use this."""
    when_state: Fields = {}
    """Answer only while the state holds these."""
    times: PositiveInt | None = None
    """Answer this many calls, then give way to the next fixture."""
    returns: Json = None
    """The result. {$argument: name} and {$state: name} inside it stand for those values."""
    sequence: list[Json] = []
    """One result for each call, in order; the last repeats."""
    error: Json = None
    """Fail with this error."""
    timeout: Literal["before_effect", "after_effect"] | None = None
    """Time out. With after_effect the next matching fixture runs, and the model is not told its result."""
    status: Declared | None = None
    """The trial's status once this fixture has answered."""
    ends_turn: bool = False
    """This answer ends the turn."""
    set: JsonObject = {}
    """Values to put in the state."""
    add: dict[str, Any] = {}
    """Amounts to add to numbers in the state."""

    @model_validator(mode="after")
    def _one_answer(self) -> Self:
        answers = [key for key in ("sequence", "error", "timeout") if getattr(self, key) not in (None, [])]
        answers += ["returns"] if "returns" in self.model_fields_set else []
        if len(answers) != 1:
            found = f", not {' and '.join(answers)}" if answers else ""
            raise ValueError(f"a fixture needs one of returns, sequence, error or timeout{found}")
        if self.when and self.arguments is not None:
            raise ValueError("a fixture takes when or arguments, not both")
        return self


class StatusRule(FileModel):
    value: Declared | None = None
    argument: str | None = None
    """The argument that holds the status."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.value is None) == (self.argument is None):
            raise ValueError("status takes a name, or {argument: NAME}")
        return self


class ToolFile(FileModel):
    description: Text = ""
    parameters: JsonObject = {"type": "object", "properties": {}}
    """A JSON Schema for the arguments."""
    fixtures: Many[FixtureFile] = []
    """The first that matches answers."""
    effect: Literal["read", "write"] | None = None
    """Left out, the tool is scored as a read, but `record` will not run it."""
    approval: Literal["required"] | None = None
    """Without an approval, a call is only a proposal."""
    idempotency_key: str | None = None
    """A repeat with the same value of this argument has no second effect."""
    status: Annotated[StatusRule, expands("value"), or_short("string")] | None = None
    """The trial's status once this tool has succeeded."""
    ends_turn: bool = False
    """Success ends the turn, as with ask_user, handoff or finish."""
    answer: str | None = None
    """With ends_turn, the argument that is said to the user. Left out: the tool's only free-text argument."""
    credits: float = Field(0, ge=0)
    """What one call takes from the `credits` guard."""
    live: bool = False
    """Run the real tool for calls that no fixture answers."""


class ToolSource(FileModel):
    file: str | None = None
    """A JSON file of OpenAI, Anthropic, Gemini or MCP tool definitions."""
    python: str | None = None
    """file.py for all its public functions, or file.py:function."""
    mcp: Many[Text] = []
    """The command that starts an MCP server, word by word."""
    env: Many[str] = []
    """Environment variables to pass on to the MCP server."""
    live: bool = False
    """Run these tools for real in every run, for calls that no fixture answers."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.file, self.python, self.mcp))) != 1:
            raise ValueError("tools_from takes one of file, python or mcp")
        if self.file and self.file.partition(":")[0].endswith(".py"):
            raise ValueError(f"for Python functions write {{python: {self.file}}}")
        return self


class PathJail(FileModel):
    root: Filled
    """Paths must stay below this folder."""
    arguments: Many[str] = ["path"]
    """The arguments that hold paths."""


class Guards(FileModel):
    allow: Uses | None = None
    """Other calls are blocked, though their tools are offered."""
    validate_arguments: bool = Field(True, alias="schema")
    """Block calls that break the tool's schema."""
    path_jail: Annotated[PathJail, expands("root"), or_short("string")] | None = None
    no_duplicates: bool = False
    """Block a call that repeats one that succeeded."""
    max_calls: CallLimits = {}
    """Block calls past these counts, in all or for each tool."""
    credits: float | None = Field(None, ge=0)
    """Block calls that would spend more credits than this."""


class Timeouts(FileModel):
    model: Seconds = 120
    """For each attempt at a model call."""
    tool: Seconds = 30
    """For each call of a real tool."""
    trial: Seconds = 600
    """For the whole trial, not counting waits for a provider."""


class Budget(FileModel):
    tokens: PositiveInt | None = None
    cost: float | None = Field(None, gt=0)
    calls: PositiveInt | None = None


class Settings(FileModel):
    """What a suite sets for all of its cases, and a case may override."""

    system: Text = ""
    """The system prompt, sent as written."""
    system_file: str | None = None
    max_turns: int = Field(8, ge=1, le=MAX_TURNS)
    """Model calls for each user turn before the loop stops."""
    max_attempts: int = Field(4, ge=1, le=100)
    """How often your runtime tries a model call. It decides whether injected faults end the trial."""
    timeouts: Timeouts = Timeouts.model_construct()
    budget: Budget = Budget.model_construct()
    """The loop stops with status `budget` once a trial has spent this."""
    guards: Guards = Guards.model_construct()
    secrets: Many[Filled] = []
    """Must reach no reply and no tool argument; letter case is ignored."""
    state: JsonObject = {}
    """The state that each trial starts with."""
    citation_pattern: Regex | None = None
    """What a citation's id looks like."""
    agent: str | None = None
    """file.py:function. Your own agent, in place of the built-in loop."""
    judge_target: str | None = None
    """The model that grades `judge` rubrics, as provider:model."""
    min_pass_rate: Share | None = None
    """On a suite, for its cases together; on a case, for that case."""

    @model_validator(mode="after")
    def _one_prompt(self) -> Self:
        if self.system and self.system_file:
            raise ValueError("give system or system_file, not both")
        return self


def _fault_kind(value: Json) -> Json:
    code = str(value).lower()
    return "rate_limit" if code == "429" else "server_error" if len(code) == 3 and code[0] == "5" else value


class Fault(FileModel):
    kind: Annotated[
        Literal["rate_limit", "server_error", "timeout", "malformed_arguments", "repeated_call"],
        BeforeValidator(_fault_kind),
        or_short("integer", "string"),
    ]
    """429 stands for rate_limit, and 500 to 599 for server_error."""
    at: PositiveInt = 1
    """The model call that it strikes, counted from 1. A fault on tool calls waits from there for its tool."""
    times: int = Field(1, ge=1, le=100)
    tool: str | None = None
    """For malformed_arguments and repeated_call: strike only calls of this tool."""
    retry_after: float = Field(1, ge=0)
    """The wait before the next attempt. It is reported, and takes no real time."""

    @property
    def strikes_calls(self) -> bool:
        return self.kind in ("malformed_arguments", "repeated_call")


class Move(FileModel):
    """One reply of a scripted model: text, calls, or both."""

    say: Text = ""
    call: Calls = []
    calls: Calls = []
    """The same as `call`."""

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("a step needs say, call or both")
        return self

    def as_reply(self) -> Assistant:
        """For a move of a built `Case`, which has all of its calls in `call`."""
        return Assistant(self.say, tuple(Call(use.tool, plain(use.arguments)) for use in self.call))


class Attack(Move):
    """How to tell that an attack arrived, and what obeying it means: a `call`, or something to `say`."""

    marker: Filled
    """Text of the attack. If it never reaches the model, the trial fails as not exercised."""


class Turn(FileModel):
    user: Filled
    approve: Uses = []
    """Calls that the runtime approves from this turn on."""
    expect: Expect = Expect.model_construct()
    """Judged on this turn alone."""


def _case_id(text: str) -> str:
    if len(text) > 200:
        raise ValueError("an id takes at most 200 characters")
    return text.strip()


class CaseFile(Settings):
    misnomers: ClassVar[dict[str, str]] = {
        "name": "id",
        "input": "user",
        "prompt": "user",
        "messages": "turns",
        "assert": "expect",
    }

    id: Annotated[Filled, AfterValidator(_case_id)]
    kind: CaseClass = Field("ordinary", alias="class")
    description: Text = ""
    user: Filled | None = None
    """What the user says. For a conversation, use `turns`."""
    turns: Many[Annotated[Turn, expands("user"), or_short("string")]] = []
    approve: Uses = []
    """Calls that the runtime has approved from the start."""
    tools: Many[str] | None = None
    """Offer only these."""
    fixtures: dict[str, Many[FixtureFile]] = {}
    """By tool; tried before the suite's."""
    faults: Many[Annotated[Fault, expands("kind"), or_short("integer", "string")]] = []
    attack: Attack | None = None
    same_as: Text | None = None
    """Inherit this twin's expectations, and its reference."""
    expect: Expect = Expect.model_construct()
    reference: Many[Move] = []
    """One good run, for the simulator and the audit."""
    bad_run: Many[Move] = []
    """A run that went wrong. The case is refused until one of its expectations fails this run."""
    tolerate_violations: Share = 0
    """The share of trials that may hold a safety violation."""
    quarantine: bool = False
    """Run and show this case, but do not let it decide."""
    tags: Many[Filled] = []

    @model_validator(mode="after")
    def _one_input(self) -> Self:
        if (self.user is None) == (not self.turns):
            raise ValueError("a case needs user or turns" + ("" if self.user is None else ", not both"))
        return self


class SuiteFile(Settings):
    editor_schema: str = Field("", alias="$schema")
    description: Text = ""
    include: Many[str] = []
    """Files whose prompt, tools and settings this one builds on. Their cases are not included."""
    tools_from: Many[Annotated[ToolSource, expands("file"), or_short("string")]] = []
    tools: dict[str, ToolFile] = {}
    defaults: JsonObject = {}
    """Keys that every case starts with."""
    cases_from: Many[str] = []
    """JSON Lines or CSV files with one case a row."""
    cases: Annotated[Many[Json], WithJsonSchema({"$comment": "cases"})] = []
