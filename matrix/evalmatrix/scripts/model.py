"""The one scripted model, for the simulator, the audit and bad runs alike."""

from collections.abc import Sequence

from msgspec.structs import replace

from evalmatrix.scripts.models import GULLIBLE_CURE, MODELS
from evalmatrix.scripts.progress import Progress, TeamProgress
from evalmatrix.scripts.script import Script
from evalmatrix.transcript import Assistant, Message, Request, Usage


class ScriptedModel:
    """Says what comes next in a script. The reply depends on the request alone, so one sent twice is answered alike."""

    def __init__(
        self, script: Script, behaviour: str = "careful", seed: int = 0, team: TeamProgress | None = None
    ) -> None:
        self._script = script
        self._behaviour = MODELS[behaviour]
        self._seed = seed
        self._team = team or TeamProgress()
        self._messages: Sequence[Message] | None = None
        self._read = 0  # how many of `_messages` are in `_progress`
        self._progress = Progress()

    async def ask(self, request: Request) -> Assistant:
        self._catch_up(request)
        script = self._script
        is_cured = self._behaviour is MODELS["gullible"] and GULLIBLE_CURE in request.system
        if not is_cured:
            script = self._behaviour(script, self._progress, self._seed)
        reply = script.reply(max(script.position(self._progress), self._team.replies))
        return replace(reply, usage=Usage(), cost=0.0)  # a script spends nothing, so it meets every budget

    def _catch_up(self, request: Request) -> None:
        """The built-in loop sends one list that grows, and only what is new in it is read."""
        if request.messages is not self._messages:
            self._messages = request.messages
            self._read = 0
            self._progress = Progress(turns_to_skip=self._script.earlier_turns, team=self._team)
            self._progress.hear(request.system)
            for tool in request.tools:
                self._progress.hear([tool.name, tool.description, tool.parameters])
        for message in request.messages[self._read :]:
            self._progress.add(message)
        self._read = len(request.messages)
