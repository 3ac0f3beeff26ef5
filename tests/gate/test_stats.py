import gzip
import json
from pathlib import Path
from random import Random

import numpy as np
import pytest
from scipy import stats as scipy

from builders import TARGET, stored_run, summarize
from evalmatrix.gate import stats
from evalmatrix.gate.stats import Table

TRACES = Path(__file__).parents[3] / "shared" / "traces" / "tau-airline-gpt-4o.json.gz"


def tables(count, most, seed=1):
    rng = Random(seed)
    sizes = [(rng.randint(1, most), rng.randint(1, most), rng.random()) for _ in range(count)]
    return [
        Table(sum(rng.random() < rate * 0.95 for _ in range(n)), n, sum(rng.random() < rate for _ in range(m)), m)
        for n, m, rate in sizes
    ]


def deals(table):
    total, passes = table.trials + table.trials_before, table.passed + table.passed_before
    return scipy.hypergeom.pmf(np.arange(table.trials + 1), total, passes, table.trials)


def convolved(cases):
    total = np.ones(1)
    for table in cases:
        total = np.convolve(total, deals(table))
    return total[: sum(table.passed for table in cases) + 1].sum()


def test_one_case_is_fishers_exact_test():
    for a, n, b, m in [*tables(60, 12), *tables(10, 3000), (0, 5, 10, 10)]:
        expected = scipy.fisher_exact([[a, n - a], [b, m - b]], alternative="less").pvalue
        assert stats.case_p_value(Table(a, n, b, m)) == pytest.approx(expected, rel=1e-8, abs=1e-12)


@pytest.mark.parametrize("count", [1, 7, 80])
def test_the_pooled_test_is_exact(count):
    cases = tables(count, 10)
    assert stats.pooled_p_value(cases) == pytest.approx(convolved(cases), rel=1e-8)


def test_the_pooled_test_stays_close_on_large_suites():
    cases = tables(500, 10)
    assert 0.001 < convolved(cases) < 0.5
    assert stats.pooled_p_value(cases) == pytest.approx(convolved(cases), rel=0.03)


def test_the_bound_over_cases_lies_between_the_truth_and_bonferroni():
    cases = [*tables(30, 10), broken := Table(1, 5, 10, 10)]
    own = stats.case_p_value(broken)
    each = [max((step for step in np.cumsum(deals(table)) if step <= own * 1.000001), default=0) for table in cases]
    assert 1 - np.prod([1 - step for step in each]) <= stats.adjusted_p_value(cases)(broken) < own * len(cases)
    assert stats.adjusted_p_value(cases)(broken) == pytest.approx(sum(each))


@pytest.mark.parametrize(("passed", "trials"), [(0, 1), (1, 1), (3, 10), (49, 50), (0, 200), (700, 700)])
def test_the_interval_is_wilsons(passed, trials):
    expected = scipy.binomtest(passed, trials).proportion_ci(method="wilson")
    assert stats.wilson(passed / trials, trials) == pytest.approx(tuple(expected))


def test_one_cases_change_has_newcombes_interval():
    now, then = (scipy.binomtest(*side).proportion_ci(method="wilson") for side in [(56, 70), (48, 80)])
    expected = 0.2 - np.hypot(0.8 - now.low, then.high - 0.6), 0.2 + np.hypot(now.high - 0.8, 0.6 - then.low)
    assert stats.change_interval([Table(56, 70, 48, 80)]) == pytest.approx(expected)


@pytest.mark.parametrize("trials", [1, 5])
def test_the_interval_of_a_change_covers_the_truth(trials):
    rng = np.random.default_rng(1)
    rates = rng.beta(0.64, 0.86, 50)
    covered = 0
    for _ in range(1000):
        pairs = zip(rng.binomial(trials, rates * 0.9).tolist(), rng.binomial(10, rates).tolist(), strict=True)
        low, high = stats.change_interval([Table(now, trials, before, 10) for now, before in pairs])
        covered += low <= -0.1 * rates.mean() <= high
    assert 930 <= covered <= 990


@pytest.mark.parametrize(("trials", "before"), [(1, 10), (5, 10), (5, 5), (10, 10)])
def test_the_detectable_drop_is_one_that_the_test_proves(trials, before):
    def losing(count):
        return [Table(trials - (case < count), trials, before, before) for case in range(50)]

    lost = round(stats.detectable_drop(losing(0)) * 50 * trials)
    assert stats.pooled_p_value(losing(lost)) < 0.025 < stats.pooled_p_value(losing(lost - 3))


def test_quantiles_weigh_each_case_alike():
    rng = Random(1)
    for count in (1, 2, 20):
        cases = [[rng.random() for _ in range(rng.choice([1, 3, 7]))] for _ in range(count)]
        weights = np.concatenate([[21 // len(values)] * len(values) for values in cases])
        expected = np.quantile(np.concatenate(cases), [0.5, 0.95], weights=weights, method="inverted_cdf")
        assert stats.quantiles(cases, 0.5, 0.95) == list(expected)


def test_pass_k_draws_without_replacement():
    assert stats.pass_k(3, 5, 5) == pytest.approx([3 / 5, 3 / 10, 1 / 10, 0, 0])


@pytest.mark.skipif(not TRACES.exists(), reason="the tau-bench traces are not beside this checkout")
def test_pass_k_matches_the_published_tau_bench_figures(tmp_path):
    outcomes = {}
    for trace in json.loads(gzip.decompress(TRACES.read_bytes())):
        case = str(trace["task_id"])
        outcomes[case] = outcomes.get(case, "") + ("p" if trace["reward"] == 1 else "f")
    metrics = summarize(stored_run(tmp_path, outcomes), tmp_path).targets[TARGET].metrics
    assert [round(each, 3) for each in metrics.pass_k] == [0.420, 0.273, 0.220, 0.200]
