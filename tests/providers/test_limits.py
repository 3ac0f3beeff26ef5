"""The limits, in simulated time, against servers that queue and refuse in different ways."""

import heapq
import itertools
import math
import random
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from statistics import mean, median

import pytest

from evalmatrix.providers.limits.capacity import Capacity, ConfiguredLimits
from evalmatrix.providers.limits.headroom import Headroom
from evalmatrix.providers.target import Limits
from evalmatrix.transcript import Usage

REFUSAL_SECONDS = 0.002


def never(now, in_flight):
    return False


@dataclass
class Run:
    """`refuses(now, in_flight)` gives a wait hint, or False. `latency` is seconds, or a function that draws them."""

    requests: int
    latency: object
    refuses: object = never
    limits: Limits = field(default_factory=Limits)
    slots: int = 0
    loading: float = 0.0  # seconds before the server begins
    headers: object = dict

    def __post_init__(self):
        self.capacity, self.allowance = Capacity(), ConfiguredLimits(self.limits)
        self.seconds = self.work = 0.0
        self.refusals = self.peak = self.serving = 0
        self.latencies, self.events, self.serials = [], [], itertools.count()
        self.free_at = [self.loading] * self.slots
        while self.requests or self.events:
            learnt = self.capacity.ready_at(windowed=not self.limits.concurrency)
            ready = max(self.seconds, learnt, self.allowance.ready_at()) if self.requests else math.inf
            if self.events and self.events[0][0] <= ready:
                at, _, action = heapq.heappop(self.events)
                self.seconds = max(self.seconds, at)
                action()
            else:
                self.seconds = ready + 0.0005
                self.send()

    def later(self, at, action):
        heapq.heappush(self.events, (at, next(self.serials), action))

    def send(self):
        now = self.seconds
        self.requests -= 1
        self.allowance.take(now)
        ticket, hint = self.capacity.take(now), self.refuses(now, self.serving)
        if hint is not False:
            self.later(now + REFUSAL_SECONDS, lambda: self.refused(ticket, hint))
            return
        self.serving += 1
        self.peak = max(self.peak, self.serving)
        takes = self.latency() if callable(self.latency) else self.latency
        self.work += takes
        done = now + takes
        if self.slots:
            done = max(now, heapq.heappop(self.free_at)) + takes
            heapq.heappush(self.free_at, done)
        headers = self.headers()
        self.later(done, lambda: self.answered(ticket, headers))

    def leave(self):
        self.capacity.in_flight -= 1
        self.allowance.in_flight -= 1

    def answered(self, ticket, headers):
        self.leave()
        self.serving -= 1
        self.latencies.append(self.seconds - ticket.sent.at)
        self.capacity.told(ticket, headers, Usage(input=100), self.seconds)
        self.capacity.answered(ticket)
        self.capacity.timed(ticket, "target", self.latencies[-1])

    def refused(self, ticket, hint):
        self.leave()
        self.refusals += 1
        self.capacity.refused(ticket, hint, self.seconds)
        self.later(self.seconds + (hint or 0.4), self.retry)

    def retry(self):
        self.requests += 1


def varied(seed, fold=1):
    """About a second, or up to `fold` times that."""
    chance = random.Random(seed)
    return lambda: fold ** chance.random() * chance.lognormvariate(0, 0.3)


def bucket(rate, hint=1.0, capacity=None):
    """`rate` is a function of time."""
    tokens, then = capacity or rate(0), 0.0

    def refuses(now, _):
        nonlocal tokens, then
        tokens, then = min(capacity or rate(now), tokens + (now - then) * rate(now)), now
        if tokens < 1:
            return hint
        tokens -= 1
        return False

    return refuses


def strays(seed, share):
    chance = random.Random(seed)
    return lambda *_: chance.random() < share and 1.0


FIXED = Limits(22)


@pytest.mark.parametrize("fold", [1, 5])
def test_a_server_that_keeps_up_soon_gets_hundreds_of_calls(fold):
    runs = [Run(4000, varied(seed, fold)) for seed in range(3)]
    assert all(run.peak == 512 and run.seconds < 25 * mean(run.latencies) for run in runs)


def test_the_window_grows_without_waiting_for_the_slow_calls_of_each_round():
    assert median(Run(512, varied(seed)).seconds for seed in range(9)) < 7  # simulated; whole rounds take 7.6


@pytest.mark.parametrize("fold", [1, 5])
@pytest.mark.parametrize("slots", [1, 2, 4, 8, 24])
def test_a_server_that_queues_is_kept_busy_and_its_latency_stays_honest(slots, fold):
    runs = [Run(100 * max(4, slots), varied(seed, fold), slots=slots) for seed in range(5)]
    assert median(sum(run.latencies) / run.work for run in runs) < 1.35
    assert median(run.seconds / (run.work / slots) for run in runs) < 1.2


def test_waiting_for_a_model_to_load_is_not_taken_for_its_usual_time():
    assert median(Run(400, varied(1), slots=4, loading=20).latencies) < 1.5


@pytest.mark.parametrize("limits", [FIXED, Limits()])
@pytest.mark.parametrize("hint", [1.0, None, 0.0])
@pytest.mark.parametrize(("rate", "latency"), [(10, 0.002), (50, 0.002), (10, 0.5), (2, 2)])
def test_a_token_buckets_rate_is_learnt(rate, latency, hint, limits):
    run = Run(rate * 120, latency, bucket(lambda _: rate, hint), limits)
    assert run.seconds < 120 * 1.15
    assert run.refusals < rate * 120 * 0.1 + 30


def test_a_limit_that_is_lifted_is_noticed():
    assert Run(3000, 0.05, bucket(lambda now: 5 if now < 10 else 1000), FIXED).seconds < 80


def test_a_limit_that_is_lowered_is_noticed():
    run = Run(1000, 0.05, bucket(lambda now: 50 if now < 10 else 5))
    assert run.seconds < 115 and run.refusals < 50


def test_a_quota_for_each_minute_is_used_up_with_few_refusals():
    used = {}

    def refuses(now, _):
        used[now // 60] = used.get(now // 60, 0) + 1
        return used[now // 60] > 100 and 60 - now % 60

    run = Run(1000, 1.0, refuses, FIXED)
    assert run.seconds < 660 and run.refusals < 50


@pytest.mark.parametrize("limits", [FIXED, Limits()])
def test_a_limit_on_concurrency_is_learnt(limits):
    run = Run(1000, 0.5, lambda _, in_flight: in_flight >= 4 and 1.0, limits)
    assert run.seconds < 1000 / 4 * 0.5 * 1.2 and run.refusals < 30


def test_stray_refusals_do_not_bring_a_target_to_a_crawl():
    assert Run(2000, 2.0, strays(1, 0.02), FIXED).seconds < Run(2000, 2.0, never, FIXED).seconds * 1.1


@pytest.mark.parametrize("share", [0.1, 0.2])
def test_a_share_of_requests_refused_at_random_is_no_rate_limit(share):
    times = [Run(800, varied(seed), strays(seed, share)).seconds for seed in range(15)]
    assert median(times) < 20 and max(times) < 50


@pytest.mark.parametrize("refused", [(50, 53), (50, 51), (1, 2), (50, 300)])
def test_two_refusals_cost_no_more_than_their_wait(refused):
    serials = itertools.count(1)
    assert Run(500, 0.2, lambda *_: next(serials) in refused and 1.0).seconds < Run(500, 0.2).seconds + 1.3


def test_an_unthrottled_target_is_barely_held_back():
    assert Run(1024, 0.2, never, Limits(86)).seconds < 2.4 + 0.4


def test_a_configured_rate_draws_no_refusal():
    run = Run(600, 0.1, bucket(lambda _: 10), Limits(22, requests_per_minute=600))
    assert run.refusals == 0 and run.seconds < 61


class SharedKey:
    """600 requests a minute, of which production takes 4 a second. It tells what is left in OpenAI's headers."""

    def __init__(self):
        self.left, self.lowest, self.then = 600.0, 600.0, 0.0

    def refuses(self, now, _):
        self.left = min(600.0, self.left + (now - self.then) * (10 - 4)) - 1
        self.then, self.lowest = now, min(self.lowest, self.left)
        return self.left < 0 and 1.0

    def headers(self):
        told = {"limit": "600", "remaining": str(int(self.left)), "reset": f"{(600 - self.left) / 10:.3f}s"}
        return {f"x-ratelimit-{name}-requests": value for name, value in told.items()}


def test_a_run_leaves_room_for_production_traffic_and_uses_the_rest():
    key = SharedKey()
    run = Run(2250, varied(1), key.refuses, headers=key.headers)
    assert run.refusals == 0 and key.lowest > 100
    assert run.seconds < (2250 - 450) / 6 * 1.05


def anthropic_input(remaining, reset):
    told = {"limit": "60000", "remaining": str(remaining), "reset": reset}
    return {f"anthropic-ratelimit-input-tokens-{name}": value for name, value in told.items()}


def openai_tokens(limit, remaining, reset):
    return {
        "x-ratelimit-limit-tokens": limit,
        "x-ratelimit-remaining-tokens": remaining,
        "x-ratelimit-reset-tokens": reset,
    }


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        (lambda: openai_tokens("60000", "59000", "1s"), 0),
        (lambda: openai_tokens("60000", "0", "1m0s"), 21),  # the reserve of 15,000, and 6,000 for the request
        (lambda: openai_tokens("60000", "0", "30"), 10.5),
        (lambda: openai_tokens("60000", "0", ""), 21),
        (lambda: openai_tokens("6000", "0", "60000ms"), 60),  # one request takes it all
        (lambda: openai_tokens("60000", "0", "23h59m"), 0),  # a daily quota
        (lambda: openai_tokens("0", "0", "1s"), 0),
        (lambda: openai_tokens("many", "-1", "soon"), 0),
        (lambda: anthropic_input(0, (datetime.now(UTC) + timedelta(hours=1)).isoformat()), 16),  # cache reads are free
        (lambda: anthropic_input(0, "2001-01-01T00:00:00Z"), 16),
        (lambda: anthropic_input(16000, "Tomorrow"), 0),
    ],
)
def test_each_vendors_rate_limit_headers_are_read(headers, wait):
    headroom = Headroom()
    headroom.read(headers(), Usage(input=1000, cache_read=5000), 0, 0.0)
    assert max(0, headroom.ready_at(1)) == pytest.approx(wait)
