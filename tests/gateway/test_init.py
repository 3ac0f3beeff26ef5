"""`init --agent`."""

import shutil
import sys
from pathlib import Path

import pytest

from evalmatrix.yamlfiles.reading import Document


@pytest.fixture
def shop(em):
    """A folder that holds an agent, and no project."""
    shutil.copy(Path(__file__).parent / "agents/kit.py", em.root)
    return em


def suite(em, name="kit"):
    return Document(em.root / f"suites/{name}.yaml").data


def test_with_no_key_the_suite_works_and_names_the_agents_tools(shop):
    assert "stand-in" in shop("init", "--agent", "kit.py:answer", exits=0).stderr
    assert list(suite(shop)["tools"]) == ["read", "pay"]
    assert not list(shop.root.glob("results/runs/*/run.json"))
    shop("run", "--trials", 1, "-t", "sim-google:careful", exits=0)
    assert "overwrites nothing" in shop("init", "--agent", "kit.py:answer", exits=2).stderr


@pytest.mark.parametrize(("options", "ran"), [((), False), (("--read", "read"), True)])
def test_a_recorded_conversation_becomes_the_case_and_only_a_named_read_tool_runs(shop, model, options, ran):
    shop.write("cli.py", "import sys, kit\nprint(kit.answer(sys.stdin.read(), 1))")
    shop("init", "--agent", f"{sys.executable} cli.py", "--say", "Where is A1?", "-t", "local:m", *options, exits=0)
    [case] = suite(shop, "cli")["cases"]
    assert case["expect"] == {"calls": ["read"]}
    assert case["reference"] == [{"call": [{"read": {"id": "A1"}}]}, {"say": "It has shipped."}]
    shop("run", "--trials", 1, "-t", "local:m", exits=0)
    log = shop.root / "ran.log"
    assert (log.read_text() == "read A1\n") if ran else not log.exists()


def test_an_agent_that_does_not_work_leaves_no_suite(shop):
    shop.write("app.py", "import nowhere\ndef answer(text): ...")
    assert "No module named 'nowhere'" in shop("init", "--agent", "app.py:answer", exits=2).stderr
    assert not list(shop.root.glob("suites/*"))
    assert "add the function" in shop("init", "--agent", "app.py", exits=2).stderr


def test_the_agents_own_model_takes_part_where_its_vendors_key_is_set(shop, server, monkeypatch):
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Orders."}]}
    server.policy = lambda body: (200, {"status": "completed", "output": [message]})
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key")
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
    shop("init", "--agent", "kit.py:answer", exits=0)
    assert [body["model"] for body in server.requests] == ["mine"]
    assert suite(shop)["cases"][0]["reference"] == [{"say": "Orders."}]
