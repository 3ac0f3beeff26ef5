"""An agent that is a Python function, in a process of its own interpreter that lasts from trial to trial."""

import os
import socket
import sys
from pathlib import Path

from yarl import URL

from evalmatrix.base.files import shown
from evalmatrix.base.jsonvalue import Json, JsonObject, encode, parsed
from evalmatrix.base.text import clip
from evalmatrix.gateway.programs.function_host import MARK
from evalmatrix.gateway.programs.python_stubs import BadStub
from evalmatrix.gateway.workers.base import AgentFailed, TurnInput, Worker
from evalmatrix.gateway.workers.process import MAX_ANSWER_BYTES, PROGRAMS, Process

_BAD_STUB = f"{BadStub.__name__}: "


def _described(failure: JsonObject) -> str:
    text = clip(failure["error"], 2000)
    if "file" not in failure:
        return text
    return f"{text} ({shown(Path(failure['file']))}:{failure['line']})"


def _import_failure(failure: JsonObject) -> str:
    if failure["error"].startswith(_BAD_STUB):
        return str(failure["error"].removeprefix(_BAD_STUB))
    text = f"the agent cannot be imported: {_described(failure)}"
    if failure["error"].startswith("ModuleNotFoundError"):
        text += "; install it, or name the Python that has it in the agent's `interpreter` (--interpreter on init)"
    return text


def _ports(worker: Worker) -> list[int | None]:
    return [URL(worker.gateway).port, *([worker.stubs.port] if worker.stubs else ())]


class FunctionWorker(Worker):
    _host: Process
    _variables: dict[str, str]
    _fork_orders: socket.socket | None = None

    async def start(self) -> None:
        if isinstance(self.template, FunctionWorker):
            await self._fork(self.template)
        else:
            await self._import()
        message = await self._receive()
        if "error" in message:
            await self._host.exit_code()
            raise AgentFailed(_import_failure(message))
        self.takes_approvals = message["takes_approvals"]

    async def _import(self) -> None:
        agent = self.agent
        folder, path = agent.folder, [str(agent.folder), str(agent.root)]
        if agent.takes_turn:  # it may import whatever the runner can, and opens files as the runner would
            folder, path = Path.cwd(), sys.path
        command = [*agent.command, "-u", str(PROGRAMS / "function_host.py")]
        order = {"module": agent.module, "function": agent.function, "takes_turn": agent.takes_turn, "path": path}
        self._variables = self._environment()
        if sys.platform != "linux" or agent.rules.workers == 1:  # macOS's own libraries do not survive a fork
            self._host = await self._launch(command, folder)
            self._send(order | {"fork_orders": None})
            return
        self._fork_orders, theirs = socket.socketpair()
        with theirs:
            number = theirs.fileno()
            self._host = await self._launch(command, folder, -1, [number])
            self._send(order | {"fork_orders": {"number": number, "inode": os.fstat(number).st_ino}})

    async def _fork(self, template: "FunctionWorker") -> None:
        """Starts as a fork or a task, with the template's key, stubs and any state that a trial left in it."""
        assert template._fork_orders
        self.key = template.key
        self.last_trial = template.last_trial
        self.said_in_forks = template.said_in_forks
        if self.stubs and template.stubs:
            self.stubs.missing = dict(template.stubs.missing)
        self._fork_orders, theirs = socket.socketpair()
        with theirs:
            self._process = self._host = await Process.fork(template._fork_orders, theirs)
        self._variables = self._environment()
        changed = {name: value for name, value in self._variables.items() if value != template._variables.get(name)}
        variables = {name: (template._variables.get(name), value) for name, value in changed.items()}
        self._send({"ports": list(zip(_ports(template), _ports(self), strict=True)), "variables": variables})

    async def become_template(self) -> bool:
        """If its process can be forked, it takes no more turns and other workers start as its forks."""
        if self._fork_orders is None:
            return False
        self._send({"become_template": True})
        message = await self._receive()
        if "is_template" not in message:
            raise AgentFailed("the agent called a tool outside a trial")
        return bool(message["is_template"])

    async def become_shared(self) -> bool:
        """If its process can be shared, it takes no more turns and other workers start as tasks in it.

        A plain function then runs in threads. A live tool might fail in one, and the agent might hide that.
        """
        self._send({"share": True, "may_use_threads": not self.agent.rules.live})
        self.is_shared = bool((await self._receive())["is_shared"])
        return self.is_shared

    async def stop(self) -> None:
        await super().stop()
        if self._fork_orders:
            self._fork_orders.close()

    async def answer(self, turn_input: TurnInput) -> Json:
        self._send(
            {"user": turn_input.text, "session": turn_input.session, "approved": turn_input.approved, **turn_input.turn}
        )
        message = await self._receive()
        while "tool" in message:
            response: JsonObject = {}
            if turn_input.call_tool and message["session"] == turn_input.session:
                response = await turn_input.call_tool(message["tool"], message["arguments"])
            self._send(response)
            message = await self._receive()
        self.reusable = not message["busy"]
        self.has_changed_state = "has_changed_state" in message
        if "error" in message:
            raise AgentFailed(f"the agent crashed: {_described(message)}")
        return message["answer"]

    def _send(self, message: JsonObject) -> None:
        self._host.write(encode(message) + b"\n")

    async def _receive(self) -> JsonObject:
        while line := await self._line():
            if not line.startswith(MARK):  # printed before the host took over, as by a wrapper script
                self._host.remember(line.lstrip())
                continue
            message = parsed(line.removeprefix(MARK).decode(errors="replace"))
            if not isinstance(message, dict):
                self.reusable = False
                raise AgentFailed("the agent's answer nests too deeply")
            return message
        raise AgentFailed(f"the agent's process ended with code {await self._host.exit_code()}")

    async def _line(self) -> bytes:
        try:
            return await self._host.output.readline()
        except ConnectionError:
            return b""
        except ValueError:
            self.reusable = False
            limit = MAX_ANSWER_BYTES // 2**20
            raise AgentFailed(f"the agent's answer is larger than the limit of {limit} MiB") from None
