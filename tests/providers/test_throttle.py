"""The limits, in simulated time, against servers that refuse in different ways."""

import heapq
import itertools
import math
import random

import pytest

from evalmatrix.errors import Transient
from evalmatrix.providers.limits.throttle import Allowance, Learner
from evalmatrix.providers.retries import Health
from evalmatrix.providers.target import Limits


def simulate(refuses, requests, latency, limits=Limits(22)):  # noqa: B008
    """Seconds and refusals to get `requests` answered. `refuses(now, in_flight)` gives a wait hint, or False."""
    learner, allowance = Learner(), Allowance(limits)
    now, unsent, refusals, events, serials = 0.0, requests, 0, [], itertools.count()
    while unsent or events:
        ready = max(now, learner.ready_at(), allowance.ready_at()) if unsent else math.inf
        if events and events[0][0] <= ready:
            at, _, ticket, hint = heapq.heappop(events)
            now = max(now, at)
            learner.in_flight -= 1
            allowance.in_flight -= 1
            if hint is False:
                learner.answered(ticket, now)
            else:
                learner.refused(ticket, hint, now)
                unsent, refusals = unsent + 1, refusals + 1
        else:
            now, unsent = ready + 0.0005, unsent - 1
            allowance.take(now)
            hint = refuses(now, sum(event[3] is False for event in events))
            heapq.heappush(
                events, (now + (latency if hint is False else 0.002), next(serials), learner.take(now), hint)
            )
    return now, refusals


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


@pytest.mark.parametrize("hint", [1.0, None, 0.0])
@pytest.mark.parametrize(("rate", "latency"), [(10, 0.002), (50, 0.002), (10, 0.5), (2, 2)])
def test_a_token_buckets_rate_is_learnt(rate, latency, hint):
    seconds, refusals = simulate(bucket(lambda _: rate, hint), rate * 120, latency)
    assert seconds < 120 * 1.15
    assert refusals < rate * 120 * 0.1 + 30


def test_a_limit_that_is_lifted_is_noticed():
    assert simulate(bucket(lambda now: 5 if now < 10 else 1000), 3000, 0.05)[0] < 80


def test_a_quota_for_each_minute_is_used_up_with_few_refusals():
    used = {}

    def refuses(now, _):
        used[now // 60] = used.get(now // 60, 0) + 1
        return used[now // 60] > 100 and 60 - now % 60

    seconds, refusals = simulate(refuses, 1000, 1.0)
    assert seconds < 660 and refusals < 50


def test_a_limit_on_concurrency_is_learnt():
    seconds, refusals = simulate(lambda _, in_flight: in_flight >= 4 and 1.0, 1000, 0.5)
    assert seconds < 1000 / 4 * 0.5 * 1.2 and refusals < 30


def test_stray_refusals_do_not_bring_a_target_to_a_crawl():
    chance = random.Random(1)
    unhindered = simulate(lambda *_: False, 2000, 2.0)[0]
    assert simulate(lambda *_: chance.random() < 0.02 and 1.0, 2000, 2.0)[0] < unhindered * 1.6


def test_an_unthrottled_target_is_barely_held_back():
    assert simulate(lambda *_: False, 1024, 0.2, Limits(86))[0] < 2.4 + 0.4


def test_a_configured_rate_draws_no_refusal():
    seconds, refusals = simulate(bucket(lambda _: 10), 600, 0.1, Limits(22, requests_per_minute=600))
    assert refusals == 0 and seconds < 61


@pytest.mark.parametrize(("throttled", "answered", "seconds"), [(0, 0, 20), (0, 1, 30), (1, 0, 25), (1, 1, 180)])
def test_how_long_a_silent_target_is_given(throttled, answered, seconds):
    health, failure = Health(), Transient("No", throttled=bool(throttled))
    if answered:
        health.answered(0)
    assert next(now for now in range(999) if health.failed(failure, now, now)) == seconds


def test_a_reply_restarts_the_patience():
    health = Health()
    for now in range(200):
        assert not health.failed(Transient("No"), now, now)
        if now % 15 == 0:
            health.answered(now)
