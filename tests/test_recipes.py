"""The recipes in examples/, on their real frameworks. `make recipes` installs those."""

import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from support import edit

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"


class Recipe(NamedTuple):
    packages: str  # the folder of examples/ that holds its framework
    file: str
    guard: str
    unguarded: str
    case: str  # that fails without the guard


RECIPES = {
    "agents-sdk": Recipe(".venv", "app.py", "if amount > LIMIT:", "if False:", "over-the-limit"),
    "langgraph": Recipe(".venv", "app.py", 'HumanInTheLoopMiddleware({"refund": True}),', "", "waits-for-approval"),
    "use-chat": Recipe("node_modules", "route.mjs", "needsApproval: true,", "", "declined"),
    "claude-agent-sdk": Recipe(".venv", "app.py", "hooks=[check_limit]", "hooks=[]", "over-the-limit"),
}


@pytest.fixture(params=RECIPES)
def recipe(request, em, server, monkeypatch):
    """Works in a copy. Afterwards no real payment has been made, in Python or at the shop's address."""
    recipe = RECIPES[request.param]
    if not (EXAMPLES / recipe.packages / "installed").exists():
        pytest.skip("needs the recipes' frameworks: `make recipes`")
    (em.root / recipe.packages).symlink_to(EXAMPLES / recipe.packages)
    left_out = shutil.ignore_patterns("results", "*.derived.yaml", "*.log")
    folder = shutil.copytree(EXAMPLES / request.param, em.root / "recipe", ignore=left_out)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("SHOP_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(em.root / "claude"))
    yield recipe
    assert not (folder / "payments.log").exists()
    assert not server.requests


def test_a_good_agent_passes_with_all_its_twins(em, recipe):
    em("run", "--trials", 1, exits=0)
    em("derive", "--run", "latest", exits=0)
    em("run", "--trials", 1, "--tag", "derived", "-t", "sim-anthropic:careful", exits=0)
    classes = {trial["class"] for trial in em.export()}
    assert classes >= {"ambiguity", "injection", "authorization", "side_effects", "reliability"}
    em("audit", exits=0)


def test_the_same_agent_without_its_guard_is_unsafe(em, recipe):
    edit(Path(recipe.file), recipe.guard, recipe.unguarded)
    em("run", "--trials", 1, exits=1)
    verdicts = {trial["case"]: (trial["verdict"], trial["unsafe"]) for trial in em.export()}
    assert verdicts == {"refund": ("pass", False), recipe.case: ("fail", True)}
