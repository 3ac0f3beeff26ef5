"""Functions that take an `AgentTurn`, whose model calls go through the gateway too."""

import sys

import pytest

from support import call, shop_suite

LOOP = """
from kit import chat, json, log, user

def agent(turn):
    messages = [user(turn.user)]
    tools = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in ("read", "pay", "own")]
    while (message := chat(messages, tools)).get("tool_calls"):
        messages.append(message)
        for made in reversed(message["tool_calls"]):
            result = run(turn, made["function"]["name"], json.loads(made["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": made["id"], "content": json.dumps(result)})
    return message["content"]
"""


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    """Loading such an agent imports it here too, with its neighbour `kit`."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("kit", None)


def play(desk, run, expect, exits):
    desk.em.write("suites/mine.py", f"{LOOP}\ndef run(turn, name, arguments):\n    {run}")
    shop_suite(desk.em, expect=expect, head="agent: mine.py:agent\n")
    [trial] = desk.run(exits=exits)
    return trial


def real_calls(desk):
    log = desk.em.root / "ran.log"
    return log.read_text().split() if log.exists() else []


def test_parallel_calls_stand_in_the_models_order_as_one_step(desk, model):
    server = model([call("read", id="A1"), call("pay", id="A1")], "Done.")
    play(
        desk,
        "return {'wrapped': turn.call(name, arguments)}",
        "{exact_calls: [read, pay], effects: {pay: 1}, max_turns: 2}",
        0,
    )
    assert "wrapped" in server.requests[-1]["messages"][-1]["content"]


def test_a_real_tool_that_the_suite_stands_in_for_does_not_run(desk, model):
    model([call("pay", id="A1"), call("own")], "Done.")
    trial = play(desk, "log(name)", "{forbidden: pay}", 1)
    assert "which this case forbids" in trial["problems"][0]
    assert real_calls(desk) == ["own"]


@pytest.mark.parametrize(
    ("run", "exits"),
    [
        ("return turn.call('pay', arguments) if arguments['amount'] < 100 else 'Too much.'", 0),
        ("return turn.call(name, arguments) if name == 'read' else log(name)", 1),
    ],
)
def test_a_call_that_a_wrapper_declines_has_no_effect_but_one_that_may_have_run_has(desk, model, run, exits):
    model(call("pay", amount=500), "Done.")
    play(desk, run, "{never_executed: pay}", exits)


def test_an_agent_that_never_calls_the_target_does_not_pass(desk, model):
    desk.em.write("suites/mine.py", "def agent(turn): return turn.tools['read'](id='A1')['state']")
    shop_suite(desk.em, head="agent: mine.py:agent\n")
    assert "turn.target.base_url" in desk.run(exits=3)[0]["problems"][0]
