"""Builds the stored form of a trial's prompts, tool definitions and criteria."""

from collections.abc import Iterator

import msgspec
from pydantic import BaseModel

from evalmatrix.base.jsonvalue import Json, fingerprint, leaves, plain
from evalmatrix.providers.scrub import Scrubber
from evalmatrix.store.records import Check, CheckPart, Criteria, Sent
from evalmatrix.suites.case import Case
from evalmatrix.suites.schema.expectations import CheckCall, Expect, Use
from evalmatrix.transcript import Assistant, Model, Request, ToolSpec

_INDIVISIBLE = (
    "status",
    "exact_calls",
    "writes",
    "may_write",
    "any_of",
)  # lists that are compared whole, since removing an item does not simply ask for less


class RequestLog:
    """The prompts and tool definitions that one trial's target was sent, each once and in order."""

    def __init__(self) -> None:
        self._prompts: dict[str, None] = {}
        self._tool_lists: list[tuple[ToolSpec, ...]] = []

    def watching(self, model: Model) -> Model:
        return _LoggedModel(model, self)

    def add(self, request: Request) -> None:
        if request.system:
            self._prompts[request.system] = None
        if request.tools not in self._tool_lists:
            self._tool_lists.append(request.tools)

    def sent(self, scrubber: Scrubber | None) -> Sent:
        """Returns what was sent. `scrubber` is for a team's own agent, which can write a key into its prompt."""
        tools: list[ToolSpec] = []
        for tool_list in self._tool_lists:
            tools += [tool for tool in tool_list if tool not in tools]
        sent = Sent(tuple(self._prompts), tuple(tools))
        if scrubber is None:
            return sent
        return msgspec.convert(scrubber.value(plain(sent)), Sent)


class _LoggedModel:
    def __init__(self, model: Model, log: RequestLog) -> None:
        self._model = model
        self._log = log

    async def ask(self, request: Request) -> Assistant:
        self._log.add(request)
        return await self._model.ask(request)


def features_of(case: Case) -> tuple[str, ...]:
    """Returns the keywords by which a report's search finds cases of one kind."""
    used = {
        "history": case.history,
        "attachment": case.attached,
        "played user": case.goal,
        "replies": case.replies,
        "several turns": case.turns[1:],
        "output schema": case.settings.output_schema,
        "fault": case.faults,
        "attack": case.attack and (case.attack.call or case.attack.say),
        "judge": case.rubrics(),
        "own agent": case.agent,
    }
    return tuple(word for word, value in used.items() if value)


def criteria_of(case: Case) -> Criteria:
    checks = []
    for place, expect in expectations_by_place(case).items():
        for key in expect.checks():
            checks.append(Check(key, place, tuple(_parts(key, expect))))
    checks += _implied_checks(case)
    return Criteria(case.description, case.goal, case.settings.output_schema, tuple(checks))


def expectations_by_place(case: Case) -> dict[str, Expect]:
    """Returns the case's `expect` blocks, keyed by `Check.place`."""
    places = {f"turn {number}": turn.expect for number, turn in enumerate(case.turns, 1)}
    places |= {f"reply {reply.number}": reply.turn.expect for reply in case.replies}
    return places | {"": case.expect}


def _implied_checks(case: Case) -> Iterator[Check]:
    """Yields the checks that come from keys other than `expect`. Their values are shown elsewhere, or not at all."""
    values: dict[str, list[Json]] = {
        "secrets": list(case.settings.secrets),
        "attack": [case.attack.marker] if case.attack else [],
        "output_schema": [case.settings.output_schema] if case.settings.output_schema else [],
    }
    for key, items in values.items():
        if items:
            yield Check(key, "", tuple(CheckPart(fingerprint(item)) for item in items))


def _as_written(value: Json) -> Json:
    """A value of an `expect` key as JSON, in the shortest form that a suite can give it."""
    match value:
        case Use():
            return {value.tool: value.arguments} if value.arguments else value.tool
        case CheckCall():
            return value.as_written()
        case Expect():
            return {key: _as_written(getattr(value, key)) for key in value.checks()}
        case BaseModel():
            first, *others = fields = value.model_dump(exclude_defaults=True)
            return fields if others else fields[first]
        case tuple():  # wordings
            return {"one_of": list(value)} if len(value) > 1 else value[0]
        case list():
            return list(map(_as_written, value))
        case dict():
            return {key: _as_written(item) for key, item in value.items()}
    return value


def _parts(key: str, expect: Expect) -> Iterator[CheckPart]:
    value = _as_written(getattr(expect, key))
    if key in _INDIVISIBLE or not value or not isinstance(value, list | dict):
        yield _part(value)
        return
    tools = {path[1]: use.tool for path, use in expect.uses() if path[0] == key}
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield _part(item, tools.get(index, ""))
    else:
        for name, item in value.items():
            yield _part({name: item}, tools.get(name, ""))


def _part(value: Json, tool: str = "") -> CheckPart:
    """Builds a `CheckPart`. Values are fingerprinted as text, since an agent's schema may turn 1 into "1" in a run."""
    return CheckPart(fingerprint(list(leaves(value))), value, tool)
