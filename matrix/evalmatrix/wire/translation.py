"""Translates an agent's request for a target that speaks another protocol."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from evalmatrix.transcript import Controls, Message, ProtocolName, Request, ToolResult, User
from evalmatrix.wire import FORMATS, schemas

_TUNING = (
    *("parallel_calls", "temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "seed", "stop"),
    *("verbosity", "service_tier"),
)
_UNSAID = Controls()


class Translation(NamedTuple):
    request: Request  # as it is sent
    problems: list[str]  # what the request needs that the protocol lacks
    notes: list[str]  # what was dropped or changed


def _dropped_controls(controls: Controls, protocol: ProtocolName) -> Iterator[str]:
    quirks = FORMATS[protocol].QUIRKS
    for name in _TUNING:
        value = getattr(controls, name)
        is_default = value == getattr(_UNSAID, name) or value is True
        if not is_default and name not in quirks.controls:
            yield name
    if controls.effort and controls.effort not in quirks.efforts:
        yield f"reasoning effort {controls.effort}"


def _fit_tools(request: Request, protocol: ProtocolName, model: str, notes: list[str]) -> Request:
    """Turns off `strict` on tools that break this protocol's rules, which may be tighter than the agent's vendor's."""
    rules = schemas.rules_for(FORMATS[protocol].QUIRKS, model)
    too_many = schemas.excesses([tool.parameters for tool in request.tools if tool.strict], rules)
    tools = []
    for tool in request.tools:
        reasons = tool.strict and (too_many or schemas.breaches(tool.parameters, rules))
        if reasons:
            reason = reasons[0].partition(";")[0]
            notes.append(f'tool "{tool.name}" is not sent as strict, because on {protocol} {reason}')
            tool = replace(tool, strict=False)
        tools.append(tool)
    return replace(request, tools=tuple(tools))


def _fit_output_schema(request: Request, protocol: ProtocolName, problems: list[str], notes: list[str]) -> Request:
    quirks = FORMATS[protocol].QUIRKS
    if request.output_schema is None or not schemas.breaches(request.output_schema, quirks.schemas):
        return request
    if quirks.loose_schemas:
        notes.append(f"the output schema is not sent as strict, because it breaks the rules of {protocol} for that")
        return replace(request, controls=replace(request.controls, loose_schema=True))
    fitted = schemas.fitted(request.output_schema, quirks.schemas)
    for breach in schemas.breaches(fitted, quirks.schemas):
        problems.append(f"{protocol} does not take the agent's output schema: {breach}")
    notes.append(f"the output schema is sent with closed objects and no bounds, as {protocol} demands")
    return replace(request, output_schema=fitted)


def _with_result_media(request: Request, written_in: ProtocolName, notes: list[str]) -> Request:
    """Puts media from tool results in a new user message after them, since Chat Completions allows none in a result."""
    messages: list[Message] = []
    for are_results, run in groupby(request.messages, key=lambda message: isinstance(message, ToolResult)):
        attachments = []
        for message in run:
            messages.append(message)
            if are_results and message.native is not None:
                attachments += FORMATS[written_in].result_attachments(message.native)
        if attachments:
            messages.append(User("", attachments=tuple(attachments)))
    if len(messages) > len(request.messages):
        notes.append("images and PDFs in the agent's tool results are sent in a user message after the results")
    return replace(request, messages=messages)


def translated(request: Request, protocol: ProtocolName, model: str) -> Translation:
    """Translates a request to `protocol`. One that no agent wrote, or that is already in `protocol`, is unchanged."""
    original = request.original
    if original is None or original.protocol == protocol:
        return Translation(request, [], [])
    quirks, controls = FORMATS[protocol].QUIRKS, request.controls
    features = list(original.features)
    if controls.json_answer and "json_answer" not in quirks.controls:
        features.append("JSON mode without a schema")
    problems = [
        f"the agent uses {feature}, which cannot be sent from {original.protocol} to {protocol}; "
        f"choose a target that speaks {original.protocol}"
        for feature in features
    ]
    dropped = [*original.tuning, *_dropped_controls(controls, protocol)]
    notes = [f"dropped the agent's {name}, which has no counterpart on {protocol}" for name in dropped]
    effort = quirks.efforts.get(controls.effort, controls.effort)
    if effort != controls.effort:
        notes.append(f"the agent's reasoning effort {controls.effort} is sent as {effort}")
    if not request.messages:  # only OpenAI takes a prompt alone
        request = replace(request, system="", messages=[User(request.system)])
    request = _with_result_media(request, original.protocol, notes)
    request = _fit_tools(request, protocol, model, notes)
    request = _fit_output_schema(request, protocol, problems, notes)
    return Translation(request, problems, notes)
