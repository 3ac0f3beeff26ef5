"""Finds malformed tool calls: one written as text, or one with a template's token stuck to its name."""

import ast
import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject, leaves, parsed, plain, too_deep
from evalmatrix.transcript import Assistant, Call, Exchange, Step, ToolResult, exchanges

LEFT_IN_TEXT = ToolResult(
    {"error": "blocked", "message": "The call was written as text, so no tool got it."}, "blocked", "left_in_text"
)
MAX_READ = 20_000  # characters of one call's arguments
MAX_CALLS = 200  # places that are tried in one text

_STUCK_ON = r"(?:commentary|analysis|json)?"
# What chat templates and frameworks put just before a tool's name.
_BEFORE_NAME = (
    r"""<function[=\s](?:name=)?["']?""",
    r"""<(?:\w+:)?invoke\s+name=["']""",
    r"<tool_(?:call|use|name)>\s*(?:<name>)?",
    r"\[TOOL_CALLS\]\s*",
    r"(?:tool.sep|tool.call.begin|python_tag).>\s*",
    r">\s*call:",
    r"```tool_(?:code|call)\s+(?:print\()?(?!default_api)",
    r"✿FUNCTION✿:\s*",
    r"""<(?=[\w-]+(?:>\s*<\w+>|\s\w+=["']))""",  # an element of the tool's name, with arguments in it
    r"\bto=(?=functions\.|[\w-]+ ?(?:<\||json|\{))",
    r"(?m:^\W{0,2}Action\W{0,2}:[* `]{0,4}(?=[\w.-]+(?:`?\s+\W{0,2}Action Input|[(\[])))",
    r"(?i:\[(?:call(?:ing|ed) (?:tool|function):?|(?:tool|function)[ _]call:) )",
)
_TAGGED = re.compile(rf"(?:{'|'.join(_BEFORE_NAME)})(?:functions\.)?([\w.-]+)")
_QUALIFIED = re.compile(r"\b(?:functions|default_api)[.:]([\w-]+)(?::\d+)?(?=\s?[({])")
# What is left where a server drops the template's own tokens: `pay{"id": "A1"}`.
_BEFORE_ARGUMENTS = re.compile(r'(?m)(?:^(?:>>>)?|(?<=[.:!]) ?)([\w-]{1,64})(?=\s?\{\s*")')
# `pay(id="A1")` as a paragraph or a list of its own at the reply's end, and not as a line in a program.
_BEFORE_PYTHON = r"\A\s*|[.:!] *\n|\n\n|```\w*\n|(?<=\))(?:\n|, )|call_start\|>"
_PYTHONIC = re.compile(rf"(?:{_BEFORE_PYTHON})\[?([\w-]+)(?=\((?:\s*\w+ ?=|\{{|\)|[\"']))")
_ENDS_IN_CALL = re.compile(r"\)[\]\s`]*(?:<\|\w+\|>\s*)?\Z")
_NAME_KEYS = ("name", "tool", "tool_name", "function", "function_name", "recipient_name", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "tool_input", "action_input", "params")
_NAMED_IN_JSON = re.compile(rf"""["'](?:{"|".join(_NAME_KEYS)})["']\s*:\s*["']([\w.:/-]+)["']""")
# JSON that stands apart, and not in a sentence that quotes it.
_CALL_TAG = r"<\|?(?:tool|function)_call\|?>|\[TOOL_CALLS?\]|\[TOOL_REQUEST\]"
_BEFORE_JSON = rf"(?P<tag>{_CALL_TAG})\s*+|^|>|functools|```\w*|(?P<in_line>(?<=[.:!]) ?|(?<=\w) )"
_JSON_START = re.compile(rf"(?m)(?:{_BEFORE_JSON})[ \t]{{0,40}}(?=\[\s*\{{|\{{)")
_ANY_CALL_TAG = re.compile(_CALL_TAG)
_PARAMETER = re.compile(
    r"""<(?:\w+:)?parameter[=\s](?:name=)?["']?(\w+)[^>]*>([^<]*)|<arg_key>(\w+)</arg_key>\s*<arg_value>([^<]*)"""
)
_ELEMENT = re.compile(r"<(\w+)>([^<]*)</\1>")
_CALL_END = re.compile(r"</(?:\w+:)?(?:function|invoke|tool_call)>")


def intended_tool(written: str, tools: Collection[str]) -> str | None:
    """The tool that a name such as `functions.pay<|channel|>json` was meant for."""
    if written in tools:
        return written
    spelled = written[:300].casefold().replace("-", "_")
    for tool in sorted(tools, key=len, reverse=True):
        name = tool.casefold().replace("-", "_")
        if name in spelled and re.search(rf"(?:(?<!\w)|functions_){re.escape(name)}{_STUCK_ON}(?!\w)", spelled):
            return tool
    return None


def _json_at(text: str, start: int) -> tuple[Json, int]:
    """Returns the JSON value at `start` and where it ends, or `(None, start)` if it cannot be read."""
    with suppress(ValueError, RecursionError):
        value, length = json.JSONDecoder(strict=False).raw_decode(text[start : start + MAX_READ])
        if not too_deep(value):
            return plain(value), start + length
    return None, start


def _keywords(text: str) -> JsonObject | None:
    """The arguments of `(id="A1", amount=5)`, at the start of `text`."""
    for closing in list(re.finditer(r"\)", text))[:20]:
        with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            call = ast.parse("f" + text[: closing.end()], mode="eval").body
            if isinstance(call, ast.Call) and not call.args:
                return {str(each.arg): plain(ast.literal_eval(each.value)) for each in call.keywords}
    return None


def _arguments_after(text: str, start: int) -> JsonObject | str:
    """Returns the arguments that follow a tool's name, or up to 200 characters of the text if they cannot be read."""
    rest = _CALL_END.split(text[start : start + MAX_READ], maxsplit=1)[0]
    tagged = {}
    for name, value, other_name, other_value in _PARAMETER.findall(rest):
        written = (value or other_value).strip()
        as_json = parsed(written)
        tagged[name or other_name] = written if as_json is None else as_json
    if rest.startswith(">") and not tagged:
        tagged = dict(_ELEMENT.findall(rest))
    if tagged or not rest.strip("\"'> \n"):
        return tagged
    if rest.startswith("("):
        keywords = _keywords(rest)
        if keywords is not None:
            return keywords
    arguments, _ = _json_at(rest, max(rest.find("{"), 0))
    return arguments if isinstance(arguments, dict) else rest[:200]


def _calls_in_json(value: Json, tools: Collection[str]) -> Iterator[Call]:
    if isinstance(value, list):
        for item in value:
            yield from _calls_in_json(item, tools)
    if not isinstance(value, dict):
        return
    call = _as_call(value, tools)
    if call:
        yield call
    else:
        yield from _calls_in_json(list(value.values()), tools)


def _as_call(value: JsonObject, tools: Collection[str]) -> Call | None:
    names = [value[key] for key in _NAME_KEYS if isinstance(value.get(key), str)]
    given = [value[key] for key in _ARGUMENT_KEYS if key in value]
    is_definition = "description" in value
    if is_definition or not names or not given:
        return None
    tool = intended_tool(names[0], tools)
    if not tool:
        return None
    arguments = parsed(given[0]) if isinstance(given[0], str) else given[0]
    if isinstance(arguments, dict):
        return Call(tool, arguments)
    return Call(tool, str(given[0]))


def _tagged_calls(value: Json, tools: Collection[str]) -> Iterator[Call]:
    """Yields the calls inside a template's tag, even of an unknown tool or with no arguments."""
    items = value if isinstance(value, list) else [value]
    for item in items:
        known = list(_calls_in_json(item, tools))
        yield from known
        if not known and isinstance(item, dict) and isinstance(item.get("name"), str):
            name = item.pop("name")
            yield Call(intended_tool(name, tools) or name, item)


def _broken_call(text: str, tools: Collection[str]) -> Iterator[Call]:
    named = _NAMED_IN_JSON.search(text)
    if named is None:
        return
    tool = intended_tool(named[1], tools)
    if tool and any(key in text for key in _ARGUMENT_KEYS):
        yield Call(tool, text)


def _ends_its_line(text: str, end: int) -> bool:
    rest_of_line, _, _ = text[end:].partition("\n")
    return not rest_of_line.strip()


def _json_calls(text: str, tools: Collection[str]) -> Iterator[Call]:
    position = 0
    for _ in range(MAX_CALLS):
        opening = _JSON_START.search(text, position)
        if opening is None:
            return
        value, end = _json_at(text, opening.end())
        if value is None:
            yield from _broken_call(text[end : end + 200].split("\n\n")[0], tools)
        elif opening["tag"]:
            yield from _tagged_calls(value, tools)
        elif opening["in_line"] is None or _ends_its_line(text, end):
            yield from _calls_in_json(value, tools)
        position = max(end, opening.end() + 1)


def calls_in_text(text: str, tools: Collection[str]) -> list[Call]:
    """Finds calls of these tools written in a chat template's format. A tool's name in a sentence is not a call."""
    spelled = text.casefold()
    if not tools or not (any(tool.casefold() in spelled for tool in tools) or _ANY_CALL_TAG.search(text)):
        return []
    names: dict[int, str] = {}  # by where each ends
    forms = [_TAGGED, _QUALIFIED, _BEFORE_ARGUMENTS]
    if _ENDS_IN_CALL.search(text[-100:]):
        forms.append(_PYTHONIC)
    for pattern in forms:
        for match in pattern.finditer(text):
            if len(names) >= MAX_CALLS:
                break
            tool = intended_tool(match[1], tools)
            if tool:
                names[match.end(1)] = tool
    calls = [Call(tool, _arguments_after(text, end)) for end, tool in sorted(names.items())]
    return calls + list(_json_calls(text, tools))


def _is_echo(call: Call, made: Sequence[Call]) -> bool:
    """Whether a call in the text was also made, since some servers parse a call and leave it in the text too."""
    for each in made:
        if each.name == call.name and (isinstance(call.arguments, str) or _values(call) <= _values(each)):
            return True
    return False


def _values(call: Call) -> set[str]:
    return set(leaves(call.arguments))


def attempted(steps: Sequence[Step], tools: Collection[str]) -> list[Exchange]:
    """Returns every call of a trace, in order, under the name of the intended tool. Calls written as text count too."""
    found = []
    for exchange in exchanges(steps):
        if exchange.result.reason in ("unknown_tool", "unfinished"):
            tool = intended_tool(exchange.call.name, tools) or exchange.call.name
            exchange = exchange._replace(call=replace(exchange.call, name=tool))
        found.append(exchange)
    for index, step in enumerate(steps):
        if isinstance(step, Assistant) and not step.aside and (step.text or step.commentary):
            for call in calls_in_text(f"{step.commentary}\n{step.text}", tools):
                if not _is_echo(call, step.calls):
                    found.append(Exchange(call, LEFT_IN_TEXT, index, index))
    return sorted(found, key=lambda exchange: exchange.step)
