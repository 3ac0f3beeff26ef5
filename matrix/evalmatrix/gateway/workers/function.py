"""An agent that is a Python function, in a process of its own interpreter that lasts from trial to trial."""

import sys
from pathlib import Path

from evalmatrix.base.files import shown
from evalmatrix.base.jsonvalue import Json, JsonObject, encode, parsed
from evalmatrix.base.text import clip
from evalmatrix.gateway.programs.function_host import MARK
from evalmatrix.gateway.programs.python_stubs import BadStub
from evalmatrix.gateway.workers.base import AgentFailed, Question, Worker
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


class FunctionWorker(Worker):
    _host: Process

    async def start(self) -> None:
        agent = self.agent
        folder, path = agent.folder, [str(agent.folder), str(agent.root)]
        if agent.takes_turn:  # it may import whatever the runner can, and opens files as the runner would
            folder, path = Path.cwd(), sys.path
        self._host = await self._launch([*agent.command, "-u", str(PROGRAMS / "function_host.py")], folder)
        self._send({"module": agent.module, "function": agent.function, "takes_turn": agent.takes_turn, "path": path})
        message = await self._receive()
        if "error" in message:
            await self._host.exit_code()
            raise AgentFailed(_import_failure(message))
        self.takes_approvals = message["takes_approvals"]

    async def answer(self, question: Question) -> Json:
        self._send({"user": question.text, "session": question.session, "approved": question.approved, **question.turn})
        message = await self._receive()
        while "tool" in message:
            response: JsonObject = {}
            if question.call_tool and message["session"] == question.session:
                response = await question.call_tool(message["tool"], message["arguments"])
            self._send({"number": message["number"], **response})
            message = await self._receive()
        self.reusable = not message["busy"]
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
        except ValueError:
            self.reusable = False
            limit = MAX_ANSWER_BYTES // 2**20
            raise AgentFailed(f"the agent's answer is larger than the limit of {limit} MiB") from None
