"""Converts a promptfoo config's tests to a suite, with notes on what is left out or behaves differently."""

from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, leaves
from evalmatrix.base.text import clip, listed, plural
from evalmatrix.errors import InputError
from evalmatrix.importing.logs import Log
from evalmatrix.importing.promptfoo import assertions, prompts, templates
from evalmatrix.importing.promptfoo.assertions import NoCounterpart
from evalmatrix.importing.promptfoo.config import Config, is_reference
from evalmatrix.importing.values import first, items, label, mapping, mappings

DEFAULT_JUDGE = "openai:gpt-4.1"
_VENDORS = {"openai": "openai", "anthropic": "anthropic", "google": "gemini"}
_TRANSFORMS = ("transform", "postprocess")
_TOOL_SETTINGS = ("tools", "functions", "mcp")
_SYSTEM_SETTINGS = ("instructions", "systemInstruction")

# The keys that carry over, or that change neither a request nor a verdict.
_CONFIG_KEYS = (
    *("prompts", "providers", "targets", "tests", "scenarios", "defaultTest"),
    *("$schema", "description", "tags", "metadata", "outputPath", "sharing", "writeLatestResults", "tracing"),
)
_TEST_KEYS = ("vars", "assert", "options", "prompts", "description", "metadata", "metric")
_OPTION_KEYS = ("prefix", "suffix", "disableVarExpansion", "disableDefaultAsserts", "provider", "runSerially")
_PROVIDER_KEYS = ("id", "label", "config", "prompts", "delay")
_SET_KEYS = {"type", "assert", "metric", "threshold"}


def is_config(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix in (".yaml", ".yml") or (suffix == ".json" and "promptfoo" in path.name.lower())


def _target(provider: Json) -> str | None:
    """Converts a provider to a target; None for an unknown vendor.

    For example, `anthropic:messages:claude-haiku-4-5` becomes `anthropic:claude-haiku-4-5`.
    """
    name = label(provider, "id") if isinstance(provider, dict) else as_text(provider)
    vendor, *rest = name.split(":")
    return f"{_VENDORS[vendor]}:{rest[-1]}" if vendor in _VENDORS and rest else None


def _providers(config: Config) -> Iterator[JsonObject]:
    """Yields each provider as a mapping with an `id`. It may be written as its id alone, or under its id."""
    for written in items(first(config.data, "providers", "targets")):
        for provider in items(config.resolved(written)):
            if not isinstance(provider, dict):
                yield {"id": provider}
            elif len(provider) == 1 and not provider.keys() & {"id", "config"}:
                [(name, fields)] = provider.items()
                yield mapping(fields) | {"id": name}
            else:
                yield provider


class _Converter:
    def __init__(self, config: Config, included: Collection[str]) -> None:
        self._config = config
        self._included = included
        self._default = mapping(config.resolved(config.data.get("defaultTest")))
        self._providers = list(_providers(config))
        self._provider = self._providers[0] if self._providers else {}
        self._settings = mapping(config.resolved(self._provider.get("config")))
        self._prompts = prompts.read_prompts(config)
        self._assertions_left_out: Counter[str] = Counter()  # by type and form
        self._tests_left_out: Counter[str] = Counter()  # by reason
        self._settings_left_out: dict[str, None] = {}
        self._system = self._carried_setting(*_SYSTEM_SETTINGS)
        self.tools = self._defined_tools()
        self._note_others("", config.data, _CONFIG_KEYS)
        self._note_others("a provider's ", self._provider, _PROVIDER_KEYS)
        self._note_others("a provider's ", self._settings, (*_SYSTEM_SETTINGS, "tools", "functions"))

    def _note_others(self, whose: str, written: JsonObject, known: Collection[str]) -> None:
        for key, value in written.items():
            if key not in known and value is not None:
                self._settings_left_out[whose + key] = None

    def _carried_setting(self, *keys: str) -> Json:
        """Returns the first of these settings that carries over. Code or a template is noted as left out."""
        for key in keys:
            if written := self._settings.get(key):
                value = (
                    self._config.resolved(written) if key in _SYSTEM_SETTINGS else list(self._config.listed(written))
                )
                is_fixed = not any(templates.has_tags(leaf) or is_reference(leaf) for leaf in leaves(value))
                if is_fixed and isinstance(value, str | list):
                    return value
                self._settings_left_out[f"a provider's {key}"] = None
        return None

    def _defined_tools(self) -> dict[str, JsonObject]:
        log = Log()
        log.add_tools(self._carried_setting("tools", "functions"))
        if log.dropped:
            self._settings_left_out["a provider's built-in tools"] = None
        return log.tools

    def judge(self) -> str:
        grader = mapping(self._default.get("options")).get("provider")
        return next(filter(None, map(_target, [grader, *self._providers])), DEFAULT_JUDGE)

    def _entries(self, written: Json) -> list[JsonObject]:
        return mappings(list(self._config.listed(written)))

    def _tests(self) -> Iterator[JsonObject]:
        data = self._config.data
        for test in self._config.listed(data.get("tests")):
            yield from self._with_defaults({}, test)
        for scenario in self._entries(data.get("scenarios")):
            for shared in self._entries(scenario.get("config")):
                for test in self._config.listed(scenario.get("tests", {})):
                    yield from self._with_defaults(shared, test)

    def _with_defaults(self, scenario: JsonObject, test: Json) -> Iterator[JsonObject]:
        if isinstance(test, dict) and "path" not in test:
            yield self._merged(self._default, self._merged(scenario, test))
        else:
            self._tests_left_out["it comes from code or from an address"] += 1

    def _variables(self, test: JsonObject) -> JsonObject:
        variables: JsonObject = {}
        for part in self._entries(test.get("vars")):
            variables |= part
        return variables

    def _merged(self, shared: JsonObject, test: JsonObject) -> JsonObject:
        own_options = mapping(self._config.resolved(test.get("options")))
        skips_shared = shared is self._default and own_options.get("disableDefaultAsserts")
        inherited = None if skips_shared else shared.get("assert")
        return (shared | test) | {
            "vars": self._variables(shared) | self._variables(test),
            "assert": [*self._config.listed(inherited), *self._config.listed(test.get("assert"))],
            "options": mapping(shared.get("options")) | own_options,
        }

    def _flat(self, written: list[Json]) -> Iterator[JsonObject]:
        """Flattens assertion sets whose members must all hold."""
        for assertion in written:
            if not isinstance(assertion, dict):
                self._assertions_left_out["one that comes from code"] += 1
            elif assertion.get("type") != "assert-set":
                yield assertion
            elif assertion.get("threshold") in (None, 1) and assertion.keys() <= _SET_KEYS:
                yield from (mapping(each) for each in self._config.listed(assertion.get("assert")))
            else:
                self._assertions_left_out["assert-set with a threshold or a weight"] += 1

    def _value(self, written: Json, variables: JsonObject, *, is_item: bool = False) -> Json:
        """Fills in templates as promptfoo does: in a text or a list's texts, but not in a mapping or a file."""
        value = self._config.resolved(written)
        if is_reference(value) or (isinstance(value, dict) and "$ref" in leaves(value)):
            raise NoCounterpart("with a value from code, or a $ref inside it")
        if is_reference(written):
            return value.strip() if isinstance(value, str) else value
        if isinstance(value, list) and not is_item:
            return [self._value(item, variables, is_item=True) for item in value]
        try:
            return templates.rendered(value, variables) if isinstance(value, str) else value
        except ValueError as error:
            raise NoCounterpart(f"where {error}") from None

    def _expectations(self, assertion: JsonObject, settings: JsonObject, variables: JsonObject) -> JsonObject:
        """Converts one assertion, given the provider's, prompt's and test's `settings`. Raises `NoCounterpart`."""
        kind = label(assertion, "type")
        if not assertions.is_known(kind):
            raise NoCounterpart
        reads_output = assertions.is_on_text(kind) or assertions.is_rubric(kind) or kind == "tool-call-f1"
        if reads_output and any(map(settings.get, _TRANSFORMS)):
            raise NoCounterpart("after a transform or postprocess")
        if assertions.is_on_text(kind) and any(map(settings.get, _TOOL_SETTINGS)):
            raise NoCounterpart("on an output that may be a tool call")
        if assertions.is_rubric(kind):
            if settings.get("rubricPrompt"):
                raise NoCounterpart("with rubricPrompt")
            self._note_others("a rubric's ", assertion, assertion.keys() - {"threshold", "provider"})
        filled = assertion | {"value": self._value(assertion.get("value"), variables)}
        return assertions.expectations(filled, [*self.tools, *self._included] if self.tools else [])

    def _prompt_for(self, test: JsonObject) -> prompts.Prompt:
        """Returns the first prompt that both the test and the provider allow."""
        for prompt in self._prompts:
            if prompt.is_among(test.get("prompts")) and prompt.is_among(self._provider.get("prompts")):
                if prompt.problem:
                    raise ValueError(prompt.problem)
                return prompt
        raise ValueError("no prompt was found for it")

    def _case(self, test: JsonObject, prompt: prompts.Prompt, variables: JsonObject) -> JsonObject:
        """Converts one test to a case. Raises `ValueError`."""
        options = test["options"]
        case = prompts.input_keys(label(options, "prefix") + prompt.template + label(options, "suffix"), variables)
        if self._system and "system" in case:
            raise ValueError("both its prompt and its provider give a system prompt")
        if self._system:
            case = {"system": as_text(self._system)} | case
        if test.get("description"):
            case = {"description": as_text(test["description"])} | case
        settings = self._provider | self._settings | prompt.settings | options
        expect: JsonObject = {}
        for assertion in self._flat(test["assert"]):
            try:
                assertions.add(expect, self._expectations(assertion, settings, variables))
            except NoCounterpart as form:
                self._assertions_left_out[f"{label(assertion, 'type', '$ref') or 'no type'} {form}".strip()] += 1
        if not expect:
            raise ValueError("it has no assertion with a counterpart")
        return case | {"expect": expect}

    def _cases_of(self, test: JsonObject) -> Iterator[JsonObject]:
        """Yields a case for each combination of the test's variables. Raises `ValueError`."""
        options = test["options"]
        if options.get("transformVars"):
            raise ValueError("its variables go through transformVars, which is code")
        prompt = self._prompt_for(test)
        self._note_others("a test's ", test, _TEST_KEYS)
        self._note_others("a test's ", options, _OPTION_KEYS)
        self._note_others("a prompt's ", prompt.settings, ())
        if options.get("provider") != mapping(self._default.get("options")).get("provider"):
            self._settings_left_out["a rubric's provider"] = None
        for variables in self._config.variables(test["vars"], expand=not options.get("disableVarExpansion")):
            try:
                yield self._case(test, prompt, variables)
            except ValueError as error:
                self._tests_left_out[str(error)] += 1

    def cases(self) -> Iterator[JsonObject]:
        for test in self._tests():
            try:
                yield from self._cases_of(test)
            except ValueError as error:
                self._tests_left_out[str(error)] += 1

    def remarks(self) -> Iterator[str]:
        if counts := self._assertions_left_out.most_common():
            counted = ", ".join(f"{kind} ({count})" for kind, count in counts)
            yield f"Assertions with no counterpart, which are left out: {counted}"
        for reason, count in self._tests_left_out.most_common():
            yield f"Left out {plural(count, 'test')}: {reason}"
        if self._settings_left_out:
            yield f"Settings that are left out, so the cases may differ: {', '.join(self._settings_left_out)}"
        if len(self._prompts) > 1:
            yield f"Each test gets only the first prompt that it allows, of {len(self._prompts)}."
        if len(self._providers) > 1 and any(provider.keys() - {"id", "label"} for provider in self._providers[1:]):
            yield f"Only the first of {len(self._providers)} providers gives its tools and its system prompt."
        if self._provider and not _target(self._provider) and self._provider.get("id") != "echo":
            name = clip(as_text(self._provider.get("id")), 60)
            yield f"The provider {name} is left out. If it is your agent, --include a suite that has it as `agent`."


def _tools(defined: dict[str, JsonObject], cases: list[JsonObject], included: Collection[str]) -> JsonObject:
    """Builds the suite's tools. A call of a provider's tool ends the test, since promptfoo runs none."""
    tools = dict(defined)
    for case in cases:
        for name in assertions.tools_named(case["expect"]):
            tools.setdefault(name, {"description": "", "parameters": {"type": "object"}})
    answering = {}
    for name, tool in tools.items():
        if name not in included:
            answering[name] = tool | {
                "fixtures": [{"returns": {"ok": True}} | ({"ends_turn": True} if name in defined else {})]
            }
    return answering


def convert(path: Path, name: str, included: Collection[str]) -> tuple[JsonObject, list[str]]:
    """Returns the suite, and notes for the user. `included` are the tools that another file defines."""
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
    if any("answer_matches" in case["expect"] for case in cases):
        suite["match_as_written"] = True
    if any("output" in case["expect"] for case in cases):
        notes.append("Unlike promptfoo's, `equals` with a mapping lets an answer have further keys that are null.")
    if any(case["expect"].keys() & {"calls", "exact_calls"} for case in cases):
        notes.append("Unlike promptfoo's, a tool sequence takes calls that were made in one reply in any order.")
    if not converter.tools and any(any(assertions.tools_named(case["expect"])) for case in cases):
        notes.append("Unlike in promptfoo, the letter case of a tool's name counts.")
    if any("judge" in case["expect"] for case in cases):
        suite["judge_target"] = converter.judge()
        notes.append(f"Rubrics are graded by {suite['judge_target']}; `judge_target` changes that.")
    if tools := _tools(converter.tools, cases, included):
        suite["tools"] = tools
        notes.append(f'These tools answer {{"ok": true}} until you give them fixtures: {listed(tools)}')
    width = len(str(len(cases)))
    suite["cases"] = [{"id": f"{name}-{number:0{width}}"} | case for number, case in enumerate(cases, 1)]
    return suite, notes
