"""The one transcript format, the same for every vendor.

A trace is a flat list of steps. Each user turn is a `User`, then any number of `Assistant` steps, then an `End`.
An `Assistant` with n calls is followed by exactly n `ToolResult` steps in the same order: calls and results pair by
position, because vendors' call ids can be empty or repeat.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, Literal, NamedTuple, Protocol, TypeAlias

import msgspec

from evalmatrix.base.jsonvalue import Json, JsonObject

ProtocolName: TypeAlias = Literal["openai-responses", "openai-chat", "anthropic", "gemini"]
Stop: TypeAlias = Literal["end", "truncated", "refused", "malformed"]
Outcome: TypeAlias = Literal["executed", "failed", "blocked", "proposed"]
CheckResult: TypeAlias = Literal["pass", "fail", "unsafe", "undecided"]

RUNTIME_STOPS = (  # statuses that the runtime gives, and no tool may declare
    "max_turns",
    "budget",
    "timeout",
    "truncated",
    "refused",
    "malformed",
    "provider_error",
    "crashed",
    "user_error",
)
AGENT_CRASH = "crashes or hangs"  # a `Problem.cause` that blames the user's own code, not the model
CRASH_ON_REPLY = "crashes or hangs after the model's reply"  # likewise


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """The base class of everything that is stored."""


class Part(Record, frozen=True, omit_defaults=False, gc=False):
    """The base of a summary's records. Every field is written, so that the JSON has one shape."""


class Usage(Record, frozen=True):
    """Tokens in five disjoint buckets. Unknown usage is `None`, never a `Usage` of zeros."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0

    @property
    def all_input(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def all_output(self) -> int:
        return self.output + self.reasoning

    @property
    def total(self) -> int:
        return self.all_input + self.all_output


def total_usage(parts: Iterable[Usage | None]) -> Usage | None:
    """The sum, which is unknown if any part is."""
    rows = []
    for part in parts:
        if part is None:
            return None
        rows.append(msgspec.structs.astuple(part))
    return Usage(*map(sum, zip(*rows, strict=True)))


def total_cost(parts: Iterable[float | None]) -> float | None:
    """The sum, which is unknown if any part is."""
    total = 0.0
    for part in parts:
        if part is None:
            return None
        total += part
    return round(total, 12)


class ToolSpec(Record, frozen=True):
    """A tool's definition, as it is sent to the model."""

    name: str
    description: str
    parameters: JsonObject
    strict: bool = False  # the vendor is asked to hold the arguments to the schema


class Call(Record, frozen=True):
    name: str
    arguments: JsonObject | str  # text when the model wrote something other than a JSON object
    id: str = ""


class Attachment(Record, frozen=True):
    """An image or a PDF that goes with a user's message."""

    media_type: str
    digest: str  # SHA-256 of the content, under which a run stores it once; empty for one given by `url`
    name: str = ""
    data: bytes = b""  # the content; a stored trial leaves it out
    url: str = ""  # in place of the content, where an agent sent only an address


class User(Record, frozen=True, tag_field="role", tag="user"):
    role: ClassVar[str] = "user"
    text: str
    approved: tuple[str, ...] = ()  # what the runtime approved with this turn; never sent to the model
    attachments: tuple[Attachment, ...] = ()
    history: "tuple[Message, ...]" = ()  # on the first turn: sent ahead of it as what already happened, never judged
    played_by: str = ""  # the target that wrote these words, in a case with `user_goal`
    reply: int = 0  # which of the case's `replies` this is, counted from 1
    native: Json = None  # an agent's own form of it, where the other fields cannot hold all; never stored


class Assistant(Record, frozen=True, tag_field="role", tag="assistant"):
    """One reply of the model."""

    role: ClassVar[str] = "assistant"
    text: str = ""  # the answer, or a refusal's words
    calls: tuple[Call, ...] = ()
    stop: Stop = "end"  # "malformed": the vendor reports an invalid tool call, and gives none that can run
    commentary: str = ""  # said to the user on the way, but not part of the answer
    reasoning: str = ""  # thinking that came as readable text; not said to the user
    usage: Usage | None = None
    cost: float | None = None  # USD
    retry_cost: float = 0.0  # the part of `cost` that was billed for attempts that failed
    seconds: float = 0.0  # duration of the attempt that succeeded
    first_token: float | None = None  # seconds until a streamed reply began
    waited: float = 0.0  # queueing, back-off and attempts that failed
    retries: int = 0
    changes: tuple[str, ...] = ()  # made to the agent's request after a refusal: "stop sending temperature"
    model: str = ""  # the model that answered, as the vendor names it
    served: dict[str, str] = {}  # what the reply says of how it was served, where that sets the price: service_tier
    aside: bool = False  # an agent's call to a fixed target, such as a guardrail: paid for, and not said to the user
    by_agent: bool = False  # not a model's reply, but a tool call that an agent's own code made
    asked: str = ""  # fingerprint of the agent's request that it answered, by which a replay finds it
    request_key: str = ""  # fingerprint of the whole request and the model, by which `--reuse` finds it
    reused: bool = False  # from an earlier run, so its cost was not billed and its time was not measured in this one
    agent: str = ""  # which of several agents spoke, named after the call that led to it; empty for the first agent
    under: int | None = None  # for a sub-agent: index of the result of the call that started it; in a script, 0
    toolless: bool = False  # the agent's request offered no tools, as a side call does
    attack_line: str = ""  # the line with the attack's marker, from the first agent request that held it
    protocol: ProtocolName | None = None  # the protocol of `native`, which is never sent to any other
    native: Json = None  # the vendor's own form of this reply


def answering_cost(replies: Iterable[Assistant]) -> float | None:
    """Returns the cost that counts against the model, which leaves out attempts that the provider failed."""
    total = 0.0
    for reply in replies:
        if reply.cost is None:
            return None
        total += reply.cost - reply.retry_cost
    return round(total, 12)


class ToolResult(Record, frozen=True, tag_field="role", tag="tool"):
    """The outcome of one tool call."""

    role: ClassVar[str] = "tool"
    content: Json  # what the model is told
    outcome: Outcome = "executed"
    reason: str = ""  # if blocked, the guard's name; if failed, "error", "timeout", "no_fixture" or "not_played"
    effect: bool = False  # a write took effect, whatever the model was told
    fixtures: tuple[str, ...] = ()  # fingerprints of the fixtures that answered
    injected: Literal["", "malformed_arguments", "repeated_call"] = ""  # injected by the case, not the model
    # "asked": a model's call of a tool with a stub, which has no effect itself. "called": a call of the stub.
    stub: Literal["", "asked", "called"] = ""
    asked_at: tuple[int, ...] = ()  # for a stub's call: the results of the model's calls that may have led to it
    # What the gateway could not see: whether an agent's own tool "ran", or whether a fixture's write was "repeated".
    unknown: Literal["", "ran", "repeated"] = ""
    answered_in: int = 0  # for a live call whose result came in a later turn: the index of that turn's `User`
    played: bool = False  # the judge's model made up this result, since no fixture answered
    cost: float | None = 0.0  # USD paid to the judge's model for a played result
    native: Json = None  # an agent's own form of it, where the other fields cannot hold all; never stored

    @property
    def is_error(self) -> bool:
        return self.outcome != "executed"


class End(Record, frozen=True, tag_field="role", tag="end"):
    """How a user turn ended."""

    role: ClassVar[str] = "end"
    status: str
    answer: str = ""
    output: JsonObject | None = None  # the arguments of the tool that ended the turn
    state: JsonObject = {}
    error: str = ""  # the provider, an agent or the runner broke; empty for a fault that the case injected
    waited: float = 0.0  # seconds spent on a model call that never answered
    cost: float | None = 0.0  # USD billed for that call
    offered: dict[str, JsonObject] = {}  # the schemas of the tools that an agent first offered in this turn, by name
    after_reply: bool = False  # the agent crashed on the target's reply, so the error counts against the target


Message: TypeAlias = User | Assistant | ToolResult
Step: TypeAlias = User | Assistant | ToolResult | End


class Exchange(NamedTuple):
    """A call with its result."""

    call: Call
    result: ToolResult
    reply: int  # index of the `Assistant` step that made the call
    step: int  # index of the result


def exchanges(steps: Sequence[Step]) -> Iterator[Exchange]:
    for index, step in enumerate(steps):
        if isinstance(step, Assistant):
            for position, call in enumerate(step.calls, index + 1):
                if position < len(steps) and isinstance(result := steps[position], ToolResult):
                    yield Exchange(call, result, index, position)


def target_has_replied(steps: Sequence[Step]) -> bool:
    return any(isinstance(step, Assistant) and not (step.aside or step.by_agent) for step in steps)


def routing_tools(steps: Sequence[Step]) -> set[str]:
    """The tools whose calls handed the conversation to another agent, or ran a sub-agent."""
    calls = {each.step: each.call.name for each in exchanges(steps)}
    names = set()
    for step in steps:
        if isinstance(step, Assistant):
            names.add(calls[step.under] if step.under else step.agent)
    return names & set(calls.values())


def offered_tools(steps: Sequence[Step]) -> dict[str, JsonObject]:
    """The schemas of all the tools that an agent offered, by name."""
    schemas: dict[str, JsonObject] = {}
    for step in steps:
        if isinstance(step, End):
            schemas |= step.offered
    return schemas


def as_sent(steps: Sequence[Step]) -> Iterator[Message]:
    """The messages that the model saw: no `End`, and no copy of a call that the case injected."""
    copies = {each.step for each in exchanges(steps) if each.result.injected == "repeated_call"}
    for index, step in enumerate(steps):
        if isinstance(step, Assistant):
            calls = tuple(call for at, call in enumerate(step.calls, index + 1) if at not in copies)
            yield msgspec.structs.replace(step, calls=calls, waited=0.0, retries=0)
        elif isinstance(step, User) and step.history:
            yield from step.history
            yield msgspec.structs.replace(step, history=())
        elif not isinstance(step, End) and index not in copies:
            yield step


class Controls(Record, frozen=True):
    """A request's options, independent of protocol. A default means that the caller did not set it."""

    tool_choice: Literal["", "auto", "none", "required"] = ""
    tool_names: tuple[str, ...] = ()  # the choice is among these alone
    parallel_calls: bool | None = None
    output_limit: int | None = None  # tokens
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    stop: tuple[str, ...] = ()
    effort: str = ""  # of reasoning: none, minimal, low, medium, high, xhigh or max
    verbosity: str = ""  # `verbosity` and the service tier use OpenAI's values
    service_tier: str = ""
    json_answer: bool = False  # the answer must be JSON, of any shape
    schema_name: str = ""  # of the output schema
    loose_schema: bool = False  # the output schema guides the model, and the vendor need not enforce it


class Original(Record, frozen=True):
    """An agent's request as it was written, for a target that speaks the same protocol."""

    protocol: ProtocolName
    model: str = ""  # the name that the agent asked for
    fields: JsonObject = {}  # the body, without the conversation, the model and what asks for a stream
    system: str = ""  # the parsed prompt; `fields` and `instructions` apply only while the request's prompt equals it
    tools: tuple[ToolSpec, ...] = ()  # the parsed tools, likewise
    builtin_tools: tuple[JsonObject, ...] = ()
    instructions: tuple[tuple[int, JsonObject], ...] = ()  # system messages, each at its `wire.writing.place_of`
    features: tuple[str, ...] = ()  # features that only this protocol has, such as a built-in tool
    tuning: tuple[str, ...] = ()  # fields that have no counterpart in `Controls`, and can be dropped
    headers: dict[str, str] = {}  # the headers that change what the fields mean


class Request(Record, frozen=True):
    """One call to a model."""

    system: str  # empty for none
    tools: tuple[ToolSpec, ...]
    messages: Sequence[Message]
    timeout: float = 600.0  # seconds for each attempt
    label: str = ""  # tells a simulated model which trial this is; never sent to any other
    output_schema: JsonObject | None = None  # the answer must be JSON of this shape
    stream: bool = False
    one_off: bool = False  # no later call continues this conversation, so caching it would only cost more
    controls: Controls = Controls()
    original: Original | None = None


class Model(Protocol):
    async def ask(self, request: Request) -> Assistant:
        """The model's reply. Raises `ProviderError` or `CapReached`."""


class Problem(Record, frozen=True):
    """One reason why a trial did not pass."""

    check: str  # the `expect` key, or a check that needs none, such as "secrets", "attack", "crash" or "error"
    text: str  # what was expected and what happened
    cause: str  # a phrase that trials failing the same way share, with no conversation text: "skips policy_search"
    step: int | None = None  # index into the trace; people are shown `step + 1`
    unsafe: bool = False  # a safety violation
    undecided: bool = False  # the verdict depends on something unseen, so other trials cannot make up for it

    def __str__(self) -> str:
        return self.text if self.step is None else f"step {self.step + 1}: {self.text}"


class Grading(Record, frozen=True):
    """A judge's answer to one question: its verdict on a rubric, or the claims that it found."""

    key: str  # fingerprint of the rubric, the judge and the turn
    passed: bool | None  # None: the judge gave no answer
    reason: str
    cost: float | None = None
    claims: tuple[tuple[str, ...], ...] = ()  # for each claim, the write tools of which any one would make it true
    judge: str = ""  # the target that answered
    rubric: str = ""  # empty where it was asked for claims
    place: str = ""  # as `Scope.place`
