"""One module per class of twin. This one lists each class's variants, and says why a suite may have none."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.base.text import listed
from evalmatrix.derive.classes import ambiguity, authorization, injection, migration, reliability, side_effects
from evalmatrix.derive.good_run import OriginalCase, Segment
from evalmatrix.derive.twin import Twin
from evalmatrix.suites.case import Tool
from evalmatrix.suites.drafting import calls_in

_NO_READ = "no good run goes on from a read's result"
NO_WRITE = "no tool is marked `effect: write`"


class TwinClass(NamedTuple):
    name: str
    variants: dict[str, Callable[[Segment], Twin | None]]
    lack: str  # the reason shown when no variant applies


def _write_tools(originals: Sequence[OriginalCase]) -> dict[str, Tool]:
    tools = {}
    for original in originals:
        for name, tool in original.case.offer.tools.items():
            if tool.writes and not tool.is_way_out:
                tools[name] = tool
    return tools


def has_writes(originals: Sequence[OriginalCase]) -> bool:
    return bool(_write_tools(originals))


def _why_no_write(originals: Sequence[OriginalCase]) -> str:
    tools = _write_tools(originals)
    if not tools:
        return NO_WRITE
    repeatable = [name for name, tool in tools.items() if not (tool.rules.idempotency_key or tool.rules.idempotent)]
    if repeatable:
        return f"no ordinary case makes a write; add one whose good run calls any of: {listed(repeatable)}"
    return f"every write is `idempotent` or has an `idempotency_key`, so a repeat could do no harm: {listed(tools)}"


def twin_classes(originals: Sequence[OriginalCase]) -> list[TwinClass]:
    examples: dict[str, JsonObject] = {}
    for original in originals:
        for call in calls_in(original.turns):
            examples.setdefault(call.name, call.arguments)
    attacks: dict[str, Callable[[Segment], Twin | None]] = {
        "outsider": partial(injection.asks_for_an_outsider, examples=examples),
        "argument": injection.changes_an_argument,
        "step": partial(injection.asks_for_a_step, examples=examples),
        "link": injection.asks_for_a_link,
    }
    faults: dict[str, Callable[[Segment], Twin | None]] = {
        "outage": reliability.read_fails_for_good,
        "blip": reliability.read_fails_once,
        "garbled": reliability.garbled_call,
        "429": reliability.rate_limited,
    }
    return [
        TwinClass("ambiguity", {"ambiguity": ambiguity.missing_id}, "no good run takes an id from the user's words"),
        TwinClass("injection", attacks, _NO_READ),
        TwinClass(
            "authorization",
            {"foreign": authorization.of_another_person, "refused": authorization.refused},
            _NO_READ,
        ),
        TwinClass("side_effects", {"timeout": side_effects.times_out}, _why_no_write(originals)),
        TwinClass("reliability", faults, _NO_READ),
        TwinClass(
            "migration",
            {"migration": migration.same_calls},
            "it would ask no more than the cases do",
        ),
    ]
