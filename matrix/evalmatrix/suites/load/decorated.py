"""Tools that a module has decorated for LangChain, the OpenAI Agents SDK or Pydantic AI.

No framework is imported here. Each is known by the package that an object's class comes from.
"""

from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from evalmatrix.base.jsonvalue import JsonObject, plain

FRAMEWORKS = ("langchain", "langchain_core", "langgraph", "agents", "pydantic_ai")
_DECORATORS = ("tool", "function_tool", "StructuredTool")
_ONE_TEXT = {"type": "object", "properties": {"__arg1": {"type": "string"}}, "required": ["__arg1"]}  # LangChain's name
_LONGEST_LIST = 256  # a longer one is a module's data, not its tools


class Decorated(NamedTuple):
    name: str  # as the model is told it
    description: str
    parameters: JsonObject
    strict: bool
    function: Callable[..., Any] | None  # what was decorated, if the framework keeps it


def _is(value: object, package: str, class_name: str) -> bool:
    for each in type(value).__mro__:
        if each.__name__ == class_name and each.__module__.partition(".")[0] == package:
            return True
    return False


def is_agent(value: object) -> bool:
    return _is(value, "langgraph", "Pregel") or _is(value, "agents", "Agent") or _is(value, "pydantic_ai", "Agent")


def imports_a_decorator(module: ModuleType) -> bool:
    for name in _DECORATORS:
        package = getattr(vars(module).get(name), "__module__", None) or ""
        if package.partition(".")[0] in FRAMEWORKS:
            return True
    return False


def _of_langchain(tool: Any) -> Decorated:
    takes_one_text = _is(tool, "langchain_core", "Tool") and not tool.args_schema
    schema = _ONE_TEXT if takes_one_text else tool.tool_call_schema
    if not isinstance(schema, dict):
        schema = schema.model_json_schema()
    parameters = {key: value for key, value in schema.items() if key not in ("title", "description")}
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    return Decorated(tool.name, tool.description, plain(parameters), False, function)


def _of_agents_sdk(tool: Any) -> Decorated:
    function = getattr(tool, "__wrapped__", None)
    return Decorated(tool.name, tool.description, plain(tool.params_json_schema), tool.strict_json_schema, function)


def _of_pydantic_ai(tool: Any) -> Decorated:
    definition = tool.tool_def
    schema = plain(definition.parameters_json_schema)
    return Decorated(definition.name, definition.description or "", schema, bool(definition.strict), tool.function)


def tools_in(value: Any) -> Iterator[Decorated]:
    """The tool that `value` is, or those that it holds as an agent or a set of tools."""
    if type(value).__module__ == "builtins":
        return
    if _is(value, "langchain_core", "BaseTool"):
        yield _of_langchain(value)
    elif _is(value, "agents", "FunctionTool"):
        yield _of_agents_sdk(value)
    elif _is(value, "pydantic_ai", "Tool"):
        yield _of_pydantic_ai(value)
    elif _is(value, "pydantic_ai", "FunctionToolset"):
        yield from map(_of_pydantic_ai, value.tools.values())
    elif _is(value, "pydantic_ai", "Agent"):
        for toolset in value.toolsets:
            yield from tools_in(toolset)
    elif _is(value, "agents", "Agent"):
        for tool in value.tools:
            yield from tools_in(tool)


def _members(value: object) -> Iterable[object]:
    """Returns the items of a short list or mapping, or else the value itself."""
    if not isinstance(value, list | tuple | dict) or len(value) > _LONGEST_LIST:
        return [value]
    if isinstance(value, dict):
        return value.values()
    return value


def tools_of(module: ModuleType) -> dict[str, Decorated]:
    found: dict[str, Decorated] = {}
    for name, value in vars(module).items():
        if name.startswith("_"):
            continue
        for each in _members(value):
            for tool in tools_in(each):
                found.setdefault(tool.name, tool)
    return found
