"""Turning one suite's files into `Case`s."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from evalmatrix.base.jsonvalue import fingerprint
from evalmatrix.base.usercode import UserFunction
from evalmatrix.suites.case import Case, Offer, Suite, Tool
from evalmatrix.suites.fixtures import FixtureSet
from evalmatrix.suites.load.agents import Agents
from evalmatrix.suites.load.files import Files, SourceFile
from evalmatrix.suites.load.inheritance import Written, overridden, with_twin
from evalmatrix.suites.load.soundness import Soundness
from evalmatrix.suites.load.tools import ToolLayer, build_fixtures, build_tool, offer
from evalmatrix.suites.schema.cases import CaseFile, Move, Turn
from evalmatrix.suites.schema.expectations import Expect
from evalmatrix.suites.schema.settings import Settings
from evalmatrix.yamlfiles.validation import Where, within

M = TypeVar("M", bound=Move)
_NOTHING = Expect.model_construct()


def _joined(move: M) -> M:
    return move.model_copy(update={"call": move.call + move.calls, "calls": []}) if move.calls else move


class SuiteBuilder:
    def __init__(self, files: Files, chain: Sequence[SourceFile], name: str) -> None:
        self._files = files
        self._folder = chain[-1].path.parent
        self._settings = Settings.model_construct()
        self._agents = Agents(files, chain)
        layers: dict[str, list[ToolLayer]] = {}
        for tool, layer in self._agents.recorded_tools():
            layers.setdefault(tool, []).append(layer)
        for file in chain:
            self._settings = overridden(self._settings, file.settings)
            for tool, layer in file.tools:
                layers.setdefault(tool, []).append(layer)
        self._tools: dict[str, Tool] = {}
        for tool, its_layers in layers.items():
            with files.collecting(its_layers[-1].where):
                self._tools[tool] = build_tool(tool, its_layers, for_agent=self._agents.define_tools)
        floors = (file.content.min_pass_rate for file in reversed(chain) if file.content.min_pass_rate is not None)
        self.suite = Suite(name, self._tools, next(floors, None))
        self._offers: dict[tuple[str, ...] | None, Offer] = {
            None: replace(offer(self._tools.values()), tools=self._tools)
        }
        self._prompts: dict[str, str] = {}
        self._soundness = Soundness(files, chain, self._tools)

    def _function(self, name: str, where: Where, key: str) -> UserFunction | None:
        with self._files.collecting(where, key):
            found = self._files.function(name, self._folder, under_test=False)
            try:
                inspect.signature(found.function).bind(None)
            except TypeError:
                raise ValueError(f"{name} must take exactly one argument") from None
            if inspect.iscoroutinefunction(found.function):
                raise ValueError(f"{name} must not be async")
            return found
        return None

    def _offer(self, case: CaseFile, where: Where) -> Offer:
        key = None if case.tools is None else tuple(case.tools)
        tools = [self._soundness.tool(name, where, "tools", index) for index, name in enumerate(key or ())]
        if key not in self._offers:
            self._offers[key] = offer(filter(None, tools))
        return self._offers[key]

    def _fixtures(self, case: CaseFile, where: Where) -> dict[str, FixtureSet]:
        sets = {}
        for name, files in case.fixtures.items():
            if tool := self._soundness.tool(name, where, "fixtures", name):
                schema, place = tool.spec.parameters, within(where, "fixtures", name)
                sets[name] = FixtureSet(
                    build_fixtures(files, [case.id, name], schema, place, self._files.problems), schema
                )
        return sets

    def case(self, written: Written, twins: Mapping[str, CaseFile]) -> Case:
        own, where = written
        settings = overridden(self._settings, self._files.settings(own, self._folder, where))
        self._soundness.check_case(own, settings, where)
        case = own
        with self._files.collecting(where, "same_as"):
            case = with_twin(own, twins)
        turns = case.turns or [Turn.model_construct(user=case.user or "", approve=[], expect=_NOTHING)]
        if case.approve:
            turns = [turns[0].model_copy(update={"approve": case.approve + turns[0].approve}), *turns[1:]]
        expects = [*(turn.expect for turn in turns), case.expect]
        if not (case.same_as or case.bad_run) and not any(expect.checks() for expect in expects):
            self._files.problems.append(f'{where(())}: the case "{case.id}" checks nothing; give `expect` a check')
        names = (name for expect in expects for name in expect.check)
        checks = {name: found for name in names if (found := self._function(name, within(where, "expect"), "check"))}
        agent = self._agents.of(own, where)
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
        if settings.fenced_json:
            rules.append("fenced_json")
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
            functions=checks,
            agent=agent,
            min_pass_rate=case.min_pass_rate,
            tolerate_violations=case.tolerate_violations,
            quarantine=case.quarantine,
            tags=tuple(case.tags),
            prompt_fingerprint=fingerprint(prompt, agent.source) if agent and agent.source else prompt,
            input_fingerprint=given,
            fingerprint=fingerprint(given, judged, rules, [check.fingerprint for check in checks.values()]),
        )
