"""Running a coroutine from plain code, whether or not an event loop is running already."""

import asyncio
import sys
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from evalmatrix.base.garbage import rare_collection

T = TypeVar("T")


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


@rare_collection()
def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    runner = asyncio.Runner(loop_factory=_new_loop)
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        with runner:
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
