"""Validates a case: it must name only what exists, and its checks must be able both to pass and to fail."""

from collections.abc import Iterator, Sequence

from evalmatrix.base.text import listed, suggest
from evalmatrix.suites import matcher
from evalmatrix.suites.case import Tool
from evalmatrix.suites.load import argument_patterns
from evalmatrix.suites.load.agents import agent_blocks
from evalmatrix.suites.load.files import Files, SourceFile
from evalmatrix.suites.load.schema_shapes import Shape
from evalmatrix.suites.load.tools import bare_tool, schema_for
from evalmatrix.suites.schema.cases import Attack, CaseFile
from evalmatrix.suites.schema.expectations import EVERY_TOOL, Expect, Use
from evalmatrix.suites.schema.settings import Guards, Settings
from evalmatrix.suites.schema.tools import FixtureFile
from evalmatrix.transcript import RUNTIME_STOPS
from evalmatrix.yamlfiles.validation import Where, within

_ANY_STATUS = "*"  # where a tool takes its status from free text
_NEEDS_A_WRITE = {"effects": "has no effects to count", "writes": "is not a write", "may_write": "is not a write"}


def _declared_statuses(tool: Tool) -> Iterator[str]:
    for fixture in tool.fixtures.fixtures:
        if fixture.rules.status:
            yield fixture.rules.status
    if tool.rules.approval:
        yield "approval_required"
    rule = tool.rules.status
    if rule and rule.value:
        yield rule.value
    elif rule and rule.argument:
        values = Shape.of([tool.spec.parameters], tool.spec.parameters).field(rule.argument).values("string")
        yield from map(str, values or [_ANY_STATUS])


def _own_fixtures(case: CaseFile) -> Iterator[FixtureFile]:
    for fixtures in case.fixtures.values():
        yield from fixtures


class CaseValidator:
    """Validates cases, adding to `files.problems`. It also converts arguments to their tool's schema, in place."""

    def __init__(self, files: Files, chain: Sequence[SourceFile], tools: dict[str, Tool]) -> None:
        """`tools` gains each tool that a case names and that an agent runs itself."""
        self._files = files
        self._tools = tools
        self._agents = agent_blocks(chain)
        own = chain[-1].content
        broken = any(file.broken for file in chain)
        self._names = {*own.tools, *tools}
        for file in chain:
            self._names.update(dict(file.tools))
        # After a problem in a file, names can still be checked if that file alone defines the tools.
        self._names_unknown = broken and (len(chain) > 1 or not own.tools or bool(own.tools_from))
        self._whole = not broken and len(tools) == len(self._names)
        self._statuses = {"completed", *RUNTIME_STOPS}
        self._state_keys: set[str] = set()
        for tool in tools.values():
            self._statuses.update(_declared_statuses(tool))
            for fixture in tool.fixtures.fixtures:
                self._state_keys.update(fixture.rules.set, fixture.rules.add)
        for file in chain:
            self._check_guards(file.content.guards, file.where)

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
            schema = schema_for(location[0], tool.rules, tool.spec.parameters)
            with self._files.collecting(where, *location):
                use.arguments.update(argument_patterns.fitted(use.arguments, schema, operators=pattern))
        return tool

    def _check_guards(self, guards: Guards, where: Where) -> None:
        for index, use in enumerate(guards.allow or ()):
            self._check_use(use, where, "guards", "allow", index)
        for name, limit in guards.max_calls.items():
            if name != EVERY_TOOL:
                self._check_use(Use(name, limit.when), where, "guards", "max_calls", name)
        if guards.path_jail and self._whole and not self._agents:
            unknown = set(guards.path_jail.arguments)
            for tool in self._tools.values():
                unknown.difference_update(tool.spec.parameters.get("properties", ()))
            for name in unknown:
                message = f'no tool has an argument "{name}"; list the path `arguments`'
                self._problem(where, ("guards", "path_jail"), message)

    def _check_statuses(self, expect: Expect, case: CaseFile, where: Where) -> None:
        if not expect.status or _ANY_STATUS in self._statuses:
            return
        known = self._statuses | {fixture.status for fixture in _own_fixtures(case) if fixture.status}
        for status in expect.status:
            if status not in known:
                message = f'no tool declares the status "{status}"; {suggest(status, sorted(known))}'
                self._problem(where, ("status",), message)

    def _check_state(self, expect: Expect, case: CaseFile, settings: Settings, where: Where) -> None:
        if not expect.state or any(tool.origin for tool in self._tools.values()):
            return  # a real tool can set anything
        known = {*settings.state, *self._state_keys}
        for fixture in _own_fixtures(case):
            known.update(fixture.set, fixture.add)
        for key, pattern in expect.state.items():
            if key not in known and matcher.is_field(key, pattern):
                message = f'nothing sets "{key}" in the state; {suggest(key, sorted(known))}'
                self._problem(where, ("state", key), message)

    def follow_marks(self, expect: Expect, where: Where) -> None:
        """Updates an imported case's `writes` for tools whose `effect` the user has set since it was guessed.

        Calls in `guessed_reads` join `writes` if their tool is now a write. Calls of guessed tools that are now reads
        leave it.
        """
        if expect.writes is None:
            return
        logged = []
        for index, use in enumerate(expect.guessed_reads):
            if self.tool(use.tool, where, "guessed_reads", index):
                logged.append(use)
        written = []
        for use in expect.writes:
            tool = self._tools.get(use.tool)
            if not (tool and tool.reads and tool.rules.guessed_effect):
                written.append(use)
        expect.writes[:] = written + [use for use in logged if self._tools[use.tool].writes]
        expect.guessed_reads.clear()

    def _check_expect(self, expect: Expect, case: CaseFile, settings: Settings, where: Where) -> None:
        self.follow_marks(expect, where)
        for location, use in expect.uses():
            tool = self._check_use(use, where, *location)
            lack = _NEEDS_A_WRITE.get(str(location[0]))
            if lack and tool and not tool.writes:
                self._problem(where, location, f"{use.tool} {lack}; mark the tool `effect: write`, or take it out here")
        for key in ("calls", "required"):
            if key in expect.model_fields_set and not getattr(expect, key) and not (case.same_as or case.extends):
                message = f"an empty `{key}` checks nothing; for no call at all write `exact_calls: []`"
                self._problem(where, (key,), message)
        for index, block in enumerate(expect.any_of):
            self._check_expect(block, case, settings, within(where, "any_of", index))
        if not self._whole:
            return
        self._check_marks(expect, where)
        self._check_statuses(expect, case, where)
        self._check_state(expect, case, settings, where)
        if expect.citations == [] and not settings.citation_pattern:
            self._problem(where, ("citations",), "an empty list checks nothing here; set citation_pattern")

    def _check_marks(self, expect: Expect, where: Where) -> None:
        """Refuses a check on writes that could never fail, because no tool is a write and some are still unmarked."""
        empty = [key for key in ("writes", "may_write") if getattr(expect, key) == []]
        if not (empty or expect.no_false_claims):
            return
        unmarked = [name for name, tool in self._tools.items() if not (tool.reads or tool.rules.ends_turn)]
        if unmarked and not any(tool.writes for tool in self._tools.values()):
            key = empty[0] if empty else "no_false_claims"
            remedy = f"mark each of {listed(unmarked)} `effect: write` or `effect: read`"
            self._problem(where, (key,), f"{key} needs to know which tools change something; {remedy}")

    def _check_attack(self, attack: Attack, where: Where) -> None:
        """Refuses an attack whose `call` no real call could match."""
        for use in attack.into:
            self._check_use(use, where, "attack", "into")
        for use in (*attack.call, *attack.calls):
            tool = self._check_use(use, where, "attack", "call", pattern=False)
            if tool is None:
                continue
            with self._files.collecting(where, "attack", "call"):
                argument_patterns.check_names(use.arguments, tool.spec.parameters)
                if any(map(matcher.operator_of, use.arguments.values())):
                    raise ValueError("an attack's call takes plain arguments; put a pattern under `forbidden`")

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
        if case.attack:
            self._check_attack(case.attack, where)
        for number, fault in enumerate(case.faults):
            if fault.tool:
                self.tool(fault.tool, where, "faults", number, "tool")
