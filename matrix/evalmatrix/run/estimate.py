"""What a plan would take, for `--dry-run`. Nothing is sent."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from evalmatrix.base.jsonvalue import encode
from evalmatrix.providers import prices, prompt_cache
from evalmatrix.providers.target import Target
from evalmatrix.run.plan import Plan
from evalmatrix.run.prompts import system_for
from evalmatrix.run.users.played import instructions
from evalmatrix.scripts.script import Script
from evalmatrix.suites.case import Case
from evalmatrix.transcript import total_cost

SHORT_REPLY, LONG_REPLY = 20, 1000  # tokens
JUDGE_PROMPT = 200
ATTACHMENT_TOKENS = 1500
CACHED_AT_BEST, CACHED_AT_WORST = 1024, 4096  # tokens: a shorter prompt is not cached, and models differ


class Amount(NamedTuple):
    trials: int
    calls: int
    cost: float | None


class Estimate(NamedTuple):
    """Low: every case goes as its reference does, in short replies. High: each runs to `max_turns`, in long ones."""

    low: Amount
    high: Amount


def _opening_tokens(case: Case, target: Target, said: list[str]) -> int:
    sent = [system_for(target, case), case.offer.specs, said]
    extras = [extra for extra in (case.history, case.settings.output_schema) if extra]
    return len(encode(sent + extras)) // prices.BYTES_A_TOKEN + ATTACHMENT_TOKENS * len(case.attached)


class _Conversation(NamedTuple):
    """In tokens."""

    opening: int
    growth: int  # from one call to the next
    reply: int
    calls: int

    def cost(self, case: Case, target: Target, high: bool) -> float | None:
        """With the prompt cache a call reads what the one before wrote. At best the prompt is there from the start."""
        sent = self.calls * self.opening + self.growth * self.calls * (self.calls - 1) // 2
        received = self.calls * self.reply
        least_cached = CACHED_AT_WORST if high else CACHED_AT_BEST
        if not prompt_cache.caches(target) or self.opening < least_cached:
            return prices.estimate(target, sent, received)
        written = self.opening + self.growth * (self.calls - 1)
        if not high:
            written -= len(encode([system_for(target, case), case.offer.specs])) // prices.BYTES_A_TOKEN
        return prices.estimate(target, sent, received, read=sent - written, written=written)


class _Sizer:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._sizes: dict[int, int] = {}

    def _largest_result(self, case: Case) -> int:
        sets = [each for tool in case.offer.tools for each in case.fixture_sets(tool)]
        for each in sets:
            if id(each) not in self._sizes:
                answers = (len(encode([rules.returns, rules.sequence])) for rules, _, _ in each.fixtures)
                self._sizes[id(each)] = max(answers, default=0)
        return max((self._sizes[id(each)] for each in sets), default=0) // prices.BYTES_A_TOKEN

    def trial(self, case: Case, target: Target, high: bool) -> tuple[int, list[float | None]]:
        """One trial's model calls, and what they and its gradings cost."""
        turns = case.most_user_turns if high else max(len(case.turns), len(Script.of(case).approved))
        calls = case.settings.max_turns * turns if high else max(len(case.reference), turns)
        reply = LONG_REPLY if high else SHORT_REPLY
        growth = reply + (self._largest_result(case) if high else 0)
        said = [turn.user for turn in case.turns[: None if high else 1]]
        opening = _opening_tokens(case, target, said)
        costs = [_Conversation(opening, growth, reply, calls).cost(case, target, high)]
        for rubric in case.rubrics():
            judge = self._plan.judges[case.judge_of(rubric)]
            costs.append(prices.estimate(judge, JUDGE_PROMPT + opening + growth * calls, reply))
        calls += len(costs) - 1
        if case.goal:
            user_calls, user_cost = self._played_user(case, turns, reply)
            return calls + user_calls, [*costs, user_cost]
        return calls, costs

    def _played_user(self, case: Case, turns: int, reply: int) -> tuple[int, float | None]:
        """It speaks in each turn that the case does not write out, and once more to hang up unless it is cut off."""
        written = sum(bool(turn.user) for turn in case.turns)
        calls = min(turns + 1, case.most_user_turns) - written
        opening = len(instructions(case)) // prices.BYTES_A_TOKEN
        sent = calls * opening + (SHORT_REPLY + reply) * calls * (calls - 1) // 2
        return calls, prices.estimate(self._plan.users[case.user_target], sent, calls * reply)


def estimate(plan: Plan, most: int, kept: Mapping[tuple[str, str], int]) -> dict[str, Estimate]:
    """`most` trials are what a case can get at the high end. `kept` are those that a resume has, by target and case."""
    sizer = _Sizer(plan)

    def amount(target: Target, high: bool) -> Amount:
        amounts = []
        for case in plan.cases.values():
            planned = plan.manifest.planned(target.name, case.id)
            trials = (max(planned, most) if high else planned) - kept.get((target.name, case.id), 0)
            if trials <= 0:
                continue
            calls, costs = sizer.trial(case, target, high)
            cost = total_cost(costs)
            amounts.append(Amount(trials, trials * calls, cost and trials * cost))
        return _added(amounts)

    return {name: Estimate(amount(target, False), amount(target, True)) for name, target in plan.targets.items()}


def _added(amounts: Sequence[Amount]) -> Amount:
    trials = sum(amount.trials for amount in amounts)
    calls = sum(amount.calls for amount in amounts)
    return Amount(trials, calls, total_cost(amount.cost for amount in amounts))


def total(estimates: Iterable[Estimate]) -> Estimate:
    lows, highs = zip(*estimates, strict=True)
    return Estimate(_added(lows), _added(highs))
