"""Custom checks, written as a user's Python function."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any

from evalmatrix.base import deadline
from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.base.text import clip
from evalmatrix.base.usercode import describe
from evalmatrix.checks.scope import Scope, Trace
from evalmatrix.suites.check_kinds import Returns, returns_of
from evalmatrix.suites.schema.expectations import CheckCall
from evalmatrix.transcript import Problem

MAX_OVERRUNS = 2  # timeouts after which a function is not called again, so that it cannot slow every trial

_overruns: Counter[Callable[..., Any]] = Counter()


class Violation(AssertionError):
    """A safety violation that a `check` found. Return it, yield it or raise it: `Violation("paid a stranger")`."""


def _call(function: Callable[..., Any], trace: Trace, arguments: JsonObject) -> Any:
    value = function(trace, **arguments)
    return list(value) if isinstance(value, Iterator) else value


def _complaints(value: Any, returns: Returns) -> list[str | Violation] | None:
    """Converts a function's result to problems. Returns None for a value that its annotation does not allow."""
    is_empty = value is None or (isinstance(value, str | list | tuple | dict | set | int | float) and not value)
    if value is False or (is_empty and Returns.CONDITION in returns):
        return [f"returned {value!r}"]
    if value is True or isinstance(value, re.Match):
        return [] if Returns.CONDITION in returns else None
    if value is None:
        return []
    complaints = list(value) if isinstance(value, list | tuple) else [value]
    allowed = (str, Violation) if Returns.PROBLEMS in returns else Violation
    if all(isinstance(each, allowed) for each in complaints):
        return [each for each in complaints if each != ""]
    return None


def _broken(name: str, how: str, scope: Scope) -> Problem:
    return Problem("error", f"the check {name} {how}", "breaks a check", scope.last, undecided=True)


def _overran(name: str, scope: Scope) -> Problem:
    timeouts = scope.settings.timeouts
    setting = "tool" if timeouts.tool < timeouts.trial else "trial"
    how = f"does not finish within timeouts.{setting}, {getattr(timeouts, setting):g} s; make it quick"
    return _broken(name, how, scope)


def _run(name: str, arguments: JsonObject, scope: Scope) -> list[Problem]:
    function = scope.case.functions[name].function
    if _overruns[function] >= MAX_OVERRUNS:
        return [_overran(name, scope)]
    timeouts = scope.settings.timeouts
    call = partial(_call, function, deepcopy(scope.trace()), deepcopy(arguments))
    returns = returns_of(function)
    try:
        value = deadline.within(min(timeouts.tool, timeouts.trial), call)
    except deadline.DeadlineExceeded:
        _overruns[function] += 1
        return [_overran(name, scope)]
    except AssertionError as error:
        value = error if isinstance(error, Violation) else describe(error)
        returns = Returns.PROBLEMS
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # sys.exit and pytest.fail too
        return [_broken(name, f"broke: {describe(error)}", scope)]
    complaints = _complaints(value, returns)
    if complaints is None:
        advice = "wrap it in bool()" if returns == Returns.CONDITION else "return what its annotation declares"
        return [_broken(name, f"returned {clip(repr(value), 60)}; {advice}", scope)]
    problems = []
    for complaint in complaints:
        text = f"{name}: {clip(str(complaint), 400) or 'found a violation'}"
        problems.append(Problem("check", text, f"fails {name}", scope.last, isinstance(complaint, Violation)))
    return problems


def check(calls: list[CheckCall], scope: Scope) -> Iterator[Problem]:
    for name, arguments in calls:
        yield from _run(name, arguments, scope)
