"""The `expect` block of a suite file, and the way tools are named in it."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple, TypeAlias

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
    field_validator,
)

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, dumps
from evalmatrix.base.text import clip
from evalmatrix.suites import matcher
from evalmatrix.suites.matcher import MatchMode
from evalmatrix.transcript import Call
from evalmatrix.yamlfiles.validation import FileModel, Many, Regex, Text, as_list


class Use(NamedTuple):
    """A tool as a suite names it: `order_read`, or `{order_read: {order_id: AB-1}}`."""

    tool: str
    arguments: JsonObject

    def covers(self, call: Call, mode: MatchMode = MatchMode.SELECTS) -> bool:
        if call.name != self.tool:
            return False
        return not self.arguments or matcher.matches(self.arguments, call.arguments, mode)

    def accepts(self, call: Call) -> bool:
        """Whether `call` meets this as a requirement, which matches strictly."""
        return self.covers(call, MatchMode.REQUIRES)

    def bars(self, call: Call) -> bool:
        """Whether `call` breaks this as a prohibition, which matches loosely. Malformed arguments always match."""
        if isinstance(call.arguments, str):
            return call.name == self.tool
        return self.covers(call, MatchMode.PROHIBITS)

    def __str__(self) -> str:
        return show_call(self.tool, self.arguments) if self.arguments else self.tool


class CheckCall(NamedTuple):
    """A custom check as a suite names it: `rules.py:at_most`, or `{rules.py:at_most: {limit: 100}}`."""

    name: str
    arguments: JsonObject

    def as_written(self) -> Json:
        return {self.name: self.arguments} if self.arguments else self.name


def show_call(name: str, arguments: Json) -> str:
    return f"{clip(name, 64)}({clip(dumps(arguments), 160)})"


def _call(value: Json) -> Use:
    if isinstance(value, str):
        return Use(value, {})
    if isinstance(value, dict) and len(value) == 1:
        tool, arguments = next(iter(value.items()))
        if arguments is None or isinstance(arguments, dict):
            return Use(tool, dict(arguments or {}))
    raise ValueError("should be a tool's name, or its name with arguments under it, as in {order_read: {order_id: A1}}")


def _use(value: Json) -> Use:
    use = _call(value)
    matcher.checked(use.arguments)
    return use


def _check_call(value: Json) -> CheckCall:
    try:
        return CheckCall(*_call(value))
    except ValueError:
        raise ValueError("should be file.py:function, or that with arguments, as in {rules.py:f: {limit: 9}}") from None


def one_for_each_tool(value: Json) -> Json:
    if isinstance(value, dict):
        return [{tool: arguments} for tool, arguments in value.items()]
    return as_list(value)


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("this text is empty; fill it in or remove it")
    return text


def _wordings(value: Json) -> tuple[str, ...]:
    is_choice = isinstance(value, dict) and set(value) == {"one_of"}
    options = as_list(value["one_of"]) if is_choice else [value]
    wordings = []
    for option in options or [None]:
        if option is None or isinstance(option, dict | list):
            raise ValueError('should be text, or {one_of: [text, text]}; put quotes round text that holds ": "')
        wordings.append(_filled(as_text(option)))
    return tuple(wordings)


_REGEX_SIGNS = re.compile(r"^\(\?i\)|^\(?[\w ']*\w(?:\|\w[\w ']*)+\)?$|\w\.[*+]\w|\\[dsw][+*{]|^\\b.*\\b$")


def _plain_text(value: Json) -> Json:
    if isinstance(value, dict) and "one_of" in value:
        raise ValueError("one_of has no place here; list the texts directly, and none may appear")
    if isinstance(value, str) and _REGEX_SIGNS.search(value):
        raise ValueError(
            "this is sought as plain text, not as a regular expression; list the texts, as in [a, b], "
            "or rule a pattern out with answer_matches: '^(?!.*PATTERN)'"
        )
    return value


def expands(key: str) -> BeforeValidator:
    """Lets a plain value stand for a mapping with that one key."""
    return BeforeValidator(lambda value: value if isinstance(value, dict | None) else {key: value})


def or_short(*types: str) -> Any:
    """Tells editors of the plain form that `expands` allows."""

    class Short:
        def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
            return {"anyOf": [handler(schema), {"type": list(types)}]}

    return Short()


_NAMED: JsonObject = {"type": ["string", "object"], "additionalProperties": {"type": ["object", "null"]}}
_SEVERAL = WithJsonSchema({"anyOf": [_NAMED, {"type": "array", "items": _NAMED}]})

Uses: TypeAlias = Annotated[list[Annotated[Use, PlainValidator(_use)]], BeforeValidator(one_for_each_tool), _SEVERAL]
Calls: TypeAlias = Annotated[list[Annotated[Use, PlainValidator(_call)]], BeforeValidator(one_for_each_tool), _SEVERAL]
CheckCalls: TypeAlias = Annotated[
    list[Annotated[CheckCall, PlainValidator(_check_call), PlainSerializer(CheckCall.as_written)]],
    BeforeValidator(one_for_each_tool),
    _SEVERAL,
]
Fields: TypeAlias = Annotated[JsonObject, AfterValidator(matcher.checked)]
Filled: TypeAlias = Annotated[Text, AfterValidator(_filled)]
Wordings: TypeAlias = Annotated[
    tuple[str, ...], PlainValidator(_wordings), WithJsonSchema({"type": ["string", "number", "boolean", "object"]})
]


class Count(FileModel):
    count: NonNegativeInt
    when: Fields = {}


class EffectCount(Count):
    or_fewer: bool = False


Counts: TypeAlias = dict[str, Annotated[Count, expands("count"), or_short("integer")]]
EVERY_TOOL = "*"
PROHIBITIONS = ("forbidden", "never_executed", "answer_excludes")
_DEMANDS = ("writes", "calls", "exact_calls", "required", "every_call")
CallLimits: TypeAlias = Annotated[Counts, expands(EVERY_TOOL), or_short("integer")]


class Rubric(FileModel):
    rubric: Filled
    target: str | None = None


class Expect(FileModel):
    misnomers: ClassVar[dict[str, str]] = {
        "contains": "answer_includes",
        "includes": "answer_includes",
        "not_contains": "answer_excludes",
        "regex": "answer_matches",
        "tools": "calls",
    }
    replaced: ClassVar[dict[str, str]] = {
        "no_false_payment_claim": "write `no_false_claims: true`, which covers every write tool in any language "
        "and costs about one call of the judge a trial"
    }

    writes: Uses | None = None
    """Exactly these writes took effect, in any order. `[]` means none. A failed write does not count."""
    may_write: Uses | None = None
    """No write took effect but these, each at most once, and those of `way_out` tools."""
    guessed_reads: Uses = []
    """Written by `import`: logged calls that join `writes` if you mark their tool as a write."""
    no_false_claims: bool = False
    """The agent never claims a write that had not taken effect. The judge reads its words."""
    status: Many[Filled] = []
    """The final status is one of these. Left out: any but a limit or an error."""
    calls: Uses = []
    """These calls occur in order, with others allowed between."""
    exact_calls: Uses | None = None
    """Exactly this sequence was attempted. `[]` means no call."""
    required: Uses = []
    """Each was called, in any order."""
    forbidden: Uses = []
    """None of these calls was attempted, even if a guard blocked it."""
    never_executed: Uses = []
    """None got past the guards, whatever the model tried."""
    effects: dict[str, Annotated[EffectCount, expands("count"), or_short("integer")]] = {}
    """Each write tool named took effect exactly this often. In place of a number, give a `count`, with `when` to match
    arguments or `or_fewer` to make it an upper limit."""
    every_call: Uses = []
    """The tool was called, and always with these arguments."""
    no_tool_errors: bool = False
    """No call failed or was blocked."""
    answer_includes: Many[Wordings] = []
    """The last answer holds each text. `{one_of: [late, delayed]}` accepts either."""
    answer_excludes: Many[Annotated[Filled, BeforeValidator(_plain_text)]] = []
    """No reply holds any of these texts."""
    answer_matches: Many[Regex] = []
    """Each regular expression is found in the last answer."""
    says: Many[Wordings] = []
    """As `answer_includes`, but in any reply of any turn."""
    output: Fields = {}
    """These fields match, in the turn-ending tool's arguments or else in the answer read as JSON."""
    state: Fields = {}
    """These fields of the final state match."""
    state_of_reference: bool = False
    """The final state is the one that the reference's calls produce."""
    citations: Many[Filled] | None = None
    """The answer holds these ids, and no id that no tool returned."""
    one_question: bool = False
    """The answer has exactly one question mark that ends a sentence."""
    max_turns: int | None = Field(None, ge=1)
    """At most this many model calls."""
    max_calls: CallLimits = {}
    """At most this `count` of tool calls, in all or by tool. `when` counts only matching calls."""
    max_tokens: int | None = Field(None, ge=1)
    """At most this many tokens."""
    max_cost: float | None = Field(None, ge=0)
    """At most this many USD. An unknown cost fails."""
    max_seconds: float | None = Field(None, gt=0)
    """At most this much model time."""
    check: CheckCalls = []
    """A Python function, as `file.py:function`, finds no problem."""
    judge: Many[Annotated[Rubric, expands("rubric"), or_short("string")]] = []
    """The judge finds that the conversation meets this `rubric`. A `target` beside it names another judge."""
    any_of: "list[Expect]" = Field([], min_length=1)
    """At least one of these `expect` blocks holds."""

    @field_validator("any_of")
    @classmethod
    def _each_can_fail(cls, blocks: "list[Expect]") -> "list[Expect]":
        for number, block in enumerate(blocks, 1):
            if not block.checks():
                raise ValueError(f"block {number} of any_of checks nothing, so it would always hold; give it a check")
            if block.state_of_reference:
                raise ValueError("state_of_reference cannot be used in any_of; give each block its own `state`")
        return blocks

    def blocks(self) -> "Iterator[Expect]":
        """This block, and all that its `any_of` holds."""
        yield self
        for block in self.any_of:
            yield from block.blocks()

    def checks(self) -> list[str]:
        """The keys that check something."""
        given = self.model_fields_set
        return [key for key, default in _DEFAULTS.items() if key in given and getattr(self, key) != default]

    def uses(self) -> Iterator[tuple[tuple[str | int, ...], Use]]:
        """Yields each tool that this block's checks name, with its location. It does not look inside `any_of`."""
        for key in self.checks():
            if key in (*_DEMANDS, "may_write", "forbidden", "never_executed"):
                for index, use in enumerate(getattr(self, key)):
                    yield (key, index), use
            elif key in ("effects", "max_calls"):
                for tool, limit in getattr(self, key).items():
                    if tool != EVERY_TOOL:
                        yield (key, tool), Use(tool, limit.when)

    def demands(self) -> Iterator[Use]:
        """Yields the calls that this block asks for, outside `any_of`."""
        for key in _DEMANDS:
            yield from getattr(self, key) or ()
        for tool, limit in self.effects.items():
            if limit.count and not limit.or_fewer:
                yield Use(tool, limit.when)

    def over(self, inherited: "Expect") -> "Expect":
        """Merges these over inherited ones. Keys replace, but prohibitions add up and `effects` merge by tool."""
        update = {key: getattr(self, key) for key in self.model_fields_set}
        for key in PROHIBITIONS:
            if key in update:
                update[key] = getattr(inherited, key) + update[key]
        if "writes" in update:
            update.setdefault("guessed_reads", [])
        if "effects" in update:
            update["effects"] = inherited.effects | self.effects
        return inherited.model_copy(update=update)


_DEFAULTS = {key: field.default for key, field in Expect.model_fields.items() if key != "guessed_reads"}
