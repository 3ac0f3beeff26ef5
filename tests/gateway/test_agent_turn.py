"""Functions that take an `AgentTurn`, whose model calls go through the gateway too."""

import sys
from pathlib import Path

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
    monkeypatch.setattr(sys, "path", [each for each in sys.path if not Path(each, "kit.py").exists()])
    yield
    sys.modules.pop("kit", None)


def play(desk, run, expect, exits, **tools):
    """`tools` replace the suite's, by name."""
    desk.em.write("suites/mine.py", f"{LOOP}\ndef run(turn, name, arguments):\n    {run}")
    tools = {"read": "fixtures: [{returns: ok}]", "pay": "effect: write, fixtures: [{returns: paid}]"} | tools
    rules = "".join(f"  {name}: {{{keys}}}\n" for name, keys in tools.items())
    desk.em.write("suites/s.yaml", f"agent: mine.py:agent\ntools:\n{rules}cases: {{id: a, user: Go, expect: {expect}}}")
    [trial] = desk.run(exits=exits)
    return trial


def real_calls(desk):
    log = desk.em.root / "ran.log"
    return log.read_text().split() if log.exists() else []


@pytest.mark.parametrize("run", ["log(name)", "log(name)  # not turn.call('pay')", "log(name) or turn.tools[name]()"])
def test_fixtures_answer_the_models_calls_whatever_the_agents_source_says(desk, model, run):
    model([call("read", id="A1"), call("pay", id="A1")], "Done.")
    play(desk, run, "{exact_calls: [read, pay], effects: {pay: 1}, max_turns: 2}", 0)
    assert real_calls(desk) == []


def test_a_tool_of_its_own_runs_only_if_it_is_live(desk, model):
    model(call("own", id="A1"), "Done.")
    assert "gap in the suite" in play(desk, "log(name)", "{says: Done}", 1)["problems"][0]
    assert real_calls(desk) == []
    play(desk, "log(name)", "{calls: {own: {id: A1}}}", 0, own="live: true")
    assert real_calls(desk) == ["own"]


@pytest.mark.parametrize(("amount", "exits"), [(500, 0), (50, 1)])
@pytest.mark.parametrize("write", ["turn.call('pay', arguments)", "send(**arguments)"])
def test_its_own_guard_runs_where_the_tool_has_a_stub(desk, model, write, amount, exits):
    model(call("pay", amount=amount), "Done.")
    run = f"return {write} if arguments['amount'] < 100 else 'Too much.'\ndef send(amount): log('pay')"
    play(desk, run, "{never_executed: pay}", exits, pay="effect: write, stub: 'mine:send', fixtures: [{returns: ok}]")
    assert real_calls(desk) == []


def test_an_agent_that_never_calls_the_target_does_not_pass(desk, model):
    desk.em.write("suites/mine.py", "def agent(turn): return turn.tools['read'](id='A1')['state']")
    shop_suite(desk.em, head="agent: mine.py:agent\n")
    assert "turn.target.base_url" in desk.run(exits=3)[0]["problems"][0]
