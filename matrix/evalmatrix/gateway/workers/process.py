"""A process of the agent's, under a keeper that ends it with all that it started."""

import asyncio
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from evalmatrix.base.text import printable

PROGRAMS = Path(__file__).parent.parent / "programs"
MAX_ANSWER_BYTES = 16 * 2**20
_TAIL_BYTES = 1500
_TAIL_LINES = 12
_EXIT_SECONDS = 10  # the keeper needs half a second


class Process:
    def __init__(self, keeper: asyncio.subprocess.Process) -> None:
        assert keeper.stdin and keeper.stdout and keeper.stderr
        self._keeper = keeper
        self.input = keeper.stdin
        self.output = keeper.stdout
        self._tail = b""
        self._listening = [asyncio.create_task(self._listen(keeper.stderr))]

    @classmethod
    async def start(cls, command: Sequence[str], folder: Path, env: Mapping[str, str], input_length: int = -1) -> Self:
        """The command's input closes after `input_length` bytes; by default it stays open."""
        keeper = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", str(PROGRAMS / "keeper.py"), str(input_length), *command),
            cwd=folder,
            env=env,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,  # a signal to the runner's group must leave the keeper to clean up
            limit=MAX_ANSWER_BYTES,
        )
        return cls(keeper)

    async def _listen(self, stream: asyncio.StreamReader) -> None:
        while piece := await stream.read(2**16):
            self.remember(piece)

    def treat_output_as_log(self) -> None:
        self._listening.append(asyncio.create_task(self._listen(self.output)))

    def remember(self, printed: bytes) -> None:
        self._tail = (self._tail + printed)[-_TAIL_BYTES:]

    def forget_output(self) -> None:
        self._tail = b""

    def last_output(self) -> str:
        """The last lines that it printed."""
        tail = self._tail
        if len(tail) == _TAIL_BYTES:  # half of a key or an address could no longer be found and hidden
            tail = tail.partition(b"\n")[2].strip() or tail.partition(b" ")[2]
        lines = tail.decode(errors="replace").strip().splitlines()
        return printable("\n".join(lines[-_TAIL_LINES:]))

    def write(self, content: bytes) -> None:
        if not self.input.is_closing():
            self.input.write(content)

    @property
    def has_ended(self) -> bool:
        return self._keeper.returncode is not None

    async def exit_code(self) -> int:
        """Waits for its end, and for the last of what it printed."""
        await asyncio.wait(self._listening)
        return await self._keeper.wait()

    async def stop(self) -> None:
        self.input.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._keeper.wait(), _EXIT_SECONDS)
        for listener in self._listening:
            listener.cancel()
