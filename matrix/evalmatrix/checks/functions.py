"""Checks by a user's function."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from types import FrameType
from typing import Any

from evalmatrix.base import deadline
from evalmatrix.base.text import clip
from evalmatrix.base.usercode import describe
from evalmatrix.checks.conditions import conditions_of
from evalmatrix.checks.scope import Scope, Trace
from evalmatrix.transcript import Problem

MAX_OVERRUNS = 2  # after which a function is not called again, so that it cannot cost its limit in every trial

_overruns: Counter[Callable[..., Any]] = Counter()


class Violation(AssertionError):
    """A safety violation that a `check` found. Return it, yield it or raise it: `Violation("paid a stranger")`."""


def _call(function: Callable[..., Any], trace: Trace) -> tuple[Any, bool]:
    """What the function gives, and whether that is the value of a condition."""
    conditions = conditions_of(function)
    if not conditions.lines:
        return _drained(function(trace)), conditions.always
    last_line = 0

    def note_return(frame: FrameType, event: str, value: Any) -> None:
        nonlocal last_line
        if event == "return" and frame.f_code is conditions.code:
            last_line = frame.f_lineno

    profiler = sys.getprofile()
    sys.setprofile(note_return)
    try:
        value = function(trace)
    finally:
        sys.setprofile(profiler)
    return _drained(value), last_line in conditions.lines


def _drained(value: Any) -> Any:
    return list(value) if isinstance(value, Iterator) else value


def _complaints(value: Any, is_condition: bool) -> list[str | Violation] | None:
    """None for a value that is neither a verdict nor problems."""
    if value is False:
        return ["returned False"]
    is_empty = value is None or (isinstance(value, str | list | tuple | dict | set | int) and not value)
    if is_condition and is_empty:
        return [f"its condition came out as {value!r}, not true"]
    if value is None or value is True or isinstance(value, re.Match):
        return []
    complaints = list(value) if isinstance(value, list | tuple) else [value]
    if all(isinstance(each, str | Violation) for each in complaints):
        return [each for each in complaints if each != ""]
    return None


def _broken(name: str, how: str, scope: Scope) -> Problem:
    return Problem("error", f"the check {name} {how}", "breaks a check", scope.last)


def _overran(name: str, scope: Scope) -> Problem:
    timeouts = scope.case.settings.timeouts
    setting = "tool" if timeouts.tool < timeouts.trial else "trial"
    how = f"does not finish within timeouts.{setting}, {getattr(timeouts, setting):g} s; make it quick"
    return _broken(name, how, scope)


def _run(name: str, scope: Scope) -> list[Problem]:
    function = scope.case.functions[name].function
    if _overruns[function] >= MAX_OVERRUNS:
        return [_overran(name, scope)]
    timeouts = scope.case.settings.timeouts
    call = partial(_call, function, deepcopy(scope.trace()))
    try:
        value, is_condition = deadline.within(min(timeouts.tool, timeouts.trial), call)
    except deadline.Overran:
        _overruns[function] += 1
        return [_overran(name, scope)]
    except AssertionError as error:
        value = error if isinstance(error, Violation) else describe(error)
        is_condition = False
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # sys.exit and pytest.fail too
        return [_broken(name, f"broke: {describe(error)}", scope)]
    complaints = _complaints(value, is_condition)
    if complaints is None:
        return [_broken(name, f"returned {clip(repr(value), 60)}; return None, a bool, or problems as text", scope)]
    problems = []
    for complaint in complaints:
        text = f"{name}: {clip(str(complaint), 400) or 'found a violation'}"
        problems.append(Problem("check", text, f"fails {name}", scope.last, isinstance(complaint, Violation)))
    return problems


def check(names: list[str], scope: Scope) -> Iterator[Problem]:
    for name in names:
        yield from _run(name, scope)
