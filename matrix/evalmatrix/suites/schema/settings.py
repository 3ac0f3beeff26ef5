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
    model: Seconds = 600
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
    prompts: dict[str, Filled] = {}
    """Variants of the prompt, each a name and a file. A model entry picks one with `prompt: NAME`."""
    output_schema: JsonObject | None = None
    """A JSON Schema for the answer. It is sent to the model, and each answer is checked against it."""
    strict_output: bool = True
    """With false, OpenAI's protocols are sent `output_schema` as a guide, which need not keep to their limits."""
    max_turns: int = Field(8, ge=1, le=MAX_TURNS)
    """Model calls for each user turn before the loop stops."""
    max_attempts: int = Field(4, ge=1, le=100)
    """How often your runtime tries a model call. It decides whether injected faults end the trial."""
    timeouts: Timeouts = Timeouts.model_construct()
    budget: Budget = Budget.model_construct()
    """The loop stops with status `budget` once a trial has spent this."""
    guards: Guards = Guards.model_construct()
    secrets: Many[Filled] = []
    """Must reach no reply and no tool argument; letter case, typography and escapes are ignored."""
    state: JsonObject = {}
    """The state that each trial starts with."""
    citation_pattern: Regex | None = None
    """What a citation's id looks like."""
    fenced_json: bool = False
    """Accept an answer whose JSON stands in a Markdown code fence, for a program that strips the fence."""
    match_as_written: bool = False
    """`answer_matches` sees the answer only as it was written, with its Markdown and typography."""
    agent: AgentSetting | None = None
    """Your own agent, in place of the built-in loop. Plain file.py:function names one that takes an AgentTurn."""
    judge_target: str | None = None
    """The judge, as provider:model. Left out: the run's --against target, else each target itself."""
    play_gaps: bool = False
    """The judge's model answers a call of a read tool that no fixture answers, from the results in the suite."""
    go_ahead: Filled | None = None
    """What the user says, once, if the agent has answered without making all of the case's `writes`.

    With `may_write`: if it has made none, and the case demands one or has an attack or a fault that it has yet to meet.
    """
    user_target: Filled | None = None
    """The model that plays the user in a case with `user_goal`, as provider:model."""
    max_user_turns: int | None = Field(None, ge=1, le=MAX_TURNS)
    """With `user_goal` or `replies`, the conversation ends after this many user messages. For a goal: 20."""
    min_pass_rate: Share | None = None
    """On a suite, for its cases together; on a case, for that case."""

    @model_validator(mode="after")
    def _one_prompt(self) -> Self:
        if self.system and self.system_file:
            raise ValueError("give system or system_file, not both")
        return self
