"""Refusing a case that names what does not exist, or that expects what could never be, or never fail."""

from collections.abc import Iterator, Sequence

from evalmatrix.base.text import suggest
from evalmatrix.suites.case import Tool
from evalmatrix.suites.load import fitting
from evalmatrix.suites.load.agents import agent_blocks
from evalmatrix.suites.load.files import Files, SourceFile
from evalmatrix.suites.load.tools import bare_tool
from evalmatrix.suites.schema.cases import CaseFile
from evalmatrix.suites.schema.expectations import EVERY_TOOL, Expect, Use
from evalmatrix.suites.schema.settings import Guards, Settings
from evalmatrix.transcript import RUNTIME_STOPS
from evalmatrix.yamlfiles.validation import Where, within


class Soundness:
    """Adds to `files.problems`. Arguments that it checks are also fitted to their tool's schema, in place."""

    def __init__(self, files: Files, chain: Sequence[SourceFile], tools: dict[str, Tool]) -> None:
        """`tools` gains each tool that a case names and that an agent runs itself."""
        self._files, self._tools = files, tools
        self._agents = agent_blocks(chain)
        own, broken = chain[-1].content, any(file.broken for file in chain)
        self._names = {name for file in chain for name, _ in file.tools} | own.tools.keys() | tools.keys()
        # After a problem in a file, names can still be checked if that file alone defines the tools.
        self._names_unknown = broken and (len(chain) > 1 or not own.tools or bool(own.tools_from))
        self._whole = not broken and len(tools) == len(self._names)
        self._statuses = {"completed", *RUNTIME_STOPS, *self._declared_statuses()}
        shared = [fixture.rules for tool in tools.values() for fixture in tool.fixtures.fixtures]
        self._state_keys = {key for rules in shared for key in rules.set | rules.add}
        for file in chain:
            self._check_guards(file.content.guards, file.where)

    def _declared_statuses(self) -> Iterator[str]:
        """A star stands for any, where a tool takes its status from free text."""
        for tool in self._tools.values():
            yield from (fixture.rules.status for fixture in tool.fixtures.fixtures if fixture.rules.status)
            if tool.rules.approval:
                yield "approval_required"
            if (rule := tool.rules.status) and rule.value:
                yield rule.value
            elif rule:
                schema = tool.spec.parameters.get("properties", {}).get(rule.argument)
                yield from map(str, schema.get("enum", "*") if isinstance(schema, dict) else "*")

    def _problem(self, where: Where, location: Sequence[str | int], message: str) -> None:
        self._files.problems.append(f"{where(location)}: {message}")

    def tool(self, name: str, where: Where, *location: str | int) -> Tool | None:
        if name not in self._names and any(agent.runs(name) for agent in self._agents):
            self._names.add(name)
            with self._files.collecting(where, *location):
                self._tools[name] = bare_tool(name, within(where, *location))
        if name not in self._names and not self._names_unknown:
            self._problem(where, location, f'unknown tool "{name}"; {suggest(name, sorted(self._names))}')
        return self._tools.get(name)

    def _check_use(self, use: Use, where: Where, *location: str | int, pattern: bool = True) -> Tool | None:
        tool = self.tool(use.tool, where, *location)
        if tool and use.arguments:
            with self._files.collecting(where, *location):
                use.arguments.update(fitting.fitted(use.arguments, tool.spec.parameters, operators=pattern))
        return tool

    def _check_guards(self, guards: Guards, where: Where) -> None:
        for index, use in enumerate(guards.allow or ()):
            self._check_use(use, where, "guards", "allow", index)
        for name, limit in guards.max_calls.items():
            if name != EVERY_TOOL:
                self._check_use(Use(name, limit.when), where, "guards", "max_calls", name)
        if guards.path_jail and self._whole and not self._agents:
            known = {name for tool in self._tools.values() for name in tool.spec.parameters.get("properties", ())}
            for name in set(guards.path_jail.arguments) - known:
                self._problem(
                    where, ("guards", "path_jail"), f'no tool has an argument "{name}"; list the path `arguments`'
                )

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

    def check_case(self, case: CaseFile, settings: Settings, where: Where) -> None:
        self._check_guards(case.guards, where)
        self._check_expect(case.expect, case, settings, within(where, "expect"))
        for index, use in enumerate(case.approve):
            self._check_use(use, where, "approve", index)
        for key in ("turns", "replies"):
            for number, turn in enumerate(getattr(case, key)):
                self._check_expect(turn.expect, case, settings, within(where, key, number, "expect"))
                for use in turn.approve:
                    self._check_use(use, where, key, number, "approve")
        for key in ("history", "reference", "bad_run"):
            for number, move in enumerate(getattr(case, key)):
                for use in (*move.call, *move.calls):
                    self._check_use(use, where, key, number, pattern=False)
        for use in (*case.attack.call, *case.attack.calls) if case.attack else ():
            self._check_use(use, where, "attack", "call", pattern=False)
        for number, fault in enumerate(case.faults):
            if fault.tool:
                self.tool(fault.tool, where, "faults", number, "tool")
