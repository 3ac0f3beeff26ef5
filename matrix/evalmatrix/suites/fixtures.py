"""Finds the fixtures that match a call's arguments. `runtime/state.py` answers the call from them."""

import heapq
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from evalmatrix.base.jsonvalue import Json, JsonObject, dumps, fingerprint
from evalmatrix.suites import matcher
from evalmatrix.suites.schema.tools import FixtureFile
from evalmatrix.yamlfiles.validation import Where


class Fixture(NamedTuple):
    rules: FixtureFile
    fingerprint: str
    where: Where


def trimmed(value: Json) -> Json:
    """Normalizes a value: drops null fields and outer spaces, composes Unicode (NFC), and turns 2.0 into 2."""
    if isinstance(value, dict):
        return {key: trimmed(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return list(map(trimmed, value))
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).strip()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def normalised(arguments: JsonObject, schema: JsonObject) -> JsonObject:
    """Arguments without what models vary freely: key order, nulls, spelled-out defaults, outer spaces, 2.0 for 2."""
    properties = schema.get("properties", {})
    kept = {}
    for key, value in sorted(trimmed(arguments).items()):
        field = properties.get(key)
        has_default = isinstance(field, dict) and "default" in field
        if not has_default or dumps(trimmed(field["default"])) != dumps(value):
            kept[key] = value
    return kept


def _literal(when: JsonObject) -> tuple[str, Json] | None:
    """An argument that a call must have, with its value, by which a fixture can be looked up."""
    for key, value in when.items():
        if isinstance(value, str | int) and matcher.is_field(key, value):
            return key, trimmed(value)
    return None


class FixtureSet:
    """One tool's fixtures, in order. They are indexed, so that thousands of recordings answer as fast as a few."""

    def __init__(self, fixtures: Sequence[Fixture], schema: JsonObject) -> None:
        self.fixtures = fixtures
        self.fingerprint = fingerprint([fixture.fingerprint for fixture in fixtures])
        self.index(schema)

    def index(self, schema: JsonObject) -> None:
        """Builds the index. It is called again for a tool whose schema is known only once an agent sends it."""
        self.schema = schema
        self._exact: dict[str, list[int]] = {}
        self._by_value: dict[tuple[str, Json], list[int]] = {}
        self._others: list[int] = []
        for index, (rules, _, _) in enumerate(self.fixtures):
            literal = _literal(rules.when)
            if rules.arguments is not None:
                self._exact.setdefault(fingerprint(normalised(rules.arguments, schema)), []).append(index)
            elif literal:
                self._by_value.setdefault(literal, []).append(index)
            else:
                self._others.append(index)

    def _candidates(self, arguments: JsonObject) -> Iterable[int]:
        if not self._exact and not self._by_value:
            return self._others
        candidates = [self._others]
        if self._exact:
            candidates.append(self._exact.get(fingerprint(normalised(arguments, self.schema)), []))
        for key, value in arguments.items():
            if isinstance(value, str | int | float):
                candidates.append(self._by_value.get((key, trimmed(value)), []))
        return heapq.merge(*candidates)

    def matching(self, arguments: JsonObject) -> Iterator[Fixture]:
        for index in self._candidates(arguments):
            if matcher.matches(self.fixtures[index].rules.when, arguments):
                yield self.fixtures[index]
