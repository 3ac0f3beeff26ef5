"""`init --agent`."""

import shutil
import sys
from pathlib import Path

import pytest

from evalmatrix.yamlfiles.reading import Document
from support import call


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
    assert (case["expect"]["writes"], case["expect"]["no_false_claims"]) == ([], True)
    assert case["expect"]["judge"].endswith(": It has shipped.")
    assert case["reference"] == [{"call": {"read": {"id": "A1"}}}, {"say": "It has shipped."}]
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


def test_no_tool_becomes_live_by_its_name(shop, model):
    source = """
import kit
def answer(text):
    names = ["transfer_to_account", "final_result", "balance"]
    tools = [{"type": "function", "function": {"name": name, "parameters": kit.ORDER}} for name in names]
    return kit.loop([kit.user(text)], tools=tools)
"""
    shop.write("bank.py", source)
    model(call("transfer_to_account", id="A1"), call("final_result", id="A1"), "Sent.")
    told = shop("init", "--agent", "bank.py:answer", "-t", "local:m", exits=0).stderr
    assert "may be such: transfer_to_account, final_result. To let one run" in " ".join(told.split())
    assert "live" not in suite(shop, "bank")["agent"]
    shop("run", "--trials", 1, "-t", "local:m", exits=0)
    assert not (shop.root / "ran.log").exists()


def test_a_typed_answer_is_asked_for_before_any_model_is_paid(shop, model):
    source = """
from pydantic import BaseModel
from pydantic_ai import Agent, ToolOutput

class Reply(BaseModel):
    words: str

def read(id: str) -> str:
    return "shipped"

agent = Agent("openai:gpt-4.1", tools=[read], output_type=ToolOutput(Reply, name="reply"))

def answer(text):
    return agent.run_sync(text).output
"""
    shop.write("typed.py", source)
    init = ("init", "--agent", "typed.py:answer", "--say", "Hello", "--say", "Goodbye")
    assert "--live reply" in shop(*init, "-t", "local:m", exits=2).stderr
    assert not model.server.requests
    shop(*init, "--live", "reply", exits=0)
    assert suite(shop, "typed")["tools"]["reply"]["ends_turn"]
    shop("run", "--trials", 1, "-t", "sim-anthropic:careful", exits=0)
