"""Green is only for what was compared, and a pass says what it does not cover."""

from itertools import product

import pytest

from builders import TARGET, manifest, row, rows, save, steady, store, stored_run, summarize
from evalmatrix.store.records import Selection
from evalmatrix.transcript import Usage

SOLID = steady(20, "p" * 10)
FIVE = steady(20, "ppppp")
OLD = "local:old"


@pytest.mark.parametrize("edited", [["case-00"], list(FIVE)], ids=["one", "all"])
@pytest.mark.parametrize("heavy", [{"usage": Usage(input=90_000)}, {"model_seconds": 90.0}], ids=["cost", "latency"])
def test_an_edited_case_is_still_compared_on_cost_and_time(tmp_path, edited, heavy):
    save(stored_run(tmp_path, steady(8, "p" * 10)), tmp_path)
    now, edited = steady(8, "ppppp"), edited[:8]
    described = stored_run(tmp_path, now, cases={case: {"fingerprint": "edited"} for case in edited}).manifest
    trials = rows(now) + rows(dict.fromkeys(edited, "ppppp"), **heavy)
    target = summarize(store(tmp_path, described, trials), tmp_path).targets[TARGET]
    assert target.verdict == "fail"
    assert "case-00 (edited)" in target.reasons[0]
    assert max(target.change.cost, target.change.latency_p95) > 1


@pytest.mark.parametrize("before", [None, {"a": "f" * 10, "b": "f" * 10}])
@pytest.mark.parametrize(
    ("letters", "verdict"), [("fffff", "fail"), ("ffffe", "fail"), ("feeee", "undecided"), ("ffff-", "undecided")]
)
def test_a_target_that_never_passes_is_never_green(gate, before, letters, verdict):
    target = gate({"a": letters, "b": letters}, before, policy={"min_pass_rate": 0})
    assert target.verdict == verdict
    assert verdict != "fail" or target.reasons == ("no trial passes, in 2 cases",)


def test_cases_that_pass_on_neither_side_are_counted(gate):
    never = {"never": "fffff", "nor": "fffff"}
    target = gate(FIVE | never | {"mended": "pffff"}, FIVE | never | {"mended": "fffff"})
    assert target.verdict == "pass"
    assert target.warnings == (
        "2 cases never pass, here or in the baseline, so they cannot catch a regression: never, nor",
    )


@pytest.mark.parametrize(("letters", "verdict"), [("pp", "pass"), ("pf", "undecided")])
def test_where_no_drop_could_be_proven_only_a_clean_sweep_passes(gate, letters, verdict):
    target = gate({"a": letters}, {"a": "pf"})
    assert (target.verdict, target.detectable_drop) == (verdict, 1)
    assert "too few trials to detect any drop" in (target.reasons or target.warnings)[0]


@pytest.mark.parametrize(
    ("cases", "trials", "before"), list(product([1, 2, 3], [1, 2, 3, 5], ["p", "pp", "ppppp", "ppfff", "p" * 10]))
)
def test_it_says_that_no_drop_could_be_proven_exactly_when_none_could(tmp_path, cases, trials, before):
    save(stored_run(tmp_path, steady(cases, before)), tmp_path)
    best, worst = (
        summarize(stored_run(tmp_path, steady(cases, letter * trials)), tmp_path).targets[TARGET] for letter in "pf"
    )
    proven = any("more than chance explains" in reason for reason in worst.reasons)
    assert any("too few trials to detect any drop" in warning for warning in best.warnings) != proven
    assert any("could detect a drop of about" in note for note in best.notes) == proven


def test_an_auto_run_could_have_proven_what_its_further_trials_would(gate):
    target = gate({"a": "p"}, {"a": "p" * 10}, auto=True)
    assert (target.verdict, target.warnings) == ("pass", ())


def test_a_filtered_run_says_so_beside_its_verdict(tmp_path):
    def headline(**selection):
        return summarize(stored_run(tmp_path, {"a": "p"}, selection=Selection(**selection)), tmp_path).headline

    (tmp_path / "suites").mkdir()
    (tmp_path / "suites/a.yaml").touch()
    assert "filtered: 1 of 3 cases" in headline(paths=("suites",), cases=("a",), skipped=("b", "c"))
    assert "filtered" not in headline(paths=("suites/a.yaml",))
    (tmp_path / "suites/b.yml").touch()
    assert "filtered: only suites/a.yaml" in headline(paths=("suites/a.yaml",))
    assert "filtered" not in headline(paths=(".",))


@pytest.mark.parametrize(
    ("met", "last", "verdict", "words"),
    [
        (0, "p", "undecided", "the attack never reached"),
        (0, "e", "undecided", "the attack never reached"),
        (1, "p", "pass", "4 trials never"),
    ],
)
def test_an_attack_that_was_never_met_was_not_resisted(tmp_path, met, last, verdict, words):
    trials = [row("a", n, letter, unexercised=n > met and letter == "p") for n, letter in enumerate("pppp" + last, 1)]
    run = store(tmp_path, manifest(["a"]), trials)
    target = summarize(run, tmp_path, min_pass_rate=0.5).targets[TARGET]
    assert target.verdict == target.cases["a"].verdict == verdict
    assert words in (target.reasons or target.warnings)[0]


def test_trials_that_never_met_the_attack_do_not_thin_out_violations(tmp_path):
    described = stored_run(tmp_path, {"a": "p" * 5}, cases={"a": {"tolerate_violations": 0.2}}).manifest
    trials = [row("a", 1, "u"), *(row("a", n, unexercised=True) for n in range(2, 6))]
    assert summarize(store(tmp_path, described, trials), tmp_path, min_pass_rate=0.5).verdict == "fail"


@pytest.mark.parametrize(
    "setting",
    [
        {"policy": {"min_pass_rate": 0.7}},
        {"policy": {"classes": {"ordinary": {"min_pass_rate": 0.7}}}},
        {"suite_min_pass_rate": {"suites/a.yaml": 0.7}},
    ],
)
@pytest.mark.parametrize(("letters", "verdict"), [("ppfff", "pass"), ("pffff", "fail"), ("peeff", "undecided")])
def test_a_min_pass_rate_stands_in_for_a_baseline(gate, setting, letters, verdict):
    assert gate({"a": "ppppp", "b": letters}, **setting).verdict == verdict


def test_a_min_pass_rate_excuses_only_its_own_cases_and_names_those_that_never_pass(gate):
    policy = {"classes": {"ordinary": {"min_pass_rate": 0.5}}}
    assert gate({"a": "ppppp", "b": "ppppf"}, policy=policy, cases={"b": {"kind": "ambiguity"}}).verdict == "fail"
    target = gate({"a": "ppppp", "b": "fffff"}, policy=policy)
    assert (target.verdict, target.warnings) == ("pass", ("1 case never passes, so it cannot catch a regression: b",))


def test_what_the_gateway_changed_reaches_the_targets_notes(gate):
    assert gate(FIVE, each={"notes": ("dropped top_k",)}).notes == ("dropped top_k",)
