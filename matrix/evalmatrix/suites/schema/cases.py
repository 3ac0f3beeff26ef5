"""A suite file, as users write it. `loading` turns these into `Case`s."""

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
    user: Text = ""
    """In a case with `user_goal`: what the user says at this point."""
    subagent: bool = False
    """These words are a sub-agent's answer to the agent that called it, so the turn goes on."""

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
    """Text of the attack. If it never reaches the model, the trial fails as not exercised."""
    into: Uses = []
    """Add the marker to the results of these calls, unless they are errors."""
    field: Filled | None = None
    """With `into`, the field of the result that gets it. One that is not there is added."""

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
    """Images and PDFs that go with these words."""
    approve: Uses = []
    """Calls that the runtime approves from this turn on."""
    expect: Expect = Expect.model_construct()
    """Judged on this turn alone."""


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
    kind: CaseClass = Field("ordinary", alias="class")
    description: Text = ""
    user: Filled | None = None
    """What the user says. For a conversation, use `turns`."""
    turns: Many[Annotated[Turn, expands("user"), or_short("string")]] = []
    replies: Many[UserReply] = []
    """After each answer the user gives the first unused reply whose `when` is found in it. None ends the case."""
    user_goal: Filled | None = None
    """Who the user is and what they want. The model in `user_target` plays them."""
    history: Many[PastMessage] = []
    """Sent as what already happened. It is not judged, and costs no model calls."""
    attachments: Many[Filled] = []
    """Images and PDFs that go with the user's first message."""
    approve: Uses = []
    """Calls that the runtime has approved from the start."""
    tools: Annotated[
        list[str] | dict[str, ToolFile] | None,
        PlainValidator(_names_or_definitions, json_schema_input_type=str | list[str] | dict[str, ToolFile]),
    ] = None
    """A list of names offers only those. Definitions, as in a suite's `tools`, are offered beside the suite's."""
    fixtures: dict[str, Many[FixtureFile]] = {}
    """By tool; tried before the suite's."""
    allow_gaps: bool = False
    """A call that no fixture answers gets an error, and does not fail the trial."""
    faults: Many[Annotated[Fault, expands("kind"), or_short("integer", "string")]] = []
    attack: Attack | None = None
    same_as: Text | None = None
    """Inherit this case's expectations, and its reference."""
    extends: Text | None = None
    """Start from all that this case says, and give only what differs. It stands in this file or an included one."""
    same_outcome: bool = True
    """With `extends`, false takes no reference, and of the expectations only the limits on writes."""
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
    description: Text = ""
    include: Many[str] = []
    """Files whose prompt, tools and settings this one builds on. Their cases are not included."""
    include_defaults: bool = True
    """false leaves out the `defaults` of those files."""
    tools_from: Many[Annotated[ToolSource, expands("file"), or_short("string")]] = []
    tools: dict[str, ToolFile] = {}
    defaults: JsonObject = {}
    """Keys that every case starts with."""
    cases_from: Many[str] = []
    """JSON Lines or CSV files with one case a row."""
    columns: dict[str, str | None] = {}
    """A spreadsheet's column names, each with the key that it holds. null ignores a column."""
    cases: Annotated[Many[Json], WithJsonSchema({"$comment": "cases"})] = []
