"""What a custom check's return annotation declares: a condition, a list of problems, or either.

The value alone cannot tell. None means "nothing wrong" from `-> str | None`, and "no" from `t.output and ...`.
"""

import dis
import inspect
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from enum import Flag, auto
from functools import lru_cache, partial
from itertools import pairwise
from types import NoneType, SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

_COLLECTIONS = (list, tuple, Sequence, Iterable, Iterator, Generator)
_ADVICE = (
    "annotate it `-> bool` if it says whether the trace is good, "
    "or `-> str | None` or `-> list[str]` if it returns the problems that it found"
)


class Returns(Flag):
    CONDITION = auto()  # only True or a match passes
    PROBLEMS = auto()


def _plain_function(check: Callable[..., Any]) -> Any:
    """Unwraps a partial, a decorator or a callable object to the function inside."""
    check = inspect.unwrap(check)
    if isinstance(check, partial):
        return _plain_function(check.func)
    return check if inspect.isroutine(check) else inspect.unwrap(type(check).__call__)


def _only_returns_none(function: Any) -> bool:
    """Whether the function has no `return` with a value, as one that only asserts or yields."""
    if not hasattr(function, "__code__"):
        return False
    for before, step in pairwise(dis.get_instructions(function.__code__)):
        if step.opname == "RETURN_CONST" and step.argval is not None:
            return False
        follows_none = before.opname == "LOAD_CONST" and before.argval is None and not step.is_jump_target
        if step.opname == "RETURN_VALUE" and not follows_none:
            return False
    return True


def _members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _is_problem(annotation: Any) -> bool:
    """Whether an annotation allows only text and assertion errors, such as `Violation`."""
    return all(isinstance(each, type) and issubclass(each, str | AssertionError) for each in _members(annotation))


def _declared(annotation: Any) -> Returns:
    """Raises `TypeError` for a type that is neither a condition nor problems."""
    kind = Returns(0)
    for member in _members(annotation):
        origin, arguments = get_origin(member), get_args(member)
        if member is bool or re.Match in (member, origin):
            kind |= Returns.CONDITION
        elif _is_problem(arguments[0] if origin in _COLLECTIONS and arguments else member):
            kind |= Returns.PROBLEMS
        elif member is not NoneType:
            raise TypeError(f"{inspect.formatannotation(member)} is neither a verdict nor problems")
    return kind


@lru_cache(maxsize=256)
def returns_of(check: Callable[..., Any]) -> Returns:
    """Returns what a check declares that it returns; no flag if it returns nothing.

    Raises `ValueError`, with a message that follows the check's name.
    """
    function = _plain_function(check)
    annotation = inspect.signature(check).return_annotation
    if annotation in (inspect.Signature.empty, None, "None"):
        if not _only_returns_none(function):
            raise ValueError(f"returns a value; {_ADVICE}")
        return Returns.PROBLEMS if inspect.isgeneratorfunction(function) else Returns(0)
    only_return = SimpleNamespace(__annotations__={"return": annotation})  # a parameter's type may not be imported
    try:
        return _declared(get_type_hints(only_return, getattr(function, "__globals__", {}))["return"])
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise ValueError(f"has a return annotation that cannot be used ({error}); {_ADVICE}") from None
