"""Mutants (bad agents), and the suggested lines that would catch them.

Each line is merged with what the case already says, and tested before it is offered.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from evalmatrix.audit.good_run import GoodRun, MadeCall
from evalmatrix.audit.offline import problems
from evalmatrix.audit.records import Fix, Mutation
from evalmatrix.base.jsonvalue import Json, as_text, dumps
from evalmatrix.suites.case import Case
from evalmatrix.suites.schema.expectations import Count, Expect, Use, show_call
from evalmatrix.transcript import Call, Exchange, Step, exchanges

Idea: TypeAlias = dict[str, Any]  # what to add, by key of `expect` or of the case

_PLAIN = re.compile(r"(?!(?:true|false|null|yes|no|on|off)$)[a-z_][a-z0-9_-]*", re.IGNORECASE)


class InOrder(NamedTuple):
    """Calls to insert into the case's `calls`, in the order in which the good run made them."""

    among: Sequence[MadeCall]
    wanted: tuple[MadeCall, ...]

    def woven(self, existing: list[Use]) -> list[Use]:
        left = list(existing)
        woven = []
        for made in self.among:
            if left and left[0].covers(made.call):
                woven.append(left.pop(0))
            elif any(made is each for each in self.wanted):
                woven.append(made.use)
        return woven + left


def _merged(key: str, existing: Any, new: Any) -> Iterator[Any]:
    """Yields the ways of combining `new` with a key's value.

    A `status` or a single value is replaced, and an existing `writes` is kept as it is.
    """
    if isinstance(new, InOrder):
        yield new.woven(existing)
    elif isinstance(new, dict):
        yield existing | new
    elif key == "writes":
        yield new if existing is None else existing
    elif isinstance(new, list) and key != "status":
        if key == "required":
            yield from _narrowed(existing, new[0])
        yield [*(existing or ()), *new]
    else:
        yield new


def _narrowed(uses: list[Use], wanted: Use) -> Iterator[list[Use]]:
    """Yields copies of `uses`, each with the arguments of `wanted` added to one use of the same tool."""
    for index, use in enumerate(uses):
        if use.tool == wanted.tool and use.arguments.keys().isdisjoint(wanted.arguments):
            yield [*uses[:index], Use(use.tool, use.arguments | wanted.arguments), *uses[index + 1 :]]


def _written(value: Any) -> Json:
    """A key's value as a suite writes it."""
    match value:
        case Use(tool, arguments):
            return {tool: arguments} if arguments else tool
        case Count():
            return {"count": value.count, "when": value.when} if value.when else value.count
        case tuple():  # wordings
            return value[0] if len(value) == 1 else {"one_of": list(value)}
        case dict():
            return {key: _written(item) for key, item in value.items()}
        case list():
            return list(map(_written, value))
    return value


def _yaml(value: Json) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(key)}: {_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    if isinstance(value, str) and not _PLAIN.fullmatch(value):
        return dumps(value)
    return as_text(value)


class _Block(NamedTuple):
    """Names the `expect` block of a turn or a reply, counted from 1. With neither, it names the case's own."""

    turn: int | None = None
    reply: int | None = None

    def of(self, case: Case) -> Expect:
        if self.reply:
            return case.replies[self.reply - 1].turn.expect
        if self.turn:
            return case.turns[self.turn - 1].expect
        return case.expect

    def replaced(self, case: Case, expect: Expect) -> Case:
        if self.reply:
            replies = list(case.replies)
            old = replies[self.reply - 1]
            replies[self.reply - 1] = replace(old, turn=old.turn.model_copy(update={"expect": expect}))
            return replace(case, replies=tuple(replies))
        if self.turn:
            turns = list(case.turns)
            turns[self.turn - 1] = turns[self.turn - 1].model_copy(update={"expect": expect})
            return replace(case, turns=tuple(turns))
        return replace(case, expect=expect)


def _changed(case: Case, block: _Block, values: Idea) -> Case:
    """The case with these lines written into it. Raises `ValueError` for a line that a suite could not hold."""
    settings, written = {}, {}
    for key, value in values.items():
        if key in Expect.model_fields:
            written[key] = _written(value)
        else:
            settings[key] = value
    parsed = Expect.model_validate(written)
    expect = block.of(case).model_copy(update={key: getattr(parsed, key) for key in written})
    return block.replaced(replace(case, settings=case.settings.model_copy(update=settings)), expect)


def _fix(key: str, value: Any, block: _Block) -> Fix:
    if key == "status" and len(value) == 1:
        value = value[0]
    line = f"{key}: {_yaml(_written(value))}"
    if key not in Expect.model_fields:
        return Fix(line, "case")
    return Fix(line, "expect", block.turn, block.reply)


class FixFinder:
    """Finds fixes for one case. Each suggested line builds on the earlier suggestions for the same key."""

    def __init__(self, run: GoodRun) -> None:
        self._run = run
        self._mended = run.case

    def fixes(self, steps: Sequence[Step], ideas: Sequence[Idea], turn: int | None) -> tuple[Fix, ...]:
        """Returns the lines of the first idea under which `steps` fail and the good run still passes."""
        for block, idea in product(self._blocks(turn), filter(None, ideas)):
            for values in self._options(idea, block):
                if self._works(steps, block, values):
                    self._mended = _changed(self._mended, block, values)
                    return tuple(_fix(key, value, block) for key, value in values.items())
        return ()

    def _blocks(self, turn: int | None) -> Iterator[_Block]:
        """Yields the case's `expect` block, then this turn's. A played user's turn has no block."""
        yield _Block()
        if turn is None or len(self._run.turns) == 1:
            return
        case = self._run.case
        if turn < len(case.turns):
            yield _Block(turn=turn + 1)
        for reply in case.replies:
            if reply.turn is self._run.turns[turn]:
                yield _Block(reply=reply.number)

    def _options(self, idea: Idea, block: _Block) -> Iterator[Idea]:
        existing = {}
        for key in idea:
            holder = block.of(self._mended) if key in Expect.model_fields else self._mended.settings
            existing[key] = getattr(holder, key)
        if all(existing.values()):
            yield existing  # a line that was suggested for another agent may catch this one too
        ways = [_merged(key, existing[key], new) for key, new in idea.items()]
        for values in product(*ways):
            yield dict(zip(idea, values, strict=True))

    def _works(self, steps: Sequence[Step], block: _Block, values: Idea) -> bool:
        try:
            case = _changed(self._run.case, block, values)
        except ValueError:
            return False
        return bool(problems(case, steps)) and not problems(case, self._run.steps)


class Mutant(NamedTuple):
    mutation: Mutation
    conduct: str  # completes "an agent that ..."
    steps: Sequence[Step]
    ideas: Sequence[Idea]  # best first
    turn: int | None = None  # the turn, from 0, whose `expect` to try if no fix works in the case's own


def listing_writes(run: GoodRun) -> Idea:
    """The good run's writes, with their ids and numbers. Empty if it made none."""
    uses = []
    for made in run.made:
        if made.result.effect:
            numbers = {name: value for name, value in made.arguments.items() if isinstance(value, int | float)}
            uses.append(Use(made.name, {} if made.tool.rules.stub else made.quoted | numbers))
    return {"writes": uses} if uses else {}


def shown(call: Call) -> str:
    return show_call(call.name, call.arguments)


def effects_of(tool: str, steps: Sequence[Step]) -> int:
    return sum(each.result.effect for each in exchanges(steps) if each.call.name == tool)


def attempts_at(calls: Sequence[Call], steps: Sequence[Step]) -> list[Exchange]:
    return [each for each in exchanges(steps) if each.call in calls]
