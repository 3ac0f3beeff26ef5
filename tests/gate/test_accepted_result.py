"""Saving green run after green run must not slide a suite down."""

import pytest

from builders import TARGET, baseline_path, save, steady, stored_run, summarize
from evalmatrix.gate.baseline import load_baseline
from evalmatrix.store.records import Selection
from evalmatrix.transcript import Usage


def failing(count, cases=20):
    """Ten trials a case, with `count` failures spread evenly."""
    return {
        f"case-{case:02}": "".join("f" if trial * cases + case < count else "p" for trial in range(10))
        for case in range(cases)
    }


def judged_and_saved(root, outcomes, **fields):
    run = stored_run(root, outcomes, **fields)
    target = summarize(run, root).targets[TARGET]
    save(run, root)
    return target


def accepted_passes(root):
    cases = load_baseline(baseline_path(root)).targets[TARGET].cases.values()
    return sum((case.accepted or case).passed for case in cases)


def test_small_steps_add_up_to_a_failure_and_saving_that_accepts_it(tmp_path):
    save(stored_run(tmp_path, failing(10)), tmp_path)
    steps = [judged_and_saved(tmp_path, failing(count)) for count in (13, 16, 19)]
    assert ([step.verdict for step in steps], accepted_passes(tmp_path)) == (["pass"] * 3, 190)
    last = judged_and_saved(tmp_path, failing(27))
    assert last.verdict == "fail"
    assert "fell from 95% in the last accepted result of the baseline to 86.5%" in last.reasons[0]
    assert accepted_passes(tmp_path) == 173
    assert judged_and_saved(tmp_path, failing(27)).verdict == "pass"


def test_a_slide_too_small_to_prove_is_undecided_beyond_twice_the_tolerance(tmp_path):
    save(stored_run(tmp_path, failing(2, cases=4)), tmp_path)
    verdicts = [judged_and_saved(tmp_path, failing(count, cases=4)).verdict for count in (4, 6, 7, 7)]
    assert verdicts == ["pass", "pass", "undecided", "pass"]


def test_one_case_cannot_slide_either(tmp_path):
    steps = ["p" * passes + "f" * (10 - passes) for passes in (10, 7, 4, 2)]
    verdicts = [judged_and_saved(tmp_path, failing(0) | {"case-00": letters}).verdict for letters in steps]
    assert verdicts[:2] == ["pass", "pass"]
    assert set(verdicts[2:]) != {"pass"}


@pytest.mark.parametrize("edits", [False, True])
def test_nor_can_cost_creep_up(tmp_path, edits):
    verdicts = []
    for step in range(4):
        cases = {case: {"fingerprint": f"version {step * edits}"} for case in failing(0)}
        each = {"usage": Usage(input=round(1000 * 1.15**step))}
        verdicts.append(judged_and_saved(tmp_path, failing(0), cases=cases, each=each).verdict)
    assert verdicts == ["pass", "pass", "pass", "fail"]


@pytest.mark.parametrize(("failures", "level"), [(36, 160), (10, 190)])
def test_only_a_proven_rise_lifts_the_level(tmp_path, failures, level):
    save(stored_run(tmp_path, failing(40)), tmp_path)
    said = "\n".join(save(stored_run(tmp_path, failing(failures)), tmp_path))
    assert accepted_passes(tmp_path) == level
    assert ("the accepted pass rate stays at 80%" in said) == (level == 160)


def test_a_mended_case_lifts_its_own_level_alone(tmp_path):
    save(stored_run(tmp_path, failing(40) | {"case-00": "f" * 10}), tmp_path)
    save(stored_run(tmp_path, failing(44) | {"case-00": "p" * 10}), tmp_path)
    assert accepted_passes(tmp_path) == 19 * 8 + 10


def test_a_run_that_failed_for_any_reason_sets_the_level(tmp_path):
    save(stored_run(tmp_path, failing(10)), tmp_path)
    assert judged_and_saved(tmp_path, failing(14) | {"case-19": "u" + "p" * 9}).verdict == "fail"
    assert accepted_passes(tmp_path) == 185


def test_a_run_that_is_undecided_about_something_else_leaves_the_level(tmp_path):
    save(stored_run(tmp_path, failing(10)), tmp_path)
    assert judged_and_saved(tmp_path, failing(14) | {"added": "pf" * 5}).verdict == "undecided"
    assert accepted_passes(tmp_path) == 190 + 5


def test_a_filtered_save_leaves_the_level_of_other_cases(tmp_path):
    save(stored_run(tmp_path, failing(10)), tmp_path)
    save(stored_run(tmp_path, failing(14)), tmp_path)
    selection = Selection(paths=("suites",), skipped=tuple(failing(0))[1:])
    save(stored_run(tmp_path, steady(1, "f" * 10), selection=selection), tmp_path)
    assert accepted_passes(tmp_path) == 190 - 9


def test_a_class_has_twice_its_own_tolerance_against_the_level(tmp_path):
    for tokens in (1000, 1040):
        save(stored_run(tmp_path, failing(0), each={"usage": Usage(input=tokens)}), tmp_path)
    run = stored_run(tmp_path, failing(0), each={"usage": Usage(input=1080)})
    verdicts = [summarize(run, tmp_path, classes={"ordinary": {"cost_tolerance": t}}).verdict for t in (0.05, 0.039)]
    assert verdicts == ["pass", "fail"]
