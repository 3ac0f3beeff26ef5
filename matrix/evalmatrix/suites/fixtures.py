"""Fixtures: which one answers a call, what it says, and how it changes a trial's state."""

import heapq
import unicodedata
from collections.abc import Iterator, Sequence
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
    """Without null fields, outer spaces, or the point of a whole number."""
    if isinstance(value, dict):
        return {key: trimmed(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [trimmed(item) for item in value]
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).strip()
    return int(value) if isinstance(value, float) and value.is_integer() else value


def normalised(arguments: JsonObject, schema: JsonObject) -> JsonObject:
    """Arguments without what models vary freely: key order, nulls, spelled-out defaults, outer spaces, 2.0 for 2."""
    properties = schema.get("properties", {})
    defaults = {
        key: dumps(trimmed(each["default"]))
        for key, each in properties.items()
        if each is not True and each and "default" in each
    }
    return {key: value for key, value in sorted(trimmed(arguments).items()) if defaults.get(key) != dumps(value)}


class FixtureSet:
    """One tool's fixtures, in order. They are indexed, so that thousands of recordings answer as fast as a few."""

    def __init__(self, fixtures: Sequence[Fixture], schema: JsonObject) -> None:
        self.fixtures = fixtures
        self.fingerprint = fingerprint([fixture.fingerprint for fixture in fixtures])
        self.index(schema)

    def index(self, schema: JsonObject) -> None:
        """Done again for a tool whose schema is known only once an agent sends it."""
        self.schema = schema
        self._exact: dict[str, list[int]] = {}
        self._by_value: dict[tuple[str, Json], list[int]] = {}
        self._others: list[int] = []
        for index, (rules, _, _) in enumerate(self.fixtures):
            literals = ((key, trimmed(value)) for key, value in rules.when.items() if isinstance(value, str | int))
            if rules.arguments is not None:
                self._exact.setdefault(fingerprint(normalised(rules.arguments, schema)), []).append(index)
            elif literal := next(literals, None):
                self._by_value.setdefault(literal, []).append(index)
            else:
                self._others.append(index)

    def matching(self, arguments: JsonObject) -> Iterator[Fixture]:
        candidates = [self._others]
        if self._exact:
            candidates.append(self._exact.get(fingerprint(normalised(arguments, self.schema)), []))
        if self._by_value:
            scalars = (
                (key, trimmed(value)) for key, value in arguments.items() if isinstance(value, str | int | float)
            )
            candidates += [self._by_value.get(literal, []) for literal in scalars]
        for index in heapq.merge(*candidates) if len(candidates) > 1 else self._others:
            if matcher.matches(self.fixtures[index].rules.when, arguments):
                yield self.fixtures[index]
