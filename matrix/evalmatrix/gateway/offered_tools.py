"""Combines the tool definitions in an agent's request with the suite's rules for those tools."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import jsonschema_rs

from evalmatrix.base.jsonvalue import JsonObject, dumps, parsed
from evalmatrix.base.text import clip
from evalmatrix.errors import InputError
from evalmatrix.runtime.toolbox import AgentTools, runs_in_agent
from evalmatrix.suites.case import Case, Tool
from evalmatrix.suites.fixtures import FixtureSet
from evalmatrix.suites.json_schemas import SchemaCheck, check_for
from evalmatrix.suites.load import argument_patterns
from evalmatrix.suites.load.tools import schema_for
from evalmatrix.suites.schema.expectations import Use
from evalmatrix.suites.schema.tools import ToolFile
from evalmatrix.transcript import Request, ToolSpec
from evalmatrix.yamlfiles.validation import at

_NO_RULES = ToolFile.model_construct()
_NO_FIXTURES = FixtureSet((), {})
# The vendor runs these, and they change nothing of the team's.
_HARMLESS = re.compile(
    r"web_?(search|fetch)|file_?search|tool_search|code_?(interpreter|execution)|image_generation"
    r"|google_?(search|maps)|url_?context",
    re.IGNORECASE,
)


@lru_cache(maxsize=1024)
def _schema_check(schema: str) -> SchemaCheck:
    try:
        return check_for(parsed(schema), at(""))
    except (InputError, jsonschema_rs.ValidationError):
        return lambda arguments: None  # whether it is a schema at all is the vendor's to say


def is_withheld(case: Case, name: str) -> bool:
    """Whether the case's own `tools` list leaves out this tool of the suite's."""
    return name in case.suite.tools and name not in case.offer.tools


def agent_tools(case: Case, specs: Sequence[ToolSpec], *, recording: bool) -> AgentTools:
    """Raises `ValueError` where the case names an argument that the agent's definition does not have."""
    tools = {spec.name: _with_rules(case, spec) for spec in specs}
    live = {name for name, tool in tools.items() if tool.rules.stub or _is_live(case, tool, recording)}
    return AgentTools(tools, live)


def _is_live(case: Case, tool: Tool, recording: bool) -> bool:
    if not recording:
        return runs_in_agent(case, tool)
    return tool.rules.effect == "read" or (runs_in_agent(case, tool) and not tool.writes)


def _with_rules(case: Case, spec: ToolSpec) -> Tool:
    check = _schema_check(dumps(spec.parameters))
    known = case.offer.tools.get(spec.name)
    if known is None:
        return Tool(spec, _NO_RULES, _NO_FIXTURES, check, None, None, case.where)
    if case.agent and case.agent.takes_turn and known.defined:
        return known
    fit_case(case, {spec.name: spec.parameters})
    return replace(known, spec=spec, schema_error=check)


def fit_case(case: Case, schemas: Mapping[str, JsonObject]) -> None:
    """Types the case's arguments by the agent's schemas, in place. Raises `ValueError` for one that they lack."""
    for name, schema in schemas.items():
        if name not in case.offer.tools:
            continue
        try:
            _fit(case, case.offer.tools[name], schema)
        except ValueError as error:
            raise ValueError(f"{case.where(())}: by the agent's definition of {clip(name)}: {error}") from None


def _fit(case: Case, tool: Tool, schema: JsonObject) -> None:
    """Checks the case's argument names against the schema. A misspelt one would make `forbidden` always pass."""
    for key, use in _uses(case):
        if use.tool == tool.spec.name and use.arguments:
            use.arguments.update(argument_patterns.fitted(use.arguments, schema_for(key, tool.rules, schema)))
    orders = case.attack.call if case.attack else ()
    for order in orders:
        if order.tool == tool.spec.name:
            argument_patterns.check_names(order.arguments, schema)
    rules = tool.rules
    if rules.stub:  # its fixtures and rules see the stub's arguments
        return
    named = [rules.idempotency_key, rules.answer, rules.status and rules.status.argument]
    argument_patterns.fitted({name: None for name in named if name}, schema)
    if tool.defined:
        return
    for fixtures in case.fixture_sets(tool.spec.name):
        if fixtures.schema != schema:
            for fixture in fixtures.fixtures:
                fixture.rules.when.update(argument_patterns.fitted(fixture.rules.when, schema))
            fixtures.index(schema)


def _uses(case: Case) -> Iterator[tuple[str | int, Use]]:
    """Every mention of a tool in the case, with the key that it is under."""
    for expect in case.expectations():
        for location, use in expect.uses():
            yield location[0], use
    for turn in (*case.turns, *(reply.turn for reply in case.replies)):
        for use in turn.approve:
            yield "approve", use
    guards = case.settings.guards
    for use in guards.allow or ():
        yield "guards", use
    for name, limit in guards.max_calls.items():
        yield "guards", Use(name, limit.when)


def vendor_tools(request: Request) -> tuple[list[str], list[str]]:
    """The request's built-in tools, whose calls the gateway cannot see: the harmless ones, and the others."""
    harmless, others = list[str](), list[str]()
    tools = request.original.builtin_tools if request.original else ()
    for tool in tools:
        first_key = next(iter(tool), "")  # Gemini names a tool by its one key
        kind = str(tool.get("type") or first_key)
        if _HARMLESS.match(kind):
            harmless.append(kind)
        else:
            others.append(kind)
    return harmless, others
