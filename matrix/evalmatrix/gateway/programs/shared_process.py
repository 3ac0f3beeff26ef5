"""Runs many trials of a function in one process, in the agent's own interpreter (3.9 or newer).

The runner orders a trial as it would a fork, and gets a task. The task's context leads its connections to that
trial's address. Any other connection reaches this process's own address, and the runner then stops sharing.
"""

from __future__ import annotations

import asyncio
import contextvars
import json
import os
import socket
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

if __package__:
    from evalmatrix.gateway.programs import forking
else:
    import forking  # type: ignore[import-not-found, no-redef]

MOST_TRIALS = 50  # at once; HTTP clients open at most 100 connections by default
_MOST_TURN_BYTES = 2**26


class TrialThread:
    """Runs all of a trial's turns of a plain function in one thread and one context."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1)  # whose thread ends when this is collected
        self._context = contextvars.copy_context()

    async def run(self, work: Callable[[], Any]) -> Any:
        return await asyncio.wrap_future(self._executor.submit(self._context.run, work))


class SharedProcess:
    def __init__(self, orders: int, greeting: bytes, answer: Callable[[Any, TrialThread], Awaitable[bytes]]) -> None:
        """`greeting` is a trial's first message to the runner. `answer` gives its message for one turn."""
        self._runner = socket.socket(fileno=orders)
        self._greeting = greeting
        self._answer = answer

    def serve(self, loop: asyncio.AbstractEventLoop) -> None:
        loop.set_default_executor(ThreadPoolExecutor(4 * MOST_TRIALS))
        loop.add_reader(self._runner, self._begin_trial, loop)
        loop.run_forever()

    def _begin_trial(self, loop: asyncio.AbstractEventLoop) -> None:
        files = forking.next_order(self._runner)
        os.close(files.output)  # what the trials print cannot be told apart
        os.close(files.orders)
        ports: dict[int, int] = {}
        lifeline = socket.socket(fileno=files.lifeline)
        trial = loop.create_task(self._run_trial(files.messages, ports))

        def end_trial(*_: object) -> None:
            if lifeline.fileno() < 0:
                return
            ports.clear()  # work that it left running must not reach a later trial that gets the same port
            trial.cancel()
            loop.remove_reader(lifeline)
            lifeline.close()

        loop.add_reader(lifeline, end_trial)
        trial.add_done_callback(end_trial)
        forking.tell(files.lifeline, os.getpid())

    async def _run_trial(self, messages: int, ports: dict[int, int]) -> None:
        forking.task_ports.set(ports)
        thread = TrialThread()
        reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=messages), limit=_MOST_TURN_BYTES)
        try:
            ports.update(json.loads(await reader.readline())["ports"])
            writer.write(self._greeting)
            async for line in reader:
                writer.write(await self._answer(json.loads(line), thread))
        finally:
            writer.close()
