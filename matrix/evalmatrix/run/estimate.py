"""Estimates a plan's trials, calls and cost for `--dry-run`. Nothing is sent."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from evalmatrix.base.jsonvalue import encode
from evalmatrix.providers import prices, prompt_cache
from evalmatrix.providers.target import Target
from evalmatrix.run.judge import is_simulated
from evalmatrix.run.plan import Plan
from evalmatrix.run.played_results import MAX_KNOWN_CHARACTERS
from evalmatrix.run.prompts import full_prompt
from evalmatrix.run.users import user_prompt
from evalmatrix.scripts.script import Script
from evalmatrix.suites.case import Case
from evalmatrix.suites.fixtures import FixtureSet
from evalmatrix.transcript import total_cost

# In tokens.
SHORT_REPLY = 20
LONG_REPLY = 1000
JUDGE_PROMPT = 350
ATTACHMENT_TOKENS = 1500
CACHED_AT_BEST = 1024  # a shorter prompt is not cached, and models differ
CACHED_AT_WORST = 4096


class Amount(NamedTuple):
    trials: int
    calls: int
    cost: float | None


class Estimate(NamedTuple):
    """Low: cases follow their references, in short replies. High: they run to `max_turns`, in long ones."""

    low: Amount
    high: Amount


def _opening_tokens(case: Case, target: Target, said: list[str]) -> int:
    sent = [full_prompt(target, case), case.offer.specs, said]
    extras = [extra for extra in (case.history, case.settings.output_schema) if extra]
    return len(encode(sent + extras)) // prices.BYTES_A_TOKEN + ATTACHMENT_TOKENS * len(case.attached)


class _Tokens(NamedTuple):
    """The size of a conversation."""

    opening: int
    growth: int  # from one call to the next
    reply: int
    calls: int

    def cost(self, case: Case, target: Target, high: bool) -> float | None:
        """Prices a conversation. With the prompt cache, each call reads what the previous one wrote."""
        sent = self.calls * self.opening + self.growth * self.calls * (self.calls - 1) // 2
        received = self.calls * self.reply
        least_cached = CACHED_AT_WORST if high else CACHED_AT_BEST
        if not prompt_cache.caches(target) or self.opening < least_cached:
            return prices.estimate(target, sent, received)
        written = self.opening + self.growth * (self.calls - 1)
        if not high:
            written -= len(encode([full_prompt(target, case), case.offer.specs])) // prices.BYTES_A_TOKEN
        return prices.estimate(target, sent, received, read=sent - written, written=written)


def _judge_requests(case: Case, talk: _Tokens, turns: int, known: int, high: bool) -> Iterator[tuple[str | None, int]]:
    """Yields each judge request of a trial: the judge that the suite names, if any, and the tokens sent.

    `known` is the size, in tokens, of the results that a played result is drawn from.
    """
    for rubric in case.rubrics():
        yield case.judge_of(rubric), talk.opening + talk.growth * talk.calls
    named = case.settings.judge_target
    if case.reads_claims():
        tools = len(encode([tool.spec for tool in case.write_tools()])) // prices.BYTES_A_TOKEN
        yield from [(named, tools + talk.reply)] * (talk.calls if high else 1)
    if case.settings.play_gaps and high:
        yield from [(named, known)] * (talk.calls - turns)


class _Sizer:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._sizes: dict[int, tuple[int, int]] = {}

    def _sizes_of(self, case: Case) -> list[tuple[int, int]]:
        """For each set of fixtures, the bytes of its largest answer and of all its answers."""
        sizes: list[tuple[int, int]] = []
        for tool in case.offer.tools:
            sizes += map(self._size, case.fixture_sets(tool))
        return sizes

    def _size(self, fixtures: FixtureSet) -> tuple[int, int]:
        if id(fixtures) not in self._sizes:
            answers = [len(encode([rules.returns, rules.sequence])) for rules, _, _ in fixtures.fixtures]
            self._sizes[id(fixtures)] = max(answers, default=0), sum(answers)
        return self._sizes[id(fixtures)]

    def _largest_result(self, case: Case) -> int:
        return max((largest for largest, _ in self._sizes_of(case)), default=0) // prices.BYTES_A_TOKEN

    def _known_results(self, case: Case) -> int:
        return min(sum(whole for _, whole in self._sizes_of(case)), MAX_KNOWN_CHARACTERS) // prices.BYTES_A_TOKEN

    def _longest(self, case: Case, target: Target) -> tuple[int, _Tokens]:
        """Returns the number of user turns and the size of the longest conversation."""
        turns = case.most_user_turns
        opening = _opening_tokens(case, target, [turn.user for turn in case.turns])
        growth = LONG_REPLY + self._largest_result(case)
        return turns, _Tokens(opening, growth, LONG_REPLY, calls=case.settings.max_turns * turns)

    def _shortest(self, case: Case, target: Target) -> tuple[int, _Tokens]:
        turns = max(len(case.turns), len(Script.of(case).approved))
        opening = _opening_tokens(case, target, [case.turns[0].user])
        return turns, _Tokens(opening, SHORT_REPLY, SHORT_REPLY, calls=max(len(case.reference), turns))

    def trial(self, case: Case, target: Target, high: bool) -> tuple[int, list[float | None]]:
        """One trial's model calls, and what they cost: the target's, the judges' and a played user's."""
        turns, talk = self._longest(case, target) if high else self._shortest(case, target)
        calls = talk.calls
        costs = [talk.cost(case, target, high)]
        for named, sent in _judge_requests(case, talk, turns, self._known_results(case), high):
            judge = self._plan.judge_for(target.name, named)
            if not is_simulated(judge):
                calls += 1
                costs.append(prices.estimate(self._plan.judges[judge], JUDGE_PROMPT + sent, talk.reply))
        if case.goal:
            user_calls, user_cost = self._played_user(case, turns, talk.reply)
            calls += user_calls
            costs.append(user_cost)
        return calls, costs

    def _played_user(self, case: Case, turns: int, reply: int) -> tuple[int, float | None]:
        """Estimates a played user: one call per turn that is not written out, and one more to end the conversation."""
        written = sum(bool(turn.user) for turn in case.turns)
        calls = min(turns + 1, case.most_user_turns) - written
        opening = len(user_prompt(case)) // prices.BYTES_A_TOKEN
        sent = calls * opening + (SHORT_REPLY + reply) * calls * (calls - 1) // 2
        return calls, prices.estimate(self._plan.users[case.user_target], sent, calls * reply)


def estimate(plan: Plan, most: int, kept: Mapping[tuple[str, str], int]) -> dict[str, Estimate]:
    """Estimates each target. `most` is the most trials that a case may get; `kept` counts those that a resume keeps."""
    sizer = _Sizer(plan)

    def amount(target: Target, *, high: bool) -> Amount:
        amounts = []
        for case in plan.cases.values():
            trials = plan.manifest.planned(target.name, case.id)
            if high:
                trials = max(trials, most)
            trials -= kept.get((target.name, case.id), 0)
            if trials <= 0:
                continue
            calls, costs = sizer.trial(case, target, high)
            cost = total_cost(costs)
            if cost is not None:
                cost *= trials
            amounts.append(Amount(trials, trials * calls, cost))
        return _added(amounts)

    estimates = {}
    for name, target in plan.targets.items():
        estimates[name] = Estimate(amount(target, high=False), amount(target, high=True))
    return estimates


def _added(amounts: Sequence[Amount]) -> Amount:
    if not amounts:
        return Amount(0, 0, 0.0)
    trials, calls, costs = zip(*amounts, strict=True)
    return Amount(sum(trials), sum(calls), total_cost(costs))


def total(estimates: Iterable[Estimate]) -> Estimate:
    lows, highs = zip(*estimates, strict=True)
    return Estimate(_added(lows), _added(highs))
