"""An agent's process. Its parent, a supervisor or a template, ends it together with all that it started."""

import asyncio
import signal
import socket
import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from evalmatrix.base.text import printable

PROGRAMS = Path(__file__).parent.parent / "programs"
MAX_ANSWER_BYTES = 16 * 2**20
_TAIL_BYTES = 1500
_TAIL_LINES = 12
_EXIT_SECONDS = 10  # the supervisor needs half a second


class Process:
    def __init__(
        self,
        pid: int,
        streams: tuple[asyncio.StreamWriter, asyncio.StreamReader, asyncio.StreamReader],
        ending: Coroutine[Any, Any, int],
        close: Callable[[], object],
    ) -> None:
        """`streams` are its input, output and errors. `ending` gives its exit code, and `close` has it ended."""
        self.pid = pid
        self.input, self.output, errors = streams
        self._ended = asyncio.create_task(ending)
        self._close = close
        self._connections = ExitStack()  # to a fork
        self._tail = b""
        self._listening = [asyncio.create_task(self._listen(errors))]

    @classmethod
    async def start(
        cls, command: Sequence[str], folder: Path, env: Mapping[str, str], input_length: int, files: Sequence[int]
    ) -> Self:
        """The command inherits `files`. Its input closes after `input_length` bytes, or never for -1."""
        supervisor = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", str(PROGRAMS / "process_supervisor.py"), str(input_length), *command),
            cwd=folder,
            env=env,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,  # a signal to the runner's group must leave the supervisor to clean up
            pass_fds=files,
            limit=MAX_ANSWER_BYTES,
        )
        assert supervisor.stdin and supervisor.stdout and supervisor.stderr
        return cls(
            supervisor.pid,
            (supervisor.stdin, supervisor.stdout, supervisor.stderr),
            supervisor.wait(),
            supervisor.stdin.close,
        )

    @classmethod
    async def fork(cls, template: socket.socket, orders: socket.socket) -> Self:
        """Asks a template for a fork. `orders` is the fork's socket for such requests. Raises `OSError`."""
        with ExitStack() as on_failure:
            with ExitStack() as once_sent:
                streams, sent = [], []
                for _ in ("messages", "output", "lifeline"):
                    ours, theirs = socket.socketpair()
                    sent.append(once_sent.enter_context(theirs).fileno())
                    reader, writer = await asyncio.open_connection(sock=ours, limit=MAX_ANSWER_BYTES)
                    on_failure.callback(writer.close)
                    streams.append((reader, writer))
                socket.send_fds(template, [b"f"], [*sent, orders.fileno()])
            (output, messages), (errors, _), (lifeline, lifeline_writer) = streams
            pid = await lifeline.readline()
            if not pid:
                raise OSError("the process that it was to be forked from has ended")
            connections = on_failure.pop_all()

        async def ending() -> int:
            code = await lifeline.readline()
            return int(code or 128 + signal.SIGKILL)

        process = cls(int(pid), (messages, output, errors), ending(), lifeline_writer.write_eof)
        process._connections = connections
        return process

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
        return self._ended.done()

    async def exit_code(self) -> int:
        """Waits for its end, and for the last of what it printed."""
        await asyncio.wait([*self._listening, self._ended])
        return self._ended.result()

    async def stop(self) -> None:
        with suppress(OSError, RuntimeError):  # it has been closed from the other side
            self._close()
        await asyncio.wait([self._ended], timeout=_EXIT_SECONDS)
        for listener in self._listening:
            listener.cancel()
        self._connections.close()
