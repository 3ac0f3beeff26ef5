"""Building a suite's tools from the files and sources that define them."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from evalmatrix.base.jsonvalue import Json, JsonObject, fingerprint, plain
from evalmatrix.base.text import clip, suggest
from evalmatrix.errors import InputError
from evalmatrix.suites.case import ANY_ARGUMENTS, Offer, Origin, Tool
from evalmatrix.suites.fixtures import Fixture, FixtureSet
from evalmatrix.suites.json_schemas import SchemaCheck, check_for
from evalmatrix.suites.load import fitting
from evalmatrix.suites.schema.tools import FixtureFile, ToolFile
from evalmatrix.transcript import ToolSpec
from evalmatrix.yamlfiles.validation import Where, within


class ToolLayer(NamedTuple):
    """What one file or source says of a tool. A later layer overrides keys, and its fixtures are tried first."""

    rules: ToolFile
    where: Where
    origin: Origin | None = None


def schema_check(parameters: JsonObject, where: Where) -> SchemaCheck:
    """For the parameters of the tool at `where`. Raises `InputError`."""
    check = check_for(parameters, within(where, "parameters"))
    if parameters.get("type") != "object":
        raise InputError(f"{where(('parameters',))}: parameters must be a schema with `type: object`")
    return check


def _references(value: Json, word: str) -> Iterable[str]:
    if isinstance(value, dict) and len(value) == 1 and isinstance(value.get(word), str):
        yield value[word]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item, word)


def build_fixtures(
    files: Sequence[FixtureFile], owner: Json, schema: JsonObject, where: Where, problems: list[str]
) -> list[Fixture]:
    """`owner` sets these fixtures' fingerprints apart from those of equal fixtures elsewhere."""
    fixtures = []
    for index, rules in enumerate(files):
        place = within(where, index)
        try:
            rules.when.update(fitting.fitted(rules.when, schema))
            if rules.arguments:
                rules.arguments.update(fitting.fitted(rules.arguments, schema, operators=False))
            used = _references([rules.returns, rules.sequence, rules.error, rules.set, rules.add], "$argument")
            fitting.fitted(dict.fromkeys(used), schema)
        except ValueError as error:
            problems.append(f"{place(('when',))}: {error}")
        fixtures.append(Fixture(rules, fingerprint(owner, rules.model_dump(exclude_defaults=True)), place))
    return fixtures


def _answer_argument(rules: ToolFile, properties: JsonObject, where: Where) -> str | None:
    if not rules.ends_turn or rules.answer:
        return rules.answer
    texts = [
        name
        for name, schema in properties.items()
        if isinstance(schema, dict) and schema.get("type") == "string" and "enum" not in schema
        if not (rules.status and rules.status.argument == name)
    ]
    if len(texts) > 1:
        raise InputError(f"{where(('ends_turn',))}: say which argument is told to the user, as in `answer: {texts[0]}`")
    return texts[0] if texts else None


def bare_tool(name: str, where: Where) -> Tool:
    """An agent's tool, of which the suite says nothing."""
    return build_tool(name, [ToolLayer(ToolFile.model_construct(), where)], for_agent=True)


def build_tool(name: str, layers: Sequence[ToolLayer], *, for_agent: bool = False) -> Tool:
    """With `for_agent`, a tool needs neither a schema nor a real tool of ours: the agent has both."""
    where = next(
        (layer.where for layer in reversed(layers) if "parameters" in layer.rules.model_fields_set), layers[-1].where
    )
    written = {key: getattr(layer.rules, key) for layer in layers for key in layer.rules.model_fields_set}
    rules = layers[0].rules.model_copy(update=written | {"fixtures": []})
    origin = next((layer.origin for layer in reversed(layers) if layer.origin), None)
    undefined = for_agent and "parameters" not in written
    schema = ANY_ARGUMENTS if undefined else plain(rules.parameters)
    schema_error = schema_check(schema, where)
    properties, where, problems = schema.get("properties", {}), layers[-1].where, []
    if not re.fullmatch(r"[\w.:/-]{1,128}", name):
        problems.append(f'{where(())}: "{clip(name, 60)}" cannot be a tool\'s name; use letters, digits, _ and -')
    named = {
        "idempotency_key": rules.idempotency_key,
        "answer": rules.answer,
        "status": rules.status and rules.status.argument,
    }
    for key, argument in named.items():
        if argument and argument not in properties and not undefined:
            problems.append(f'{where((key,))}: unknown argument "{argument}"; {suggest(argument, properties)}')
    if rules.answer and not rules.ends_turn:
        problems.append(f"{where(('answer',))}: answer is for a tool that ends the turn; add `ends_turn: true`")
    if rules.live and origin is None and not for_agent:
        problems.append(f"{where(('live',))}: {name} has no real tool to run; define it through tools_from")
    fixtures = [
        fixture
        for layer in reversed(layers)
        for fixture in build_fixtures(layer.rules.fixtures, name, schema, within(layer.where, "fixtures"), problems)
    ]
    if problems:
        raise InputError(*problems)
    spec = ToolSpec(name, rules.description, schema, rules.strict)
    answer = _answer_argument(rules, properties, where)
    return Tool(spec, rules, FixtureSet(fixtures, schema), schema_error, answer, origin, where)


def offer(tools: Iterable[Tool]) -> Offer:
    by_name = {tool.spec.name: tool for tool in tools}
    specs = tuple(tool.spec for tool in by_name.values())
    hidden = {
        name: tool.rules.model_dump(exclude={"description", "parameters", "strict"}, exclude_defaults=True)
        for name, tool in by_name.items()
    }
    sources = {name: tool.origin.fingerprint for name, tool in by_name.items() if tool.origin and tool.live}
    return Offer(by_name, specs, fingerprint(specs), fingerprint(hidden, sources))
