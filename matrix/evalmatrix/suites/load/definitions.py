"""Tool definitions from what a team already has: any vendor's JSON, or typed Python functions."""

import inspect
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, create_model
from pydantic.json_schema import GenerateJsonSchema

from evalmatrix.base import usercode
from evalmatrix.base.jsonvalue import Json, JsonObject

STATE = "state"  # a parameter of this name, of type dict, gets the trial's state and is hidden from the model
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")


def _json_schema(schema: Json) -> Json:
    """Gemini's OpenAPI dialect, with `STRING` and `nullable`, as JSON Schema. JSON Schema passes unchanged."""
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    if isinstance(kind := schema.get("type"), str) and kind.isupper():
        result["type"] = [kind.lower(), "null"] if result.pop("nullable", False) else kind.lower()
        result |= {
            key: int(value) for key, value in schema.items() if key[:3] in ("min", "max") and str(value).isdigit()
        }
    if isinstance(schema.get("properties"), dict):
        result["properties"] = {name: _json_schema(each) for name, each in schema["properties"].items()}
    if "items" in schema:
        result["items"] = _json_schema(schema["items"])
    if isinstance(schema.get("anyOf"), list):
        result["anyOf"] = [_json_schema(each) for each in schema["anyOf"]]
    return result


def _declarations(value: Json) -> Iterator[JsonObject]:
    if isinstance(value, list):
        for item in value:
            yield from _declarations(item)
        return
    if isinstance(value, dict):
        if isinstance(value.get("name"), str) and value.get("type", "function") in ("function", "custom"):
            yield value
            return
        for key in ("tools", "result", "function", "functions", "functionDeclarations", "function_declarations"):
            if key in value:
                yield from _declarations(value[key])
                return
    raise ValueError("holds something other than an OpenAI, Anthropic, Gemini or MCP function tool; remove that entry")


def from_json(value: Json) -> dict[str, JsonObject]:
    """Tools as a suite writes them, by name. Raises `ValueError`."""
    tools: dict[str, JsonObject] = {}
    for declared in _declarations(value):
        if declared["name"] in tools:
            raise ValueError(f'defines the tool "{declared["name"]}" twice; remove one')
        tool = tools[declared["name"]] = {"description": declared.get("description") or ""}
        if schema := next((declared[key] for key in _SCHEMA_KEYS if declared.get(key)), None):
            tool["parameters"] = _json_schema(schema)
        hints = declared.get("annotations")
        if isinstance(hints, dict) and isinstance(hints.get("readOnlyHint"), bool):
            tool["effect"] = "read" if hints["readOnlyHint"] else "write"
        elif isinstance(hints, dict) and hints.get("destructiveHint"):
            tool["effect"] = "write"
    return tools


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def takes_state(function: Callable[..., Any]) -> bool:
    hint = typing.get_type_hints(function).get(STATE)
    return (typing.get_origin(hint) or hint) is dict


def arguments_model(function: Callable[..., Any]) -> type[BaseModel]:
    """The function's parameters as a model, whose aliases are their names. Raises `ValueError`."""
    name = function.__name__
    try:
        hints = typing.get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {}
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"{parameter} cannot be passed by name")
            if parameter.name not in hints:
                raise TypeError(f"{parameter.name} has no type annotation")
            if parameter.name != STATE or not takes_state(function):
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"argument_{parameter.name}"] = (hints[parameter.name], default)
        config = ConfigDict(extra="forbid", alias_generator=lambda field: field.removeprefix("argument_"))
        return create_model(name, __config__=config, **fields)
    except (TypeError, NameError, RuntimeError) as error:
        hint = "fix its signature, or start its name with _ if it is no tool"
        raise ValueError(f"{name} cannot be a tool: {str(error).partition('. ')[0]}; {hint}") from None


def from_python(path: Path, only: str) -> dict[str, JsonObject]:
    module = usercode.fresh_module(path)
    tools = {}
    for name, function in (
        {only: usercode.function_in(module, only)} if only else usercode.public_functions(module)
    ).items():
        try:
            schema = arguments_model(function).model_json_schema(schema_generator=_Untitled)
        except (TypeError, RuntimeError) as error:
            raise ValueError(f"{name} cannot be a tool: {str(error).partition(chr(10))[0]}") from None
        schema.pop("title")
        tools[name] = {"description": inspect.getdoc(function) or "", "parameters": schema}
    return tools
