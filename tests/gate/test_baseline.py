import json

import pytest

from builders import TARGET, UNSAFE, baseline_path, save, steady, stored_run, summarize
from evalmatrix.errors import InputError
from evalmatrix.gate.baseline import load_baseline
from evalmatrix.store.records import Selection, Shard

OTHER = "local:another"


def saved_counts(root):
    targets = load_baseline(baseline_path(root)).targets
    return {name: {case: each.passed for case, each in target.cases.items()} for name, target in targets.items()}


def test_it_is_sorted_with_one_case_a_line_and_no_conversation(tmp_path):
    targets = {TARGET: {"params": {"instructions": "a long and private instruction"}}}
    outcomes = {"zebra": "ppu", 'ä"\n': "fff", "apple": "ppp"}
    save(stored_run(tmp_path, {TARGET: outcomes, OTHER: outcomes}, targets=targets), tmp_path)
    text = baseline_path(tmp_path).read_text(encoding="utf-8")
    assert list(json.loads(text)["targets"]) == [OTHER, TARGET]
    lines = [line.strip() for line in text.splitlines() if '"passed"' in line]
    assert [next(iter(json.loads(f"{{{line.rstrip(',')}}}"))) for line in lines] == sorted(outcomes) * 2
    for private in ("private", "pv-1", UNSAFE.cause):
        assert private not in text


def test_its_size_does_not_grow_with_the_trials(tmp_path):
    save(run := stored_run(tmp_path, {"a": "pf" * 1000}), tmp_path)
    assert baseline_path(tmp_path).stat().st_size < 800
    assert summarize(run, tmp_path).targets[TARGET].reference.trials == 2000


def test_after_an_equal_run_only_its_name_and_its_timings_change(tmp_path):
    def saved(outcomes, **each):
        save(stored_run(tmp_path, outcomes, each=each), tmp_path)
        text = baseline_path(tmp_path).read_text(encoding="utf-8")
        return [set(part.splitlines()) for part in text.split('"timings"')]

    before, timings_before = saved({"a": "ppf", "b": "ppp"}, model_seconds=1.0)
    after, timings_after = saved({"a": "fpp", "b": "ppp"}, model_seconds=1.1, blocked=1)
    assert {line.split('"')[1] for line in after - before} <= {"run", "started"}
    assert len(timings_after - timings_before) == 2
    worse, _ = saved({"a": "ppf", "b": "pff"})
    assert '        "b": {"passed":1,"trials":3}' in worse - after


def test_saving_one_target_keeps_the_others(tmp_path):
    save(stored_run(tmp_path, {TARGET: {"a": "pp"}, OTHER: {"a": "pp"}}), tmp_path)
    save(stored_run(tmp_path, {TARGET: {"a": "pf"}, OTHER: {"a": "ee"}}), tmp_path, targets=[TARGET])
    assert saved_counts(tmp_path) == {TARGET: {"a": 1}, OTHER: {"a": 2}}


def test_a_filtered_run_keeps_other_cases_and_drops_those_that_are_gone(tmp_path):
    save(stored_run(tmp_path, {"a": "pp", "left-out": "pp", "deleted": "pp"}), tmp_path)
    selection = Selection(paths=("suites",), skipped=("left-out",))
    run = stored_run(tmp_path, {"a": "pf", "added": "pp"}, selection=selection, targets={TARGET: {"model": "two"}})
    said = "\n".join(save(run, tmp_path))
    assert saved_counts(tmp_path) == {TARGET: {"a": 1, "added": 2, "left-out": 2}}
    for words in ("worse: a (2/2 to 1/2)", "new: added", "removed: deleted", "1 case kept from another model"):
        assert words in said


@pytest.mark.parametrize(
    ("letters", "fields", "warning"),
    [
        ("p" * 10, {}, None),
        ("p" * 10, {"rescore_of": "earlier"}, None),
        ("ppp", {}, "too few"),
        ("p" * 9 + "u", {}, "safety violations"),
        ("f" * 10, {}, "no trial passes"),
        ("p" * 10, {"overloaded": True}, "overloaded"),
    ],
)
def test_warnings(tmp_path, letters, fields, warning):
    said = [
        line
        for line in save(stored_run(tmp_path, steady(9, letters), **fields), tmp_path)
        if line.startswith("warning")
    ]
    assert [warning in line for line in said] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("letters", "fields", "remedy"),
    [
        ("pp-", {}, "--resume"),
        ("ppe", {}, "--resume"),
        ("ppp", {"shard": Shard(1, 2, "plan")}, "merge"),
        ("ppp", {"replay_of": "earlier"}, "replay"),
        ("ppp", {"auto": True}, "--trials 10"),
    ],
)
def test_an_unfit_run_is_refused(tmp_path, letters, fields, remedy):
    with pytest.raises(InputError, match=remedy):
        save(stored_run(tmp_path, {"a": letters}, **fields), tmp_path)
    assert not baseline_path(tmp_path).exists()


def test_an_unknown_target_is_refused(tmp_path):
    with pytest.raises(InputError, match='did you mean "local:one"'):
        save(stored_run(tmp_path, {"a": "p"}), tmp_path, targets=["local:on"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"passed":2', b'"passed":4'),
        (b'"passed":2', b'"passed":-1'),
        (b'"passed":2', b'"passed":"2"'),
        (b'"passed":2,', b""),
        (b'"trials":3', b'"trials":0'),
        (b'"trials":3', b'"trials":99999999999'),
        (b'"ms":[1000]', b'"ms":[]'),
        (b'"ms":', b'"sm":'),
        (b'"passed":2', b'"passed":2,"passed":1'),
        (b'"model": "one",', b'"model": "one",\n"model": "one",'),
        (b'"golden":', b'"goldne":'),
        (b'"input":1.0', b'"input":-1.0'),
        (b'"targets"', b'"target"'),
        (b'"format": 3', b'"format": 2'),
        (b'"format": 3', b'"format": 1'),
        (b'"format": 3', b'"format": 0'),
        (b'"setups"', b'"setup"'),
        (b'"timings"', b'"timing"'),
        (b'"a": {"measures"', b'"b": {"measures"'),
        (b'{"passed":2,"trials":3}', b"[]"),
        (b'"cases": {', b'<<<<<<< HEAD\n"cases": {'),
        (b"\n}\n", b""),
        (b"one", b"\xff"),
    ],
)
def test_a_damaged_baseline_is_refused_and_left_alone(tmp_path, old, new):
    save(run := stored_run(tmp_path, {"a": "ppf"}), tmp_path)
    path = baseline_path(tmp_path)
    path.write_bytes(damaged := path.read_bytes().replace(old, new))
    for action in (summarize, save):
        with pytest.raises(InputError, match="is damaged"):
            action(run, tmp_path)
    assert path.read_bytes() == damaged


def test_what_an_agent_sent_and_who_played_the_user_are_kept(tmp_path):
    each = {"seen_prompt": "triage billing", "seen_tools": "tools", "unexercised": True}
    save(stored_run(tmp_path, {"a": "pp"}, cases={"a": {"user_target": "local:user"}}, each=each), tmp_path)
    case = load_baseline(baseline_path(tmp_path)).targets[TARGET].cases["a"]
    assert (case.seen_prompts, case.seen_tools, case.user_target) == (("billing", "triage"), ("tools",), "local:user")
    assert case.as_tally().unexercised == 2


def test_an_unknown_cost_is_not_saved_as_zero(tmp_path):
    save(run := stored_run(tmp_path, {"a": "pp"}, each={"cost": None, "usage": None}), tmp_path)
    before = summarize(run, tmp_path).targets[TARGET].reference
    assert (before.cost, before.cost_per_trial, before.tokens) == (None, None, None)


def test_trials_beyond_those_that_were_asked_for_stay_out(tmp_path):
    """As when an auto run, which went on until it looked well, is topped up to fewer trials than it has."""
    run = stored_run(tmp_path, {"a": "fppp", "b": "pfpp"}, trials=2)
    assert summarize(run, tmp_path).targets[TARGET].metrics.pass_rate == 0.5
    save(run, tmp_path)
    assert saved_counts(tmp_path) == {TARGET: {"a": 1, "b": 1}}
