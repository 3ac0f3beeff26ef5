"""Calls a function with a time limit."""

import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from types import FrameType
from typing import TypeVar

T = TypeVar("T")

_REPEAT_SECONDS = 0.1  # for a function that swallows the interruption and goes on


class DeadlineExceeded(BaseException):
    """The time limit passed. It is not an `Exception`, so the function's own `except Exception` cannot catch it."""


def within(seconds: float, function: Callable[[], T]) -> T:
    """Calls `function`, and raises `DeadlineExceeded` if it takes longer than `seconds`.

    Outside the main thread, and on Windows, the function cannot be interrupted and is left running in a thread.
    """
    if hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread():
        return _interrupted_after(seconds, function)
    return _abandoned_after(seconds, function)


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise DeadlineExceeded


def _interrupted_after(seconds: float, function: Callable[[], T]) -> T:
    """Calls `function` under an alarm signal, which unlike a thread can stop a busy loop or a runaway regex."""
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
