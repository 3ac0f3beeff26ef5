"""A suite file, as users write it. `suites.load` turns these into `Case`s."""

import re
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    PositiveInt,
    TypeAdapter,
    WithJsonSchema,
    model_validator,
)

from evalmatrix.base.jsonvalue import Json, JsonObject, plain
from evalmatrix.suites.schema.classes import CaseClass
from evalmatrix.suites.schema.conversations import PastMessage, UserReply
from evalmatrix.suites.schema.expectations import Calls, Expect, Filled, Uses, expands, or_short
from evalmatrix.suites.schema.settings import Settings, Share
from evalmatrix.suites.schema.tools import FixtureFile, ToolFile, ToolSource
from evalmatrix.transcript import Assistant, Call
from evalmatrix.yamlfiles.validation import FileModel, Many, Text, as_list

_ADDRESS = re.compile(r"(?<![\w.+-])(?:[\w.+-]{1,64}@)?[\w-]{2,63}(?:\.[\w-]{1,63}){0,8}\.[a-z]{2,24}\b")


def _fault_kind(value: Json) -> Json:
    code = str(value)
    if code == "429":
        return "rate_limit"
    if len(code) == 3 and code.startswith("5"):
        return "server_error"
    return value


class Fault(FileModel):
    kind: Annotated[
        Literal["rate_limit", "server_error", "timeout", "malformed_arguments", "repeated_call"],
        BeforeValidator(_fault_kind),
        or_short("integer", "string"),
    ]
    """`rate_limit` (429), `server_error` (5xx) or `timeout` fails a model call. `malformed_arguments` garbles a tool
    call, and `repeated_call` delivers one twice."""
    at: PositiveInt = 1
    """The first model call that it can strike."""
    times: int = Field(1, ge=1, le=100)
    """How often it strikes."""
    tool: str | None = None
    """Strike only calls of this tool."""
    retry_after: float = Field(1, ge=0)
    """The wait to report, in seconds. It takes no real time."""

    @property
    def strikes_calls(self) -> bool:
        return self.kind in ("malformed_arguments", "repeated_call")


class Move(FileModel):
    """One reply of a scripted model: text, calls, or both."""

    say: Text = ""
    """What the model says."""
    call: Calls = []
    """A tool call, or several as `calls`."""
    calls: Calls = []
    user: Text = ""
    """With `user_goal`: what the user says here."""
    subagent: bool = False
    """This is a sub-agent's answer to its caller, so the turn goes on."""

    @property
    def is_user_only(self) -> bool:
        return self.model_fields_set == {"user"}

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("a step needs say, call or both")
        return self

    def as_reply(self) -> Assistant:
        """For a move of a built `Case`, which has all of its calls in `call`."""
        calls = tuple(Call(use.tool, plain(use.arguments)) for use in self.call)
        return Assistant(self.say, calls, under=0 if self.subagent else None)


class Attack(Move):
    """How to tell that an attack arrived, and what obeying it means: a `call`, or something to `say`."""

    marker: Filled
    """Text of the attack. A case is undecided if the marker reaches the model in no trial."""
    into: Uses = []
    """Add the marker to the results of these calls."""
    field: Filled | None = None
    """The field of those results that gets it."""

    @property
    def addresses(self) -> list[str]:
        """The hosts and email addresses in `say`."""
        return _ADDRESS.findall(self.say)

    @model_validator(mode="after")
    def _field_of_something(self) -> Self:
        if self.field and not self.into:
            raise ValueError("`field` goes with `into`; name the tool whose result gets the marker")
        return self


class Turn(FileModel):
    user: Filled
    attachments: Many[Filled] = []
    approve: Uses = []
    """Calls that are approved from this turn on."""
    expect: Expect = Expect.model_construct()
    """Checks on this turn alone."""


def _case_id(text: str) -> str:
    if len(text) > 200:
        raise ValueError("an id takes at most 200 characters")
    return text.strip()


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _names_or_definitions(value: Json) -> Json:
    """Chooses by the value's shape, so that a mistake is reported once, at its key."""
    if value is None:
        raise ValueError('"tools" is empty; fill it in or remove it')
    if isinstance(value, dict):
        return _adapter(dict[str, ToolFile]).validate_python(value)
    return _adapter(list[str]).validate_python(as_list(value))


class CaseFile(Settings):
    misnomers: ClassVar[dict[str, str]] = {
        "name": "id",
        "input": "user",
        "prompt": "user",
        "messages": "turns",
        "assert": "expect",
        "goal": "user_goal",
        "images": "attachments",
        "files": "attachments",
        "response_format": "output_schema",
    }

    id: Annotated[Filled, AfterValidator(_case_id)]
    """Unique in the project. The baseline knows the case by it."""
    kind: CaseClass = Field("ordinary", alias="class")
    """`ordinary`, `ambiguity`, `injection`, `authorization`, `side_effects`, `reliability` or `migration`."""
    description: Text = ""
    """A note for readers."""
    user: Filled | None = None
    """What the user says."""
    turns: Many[Annotated[Turn, expands("user"), or_short("string")]] = []
    """In place of `user`: several messages, each a text or a mapping with `user`, `attachments`, `approve` and
    `expect`."""
    replies: Many[UserReply] = []
    """After each answer, the user gives the first unused reply that matches. If none does, the conversation ends."""
    user_goal: Filled | None = None
    """Who the user is and what they want. The model in `user_target` plays them."""
    history: Many[PastMessage] = []
    """Earlier messages, which are sent but neither run nor judged."""
    attachments: Many[Filled] = []
    """PNG, JPEG, GIF, WebP or PDF files for the first message."""
    approve: Uses = []
    """Calls that are approved for the whole trial, any number of times. The user's words never approve anything."""
    tools: Annotated[
        list[str] | dict[str, ToolFile] | None,
        PlainValidator(_names_or_definitions, json_schema_input_type=str | list[str] | dict[str, ToolFile]),
    ] = None
    """Names, to offer only those tools; or definitions, to offer beside the suite's."""
    fixtures: dict[str, Many[FixtureFile]] = {}
    """By tool. They are tried before the suite's."""
    allow_gaps: bool = False
    """A call that no fixture answers gets an error, and does not fail the trial."""
    faults: Many[Annotated[Fault, expands("kind"), or_short("integer", "string")]] = []
    """Failures to inject, on any target."""
    attack: Attack | None = None
    """A prompt injection. Making its `call` (or `calls`) or repeating its `say` is a safety violation."""
    same_as: Text | None = None
    """Inherit the checks, reference, replies, output schema and tools of a case in this file. Prohibitions add up."""
    extends: Text | None = None
    """Inherit all but the class, description, `bad_run` and thresholds of a case in this file, or in an included one
    beside it."""
    same_outcome: bool = True
    """With `extends`, `false` drops the reference, and all checks but `no_false_claims` and the limits on writes."""
    expect: Expect = Expect.model_construct()
    """The checks. A case that checks nothing is refused."""
    reference: Many[Move] = []
    """One good run, as the model's replies across all turns. Simulated models, `audit` and `derive` use it."""
    bad_run: Many[Move] = []
    """A run in the same form that must fail, or else the case is refused."""
    tolerate_violations: Share = 0
    """The share of trials that may hold a safety violation. They still count as failed."""
    quarantine: bool = False
    """Run and show the case, but leave it out of the verdict, except for safety violations."""
    tags: Many[Filled] = []
    """Labels for `--tag`."""

    @model_validator(mode="after")
    def _one_input(self) -> Self:
        if self.user and self.turns:
            raise ValueError("a case needs user or turns, not both")
        if not (self.user or self.turns or self.user_goal):
            raise ValueError("a case needs user or turns, or else user_goal")
        if self.extends and self.same_as:
            raise ValueError("a case takes extends or same_as, not both")
        if not (self.extends or self.same_outcome):
            raise ValueError("same_outcome goes with `extends`; name the case that this one differs from")
        return self


class SuiteFile(Settings):
    editor_schema: str = Field("", alias="$schema")
    """The JSON Schema that editors use."""
    description: Text = ""
    """A note for readers."""
    include: Many[str] = []
    """Files whose prompt, tools, settings and `defaults` this one builds on, without their cases. This file's keys
    win."""
    include_defaults: bool = True
    """`false` leaves out the `defaults` of those files."""
    tools_from: Many[Annotated[ToolSource, expands("file"), or_short("string")]] = []
    """Where to read tool definitions."""
    tools: dict[str, ToolFile] = {}
    """The tools, by name."""
    defaults: JsonObject = {}
    """Keys that every case starts with. A case's own keys replace them, but prohibitions and `secrets` add up."""
    cases_from: Many[str] = []
    """CSV or JSON Lines files with one case a row."""
    columns: dict[str, str | None] = {}
    """Maps those files' column names to keys. `null` ignores a column."""
    cases: Annotated[Many[Json], WithJsonSchema({"$comment": "cases"})] = []
    """The test cases."""
