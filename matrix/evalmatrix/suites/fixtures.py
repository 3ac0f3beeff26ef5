"""Fixtures: which one answers a call, what it says, and how it changes a trial's state."""

import heapq
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple

from evalmatrix.jsonvalue import Json, JsonObject, dumps, fingerprint
from evalmatrix.suites import matcher
from evalmatrix.suites.format import FixtureFile
from evalmatrix.validation import Where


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
        self.schema = schema
        self._exact: dict[str, list[int]] = {}
        self._by_value: dict[tuple[str, Json], list[int]] = {}
        self._others: list[int] = []
        for index, (rules, _, _) in enumerate(fixtures):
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


class Answer(NamedTuple):
    content: Json
    failure: str = ""  # "error" or "timeout"
    done: bool = False  # the tool did its work, whatever the model is told
    status: str | None = None
    fixtures: tuple[str, ...] = ()
    ends_turn: bool = False


TIMED_OUT = {"error": "timeout", "message": "The tool did not answer in time."}


class World:
    """One trial's state, and its memory of which fixtures have answered."""

    def __init__(self, state: JsonObject) -> None:
        self.state = deepcopy(state) if state else {}
        self._answered: Counter[int] = Counter()

    def answer(self, sets: Sequence[FixtureSet], arguments: JsonObject) -> Answer | None:
        """None if no fixture answers."""
        available = (
            fixture
            for each in sets
            for fixture in each.matching(arguments)
            if self._answered[id(fixture)] != fixture.rules.times
            and matcher.matches(fixture.rules.when_state, self.state)
        )
        if (fixture := next(available, None)) is None:
            return None
        answer = self._play(fixture, arguments)
        if fixture.rules.timeout != "after_effect":
            return answer
        if (behind := next((each for each in available if not each.rules.timeout), None)) is None:
            return answer._replace(done=True)
        unseen = self._play(behind, arguments)
        return answer._replace(content=unseen.content, done=unseen.done, fixtures=answer.fixtures + unseen.fixtures)

    def _play(self, fixture: Fixture, arguments: JsonObject) -> Answer:
        rules, earlier = fixture.rules, self._answered[id(fixture)]
        self._answered[id(fixture)] += 1
        for key, value in rules.set.items():
            self.state[key] = self._filled(value, arguments)
        for key, amount in rules.add.items():
            self.state[key] = _sum(self.state.get(key, 0), self._filled(amount, arguments))
        answer = Answer({"ok": True}, "timeout", False, rules.status, (fixture.fingerprint,), rules.ends_turn)
        if rules.timeout:
            return answer
        if rules.error is not None:
            return answer._replace(content={"error": self._filled(rules.error, arguments)}, failure="error")
        value = rules.sequence[min(earlier, len(rules.sequence) - 1)] if rules.sequence else rules.returns
        return answer._replace(content=self._filled(value, arguments), failure="", done=True)

    def _filled(self, value: Json, arguments: JsonObject) -> Json:
        """A copy of `value` with `{$argument: name}` and `{$state: name}` replaced."""
        if isinstance(value, list):
            return [self._filled(item, arguments) for item in value]
        if not isinstance(value, dict):
            return value
        for word, source in (("$argument", arguments), ("$state", self.state)):
            if len(value) == 1 and isinstance(value.get(word), str):
                return deepcopy(source.get(value[word]))
        return {key: self._filled(item, arguments) for key, item in value.items()}


def _sum(total: Json, amount: Json) -> Json:
    """Numbers add, without binary dust; a list grows; anything else leaves the total unknown."""
    if isinstance(total, list):
        return [*total, amount]
    numbers = isinstance(total, int | float) and isinstance(amount, int | float)
    return round(total + amount, 9) if numbers else None
