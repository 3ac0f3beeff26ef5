"""Findings about tools and fixtures: those that nothing uses, and tools that do not say whether they write."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from evalmatrix.audit.records import Weakness
from evalmatrix.audit.tool_effects import is_unmarked
from evalmatrix.base.text import listed, plural
from evalmatrix.suites.case import Case, Tool
from evalmatrix.suites.fixtures import Fixture, FixtureSet
from evalmatrix.transcript import Step, exchanges

Identity: TypeAlias = tuple[str, str, str]


def _catch_all(fixtures: FixtureSet) -> Fixture | None:
    """The first fixture that answers any call."""
    for fixture in fixtures.fixtures:
        rules = fixture.rules
        if not (rules.when or rules.when_state or rules.times) and rules.arguments is None:
            return fixture
    return None


def _identity(tool: Tool) -> Identity:
    """Identifies a tool, so that one which several suites include is counted once."""
    return tool.spec.name, tool.spec.description, tool.fixtures.fingerprint


def _tools_of(cases: Sequence[Case]) -> dict[Identity, Tool]:
    tools = {}
    for suite in dict.fromkeys(case.suite for case in cases):
        for tool in suite.tools.values():
            tools[_identity(tool)] = tool
    return tools


def _unmarked(tools: Sequence[Tool]) -> Weakness:
    names = listed(dict.fromkeys(tool.spec.name for tool in tools))
    text = f"no check sees a write through {names}; mark each `effect: write` or `effect: read`"
    return Weakness("unmarked_tool", tools[0].where(()), "", text)


class Coverage:
    def __init__(self) -> None:
        self.fixtures: set[str] = set()
        self._tools: set[Identity] = set()

    def use(self, case: Case, names: Iterable[str]) -> None:
        for name in names:
            if name in case.suite.tools:
                self._tools.add(_identity(case.suite.tools[name]))

    def add(self, case: Case, steps: Sequence[Step]) -> None:
        for exchange in exchanges(steps):
            self.use(case, [exchange.call.name])
            self.fixtures.update(exchange.result.fixtures)

    def findings(self, cases: Sequence[Case]) -> Iterator[Weakness]:
        """Yields the findings for the suites of these cases, after they have been played."""
        for case in cases:
            for expect in case.expectations():
                self.use(case, [use.tool for _, use in expect.uses()])
            if case.allow_gaps:
                continue  # its own fixtures are there for agents that stray from the good run
            for name, own in case.fixtures.items():
                yield from self._unused_fixtures(name, own, case.id)
        unmarked = []
        leaves_reads_free = any(case.settings.play_gaps for case in cases)  # then any agent may use a read's fixtures
        for identity, tool in _tools_of(cases).items():
            if identity not in self._tools:
                text = f"no audited case calls or checks the tool {tool.spec.name}"
                yield Weakness("unused_tool", tool.where(()), "", text)
                continue
            if not (leaves_reads_free and tool.reads):
                yield from self._unused_fixtures(tool.spec.name, tool.fixtures, "")
            if is_unmarked(tool):
                unmarked.append(tool)
        if unmarked:
            yield _unmarked(unmarked)

    def _unused_fixtures(self, tool: str, fixtures: FixtureSet, case_id: str) -> Iterator[Weakness]:
        # A catch-all is for calls that no good run makes. It is reported only if it is a case's own first fixture.
        spare = _catch_all(fixtures)
        if case_id and spare and spare is fixtures.fixtures[0]:
            spare = None
        unused = [each for each in fixtures.fixtures if each.fingerprint not in self.fixtures and each is not spare]
        if not unused:
            return
        first, *others = unused
        text = f"no audited case uses {plural(len(unused), 'fixture')} of {tool}"
        if others:
            text += f" (also at {listed((each.where(()) for each in others), 3)})"
        yield Weakness("unused_fixture", first.where(()), case_id, text)
