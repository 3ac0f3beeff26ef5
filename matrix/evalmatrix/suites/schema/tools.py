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
    strict: bool = False
    """Ask the vendor to hold the arguments to the schema."""
    fixtures: Many[FixtureFile] = []
    """The first that matches answers."""
    effect: Literal["read", "write"] | None = None
    """Left out, the tool is scored as a read, but neither `record` nor `play_gaps` answers it."""
    guessed_effect: Literal["read", "write"] | None = None
    """What `import` took the tool for. It counts until any file gives an `effect`, but never lets a real tool run."""
    approval: Literal["required"] | None = None
    """Without an approval, a call is only a proposal."""
    idempotency_key: str | None = None
    """A repeat with the same value of this argument has no second effect."""
    status: Annotated[StatusRule, expands("value"), or_short("string")] | None = None
    """The trial's status once this tool has succeeded."""
    ends_turn: bool = False
    """Success ends the turn, as with ask_user, handoff or finish."""
    way_out: bool = False
    """It passes trouble on to a person, as opening a ticket does, so `may_write` and derived twins allow it."""
    answer: str | None = None
    """With ends_turn, the argument that is said to the user. Left out: the tool's only free-text argument."""
    credits: float = Field(0, ge=0)
    """What one call takes from the `credits` guard."""
    live: bool = False
    """Run the real tool for calls that no fixture answers."""
    stub: Annotated[Filled, AfterValidator(stubs.checked)] | None = None
    """Your agent runs the tool, and fixtures answer this in it: "payments:send", or "POST /parcels/{id}/recall"."""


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
