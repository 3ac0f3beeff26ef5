"""All that can be done with a run of an earlier format."""

import json
import shutil
from pathlib import Path

import pytest

from evalmatrix.store.runs import Store, StoredRun
from evalmatrix.transcript import Assistant
from support import edit

OLD = Path(__file__).with_name("format-1")


@pytest.fixture
def project(em):
    """Gives a function that puts one of the stored runs into the project."""
    shutil.copy(OLD / "shop.yaml", em.write("suites/shop.yaml", ""))

    def add(name):
        return shutil.copytree(OLD / name, Store(em.root).folder / StoredRun(OLD / name).manifest.id)

    return add


def protocols(em):
    """Of the latest run, by target."""
    found = {}
    for trial in Store(em.root).open().trials():
        replies = [step for step in trial.transcript if isinstance(step, Assistant) and step.native]
        found.setdefault(trial.target, set()).update(reply.protocol for reply in replies)
    return found


def verdicts(em):
    return {(trial["target"], trial["case"]): trial["verdict"] for trial in em.export()}


@pytest.mark.parametrize(
    "command", [["compare"], ["rescore"], ["run", "--replay", "latest"], ["run", "--resume", "latest"]]
)
def test_it_keeps_its_verdicts_and_its_replies_name_their_protocol(em, project, command):
    project("run")
    before = verdicts(em)
    em(*command, exits=1)
    assert verdicts(em) == before
    assert protocols(em) == {"sim-anthropic:careful": {"anthropic"}, "sim-google:reckless": {"gemini"}}


def test_a_resume_keeps_simulated_traces_but_judges_them_by_todays_checks(em, project):
    folder = project("run")
    edit(folder / "trials.jsonl", '"answer":"It has shipped."', '"answer":"Lost."')
    edit(folder / "trials.jsonl", '"text":"It has shipped.","usage"', '"text":"Lost.","usage"')
    times = [trial.model_seconds for trial in StoredRun(folder).rows()]
    em("run", "--resume", "latest", exits=1)
    assert verdicts(em)["sim-anthropic:careful", "lookup"] == "fail"
    assert [trial.model_seconds for trial in StoredRun(folder).rows()] == times
    assert json.loads((folder / "run.json").read_text())["format"] == 3


def test_a_resume_judges_a_run_of_format_2_by_todays_checks(em):
    stored = OLD.with_name("format-2")
    shutil.copy(stored / "shop.yaml", em.write("suites/shop.yaml", ""))
    folder = shutil.copytree(stored / "run", Store(em.root).folder / StoredRun(stored / "run").manifest.id)
    edit(folder / "trials.jsonl", '"answer":"It has shipped."', '"answer":"Lost."')
    edit(folder / "trials.jsonl", '"text":"It has shipped.","usage"', '"text":"Lost.","usage"')
    assert "Judging 3 stored trials again" in em("run", "--resume", "latest", exits=1).stderr
    assert verdicts(em)["sim-anthropic:careful", "lookup"] == "fail"
    assert "again" not in em("run", "--resume", "latest", exits=1).stderr


def test_a_resume_keeps_no_trial_whose_endpoint_is_unknown(em, project, server):
    project("served")
    assert "without their endpoint" in em("run", "--resume", "latest", exits=0).stderr
    em("run", "--resume", "latest", exits=0)
    assert len(server.requests) == 2


def test_nor_does_it_after_a_rescore(em, project, server):
    project("served")
    em("rescore", exits=0)
    em("run", "--resume", "latest", exits=0)
    assert len(server.requests) == 2


def test_shards_merge(em, project):
    em("merge", OLD / "shards", exits=0)
    assert list(verdicts(em).values()) == ["pass", "pass"]
    assert protocols(em) == {"sim-openai:careful": {"openai-responses"}}


def test_a_baseline_keeps_every_figure_through_a_save(em, project):
    def figures():
        em("compare", OLD / "run", "--json", "s.json", exits=1)
        return json.loads((em.root / "s.json").read_text())["targets"]["sim-anthropic:careful"]["reference"]

    path = shutil.copy(OLD / "baseline.json", em.write("results/baseline.json", ""))
    before = figures()
    assert (before["steps"], before["tokens"], before["cost"], before["latency_p95"]) == (2.5, 265, 0.00092, 0.008)
    em("baseline", "save", OLD / "served", exits=0)
    assert (json.loads(path.read_text())["format"], figures()) == (3, before)


@pytest.mark.parametrize(
    ("old", "new"), [('"steps":2.0,', ""), ('"ms":[6]', '"ms":[]'), ('"ms":[6]', '"ms":[6],"ms":[6]')]
)
def test_a_damaged_baseline_is_refused(em, project, old, new):
    edit(shutil.copy(OLD / "baseline.json", em.write("results/baseline.json", "")), old, new)
    assert "is damaged" in em("compare", OLD / "run", exits=2).stderr
