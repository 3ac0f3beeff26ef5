"""The significance level is divided among classes, among targets, and with the last accepted result."""

import pytest

from builders import TARGET, save, steady, stored_run, summarize

SOLID = steady(20, "p" * 10)
FIVE = steady(20, "ppppp")
KINDS = ["ambiguity", "reliability", "migration"]


@pytest.mark.parametrize(("other_classes", "verdict"), [(1, "fail"), (3, "pass")])
def test_the_classes_share_one_level(gate, other_classes, verdict):
    """Five slips in solid cases have a chance of 1 in 243: below 1% shared by two, above 1% shared by four."""
    gaining = {f"gaining-{n}": {"kind": KINDS[n % other_classes]} for n in range(6)}
    now = steady(5, "ppppf") | dict.fromkeys(gaining, "ppppp")
    target = gate(now, steady(5, "p" * 10) | dict.fromkeys(gaining, "pf" * 5), cases=gaining)
    assert target.verdict == target.classes["ordinary"].verdict == verdict


def with_others(tmp_path, count, outcomes, before=SOLID, usual=FIVE, **each):
    others = [f"local:other-{n}" for n in range(count)]
    save(stored_run(tmp_path, dict.fromkeys([TARGET, *others], before)), tmp_path)
    run = stored_run(tmp_path, {TARGET: outcomes} | dict.fromkeys(others, usual), each=each)
    return summarize(run, tmp_path).targets[TARGET]


@pytest.mark.parametrize(("others", "verdict"), [(0, "fail"), (1, "fail"), (2, "undecided"), (9, "undecided")])
def test_more_targets_ask_for_more_proof_but_never_turn_a_failure_into_a_pass(tmp_path, others, verdict):
    """Four slips have a chance of 1 in 81, and are within the tolerance."""
    assert with_others(tmp_path, others, FIVE | steady(4, "ppppf")).verdict == verdict


@pytest.mark.parametrize(("others", "verdict"), [(0, "fail"), (9, "undecided")])
def test_so_they_do_for_one_case(tmp_path, others, verdict):
    gaining = {"gaining": "ppppp"}
    before, usual = SOLID | {"gaining": "f" * 10}, FIVE | gaining
    target = with_others(tmp_path, others, usual | {"case-00": "pffff"}, before, usual)
    assert target.verdict == target.cases["case-00"].verdict == verdict


@pytest.mark.parametrize(("others", "verdict"), [(0, "fail"), (1, "undecided")])
def test_and_for_time(tmp_path, others, verdict):
    """Five of five trials above all others have a chance of 1 in 252."""
    five = {"a": "ppppp"}
    assert with_others(tmp_path, others, five, five, five, model_seconds=3.0).verdict == verdict


def test_the_against_target_takes_no_share(tmp_path):
    run = stored_run(tmp_path, {"local:old": FIVE, TARGET: FIVE | steady(6, "ppppf")})  # 1 in 64
    assert summarize(run, tmp_path, "local:old").verdict == "fail"


def test_the_level_last_accepted_takes_a_share(tmp_path):
    """Four slips have a chance of 1 in 81: proof in one of two comparisons, and not in one of four."""
    now = {TARGET: FIVE | steady(4, "ppppf"), "local:other": FIVE}
    verdicts = []
    for seconds in (1.0, 1.1):
        save(stored_run(tmp_path, dict.fromkeys(now, SOLID), each={"model_seconds": seconds}), tmp_path)
        verdicts.append(summarize(stored_run(tmp_path, now), tmp_path).verdict)
    assert verdicts == ["fail", "undecided"]
