"""Copies an agent's process by forking it, in the agent's own interpreter (3.9 or newer). Linux only.

A fork shares the memory of the imported libraries, and nothing else: a process that holds a thread, a connection or
a file of its own is not forked. The process that forks is a *template*. It runs no trial, and supervises its forks
as `process_supervisor` does a command.
"""

from __future__ import annotations

import gc
import os
import selectors
import signal
import socket
import stat
import sys
import threading
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

if __package__:
    from evalmatrix.gateway.programs import process_supervisor
else:
    import process_supervisor  # type: ignore[import-not-found, no-redef]

_REAP_SECONDS = 0.05
_LOOPBACK = ("127.0.0.1", "localhost")
_ports: dict[int, int] = {}  # where this process's connections to its templates' ports go
task_ports: ContextVar[dict[int, int]] = ContextVar("task_ports")  # and in a shared process, where they go from there


class ForkFiles(NamedTuple):
    """The file descriptors that the runner sends with its order for one fork."""

    messages: int
    output: int
    lifeline: int  # the template writes the fork's exit code here, and ends the fork when the runner closes it
    orders: int  # for further forks, if this one becomes a template


def inherited_socket(sent: dict[str, int] | None) -> int | None:
    """The number of the socket on which the runner orders forks, unless a wrapper script has closed it."""
    with suppress(OSError):
        if sent and os.fstat(sent["number"]).st_ino == sent["inode"]:
            os.set_inheritable(sent["number"], False)
            return sent["number"]
    return None


def open_files() -> set[int]:
    listed = [int(entry.name) for entry in Path("/proc/self/fd").iterdir()]
    return {number for number in listed if Path(f"/proc/self/fd/{number}").is_symlink()}  # less the listing's own


def _can_be_shared(number: int) -> bool:
    """A device such as /dev/null, or a log: a file that is only appended to, and is not locked."""
    import fcntl

    mode = os.fstat(number).st_mode
    is_log = fcntl.fcntl(number, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND) == os.O_WRONLY | os.O_APPEND
    if stat.S_ISREG(mode) and is_log:
        return "lock:" not in Path(f"/proc/self/fdinfo/{number}").read_text()
    return stat.S_ISCHR(mode) or os.path.sameopenfile(number, 2)


def _has_native_threads() -> bool:
    """Whether threads outlast a trial fork. Those of a fork-safe library, such as NumPy, stop at a fork."""
    if pid := os.fork():
        os.waitpid(pid, 0)
        return len(list(Path("/proc/self/task").iterdir())) > 1
    os._exit(0)


class HeldResources:
    """Tracks the files, threads and child processes that the agent acquires after this is created."""

    def __init__(self) -> None:
        self.host_files = open_files()  # not the agent's, and each fork gets new ones
        self.created: set[str] = set()  # paths
        sys.addaudithook(self._note_path)

    def _note_path(self, event: str, arguments: tuple[Any, ...]) -> None:
        creates = event in ("os.mkdir", "sqlite3.connect") or (event == "open" and arguments[2] & os.O_CREAT)
        if creates and isinstance(arguments[0], (str, bytes, os.PathLike)):
            path = os.fsdecode(arguments[0])
            if path and "__pycache__" not in path and not os.path.lexists(path):
                self.created.add(os.path.abspath(path))  # noqa: PTH100

    def allow_forking(self) -> bool:
        """Whether forks would be as independent as processes that each did their own importing."""
        if threading.active_count() > 1 or process_supervisor.children() or any(map(os.path.lexists, self.created)):
            return False
        if " rw-s " in Path("/proc/self/maps").read_text():  # shared memory, as of a multiprocessing.Lock
            return False
        return all(map(_can_be_shared, open_files() - self.host_files)) and not _has_native_threads()


def serve(orders: int) -> ForkFiles:
    """Forks each time the runner asks. Returns only in the forks."""
    process_supervisor.adopt_orphans()
    on_child_exit = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    gc.collect()
    gc.freeze()  # or each fork's collector would write to every object, and so copy all of the memory
    lifelines: dict[int, int] = {}  # by process id
    with socket.socket(fileno=orders) as runner, selectors.PollSelector() as selector:
        selector.register(runner, selectors.EVENT_READ)
        while True:
            for key, _ in selector.select(_REAP_SECONDS):
                if key.fileobj is not runner:
                    selector.unregister(key.fd)
                    os.kill(key.data, signal.SIGKILL)
                    continue
                files = next_order(runner)
                pid = os.fork()
                if not pid:
                    _leave_template(files, [*lifelines.values(), files.lifeline], on_child_exit)
                    return files
                for number in (files.messages, files.output, files.orders):
                    os.close(number)
                lifelines[pid] = files.lifeline
                selector.register(files.lifeline, selectors.EVENT_READ, pid)
                tell(files.lifeline, pid)
            _reap(lifelines, selector)


def next_order(runner: socket.socket) -> ForkFiles:
    """Ends this process if the runner has gone."""
    order, numbers, _, _ = socket.recv_fds(runner, 1, len(ForkFiles._fields))
    if not order:
        os._exit(0)
    return ForkFiles(*numbers)


def tell(lifeline: int, number: int) -> None:
    with suppress(OSError):
        os.write(lifeline, b"%d\n" % number)


def _leave_template(files: ForkFiles, lifelines: list[int], on_child_exit: Any) -> None:
    for number in lifelines:
        os.close(number)
    for number in (1, 2):
        os.dup2(files.output, number)
    os.close(files.output)
    os.set_inheritable(files.messages, False)
    os.set_inheritable(files.orders, False)
    os.setsid()
    process_supervisor.adopt_orphans()
    if on_child_exit is not None:
        signal.signal(signal.SIGCHLD, on_child_exit)


def _reap(lifelines: dict[int, int], selector: selectors.BaseSelector) -> None:
    """Reports the forks that have ended, once all that they started has been ended too."""
    codes = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = process_supervisor.exit_code(ended[1])
    while codes and (orphans := set(process_supervisor.children()) - lifelines.keys()):
        for pid in orphans:
            process_supervisor.end_child(pid)
    for pid in codes.keys() & lifelines.keys():
        lifeline = lifelines.pop(pid)
        with suppress(KeyError):
            selector.unregister(lifeline)
        tell(lifeline, codes[pid])
        os.close(lifeline)


def _redirected(connect: Any) -> Any:
    def redirected(self: socket.socket, address: Any) -> Any:
        if isinstance(address, tuple) and address[0] in _LOOPBACK:
            port: int = _ports.get(address[1]) or address[1]
            blocks_other_tasks = self.getblocking() and threading.current_thread() is threading.main_thread()
            if not blocks_other_tasks:
                port = task_ports.get({}).get(port, port)
            address = (address[0], port, *address[2:])
        return connect(self, address)

    return redirected


def take_addresses(ports: list[tuple[int, int]], variables: dict[str, tuple[str, str]]) -> None:
    """Points a fork at its own gateway and stubs. Each port and variable is a pair: the template's, then the fork's.

    Clients that were made before the fork still hold the template's addresses, so their connections are redirected.
    One that does not use Python's sockets reaches the template's port, and the runner then stops forking.
    """
    if not _ports:
        socket.socket.connect = _redirected(socket.socket.connect)  # type: ignore[method-assign]
        socket.socket.connect_ex = _redirected(socket.socket.connect_ex)  # type: ignore[method-assign]
    moved = dict(ports)
    _ports.update({first: moved[port] for first, port in _ports.items()})
    _ports.update(moved)
    for name, (old_value, new_value) in variables.items():
        if os.environ.get(name) == old_value:
            os.environ[name] = new_value
