"""The base class of workers, the input that they take, and the errors that they raise."""

import secrets
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.errors import EvalmatrixError
from evalmatrix.gateway.other_trials import TrialTexts
from evalmatrix.gateway.stub_server import StubServer
from evalmatrix.gateway.workers.environment import environment, without_secrets
from evalmatrix.gateway.workers.process import Process
from evalmatrix.suites.agent import OwnAgent
from evalmatrix.transcript import Attachment

_REMEMBERED_TASKS = 100


class AgentFailed(EvalmatrixError):
    """The agent did not start, crashed, or gave an answer that cannot be read."""


class NoAnswer(AgentFailed):
    """A service's reply has nothing where the answer should be. That is expected if a call waits for approval."""


class AwaitsApproval(Exception):
    """The agent says that its turn has stopped for approval."""

    def __init__(self, answer: str) -> None:
        self.answer = answer


@dataclass(frozen=True, slots=True)
class TurnInput:
    """One user turn, as a worker gives it to the agent."""

    text: str
    session: str
    messages: Sequence[JsonObject]  # the conversation so far, this turn included, each with role and content
    attachments: Sequence[Attachment]
    # For a function that takes an `AgentTurn`: its other fields, and what answers `turn.call`.
    turn: JsonObject = field(default_factory=dict)
    call_tool: Callable[[str, Json], Awaitable[JsonObject]] | None = None
    approved: Sequence[JsonObject] = ()  # calls, each with name and arguments


class CurrentTrial(Protocol):
    """The trial that is using a worker."""

    @property
    def leaves_cpu_idle(self) -> bool:
        """Whether the agent is waiting for a model or for its user."""

    def play_again(self) -> None:
        """Abandons the trial for a rerun, because a request arrived that may have been its own or another trial's."""


def new_key() -> str:
    return f"sk-evalmatrix-{secrets.token_hex(16)}"


class Worker(ABC):
    """Runs one trial at a time. Its address and key tell the gateway which trial a request belongs to."""

    def __init__(self, agent: OwnAgent, gateway: str, vendor_keys: Collection[str], stubs: Mapping[str, str]) -> None:
        """`stubs` maps each tool to its stub."""
        self.stubs = StubServer(stubs) if stubs else None
        self.agent = agent
        self.gateway = gateway
        self.key = agent.rules.gateway_key or new_key()
        self.takes_approvals = False  # whether `TurnInput.approved` reaches the agent
        self.reusable = True  # false while something of a trial may still be running in it
        self.last_trial: TrialTexts | None = None  # to recognise state or late requests from that trial
        self.said_in_forks = TrialTexts()  # in the trials of all forks of one import, which share this object
        self.trial: CurrentTrial | None = None
        self.template: Worker | None = None  # that it was forked from, or the shared process that it is a task of
        self.is_shared = False  # its process runs other workers' trials, each as a task
        self.has_changed_state = False  # as a task, it found state changed that its process's trials share
        self.latest_tasks: deque[TrialTexts] = deque(maxlen=_REMEMBERED_TASKS)  # what was said in those
        self.resources = AsyncExitStack()  # closed once its processes have ended
        self._vendor_keys = vendor_keys
        self._process: Process | None = None

    @abstractmethod
    async def start(self) -> None:
        """Returns once it can take a turn. Raises `AgentFailed`."""

    @abstractmethod
    async def answer(self, turn_input: TurnInput) -> Json:
        """Text, or anything JSON-like. Raises `AgentFailed` or `AwaitsApproval`."""

    async def become_template(self) -> bool:
        return False

    async def become_shared(self) -> bool:
        return False

    @property
    def is_task(self) -> bool:
        return self.template is not None and self.template.is_shared

    async def begin_trial(self) -> None:
        if self._process:
            self._process.forget_output()

    @property
    def has_ended(self) -> bool:
        return self._process is not None and self._process.has_ended

    @property
    def pid(self) -> int | None:
        """The id of its top process, or None if nothing is running."""
        return self._process.pid if self._process and not self._process.has_ended else None

    async def stop(self) -> None:
        if self._process:
            await self._process.stop()
        if self.stubs:
            await self.stubs.stop()
        await self.resources.aclose()

    def with_output(self, problem: str) -> str:
        """The problem, followed by the end of what the agent printed."""
        output = self._process.last_output() if self._process else ""
        return without_secrets(f"{problem}; its output ends:\n{output}" if output else problem)

    def _environment(self) -> dict[str, str]:
        own = self.agent.rules.env
        if self.stubs:
            folders = [self.agent.folder, self.agent.root]
            if self.agent.module.endswith(".py"):
                folders.insert(0, (self.agent.folder / self.agent.module).parent)
            own = self.stubs.variables(own, folders)
        return environment(own, self.gateway, self.key, self._vendor_keys)

    async def _launch(
        self, command: Sequence[str], folder: Path, input_length: int = -1, files: Sequence[int] = (), /, **more: str
    ) -> Process:
        try:
            self._process = await Process.start(command, folder, self._environment() | more, input_length, files)
        except (OSError, ValueError) as error:
            raise AgentFailed(f"the agent cannot be started: {error}") from None
        return self._process
