"""The frameworks are no dependency, so small classes of the same names and attributes stand in for theirs."""

import json

import pytest

from evalmatrix.base import usercode
from evalmatrix.run.project import Project
from evalmatrix.suites.load import tool_definitions

HEAD = """
from types import SimpleNamespace as Fields

SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}}

def _of(package, class_name, /, **fields):
    return type(class_name, (Fields,), {"__module__": package})(**fields)

def _read(order_id: str):
    return order_id

def _with_context(context, order_id: str):
    return order_id

def main():
    pass

def helper(x):
    pass
"""
NAMED = "name='order_read', description='Reads.'"
PYDANTIC_TOOL = f"_of('pydantic_ai.tools', 'Tool', function=_read, tool_def=Fields({NAMED}, parameters_json_schema=SCHEMA, strict=None))"
SDK_TOOL = f"_of('agents.tool', 'FunctionTool', {NAMED}, params_json_schema=SCHEMA, strict_json_schema=True, __wrapped__=_read)"
FRAMEWORKS = {
    "langchain": f"thing = _of('langchain_core.tools', 'BaseTool', {NAMED}, tool_call_schema=SCHEMA, func=_read)",
    "agents sdk": f"thing = _of('agents.agent', 'Agent', tools=[{SDK_TOOL}])",
    "pydantic ai": "thing = _of('pydantic_ai', 'Agent', toolsets=[_of('pydantic_ai', 'FunctionToolset', "
    f"tools={{'order_read': {PYDANTIC_TOOL}}})])",
}
CASE = "cases: {id: a, user: Hi, expect: {calls: order_read}}"


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("source", ["app.py", "app.py:thing", "app.py:order_read"])
def test_decorated_tools_are_found_and_other_functions_are_not(em, framework, source):
    path = em.write("app.py", HEAD + FRAMEWORKS[framework])
    em.write("suites/a.yaml", f"tools_from: {{python: '{source}'}}\n{CASE}")
    [spec] = Project(em.root).cases()[0].offer.specs
    assert (spec.name, spec.description, list(spec.parameters["properties"])) == ("order_read", "Reads.", ["order_id"])
    assert spec.strict == (framework == "agents sdk")
    assert tool_definitions.function_of(usercode.fresh_module(path), "order_read")("A1") == "A1"


def test_tools_in_a_mapping_and_langchains_tool_of_one_text(em):
    simple = f"_of('langchain_core.tools', 'BaseTool', {NAMED}, args_schema=None, func=_read)"
    code = f"base = {simple}\nbase.__class__ = type('Tool', (type(base),), {{'__module__': 'langchain_core.tools'}})"
    path = em.write("app.py", f"{HEAD}{code}\nBY_NAME = {{'read': base}}\ndel base")
    assert tool_definitions.from_python(path, "")["order_read"]["parameters"]["required"] == ["__arg1"]


def test_a_function_that_makes_tools_is_not_offered_as_one(em):
    path = em.write("app.py", "def tool(): pass\ntool.__module__ = 'langchain_core.tools'\ndef build(): pass")
    with pytest.raises(ValueError, match="inside a function"):
        tool_definitions.from_python(path, "")


def test_a_tool_that_needs_a_context_is_not_run(em):
    path = em.write("app.py", HEAD + FRAMEWORKS["langchain"].replace("=_read", "=_with_context"))
    with pytest.raises(ValueError, match="framework's context"):
        tool_definitions.function_of(usercode.fresh_module(path), "order_read")


@pytest.mark.parametrize(
    "code", [HEAD + "graph = _of('langgraph.pregel', 'Pregel')", "def main(): pass", "import langchain_of_nobody"]
)
def test_where_no_tool_can_be_listed_the_message_points_to_the_agent_setting(em, code):
    em.write("app.py", code)
    em.write("suites/a.yaml", f"tools_from: {{python: app.py}}\n{CASE}")
    assert "agent: {python:" in em("validate", exits=2).stderr


def test_strict_in_a_tools_file_is_kept(em):
    tools = [
        {"type": "function", "function": {"name": name, "strict": name == "order_read"}} for name in ("order_read", "b")
    ]
    em.write("tools.json", json.dumps(tools))
    em.write("suites/a.yaml", f"tools_from: tools.json\n{CASE}")
    assert [spec.strict for spec in Project(em.root).cases()[0].offer.specs] == [True, False]
