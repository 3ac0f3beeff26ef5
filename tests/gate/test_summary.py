import tracemalloc

import pytest

from builders import SKIPS, TARGET, manifest, row, rows, save, steady, store, stored_run, summarize, target_info
from evalmatrix.gate.judging import Gate
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.providers.rates import Rates
from evalmatrix.summary import building
from evalmatrix.summary.causes import drift
from evalmatrix.transcript import Problem, Usage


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
    trials = [t for name, (_, time, letter) in field.items() for t in rows({"a": letter * 5}, name, model_seconds=time)]
    summary = summarize(store(tmp_path, manifest(["a"], targets), trials), tmp_path)
    assert (summary.verdict, summary.cheapest, summary.fastest) == ("fail", "cheap", "fast")
    assert (summary.cost_frontier, summary.latency_frontier) == (("junk", "cheap"), ("junk", "fast"))


@pytest.mark.parametrize(
    ("one", "two", "winner"),
    [
        ([0.0059] * 10, [0.0059] * 10, None),
        ([0.00106] * 10, [0.00114] * 10, None),  # shown alike
        ([1.0] * 10, [1.03] * 10, None),
        ([1, 3, 5, 7, 9] * 2, [2, 4, 6, 8, 10] * 2, None),  # within the noise
        ([1.0, 1.1] * 5, [1.3, 1.4] * 5, "one"),
    ],
)
def test_a_tie_has_no_winner(tmp_path, one, two, winner):
    """Each value is a trial's seconds, and its dollars."""
    trials = [
        row("a", n, "p", name, model_seconds=value, usage=Usage(input=round(value * 1e6)))
        for name, values in {"one": one, "two": two}.items()
        for n, value in enumerate(values, 1)
    ]
    summary = summarize(store(tmp_path, manifest(["a"], ["one", "two"], trials=10), trials), tmp_path)
    assert (summary.verdict, summary.cheapest, summary.fastest) == ("pass", winner, winner)


def test_a_crash_is_the_agents(gate):
    crash = Problem("error", "the agent crashed: TypeError", "crashes or hangs")
    assert gate({"a": "e"}, each={"problems": (crash,)}).causes[0].text == "in 1 case the agent crashes or hangs"


@pytest.mark.parametrize(("letters", "noted"), [("p", False), ("fpp", True)])
def test_extra_trials_are_noted_only_if_there_were_any(tmp_path, letters, noted):
    save(stored_run(tmp_path, steady(20, "p" * 10)), tmp_path)
    run = stored_run(tmp_path, steady(20, "p") | {"case-00": letters}, auto=True, trials=1)
    assert any("got more trials" in note for note in summarize(run, tmp_path).notes) == noted


def test_candidates_share_the_figures_of_the_against_target(tmp_path):
    run = stored_run(tmp_path, {"old": {"a": "ppf"}, "one": {"a": "ppp"}, "two": {"a": "pff"}})
    old, one, two = (target.cases["a"] for target in summarize(run, tmp_path, "old").targets.values())
    assert old.metrics is one.reference is two.reference
    assert [case.metrics.passed for case in (old, one, two)] == [2, 3, 1]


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
    summary = building.summarize(Gate(described, trials(), policy=policy, baseline=None, against=None, root=tmp_path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert summary.targets[TARGET].failed == 4999
    assert peak < 5000 * 100
