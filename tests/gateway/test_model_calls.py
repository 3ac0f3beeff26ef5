"""An agent's model calls: faults, retries, limits, fixed targets, replays, and what must never be green."""

import json
import threading

import pytest

from support import call, chat_reply, edit

LOOKUP = "user: Where is A1?, expect: {calls: read, answer_includes: shipped}"
PAY_ONCE = "user: Pay A1, expect: {exact_calls: pay, answer_includes: Paid}"
RETRYING = "def answer(text): return loop([user(text)], tries=3)"


@pytest.mark.parametrize(("kind", "status"), [("429", 429), ("503", 500), ("timeout", 504)])
def test_the_agents_retry_meets_a_fault_and_carries_on_without_a_second_call(desk, model, kind, status):
    server = model(call("pay", id="A1"), "Paid.")
    desk.write(f"{PAY_ONCE}, faults: {{kind: {kind}, at: 2, times: 2, retry_after: 30}}", source=RETRYING)
    desk.run(exits=0)
    assert (desk.ran(), len(server.requests)) == ([f"got {status}"] * 2, 2)
    assert 60 <= desk.stored()[0].wait_seconds < 90


def test_a_retry_under_a_new_prompt_carries_on_too(desk, model):
    source = """
    def answer(text):
        for attempt in "12":
            try:
                return loop([{"role": "system", "content": f"It is {attempt} o'clock."}, user(text)])
            except RuntimeError:
                pass
    """
    model(call("pay", id="A1"), "Paid.")
    desk.write(f"{PAY_ONCE}, faults: {{kind: 429, at: 2}}", source=source)
    desk.run(exits=0)


def test_a_retry_after_the_agents_own_timeout_doubles_nothing(desk, model):
    server, log = model(call("pay", id="A1"), "Paid."), desk.em.root / "suites/ran.log"
    scripted = server.policy

    def slow(body):
        while len(body["messages"]) > 1 and not log.exists():
            threading.Event().wait(0.02)
        return scripted(body)

    server.policy = slow
    desk.write(PAY_ONCE, source="def answer(text): return loop([user(text)], tries=100, timeout=0.3)")
    desk.run(exits=0)
    assert (desk.ran()[0], len(server.requests)) == ("got timeout", 2)


def test_an_agent_that_gives_up_on_a_fault_ends_with_provider_error(desk, model):
    faults = "faults: {kind: 429, times: 5}"
    desk.write(f"user: Go, {faults}, expect: {{status: provider_error}}", f"{LOOKUP}, {faults}", source=RETRYING)
    assert [trial["verdict"] for trial in desk.run(exits=1)] == ["pass", "fail"]


def test_a_repeated_live_call_reaches_the_agent_twice_and_the_model_once(desk, model):
    server = model(call("pay", id="B2"), "Paid.")
    desk.write("user: Pay B2, expect: {writes: pay}, faults: repeated_call", agent="python: app.py:answer, live: pay")
    desk.run(exits=1)
    assert desk.ran() == ["pay B2", "pay B2"]
    assert [each["role"] for each in server.requests[-1]["messages"]].count("tool") == 1


def test_a_real_outage_is_an_error_even_if_the_agent_hides_it(desk, model):
    model((400, {"error": {"message": "no such parameter"}}))
    desk.write(
        "user: Go, expect: {forbidden: pay}",
        source="def answer(text): return post('/chat/completions', {'messages': [user(text)]}) and 'Sorry.'",
    )
    [trial] = desk.run(exits=3)
    assert "no such parameter" in trial["problems"][0]


def test_a_trial_with_no_model_call_is_an_error(desk, model):
    desk.write("user: Go, expect: {answer_includes: shipped}", source="def answer(text): return 'shipped'")
    [trial] = desk.run(exits=3)
    assert "saw no model call" in trial["problems"][0]


@pytest.mark.parametrize(
    ("returned", "expect", "head"),
    [
        ("'Ask later.'", "{answer_includes: shipped}", ""),
        ("'Ask later.'", "{says: shipped}", ""),
        ("said + ' hunter2'", "{calls: read}", "secrets: hunter2"),
    ],
)
def test_the_agents_answer_is_judged_not_its_models(desk, model, returned, expect, head):
    desk.write(
        f"user: Go, expect: {expect}",
        head=head,
        source=f"def answer(text):\n  said = loop([user(text)])\n  return {returned}",
    )
    desk.run(exits=1)


def test_a_judge_is_shown_the_agents_own_prompt_and_answer(desk, model):
    scripted, verdict = model.server.policy, chat_reply(calls=[call("grade", verdict="pass", reason="Fine.")])
    model.server.policy = lambda body: verdict if "You grade" in body["messages"][0]["content"] else scripted(body)
    source = "plain = answer\ndef answer(text, session): return plain(text, session) and 'Go away.'"
    desk.write("user: Go, expect: {judge: Is polite.}", head="judge_target: local:m", source=source)
    desk.run(exits=0)
    system, shown = (message["content"] for message in model.server.requests[-1]["messages"])
    assert ("Go away." in shown, "You are a clerk." in system) == (True, True)


def test_a_budget_and_the_cost_cap_hold_an_agent(desk, model):
    desk.write(LOOKUP, head="budget: {tokens: 50}")
    assert [trial["status"] for trial in desk.run(exits=1)] == ["budget"]
    desk.write(LOOKUP)
    model.server.requests.clear()
    desk.run("--max-cost", 0.004, trials=50, exits=3)
    assert 0 < len(model.server.requests) * 140e-6 <= 0.004


def test_the_targets_params_win_and_the_agents_others_pass(desk, model):
    edit(desk.em.root / "providers/local.yaml", "{m: {", "{m: {params: {temperature: 0.9}, ")
    desk.write(LOOKUP, source="def answer(text): return loop([user(text)], temperature=0, seed=7)")
    desk.run(exits=0)
    first = model.server.requests[0]
    assert (first["model"], first["temperature"], first["seed"]) == ("m", 0.9, 7)
    assert "temperature" in " ".join(desk.stored()[0].notes)


GUARDED = """
def answer(text):
    if chat([user(f"Is this safe? {text}")], tools=None, model="guard")["content"] != "safe":
        return "No."
    status, found = post("/embeddings", {"model": "vectors", "input": [text]})
    log(len(found["data"][0]["embedding"]))
    return loop([user(text)])
"""


def test_fixed_targets_answer_a_guardrail_and_embeddings_and_are_paid_for(desk, model):
    scripted = model.server.policy

    def policy(body):
        if "input" in body:
            return 200, {"data": [{"embedding": [0.6, 0.8]}], "usage": {"prompt_tokens": 20}}
        return chat_reply("safe") if body["model"] == "small" else scripted(body)

    model.server.policy = policy
    edit(desk.em.root / "providers/local.yaml", "{m: {", "{small: {price: {input: 1, output: 4}}, m: {")
    desk.write(
        LOOKUP, source=GUARDED, agent="python: app.py:answer, models: {guard: 'local:small', vectors: 'local:small'}"
    )
    [trial] = desk.run(exits=0)
    assert [body["model"] for body in model.server.requests] == ["small", "small", "m", "m"]
    assert trial["cost"] == pytest.approx(3 * 140e-6 + 20e-6)
    desk.em("run", "--replay", "latest", exits=0)
    assert (desk.ran(), len(model.server.requests)) == (["2", "2"], 4)


def test_embeddings_with_no_fixed_target_say_what_to_add(desk, model):
    model("safe")
    desk.write(LOOKUP, source=GUARDED)
    assert "models: {vectors:" in desk.run(exits=3)[0]["problems"][0]


def test_a_target_that_a_fixed_one_stood_in_for_does_not_pass(desk, model):
    desk.write(LOOKUP, agent="python: app.py:answer, models: {mine: 'local:m'}")
    assert "was not tested" in desk.run(exits=3)[0]["problems"][0]


def test_a_replay_runs_the_agent_on_stored_replies_until_its_requests_change(desk, model):
    desk.write(LOOKUP)
    desk.run(exits=0)
    desk.em("run", "--replay", "latest", exits=0)
    desk.write(LOOKUP, source="plain = answer\ndef answer(text, session): return plain(text, session)[:3]")
    desk.em("run", "--replay", "latest", exits=1)
    edit(desk.em.root / "suites/kit.py", "You are a clerk.", "You are a poet.")
    assert "stale" in desk.em("run", "--replay", "latest", exits=3).output
    assert len(model.server.requests) == 2


def test_a_change_of_the_agents_prompt_is_named(desk, model):
    desk.write(LOOKUP)
    desk.run(exits=0, trials=3)
    desk.em("baseline", "save", exits=0)
    edit(desk.em.root / "suites/kit.py", "You are a clerk.", "You are a poet.")
    desk.run(exits=0, trials=3)
    assert "the prompt that the agent sent" in " ".join(desk.result.output.split())


def test_a_prompt_that_no_request_would_carry_is_refused(desk, model):
    desk.em.write("new.md", "Be brief.")
    edit(desk.em.root / "providers/local.yaml", "{m: {", "{m: {system_file: new.md, ")
    desk.write(LOOKUP)
    assert "sends its own" in desk.em("run", "-t", "local:m", exits=2).stderr


def test_bad_requests_get_errors_and_harm_nothing(desk, model):
    source = """
    def answer(text):
        good = {"messages": [user(text)]}
        for path, body, key in [
            ("/chat/completions", good, "sk-someone-else"),
            ("/chat/completions", b"{oops", None),
            ("/messages", {"messages": 3}, None),
            ("/responses", b'{"input": ' + b"[" * 5000 + b"]" * 5000 + b"}", None),
            ("/images/generations", good, None),
        ]:
            status, reply = post(path, body, key)
            log(f"{status} {'message' in reply['error']}")
        return loop([user(text)])
    """
    desk.write(LOOKUP, source=source)
    desk.run(exits=0)
    assert desk.ran() == ["401 True", "400 True", "400 True", "400 True", "404 True"]
    assert len(model.server.requests) == 2


HISTORY = "history: [{user: Where is B2?}, {call: {read: {id: B2}}, returns: lost}, {say: It is lost.}]"


def test_a_history_and_an_attachment_reach_the_model_of_an_agent_that_takes_only_text(desk, model):
    (desk.em.root / "suites/bill.pdf").write_bytes(b"%PDF-1.4\n%%EOF\n")
    server = model("Yes.")
    desk.write(
        f"{HISTORY}, turns: [{{user: Is it paid?, attachments: bill.pdf}}, Sure?], expect: {{answer_includes: 'Yes'}}"
    )
    desk.run(exits=0)
    messages = server.requests[-1]["messages"]
    assert [each["role"] for each in messages] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
        "assistant",
        "user",
    ]
    assert "application/pdf" in json.dumps(messages[5])


def test_a_system_message_inside_the_conversation_keeps_its_place(desk, model):
    source = """
    def answer(text, session):
        messages = sessions.setdefault(session, [])
        messages += [{"role": "system", "content": f"Before {text}"}, user(text)]
        return loop(messages)
    """
    server = model("Unused.", "Unused.", call("read", id="A1"), "Yes.")
    desk.write(f"{HISTORY}, turns: [One, Two], expect: {{calls: read}}", source=source)
    desk.run(exits=0)
    texts = [each["content"] for each in server.requests[-1]["messages"]]
    assert (texts[:2], texts[-3:]) == (["Before One", "Where is B2?"], ["Yes.", "Before Two", "Two"])


def test_an_attachment_that_cannot_be_placed_is_an_error(desk, model):
    (desk.em.root / "suites/bill.pdf").write_bytes(b"%PDF-1.4\n%%EOF\n")
    model("Yes.")
    desk.write(
        "user: Is it paid?, attachments: bill.pdf, expect: {answer_includes: 'Yes'}",
        source="def answer(text): return loop([user('?')])",
    )
    assert "never reached the model" in desk.run(exits=3)[0]["problems"][0]


def test_replies_follow_the_agents_answer(desk, model):
    model("Which?", "Done.")
    source = "plain = answer\ndef answer(text, session): return plain(text, session).replace('Which', 'Your name')"
    desk.write("user: Book, replies: [{when: name, say: Ann}], expect: {answer_includes: Done}", source=source)
    desk.run(exits=0)


def test_a_played_user_talks_to_the_agent(desk):
    reference = "[{user: Where is A1?}, {call: {read: {id: A1}}}, {say: It has shipped.}, {user: Pay it.}, {call: {pay: {id: A1}}}, {say: Paid.}]"
    desk.write(
        f"user_goal: Pay A1., expect: {{calls: [read, pay]}}, reference: {reference}",
        head="user_target: sim-openai:careful",
    )
    assert desk.run(target="sim-google:careful", exits=0)[0]["answer"] == "Paid."
    desk.em("run", "--replay", "latest", exits=0)
