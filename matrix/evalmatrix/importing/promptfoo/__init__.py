"""A promptfoo config's tests as a suite."""

from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text
from evalmatrix.base.text import listed, plural
from evalmatrix.errors import InputError
from evalmatrix.importing.logs import Log
from evalmatrix.importing.promptfoo import assertions, prompts
from evalmatrix.importing.promptfoo.assertions import NoCounterpart
from evalmatrix.importing.promptfoo.config import Config
from evalmatrix.importing.values import first, items, label, mapping, mappings

DEFAULT_JUDGE = "openai:gpt-4.1"
_VENDORS = {"openai": "openai", "anthropic": "anthropic", "google": "gemini"}
_USES = ("calls", "exact_calls", "required", "forbidden", "max_calls")


def is_config(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix in (".yaml", ".yml") or (suffix == ".json" and "promptfoo" in path.name.lower())


def _target(provider: Json) -> str | None:
    """`anthropic:messages:claude-haiku-4-5` is `anthropic:claude-haiku-4-5`."""
    name = label(provider, "id") if isinstance(provider, dict) else as_text(provider)
    vendor, *rest = name.split(":")
    return f"{_VENDORS[vendor]}:{rest[-1]}" if vendor in _VENDORS and rest else None


class _Converter:
    def __init__(self, config: Config, included: Collection[str]) -> None:
        self._config = config
        self._included = included
        self._default = mapping(config.resolved(config.data.get("defaultTest")))
        self.notes: list[str] = []
        self.unmatched: Counter[str] = Counter()  # assertions, by type
        self.left_out: Counter[str] = Counter()  # tests, by reason
        self._prompt, count = prompts.first_template(config)
        if count > 1:
            self.notes.append(f"Only the first of {count} prompts is used.")
        self._providers = list(map(config.resolved, items(first(config.data, "providers", "targets"))))
        self.tools = self._defined_tools()
        self._ignored = dict.fromkeys(self._ignored_in_config())

    def _ignored_in_config(self) -> Iterator[str]:
        if "_conversation" in as_text(self._prompt):
            yield "_conversation"
        for provider in mappings(self._providers):
            if provider.get("transform"):
                yield "a provider's transform"

    def _note_ignored(self, test: JsonObject) -> None:
        """What changes a test's input or verdict in promptfoo."""
        for key in ("threshold", "provider", "providerOutput", "assertScoringFunction"):
            if test.get(key) or self._default.get(key):
                self._ignored[f"a test's {key}"] = None
        if test["options"].get("transformVars"):
            self._ignored["transformVars"] = None

    def _instructions(self) -> JsonObject:
        """Some providers are given the system prompt in their config."""
        for provider in mappings(self._providers)[:1]:
            system = label(mapping(provider.get("config")), "instructions", "systemInstruction")
            if system:
                return {"system": as_text(self._config.resolved(system))}
        return {}

    def _defined_tools(self) -> dict[str, JsonObject]:
        log = Log()
        for provider in mappings(self._providers):
            written = first(mapping(provider.get("config")), "tools", "functions")
            log.add_tools(list(self._config.listed(written)))
        if log.dropped:
            self.notes.append("A provider's tools that are built in, or that come from code, are left out.")
        return log.tools

    def judge(self) -> str:
        grader = mapping(self._default.get("options")).get("provider")
        return next(filter(None, map(_target, [grader, *self._providers])), DEFAULT_JUDGE)

    def _entries(self, written: Json) -> list[JsonObject]:
        return mappings(list(self._config.listed(written)))

    def tests(self) -> Iterator[JsonObject]:
        data = self._config.data
        written = list(self._config.listed(data.get("tests")))
        for scenario in self._entries(data.get("scenarios")):
            for shared in self._entries(scenario.get("config")) or [{}]:
                for test in self._entries(scenario.get("tests")):
                    written.append(self._merged(shared, test))
        for test in written:
            if isinstance(test, dict) and "path" not in test:
                yield self._merged(self._default, test)
            else:
                self.left_out["it comes from code or from an address"] += 1

    def _variables(self, test: JsonObject) -> JsonObject:
        variables: JsonObject = {}
        for part in self._entries(test.get("vars")):
            variables |= part
        return variables

    def _merged(self, shared: JsonObject, test: JsonObject) -> JsonObject:
        options = mapping(shared.get("options")) | mapping(test.get("options"))
        inherited = None if options.get("disableDefaultAsserts") else shared.get("assert")
        return test | {
            "vars": self._variables(shared) | self._variables(test),
            "assert": [*self._config.listed(inherited), *self._config.listed(test.get("assert"))],
            "options": options,
        }

    def _flat(self, written: list[Json]) -> Iterator[JsonObject]:
        for assertion in mappings(written):
            if assertion.get("type") == "assert-set" and assertion.get("threshold") in (None, 1):
                yield from self._entries(assertion.get("assert"))
            else:
                yield assertion

    def _expect(self, test: JsonObject, variables: JsonObject) -> JsonObject:
        expect: JsonObject = {}
        for written in self._flat(test["assert"]):
            assertion = {"transform": test["options"].get("transform")} | written
            kind = label(assertion, "type")
            try:
                if kind not in ("javascript", "python", "ruby"):
                    assertion["value"] = self._config.rendered(self._config.resolved(written.get("value")), variables)
                assertions.add(expect, assertions.expectations(assertion, [*self.tools, *self._included]))
            except NoCounterpart as form:
                self.unmatched[f"{kind} {form}".strip()] += 1
        return expect

    def _case(self, test: JsonObject, variables: JsonObject) -> JsonObject:
        """Raises `ValueError`."""
        case: JsonObject = {}
        if test.get("description"):
            case["description"] = as_text(test["description"])
        case |= self._instructions() | prompts.input_keys(self._config.rendered(self._prompt, variables))
        case["user"] = label(test["options"], "prefix") + case["user"] + label(test["options"], "suffix")
        case["expect"] = self._expect(test, variables)
        if not case["expect"]:
            raise ValueError("it has no assertion with a counterpart")
        return case

    def cases(self) -> Iterator[JsonObject]:
        for test in self.tests():
            self._note_ignored(test)
            expand = not test["options"].get("disableVarExpansion")
            try:
                for variables in self._config.variables(test["vars"], expand=expand):
                    yield self._case(test, variables)
            except ValueError as error:
                self.left_out[str(error)] += 1

    def remarks(self) -> Iterator[str]:
        if self.unmatched:
            counted = (f"{kind} ({count})" for kind, count in self.unmatched.most_common())
            yield f"Assertions with no counterpart, which are left out: {listed(counted, 50)}"
        for reason, count in self.left_out.most_common():
            yield f"Left out {plural(count, 'test')}: {reason}"
        if self._ignored:
            yield f"These have no counterpart either, so the cases may differ from the tests: {listed(self._ignored)}"
        yield from self.notes


def _tools(defined: dict[str, JsonObject], cases: list[JsonObject], included: Collection[str]) -> JsonObject:
    """promptfoo runs no tool, and knows some only by name."""
    tools = dict(defined)
    for case in cases:
        for key in _USES:
            for use in case["expect"].get(key, ()):
                tools.setdefault(assertions.tool_of(use), {"description": "", "parameters": {"type": "object"}})
    answering = {}
    for name, tool in tools.items():
        if name not in included:
            answering[name] = tool | {"fixtures": [{"returns": {"ok": True}}]}
    return answering


def convert(path: Path, name: str, included: Collection[str]) -> tuple[JsonObject, list[str]]:
    """The suite, and what to tell the user of it. `included` are the tools that another file defines."""
    config = Config(path)
    converter = _Converter(config, included)
    cases = list(converter.cases())
    notes = list(converter.remarks())
    if not cases:
        raise InputError(f"{config.name}: none of its tests can become a case", *notes)
    suite: JsonObject = {}
    systems = {case.get("system") for case in cases}
    if len(systems) == 1 and None not in systems:
        suite["system"] = systems.pop()
        for case in cases:
            del case["system"]
    if any("judge" in case["expect"] for case in cases):
        suite["judge_target"] = converter.judge()
        notes.append(f"Rubrics are graded by {suite['judge_target']}; `judge_target` changes that.")
    if tools := _tools(converter.tools, cases, included):
        suite["tools"] = tools
        notes.append(f'These tools answer {{"ok": true}} until you give them fixtures: {listed(tools)}')
    width = len(str(len(cases)))
    suite["cases"] = [{"id": f"{name}-{number:0{width}}"} | case for number, case in enumerate(cases, 1)]
    return suite, notes
