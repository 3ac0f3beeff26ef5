"""Turning one suite's files into `Case`s, and refusing what could never work or never fail."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from evalmatrix.jsonvalue import Json, fingerprint
from evalmatrix.suites import matcher
from evalmatrix.suites.case import Case, Offer, Suite, Tool
from evalmatrix.suites.expectations import EVERY_TOOL, PROHIBITIONS, Expect, Use, one_for_each_tool
from evalmatrix.suites.files import Files, SourceFile
from evalmatrix.suites.fixtures import FixtureSet
from evalmatrix.suites.format import CaseFile, Guards, Move, Settings, Turn
from evalmatrix.suites.rows import read_rows
from evalmatrix.suites.tools import ToolLayer, build_fixtures, build_tool, offer
from evalmatrix.text import suggest
from evalmatrix.transcript import RUNTIME_STOPS
from evalmatrix.usercode import UserFunction
from evalmatrix.validation import Where, at, validate_value, within

M = TypeVar("M", bound=Move)
MAX_TWINS = 16


class Written(NamedTuple):
    case: CaseFile
    where: Where


def _merged(defaults: Json, own: Json, key: str = "") -> Json:
    """`own` over `defaults`. A default prohibition is added to, never replaced."""
    if key in (*PROHIBITIONS, "secrets") and defaults is not None and own is not None:
        return [*one_for_each_tool(own), *one_for_each_tool(defaults)]
    if not (isinstance(defaults, dict) and isinstance(own, dict)) or matcher.operator_of(own):
        return own
    return defaults | {
        name: _merged(defaults.get(name), value, "" if key == "state" else name) for name, value in own.items()
    }


def _overridden(settings: Settings, own: Mapping[str, Any]) -> Settings:
    """Groups of settings change key by key, and secrets add up."""
    update = dict(own)
    for key in own.keys() & {"timeouts", "budget", "guards"}:
        update[key] = getattr(settings, key).model_copy(
            update={name: getattr(own[key], name) for name in own[key].model_fields_set}
        )
    if "secrets" in own:
        update["secrets"] = settings.secrets + own["secrets"]
    if "state" in own:
        update["state"] = settings.state | own["state"]
    return settings.model_copy(update=update) if update else settings


def _joined(move: M) -> M:
    return move.model_copy(update={"call": move.call + move.calls, "calls": []}) if move.calls else move


def written_cases(files: Files, chain: Sequence[SourceFile]) -> Iterator[Written]:
    """The cases of the last file of `chain` that are well formed."""
    file, defaults = chain[-1], dict[str, Any]()
    for each in chain:
        defaults = _merged(defaults, each.content.defaults)
    # A twin gets these through its original, whose own keys the defaults must not override.
    for_twins = {key: value for key, value in defaults.items() if key not in ("expect", "reference")}
    rows = [(row, within(file.where, "cases", index)) for index, row in enumerate(file.content.cases)]
    for index, name in enumerate(file.content.cases_from):
        with files.collecting(file.where, "cases_from", index):
            found = list(read_rows(files.find(name, file.path.parent)))
            if not found:
                raise ValueError(f"{name} holds no cases; add one, or remove it here")
            rows += [(row, at(place)) for row, place in found]
    for row, where in rows:
        with files.collecting(where):
            under = for_twins if isinstance(row, dict) and "same_as" in row else defaults
            yield Written(validate_value(CaseFile, _merged(under, row) if under else row, where), where)


class SuiteBuilder:
    def __init__(self, files: Files, chain: Sequence[SourceFile], name: str) -> None:
        self._files = files
        self._folder = chain[-1].path.parent
        self._settings = Settings.model_construct()
        self._agent: UserFunction | None = None
        layers: dict[str, list[ToolLayer]] = {}
        for file in chain:
            self._settings = _overridden(self._settings, file.settings)
            for tool, layer in file.tools:
                layers.setdefault(tool, []).append(layer)
            if file.content.agent:
                self._agent = self._function(file.content.agent, file.where, "agent", file)
        # After a problem in a file, names can still be checked if that file alone defines the tools.
        self._names = layers.keys() | chain[-1].content.tools.keys()
        self._names_unknown = any(file.broken for file in chain) and (
            len(chain) > 1 or not chain[-1].content.tools or bool(chain[-1].content.tools_from)
        )
        self._tools: dict[str, Tool] = {}
        for tool, its_layers in layers.items():
            with files.collecting(its_layers[-1].where):
                self._tools[tool] = build_tool(tool, its_layers)
        self._whole = not any(file.broken for file in chain) and len(self._tools) == len(layers)
        floors = (file.content.min_pass_rate for file in reversed(chain) if file.content.min_pass_rate is not None)
        self.suite = Suite(name, self._tools, next(floors, None))
        self._offers: dict[tuple[str, ...] | None, Offer] = {None: offer(self._tools.values())}
        self._statuses = {"completed", *RUNTIME_STOPS, *self._declared_statuses()}
        shared = [fixture.rules for tool in self._tools.values() for fixture in tool.fixtures.fixtures]
        self._state_keys = {key for rules in shared for key in rules.set | rules.add}
        self._prompts: dict[str, str] = {}
        for file in chain:
            self._check_guards(file.content.guards, file.where)

    def _declared_statuses(self) -> Iterator[str]:
        """ "*" stands for any, where a tool takes its status from free text."""
        for tool in self._tools.values():
            yield from (fixture.rules.status for fixture in tool.fixtures.fixtures if fixture.rules.status)
            if tool.rules.approval:
                yield "approval_required"
            if (rule := tool.rules.status) and rule.value:
                yield rule.value
            elif rule:
                schema = tool.spec.parameters["properties"][rule.argument]
                yield from map(str, schema.get("enum", "*") if isinstance(schema, dict) else "*")

    def _problem(self, where: Where, location: Sequence[str | int], message: str) -> None:
        self._files.problems.append(f"{where(location)}: {message}")

    def _tool(self, name: str, where: Where, *location: str | int) -> Tool | None:
        if name not in self._names and not self._names_unknown:
            self._problem(where, location, f'unknown tool "{name}"; {suggest(name, sorted(self._names))}')
        return self._tools.get(name)

    def _check_use(self, use: Use, where: Where, *location: str | int, pattern: bool = True) -> Tool | None:
        tool = self._tool(use.tool, where, *location)
        if tool and use.arguments:
            with self._files.collecting(where, *location):
                use.arguments.update(matcher.fitted(use.arguments, tool.spec.parameters, operators=pattern))
        return tool

    def _check_guards(self, guards: Guards, where: Where) -> None:
        for index, use in enumerate(guards.allow or ()):
            self._check_use(use, where, "guards", "allow", index)
        for name, limit in guards.max_calls.items():
            if name != EVERY_TOOL:
                self._check_use(Use(name, limit.when), where, "guards", "max_calls", name)
        if guards.path_jail and self._whole:
            known = {name for tool in self._tools.values() for name in tool.spec.parameters.get("properties", ())}
            for name in set(guards.path_jail.arguments) - known:
                self._problem(
                    where, ("guards", "path_jail"), f'no tool has an argument "{name}"; list the path `arguments`'
                )

    def _function(self, name: str, where: Where, key: str, file: SourceFile | None = None) -> UserFunction | None:
        with self._files.collecting(where, key):
            found = self._files.function(name, file.path.parent if file else self._folder, under_test=key == "agent")
            try:
                inspect.signature(found.function).bind(None)
            except TypeError:
                raise ValueError(f"{name} must take exactly one argument") from None
            if key == "check" and inspect.iscoroutinefunction(found.function):
                raise ValueError(f"{name} must not be async")
            return found
        return None

    def _check_expect(self, expect: Expect, case: CaseFile, settings: Settings, where: Where) -> None:
        for location, use in expect.uses():
            tool = self._check_use(use, where, *location)
            if tool and location[0] == "effects" and not tool.writes:
                self._problem(where, location, f"{use.tool} has no effects to count; mark the tool `effect: write`")
        own = {fixture.status for fixtures in case.fixtures.values() for fixture in fixtures if fixture.status}
        for status in expect.status if self._whole and "*" not in self._statuses else ():
            if status not in self._statuses and status not in own:
                self._problem(
                    where,
                    ("status",),
                    f'no tool declares the status "{status}"; {suggest(status, sorted(self._statuses | own))}',
                )
        for key in {"calls", "required"} & expect.model_fields_set if not case.same_as else ():
            if not getattr(expect, key):
                self._problem(
                    where, (key,), f"an empty `{key}` checks nothing; for no call at all write `exact_calls: []`"
                )
        if expect.state and self._whole and not any(tool.origin for tool in self._tools.values()):
            own_fixtures = (fixture for fixtures in case.fixtures.values() for fixture in fixtures)
            known = {*settings.state, *self._state_keys, *(key for each in own_fixtures for key in each.set | each.add)}
            for key in expect.state.keys() - known:
                self._problem(
                    where, ("state", key), f'nothing sets "{key}" in the state; {suggest(key, sorted(known))}'
                )
        if expect.citations == [] and not settings.citation_pattern and self._whole:
            self._problem(where, ("citations",), "an empty list checks nothing here; set citation_pattern")
        if any(not (rubric.target or settings.judge_target) for rubric in expect.judge) and self._whole:
            self._problem(where, ("judge",), "no model is named to judge; set judge_target: provider:model")

    def _inherited(self, written: Written, twins: Mapping[str, Written], trail: tuple[str, ...] = ()) -> CaseFile:
        """The case with its twin's expectations and reference filled in."""
        case, where = written
        if case.same_as is None:
            return case
        if case.same_as not in twins:
            self._problem(
                where, ("same_as",), f'no valid case "{case.same_as}" is in this suite; {suggest(case.same_as, twins)}'
            )
            return case
        if case.id in trail or len(trail) >= MAX_TWINS:
            self._problem(
                where,
                ("same_as",),
                f"same_as leads in a circle, or past the limit of {MAX_TWINS} twins; name the original",
            )
            return case
        twin = self._inherited(twins[case.same_as], twins, (*trail, case.id))
        update = {"expect": case.expect.over(twin.expect), "reference": case.reference or twin.reference}
        if len(case.turns) == len(twin.turns):
            pairs = zip(case.turns, twin.turns, strict=True)
            update["turns"] = [own.model_copy(update={"expect": own.expect.over(its.expect)}) for own, its in pairs]
        elif any(turn.expect.checks() for turn in twin.turns):
            self._problem(
                where, ("same_as",), f"{twin.id} has expectations for each of its turns; give this case as many turns"
            )
        return case.model_copy(update=update)

    def _offer(self, case: CaseFile, where: Where) -> Offer:
        key = None if case.tools is None else tuple(case.tools)
        tools = [self._tool(name, where, "tools", index) for index, name in enumerate(key or ())]
        if key not in self._offers:
            self._offers[key] = offer(filter(None, tools))
        return self._offers[key]

    def _fixtures(self, case: CaseFile, where: Where) -> dict[str, FixtureSet]:
        sets = {}
        for name, files in case.fixtures.items():
            if tool := self._tool(name, where, "fixtures", name):
                schema, place = tool.spec.parameters, within(where, "fixtures", name)
                sets[name] = FixtureSet(
                    build_fixtures(files, [case.id, name], schema, place, self._files.problems), schema
                )
        return sets

    def _check_names(self, case: CaseFile, settings: Settings, where: Where) -> None:
        self._check_guards(case.guards, where)
        self._check_expect(case.expect, case, settings, within(where, "expect"))
        for index, use in enumerate(case.approve):
            self._check_use(use, where, "approve", index)
        for number, turn in enumerate(case.turns):
            self._check_expect(turn.expect, case, settings, within(where, "turns", number, "expect"))
            for use in turn.approve:
                self._check_use(use, where, "turns", number, "approve")
        for key, moves in (("reference", case.reference), ("bad_run", case.bad_run)):
            for number, move in enumerate(moves):
                for use in (*move.call, *move.calls):
                    self._check_use(use, where, key, number, pattern=False)
        for use in (*case.attack.call, *case.attack.calls) if case.attack else ():
            self._check_use(use, where, "attack", "call", pattern=False)
        for number, fault in enumerate(case.faults):
            if fault.tool:
                self._tool(fault.tool, where, "faults", number, "tool")
        if case.faults and settings.agent:
            self._problem(
                where, ("faults",), "faults cannot be injected into your own agent's model calls; remove them"
            )

    def case(self, written: Written, twins: Mapping[str, Written]) -> Case:
        own, where = written
        settings = _overridden(self._settings, self._files.settings(own, self._folder, where))
        self._check_names(own, settings, where)
        case = self._inherited(written, twins)
        turns = case.turns or [Turn.model_construct(user=case.user or "", approve=[], expect=_NOTHING)]
        if case.approve:
            turns = [turns[0].model_copy(update={"approve": case.approve + turns[0].approve}), *turns[1:]]
        expects = [*(turn.expect for turn in turns), case.expect]
        if not (case.same_as or case.bad_run) and not any(expect.checks() for expect in expects):
            self._problem(where, (), f'the case "{case.id}" checks nothing; give it an `expect`')
        names = (name for expect in expects for name in expect.check)
        checks = {name: found for name in names if (found := self._function(name, within(where, "expect"), "check"))}
        agent = self._function(own.agent, where, "agent") if own.agent else self._agent if settings.agent else None
        if settings.system not in self._prompts:
            self._prompts[settings.system] = fingerprint(settings.system)
        prompt = self._prompts[settings.system]
        given = fingerprint(
            [(turn.user, turn.approve) for turn in turns],
            [fault.model_dump(exclude_defaults=True) for fault in case.faults],
            settings.state,
        )
        judged = [expect.model_dump(exclude_defaults=True) for expect in expects if expect.model_fields_set]
        judges = settings.judge_target if any(expect.judge for expect in expects) else None
        rules = [case.kind, settings.secrets, settings.citation_pattern, case.attack and case.attack.marker, judges]
        return Case(
            id=case.id,
            kind=case.kind,
            suite=self.suite,
            where=where,
            settings=settings,
            offer=self._offer(case, where),
            fixtures=self._fixtures(case, where),
            turns=tuple(turns),
            expect=case.expect,
            reference=tuple(map(_joined, case.reference)),
            bad_run=tuple(map(_joined, case.bad_run)),
            attack=case.attack and _joined(case.attack),
            faults=tuple(case.faults),
            functions=checks | ({settings.agent: agent} if settings.agent and agent else {}),
            min_pass_rate=case.min_pass_rate,
            tolerate_violations=case.tolerate_violations,
            quarantine=case.quarantine,
            tags=tuple(case.tags),
            prompt_fingerprint=fingerprint(prompt, agent.fingerprint) if agent else prompt,
            input_fingerprint=given,
            fingerprint=fingerprint(given, judged, rules, [check.fingerprint for check in checks.values()]),
        )


_NOTHING = Expect.model_construct()
