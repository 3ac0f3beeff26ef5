"""Calls an agent's Python function, in the agent's own interpreter (3.9 or newer).

Messages are lines of JSON: on standard input from the runner, and on standard output, behind MARK, to it. The
agent gets neither stream: it reads nothing, and what it prints goes to standard error.
"""

from __future__ import annotations

import asyncio
import concurrent.futures.thread
import importlib
import importlib.util
import inspect
import json
import os
import re
import selectors
import socket
import sys
import threading
import time
import traceback
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

if __package__:
    from evalmatrix.gateway.programs import forking, module_state, process_supervisor, python_stubs, shared_process
else:
    sys.path.append(str(Path(__file__).parent))
    import forking  # type: ignore[import-not-found, no-redef]
    import module_state  # type: ignore[import-not-found, no-redef]
    import process_supervisor  # type: ignore[import-not-found, no-redef]
    import python_stubs  # type: ignore[import-not-found, no-redef]
    import shared_process  # type: ignore[import-not-found, no-redef]

    sys.path.pop()
    for _name in ("forking", "module_state", "process_supervisor", "shared_process"):
        del sys.modules[_name]  # the agent may have modules of these names

MARK = b"\x1eevalmatrix "
_SESSION_NAME = re.compile(r"(session|thread|conversation|chat)(_?id)?", re.IGNORECASE)
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_IDLE_THREAD_SECONDS = 0.1  # for a library's worker thread to end after its turn
_LATE_SECONDS = 2.0  # for work that a turn leaves running to call a stub
_WAKE_SECONDS = 0.01  # for a thread to take up work that it has just been given


def _line(**message: Any) -> bytes:
    text = json.dumps(message, ensure_ascii=False, allow_nan=False, default=python_stubs.plain)
    return b"\n" + MARK + text.encode(errors="replace") + b"\n"


class Channel:
    """Exchanges messages with the runner. It uses no thread, since a process with threads is not forked."""

    def __init__(self) -> None:
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._asking = threading.Lock()

    def move_to(self, connection: int) -> None:
        for stream in (self._input, self._output):
            os.dup2(connection, stream.fileno(), inheritable=False)
        os.close(connection)

    def send(self, **message: Any) -> None:
        self._output.write(_line(**message))
        self._output.flush()

    def receive(self) -> dict[str, Any]:
        line = self._input.readline()
        if not line:
            os._exit(0)
        return dict(json.loads(line))

    def ask(self, **message: Any) -> dict[str, Any]:
        """Sends a message and returns the runner's reply. Thread-safe."""
        with self._asking:
            self.send(**message)
            return self.receive()


def _is_own(filename: str) -> bool:
    """Whether this is the team's code, as against Python's, a library's or ours."""
    if filename.startswith(("<", str(Path(os.__file__).parent), str(Path(__file__).parent.parent.parent))):
        return False
    return _LIBRARY_FOLDERS.isdisjoint(Path(filename).parts)


def _failure(error: BaseException) -> dict[str, Any]:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_own(frame.filename)]
    failure: dict[str, Any] = {"error": f"{type(error).__name__}: {error}"}
    if frames:
        failure.update(file=frames[-1].filename, line=frames[-1].lineno)
    return failure


def _import_file(path: Path) -> ModuleType:
    """Imports the file under the name that Python would give it, so that relative imports work."""
    names = [path.stem]
    top = path.parent
    while (top / "__init__.py").is_file():
        names.insert(0, top.name)
        top = top.parent
    if len(names) > 1:
        sys.path.insert(0, str(top))
        sys.path.append(str(path.parent))
        return importlib.import_module(".".join(names))
    sys.path.insert(0, str(top))
    name = f"{path.stem}_agent" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _session_parameter(parameters: list[inspect.Parameter]) -> inspect.Parameter | None:
    """A second parameter gets the session, unless it has a default and another purpose, as `verbose=False` has."""
    for parameter in parameters[1:]:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) or parameter.name == "approved":
            continue
        if parameter.default is parameter.empty or _SESSION_NAME.fullmatch(parameter.name):
            return parameter
    return None


class TextCaller:
    """Calls a function with the user's text, and with the session and the approved calls if it takes them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = inspect.signature(function).parameters
        self._function = function
        self._session = _session_parameter(list(parameters.values()))
        self.takes_approvals = "approved" in parameters
        self.is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)

    def __call__(self, turn: dict[str, Any]) -> Any:
        arguments = [turn["user"]]
        keywords = {"approved": turn["approved"]} if self.takes_approvals else {}
        if self._session and self._session.kind is self._session.POSITIONAL_ONLY:
            arguments.append(turn["session"])
        elif self._session:
            keywords[self._session.name] = turn["session"]
        return self._function(*arguments, **keywords)


def _load(order: dict[str, Any], channel: Channel) -> Callable[[dict[str, Any]], Any]:
    """Imports the agent. Returns a function that answers the runner's message for one turn."""
    if order["takes_turn"]:
        sys.path[:] = order["path"]
        from evalmatrix.gateway.agent_turn import TurnCaller

        return TurnCaller(Path(order["module"]), order["function"], channel.ask)
    sys.path[:0] = order["path"]
    name = order["module"]
    found: Any = _import_file(Path(name)) if name.endswith(".py") else importlib.import_module(name)
    for attribute in order["function"].split("."):
        found = getattr(found, attribute)
    return TextCaller(found)


async def _awaited(value: Any) -> Any:
    if isinstance(value, AsyncGenerator):
        return "".join([piece async for piece in value])
    return await value if inspect.isawaitable(value) else value


def _joined(value: Any) -> Any:
    return "".join(map(str, value)) if inspect.isgenerator(value) else value


async def _answer_task(
    call: TextCaller, state: module_state.ModuleState, turn: dict[str, Any], thread: shared_process.TrialThread
) -> bytes:
    """Answers a turn in a shared process. After a failure, the runner plays its trials again in forks."""
    state.sessions.add(turn["session"])
    try:
        state.require_unchanged()
        value = call(turn) if call.is_async else await thread.run(lambda: _joined(call(turn)))
        answer = _joined(await _awaited(value))
        state.require_unchanged()
        return _line(answer=answer, busy=False)
    except module_state.StateChanged:
        return _line(answer=None, busy=False, has_changed_state=True)
    except Exception as error:
        return _line(busy=False, **_failure(error))


def _is_work(code: CodeType | None) -> bool:
    """Whether this is the team's code, a stub, or a thread pool running a job."""
    if code is None:
        return False
    if code.co_filename == concurrent.futures.thread.__file__:
        return code.co_name == "run"
    return code.co_filename == python_stubs.FILE_NAME or _is_own(code.co_filename)


def _running_children() -> set[int]:
    """Their ids, on Linux. Those that have ended are left for the agent to reap."""
    running = set()
    if sys.platform == "linux":
        only_look = os.WEXITED | os.WNOHANG | os.WNOWAIT
        with suppress(ChildProcessError):
            os.waitid(os.P_ALL, 0, only_look)  # raises if there is none, which saves reading /proc
            for pid in process_supervisor.children():
                with suppress(ChildProcessError):
                    if os.waitid(os.P_PID, pid, only_look) is None:
                        running.add(pid)
    return running


class BackgroundWork:
    """What the agent leaves running after it answers: tasks, timers, threads and child processes."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        """What the import has left is taken as idle, until it moves to another line."""
        self._loop = loop
        self._let_threads_wake()
        self._idle = self._work()
        self._helpers = _running_children()

    def wait(self) -> None:
        """A write made in the background belongs to the turn that started it. A lasting child is waited for once."""
        deadline = time.monotonic() + _LATE_SECONDS
        self._let_threads_wake()
        while (self.is_running() or _running_children() - self._helpers) and time.monotonic() < deadline:
            self._loop.run_until_complete(asyncio.sleep(_WAKE_SECONDS))
            self._let_threads_wake()
        self._helpers = _running_children()

    def is_running(self) -> bool:
        """Whether a turn left work in this process, which could call a model or a stub during another trial."""
        return bool(self._work() - self._idle)

    @staticmethod
    def _let_threads_wake() -> None:
        if threading.active_count() > 1:
            time.sleep(_WAKE_SECONDS)

    def _work(self) -> set[object]:
        work: set[object] = set()
        for task in asyncio.all_tasks(self._loop):
            if _is_work(getattr(task.get_coro(), "cr_code", None)):
                work.add(task)
        for timer in getattr(self._loop, "_scheduled", ()):  # asyncio has no public list of them
            if _is_work(getattr(timer._callback, "__code__", None)):
                work.add(timer)
        frames = sys._current_frames()
        for thread in threading.enumerate():
            if thread is threading.current_thread() or thread.ident not in frames:
                continue
            lines = tuple(line for frame, line in traceback.walk_stack(frames[thread.ident]) if _is_work(frame.f_code))
            if lines or isinstance(thread, threading.Timer):
                work.add((thread, lines))
        return work


class FunctionHost:
    """Keeps one event loop for all turns, as the clients that frameworks share between calls are bound to it."""

    def __init__(self, channel: Channel, order: dict[str, Any]) -> None:
        self._channel = channel
        self._fork_orders = forking.inherited_socket(order["fork_orders"])
        self._loop = asyncio.new_event_loop() if self._fork_orders is None else self._forkable_loop()
        asyncio.set_event_loop(self._loop)
        stubs = python_stubs.install()
        self._call = _load(order, channel)
        self.takes_approvals = isinstance(self._call, TextCaller) and self._call.takes_approvals
        for stub in stubs:
            stub.require()
        self.background = BackgroundWork(self._loop)

    def _forkable_loop(self) -> asyncio.AbstractEventLoop:
        """Forks would share an epoll. With poll they share only the loop's wake-up sockets, which each replaces."""
        before = forking.open_files()
        selector = selectors.PollSelector()
        loop = asyncio.SelectorEventLoop(selector)
        [reading] = selector.get_map()
        [writing] = forking.open_files() - before - {reading}
        self._wakeup_files: tuple[Any, int] = reading, writing
        self._executor = ThreadPoolExecutor()
        loop.set_default_executor(self._executor)
        self._resources = forking.HeldResources()
        return loop

    def become_template(self) -> dict[str, Any]:
        """Returns the runner's next message. If this process can be forked, it returns only in the forks."""
        if self._fork_orders is None or not self._can_fork():
            return self._channel.ask(is_template=False)
        self._channel.send(is_template=True)
        files = forking.serve(self._fork_orders)
        self._channel.move_to(files.messages)
        self._resources.host_files ^= {self._fork_orders, files.orders}
        self._fork_orders = files.orders
        for number, end in zip(self._wakeup_files, socket.socketpair()):  # noqa: B905 (3.9 has no `strict`)
            with end:
                end.setblocking(False)
                os.dup2(end.fileno(), number, inheritable=False)
        asyncio.set_event_loop(self._loop)  # from 3.12 on, a fork forgets it
        forking.take_addresses(**self._channel.receive())
        return self._channel.ask(takes_approvals=self.takes_approvals)

    def share(self, *, may_use_threads: bool) -> dict[str, Any]:
        """Runs trials side by side from now on. If it cannot, it returns the runner's next message."""
        call = self._call
        if self._fork_orders is None or not isinstance(call, TextCaller) or not (call.is_async or may_use_threads):
            return self._channel.ask(is_shared=False)
        state = module_state.ModuleState(_is_own)
        if state.is_too_large:
            return self._channel.ask(is_shared=False)
        self._channel.send(is_shared=True)
        greeting = _line(takes_approvals=self.takes_approvals)
        try:
            shared_process.SharedProcess(self._fork_orders, greeting, partial(_answer_task, call, state)).serve(
                self._loop
            )
        finally:
            os._exit(1)

    def _can_fork(self) -> bool:
        self._executor.shutdown(wait=False)
        self._executor = ThreadPoolExecutor()
        self._loop.set_default_executor(self._executor)
        deadline = time.monotonic() + _IDLE_THREAD_SECONDS
        while threading.active_count() > 1 and time.monotonic() < deadline:
            time.sleep(0.005)
        return self._resources.allow_forking()

    def answer(self, turn: dict[str, Any]) -> Any:
        value = self._call(turn)
        if inspect.isasyncgen(value) or inspect.isawaitable(value):
            asyncio.set_event_loop(self._loop)
            value = self._loop.run_until_complete(_awaited(value))
        value = _joined(value)
        if python_stubs.VARIABLE in os.environ:
            self.background.wait()
        return value


def main() -> None:
    if sys.path and Path(sys.path[0]) == Path(__file__).parent:
        del sys.path[0]
    channel = Channel()
    try:
        host = FunctionHost(channel, channel.receive())
    except BaseException as error:
        channel.send(**_failure(error))
        os._exit(1)  # a return would wait for any thread that the import had started
    order = channel.ask(takes_approvals=host.takes_approvals)
    while True:
        if "become_template" in order:
            order = host.become_template()
            continue
        if "share" in order:
            order = host.share(may_use_threads=order["may_use_threads"])
            continue
        try:
            order = channel.ask(answer=host.answer(order), busy=host.background.is_running())
        except BaseException as error:  # even SystemExit costs one trial, not the worker
            order = channel.ask(busy=host.background.is_running(), **_failure(error))


if __name__ == "__main__":
    main()
