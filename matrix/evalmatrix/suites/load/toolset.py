"""A suite's tools, and each case's view of them: which are offered, its fixtures, and tools of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from evalmatrix.suites.case import Offer, Suite, Tool
from evalmatrix.suites.fixtures import FixtureSet
from evalmatrix.suites.load.agents import Agents
from evalmatrix.suites.load.files import Files, SourceFile
from evalmatrix.suites.load.tool_sources import own_tools
from evalmatrix.suites.load.tools import ToolLayer, build_fixtures, build_tool, effect_schema, offer
from evalmatrix.suites.load.validation import CaseValidator
from evalmatrix.suites.schema.cases import CaseFile, SuiteFile
from evalmatrix.yamlfiles.validation import Where, within


class Toolset:
    def __init__(
        self,
        files: Files,
        chain: Sequence[SourceFile],
        name: str,
        agents: Agents,
        built: Mapping[str, Tool] | None = None,
    ) -> None:
        """`built` holds tools of this chain that need not be built again."""
        self._files = files
        self._chain = chain
        self._agents = agents
        self._tools: dict[str, Tool] = {}
        for tool, layers in _layers_by_tool(chain, agents).items():
            if built and tool in built:
                self._tools[tool] = built[tool]
                continue
            is_agents_own = agents.exist and any(layer.rules.live or layer.rules.stub for layer in layers)
            with files.collecting(layers[-1].where):
                self._tools[tool] = build_tool(tool, layers, for_agent=agents.define_tools or is_agents_own)
        self.suite = Suite(name, self._tools, _min_pass_rate(chain))
        self.validator = CaseValidator(files, chain, self._tools)
        everything = replace(offer(self._tools.values()), tools=self._tools)  # it grows with an agent's own tools
        self._offers: dict[tuple[str, ...] | None, Offer] = {None: everything}

    def for_case(self, case: CaseFile, where: Where) -> "Toolset":
        """Returns the toolset with the case's own tools added, as if from one more included file."""
        if not isinstance(case.tools, dict):
            return self
        content = SuiteFile.model_construct(tools=case.tools)
        agent = {"agent": case.agent} if case.agent else {}
        last = SourceFile(self._chain[-1].path, where, content, agent, own_tools(content, where))
        untouched = {name: tool for name, tool in self._tools.items() if name not in case.tools}
        return Toolset(self._files, [*self._chain, last], self.suite.name, self._agents, untouched)

    def offer(self, case: CaseFile, where: Where) -> Offer:
        if not isinstance(case.tools, list):
            return self._offers[None]
        names = tuple(case.tools)
        tools = [self.validator.tool(name, where, "tools", index) for index, name in enumerate(names)]
        if names not in self._offers:
            self._offers[names] = offer(filter(None, tools))
        return self._offers[names]

    def fixtures(self, case: CaseFile, where: Where) -> dict[str, FixtureSet]:
        sets = {}
        for name, written in case.fixtures.items():
            tool = self.validator.tool(name, where, "fixtures", name)
            if tool is None:
                continue
            schema = effect_schema(tool.rules, tool.spec.parameters)
            place = within(where, "fixtures", name)
            fixtures = build_fixtures(written, [case.id, name], schema, place, self._files.problems)
            sets[name] = FixtureSet(fixtures, schema)
        return sets


def _layers_by_tool(chain: Sequence[SourceFile], agents: Agents) -> dict[str, list[ToolLayer]]:
    layers: dict[str, list[ToolLayer]] = {}
    for tool, layer in agents.recorded_tools():
        layers.setdefault(tool, []).append(layer)
    for file in chain:
        for tool, layer in file.tools:
            layers.setdefault(tool, []).append(layer)
    return layers


def _min_pass_rate(chain: Sequence[SourceFile]) -> float | None:
    for file in reversed(chain):
        if file.content.min_pass_rate is not None:
            return file.content.min_pass_rate
    return None
