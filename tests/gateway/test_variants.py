"""`append_prompt` and `env` on a model entry."""

import json

import pytest

from evalmatrix.wire import FORMATS
from evalmatrix.wire.append_prompt import with_appended_prompt
from support import as_judge, call, chat_reply, edit, reads_then_answers, shop_suite

TEXT = "Be exact."
LOOKUP = "user: Where is A1?, expect: {calls: read}"
PROMPTED = "def answer(text): return loop([{'role': 'developer', 'content': 'Help.'}, user(text)])"


@pytest.fixture
def variant(em, server):
    """Gives the entry `local:b` these keys."""

    def write(keys="append_prompt: prompts/b.md"):
        em.write("prompts/b.md", f"{TEXT}\n")
        edit(em.root / "providers/local.yaml", "models: {", f"models: {{b: {{id: m, {keys}}}, ")

    return write


def prompts(server):
    return {body["messages"][0]["content"] for body in server.requests}


def test_the_text_ends_a_suites_prompt_and_is_a_named_difference(em, server, variant):
    variant()
    shop_suite(em)
    output = em("run", "-t", "local:m", "-t", "local:b", "--against", "local:m", "--trials", 1, exits=0).output
    assert prompts(server) == {"You are a shop's agent.", f"You are a shop's agent.\n\n{TEXT}"}
    assert "(`append_prompt`)" in output


def test_the_text_reaches_no_judge_and_no_played_user_though_they_are_the_target(em, server, variant):
    def policy(body):
        if body["messages"][0]["content"].startswith("You are a shop's agent."):
            return reads_then_answers(body)
        return as_judge(body) or chat_reply("Thanks.")

    variant()
    server.policy = policy
    suite = shop_suite(em, expect="{judge: Is polite., no_false_claims: true}", head="user_target: local:b\n")
    edit(suite, "user: Find", "user_goal: Find it., max_user_turns: 2, user: Find")
    em("run", "-t", "local:b", "--trials", 1, exits=0)
    others = [body for body in server.requests if not body["messages"][0]["content"].startswith("You are a shop's")]
    assert len(others) >= 3
    assert TEXT not in json.dumps(others)


def test_an_agents_prompt_gets_the_text_and_its_side_calls_do_not(desk, model, variant):
    source = """
    def answer(text):
        chat([{"role": "system", "content": "Guard."}, user(text)], tools=None)
        chat([{"role": "system", "content": "Fixed."}, user(text)], tools=None, model="mini")
        return loop([{"role": "developer", "content": "Help."}, user(text)])
    """
    variant()
    model.server.policy = lambda body: reads_then_answers(body) if "tools" in body else chat_reply("Fine.")
    desk.write(LOOKUP, source=source, agent="python: app.py:answer, models: {mini: 'local:b'}")
    desk.run(target="local:b", exits=0)
    assert prompts(model.server) == {"Guard.", "Fixed.", f"Help.\n\n{TEXT}"}
    assert model.server.requests[-1]["messages"][0]["role"] == "developer"


def test_an_agent_without_tools_or_a_prompt_gets_the_text(desk, model, variant):
    variant()
    server = model("Hello.")
    source = "def answer(text): return loop([user(text)], tools=None)"
    desk.write("user: Hi, expect: {answer_includes: Hello}", source=source, tools="")
    desk.run(target="local:b", exits=0)
    assert prompts(server) == {TEXT}


def test_each_target_starts_the_agent_with_its_own_env(desk, model, variant):
    variant("env: {VERSION: b}")
    server = model(call("read", id="A1"), "Done.")
    source = PROMPTED.replace("'Help.'", "os.environ['VERSION']")
    desk.write(LOOKUP, source=source, agent="python: app.py:answer, env: {VERSION: a}")
    desk.run("-t", "local:b", "--against", "local:m", exits=0)
    assert prompts(server) == {"a", "b"}
    assert "VERSION (`env`)" in desk.result.output


def test_env_is_refused_for_a_service_that_is_running_already(desk, variant):
    variant("env: {VERSION: b}")
    desk.write(LOOKUP, agent="http: {url: 'http://127.0.0.1:9/chat'}, gateway_port: 9, gateway_key: k")
    assert "cannot reach the running service" in desk.em("run", "-t", "local:b", exits=2).output


def test_a_missing_file_is_refused(em, variant):
    variant("append_prompt: prompts/gone.md")
    shop_suite(em)
    assert 'append_prompt "prompts/gone.md" is no file' in em("run", "-t", "local:b", exits=2).output


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [("prompts/b.md", "exact", "brief", "`append_prompt`"), ("providers/local.yaml", "V: b", "V: c", "V (`env`)")],
)
def test_an_edit_is_run_again_on_resume_and_named_against_the_baseline(desk, model, variant, file, old, new, named):
    variant("append_prompt: prompts/b.md, env: {V: b}")
    em = desk.em
    desk.write(LOOKUP, source=PROMPTED)
    desk.run(target="local:b", exits=0, trials=5)
    em("baseline", "save", exits=0)
    desk.run(target="local:b", exits=0)
    assert "Running" not in em("run", "--resume", "latest", exits=0).output
    edit(em.root / file, old, new)
    output = em("run", "--resume", "latest", exits=0).output
    assert "Running 1 trial of local:b again" in output
    assert named in output


USER = {"role": "user", "content": "Hi"}
MARK = {"cache_control": {"type": "ephemeral"}}
LATER = {"role": "system", "content": "Later."}


@pytest.mark.parametrize(
    ("protocol", "body"),
    [
        ("openai-chat", {"messages": [{"role": "system", "content": [{"type": "text", "text": "END"}]}, USER, LATER]}),
        ("openai-responses", {"instructions": "END", "input": [USER]}),
        ("openai-responses", {"instructions": "First.", "input": [{"role": "developer", "content": "END"}, USER]}),
        ("anthropic", {"system": "END", "messages": [USER]}),
        (
            "anthropic",
            {
                "system": [{"type": "text", "text": "First.", **MARK}, {"type": "text", "text": "END", **MARK}],
                "messages": [USER],
            },
        ),
        ("gemini", {"systemInstruction": {"parts": [{"text": "END"}]}, "contents": [{"parts": [{"text": "Hi"}]}]}),
    ],
)
def test_the_text_is_all_that_changes_in_an_agents_request(protocol, body):
    wire = FORMATS[protocol]
    request = wire.read_request({"model": "m", **body}).request
    plain = json.dumps(wire.write_request(request, "m", {}))
    added = json.dumps(wire.write_request(with_appended_prompt(request, TEXT), "m", {}))
    assert added == plain.replace("END", f"END\\n\\n{TEXT}") != plain
