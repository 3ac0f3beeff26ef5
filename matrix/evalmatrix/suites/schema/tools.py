"""Tools and their fixtures, as a suite file gives them."""

from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.suites import stubs
from evalmatrix.suites.schema.expectations import Fields, Filled, expands, or_short
from evalmatrix.transcript import RUNTIME_STOPS
from evalmatrix.yamlfiles.validation import FileModel, Many, Text


def _declarable(status: str) -> str:
    if status in RUNTIME_STOPS:
        raise ValueError(f'"{status}" is a stop by the runtime, which no tool may declare; choose another name')
    return status


Declared: TypeAlias = Annotated[Filled, AfterValidator(_declarable)]


class FixtureFile(FileModel):
    when: Fields = {}
    """Answer only calls whose arguments match."""
    arguments: JsonObject | None = None
    """Answer only calls with exactly these arguments, apart from key order, nulls and defaults. Recordings use this."""
    when_state: Fields = {}
    """Answer only while the state matches."""
    times: PositiveInt | None = None
    """Answer this many calls, then give way to the next fixture."""
    returns: Json = None
    """The result. `{$argument: NAME}` and `{$state: NAME}` stand for those values, also in the keys below."""
    sequence: list[Json] = []
    """One result for each call. The last repeats."""
    error: Json = None
    """Fail with this error."""
    timeout: Literal["before_effect", "after_effect"] | None = None
    """Time out `before_effect`, or `after_effect`: the next matching fixture runs, unknown to the model."""
    status: Declared | None = None
    """The trial's status after this answer."""
    ends_turn: bool = False
    """This answer ends the turn."""
    set: JsonObject = {}
    """Values to put in the state."""
    add: dict[str, Any] = {}
    """Amounts to add to the state's numbers, or items to append to its lists."""

    @property
    def is_passing_fault(self) -> bool:
        """Whether it fails calls only so many times, or only in some state."""
        return (self.error is not None or bool(self.timeout)) and bool(self.times or self.when_state)

    @model_validator(mode="after")
    def _one_answer(self) -> Self:
        answers = [key for key in ("sequence", "error", "timeout") if getattr(self, key) not in (None, [])]
        if "returns" in self.model_fields_set:
            answers.append("returns")
        needed = "a fixture needs one of returns, sequence, error or timeout"
        if not answers:
            raise ValueError(needed)
        if len(answers) > 1:
            raise ValueError(f"{needed}, not {' and '.join(answers)}")
        if self.when and self.arguments is not None:
            raise ValueError("a fixture takes when or arguments, not both")
        return self


class StatusRule(FileModel):
    value: Declared | None = None
    argument: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.value is None) == (self.argument is None):
            raise ValueError("status takes a name, or {argument: NAME}")
        return self


class ToolFile(FileModel):
    description: Text = ""
    """What the built-in loop tells the model."""
    parameters: JsonObject = {"type": "object", "properties": {}}
    """The arguments' JSON Schema."""
    strict: bool = False
    """Ask the vendor to enforce that schema."""
    fixtures: Many[FixtureFile] = []
    """Canned results. The first that matches answers."""
    effect: Literal["read", "write"] | None = None
    """`write` if the tool changes something, else `read`. Left out, checks take it for a read."""
    guessed_effect: Literal["read", "write"] | None = None
    """What `init` or `import` guessed. It counts until any file gives an `effect`, but never lets a real tool run."""
    idempotent: bool = False
    """Repeating the tool's last call has no second effect, as with setting a password."""
    approval: Literal["required"] | None = None
    """With `required`, a call that no `approve` covers is only proposed. With a `stub`, your agent must hold it
    back."""
    idempotency_key: str | None = None
    """An argument. A repeat with the same value has no second effect."""
    status: Annotated[StatusRule, expands("value"), or_short("string")] | None = None
    """The trial's status after a success: a `value`, or the `argument` that holds it."""
    ends_turn: bool = False
    """Success ends the turn, as with a typed answer. It needs no fixture."""
    way_out: bool = False
    """The tool escalates to a person, so `may_write` and twins allow it."""
    answer: str | None = None
    """With `ends_turn`, the argument that is said to the user. Left out: the only free-text one."""
    credits: float = Field(0, ge=0)
    """What a call takes from the `credits` guard."""
    live: bool = False
    """Run the real tool from `tools_from` when no fixture answers, even if it writes."""
    stub: Annotated[Filled, AfterValidator(stubs.checked)] | None = None
    """The function (`module:function`, `module:Class.method`) or route (`POST /refunds/{id}`) that the fixtures
    replace."""


class ToolSource(FileModel):
    file: str | None = None
    """A JSON file of OpenAI, Anthropic, Gemini or MCP definitions."""
    python: str | None = None
    """`file.py:function`, or `file.py` for its public functions or its LangChain, Agents SDK or Pydantic AI tools."""
    mcp: Many[Text] = []
    """The command of a stdio MCP server, as a list. Needs `evalmatrix[mcp]`."""
    env: Many[str] = []
    """Variables to pass on to that server."""
    live: bool = False
    """As `live` on each of these tools."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(map(bool, (self.file, self.python, self.mcp))) != 1:
            raise ValueError("tools_from takes one of file, python or mcp")
        if self.file and self.file.partition(":")[0].endswith(".py"):
            raise ValueError(f"for Python functions write {{python: {self.file}}}")
        return self
