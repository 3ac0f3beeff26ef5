"""The same conversations with a team's own agent, which knows nothing of them."""

import base64
import json

import pytest

from evalmatrix.run.project import Project
from support import chat_reply

AGENT = """
import json, os, urllib.request

TOOLS = [{"type": "function", "function": {"name": "pay", "parameters": {"type": "object", "properties": {}}}}]
sessions = {}

def answer(text, session):
    messages = sessions.setdefault(session, [{"role": "system", "content": "Be brief."}])
    messages.append({"role": "user", "content": text})
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({"model": "any", "messages": messages, "tools": TOOLS}).encode(),
        {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"},
    )
    messages.append(json.load(urllib.request.urlopen(request))["choices"][0]["message"])
    return messages[-1]["content"]
"""
HEAD = """
agent: {python: "app.py:answer", workers: 1}
user_target: sim-google:careful
tools:
  pay: {effect: write, fixtures: [{returns: paid, set: {paid: {$argument: id}}}]}
cases:
"""
USERS = """
  - id: replies
    user: Pay it.
    replies: [{when: Which, say: A1, expect: {effects: {pay: 1}}}]
    expect: {says: Which, state_of_reference: true}
    reference: [{say: "Which one?"}, {call: {pay: {id: A1}}}, {say: Paid.}]
  - id: goal
    user_goal: You want A1 paid.
    expect: {state_of_reference: true}
    reference: [{user: Pay it.}, {say: "Which one?"}, {user: A1}, {call: {pay: {id: A1}}}, {say: Paid.}]
"""
LATE = """
  - id: late
    history: [{user: Pay A1}, {call: {pay: {id: A1}}, returns: earlier}, {say: Paid.}]
    turns: [{user: Read this, attachments: a.png}, Again]
    output_schema: {type: object, required: [total]}
    reference: [{say: '{"total": 3}'}, {say: '{"total": 4}'}]
"""
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(64))


@pytest.fixture(autouse=True)
def agent(em):
    (em.write("suites/app.py", AGENT).parent / "a.png").write_bytes(PNG)


def test_each_kind_of_case_passes_on_the_simulator_and_replays(em):
    em.write("suites/a.yaml", HEAD + USERS + LATE)
    em("run", "-t", "sim-anthropic:careful", "--trials", 1, exits=0)
    answers = {"replies": "Paid.", "goal": "Paid.", "late": '{"total": 4}'}
    assert {trial["case"]: trial["answer"] for trial in em.export()} == answers
    em("run", "--replay", "latest", exits=0)
    em("rescore", exits=0)


def test_history_and_attachments_reach_the_model_and_the_schema_is_only_checked(em, server):
    em.write("suites/a.yaml", HEAD + LATE)
    server.policy = lambda body: chat_reply("Three.")
    em("run", "-t", "local:m", "--trials", 1, exits=1)
    assert "output_schema" in em.export()[0]["problems"][0]
    last = server.requests[-1]
    roles = ["system", "user", "assistant", "tool", "assistant", "user", "assistant", "user"]
    assert [message["role"] for message in last["messages"]] == roles
    assert base64.b64encode(PNG).decode() in json.dumps(last["messages"][5])
    assert "response_format" not in last


def test_a_reference_may_call_a_tool_that_the_agent_runs_itself(em):
    reference = "[{call: transfer_to_billing}, {call: {pay: {id: A1}}}, {say: Paid.}]"
    case = f"  - {{id: a, user: Pay, expect: {{state_of_reference: true}}, reference: {reference}}}"
    em.write("suites/a.yaml", HEAD.replace("workers: 1", "live: transfer_to_*") + case)
    assert Project(em.root).cases()[0].reference_state == {"paid": "A1"}
