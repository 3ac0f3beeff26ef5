"""The judge: the model that reads prose for a run. Each request offers it one tool, in which it must answer."""

import asyncio
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from evalmatrix.base.jsonvalue import Json, JsonObject, dumps, parsed
from evalmatrix.checks.malformed_calls import intended_tool
from evalmatrix.errors import ProviderError
from evalmatrix.providers.config import SIMULATED_PROVIDERS
from evalmatrix.runtime.reply_text import split_thought
from evalmatrix.store.records import SIMULATED_JUDGE
from evalmatrix.transcript import Assistant, Attachment, Controls, Model, Request, ToolSpec, User

_WRAPPED = re.compile(r"(?s)(?:```(?:json)?|<tool_call>)?\s*(\{.*\})\s*(?:```|</tool_call>)?")


def is_simulated(name: str) -> bool:
    """Whether this judge or target is simulated."""
    return name == SIMULATED_JUDGE or name.partition(":")[0] in SIMULATED_PROVIDERS


def default_judge(target: str, against: str | None) -> str:
    """Who judges `target` where the suite names nobody. Both sides of a comparison of real models get the same."""
    if is_simulated(target):
        return SIMULATED_JUDGE
    if against and not is_simulated(against):
        return against
    return target


def judge_request(
    fixed: str, tool: ToolSpec, data: Mapping[str, Json], timeout: float, attachments: tuple[Attachment, ...] = ()
) -> Request:
    """`fixed` is what many requests share, which vendors cache. `data` goes as JSON, so that no text can break out."""
    forced = Controls(tool_choice="required", tool_names=(tool.name,))
    message = User(dumps(data), attachments=attachments)
    return Request(fixed, (tool,), [message], timeout, one_off=True, controls=forced)


class Answer(NamedTuple):
    arguments: JsonObject | None  # of the judge's call of its tool; None if it gave no usable one
    error: str  # why not
    cost: float | None  # USD; 0 for an answer that an earlier trial paid for


def _calls_of(tool: str, reply: Assistant) -> list[Json]:
    """Some servers ignore a forced choice. A reply that is nothing but the arguments is then as good as the call."""
    if reply.calls:
        return [call.arguments for call in reply.calls if intended_tool(call.name, [tool])]
    _, text = split_thought(reply.text)
    bare = _WRAPPED.fullmatch(text.strip())
    written = parsed(bare[1]) if bare else None
    if isinstance(written, dict) and written.get("name") == tool:
        return [written.get("arguments")]
    return [written]


async def ask(judge: Model, request: Request, is_usable: Callable[[JsonObject], bool]) -> Answer:
    """Raises only `CapReached`."""
    try:
        reply = await judge.ask(request)
    except ProviderError as error:
        return Answer(None, str(error), error.cost)
    if reply.stop != "end":
        return Answer(None, f"its reply was {reply.stop}", reply.cost)
    tool = request.tools[0].name
    match _calls_of(tool, reply):
        case [dict() as arguments] if is_usable(arguments):
            return Answer(arguments, "", reply.cost)
    return Answer(None, f"it did not call `{tool}` once with valid arguments; try a stronger judge_target", reply.cost)


class Answers:
    """What judges have answered in one run, so that the same question is asked once."""

    def __init__(self) -> None:
        self._known: dict[str, JsonObject] = {}
        self._awaited: dict[str, asyncio.Future[Answer | None]] = {}  # None: the trial that was asking was stopped

    def remember(self, key: str, arguments: JsonObject) -> None:
        self._known.setdefault(key, arguments)

    async def once(
        self, key: str, judge: Model, request: Callable[[], Request], is_usable: Callable[[JsonObject], bool]
    ) -> Answer:
        """Trials that ask at the same time share one call. A failure is not kept, so a later trial asks again."""
        while key in self._awaited:
            shared = await asyncio.shield(self._awaited[key])
            if shared:
                return shared._replace(cost=0.0)
        if key in self._known:
            return Answer(self._known[key], "", 0.0)
        self._awaited[key] = asyncio.get_running_loop().create_future()
        answer = None
        try:
            answer = await ask(judge, request(), is_usable)
        finally:
            self._awaited.pop(key).set_result(answer)
        if answer.arguments is not None:
            self._known[key] = answer.arguments
        return answer
