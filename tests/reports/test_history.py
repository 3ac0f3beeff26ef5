"""`history` and `prune`."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

import builders
from builders import TARGET, stored_run
from evalmatrix.store.runs import Store
from evalmatrix.summary import history


def points(em, *arguments):
    return json.loads(em("history", "--json", *arguments, exits=0).stdout)


def test_history_has_a_line_for_each_run(em):
    first = stored_run(em.root, {"a": "pppp", "b": "pppp"})
    second = stored_run(em.root, {"a": "pppe", "b": "ppuu"}, each={"blocked": 1}, cases={"a": {"prompt": "new"}})
    text = em("history", exits=0).stdout
    assert re.search(rf"{first.manifest.id} +100% +0% +0 +0 +0 +1.00 s +1.00 s +\$0.0014\n{second.manifest.id}", text)
    assert re.search(rf"{second.manifest.id} +62% +12% +2 +8 +1 .*\n +\^ changed: prompt\n", text)


@pytest.mark.parametrize(
    ("edit", "changed"),
    [
        ({}, []),
        ({"cases": {"a": {"prompt": "other"}}}, ["prompt"]),
        ({"targets": {TARGET: {"prompt": "its own"}}}, ["prompt"]),
        ({"cases": {"a": {"tools": "other"}}}, ["tools"]),
        ({"targets": {TARGET: {"model": "two"}}}, ["model"]),
        ({"each": {"model": "one-2027"}}, ["model"]),
        ({"targets": {TARGET: {"params": {"temperature": 0}}}}, ["parameters"]),
        ({"cases": {"a": {"fingerprint": "edited"}}}, ["cases"]),
    ],
)
def test_history_names_what_changed_since_the_targets_last_run(em, edit, changed):
    stored_run(em.root, {"a": "p", "left-out": "p"}, each={"model": "one-2026"})
    stored_run(em.root, {"local:other": {"a": "p"}})
    stored_run(em.root, {"a": "p"}, **edit)
    assert [point["changed"] for point in points(em, "--last", 1)] == [changed]
    assert [point["changed"] for point in points(em, "-t", TARGET)] == [[], changed]


def test_extra_trials_of_an_auto_run_do_not_move_the_rate(em):
    stored_run(em.root, {"a": "p", "b": "fpppp"}, auto=True, trials=1)
    (point,) = points(em)
    assert (point["metrics"]["pass_rate"], point["remarks"]) == (0.5, ["auto"])


def test_history_names_a_damaged_run_and_lists_the_others(em):
    assert "no run" in em("history", exits=0).stderr
    damaged, sound = stored_run(em.root, {"a": "p"}), stored_run(em.root, {"a": "p-"})
    (damaged.folder / "trials.jsonl").write_text("{\n")
    result = em("history", exits=0)
    assert damaged.manifest.id in result.stderr
    assert sound.manifest.id in result.stdout
    assert "^ incomplete" in result.stdout
    em("history", "-t", "local:none", exits=2)


def test_a_large_run_is_read_once_until_it_grows(em, monkeypatch):
    monkeypatch.setattr(history, "DIGEST_FROM", 0)
    run = stored_run(em.root, {"a": "p-"})
    first = points(em)
    with monkeypatch.context() as patch:
        patch.delattr(history, "tally")
        assert points(em) == first
    with Store(em.root).reopen(run.folder) as writer:
        writer.append(builders.row("a", 2, "f"))
    assert points(em)[0]["metrics"]["pass_rate"] == 0.5


@pytest.fixture
def runs(em):
    """Runs that are 40, 20, 10 and 0 days old."""
    times = [(datetime.now(UTC) - timedelta(days=days)).isoformat() for days in (40, 20, 10, 0)]
    return [stored_run(em.root, {"a": "p"}, started=started) for started in times]


def left(runs):
    return [place for place, run in enumerate(runs) if run.folder.exists()]


@pytest.mark.parametrize(
    ("rule", "code", "kept"),
    [
        ("--keep 1", 0, [3]),
        ("--keep 0", 0, []),
        ("--keep 5", 0, [0, 1, 2, 3]),
        ("--older-than 2w", 0, [2, 3]),
        ("--older-than 5d --keep 3", 0, [1, 2, 3]),
        ("--older-than 30 --keep 1", 0, [1, 2, 3]),
        ("--keep 1 --dry-run", 0, [0, 1, 2, 3]),
        ("", 2, [0, 1, 2, 3]),
        ("--older-than soon", 2, [0, 1, 2, 3]),
    ],
)
def test_prune_follows_its_rule(em, runs, rule, code, kept):
    em("prune", *rule.split(), exits=code)
    assert left(runs) == kept


def test_prune_keeps_the_baselines_run_and_one_being_written(em, runs):
    builders.save(runs[0], em.root)
    with Store(em.root).reopen(runs[1].folder):
        assert "it is being written" in em("prune", "--keep", 1, exits=0).stdout
    assert left(runs) == [0, 1, 3]
    em("prune", "--keep", 1, "--include-baseline", exits=0)
    assert left(runs) == [3]


def test_prune_removes_nothing_if_it_cannot_read_the_baseline(em, runs):
    em.write("results/baseline.json", "{")
    em("prune", "--keep", 0, exits=2)
    assert left(runs) == [0, 1, 2, 3]


def test_prune_removes_a_link_and_not_what_it_points_to(em, runs):
    archived = runs[0].folder.rename(em.root / "archived")
    runs[0].folder.symlink_to(archived)
    em("prune", "--keep", 3, exits=0)
    assert left(runs) == [1, 2, 3]
    assert (archived / "run.json").exists()
