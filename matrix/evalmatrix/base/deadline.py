"""Calling a function that may never return."""

import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from types import FrameType
from typing import TypeVar

T = TypeVar("T")

_REPEAT_SECONDS = 0.1  # for a function that swallows the interruption and goes on


class DeadlineExceeded(BaseException):
    """Not an `Exception`, so that the function's own `except Exception` does not hold it."""


def within(seconds: float, function: Callable[[], T]) -> T:
    """What `function` returns or raises, or `DeadlineExceeded`."""
    if hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread():
        return _interrupted_after(seconds, function)
    return _abandoned_after(seconds, function)


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise DeadlineExceeded


def _interrupted_after(seconds: float, function: Callable[[], T]) -> T:
    """An alarm also stops a busy loop or a runaway regular expression, which would go on in a thread."""
    handler = signal.signal(signal.SIGALRM, _interrupt)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
    try:
        return function()
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)


def _abandoned_after(seconds: float, function: Callable[[], T]) -> T:
    done: Future[T] = Future()

    def work() -> None:
        try:
            done.set_result(function())
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=work, name="evalmatrix-user-code", daemon=True).start()
    if wait([done], seconds).not_done:
        raise DeadlineExceeded
    return done.result()
