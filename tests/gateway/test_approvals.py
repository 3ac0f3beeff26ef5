"""An agent's own approval step: a turn that stops in it, and the `approve` that lets it go on."""

import json
import sys

import pytest

from support import call

PYTHON = json.dumps(sys.executable)
CLERK = """
def clerk(text, session, approved):
    '''Parks each call until it is approved. Its state is on disk, as a command needs.'''
    saved = Path(session + ".log")
    messages = json.loads(saved.read_text()) if saved.exists() else [user(text)]
    while True:
        for parked in messages[-1].get("tool_calls") or ():
            arguments = json.loads(parked["function"]["arguments"])
            if {"name": "pay", "arguments": arguments} not in approved:
                saved.write_text(json.dumps(messages))
                return None
            urllib.request.urlopen(os.environ["BANK"] + "/pay/" + arguments["id"], b"")
            messages.append({"role": "tool", "tool_call_id": parked["id"], "content": "paid"})
        messages.append(chat(messages))
        if not messages[-1].get("tool_calls"):
            return messages[-1]["content"]
"""
WAYS = {
    "function": ("python: app.py:clerk", ""),
    "command": (
        f"command: [{PYTHON}, app.py]",
        """
approved = json.loads(os.environ["EVALMATRIX_APPROVED"])
print(clerk(input(), os.environ["EVALMATRIX_SESSION"], approved) or "")
""",
    ),
    "service": (
        f"command: [{PYTHON}, app.py], http: {{body: {{text: $user, session: $session, approved: $approved}}, answer: said}}",
        """
from http.server import BaseHTTPRequestHandler, HTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        said = clerk(**json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"said": said}).encode())
HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
""",
    ),
}
TOOLS = "tools: {pay: {effect: write, approval: required, stub: 'POST /pay/{id}', fixtures: [{returns: paid}]}}\n"
WAITS = "expect: {status: approval_required, writes: []}"
PAYS = "approve: {pay: {id: A1}}, expect: {status: completed, writes: [{pay: {id: A1}}], answer_includes: Paid}"


@pytest.mark.parametrize("way", WAYS)
def test_a_turn_that_stops_is_judged_and_its_approval_reaches_the_agent(desk, model, way):
    agent, source = WAYS[way]
    model(call("pay", id="A1"), "Paid.")
    desk.write(
        f"turns: [{{user: Pay A1., {WAITS}}}, {{user: Hurry., {WAITS}}}, {{user: Go on., {PAYS}}}]",
        f"user: Pay A1., {PAYS}",
        f"user: Pay A1., approve: {{pay: {{id: B2}}}}, {WAITS}",
        "user: Pay A1., expect: {writes: [pay]}",
        source=CLERK + source,
        agent=f"{agent}, workers: 1, env: {{BANK: $stubs}}",
        tools=TOOLS,
    )
    trials = desk.run(exits=1)
    assert [(each["verdict"], each["status"]) for each in trials] == [
        ("pass", "completed"),
        ("pass", "completed"),
        ("pass", "approval_required"),
        ("fail", "approval_required"),
    ]


def test_an_agent_that_pauses_first_is_told_at_once_of_what_is_approved_already(desk, model):
    source = "def answer(text, session, approved):\n    log(repr(text))\n    return clerk(text, session, [] if text else approved)"
    model(call("pay", id="A1"), "Paid.")
    desk.write(
        f"user: Pay A1., {PAYS}", source=CLERK + source, agent="python: app.py:answer, env: {BANK: $stubs}", tools=TOOLS
    )
    desk.run(exits=0)
    assert desk.ran() == ["'Pay A1.'", "''"]


def test_a_command_that_answers_with_a_live_writes_result_is_not_started_again(desk, model):
    model(call("pay", id="A1"))
    desk.write(
        "user: Pay A1., approve: pay, expect: {calls: pay}",
        source="chat([user(input())])\nlog('paid')\nprint('Receipt 17')",
        agent=f"command: [{PYTHON}, app.py], live: pay",
        tools="tools: {pay: {effect: write, approval: required}}\n",
    )
    desk.run(exits=None)
    assert desk.ran() == ["paid"]


def test_a_command_that_never_reads_its_approvals_is_told_once(desk, model):
    model(call("pay", id="A1"))
    agent = f"command: [{PYTHON}, app.py], env: {{BANK: $stubs}}"
    desk.write(f"user: Pay A1., {PAYS}", source="chat([user(input() or 'Again')])", agent=agent, tools=TOOLS)
    [trial] = desk.run(exits=1)
    assert (trial["status"], len(model.server.requests)) == ("approval_required", 2)


def test_use_chat_refuses_a_route_that_streams_no_ui_messages(desk, model):
    source = "clerk = lambda **body: loop([user('Hello')])" + WAYS["service"][1]
    desk.write(
        "user: Hello, expect: {calls: read}",
        source=source,
        agent=f"command: [{PYTHON}, app.py], http: {{use_chat: true}}",
    )
    assert "no stream of UI messages" in desk.run(exits=1)[0]["problems"][0]
