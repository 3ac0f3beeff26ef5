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
    """Returns the judge of `target` where the suite names none. Both sides of a real comparison get the same judge."""
    if is_simulated(target):
        return SIMULATED_JUDGE
    if against and not is_simulated(against):
        return against
    return target


def judge_request(
    fixed: str, tool: ToolSpec, data: Mapping[str, Json], timeout: float, attachments: tuple[Attachment, ...] = ()
) -> Request:
    """Builds a judge's request.

    `fixed` is the shared, cacheable part; `data` goes as JSON, so no text can break out.
    """
    forced = Controls(tool_choice="required", tool_names=(tool.name,))
    message = User(dumps(data), attachments=attachments)
    return Request(fixed, (tool,), [message], timeout, one_off=True, controls=forced)


class JudgeAnswer(NamedTuple):
    arguments: JsonObject | None  # of the judge's call of its tool; None if it gave no usable one
    error: str  # why not
    cost: float | None  # USD; 0 for an answer that an earlier trial paid for


def _calls_of(tool: str, reply: Assistant) -> list[Json]:
    """Returns the judge's calls of `tool`. Some servers ignore a forced choice, so bare JSON arguments count too."""
    if reply.calls:
        return [call.arguments for call in reply.calls if intended_tool(call.name, [tool])]
    _, text = split_thought(reply.text)
    bare = _WRAPPED.fullmatch(text.strip())
    written = parsed(bare[1]) if bare else None
    if isinstance(written, dict) and written.get("name") == tool:
        return [written.get("arguments")]
    return [written]


async def ask(judge: Model, request: Request, is_usable: Callable[[JsonObject], bool]) -> JudgeAnswer:
    """Asks the judge. A provider's error or an unusable reply is returned in `error`. Raises only `CapReached`."""
    try:
        reply = await judge.ask(request)
    except ProviderError as error:
        return JudgeAnswer(None, str(error), error.cost)
    if reply.stop != "end":
        return JudgeAnswer(None, f"its reply was {reply.stop}", reply.cost)
    tool = request.tools[0].name
    match _calls_of(tool, reply):
        case [dict() as arguments] if is_usable(arguments):
            return JudgeAnswer(arguments, "", reply.cost)
    return JudgeAnswer(
        None, f"it did not call `{tool}` once with valid arguments; try a stronger judge_target", reply.cost
    )


class AnswerCache:
    """Caches the judges' answers for one run, so that the same question is asked once."""

    def __init__(self) -> None:
        self._known: dict[str, JsonObject] = {}
        self._awaited: dict[str, asyncio.Future[JudgeAnswer | None]] = {}  # None: the trial that was asking was stopped

    def remember(self, key: str, arguments: JsonObject) -> None:
        self._known.setdefault(key, arguments)

    async def once(
        self, key: str, judge: Model, request: Callable[[], Request], is_usable: Callable[[JsonObject], bool]
    ) -> JudgeAnswer:
        """Asks a question once, sharing the call among concurrent trials. A failure is not cached."""
        while key in self._awaited:
            shared = await asyncio.shield(self._awaited[key])
            if shared:
                return shared._replace(cost=0.0)
        if key in self._known:
            return JudgeAnswer(self._known[key], "", 0.0)
        self._awaited[key] = asyncio.get_running_loop().create_future()
        answer = None
        try:
            answer = await ask(judge, request(), is_usable)
        finally:
            self._awaited.pop(key).set_result(answer)
        if answer.arguments is not None:
            self._known[key] = answer.arguments
        return answer
