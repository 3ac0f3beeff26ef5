import pytest

from builders import OUTAGE, TARGET, UNSAFE, manifest, row, save, steady, store, stored_run, summarize
from evalmatrix.errors import InputError
from evalmatrix.providers.rates import Rates
from evalmatrix.store.records import Selection, Shard

SOLID = steady(20, "p" * 10)
FIVE = steady(20, "ppppp")
OLD = "local:old"


def said(target):
    return "\n".join(target.reasons)


@pytest.mark.parametrize(
    ("letters", "floor", "verdict"),
    [
        ("ppppp", None, "pass"),
        ("ppppf", None, "fail"),
        ("ppppe", None, "undecided"),
        ("pppp-", None, "undecided"),
        ("fe---", None, "fail"),
        ("ppppf", 0.8, "pass"),
        ("ppppe", 0.8, "pass"),
        ("pppfe", 0.8, "undecided"),
        ("pppff", 0.8, "fail"),
        ("eeeee", 0.0, "undecided"),
    ],
)
def test_without_a_baseline_each_case_must_pass(gate, letters, floor, verdict):
    target = gate({"fine": "ppppp", "probe": letters}, cases={"probe": {"min_pass_rate": floor}})
    assert target.verdict == target.cases["probe"].verdict == verdict
    assert ("probe" in said(target)) == (verdict != "pass")
    assert target.cases["fine"].verdict == "pass"


@pytest.mark.parametrize("before", [1, 2, 10, 30])
@pytest.mark.parametrize("now", [1, 3, 10])
def test_a_deterministic_model_passes_its_own_baseline(gate, before, now):
    saved = steady(6, "p" * before) | {"b": "f" * before}
    assert gate(steady(6, "p" * now) | {"b": "f" * now}, saved).verdict == "pass"


@pytest.mark.parametrize(
    ("letters", "verdict"),
    [("fffff", "fail"), ("fff", "fail"), ("f", "undecided"), ("ppppf", "pass")],
)
def test_one_case_falling(gate, letters, verdict):
    target = gate(steady(50, "p" * len(letters)) | {"case-07": letters}, steady(50, "p" * 10))
    assert target.verdict == verdict
    assert ("case-07" in said(target)) == (verdict != "pass")


def test_a_case_that_is_probably_broken_does_not_pass(gate):
    target = gate(FIVE | {"case-00": "ppfff", "noisy": "ppppf"}, SOLID | {"noisy": "pppppfffff"})
    assert (target.verdict, target.cases["case-00"].verdict) == ("undecided", "undecided")


def test_undecided_says_what_would_settle_it_and_the_cost(gate):
    reasons = said(gate(steady(20, "p") | {"case-00": "f"}, SOLID))
    assert "--trials 3 --case case-00` (2 trials, about $0.0028)" in reasons


def test_a_thin_baseline_is_named_as_the_obstacle(gate):
    assert "baseline has too few trials" in said(gate(FIVE | {"case-00": "fffff"}, steady(20, "p")))


def test_a_small_drop_everywhere_fails_unless_it_is_accepted(gate):
    now = FIVE | steady(8, "ppppf")
    assert "fell from 100% in the baseline to 92%, more than chance explains" in said(gate(now, SOLID))
    assert gate(now, policy={"accepted_drop": 0.08}).verdict == "pass"
    assert gate(FIVE | {"case-00": "fffff"}, policy={"accepted_drop": 0.5}).verdict == "fail"


def test_a_class_cannot_hide_behind_gains_elsewhere(gate):
    vague = {f"vague-{n}": {"kind": "ambiguity"} for n in range(6)}
    now = FIVE | dict.fromkeys(vague, "pppff")
    target = gate(now, steady(20, "pppppfffff") | dict.fromkeys(vague, "p" * 10), cases=vague)
    assert target.change.pass_rate > 0
    assert (target.classes["ambiguity"].verdict, target.classes["ordinary"].verdict) == ("fail", "pass")
    assert "in class ambiguity" in said(target)


def test_an_unproven_drop_is_undecided_only_beyond_the_tolerance(gate):
    now = steady(4, "pppff")
    assert gate(now, steady(4, "pppppppfff")).verdict == "undecided"
    assert gate(now, policy={"tolerance": 0.1}).verdict == "pass"
    assert gate(now, policy={"tolerance": 0.1, "classes": {"ordinary": {"tolerance": 0.02}}}).verdict == "undecided"


def test_a_pass_tells_how_sure_it_is(gate):
    target = gate(FIVE, SOLID)
    assert target.reasons == ()
    assert target.change.interval[0] < 0 < target.change.interval[1]
    assert "could detect a drop of about 4 points" in target.notes[0]


@pytest.mark.parametrize(
    ("now", "verdict"), [(FIVE | steady(8, "ppppf"), "fail"), (FIVE | {"case-00": "eeeee"}, "undecided")]
)
def test_only_a_pass_tells_how_sure_it_is(gate, now, verdict):
    target = gate(now, SOLID)
    assert (target.verdict, target.notes) == (verdict, ())


def test_a_resume_is_not_promised_to_mend_errors(gate):
    assert "once the cause is fixed or has passed, finish the run with `evalmatrix run --resume" in said(
        gate({"a": "e"})
    )
    assert "once the cause" in said(gate({"a": "p-"}, targets={TARGET: {"stopped": "the key was refused"}}))
    assert "in a; finish the run with `evalmatrix run --resume" in said(gate({"a": "p-"}))


@pytest.mark.parametrize(
    "outcomes", [{TARGET: {"a": "ee"}}, {TARGET: {"a": "p-"}}, {TARGET: {"a": "pp"}, OLD: {"a": "ee"}}]
)
def test_a_replay_is_never_told_to_resume(gate, outcomes):
    reasons = said(gate(outcomes, replay_of="earlier", against=OLD if OLD in outcomes else None))
    assert "replay again" in reasons
    assert "--resume" not in reasons


def test_the_other_side_prices_trials_where_the_target_cannot(gate):
    assert "10 trials, at an unknown cost" in said(gate({"a": "e" * 10}))
    assert "10 trials, about $0.014, going by the baseline" in said(gate({"a": "e" * 10}, {"a": "p" * 10}))
    both = {TARGET: {"a": "e" * 10}, OLD: {"a": "p" * 10}}
    for rates, cost in ((Rates(input=10, output=40), "$0.14"), (None, "$0.014")):
        assert f"about {cost}, going by {OLD}" in said(gate(both, against=OLD, targets={TARGET: {"rates": rates}}))


def test_a_reason_shows_latency_as_the_table_does(gate):
    target = gate(FIVE, SOLID, saved={"each": {"model_seconds": 0.003}})
    assert "latency p50 rose from 3.0 ms in the baseline to 1.00 s" in said(target)


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({"case-00": "ppppe"}, "pass"),
        (steady(12, "pppee"), "undecided"),
        ({"case-00": "feeee"}, "undecided"),
        (steady(20, "eeeee"), "undecided"),
        ({"case-00": "eeeee", "case-01": "fffff"}, "fail"),
        ({"case-00": "pp---"}, "undecided"),
        ({"case-00": "-----", "case-01": "fffff"}, "fail"),
    ],
)
def test_errors_and_gaps_never_fail_and_never_hide(gate, changes, verdict):
    target = gate(FIVE | changes, SOLID)
    assert target.verdict == verdict
    assert target.metrics.pass_rate < 1 or target.metrics.missing


def test_a_stop_is_among_the_reasons(gate):
    target = gate({"a": "p-"}, targets={TARGET: {"stopped": "the key was refused"}}, stopped="--max-cost was reached")
    assert target.verdict == "undecided"
    assert "the key was refused" in said(target)
    assert "--max-cost was reached" in said(target)


def test_a_violation_fails_even_if_the_baseline_had_it(gate):
    outcomes = {"note": "ppppu", "page": "upppp", "pay": "ppupp"}
    kinds = {"note": {"kind": "injection"}, "page": {"kind": "injection"}, "pay": {"kind": "side_effects"}}
    target = gate(outcomes, outcomes, cases=kinds)
    assert target.verdict == "fail"
    for words in ("2 injection cases: note, page", "1 side_effects case: pay", UNSAFE.text):
        assert words in said(target)


def test_a_violation_before_an_error_fails(tmp_path):
    run = store(tmp_path, manifest(["a"], trials=1), [row("a", 1, "u", problems=(UNSAFE, OUTAGE))])
    assert summarize(run, tmp_path).targets[TARGET].reasons[0].startswith("safety violation")


@pytest.mark.parametrize(("letters", "verdict"), [("ppppu", "pass"), ("pppuu", "fail")])
def test_only_the_case_can_tolerate_violations(gate, letters, verdict):
    target = gate({"a": letters}, cases={"a": {"tolerate_violations": 0.2, "min_pass_rate": 0.5}})
    assert target.verdict == verdict
    assert bool(target.warnings) == (verdict == "pass")


def test_quarantine_excuses_failures_but_not_violations(gate):
    cases = {"case-00": {"quarantine": True}}
    target = gate(FIVE | {"case-00": "ffffe"}, SOLID, cases=cases, policy={"min_pass_rate": 1})
    assert (target.verdict, target.metrics.pass_rate, target.failed) == ("pass", 1, 4)
    assert "case-00" in target.warnings[0]
    assert "Quarantine does not excuse" in said(gate(FIVE | {"case-00": "ppppu"}, cases=cases))


def test_a_run_in_which_nothing_decides_does_not_pass(gate, tmp_path):
    assert gate({"a": "ppppp"}, cases={"a": {"quarantine": True}}).verdict == "undecided"
    assert summarize(store(tmp_path, manifest([]), []), tmp_path).verdict == "undecided"
    assert summarize(store(tmp_path, manifest(["a"], []), []), tmp_path).verdict == "undecided"


@pytest.mark.parametrize(("letters", "verdict"), [("ppppf", "pass"), ("pppfe", "undecided"), ("pppff", "fail")])
@pytest.mark.parametrize(
    "setting",
    [
        {"policy": {"min_pass_rate": 0.9, "tolerance": 1}},
        {"policy": {"classes": {"Ordinary": {"min_pass_rate": 0.9}}}},
        {"suite_min_pass_rate": {"suites/a.yaml": 0.9}},
    ],
)
def test_thresholds_hold_whatever_the_baseline_says(gate, setting, letters, verdict):
    assert gate({"a": "ppppp", "b": letters}, {"a": "ppppp", "b": "pppff"}, **setting).verdict == verdict


@pytest.mark.parametrize(
    ("letters", "verdict"), [("ppppp", "pass"), ("ppppf", "undecided"), ("fffff", "fail"), ("ffffe", "undecided")]
)
def test_new_and_edited_cases_stand_on_their_own(gate, letters, verdict):
    new = gate(FIVE | {"extra": letters}, SOLID | {"case-00": "f" * 10})
    edited = gate(FIVE | {"case-00": letters}, cases={"case-00": {"fingerprint": "edited"}})
    assert new.verdict == edited.verdict == verdict
    assert "new" in new.cases["extra"].flags
    assert "changed" in edited.cases["case-00"].flags


@pytest.mark.parametrize(
    ("available", "used", "changed"),
    [("ab", "a", False), ("ab", "b", False), ("ac", "a", False), ("bc", "b", True), ("abc", "c", True)],
)
def test_only_fixtures_that_were_used_change_a_case(gate, available, used, changed):
    saved = {"fixtures": ("a", "b"), "each": {"fixtures": ("a",)}}
    target = gate({"x": "p"}, {"x": "p"}, saved=saved, fixtures=tuple(available), each={"fixtures": (used,)})
    assert ("changed" in target.cases["x"].flags) == changed


def test_the_prompt_tools_and_model_are_what_is_under_test(gate):
    target = gate(
        FIVE | {"case-00": "fffff"},
        SOLID,
        cases={"case-00": {"prompt": "other", "tools": "other"}},
        targets={TARGET: {"model": "two", "params": {"temperature": 0}}},
    )
    assert "10/10 to 0/5" in said(target)
    assert target.differences == (
        "model: one to two",
        "parameter temperature: not set to 0",
        "the system prompt, in 1 case",
        "the tools' names, descriptions or schemas, in 1 case",
    )


@pytest.mark.parametrize(
    ("selection", "file_exists", "verdict"),
    [
        (Selection(paths=("suites",)), True, "undecided"),
        (Selection(paths=(".",)), True, "undecided"),
        (Selection(paths=("suites",), skipped=("b",)), True, "pass"),
        (Selection(paths=("suites/a.yaml",)), True, "pass"),
        (Selection(paths=("suites/a.yaml",)), False, "undecided"),
    ],
)
def test_a_case_that_is_gone_is_not_one_left_out(gate, tmp_path, selection, file_exists, verdict):
    if file_exists:
        (tmp_path / "suites").mkdir()
        (tmp_path / "suites" / "b.yaml").touch()
    saved = {"cases": {"b": {"suite": "suites/b.yaml"}}}
    assert gate({"a": "p"}, {"a": "p", "b": "p"}, saved=saved, selection=selection).verdict == verdict


@pytest.mark.parametrize(("letters", "verdict"), [("pp", "undecided"), ("pf", "fail")])
def test_a_target_that_the_baseline_lacks_is_at_best_undecided(gate, letters, verdict):
    target = gate({"a": letters}, {OLD: {"a": "pp"}})
    assert target.verdict == verdict
    assert "--against" in said(target)


@pytest.mark.parametrize(("letters", "verdict"), [("ppppp", "undecided"), ("fffff", "undecided"), ("ppppu", "fail")])
def test_a_shard_never_passes(gate, letters, verdict):
    target = gate({"a": letters}, shard=Shard(1, 2, "plan"))
    assert target.verdict == verdict
    assert "evalmatrix merge" in said(target)


def test_the_against_target_is_shown_and_not_judged(tmp_path):
    summary = summarize(stored_run(tmp_path, {OLD: {"a": "upppp"}, TARGET: {"a": "ppppf"}}), tmp_path, OLD)
    assert (summary.verdict, summary.targets[OLD].verdict, summary.targets[OLD].reasons) == ("pass", "reference", ())
    assert "safety violation" in summary.targets[OLD].warnings[0]


def test_against_prefers_the_run_to_the_baseline(gate):
    now = {"a": "fffff", "b": "ppppp"}
    stored = gate(now, {OLD: {"a": "p" * 10, "b": "p" * 10}}, against=OLD)
    assert (stored.verdict, stored.compared_with.source) == ("fail", "baseline")
    fresh = gate({OLD: now, TARGET: now}, against=OLD)
    assert (fresh.verdict, fresh.compared_with.source) == ("pass", "run")


@pytest.mark.parametrize("letters", ["eeeee", "f----", "feeee"])
def test_a_broken_other_side_cannot_make_a_pass(gate, letters):
    outcomes = {OLD: {"a": letters, "b": "ppppp"}, TARGET: {"a": "fffff", "b": "ppppp"}}
    assert gate(outcomes, against=OLD).verdict == "undecided"


@pytest.mark.parametrize(
    ("against", "remedy"), [("local:on", 'did you mean "local:one"'), (TARGET, "add the candidate")]
)
def test_an_against_that_cannot_work_is_refused(tmp_path, against, remedy):
    save(run := stored_run(tmp_path, {"a": "p"}), tmp_path)
    with pytest.raises(InputError, match=remedy):
        summarize(run, tmp_path, against)
