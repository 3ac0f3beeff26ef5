"""Building a suite's tools from the files and sources that define them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from evalmatrix.base.jsonvalue import Json, JsonObject, fingerprint, plain
from evalmatrix.base.text import clip, suggest
from evalmatrix.errors import InputError
from evalmatrix.suites import stubs
from evalmatrix.suites.case import ANY_ARGUMENTS, Case, Offer, Tool, ToolOrigin
from evalmatrix.suites.fixtures import Fixture, FixtureSet
from evalmatrix.suites.json_schemas import SchemaCheck, check_for
from evalmatrix.suites.load import argument_patterns
from evalmatrix.suites.load.schema_shapes import Shape
from evalmatrix.suites.schema.tools import FixtureFile, ToolFile
from evalmatrix.transcript import ToolSpec
from evalmatrix.yamlfiles.validation import Where, within

_SEE_STUBS = ("writes", "may_write", "effects", "forbidden", "never_executed")


class ToolLayer(NamedTuple):
    """What one file or source says of a tool. A later layer overrides keys, and its fixtures are tried first."""

    rules: ToolFile
    where: Where
    origin: ToolOrigin | None = None


def schema_check(parameters: JsonObject, where: Where) -> SchemaCheck:
    """Builds the validator for the parameters of the tool at `where`. Raises `InputError`."""
    check = check_for(parameters, within(where, "parameters"))
    if parameters.get("type") != "object":
        raise InputError(f"{where(('parameters',))}: parameters must be a schema with `type: object`")
    return check


def _quoted_arguments(value: Json) -> Iterator[str]:
    """The names in each `{$argument: name}`."""
    if isinstance(value, dict) and len(value) == 1 and isinstance(value.get("$argument"), str):
        yield value["$argument"]
    elif isinstance(value, dict):
        yield from _quoted_arguments(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _quoted_arguments(item)


def build_fixtures(
    files: Sequence[FixtureFile], owner: Json, schema: JsonObject, where: Where, problems: list[str]
) -> list[Fixture]:
    """Builds fixtures. `owner` makes their fingerprints differ from those of equal fixtures elsewhere."""
    fixtures = []
    for index, rules in enumerate(files):
        place = within(where, index)
        try:
            rules.when.update(argument_patterns.fitted(rules.when, schema))
            if rules.arguments:
                rules.arguments.update(argument_patterns.fitted(rules.arguments, schema, operators=False))
            answers = [rules.returns, rules.sequence, rules.error, rules.set, rules.add]
            argument_patterns.check_names(_quoted_arguments(answers), schema)
        except ValueError as error:
            problems.append(f"{place(('when',))}: {error}")
        fixtures.append(Fixture(rules, fingerprint(owner, rules.model_dump(exclude_defaults=True)), place))
    return fixtures


def _answer_argument(rules: ToolFile, schema: JsonObject, where: Where) -> str | None:
    """Finds the argument that a turn-ending tool says to the user.

    That is the one in `answer`, else the only free-text argument of type string, else the only other free-text one
    (such as a nullable one). Raises `InputError` if several are of type string.
    """
    if not rules.ends_turn or rules.answer:
        return rules.answer
    texts, optional_texts = [], []
    for name, written in schema.get("properties", {}).items():
        shape = Shape.of([written], schema)
        is_status = rules.status and rules.status.argument == name
        if is_status or shape.types - {"null"} != {"string"} or shape.values("string") is not None:
            continue
        if written.get("type") == "string":
            texts.append(name)
        else:
            optional_texts.append(name)
    if len(texts) > 1:
        raise InputError(f"{where(('ends_turn',))}: say which argument is told to the user, as in `answer: {texts[0]}`")
    candidates = texts or optional_texts
    return candidates[0] if len(candidates) == 1 else None


def _unknown_arguments(rules: ToolFile, schema: JsonObject, where: Where) -> Iterator[str]:
    known = schema.get("properties", {})
    named = {"answer": rules.answer}
    if not rules.stub:
        named["idempotency_key"] = rules.idempotency_key
    if rules.status and not rules.stub:
        named["status"] = rules.status.argument
    for key, argument in named.items():
        if argument and argument not in known:
            yield f'{where((key,))}: unknown argument "{argument}"; {suggest(argument, known)}'


def effect_schema(rules: ToolFile, schema: JsonObject) -> JsonObject:
    """Returns the schema of the arguments that take effect: the stub's if there is one, else the model's `schema`."""
    return stubs.argument_schema(rules.stub) if rules.stub else schema


def schema_for(key: str | int, rules: ToolFile, schema: JsonObject) -> JsonObject:
    """Returns the schema of the arguments that this key of a case may name."""
    return effect_schema(rules, schema) if key in _SEE_STUBS else schema


def bare_tool(name: str, where: Where) -> Tool:
    """Builds a placeholder for an agent's tool that the suite does not mention."""
    return build_tool(name, [ToolLayer(ToolFile.model_construct(), where)], for_agent=True)


def build_tool(name: str, layers: Sequence[ToolLayer], *, for_agent: bool = False) -> Tool:
    """Builds a tool from its layers. With `for_agent`, it needs no schema or implementation: the agent has both."""
    written: dict[str, Json] = {}
    origin = None
    where = layers[-1].where
    schema_where = where
    for layer in layers:
        written |= {key: getattr(layer.rules, key) for key in layer.rules.model_fields_set}
        origin = layer.origin or origin
        if "parameters" in layer.rules.model_fields_set:
            schema_where = layer.where
    rules = layers[0].rules.model_copy(update=written | {"fixtures": []})
    undefined = for_agent and "parameters" not in written
    schema = ANY_ARGUMENTS if undefined else plain(rules.parameters)
    schema_error = schema_check(schema, schema_where)
    problems = []
    if not re.fullmatch(r"[\w.:/-]{1,128}", name):
        problems.append(f'{where(())}: "{clip(name, 60)}" cannot be a tool\'s name; use letters, digits, _ and -')
    if not undefined:
        problems += _unknown_arguments(rules, schema, where)
    if rules.answer and not rules.ends_turn:
        problems.append(f"{where(('answer',))}: answer is for a tool that ends the turn; add `ends_turn: true`")
    if rules.live and origin is None and not for_agent:
        problems.append(f"{where(('live',))}: {name} has no real tool to run; define it through tools_from")
    fixtures = []
    answered = effect_schema(rules, schema)
    for layer in reversed(layers):
        fixtures += build_fixtures(layer.rules.fixtures, name, answered, within(layer.where, "fixtures"), problems)
    if problems:
        raise InputError(*problems)
    spec = ToolSpec(name, rules.description, schema, rules.strict)
    answer = _answer_argument(rules, schema, where)
    return Tool(spec, rules, FixtureSet(fixtures, answered), schema_error, answer, origin, where)


def stubs_of(case: Case) -> dict[str, str]:
    """Returns a case's stubs by tool.

    A tool withheld from the model keeps its stub, as the agent's code may call it.
    """
    return {name: tool.rules.stub for name, tool in case.suite.tools.items() if tool.rules.stub}


def offer(tools: Iterable[Tool]) -> Offer:
    by_name = {}
    unseen = {}  # the rules, which the model is not told
    live_sources = {}
    for tool in tools:
        name = tool.spec.name
        by_name[name] = tool
        unseen[name] = tool.rules.model_dump(exclude={"description", "parameters", "strict"}, exclude_defaults=True)
        if tool.origin and tool.live:
            live_sources[name] = tool.origin.fingerprint
    specs = tuple(tool.spec for tool in by_name.values())
    return Offer(by_name, specs, fingerprint(specs), fingerprint(unseen, live_sources))
