"""What a suite sets for all of its cases, and a case may override."""

from typing import Annotated, Self, TypeAlias

from pydantic import Field, PositiveInt, model_validator

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.suites.schema.agent import AgentSetting
from evalmatrix.suites.schema.expectations import CallLimits, Filled, Uses, expands, or_short
from evalmatrix.yamlfiles.validation import FileModel, Many, Regex, Text

MAX_TURNS = 1000
Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
Seconds: TypeAlias = Annotated[float, Field(gt=0, le=86_400)]


class PathJail(FileModel):
    root: Filled
    arguments: Many[str] = ["path"]


class Guards(FileModel):
    allow: Uses | None = None
    """Block all other calls."""
    validate_arguments: bool = Field(True, alias="schema")
    """Block arguments that break the tool's schema."""
    path_jail: Annotated[PathJail, expands("root"), or_short("string")] | None = None
    """Block paths outside a `root` folder, in the `arguments` named (by default `path`)."""
    no_duplicates: bool = False
    """Block a repeat of a call that succeeded."""
    max_calls: CallLimits = {}
    """Block calls past a `count`, in all or by tool. `when` counts only matching calls."""
    credits: float | None = Field(None, ge=0)
    """Block calls that would spend more credits than this."""


class Timeouts(FileModel):
    model: Seconds = 600
    """For one attempt at a model call."""
    tool: Seconds = 30
    """For a real tool's call or a `check`."""
    trial: Seconds = 600
    """For a trial, without waits for a provider."""


class Budget(FileModel):
    tokens: PositiveInt | None = None
    cost: float | None = Field(None, gt=0)
    calls: PositiveInt | None = None


class Settings(FileModel):
    """What a suite sets for all of its cases, and a case may override."""

    system: Text = ""
    """The built-in loop's system prompt, sent as written. Or name a `system_file`."""
    system_file: str | None = None
    prompts: dict[str, Filled] = {}
    """Variants of that prompt, as names and files. A model's `prompt` picks one."""
    output_schema: JsonObject | None = None
    """A JSON Schema that each answer must fit. The built-in loop also sends it."""
    strict_output: bool = True
    """`false` sends `output_schema` to OpenAI as not strict."""
    max_turns: int = Field(8, ge=1, le=MAX_TURNS)
    """The most model calls in one user turn."""
    max_attempts: int = Field(4, ge=1, le=100)
    """This many injected faults in a row end a trial of the built-in loop."""
    timeouts: Timeouts = Timeouts.model_construct()
    """Time limits, in seconds."""
    budget: Budget = Budget.model_construct()
    """Stop a trial once it passes these `tokens`, `cost` or `calls`."""
    guards: Guards = Guards.model_construct()
    """Rules that block tool calls, as your runtime would."""
    secrets: Many[Filled] = []
    """Texts that must reach no reply and no tool argument."""
    state: JsonObject = {}
    """Each trial's initial state, which fixtures read and change."""
    citation_pattern: Regex | None = None
    """A regular expression for the ids that `citations` checks."""
    fenced_json: bool = False
    """Accept a JSON answer inside a Markdown code fence."""
    match_as_written: bool = False
    """`answer_matches` sees the answer only with its Markdown and typography."""
    agent: AgentSetting | None = None
    """Your own agent, in place of the built-in tool-calling loop."""
    judge_target: str | None = None
    """The judge's model. Left out: the `--against` target, else each target itself."""
    play_gaps: bool = False
    """The judge's model answers calls of read tools that no fixture answers, from the suite's other results."""
    go_ahead: Filled | None = None
    """What the user says, once, if the agent stops short of the case's writes, so that asking "Shall I?" does not
    fail."""
    user_target: Filled | None = None
    """The model that plays a `user_goal`."""
    max_user_turns: int | None = Field(None, ge=1, le=MAX_TURNS)
    """The most user messages, with `replies` or `user_goal`. For a goal, 20 by default."""
    min_pass_rate: Share | None = None
    """Fail below this rate: on a suite for its cases together, on a case for that case."""

    @model_validator(mode="after")
    def _one_prompt(self) -> Self:
        if self.system and self.system_file:
            raise ValueError("give system or system_file, not both")
        return self
