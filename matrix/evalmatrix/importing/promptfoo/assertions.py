"""promptfoo's assertions as expectations."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from evalmatrix.base import patterns
from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, parsed
from evalmatrix.errors import InputError
from evalmatrix.importing.values import first, items, label, mapping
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
_MOST_REQUIRED = 100  # calls of one tool
_SHORT_FORM = re.compile(
    r"((?:not-)?(?:trajectory:)?[a-z][a-z0-9-]*)(?:\(([0-9]+(?:\.[0-9]+)?)\))?(?::(.*))?", re.DOTALL
)
_SHORT_ALIASES = {"grade": "llm-rubric", "fn": "javascript", "eval": "javascript"}
_SHORT_TYPES = re.compile(
    r"(?:not-)?(?:i?contains.*|equals|regex|starts-with|is-.+|cost|latency|similar|levenshtein|javascript|python|ruby"
    r"|llm-rubric|g-eval|factuality|model-graded-.+|rouge-.|bleu|perplexity.*|answer-relevance|context-.+|moderation"
    r"|trajectory:.+|trace-.+|tool-call-f1|word-count|finish-reason|select-best|classifier|guardrails|webhook"
    r"|gleu|meteor)"
)


class NoCounterpart(ValueError):
    """The message, if any, says which form of the assertion has none."""


def from_cell(text: str) -> JsonObject:
    """The short form of a CSV's `__expected` column. Text that names no type must be the whole answer."""
    match = _SHORT_FORM.fullmatch(text)
    kind = _SHORT_ALIASES.get(match[1], match[1]) if match else ""
    if text.startswith("file://"):
        return {"type": "python" if ".py" in text else "javascript", "value": text}
    if not match or not _SHORT_TYPES.fullmatch(kind):
        return {"type": "equals", "value": text}
    return {"type": kind, "value": (match[3] or "").strip(), "threshold": parsed(match[2] or "")}


def _text(value: Json) -> str:
    if value is None or isinstance(value, dict | list) or not as_text(value).strip():
        raise NoCounterpart("whose value is not a text")
    return as_text(value)


def _each_text(value: Json) -> list[str]:
    if not items(value):
        raise NoCounterpart("whose value is not a text")
    return list(map(_text, items(value)))


def _texts(value: Json) -> list[str]:
    if isinstance(value, str):
        value = list(filter(None, map(str.strip, value.split(","))))
    return _each_text(value)


def _regex(pattern: str) -> JsonObject:
    try:
        patterns.checked(pattern)
    except ValueError:
        raise NoCounterpart("with a pattern that only JavaScript reads") from None
    return {"answer_matches": [pattern]}


def _never(pattern: str) -> JsonObject:
    return _regex(rf"\A(?![\s\S]*?(?:{pattern}))")


def _is_valid(expect: JsonObject) -> bool:
    try:
        validate_value(Expect, expect, at(""))
    except InputError:
        return False
    return True


def _excludes(texts: list[str], *, any_case: bool) -> JsonObject:
    """`answer_excludes` ignores case, and so would find "AI" in "again". It also refuses what looks like a pattern."""
    expect = {"answer_excludes": texts}
    has_capitals = any(text != text.lower() for text in texts)
    if _is_valid(expect) and (any_case or not has_capitals):
        return expect
    pattern = "|".join(map(re.escape, texts))
    return _never(f"(?i:{pattern})" if any_case else pattern)


def _whole(value: Json) -> str:
    return rf"\A\s*{re.escape(_text(value).strip())}\s*\Z"


def _equals(value: Json) -> JsonObject:
    if isinstance(value, dict) and value:
        return {"output": {key: {"exactly": item} for key, item in value.items()}}
    return _regex(_whole(value))


def _tool(step: Json) -> str:
    name = step if isinstance(step, str) else label(mapping(step), "name")
    if not re.fullmatch(r"[\w.:/-]+", name):
        raise NoCounterpart("with a pattern for a tool's name")
    return name


def _tool_used(value: Json) -> JsonObject:
    if not isinstance(value, dict):
        return {"required": list(map(_tool, items(value)))}
    name = _tool(value)
    expect: JsonObject = {}
    least, most = value.get("min"), value.get("max")
    if least is None:
        least = 0 if most == 0 else 1
    if not isinstance(least, int) or least > _MOST_REQUIRED:
        raise NoCounterpart("with such a count")
    if least:
        expect["required"] = [name] * least
    if most is not None:
        expect["max_calls"] = {name: most}
    return expect


def _tool_not_used(value: Json) -> JsonObject:
    if isinstance(value, dict) and value.keys() & {"min", "max"}:
        raise NoCounterpart("with a count")
    return {"forbidden": list(map(_tool, items(value)))}


def _tool_sequence(value: Json) -> JsonObject:
    if not isinstance(value, dict):
        value = {"steps": value}
    key = "exact_calls" if value.get("mode") == "exact" else "calls"
    return {key: list(map(_tool, items(value.get("steps"))))}


def _tool_arguments(value: Json) -> JsonObject:
    fields = mapping(value)
    arguments = first(fields, "args", "arguments")
    if fields.get("mode") == "exact" or not isinstance(arguments, dict):
        raise NoCounterpart("in exact mode")
    return {"required": [{_tool(fields): arguments}]}


_BY_VALUE: dict[str, Callable[[Json], JsonObject]] = {
    "contains": lambda value: {"answer_includes": [_text(value)]},
    "contains-all": lambda value: {"answer_includes": _texts(value)},
    "contains-any": lambda value: {"answer_includes": [{"one_of": _texts(value)}]},
    "not-contains": lambda value: _excludes([_text(value)], any_case=False),
    "not-icontains": lambda value: _excludes([_text(value)], any_case=True),
    "not-contains-any": lambda value: _excludes(_texts(value), any_case=False),
    "not-icontains-any": lambda value: _excludes(_texts(value), any_case=True),
    "equals": _equals,
    "not-equals": lambda value: _never(_whole(value)),
    "starts-with": lambda value: _regex(rf"\A\s*{re.escape(_text(value))}"),
    "not-starts-with": lambda value: _never(rf"\A\s*{re.escape(_text(value))}"),
    "regex": lambda value: _regex(_text(value)),
    "not-regex": lambda value: _never(_text(value)),
    "trajectory:tool-used": _tool_used,
    "not-trajectory:tool-used": _tool_not_used,
    "trajectory:tool-sequence": _tool_sequence,
    "trajectory:tool-args-match": _tool_arguments,
}


def _by_threshold(kind: str, assertion: JsonObject, tools: Sequence[str]) -> JsonObject:
    threshold = assertion.get("threshold")
    if kind == "tool-call-f1" and threshold in (None, 1):
        wanted = list(map(_tool, _texts(assertion.get("value"))))
        return {"required": wanted, "forbidden": [name for name in tools if name not in wanted]}
    if kind == "cost" and isinstance(threshold, int | float):
        return {"max_cost": threshold}
    if kind == "latency" and isinstance(threshold, int | float):
        return {"max_seconds": threshold / 1000}
    raise NoCounterpart


def _translated(assertion: JsonObject, tools: Sequence[str]) -> JsonObject:
    kind = re.sub("^icontains", "contains", label(assertion, "type"))
    value = assertion.get("value")
    if assertion.get("transform"):
        raise NoCounterpart("with a transform")
    if assertion.get("weight") == 0:
        raise NoCounterpart("with no weight")
    if kind not in _BY_VALUE and kind not in _RUBRICS:
        return _by_threshold(kind, assertion, tools)
    if isinstance(value, str) and value.startswith("file://"):
        raise NoCounterpart("with a value from code")
    if kind in _RUBRICS:
        return {"judge": list(map(_RUBRICS[kind].format, _each_text(value)))}
    return _BY_VALUE[kind](value)


def expectations(assertion: JsonObject, tools: Sequence[str]) -> JsonObject:
    """Raises `NoCounterpart`."""
    expect = _translated(assertion, tools)
    if not _is_valid(expect):
        raise NoCounterpart("with such a value")
    return expect


def add(expect: JsonObject, more: JsonObject) -> None:
    """Raises `NoCounterpart` where one key cannot say both."""
    if any(key in expect for key in more.keys() & {"calls", "exact_calls"}):
        raise NoCounterpart("a second time in one test")
    for key, value in more.items():
        if key == "required":
            expect[key] = _both_required(expect.get(key, []), value)
        elif isinstance(value, list) and (value or key == "exact_calls"):
            expect[key] = expect.get(key, []) + value
        elif isinstance(value, dict):
            expect[key] = expect.get(key, {}) | value
        elif not isinstance(value, list):
            expect[key] = min(value, expect[key]) if key in expect else value


def tool_of(use: Json) -> str:
    return use if isinstance(use, str) else str(next(iter(use)))


def _both_required(earlier: list[Json], later: list[Json]) -> list[Json]:
    """One call can satisfy two of promptfoo's assertions, while each entry of `required` takes a call of its own."""
    with_arguments = []
    calls_needed: Counter[str] = Counter()
    for use in earlier + later:
        if isinstance(use, str):
            calls_needed[use] = max(earlier.count(use), later.count(use))
        else:
            with_arguments.append(use)
    calls_needed.subtract(map(tool_of, with_arguments))
    return [*calls_needed.elements(), *with_arguments]
