"""Checking, before anything is spent, that a target can be given the tools, the output schemas and its own params."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.base.text import listed
from evalmatrix.providers.params import prepare
from evalmatrix.providers.target import Target
from evalmatrix.transcript import ProtocolName, Request, ToolSpec
from evalmatrix.wire import FORMATS, schemas, tool_names


def _root_refusals(schema: JsonObject, protocol: ProtocolName, what: str) -> Iterator[str]:
    if schema.get("type", "object") != "object":
        yield f"{protocol} takes only {what} of type: object; make this one a property of an object"
    for key in FORMATS[protocol].QUIRKS.not_at_root:
        if key in schema:
            yield f'{protocol} refuses "{key}" at the top of {what}; move it into a property'


def _tool_refusals(tool: ToolSpec, sent_name: str, protocol: ProtocolName) -> Iterator[str]:
    quirks = FORMATS[protocol].QUIRKS
    if not re.fullmatch(quirks.name_pattern, sent_name):
        yield f"{protocol} takes names of {quirks.name_rule}; rename the tool"
    yield from _root_refusals(tool.parameters, protocol, "parameters")
    if tool.strict:
        sent, _ = schemas.completed(tool.parameters, quirks)
        for breach in schemas.breaches(sent, quirks.schemas):
            yield f"in a strict tool on {protocol}, {breach}, or set strict: false"


def _review_tools(tools: Sequence[ToolSpec], target: Target, problems: list[str], notes: list[str]) -> None:
    protocol = target.protocol
    quirks = FORMATS[protocol].QUIRKS
    sent = tool_names.sent_names(tools, protocol)
    for tool in tools:
        for refusal in _tool_refusals(tool, sent.get(tool.name, tool.name), protocol):
            problems.append(f'tool "{tool.name}": {refusal}')
        for added in schemas.completed(tool.parameters, quirks)[1]:
            notes.append(f'tool "{tool.name}": added {added}')
        if tool.name in sent:
            notes.append(f'tool "{tool.name}" is sent as "{sent[tool.name]}"')
        if quirks.strict_unless_told and not tool.strict:
            notes.append("added strict: false to each tool, or the vendor would make optional arguments required")
    strict = [tool.parameters for tool in tools if tool.strict]
    for excess in schemas.excesses(strict, schemas.rules_for(quirks, target.model)):
        problems.append(f"on {protocol}, {excess}; make fewer tools strict")


def _output_refusals(schema: JsonObject, protocol: ProtocolName) -> Iterator[str]:
    quirks = FORMATS[protocol].QUIRKS
    if quirks.explicit_schemas:
        yield from _root_refusals({"type": None, **schema}, protocol, "an output schema")
    otherwise = ", or set strict_output: false" if quirks.loose_schemas else ""
    for breach in schemas.breaches(schema, quirks.schemas):
        yield f"on {protocol}, {breach}{otherwise}"


def _review_output_schemas(
    by_case: Mapping[str, JsonObject], protocol: ProtocolName, problems: list[str], notes: list[str]
) -> None:
    cases_by_refusal: dict[str, list[str]] = {}
    for case_id, schema in by_case.items():
        for refusal in _output_refusals(schema, protocol):
            cases_by_refusal.setdefault(refusal, []).append(case_id)
        for keyword in schemas.unenforced(schema, FORMATS[protocol].QUIRKS.schemas):
            notes.append(f'{protocol} does not enforce "{keyword}" in an output schema; the answer is still checked')
    for refusal, case_ids in cases_by_refusal.items():
        problems.append(f"output_schema of {listed(case_ids, 3)}: {refusal}")


def review(
    target: Target,
    tools: Iterable[ToolSpec],
    *,
    capped: bool = False,
    output_schemas: Mapping[str, JsonObject] = {},
) -> tuple[list[str], list[str]]:
    """Returns problems that must stop the run, and notes on everything that is not sent as written.

    `tools` are those of one request, `capped` says that the run has a cost cap, and `output_schemas` go by case id.
    Each problem names the target. Notes do not, since they are stored under the target's name.
    """
    params = prepare(target, capped=capped)
    problems, notes = params.problems, params.notes
    host = target.host
    if target.official and target.elsewhere:
        usual = host.url or f"{target.cloud}'s own address"
        notes.append(f"{host.url_variable} is set, so requests and the key go there and not to {usual}")
    tools = tuple(tools)
    if params.overridden(Request("", tools, ())):
        notes.append("params set the mode of tool calls, so strict tools are not held to their schemas")
    any_schema = next(iter(output_schemas.values()), None)
    if any_schema is not None and params.overridden(Request("", (), (), output_schema=any_schema)):
        problems.append("its params set a format for the answer, in place of each case's output_schema; remove one")
    _review_tools(tools, target, problems, notes)
    _review_output_schemas(output_schemas, target.protocol, problems, notes)
    named = [f'target "{target.name}": {problem}' for problem in dict.fromkeys(problems)]
    return named, list(dict.fromkeys(notes))
