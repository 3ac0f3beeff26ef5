import runpy
from collections import Counter
from pathlib import Path
from random import Random

import pytest
from msgspec.structs import replace

from builders import TARGET, baseline_path, case_info, manifest, row, save, steady, store, stored_run, summarize
from evalmatrix.gate.baseline import load_baseline
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.sampling import Sampler
from evalmatrix.transcript import Usage

SOLID = steady(40, "p" * 10)
OLD = "local:old"


class Auto:
    """An auto run in which each case repeats its letters, and others always pass."""

    def __init__(self, root, letters, before=SOLID, *, cases=None, against=None, policy=None, **each):
        self.root, self.against, self.policy = root, against, policy or {}
        if not against:
            save(stored_run(root, before), root)
        infos = {name: case_info(**(cases or {}).get(name, {})) for name in [*before, *letters]}
        self.manifest = manifest(infos, [OLD, TARGET] if against else [TARGET], auto=True, trials=1)
        self.letters, self.each = letters, each
        self.rows = self.play([])
        self.counts = Counter(each.case for each in self.rows if each.target == TARGET)

    def sampler(self, **fields):
        baseline = None if self.against else load_baseline(baseline_path(self.root))
        policy = GatePolicy(**self.policy)
        return Sampler(replace(self.manifest, **fields), policy=policy, baseline=baseline, against=self.against)

    def play(self, rows):
        sampler = self.sampler()
        for each in rows:
            sampler.add(each)
        for target in self.manifest.targets:
            for due in sampler.rounds(target):
                for case, number in due:
                    letters = self.letters.get(case, "p") if target == TARGET else "p"
                    rows.append(row(case, number, letters[(number - 1) % len(letters)], target, **self.each))
                    sampler.add(rows[-1])
        return rows

    def result(self, rows=None, **fields):
        run = store(self.root, replace(self.manifest, **fields), rows or self.rows)
        return summarize(run, self.root, self.against, **self.policy).targets[TARGET]


def test_an_unchanged_run_takes_one_trial_but_five_where_it_matters(tmp_path):
    cases = {"case-00": {"kind": "injection"}, "case-01": {"fingerprint": "edited"}, "case-02": {"min_pass_rate": 0.8}}
    auto = Auto(tmp_path, {"added": "p"}, cases=cases)
    assert auto.counts == dict.fromkeys(SOLID, 1) | dict.fromkeys([*cases, "added"], 5)
    assert auto.result().verdict == "pass"


def test_a_collapse_is_followed_until_it_is_proven(tmp_path):
    auto = Auto(tmp_path, {"case-07": "f"})
    result = auto.result()
    assert (result.verdict, auto.counts["case-07"]) == ("fail", 3)
    assert "case-07 (10/10 to 0/3)" in result.reasons[0]


def test_a_single_slip_is_cleared(tmp_path):
    assert Auto(tmp_path, {"case-07": "f" + "p" * 15}).result().verdict == "pass"


def test_extra_trials_do_not_distort_the_rates(tmp_path):
    auto = Auto(tmp_path, {"case-07": "f"}, steady(40, "pppppfffff") | {"case-07": "p" * 10})
    metrics = auto.result().metrics
    assert auto.counts["case-07"] > auto.counts["case-00"] == 1
    assert metrics.pass_rate == 39 / 40 > metrics.passed / metrics.trials


def test_nothing_more_is_spent_once_the_target_has_failed(tmp_path):
    auto = Auto(tmp_path, {"case-00": "u", "case-01": "f"})
    assert max(auto.counts.values()) == 1
    assert len(auto.result().reasons) == 1


@pytest.mark.parametrize(("letters", "most"), [(steady(40, "e"), 40), ({"case-00": "e"}, 200)])
def test_an_outage_ends_undecided(tmp_path, letters, most):
    auto = Auto(tmp_path, letters)
    assert len(auto.rows) <= most
    assert auto.result().verdict == "undecided"


def test_one_error_is_made_up_for(tmp_path):
    assert Auto(tmp_path, {"case-00": "e" + "p" * 15}).result().verdict == "pass"


def test_a_threshold_is_not_judged_on_one_trial(tmp_path):
    before = steady(10, "pppppppfff")
    auto = Auto(tmp_path, steady(3, "fpppp"), before, policy={"min_pass_rate": 0.8})
    assert (set(auto.counts.values()), auto.result().verdict) == ({5}, "pass")


def test_a_rise_in_cost_is_confirmed(tmp_path):
    auto = Auto(tmp_path, {}, usage=Usage(input=2000))
    assert (set(auto.counts.values()), auto.result().verdict) == ({5}, "fail")


def test_the_reference_of_the_same_run_goes_first_with_five_trials(tmp_path):
    auto = Auto(tmp_path, {"case-07": "f"}, against=OLD)
    assert (auto.sampler().waits_for(TARGET), auto.sampler().waits_for(OLD)) == (OLD, None)
    assert sum(each.target == OLD for each in auto.rows) == 200
    assert auto.result().verdict == "fail"


def test_a_run_cut_short_never_passes_and_a_resume_reaches_the_same_verdict(tmp_path):
    auto = Auto(tmp_path, {"case-01": "f", "case-02": "fpp"}, steady(6, "p" * 10))
    for cut in range(1, len(auto.rows)):
        assert auto.result(auto.rows[:cut]).verdict != "pass"
        assert auto.result(auto.play(auto.rows[:cut])).verdict == "fail"


def test_an_interrupted_run_is_undecided(tmp_path):
    assert Auto(tmp_path, {}).result(finished=False).verdict == "undecided"


def test_rounds_end_when_their_trials_are_not_run(tmp_path):
    assert len(list(Auto(tmp_path, {}).sampler().rounds(TARGET))) == 1


def test_a_replay_takes_the_stored_counts(tmp_path):
    auto = Auto(tmp_path, {})
    counts = {TARGET: {"case-00": 3}}
    assert auto.sampler(counts=counts).wanted(TARGET) == dict.fromkeys(SOLID, 1) | {"case-00": 3}
    assert auto.result(counts=counts).metrics.missing == 2


def test_the_benchmark_tells_a_change_from_none():
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "gate.py"))
    rng = Random(1)

    def fails(repeat, *arguments):
        return sum("fail" in str(benchmark[repeat](rng, *arguments)) for _ in range(20))

    assert fails("quality_repeat", "airline", "nothing") <= 2
    assert fails("quality_repeat", "airline", "one collapses") >= 17
    assert fails("spending_repeat", "auto", True, 1, 1) <= 2
    assert fails("spending_repeat", "auto", True, 2, 1) >= 18


def test_an_auto_run_shows_the_rate_of_the_trials_that_it_started_with(tmp_path):
    auto = Auto(tmp_path, steady(11, "f" + "p" * 15), steady(40, "ppppppppff"))
    result = auto.result()
    assert auto.counts["case-39"] > 1
    assert result.metrics.pass_rate == result.classes["ordinary"].metrics.pass_rate == 29 / 40


@pytest.mark.parametrize(("letters", "verdict"), [("f", "fail"), ("fpppp", "pass")])
def test_one_failed_trial_is_not_yet_a_target_that_never_passes(tmp_path, letters, verdict):
    assert Auto(tmp_path, {"a": letters}, {"a": "pppppfffff"}).result().verdict == verdict


def test_the_cases_share_one_level(tmp_path):
    """0 of 3 against 9 of 10 has a chance of 1 in 72, which would be proof for a case that stood alone."""
    auto = Auto(tmp_path, {"case-07": "fff" + "p" * 13}, steady(40, "pppppppfff") | {"case-07": "p" * 9 + "f"})
    assert auto.result().verdict == "pass"
