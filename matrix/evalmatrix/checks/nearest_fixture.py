"""For a call that no fixture answers: the fixture that came closest, and how it differs."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

from evalmatrix.base.jsonvalue import JsonObject, dumps
from evalmatrix.suites import matcher
from evalmatrix.suites.fixtures import Fixture, FixtureSet, normalised

_NEIGHBOURS = 8  # looked at on each side of each argument, so that thousands of recordings cost no more than a few


def _keys(fixture: Fixture) -> JsonObject:
    return fixture.rules.arguments or fixture.rules.when


@lru_cache(maxsize=256)
def _sorted_by_argument(fixtures: FixtureSet) -> list[tuple[str, str, int]]:
    """An entry for each argument of each fixture. Equal values sort by the fixture's other arguments."""
    entries = []
    for index, fixture in enumerate(fixtures.fixtures):
        for pair in _keys(fixture).items():
            entries.append((dumps(pair), dumps(_keys(fixture)), index))
    return sorted(entries)


def _candidates(fixtures: FixtureSet, given: JsonObject) -> Iterator[Fixture]:
    entries = _sorted_by_argument(fixtures)
    near = set(range(min(_NEIGHBOURS, len(fixtures.fixtures))))
    for pair in given.items():
        at = bisect(entries, (dumps(pair), dumps(given), 0))
        for _, _, index in entries[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]:
            near.add(index)
    for index in sorted(near):
        yield fixtures.fixtures[index]


def _differences(fixture: Fixture, arguments: JsonObject, schema: JsonObject) -> list[str]:
    if fixture.rules.arguments is None:
        return list(map(str, matcher.differences(fixture.rules.when, arguments)))
    given = normalised(arguments, schema)
    recorded = normalised(fixture.rules.arguments, schema)
    phrases = []
    for key in given | recorded:
        here, there = given.get(key, matcher.MISSING), recorded.get(key, matcher.MISSING)
        if here != there:
            phrases.append(f"{key} is {matcher.shown(here)} here and {matcher.shown(there)} there")
    return phrases


class _Miss(NamedTuple):
    """A fixture that does not answer a call."""

    fixture: Fixture
    differences: list[str]
    shared: int  # arguments that are the same

    @property
    def distance(self) -> tuple[int, int]:
        return len(self.differences), -self.shared


def _misses(sets: Sequence[FixtureSet], arguments: JsonObject) -> Iterator[_Miss]:
    for each in sets:
        for fixture in _candidates(each, normalised(arguments, each.schema)):
            shared = sum(arguments.get(key) == value for key, value in _keys(fixture).items())
            yield _Miss(fixture, _differences(fixture, arguments, each.schema), shared)


def nearest(sets: Sequence[FixtureSet], arguments: JsonObject) -> str:
    """Describes the nearest fixture: fewest differing arguments, then most equal ones, then the most similar text."""
    misses = list(_misses(sets, arguments))
    if not misses:
        return "the tool has no fixture"
    least = min(miss.distance for miss in misses)
    by_looks: dict[str, _Miss] = {}
    for miss in misses:
        if miss.distance == least:
            by_looks.setdefault(dumps(_keys(miss.fixture))[:200], miss)
    (most_alike,) = get_close_matches(dumps(arguments)[:200], by_looks, n=1, cutoff=0)
    miss = by_looks[most_alike]
    why = "; ".join(miss.differences) or "it is used up, or its when_state does not hold"
    return f"the nearest is at {miss.fixture.where(())}: {why}"
