"""The tools and fixtures that nothing uses."""

from collections.abc import Iterable, Iterator, Sequence

from evalmatrix.audit.findings import Weakness
from evalmatrix.base.text import listed, plural
from evalmatrix.suites.case import Case, Tool
from evalmatrix.suites.fixtures import Fixture, FixtureSet
from evalmatrix.transcript import Step, exchanges


def _answers_anything(fixture: Fixture) -> bool:
    rules = fixture.rules
    return not (rules.when or rules.when_state or rules.times) and rules.arguments is None


def _identity(tool: Tool) -> tuple[str, str, str]:
    """The same for a tool that several suites include."""
    return tool.spec.name, tool.spec.description, tool.fixtures.fingerprint


class Coverage:
    def __init__(self) -> None:
        self.fixtures: set[str] = set()
        self._tools: set[tuple[str, str, str]] = set()

    def use(self, case: Case, names: Iterable[str]) -> None:
        self._tools.update(_identity(case.suite.tools[name]) for name in names if name in case.suite.tools)

    def add(self, case: Case, steps: Sequence[Step]) -> None:
        made = list(exchanges(steps))
        self.use(case, (each.call.name for each in made))
        self.fixtures.update(fixture for each in made for fixture in each.result.fixtures)

    def unused(self, cases: Sequence[Case]) -> Iterator[Weakness]:
        """Among the suites of these cases, which have been played."""
        for case in cases:
            self.use(case, (use.tool for expect in case.expectations() for _, use in expect.uses()))
            for name, own in case.fixtures.items():
                yield from self._unused_fixtures(name, own, case.id)
        suites = dict.fromkeys(case.suite for case in cases)
        for identity, tool in {_identity(tool): tool for suite in suites for tool in suite.tools.values()}.items():
            if identity in self._tools:
                yield from self._unused_fixtures(tool.spec.name, tool.fixtures, "")
            else:
                text = f"no audited case calls or checks the tool {tool.spec.name}"
                yield Weakness("unused_tool", tool.where(()), "", text)

    def _unused_fixtures(self, tool: str, fixtures: FixtureSet, case_id: str) -> Iterator[Weakness]:
        # A catch-all is there for calls that no good run makes, unless it is all that a case has to say of the tool.
        spare = next(filter(_answers_anything, fixtures.fixtures), None)
        if case_id and spare and spare is fixtures.fixtures[0]:
            spare = None
        unused = [each for each in fixtures.fixtures if each.fingerprint not in self.fixtures and each is not spare]
        if unused:
            others = f" (also at {listed((each.where(()) for each in unused[1:]), 3)})" if unused[1:] else ""
            text = f"no audited case uses {plural(len(unused), 'fixture')} of {tool}{others}"
            yield Weakness("unused_fixture", unused[0].where(()), case_id, text)
