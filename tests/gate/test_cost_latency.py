import pytest

from builders import TARGET, manifest, row, rows, save, steady, store, stored_run, summarize
from evalmatrix.providers.rates import Rates
from evalmatrix.transcript import Usage

FIVE = steady(20, "ppppp")
OLD = "local:old"


@pytest.mark.parametrize(
    ("usage", "verdict"),
    [
        (Usage(input=1200, output=120), "pass"),
        (Usage(input=1300, output=130), "fail"),
        (Usage(input=100, cache_read=1900, output=100), "fail"),
        (Usage(input=1000, output=100, reasoning=100), "fail"),
        (Usage(cache_write=1000, output=100), "pass"),
    ],
)
def test_cost_is_compared_blind_to_the_prompt_cache(gate, usage, verdict):
    assert gate(FIVE, FIVE, each={"usage": usage, "cost": 0.5 if verdict == "pass" else 0.0}).verdict == verdict


def test_a_new_price_for_the_same_model_is_no_regression(gate):
    target = gate(FIVE, FIVE, targets={TARGET: {"rates": Rates(input=9.0, output=9.0)}})
    assert (target.verdict, target.change.cost) == ("pass", 0)


def test_another_model_is_repriced_at_the_date_of_the_run(gate):
    stale = Rates(input=0.001, output=0.001, vendor="openai", matched="gpt-4o", date="2025-01-01")
    today = {TARGET: {"model": "two", "rates": Rates(input=1.0, output=4.0, date="2026-01-01")}}
    target = gate(FIVE, FIVE, saved={"targets": {TARGET: {"rates": stale}}}, targets=today)
    assert (target.verdict, target.change.cost) == ("pass", -0.6)


def test_a_costlier_model_fails(gate):
    target = gate(FIVE, FIVE, targets={TARGET: {"model": "two", "rates": Rates(input=2.0, output=8.0)}})
    assert "rose from $0.0014 in the baseline to $0.0028 (+100%; the tolerance is +20%)" in target.reasons[0]


def test_an_unknown_cost_is_said_to_be_left_out(gate):
    target = gate(FIVE, FIVE, each={"usage": None, "cost": None})
    assert (target.verdict, target.metrics.cost, target.metrics.tokens, target.change.cost) == ("pass", *[None] * 3)
    assert any("cost was not compared" in note for note in target.warnings)


def test_a_rise_on_too_few_trials_is_undecided(gate):
    assert gate({"a": "p"}, {"a": "p"}, each={"usage": Usage(input=2000)}).verdict == "undecided"


@pytest.mark.parametrize(
    ("costly", "tokens", "verdict"), [(1, 60_000, "pass"), (1, 900_000, "undecided"), (5, 12_000, "fail")]
)
def test_one_outlier_is_not_a_case_that_always_costs_more(tmp_path, costly, tokens, verdict):
    save(stored_run(tmp_path, steady(20, "p" * 10)), tmp_path)
    trials = rows(FIVE) + [row("case-03", n + 1, usage=Usage(input=tokens)) for n in range(costly)]
    target = summarize(store(tmp_path, manifest(list(FIVE)), trials), tmp_path).targets[TARGET]
    assert target.verdict == verdict
    assert "most in case-03" in (target.reasons or target.warnings)[0]


@pytest.mark.parametrize(
    ("before", "now", "in_run", "stored"),
    [(1.0, 1.5, "pass", "pass"), (1.0, 1.8, "fail", "pass"), (1.0, 2.2, "fail", "fail"), (0.01, 0.2, "pass", "pass")],
)
def test_latency_has_a_floor_and_more_room_against_a_baseline(tmp_path, before, now, in_run, stored):
    old, new = rows(FIVE, OLD, model_seconds=before), rows(FIVE, model_seconds=now)
    save(both := store(tmp_path, manifest(list(FIVE), [OLD, TARGET]), old + new), tmp_path, targets=[OLD])
    assert summarize(both, tmp_path, OLD).verdict == in_run
    assert summarize(store(tmp_path, manifest(list(FIVE)), new), tmp_path, OLD).verdict == stored


def test_a_slow_tail_fails_though_the_median_holds(tmp_path):
    save(stored_run(tmp_path, FIVE), tmp_path)
    trials = rows(FIVE) + rows(steady(15, "p"), model_seconds=3.0)
    (reason,) = summarize(store(tmp_path, manifest(list(FIVE)), trials), tmp_path).targets[TARGET].reasons
    assert reason.startswith("latency p95 rose from 1.00 s in the baseline to 3.00 s")
    assert "chance" not in reason


def test_a_replay_is_not_compared_on_cost_or_latency(gate):
    target = gate(FIVE, FIVE, each={"model_seconds": 9.0, "usage": Usage(input=9000)}, replay_of="earlier")
    assert (target.verdict, target.change.cost, target.change.latency_p50) == ("pass", None, None)


def test_an_overloaded_runner_cannot_prove_a_slowdown(gate):
    slow = {"each": {"model_seconds": 9.0}, "overloaded": True}
    assert gate(FIVE, policy={"max_latency_p50": 2}, **slow).verdict == "undecided"
    assert gate(FIVE, FIVE, **slow).verdict == "undecided"


@pytest.mark.parametrize("in_class", [False, True])
@pytest.mark.parametrize(
    ("limit", "each", "verdict"),
    [
        ({"max_cost_per_trial": 0.0014}, {}, "pass"),
        ({"max_cost_per_trial": 0.001}, {}, "fail"),
        ({"max_cost_per_trial": 100}, {"cost": None}, "undecided"),
        ({"max_latency_p50": 1}, {}, "pass"),
        ({"max_latency_p50": 0.9}, {}, "fail"),
        ({"max_latency_p95": 0.9}, {}, "fail"),
    ],
)
def test_ceilings(gate, in_class, limit, each, verdict):
    assert (
        gate({"a": "p"}, each=each, policy={"classes": {"ordinary": limit}} if in_class else limit).verdict == verdict
    )


@pytest.mark.parametrize("limit", [{"cost_tolerance": 0.05}, {"latency_tolerance": 0.3}])
def test_a_class_can_be_held_closer(gate, limit):
    each = {"usage": Usage(input=1100, output=110), "model_seconds": 1.4}
    assert gate(FIVE, FIVE, each=each).verdict == "pass"
    assert gate(FIVE, each=each, policy={"classes": {"ordinary": limit}}).classes["ordinary"].verdict == "fail"


@pytest.mark.parametrize(("now", "verdict"), [(0.9, "pass"), (1.2, "fail")])
def test_time_to_first_token_is_gated_like_latency(gate, now, verdict):
    target = gate(FIVE, FIVE, saved={"each": {"first_token_seconds": 0.5}}, each={"first_token_seconds": now})
    assert target.verdict == verdict
    assert verdict == "pass" or target.reasons[0].startswith("time to first token p50 rose from 500 ms in the baseline")


@pytest.mark.parametrize(("before", "now"), [(None, 9.0), (0.1, None)])
def test_a_first_token_that_one_side_lacks_is_unknown_and_said_to_be(gate, before, now):
    target = gate(FIVE, FIVE, saved={"each": {"first_token_seconds": before}}, each={"first_token_seconds": now})
    assert target.verdict == "pass"
    assert target.warnings[0].startswith("time to first token was not compared")


@pytest.mark.parametrize("key", ["max_first_token_p50", "max_first_token_p95"])
@pytest.mark.parametrize(("seconds", "verdict"), [(0.5, "pass"), (0.6, "fail"), (None, "undecided")])
def test_ceilings_on_the_first_token(gate, key, seconds, verdict):
    assert gate({"a": "p"}, each={"first_token_seconds": seconds}, policy={key: 0.5}).verdict == verdict


@pytest.mark.parametrize(("model", "verdict"), [("one", "pass"), ("slow", "fail")])
def test_a_simulated_models_time_is_not_judged_against_its_own_baseline(gate, model, verdict):
    saved = {"targets": {TARGET: {"simulated": True}}}
    now = {TARGET: {"simulated": True, "model": model}}
    assert gate(FIVE, FIVE, saved=saved, targets=now, each={"model_seconds": 9.0}).verdict == verdict
