"""Tells whether the team's modules have changed their state, in the agent's own interpreter (3.9 or newer).

Trials that run in one process would overwrite each other's. An entry of a dict under a trial's session is that
trial's alone, so it does not count. Of a library's object, only the public attributes are looked at.
"""

from __future__ import annotations

import gc
import operator
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

_MOST_VALUES = 10_000  # more would take too long to compare at every turn


def _attributes(holder: Any, hidden_prefix: str) -> Iterable[Any]:
    for name, value in list(getattr(holder, "__dict__", {}).items()):
        is_computed_once = isinstance(getattr(type(holder), name, None), cached_property)
        if not (name.startswith(hidden_prefix) or is_computed_once or isinstance(value, ModuleType)):
            yield value


def _surroundings() -> object:
    return dict(os.environ), Path.cwd(), sys.stdout


class StateChanged(Exception):
    """The agent has changed state that its trials share."""


class ModuleState:
    """The values that the team's modules hold at the time that this is created."""

    def __init__(self, is_own: Callable[[str], bool]) -> None:
        """`is_own` says whether a file is the team's."""
        self.sessions: set[str] = set()
        self._modules = {}
        for name, module in list(sys.modules.items()):
            path = getattr(module, "__dict__", {}).get("__file__")
            if path and is_own(path):
                self._modules[name] = module
        self._values = self._read()
        self._surroundings = _surroundings()

    @property
    def is_too_large(self) -> bool:
        return len(self._values) > _MOST_VALUES

    def require_unchanged(self) -> None:
        values = self._read()
        is_same = len(values) == len(self._values) and all(map(operator.is_, values, self._values))
        if not is_same or self._surroundings != _surroundings():
            raise StateChanged

    def _read(self) -> list[Any]:
        values: list[Any] = []
        seen = set()
        pending = [(value, True) for module in self._modules.values() for value in _attributes(module, "__")]
        while pending and len(values) <= _MOST_VALUES:
            value, is_held_by_team = pending.pop()
            values.append(value)
            if id(value) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, (dict, list, tuple, set, deque)):
                pending += [(item, is_held_by_team) for item in self._items(value)]
            elif self._is_teams(value):
                pending += [(item, True) for item in (*_attributes(value, "__"), *_enclosed(value))]
            elif is_held_by_team and not isinstance(value, (type, FunctionType)):
                pending += [(item, False) for item in _attributes(value, "_")]
        return values

    def _items(self, container: Any) -> list[Any]:
        if isinstance(container, dict):
            return [item for key, item in list(container.items()) if key not in self.sessions]
        return list(container)

    def _is_teams(self, value: Any) -> bool:
        """Whether this is one of the team's functions or classes, or an instance of such a class."""
        definition = value if isinstance(value, (type, FunctionType)) else type(value)
        return definition.__module__ in self._modules


def _enclosed(value: Any) -> list[Any]:
    """A function's default arguments, and the variables of its closure."""
    if not isinstance(value, FunctionType):
        return []
    return [value.__defaults__, value.__kwdefaults__, *gc.get_referents(*value.__closure__ or ())]
