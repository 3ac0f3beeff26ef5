"""One trial's state, and how fixtures answer calls and change it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.suites import matcher
from evalmatrix.suites.fixtures import Fixture, FixtureSet


class ToolAnswer(NamedTuple):
    content: Json
    failure: str = ""  # "error", "timeout", or NOT_PLAYED where the judge's model gave no result
    done: bool = False  # the tool did its work, whatever the model is told
    status: str | None = None
    fixtures: tuple[str, ...] = ()
    ends_turn: bool = False
    played: bool = False  # by the judge's model
    cost: float | None = 0.0  # USD, of playing it


NOT_PLAYED = "not_played"
OK = {"ok": True}
TIMED_OUT = {"error": "timeout", "message": "The tool did not answer in time."}


class FixtureState:
    """One trial's state, and its memory of which fixtures have answered."""

    def __init__(self, state: JsonObject) -> None:
        self.state = deepcopy(state)
        self._answered: Counter[int] = Counter()

    def answer(self, sets: Sequence[FixtureSet], arguments: JsonObject) -> ToolAnswer | None:
        """Answers a call from the first matching fixture, or returns None."""
        available = self._available(sets, arguments)
        fixture = next(available, None)
        if fixture is None:
            return None
        answer = self._play(fixture, arguments)
        if fixture.rules.timeout != "after_effect":
            return answer
        for behind in available:  # the next fixture without a timeout takes effect, unknown to the model
            if not behind.rules.timeout:
                unseen = self._play(behind, arguments)
                fixtures = answer.fixtures + unseen.fixtures
                return answer._replace(content=unseen.content, done=unseen.done, fixtures=fixtures)
        return answer._replace(done=True)

    def _available(self, sets: Sequence[FixtureSet], arguments: JsonObject) -> Iterator[Fixture]:
        for each in sets:
            for fixture in each.matching(arguments):
                used_up = self._answered[id(fixture)] == fixture.rules.times
                if not used_up and matcher.matches(fixture.rules.when_state, self.state):
                    yield fixture

    def _play(self, fixture: Fixture, arguments: JsonObject) -> ToolAnswer:
        rules = fixture.rules
        earlier_answers = self._answered[id(fixture)]
        self._answered[id(fixture)] += 1
        for key, value in rules.set.items():
            self.state[key] = self._filled(value, arguments)
        for key, amount in rules.add.items():
            self.state[key] = _sum(self.state.get(key, 0), self._filled(amount, arguments))
        answer = ToolAnswer(OK, status=rules.status, fixtures=(fixture.fingerprint,), ends_turn=rules.ends_turn)
        if rules.timeout:
            return answer._replace(failure="timeout")
        if rules.error is not None:
            return answer._replace(content={"error": self._filled(rules.error, arguments)}, failure="error")
        results = rules.sequence or [rules.returns]
        result = results[min(earlier_answers, len(results) - 1)]
        return answer._replace(content=self._filled(result, arguments), done=True)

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
    """Adds numbers without rounding noise, or appends to a list. Anything else makes the total unknown."""
    if isinstance(total, list):
        return [*total, amount]
    if isinstance(total, int | float) and isinstance(amount, int | float):
        return round(total + amount, 9)
    return None
