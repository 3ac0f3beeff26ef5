import tracemalloc

import pytest

from builders import SKIPS, TARGET, manifest, row, rows, steady, store, stored_run, summarize, target_info
from evalmatrix.providers.rates import Rates
from evalmatrix.results.advice import drift
from evalmatrix.results.gate import Gate
from evalmatrix.results.policy import GatePolicy


def test_metrics(tmp_path):
    trials = [row("a", n, cost=n / 100, model_seconds=float(n), turns=2, blocked=1) for n in range(1, 21)]
    trials += [row("b", n, "pf"[n % 2], cost=0.005, status="handoff", turns=4) for n in range(1, 21)]
    target = summarize(store(tmp_path, manifest(["a", "b"], trials=20), trials), tmp_path).targets[TARGET]
    metrics = target.metrics
    assert (metrics.pass_rate, metrics.flaky, metrics.steps, metrics.tokens) == (0.75, 1, 3, 1100)
    assert (metrics.latency_p50, metrics.latency_p95, metrics.blocked, metrics.handoff_rate) == (1, 18, 20, 0.5)
    assert (metrics.cost, metrics.cost_per_trial, metrics.tail_cost) == (2.2, 0.055, 0.195)
    assert metrics.cost_per_pass == pytest.approx(2.2 / 30, rel=1e-5)
    assert metrics.statuses == {"completed": 20, "handoff": 20}
    assert sum(target.latency_histogram.counts) == sum(target.cost_histogram.counts) == 40


def test_an_error_lowers_the_pass_rate_but_not_the_latency_or_cost(tmp_path):
    trials = [row("a", 1), row("a", 2, "e", model_seconds=0.0)]
    metrics = summarize(store(tmp_path, manifest(["a"], trials=2), trials), tmp_path).targets[TARGET].metrics
    assert (metrics.pass_rate, metrics.flaky, metrics.latency_p50, metrics.cost_per_trial) == (0.5, 0, 1, 0.0014)


def test_cases_carry_flags_and_an_example(gate):
    target = gate({"worse": "pffff", "better": "ppppp"}, {"worse": "ppppp", "better": "fffff"})
    worse, better = target.cases["worse"], target.cases["better"]
    assert (worse.flags, better.flags) == (("regressed", "flaky"), ("fixed",))
    assert (worse.example, worse.failures[0].text, worse.failures[0].trials) == (2, SKIPS.text, 4)
    assert (worse.golden, better.golden) == (("order_read", "policy_search"), None)


def test_failures_are_grouped_by_cause(gate):
    causes = gate(steady(7, "pf") | {"pay": "pu"}, steady(7, "pp") | {"pay": "pp"}).causes
    assert [cause.text for cause in causes] == [
        "in 1 case the candidate calls refund_commit",
        "in 7 cases the candidate skips policy_search",
    ]


def test_drift_is_shown_though_the_cases_pass(gate):
    target = gate(steady(3, "pp"), steady(3, "pp"), each={"tools": ("order_read",)})
    assert (target.verdict, target.drifts[0].text) == ("pass", "in 3 cases the candidate skips policy_search")


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        ("abb", ""),
        ("bab", "calls the same tools in another order"),
        ("aab", "calls a more often and calls b less often"),
        ("bbc", "skips a and adds c"),
    ],
)
def test_drift_in_words(tools, words):
    assert drift(tuple(tools), tuple("abb")) == words


def test_a_silent_change_of_model_is_named(gate):
    target = gate({"a": "p"}, {"a": "p"}, saved={"each": {"model": "one-may"}}, each={"model": "one-june"})
    assert target.differences == ("the model that answered: one-may to one-june",)


def test_the_cheapest_and_fastest_are_chosen_among_those_that_pass(tmp_path):
    field = {"junk": (0.1, 0.1, "f"), "cheap": (1, 3.0, "p"), "fast": (2, 1.0, "p"), "neither": (3, 4.0, "p")}
    targets = {name: target_info(rates=Rates(input=price, output=price)) for name, (price, _, _) in field.items()}
    trials = [row("a", 1, letter, name, model_seconds=time) for name, (_, time, letter) in field.items()]
    summary = summarize(store(tmp_path, manifest(["a"], targets, trials=1), trials), tmp_path)
    assert (summary.verdict, summary.cheapest, summary.fastest) == ("fail", "cheap", "fast")
    assert (summary.cost_frontier, summary.latency_frontier) == (("junk", "cheap"), ("junk", "fast"))


def test_a_simulated_target_is_said_to_be_one(tmp_path):
    summary = summarize(stored_run(tmp_path, {"a": "p"}, targets={TARGET: {"simulated": True}}), tmp_path)
    assert "nothing about real models" in summary.notes[0]


def test_memory_stays_small_even_if_every_trial_fails_in_its_own_way(tmp_path):
    def trials():
        for n in range(1, 5001):
            problem = type(SKIPS)("calls", f"{n}" * 100, f"cause {n}")
            yield from rows({"a": "p"}) if n == 1 else [row("a", n, "f", tools=(f"tool{n}",), problems=(problem,))]

    described, policy = manifest(["a"], trials=5000), GatePolicy()
    tracemalloc.start()
    summary = Gate(described, trials(), policy=policy, baseline=None, against=None, root=tmp_path).summary()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert summary.targets[TARGET].failed == 4999
    assert peak < 5000 * 100
