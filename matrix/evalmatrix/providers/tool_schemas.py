"""Checking, before anything is spent, that each target can be given the same tools and its own params."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json
from evalmatrix.providers.params import prepare
from evalmatrix.providers.target import VENDORS, Target
from evalmatrix.transcript import ToolSpec

_OPENAI_NAME = (r"[A-Za-z0-9_-]{1,64}", "at most 64 letters, digits, _ and -")
_NAMES = {
    "openai-responses": _OPENAI_NAME,
    "openai-chat": _OPENAI_NAME,
    "anthropic": (r"[A-Za-z0-9_-]{1,128}", "at most 128 letters, digits, _ and -"),
    "gemini": (r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}", "at most 128 letters, digits and _.:-, starting with a letter or _"),
}
_COMBINATORS = ("oneOf", "anyOf", "allOf")
_NOT_AT_ROOT = {"openai": (*_COMBINATORS, "enum", "not"), "anthropic": _COMBINATORS, "google": ()}
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMAS = ("items", "prefixItems", "additionalProperties", *_COMBINATORS)


def _with_items(schema: Json) -> Json:
    """`schema` with `items` in every array, which OpenAI demands."""
    if isinstance(schema, list):
        return [_with_items(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = {key: _with_items(value) if key in _SCHEMAS else value for key, value in schema.items()}
    for key in _SCHEMA_MAPS:
        if isinstance(result.get(key), dict):
            result[key] = {name: _with_items(each) for name, each in result[key].items()}
    kind = result.get("type")
    if kind == "array" or (isinstance(kind, list) and "array" in kind):
        result.setdefault("items", {})
    return result


def adapt(tool: ToolSpec, protocol: str) -> tuple[ToolSpec, list[str]]:
    """The tool as it is sent, and what was added. No addition changes which arguments are valid."""
    schema, added = tool.parameters, []
    if "type" not in schema:
        schema = {"type": "object", **schema}
        added.append("type: object")
    if VENDORS[protocol].name == "openai":
        if "properties" not in schema:
            schema = {**schema, "properties": {}}
            added.append("properties: {}")
        if (filled := _with_items(schema)) != schema:
            schema = filled
            added.append("items: {} in arrays without it")
    return (replace(tool, parameters=schema) if added else tool), added


def _refusals(tool: ToolSpec, protocol: str) -> Iterable[str]:
    pattern, rule = _NAMES[protocol]
    if not re.fullmatch(pattern, tool.name):
        yield f"{protocol} takes names of {rule}; rename the tool"
    if tool.parameters.get("type", "object") != "object":
        yield f"{protocol} takes only parameters of type: object; make this one a property of an object"
    for key in _NOT_AT_ROOT[VENDORS[protocol].name]:
        if key in tool.parameters:
            yield f'{protocol} refuses "{key}" at the top of the parameters; move it into a property'


def review(target: Target, tools: Iterable[ToolSpec], *, capped: bool = False) -> tuple[list[str], list[str]]:
    """Problems that must stop the run, and notes on all that is not sent as written.

    `capped` says that the run has a cost cap. Problems name the target; notes are stored under it, and do not.
    """
    params = prepare(target, capped=capped)
    problems, notes = params.problems, params.notes
    vendor = VENDORS[target.protocol]
    if target.official and target.base_url != vendor.url:
        notes.append(f"{vendor.url_variable} is set, so requests and the key go there and not to {vendor.url}")
    for tool in {id(tool): tool for tool in tools}.values():
        problems += [f'tool "{tool.name}": {refusal}' for refusal in _refusals(tool, target.protocol)]
        notes += [f'tool "{tool.name}": added {what}' for what in adapt(tool, target.protocol)[1]]
        if target.protocol == "openai-responses":
            notes.append("added strict: false to each tool, or the vendor would make optional arguments required")
    return [f'target "{target.name}": {each}' for each in dict.fromkeys(problems)], list(dict.fromkeys(notes))
