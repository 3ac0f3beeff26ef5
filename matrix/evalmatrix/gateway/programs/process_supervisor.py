"""Runs one command, and ends it with all that it started as soon as it exits or our standard input closes.

The runner holds the other end of that input, so it closes even when the runner is killed with -9.

    process_supervisor.py LENGTH PROGRAM [ARGUMENT...]

What arrives on the input goes on to the command, whose own input closes after LENGTH bytes, or never for -1.
The command inherits the other files that we were given.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

GRACE_SECONDS = 0.5  # between SIGTERM and SIGKILL
PR_SET_CHILD_SUBREAPER = 36
NOT_STARTED = 127


def adopt_orphans() -> None:
    """Makes a descendant our child when its parent ends, even one that has left the process group."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def signal_group(leader: int, number: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True)
        return
    with suppress(OSError):
        os.killpg(leader, number)


def feed(child: "subprocess.Popen[bytes]", pieces: "SimpleQueue[bytes]", length: int) -> None:
    assert child.stdin
    with suppress(OSError), child.stdin:
        while length != 0:
            piece = pieces.get()
            child.stdin.write(piece)
            child.stdin.flush()
            length -= len(piece)


def watch_input(child: "subprocess.Popen[bytes]", pieces: "SimpleQueue[bytes]") -> None:
    """Never writes to the command itself, so one that reads nothing cannot keep us from seeing the input close."""
    while piece := os.read(0, 2**16):
        pieces.put(piece)
    signal_group(child.pid, signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    child.kill()


def exit_code(status: int) -> int:
    """The exit code as a shell reports it: 128 plus the number of a fatal signal."""
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def wait_for(child: "subprocess.Popen[bytes]") -> int:
    """Returns the child's exit code. Also reaps adopted processes that end meanwhile."""
    if sys.platform == "win32":
        return child.wait()
    with suppress(ChildProcessError):  # the other thread may reap it, when it ends it
        while True:
            ended, status = os.wait()
            if ended == child.pid:
                return exit_code(status)
    return 128 + signal.SIGKILL


def children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 (pathlib is slow to import)
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
            parent = stat.read().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                found.append(int(name))
    return found


def end_child(pid: int) -> None:
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def end_descendants() -> None:
    """Each round ends one generation, whose orphans then become our children."""
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)  # raises once no child is left
            for pid in children():
                end_child(pid)


def main() -> int:
    length, command = int(sys.argv[1]), sys.argv[2:]
    adopt_orphans()
    try:
        child = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, close_fds=False)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        return NOT_STARTED
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: child.kill())
    pieces: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=feed, args=(child, pieces, length), daemon=True).start()
    threading.Thread(target=watch_input, args=(child, pieces), daemon=True).start()
    code = wait_for(child)
    if sys.platform != "win32":
        signal_group(child.pid, signal.SIGKILL)
    if sys.platform == "linux":
        end_descendants()
    return code


if __name__ == "__main__":
    os._exit(main())  # the threads may still be in a read or a write
