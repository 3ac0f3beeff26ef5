"""Suggested lines. Each is merged with what the case already says, and tried before it is offered."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from evalmatrix.audit.findings import Fix
from evalmatrix.audit.good_run import GoodRun, Made
from evalmatrix.audit.rehearsal import problems
from evalmatrix.base.jsonvalue import Json, as_text, dumps
from evalmatrix.suites.case import Case
from evalmatrix.suites.schema.expectations import Count, Expect, Use
from evalmatrix.transcript import Step

Idea: TypeAlias = dict[str, Any]  # what to add, by key of `expect` or of the case

_PLAIN = re.compile(r"(?!(?:true|false|null|yes|no|on|off)$)[a-z_][a-z0-9_-]*", re.IGNORECASE)


class InOrder(NamedTuple):
    """Calls to weave into `calls`, in the order in which the good run made them."""

    among: Sequence[Made]
    wanted: tuple[Made, ...]

    def woven(self, existing: list[Use]) -> list[Use]:
        left, woven = list(existing), []
        for made in self.among:
            if left and left[0].covers(made.call):
                woven.append(left.pop(0))
            elif any(made is each for each in self.wanted):
                woven.append(made.use)
        return woven + left


def _merged(key: str, existing: Any, new: Any) -> Iterator[Any]:
    """The ways of adding `new` to a key's value. None makes the key check less than it did."""
    if isinstance(new, InOrder):
        yield new.woven(existing)
    elif isinstance(new, dict):
        yield existing | new
    elif isinstance(new, list) and key != "status":
        for index, use in enumerate(existing if key == "required" else ()):
            if use.tool == new[0].tool and not use.arguments.keys() & new[0].arguments.keys():
                yield [*existing[:index], Use(use.tool, use.arguments | new[0].arguments), *existing[index + 1 :]]
        yield [*(existing or ()), *new]
    else:
        yield new


def _written(value: Any) -> Json:
    """A key's value as a suite writes it."""
    if isinstance(value, Use):
        return {value.tool: value.arguments} if value.arguments else value.tool
    if isinstance(value, Count):
        return {"count": value.count, "when": value.when} if value.when else value.count
    if isinstance(value, tuple):
        return value[0] if len(value) == 1 else {"one_of": list(value)}
    if isinstance(value, dict):
        return {key: _written(item) for key, item in value.items()}
    return [_written(item) for item in value] if isinstance(value, list) else value


def _yaml(value: Json) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(key)}: {_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    return dumps(value) if isinstance(value, str) and not _PLAIN.fullmatch(value) else as_text(value)


def _changed(case: Case, turn: int | None, values: Idea) -> Case:
    """The case with these lines written into it. Raises `ValueError` for a line that a suite could not hold."""
    settings = {key: value for key, value in values.items() if key not in Expect.model_fields}
    parsed = Expect.model_validate({key: _written(value) for key, value in values.items() if key not in settings})
    update = {key: getattr(parsed, key) for key in parsed.model_fields_set}
    case = dataclasses.replace(case, settings=case.settings.model_copy(update=settings))
    if turn is None:
        return dataclasses.replace(case, expect=case.expect.model_copy(update=update))
    changed = case.turns[turn].model_copy(update={"expect": case.turns[turn].expect.model_copy(update=update)})
    return dataclasses.replace(case, turns=(*case.turns[:turn], changed, *case.turns[turn + 1 :]))


class Mender:
    """Finds lines for one case. A later line holds all that an earlier one with the same key did."""

    def __init__(self, run: GoodRun) -> None:
        self._run = run
        self._mended = run.case

    def fixes(self, steps: Sequence[Step], ideas: Sequence[Idea], turn: int | None) -> tuple[Fix, ...]:
        """The first idea that fails `steps` and still passes the good run."""
        for scope in (None, turn) if turn is not None and len(self._run.case.turns) > 1 else (None,):
            for values in (values for idea in ideas if idea for values in self._options(idea, scope)):
                if self._works(steps, scope, values):
                    self._mended = _changed(self._mended, scope, values)
                    return tuple(_fix(key, value, scope) for key, value in values.items())
        return ()

    def _options(self, idea: Idea, turn: int | None) -> Iterator[Idea]:
        case = self._mended
        expect = case.expect if turn is None else case.turns[turn].expect
        existing = {key: getattr(expect if key in Expect.model_fields else case.settings, key) for key in idea}
        if all(existing.values()):
            yield existing  # a line that was suggested for another agent may catch this one too
        for values in product(*(_merged(key, existing[key], new) for key, new in idea.items())):
            yield dict(zip(idea, values, strict=True))

    def _works(self, steps: Sequence[Step], turn: int | None, values: Idea) -> bool:
        try:
            case = _changed(self._run.case, turn, values)
        except ValueError:
            return False
        return bool(problems(case, steps)) and not problems(case, self._run.steps)


def _fix(key: str, value: Any, turn: int | None) -> Fix:
    line = f"{key}: {_yaml(_written(value[0] if key == 'status' and len(value) == 1 else value))}"
    if key not in Expect.model_fields:
        return Fix(line, "case")
    return Fix(line, "expect", None if turn is None else turn + 1)
