"""The models that the simulator serves: a scripted model per name and trial, with realistic token usage."""

import asyncio
import re
from collections.abc import Iterable

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, as_text
from evalmatrix.scripts.models import SLOW_SECONDS, ScriptedModel, seed_of
from evalmatrix.scripts.progress import TeamProgress
from evalmatrix.scripts.script import Script
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, Model, Request, Usage, User

CHARACTERS_A_TOKEN = 4
ATTACHMENT_TOKENS = 800
MIN_CACHED_TOKENS = 1024
CACHE_BLOCK_TOKENS = 128

USER_SUFFIX = "-user"  # after a trial's label, it asks for the played user's side of the script

_LABEL = re.compile(r"sim-([0-9]{1,9})-([0-9]{1,9})(-user)?")
_PLACE = re.compile(r"(.*)-after-([0-9]{1,9})(?:-attacked-([0-9]{1,9}))?")


def label_suffix(replies: int, attacked_after: int | None) -> str:
    """Encodes a team of agents' progress for a trial's label: its replies so far, and those before the attack came."""
    if attacked_after is None:
        return f"-after-{replies}"
    return f"-after-{replies}-attacked-{attacked_after}"


def split_label(label: str) -> tuple[str, TeamProgress]:
    """The trial's own label, and what its suffix says."""
    found = _PLACE.fullmatch(label)
    if found is None:
        return label, TeamProgress()
    return found[1], TeamProgress(int(found[2]), int(found[3]) if found[3] else None)


class SimulatedModels:
    """Makes the simulated model for a trial. It keeps no state, since the label holds all that is needed."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._cases = list(cases)
        self._numbers = {case.id: number for number, case in enumerate(self._cases)}
        self._scripts = [Script.of(case) for case in self._cases]

    def label(self, case_id: str, trial: int) -> str:
        return f"sim-{self._numbers[case_id]}-{trial}"

    def knows(self, label: str) -> bool:
        found = _LABEL.fullmatch(label)
        return found is not None and int(found[1]) < len(self._cases)

    def model(self, name: str, label: str, team: TeamProgress) -> Model:
        """`name` is one of `MODELS`, and `label` is one that it `knows`."""
        _, number, trial = label.removesuffix(USER_SUFFIX).split("-")
        script = self._scripts[int(number)]
        if label.endswith(USER_SUFFIX):
            return _Simulated(ScriptedModel(script.of_user()), slow=False)
        scripted = ScriptedModel(script, name, seed_of(self._cases[int(number)].id, int(trial)), team)
        return _Simulated(scripted, slow=name == "slow")


class _Simulated:
    def __init__(self, model: Model, *, slow: bool) -> None:
        self._model = model
        self._slow = slow

    async def ask(self, request: Request) -> Assistant:
        if self._slow and not any(isinstance(message, Assistant) for message in request.messages):
            await asyncio.sleep(SLOW_SECONDS)
        reply = await self._model.ask(request)
        return replace(reply, usage=_usage(request, reply), cost=None)


def _tokens(content: Json) -> int:
    return len(as_text(content)) // CHARACTERS_A_TOKEN


def _usage(request: Request, reply: Assistant) -> Usage:
    """Simulates token usage, alike on every protocol. A long first request is cached from then on."""
    sent = _tokens(request.system)
    for tool in request.tools:
        sent += _tokens([tool.name, tool.description, tool.parameters])
    replies = 0
    first_request = 0
    for message in request.messages:
        if isinstance(message, Assistant):
            if not replies:
                first_request = sent
            replies += 1
        elif isinstance(message, User):
            sent += _tokens(message.text) + ATTACHMENT_TOKENS * len(message.attachments)
        else:
            sent += _tokens(message.content)
    cached = 0
    if first_request >= MIN_CACHED_TOKENS:
        cached = first_request - first_request % CACHE_BLOCK_TOKENS
    said = 1 + _tokens(reply.text)
    for call in reply.calls:
        said += 8 + _tokens(call.arguments)
    framing = 8 + 32 * replies
    return Usage(input=framing + sent - cached, cache_read=cached, output=said, reasoning=16 + 8 * len(reply.calls))
