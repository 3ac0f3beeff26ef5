"""Tool definitions from what a team already has: any vendor's JSON, or Python functions."""

import inspect
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BaseModel, ConfigDict, create_model
from pydantic.json_schema import GenerateJsonSchema

from evalmatrix.base import usercode
from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.errors import InputError
from evalmatrix.suites.load import decorated
from evalmatrix.wire import gemini

STATE = "state"  # a parameter of this name, of type dict, gets the trial's state and is hidden from the model
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_HOLDERS = ("tools", "result", "function", "functions", "functionDeclarations", "function_declarations")
_USE_THE_GATEWAY = "to test the agent as it is, with its own tools, write `agent: {python: FILE:FUNCTION}` instead"


def _declarations(value: Json) -> Iterator[JsonObject]:
    if isinstance(value, list):
        for item in value:
            yield from _declarations(item)
        return
    if isinstance(value, dict):
        if isinstance(value.get("name"), str) and value.get("type", "function") in ("function", "custom"):
            yield value
            return
        for key in _HOLDERS:
            if key in value:
                yield from _declarations(value[key])
                return
    raise ValueError("holds something other than an OpenAI, Anthropic, Gemini or MCP function tool; remove that entry")


def _effect(hints: Json) -> str | None:
    """Reads a tool's `effect` from its MCP annotations."""
    if not isinstance(hints, dict):
        return None
    if hints.get("readOnlyHint") is True:
        return "read"
    if hints.get("readOnlyHint") is False or hints.get("destructiveHint"):
        return "write"
    return None


def _tool(declared: JsonObject) -> JsonObject:
    tool: JsonObject = {"description": declared.get("description") or ""}
    for key in _SCHEMA_KEYS:
        if declared.get(key):
            tool.setdefault("parameters", gemini.json_schema(declared[key]))
    if declared.get("strict") is True:
        tool["strict"] = True
    if effect := _effect(declared.get("annotations")):
        tool["effect"] = effect
    return tool


def from_json(value: Json) -> dict[str, JsonObject]:
    """Converts a vendor's tool definitions to the suite's format, by name. Raises `ValueError`."""
    tools: dict[str, JsonObject] = {}
    for declared in _declarations(value):
        if declared["name"] in tools:
            raise ValueError(f'defines the tool "{declared["name"]}" twice; remove one')
        tools[declared["name"]] = _tool(declared)
    return tools


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def takes_state(function: Callable[..., Any]) -> bool:
    hint = typing.get_type_hints(function).get(STATE)
    return (typing.get_origin(hint) or hint) is dict


def _fields(function: Callable[..., Any]) -> dict[str, Any]:
    """Returns the parameters as model fields, prefixed since pydantic reserves some names."""
    hints = typing.get_type_hints(function, include_extras=True)
    fields = {}
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{parameter} cannot be passed by name")
        if parameter.name not in hints:
            raise TypeError(f"{parameter.name} has no type annotation")
        if parameter.name == STATE and takes_state(function):
            continue
        default = ... if parameter.default is parameter.empty else parameter.default
        fields[f"argument_{parameter.name}"] = (hints[parameter.name], default)
    return fields


def arguments_model(function: Callable[..., Any]) -> type[BaseModel]:
    """The function's parameters as a model, whose aliases are their names. Raises `ValueError`."""
    name = function.__name__
    config = ConfigDict(extra="forbid", alias_generator=lambda field: field.removeprefix("argument_"))
    try:
        return create_model(name, __config__=config, **_fields(function))
    except (TypeError, NameError, RuntimeError) as error:
        reason = str(error).partition(". ")[0]
        hint = "fix its signature, or start its name with _ if it is no tool"
        raise ValueError(f"{name} cannot be a tool: {reason}; {hint}") from None


def _of_function(name: str, function: Callable[..., Any]) -> JsonObject:
    try:
        schema = arguments_model(function).model_json_schema(schema_generator=_Untitled)
    except (TypeError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"{name} cannot be a tool: {reason}") from None
    schema.pop("title")
    return {"description": inspect.getdoc(function) or "", "parameters": schema}


def _of_decorated(tools: list[decorated.Decorated]) -> dict[str, JsonObject]:
    return {tool.name: _tool(tool._asdict()) for tool in tools}


def _module(path: Path) -> ModuleType:
    try:
        return usercode.fresh_module(path)
    except InputError as error:
        if not any(f"No module named '{name}" in str(error) for name in decorated.FRAMEWORKS):
            raise
        raise InputError(f"{error}; install evalmatrix beside that package, or, {_USE_THE_GATEWAY}") from None


def _named(module: ModuleType, name: str) -> dict[str, JsonObject]:
    """Returns the tools that `name` refers to: a function, a decorated tool, or an agent that holds some."""
    value = getattr(module, name, None)
    tools = list(decorated.tools_in(value))
    if not tools:
        tools = [tool for tool in decorated.tools_of(module).values() if name == tool.name]
    if tools:
        return _of_decorated(tools)
    if decorated.is_agent(value):
        raise ValueError(f"{name} is an agent whose tools cannot be listed; {_USE_THE_GATEWAY}")
    return {name: _of_function(name, usercode.function_in(module, name))}


def from_python(path: Path, only: str) -> dict[str, JsonObject]:
    """Returns the tools that `only` names, else a file's decorated tools, else its public functions but `main`.

    Raises `ValueError` or `InputError`.
    """
    module = _module(path)
    if only:
        return _named(module, only)
    if tools := decorated.tools_of(module):
        return _of_decorated(list(tools.values()))
    if any(map(decorated.is_agent, vars(module).values())):
        raise ValueError(f"{path.name} holds an agent whose tools cannot be listed; {_USE_THE_GATEWAY}")
    if decorated.imports_a_decorator(module):
        remedy = f"put them in a list at the top level, or, {_USE_THE_GATEWAY}"
        raise ValueError(f"{path.name} makes its tools inside a function or a class, where they are not seen; {remedy}")
    functions = usercode.public_functions(module)
    functions.pop("main", None)
    if not functions:
        raise ValueError(f"{path.name} has no public function and no decorated tool; {_USE_THE_GATEWAY}")
    return {name: _of_function(name, function) for name, function in functions.items()}


def function_of(module: ModuleType, name: str) -> Callable[..., Any]:
    """What to call to run the tool `name` for real. Raises `ValueError`."""
    tool = decorated.tools_of(module).get(name)
    if tool is None:
        return usercode.function_in(module, name)
    offered = tool.parameters.get("properties", {})
    if tool.function is None or inspect.signature(tool.function).parameters.keys() - offered.keys():
        raise ValueError(f"{name} needs its framework's context to run; {_USE_THE_GATEWAY}")
    return tool.function
