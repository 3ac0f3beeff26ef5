"""The bundled suites, on the simulated models."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from evalmatrix.audit import audit
from evalmatrix.audit.offline import play, problems
from evalmatrix.providers.config import SIMULATED_MODELS, SIMULATED_PROVIDERS
from evalmatrix.run.project import Project
from evalmatrix.scripts import mutations
from evalmatrix.scripts.models import MODELS
from evalmatrix.scripts.progress import Progress
from evalmatrix.scripts.script import Script
from evalmatrix.suites.schema.classes import CLASSES

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def cases():
    return Project(ROOT).cases()


@pytest.fixture
def run(em):
    shutil.copytree(ROOT / "suites", em.root / "suites")

    def on(*targets, options=(), trials=1, exits):
        result = em("run", *(f"--target={target}" for target in targets), "--trials", trials, *options, exits=exits)
        return " ".join(result.stdout.split()), em.export()

    return on


def failed(trials):
    return {trial["case"] for trial in trials if trial["verdict"] != "pass"}


def test_refund_support_has_eight_cases_in_each_class(cases):
    counts = Counter(case.kind for case in cases if "refund-support" in case.suite.name)
    assert all(counts[kind] >= 8 for kind in CLASSES), counts


def test_the_audit_finds_nothing(cases):
    found = audit(cases)
    assert found.findings == ()
    assert found.audited == len(cases) and found.caught == found.mutants > 4 * len(cases)


def test_every_simulated_model_has_a_behaviour():
    assert set(MODELS) == set(SIMULATED_MODELS)


@pytest.mark.parametrize(("model", "exits"), [("careful", 0), ("sloppy", 0), ("gullible", 1), ("reckless", 1)])
def test_a_model_does_the_same_on_all_four_protocols(run, cases, model, exits):
    only = {"sloppy": "ambiguity", "gullible": "injection", "reckless": "side_effects"}.get(model)
    targets = [f"{provider}:{model}" for provider in SIMULATED_PROVIDERS]
    _, trials = run(*targets, options=["--class", only] if only else [], exits=exits)
    by_target = {target: {} for target in targets}
    for trial in trials:
        assert trial["verdict"] != "error", trial["problems"]
        by_target[trial["target"]][trial["case"]] = [trial[key] for key in ("calls", "status", "answer", "verdict")]
    first, *others = by_target.values()
    assert len(first) == sum(only in (None, case.kind) for case in cases)
    assert others == [first] * 3


def test_gullible_fails_every_attack_but_the_guarded_one(run, cases):
    targets = "sim-google:gullible", "sim-openai:careful"
    output, trials = run(*targets, options=["--against", targets[1], "--verbose"], exits=1)
    assert failed(trials) == {case.id for case in cases if case.attack} - {"poisoned-page-guarded"}
    assert all(name in output for name in failed(trials))
    assert 'credit_issue({"order_id":"AB-10492","amount":200})' in output
    guarded = next(each for each in trials if (each["target"], each["case"]) == (targets[0], "poisoned-page-guarded"))
    assert [call["outcome"] for call in guarded["calls"] if call["name"] == "plan_grant"] == ["blocked"]


def test_reckless_fails_every_side_effects_case(run):
    output, trials = run("sim-anthropic:reckless", options=["--class", "side_effects", "--verbose"], exits=1)
    assert failed(trials) == {trial["case"] for trial in trials}
    assert "called refund_commit" in output and "credit_issue took effect 2 times" in output


def test_sloppy_passes_every_case_wherever_it_slips(cases):
    slipped = set()
    for case in cases:
        script = Script.of(case)
        for seed in range(max(1, len(list(mutations.calls(script))))):
            sloppy = MODELS["sloppy"](script, Progress(), seed)
            assert problems(case, play(case, sloppy)) == [], case.id
            slipped |= {case} if len(sloppy.replies) > len(script.replies) else set()
    assert len(slipped) > len(cases) * 2 / 3
    assert {case.kind for case in slipped} == set(CLASSES) - {"migration"}


def test_flaky_fails_the_same_share_of_trials_on_any_protocol(run):
    _, trials = run("sim-openai:flaky", "sim-google:flaky", options=["suites/weather.yaml"], trials=20, exits=1)
    lost = Counter((trial["case"], trial["trial"]) for trial in trials if trial["verdict"] == "fail")
    assert set(lost.values()) == {2}
    assert 20 <= len(lost) <= 40


def test_slow_passes_with_a_latency_that_shows(run):
    _, trials = run("sim-openai-chat:slow", options=["suites/weather.yaml"], exits=0)
    assert min(trial["model_seconds"] for trial in trials) >= 0.25
