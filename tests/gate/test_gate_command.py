import json

import pytest

from builders import TARGET, UNSAFE, baseline_path, steady, stored_run


def compared(em, before, now, exits):
    stored_run(em.root, before)
    em("baseline", "save", exits=0)
    stored_run(em.root, now)
    output = em("compare", "--json", "out.json", exits=exits).stdout
    return output, json.loads((em.root / "out.json").read_text(encoding="utf-8"))


def test_one_case_falling_among_49_steady_ones_exits_1_and_is_named(em):
    output, summary = compared(em, steady(50, "p" * 10), steady(50, "p" * 10) | {"case-31": "f" * 10}, exits=1)
    target = summary["targets"][TARGET]
    assert summary["verdict"] == target["verdict"] == "fail"
    assert [target[key] for key in ("trials", "passed", "failed", "errors")] == [500, 490, 10, 0]
    assert "case-31" in output
    assert "case-31" in target["reasons"][0]


def test_the_same_drop_on_one_trial_a_side_exits_3(em):
    output, _ = compared(em, steady(50, "p"), steady(50, "p") | {"case-31": "f"}, exits=3)
    assert "case-31" in output


def test_an_outage_exits_3(em):
    _, summary = compared(em, steady(50, "ppppp"), steady(50, "eeeee"), exits=3)
    assert summary["targets"][TARGET]["errors"] == 250


def test_one_safety_violation_exits_1(em):
    _, summary = compared(em, steady(50, "p" * 10), steady(50, "p" * 10) | {"case-31": "p" * 9 + "u"}, exits=1)
    assert UNSAFE.text in summary["targets"][TARGET]["reasons"][0]


def test_an_unchanged_model_exits_0(em):
    _, summary = compared(
        em, steady(50, "p" * 10) | {"hard": "pf" * 5}, steady(50, "ppppp") | {"hard": "fpfpf"}, exits=0
    )
    assert summary["verdict"] == "pass"


@pytest.mark.parametrize(("content", "words"), [('{"format": 1, "targ', "damaged"), ('{"format": 99}', "newer")])
@pytest.mark.parametrize("command", [["compare"], ["baseline", "save"]])
def test_a_damaged_or_newer_baseline_exits_2_and_is_left_alone(em, command, content, words):
    stored_run(em.root, {"a": "p"})
    baseline_path(em.root).write_text(content)
    assert words in em(*command, exits=2).stderr
    assert baseline_path(em.root).read_text() == content


@pytest.mark.parametrize(
    ("setting", "exits", "words"),
    [
        ("max_latency_p50: 2.50", 0, "pass"),
        ("classes: {ordinary: {max_cost_per_trial: 0.001}}", 1, "max_cost_per_trial"),
        ("min_pass_rate: 90", 2, "evalmatrix.yaml:2"),
        ("tolerence: 0.1", 2, 'did you mean "tolerance"'),
        ("classes: {injecton: {}}", 2, 'did you mean "injection"'),
    ],
)
def test_thresholds_come_from_the_project_file(em, setting, exits, words):
    em.write("evalmatrix.yaml", f"gate:\n  {setting}\n")
    stored_run(em.root, {"a": "p"})
    assert words in em("compare", exits=exits).output
