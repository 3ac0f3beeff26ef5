"""With no number of trials given, a run goes on from 5 to 10, 20 and 40 while that can settle it."""

from collections import Counter

import pytest

from builders import TARGET, baseline_path, manifest, row, save, steady, store, stored_run, summarize
from evalmatrix.gate.baseline import load_baseline
from evalmatrix.gate.policy import GatePolicy
from evalmatrix.gate.sampling import Sampler
from evalmatrix.transcript import Usage

OLD = "local:old"
NOISY = steady(20, "p" * 8 + "ff")
SOLID = steady(20, "p" * 10)


class Default:
    """A run in which each case plays its letters and then repeats the last five."""

    def __init__(self, root, letters, before, *, same_run=False, each=lambda case, number: {}):
        self.root, self.against = root, OLD if same_run else None
        baseline = None
        if before and not same_run:
            save(stored_run(root, before), root)
            baseline = load_baseline(baseline_path(root))
        self.manifest = manifest(list(letters), [TARGET, OLD] if same_run else [TARGET], extends=True)
        sampler = Sampler(self.manifest, policy=GatePolicy(), baseline=baseline, against=self.against)
        self.rows = []
        for _ in sampler.sweeps():
            for target in self.manifest.targets:
                for due in sampler.rounds(target):
                    for case, number in due:
                        script = (letters if target == TARGET else before)[case]
                        letter = (script + script[-5:] * 8)[number - 1]
                        self.rows.append(row(case, number, letter, target, **each(case, number)))
                        sampler.add(self.rows[-1])

    def counts(self, target=TARGET):
        return Counter(each.case for each in self.rows if each.target == target)

    def stored(self, rows=None):
        return store(self.root, self.manifest, rows or self.rows)

    def result(self, rows=None):
        return summarize(self.stored(rows), self.root, self.against).targets[TARGET]


@pytest.mark.parametrize(
    ("letters", "trials", "verdict"),
    [
        (steady(20, "ppppf"), 5, "pass"),
        (steady(20, "ppfff"), 5, "fail"),
        (steady(20, "ppppf") | steady(7, "pppff" + "ppppf"), 10, "pass"),
        (steady(20, "ppppf") | steady(7, "pppff" + "fffff"), 10, "fail"),
        (steady(20, "ppppf") | steady(6, "pppff"), 40, "undecided"),
    ],
)
def test_it_goes_on_only_while_in_doubt(tmp_path, letters, trials, verdict):
    run = Default(tmp_path, letters, NOISY)
    assert (set(run.counts().values()), run.result().verdict) == ({trials}, verdict)


def test_a_drop_within_the_tolerance_that_is_nearly_proven_is_followed_up(tmp_path):
    run = Default(tmp_path, steady(20, "ppppp") | steady(3, "ppppf"), SOLID)
    assert (set(run.counts().values()), run.result().verdict) == ({20}, "fail")


@pytest.mark.parametrize(("letters", "verdict"), [("ppfff" + "ppppp", "pass"), ("ppfff" + "fffff", "fail")])
def test_a_doubtful_case_gets_more_trials_alone_and_they_stay_out_of_the_rate(tmp_path, letters, verdict):
    run = Default(tmp_path, steady(20, "ppppp") | {"a": letters, "b": "ppppp"}, SOLID | {"a": "p" * 10, "b": "pf" * 5})
    assert {case: count for case, count in run.counts().items() if count != 5} == {"a": 10}
    assert (run.result().verdict, run.result().metrics.pass_rate) == (verdict, round(107 / 110, 12))


def test_a_lucky_pass_cannot_clear_a_case_that_the_baseline_is_too_thin_for(tmp_path):
    run = Default(tmp_path, steady(40, "ppppp") | {"case-00": "fffffp"}, steady(40, "p"))
    assert (set(run.counts().values()), run.result().verdict) == ({5}, "undecided")


@pytest.mark.parametrize("letters", [steady(20, "pppff"), steady(20, "eeeee"), steady(20, "pppee")])
def test_nothing_is_added_without_a_baseline_or_for_errors(tmp_path, letters):
    run = Default(tmp_path, letters, None if letters == steady(20, "pppff") else SOLID)
    assert set(run.counts().values()) == {5}
    assert run.result().verdict != "pass"


def test_a_doubt_about_cost_is_settled_too(tmp_path):
    def each(case, number):
        return {"usage": Usage(input=150_000)} if (case, number) == ("case-00", 1) else {}

    run = Default(tmp_path, steady(20, "ppppp"), SOLID, each=each)
    assert (set(run.counts().values()), run.result().verdict) == ({10}, "pass")


def test_the_against_target_keeps_up(tmp_path):
    lucky = steady(20, "ppppf") | steady(7, "ppppp" + "pppff")
    run = Default(tmp_path, steady(20, "ppppf"), lucky, same_run=True)
    assert run.counts() == run.counts(OLD) == dict.fromkeys(lucky, 10)
    assert run.result().verdict == "pass"


@pytest.mark.parametrize("same_run", [False, True])
def test_a_run_cut_short_is_never_green(tmp_path, same_run):
    run = Default(tmp_path, steady(4, "pppff" + "ppppp"), steady(4, "ppppf" * 2), same_run=same_run)
    assert (run.result().verdict, run.counts()["case-00"]) == ("pass", 10)
    for cut in range(15, len(run.rows)):
        assert run.result(run.rows[:cut]).verdict != "pass"


@pytest.mark.parametrize(
    ("letters", "before", "saved"),
    [
        (steady(20, "ppppf") | steady(7, "pppff" + "ppppf"), NOISY, 10),
        (steady(20, "ppppp") | {"a": "ppfff" + "ppppp", "b": "ppppp"}, SOLID | {"a": "p" * 10, "b": "pf" * 5}, 5),
    ],
)
def test_as_a_baseline_it_keeps_the_trials_that_all_cases_got(tmp_path, letters, before, saved):
    run = Default(tmp_path, letters, before)
    save(run.stored(), tmp_path)
    assert {case.trials for case in load_baseline(baseline_path(tmp_path)).targets[TARGET].cases.values()} == {saved}


def test_a_gap_among_added_trials_is_missing(gate):
    target = gate({"a": "pppppp-p", "b": "ppppp"}, {"a": "p" * 10, "b": "p" * 10}, trials=5, extends=True)
    assert (target.verdict, target.metrics.missing) == ("undecided", 1)
