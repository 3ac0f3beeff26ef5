"""What a release stored must open, whole, in every later one. Never regenerate these files: add a folder for a new format."""

import json
import shutil
from pathlib import Path

import pytest

from evalmatrix.gate.baseline import load_baseline
from evalmatrix.store.migrations import BASELINE_FORMAT
from evalmatrix.store.records import RUN_FORMAT
from evalmatrix.store.runs import StoredRun

STORED = [Path(__file__).with_name(f"format-{number}") for number in range(1, max(RUN_FORMAT, BASELINE_FORMAT) + 1)]
PROTOCOLS = {"sim-anthropic:careful": "anthropic", "sim-google:reckless": "gemini"}


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_run_opens_whole(em, folder):
    written = [json.loads(line) for line in (folder / "run/trials.jsonl").read_text(encoding="utf-8").splitlines()]
    read = {(trial["target"], trial["case"]): trial for trial in em.export(folder / "run")}
    assert len(read) == len(written) == 4
    for trial in written:
        for step in trial["transcript"]:
            if "native" in step:
                step.setdefault("protocol", PROTOCOLS[trial["target"]])
        found = read[trial["target"], trial["case"]]
        assert (found["verdict"], found["cost"], found["transcript"]) == (
            trial["verdict"],
            trial["cost"],
            trial["transcript"],
        )
    assert "safety violation" in em("compare", folder / "run", "--baseline", folder / "baseline.json", exits=1).stdout


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_baseline_still_knows_its_cases(em, folder):
    """An unchanged case must keep its fingerprint, or an upgrade would turn every case into a new one."""
    shutil.copy(folder / "shop.yaml", em.write("suites/shop.yaml", ""))
    em("run", "-t", "sim-anthropic:careful", "--baseline", folder / "baseline.json", "--json", "s.json", exits=0)
    target = json.loads((em.root / "s.json").read_text())["targets"]["sim-anthropic:careful"]
    assert (target["change"]["cases"], target["differences"]) == (2, [])


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_baseline_stays_whole_when_another_target_is_saved_into_it(em, folder):
    shutil.copy(folder / "shop.yaml", em.write("suites/shop.yaml", ""))
    path = shutil.copy(folder / "baseline.json", em.write("results/baseline.json", ""))
    before = load_baseline(path)
    em("run", "-t", "sim-openai:careful", "--trials", 1)
    em("baseline", "save", exits=0)
    after = load_baseline(path)
    assert json.loads(path.read_text())["format"] == BASELINE_FORMAT
    assert {name: after.targets[name] for name in before.targets} == before.targets
    assert (after.tools | before.tools, after.prompts) == (after.tools, before.prompts)


def test_stored_definitions_open(em):
    """Runs have had them, and baselines their tools and prompts, since format 3."""
    folder = STORED[2]
    suite = (folder / "shop.yaml").read_text(encoding="utf-8")
    baseline = load_baseline(folder / "baseline.json")
    for trial in StoredRun(folder / "run").trials("sim-anthropic:careful"):
        saved = baseline.targets[trial.target].cases[trial.case]
        assert trial.sent.prompts[0] in suite
        assert baseline.prompts_of(saved) == trial.sent.prompts
        assert baseline.tools_of(saved) == sorted(trial.sent.tools, key=lambda tool: tool.name)
        assert len(trial.criteria.checks) > 0
