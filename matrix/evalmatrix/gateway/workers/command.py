"""An agent that is a command: run once a turn, with the text on its input and the answer on its output."""

import re

from evalmatrix.base.jsonvalue import dumps
from evalmatrix.gateway.workers.base import AgentFailed, TurnInput, Worker, new_key
from evalmatrix.gateway.workers.process import MAX_ANSWER_BYTES, Process

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class CommandWorker(Worker):
    async def start(self) -> None:
        """Nothing runs between turns."""
        self.takes_approvals = True

    async def begin_trial(self) -> None:
        self.key = new_key()
        self.last_trial = None

    @property
    def has_ended(self) -> bool:
        return False

    async def answer(self, turn_input: TurnInput) -> str:
        text = turn_input.text.encode(errors="replace") + b"\n"
        agent = self.agent
        variables = {"EVALMATRIX_SESSION": turn_input.session, "EVALMATRIX_APPROVED": dumps(turn_input.approved)}
        process = await self._launch(agent.command, agent.folder, len(text), **variables)
        process.write(text)
        printed = await _all_output(process)
        code = await process.exit_code()
        await process.stop()
        if code:
            raise AgentFailed(f"the agent exited with code {code}")
        process.forget_output()
        answer = printed.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        return _COLOUR.sub("", answer).strip()


async def _all_output(process: Process) -> bytearray:
    printed = bytearray()
    while piece := await process.output.read(2**16):
        printed += piece
        process.remember(piece)
        if len(printed) > MAX_ANSWER_BYTES:
            await process.stop()
            raise AgentFailed(f"the agent printed more than the limit of {MAX_ANSWER_BYTES // 2**20} MiB")
    return printed
