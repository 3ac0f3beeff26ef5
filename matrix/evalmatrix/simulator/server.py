"""The simulator: the server, the vendors' refusals and scripted models."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.base.text import clip, suggest
from evalmatrix.scripts.models import MODELS
from evalmatrix.scripts.progress import TeamProgress
from evalmatrix.scripts.simulated import SimulatedModels, split_label
from evalmatrix.server.endpoint import Arrival, Handler, read_request
from evalmatrix.server.serving import Server
from evalmatrix.simulator.refusals import CHECKS
from evalmatrix.simulator.refusals.rules import Refused, needed, require
from evalmatrix.simulator.signing import Signer
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, Message, Request, ToolResult, ToolSpec, User
from evalmatrix.wire.tool_names import spellings


class Simulator(Server):
    """Serves simulated models. Each reply depends on its request alone, so no trial is remembered."""

    def __init__(self, cases: Iterable[Case]) -> None:
        super().__init__(self._trial)
        self._models = SimulatedModels(cases)

    def label(self, case_id: str, trial: int) -> str:
        """Returns the label that identifies a trial, to send in the header `x-evalmatrix-trial` or as the API key."""
        return self._models.label(case_id, trial)

    def _trial(self, label: str) -> Handler | None:
        label, team = split_label(label)
        return _Trial(self._models, label, team) if self._models.knows(label) else None


class _Trial(Handler):
    def __init__(self, models: SimulatedModels, label: str, team: TeamProgress) -> None:
        self._models = models
        self._label = label
        self._team = team

    async def answer(self, arrival: Arrival) -> JsonObject:
        protocol, body, headers = arrival
        require(protocol != "anthropic" or "anthropic-version" in headers, "anthropic-version: header is required")
        name = needed(body, "model", str)
        if name not in MODELS:
            unknown = f'The model "{clip(name, 64)}" does not exist; {suggest(name, MODELS)}'
            raise Refused(unknown, status=400 if protocol == "openai-responses" else 404, code="model_not_found")
        signer = Signer(name, self._label)
        signer.verify(CHECKS[protocol](body))
        request = read_request(protocol, body)
        reply = await self._models.model(name, self._label, self._team).ask(_without_result_media(request))
        number = sum(isinstance(message, Assistant) for message in request.messages)
        return signer.write(protocol, _calling_as_offered(reply, request.tools), number)


def _without_result_media(request: Request) -> Request:
    """Drops a message that only carries the media of earlier tool results, since it is not a new user turn."""
    messages: list[Message] = []
    for message in request.messages:
        follows_result = bool(messages) and isinstance(messages[-1], ToolResult)
        if follows_result and isinstance(message, User) and not message.text:
            continue
        messages.append(message)
    return replace(request, messages=messages)


def _calling_as_offered(reply: Assistant, tools: Sequence[ToolSpec]) -> Assistant:
    """Renames a script's calls to the names under which the tools were sent."""
    offered = {tool.name for tool in tools}
    calls = []
    for call in reply.calls:
        if call.name not in offered:
            plain, distinct = spellings(call.name)
            if distinct in offered:
                call = replace(call, name=distinct)
            elif plain in offered:
                call = replace(call, name=plain)
        calls.append(call)
    return replace(reply, calls=tuple(calls))
