"""What a release stored must open, whole, in every later one. Never regenerate these files: add a folder for a new format."""

import json
import shutil
from pathlib import Path

import pytest

from evalmatrix.store.records import RUN_FORMAT

STORED = [Path(__file__).with_name(f"format-{number}") for number in range(1, RUN_FORMAT + 1)]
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
