"""The weather suite on real endpoints. It costs money, at most $0.50 a target where the price is known.

EVALMATRIX_LIVE_TARGETS names the targets, separated by spaces. Without it, a small model of each vendor whose key is
set is used.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from evalmatrix.providers import prices
from evalmatrix.providers.config import resolve_targets
from evalmatrix.providers.credentials import missing_credentials

ROOT = Path(__file__).parents[2]
CHOSEN = os.environ.get("EVALMATRIX_LIVE_TARGETS", "").split()
DEFAULTS = ["openai:gpt-6-luna", "anthropic:claude-haiku-5-5", "google:gemini-3.5-flash-lite"]

pytestmark = pytest.mark.live


@pytest.mark.parametrize("name", CHOSEN or DEFAULTS)
def test_the_weather_suite_runs_with_real_tool_calls_and_no_errors(name, tmp_path):
    (target,) = resolve_targets([name], ROOT)
    if not CHOSEN and (missing := missing_credentials([target])):
        pytest.skip(missing[0])
    for folder in ("providers", "suites", "prompts"):
        if (ROOT / folder).is_dir():
            shutil.copytree(ROOT / folder, tmp_path / folder)

    def evalmatrix(*arguments):
        command = [sys.executable, "-m", "evalmatrix", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")

    cap = ["--max-cost", "0.5"] if prices.rates(target) else []
    run = evalmatrix("run", "suites/weather.yaml", "-t", name, "--trials", "1", *cap)
    trials = [json.loads(line) for line in evalmatrix("export").stdout.splitlines()]
    # A model may fail cases: this tests the adapter, not the model.
    assert trials and run.returncode != 2 and "Traceback" not in run.stderr, run.stderr
    assert [trial["problems"] for trial in trials if trial["verdict"] == "error"] == []
    assert any(trial["calls"] for trial in trials)
    assert any(trial["usage"] for trial in trials)
