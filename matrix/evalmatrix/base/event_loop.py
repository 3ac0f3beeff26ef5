"""Running a coroutine from plain code, whether or not an event loop is running already."""

import asyncio
import atexit
import signal
import sys
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

from evalmatrix.base.gc_pause import rare_collection

T = TypeVar("T")


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


@rare_collection()
def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    if not _is_in_a_loop():
        with asyncio.Runner(loop_factory=_new_loop) as runner:
            return runner.run(work)
    loop = _new_loop()  # as in a notebook: the work gets a thread and a loop of its own
    task = loop.create_task(work)
    try:
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(loop.run_until_complete, task).result()
            finally:
                loop.call_soon_threadsafe(task.cancel)  # an interrupted caller must not leave it spending
    finally:
        loop.close()


@contextmanager
def cancelled_by_sigterm() -> Iterator[None]:
    """Makes SIGTERM cancel the current task, as Ctrl-C does. Only for the main thread; does nothing on Windows."""
    task = asyncio.current_task()
    assert task
    loop = asyncio.get_running_loop()
    with suppress(NotImplementedError):  # on Windows
        loop.add_signal_handler(signal.SIGTERM, task.cancel)
    try:
        yield
    finally:
        with suppress(NotImplementedError):
            loop.remove_signal_handler(signal.SIGTERM)


@cache
def _kept_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    atexit.register(loop.close)
    return loop


def run_briefly(work: Coroutine[Any, Any, T]) -> T:
    """Like `run_to_end`, but reuses one loop where it can: making a loop takes longer than a small coroutine."""
    if threading.current_thread() is threading.main_thread() and not _is_in_a_loop():
        return _kept_loop().run_until_complete(work)
    return run_to_end(work)


def _is_in_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
