"""promptfoo's assertions as expectations that give the same verdict.

promptfoo compares text literally, so each assertion on text becomes a regular expression for `match_as_written`.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from evalmatrix.base import patterns
from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, parsed
from evalmatrix.errors import InputError
from evalmatrix.importing.promptfoo.regexes import from_javascript
from evalmatrix.importing.values import first, items, label
from evalmatrix.suites import matcher
from evalmatrix.suites.schema.expectations import Expect
from evalmatrix.yamlfiles.validation import at, validate_value

_RUBRICS = {
    "llm-rubric": "{}",
    "g-eval": "{}",
    "model-graded-closedqa": "The answer meets this criterion: {}",
    "factuality": "The answer is consistent with this statement: {}",
    "model-graded-factuality": "The answer is consistent with this statement: {}",
    "trajectory:goal-success": "The agent reaches this goal: {}",
}
_BY_THRESHOLD = ("tool-call-f1", "cost", "latency")
_MOST_REQUIRED = 100  # calls of one tool
_CARRIED_KEYS = {"type", "value", "weight", "metric", "threshold", "description"}

# The types that a cell of a CSV file can name. Any other text is the expected answer.
_TYPES = """
agent-rubric answer-relevance bleu classifier contains contains-all contains-any contains-html contains-json
contains-sql contains-xml context-faithfulness context-recall context-relevance conversation-relevance cost equals
factuality finish-reason g-eval gleu guardrails icontains icontains-all icontains-any is-html is-json is-refusal is-sql
is-valid-function-call is-valid-openai-function-call is-valid-openai-tools-call is-xml javascript latency levenshtein
llm-rubric meteor model-graded-closedqa model-graded-factuality moderation perplexity perplexity-score pi python regex
rouge-l rouge-n rouge-s ruby search-rubric similar skill-used starts-with tool-call-f1 trace-error-spans
trace-span-count trace-span-duration trajectory:goal-success trajectory:step-count trajectory:tool-args-match
trajectory:tool-sequence trajectory:tool-used webhook word-count
"""
_ALIASES = {"grade": "llm-rubric", "fn": "javascript", "eval": "javascript"}
_CELL = re.compile(
    rf"((?:not-)?(?:{'|'.join(_TYPES.split())})|(?:{'|'.join(_ALIASES)})(?=:))(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?",
    re.DOTALL,
)


class NoCounterpart(ValueError):
    """An assertion has no equivalent check. The message, if any, says which form of it has none."""


def from_cell(text: str) -> JsonObject:
    """Parses the short form of an assertion, from a CSV file's `__expected` column."""
    match = _CELL.fullmatch(text)
    if not match:
        return {"type": "equals", "value": text}
    kind, threshold, value = match.groups("")
    return {"type": _ALIASES.get(kind, kind), "value": value.strip(), "threshold": parsed(threshold)}


def _text(value: Json) -> str:
    if value is None or isinstance(value, dict | list) or value == "":
        raise NoCounterpart("whose value is not a text")
    return as_text(value)


def _texts(value: Json) -> list[str]:
    if isinstance(value, str):
        value = list(filter(None, map(str.strip, value.split(","))))
        if any(text.startswith('"') for text in value):
            raise NoCounterpart("with quoted texts between commas")
    if not value or not isinstance(value, list):
        raise NoCounterpart("whose value is not a list of texts")
    return list(map(_text, value))


def _literal(value: Json) -> str:
    """Escapes a text like `re.escape`, but only the special characters, so that spaces stay readable."""
    return re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", _text(value))


def _javascript(value: Json) -> str:
    pattern = _text(value)
    try:
        return patterns.checked(from_javascript(pattern))
    except ValueError:
        raise NoCounterpart("with a pattern that JavaScript and Python read differently") from None


# Each gives regular expressions, which must all be found.
_ON_TEXT: dict[str, Callable[[Json], list[str]]] = {
    "contains": lambda value: [_literal(value)],
    "contains-all": lambda value: list(map(_literal, _texts(value))),
    "contains-any": lambda value: ["|".join(map(_literal, _texts(value)))],
    "equals": lambda value: [rf"\A{_literal(value)}\Z"],
    "starts-with": lambda value: [rf"\A{_literal(value)}"],
    "regex": lambda value: [_javascript(value)],
}


def _not_all(expressions: list[str]) -> str:
    absent = "|".join(rf"(?![\s\S]*(?:{each}))" for each in expressions)
    return rf"\A(?:{absent})" if len(expressions) > 1 else rf"\A{absent}"


def _on_text(kind: str, value: Json) -> JsonObject:
    if kind == "equals" and isinstance(value, dict) and value:
        return {"output": {key: {"exactly": item} for key, item in value.items()} | {matcher.NOTHING_ELSE: True}}
    expressions = _ON_TEXT[_plain_kind(kind)](value)
    if kind.startswith("not-"):
        expressions = [_not_all(expressions)]
    flags = "(?i)" if "icontains" in kind else ""
    return {"answer_matches": [flags + each for each in expressions]}


def _plain_kind(kind: str) -> str:
    return kind.removeprefix("not-").replace("icontains", "contains")


def _refuse_other_keys(fields: JsonObject, known: Collection[str]) -> None:
    for key, value in fields.items():
        if key not in known and value is not None:
            raise NoCounterpart(f"with {key}")


def _tool(step: Json, *other_keys: str) -> str:
    if isinstance(step, dict):
        _refuse_other_keys(step, ("name", *other_keys))
        step = step.get("name")
    if not isinstance(step, str) or not re.fullmatch(r"[\w.:/-]+", step):
        raise NoCounterpart("with a pattern for a tool's name")
    return step


def _tools(value: Json) -> list[str]:
    if not value:
        raise NoCounterpart("with no tool")
    return list(map(_tool, items(value)))


def _tool_used(value: Json) -> JsonObject:
    if not isinstance(value, dict):
        return {"required": list(dict.fromkeys(_tools(value)))}
    name = _tool(value, "min", "max")
    least = 1 if value.get("min") is None else value["min"]
    most = value.get("max")
    if not isinstance(least, int) or least > _MOST_REQUIRED or (isinstance(most, int) and most < least):
        raise NoCounterpart("with such a count")
    expect: JsonObject = {}
    if least:
        expect["required"] = [name] * least
    if most is not None:
        expect["max_calls"] = {name: most}
    return expect


def _tool_sequence(value: Json) -> JsonObject:
    fields = value if isinstance(value, dict) else {"steps": value}
    _refuse_other_keys(fields, ("steps", "mode"))
    key = "exact_calls" if fields.get("mode") == "exact" else "calls"
    return {key: _tools(fields.get("steps"))}


def _tool_arguments(value: Json) -> JsonObject:
    name = _tool(value, "args", "arguments", "mode")
    arguments = first(value, "args", "arguments") if isinstance(value, dict) else None
    if not isinstance(arguments, dict):
        raise NoCounterpart("with no mapping of arguments")
    if value.get("mode") == "exact":
        raise NoCounterpart("in exact mode")
    return {"required": [{name: {key: matcher.pattern_for(item) for key, item in arguments.items()}}]}


_ON_CALLS: dict[str, Callable[[Json], JsonObject]] = {
    "trajectory:tool-used": _tool_used,
    "not-trajectory:tool-used": lambda value: {"forbidden": _tools(value)},
    "trajectory:tool-sequence": _tool_sequence,
    "trajectory:tool-args-match": _tool_arguments,
}


def _by_threshold(kind: str, threshold: Json, value: Json, tools: Sequence[str]) -> JsonObject:
    if kind == "tool-call-f1":
        if threshold not in (None, 1):
            raise NoCounterpart("with a threshold below 1")
        if not tools:
            raise NoCounterpart("where the provider lists no tools, so that the others cannot be ruled out")
        wanted = list(dict.fromkeys(_tools(_texts(value))))
        return {"required": wanted, "forbidden": [name for name in tools if name not in wanted]}
    if not isinstance(threshold, int | float):
        raise NoCounterpart("with no threshold")
    return {"max_cost": threshold} if kind == "cost" else {"max_seconds": threshold / 1000}


def is_rubric(kind: str) -> bool:
    return kind in _RUBRICS


def is_on_text(kind: str) -> bool:
    return _plain_kind(kind) in _ON_TEXT


def is_known(kind: str) -> bool:
    return is_on_text(kind) or kind in (*_RUBRICS, *_ON_CALLS, *_BY_THRESHOLD)


def _translated(assertion: JsonObject, tools: Sequence[str]) -> JsonObject:
    kind, value = label(assertion, "type"), assertion.get("value")
    if is_rubric(kind):
        return {"judge": [_RUBRICS[kind].format(_text(value).strip())]}
    if is_on_text(kind):
        return _on_text(kind, value)
    if kind in _ON_CALLS:
        return _ON_CALLS[kind](value)
    return _by_threshold(kind, assertion.get("threshold"), value, tools)


def expectations(assertion: JsonObject, tools: Sequence[str]) -> JsonObject:
    """Converts an assertion whose type `is_known`. Raises `NoCounterpart`.

    `tools` are all the tools that the model gets, or empty if those are unknown.
    """
    _refuse_other_keys(assertion, (*_CARRIED_KEYS, "provider"))  # the provider only grades
    if assertion.get("weight") == 0:
        raise NoCounterpart("with a weight of 0")
    expect = _translated(assertion, tools)
    if tools and not set(tools_named(expect)) <= set(tools):
        raise NoCounterpart("on a tool that the provider does not list")
    try:
        validate_value(Expect, expect, at(""))
    except InputError:
        raise NoCounterpart("with such a value") from None
    return expect


def add(expect: JsonObject, more: JsonObject) -> None:
    """Merges `more` into `expect`. Raises `NoCounterpart` if one key cannot express both."""
    if any(key in expect for key in more.keys() & {"calls", "exact_calls", "output"}):
        raise NoCounterpart("a second time in one test")
    for key, value in more.items():
        if key == "required":
            expect[key] = _both_required(expect.get(key, []), value)
        elif key == "max_calls":
            limits = expect.setdefault(key, {})
            limits |= {tool: min(most, limits.get(tool, most)) for tool, most in value.items()}
        elif key == "output":
            expect[key] = value
        elif not isinstance(value, list):
            expect[key] = min(value, expect[key]) if key in expect else value
        elif value:
            expect[key] = expect.get(key, []) + value


def tool_of(use: Json) -> str:
    return use if isinstance(use, str) else str(next(iter(use)))


def tools_named(expect: JsonObject) -> Iterator[str]:
    for key in ("calls", "exact_calls", "required", "forbidden", "max_calls"):
        yield from map(tool_of, expect.get(key, ()))


def _may_be_one_call(use: JsonObject, other: JsonObject) -> bool:
    tool = tool_of(use)
    if tool not in other:
        return False
    shared = [key for key in use[tool] if key in other[tool] and not isinstance(use[tool][key], dict | list)]
    return all(use[tool][key] == other[tool][key] for key in shared)


def _both_required(earlier: list[Json], later: list[Json]) -> list[Json]:
    """Merges two `required` lists.

    One call can satisfy two of promptfoo's assertions, while each entry of `required` takes a call of its own.
    """
    with_arguments: list[JsonObject] = []
    calls_needed: Counter[str] = Counter()
    for use in earlier + later:
        if isinstance(use, str):
            calls_needed[use] = max(list(map(tool_of, uses)).count(use) for uses in (earlier, later))
        elif any(_may_be_one_call(use, other) for other in with_arguments):
            raise NoCounterpart("a second time for one call")
        else:
            with_arguments.append(use)
    calls_needed.subtract(map(tool_of, with_arguments))
    return [*calls_needed.elements(), *with_arguments]
