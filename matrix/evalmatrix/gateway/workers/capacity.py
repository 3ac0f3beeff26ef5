"""How many workers the machine has room for: their memory, their CPU and the runner's open files."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

FEWEST_WORKERS = 8  # of each agent and target, whatever the machine
MOST_FORK_BYTES = 1650 * 2**20  # with the runner and the templates, that is under 2 GiB

_MOST_COMPUTING = max(FEWEST_WORKERS, os.cpu_count() or 1)
_FILES_A_WORKER = 10
_MOST_FILES = 8192
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _free_bytes() -> int:
    amounts = [psutil.virtual_memory().available]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is none, or it is "max"
            amounts.append(int(Path(path).read_text()))
    return min(amounts)


def _most_files() -> int:
    """The limit on open files is raised as far as the system lets a process raise it."""
    if sys.platform == "win32":
        return _MOST_FILES
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
    if 0 <= soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return allowed


def own_bytes(pid: int) -> int:
    """The memory that a process and its descendants share with no other. 0 if it has ended."""
    total = 0
    with suppress(psutil.Error):
        top = psutil.Process(pid)
        for process in (top, *top.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_full_info().uss
    return total


class Capacity:
    """Workers are counted by origin: the template that they were forked from, or else their agent."""

    def __init__(self) -> None:
        self._most_bytes = _free_bytes() // 2
        self._most_workers = _most_files() // _FILES_A_WORKER
        self.sizes: dict[object, int] = {}  # bytes of the largest worker seen, by origin

    def note_size(self, origin: object, size: int) -> None:
        if size:
            self.sizes[origin] = max(size, self.sizes.get(origin, 0))

    def fits(self, started: Mapping[object, int], forked: Mapping[object, int]) -> bool:
        """Whether so many workers of each origin fit in memory."""
        forks = self._bytes(forked)
        count = sum(started.values()) + sum(forked.values())
        if count > self._most_workers or forks > MOST_FORK_BYTES:
            return False
        return forks + self._bytes(started) <= self._most_bytes

    def _bytes(self, counts: Mapping[object, int]) -> int:
        return sum(count * self.sizes.get(origin, 0) for origin, count in counts.items())

    @staticmethod
    def has_cpu(computing: int) -> bool:
        """Whether one more agent can work beside these without slowing them into their time limits."""
        return computing < _MOST_COMPUTING
