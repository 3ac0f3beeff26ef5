"""A trace as people read it: a call stands with its result, and a failed check at its step."""

from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, dumps, fingerprint
from evalmatrix.base.text import plural, printable
from evalmatrix.reports.figures import amount, duration, money
from evalmatrix.store.records import Trial
from evalmatrix.transcript import Assistant, Call, End, Problem, Record, Step, ToolResult, Usage, User


class Finding(Record, frozen=True):
    check: str
    text: str
    unsafe: bool = False


class Entry(Record, frozen=True):
    """One thing said or done. Its texts are printable, and may be cut short."""

    kind: Literal["user", "aside", "reply", "call", "end"]  # an aside is said on the way to a call
    step: int = 0  # as people are shown it, from 1; 0 where only the tool's name is known
    name: str = ""  # the tool, or the status at an end
    body: str = ""  # the words, or the arguments
    result_step: int = 0
    outcome: str = ""
    result: str = ""
    tags: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    spent: str = ""  # the time and tokens of a model call, on its first entry
    given: str = ""  # fingerprint of the whole body
    got: str = ""  # fingerprint of the outcome and the whole result
    injected: bool = False  # the case repeated this call, not the model


class Trace(Record, frozen=True):
    title: str
    verdict: str  # empty for an outline: a tool sequence and no more
    entries: tuple[Entry, ...]
    spent: str = ""


def _shown(value: Json, most: int | None) -> str:
    text = value if isinstance(value, str) else dumps(value)
    if most is not None and len(text) > most:
        return f"{printable(text[:most])}… ({plural(len(text) - most, 'more character')})"
    return printable(text if isinstance(value, str) else msgspec.json.format(text, indent=0))


def _spent(seconds: float, usage: Usage | None) -> str:
    return f"{duration(seconds)}, {amount(usage.total if usage else None)} tokens"


def _call(call: Call, reply: int, result: Step | None, position: int, most: int | None) -> Entry:
    entry = Entry(
        "call", reply, _shown(call.name, 200), _shown(call.arguments, most), given=fingerprint(call.arguments)
    )
    if not isinstance(result, ToolResult):
        return replace(entry, tags=("never answered",))
    tags = [result.reason.replace("_", " ")] if result.reason not in ("", "error") else []
    tags += ["took effect"] * result.effect
    tags += [f"injected: {result.injected.replace('_', ' ')}"] * bool(result.injected)
    return replace(
        entry,
        result_step=position,
        outcome=result.outcome,
        result=_shown(result.content, most),
        tags=tuple(map(printable, tags)),
        got=fingerprint(result.outcome, result.effect, result.content),
        injected=result.injected == "repeated_call",
    )


def _reply(reply: Assistant, number: int, steps: Sequence[Step], most: int | None) -> list[Entry]:
    entries = []
    said = "\n".join(filter(None, (reply.commentary, reply.text)))
    if said or not reply.calls or reply.stop != "end":
        tags = () if reply.stop == "end" else (reply.stop,)
        kind: Literal["aside", "reply"] = "aside" if reply.calls else "reply"
        entries.append(Entry(kind, number, body=_shown(said, most), tags=tags, given=fingerprint(said), got=reply.stop))
    for index, call in enumerate(reply.calls, number):
        entries.append(_call(call, number, steps[index] if index < len(steps) else None, index + 1, most))
    retried = f", retried {plural(reply.retries, 'time')}" if reply.retries else ""
    return [replace(entries[0], spent=_spent(reply.seconds, reply.usage) + retried), *entries[1:]]


def _entries(steps: Sequence[Step], most: int | None) -> Iterator[Entry]:
    for number, step in enumerate(steps, 1):
        if isinstance(step, User):
            approved = tuple(f"approved: {_shown(each, most)}" for each in step.approved)
            yield Entry("user", number, body=_shown(step.text, most), tags=approved, given=fingerprint(step.text))
        elif isinstance(step, Assistant):
            yield from _reply(step, number, steps, most)
        elif isinstance(step, End):
            state = f"with state {_shown(step.state, most)}" if step.state else ""
            yield Entry("end", number, _shown(step.status, 200), state, got=fingerprint(step.status, step.state))


def _place(problem: Problem, entries: Sequence[Entry]) -> int:
    """The entry at the problem's step; of a reply's several calls, the one that the problem names."""
    number = None if problem.step is None else problem.step + 1
    here = [index for index, entry in enumerate(entries) if number in (entry.step, entry.result_step)]
    named = (index for index in here if entries[index].name and entries[index].name in problem.cause + problem.text)
    return next(named, here[0] if here else len(entries) - 1)


def trace_of(trial: Trial, title: str, most: int | None) -> Trace:
    """`most` is how many characters of each text are kept."""
    entries = list(_entries(trial.transcript, most)) or [Entry("end", name=printable(trial.status))]
    for problem in trial.problems:
        index = _place(problem, entries)
        finding = Finding(printable(problem.check), _shown(problem.text, most and max(most, 600)), problem.unsafe)
        entries[index] = replace(entries[index], findings=(*entries[index].findings, finding))
    cost = "cost unknown" if trial.cost is None else money(trial.cost)
    spent = f"{plural(trial.turns, 'model call')}, {_spent(trial.model_seconds, trial.usage)}, {cost}"
    return Trace(printable(title), "unsafe" if trial.unsafe else trial.verdict, tuple(entries), spent)


def outline_of(tools: Sequence[str], title: str) -> Trace:
    return Trace(printable(title), "", tuple(Entry("call", name=printable(tool)) for tool in tools))
