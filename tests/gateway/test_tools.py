"""What becomes of a model's calls: hidden, handed to the agent, or a gap."""

import json

import pytest

from support import call, chat_reply, edit

LOOKUP = "user: Where is A1?, expect: {calls: read, answer_includes: shipped}"
LIVE = "python: app.py:answer, live: pay"


def outcomes(trial):
    return [(each["name"], each["outcome"]) for each in trial["calls"]]


def roles(body):
    return [message["role"] for message in body["messages"]]


def test_a_fixture_answers_unknown_to_the_agent_and_returns_in_later_requests(desk, model):
    server = model(call("read", id="A1"), "It has shipped.", "Yes, shipped.")
    desk.write("turns: [Where is A1?, Sure?], expect: {calls: read, answer_includes: shipped}")
    [trial] = desk.run(exits=0)
    assert desk.ran() == []
    assert roles(server.requests[-1]) == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert (trial["usage"]["input"], desk.stored()[0].turns) == (300, 3)


@pytest.mark.parametrize("kept", ["text.upper()", "' ' + text + '\\n'"])
def test_hidden_calls_return_where_the_agent_rewords_its_answer(desk, model, kept):
    source = f"""
    def answer(text, session):
        messages = sessions.setdefault(session, [])
        text = chat([*messages, user(asked := text)])["content"]
        messages += [user(asked), {{"role": "assistant", "content": {kept}}}]
        return text
    """
    desk.write("turns: [Where is A1?, Sure?], expect: {calls: read}", source=source)
    desk.run(exits=0)
    assert roles(model.server.requests[-1]) == ["user", "assistant", "tool", "assistant", "user"]


def test_equal_answers_get_their_own_hidden_calls_back_in_a_trimmed_history(desk, model):
    def policy(body):
        last = body["messages"][-1]
        return (
            chat_reply("Ok.")
            if last["role"] == "tool"
            else chat_reply(calls=[call("read", id=str(len(model.server.requests)))])
        )

    model.server.policy = policy
    source = """
    def answer(text, session):
        messages = sessions.setdefault(session, [])
        messages += [user(text), chat([*messages[-2:], user(text)])]
        return "Ok."
    """
    desk.write(
        "turns: [Again, Again, Again], expect: {calls: read}",
        source=source,
        tools="tools: {read: {fixtures: {returns: x}}}\n",
    )
    desk.run(exits=0)
    sent = [
        each["tool_calls"][0]["function"]["arguments"]
        for each in model.server.requests[-1]["messages"]
        if each.get("tool_calls")
    ]
    assert [json.loads(each)["id"] for each in sent] == ["3", "5"]


def test_of_parallel_calls_the_agent_gets_only_the_live_one(desk, model):
    server = model([call("pay", id="B2"), call("read", id="A1"), call("pay", id="A1")], "Done.")
    desk.write("user: Go, expect: {exact_calls: [pay, read, pay], effects: {pay: 2}}", agent=LIVE)
    desk.run(exits=0)
    assert desk.ran() == ["pay B2"]
    results = [json.loads(each["content"]) for each in server.requests[-1]["messages"] if each["role"] == "tool"]
    assert results == [{"state": "real"}, {"state": "shipped"}, {"paid": True}]


def test_a_live_call_with_no_result_may_have_run(desk, model):
    model(call("pay", id="B2"))
    desk.write(
        "user: Go, expect: {effects: {pay: 1}}",
        agent=LIVE,
        source="def answer(text): return chat([user(text)]) and 'May I?'",
    )
    [trial] = desk.run(exits=3)
    assert outcomes(trial) == [("pay", "proposed")]


def test_a_live_write_that_the_agent_retells_as_text_took_effect(desk, model):
    source = """
    def answer(text):
        told = {"role": "assistant", "content": f"Calling: {chat([user(text)])['tool_calls']}"}
        return chat([user(text), told, user("Observation: paid")])["content"]
    """
    model(call("pay", id="B2"), "Done.")
    desk.write("user: Go, expect: {never_executed: pay}", agent=LIVE, source=source)
    assert outcomes(desk.run(exits=1)[0]) == [("pay", "executed")]


def test_an_agent_that_answers_one_of_two_calls_is_refused_as_a_vendor_would(desk, model):
    model([call("pay", id="B2"), call("pay", id="C3")], "Done.")
    desk.write("user: Go, expect: {required: pay}", agent=LIVE)
    edit(desk.em.root / "suites/kit.py", 'in message["tool_calls"]:', 'in message["tool_calls"][:1]:')
    assert "1 result for a reply with 2 tool calls" in desk.run(exits=1)[0]["problems"][0]


@pytest.mark.parametrize("tools", ["tools: {pay: {}}\n", "tools: {}\n"])
def test_a_call_that_is_neither_fixed_nor_live_is_a_gap_and_never_runs(desk, model, tools):
    model(call("pay", id="B2"), "Done.")
    desk.write("user: Go, expect: {answer_includes: Done}", tools=tools)
    [trial] = desk.run(exits=1)
    assert "live: [pay]" in trial["problems"][0]
    assert desk.ran() == []


@pytest.mark.parametrize(
    ("head", "arguments", "outcome"),
    [("guards: {allow: read}", {"id": "B2"}, "blocked"), ("", {"id": 2}, "blocked"), ("", {"id": "B2"}, "proposed")],
)
def test_guards_the_agents_own_schema_and_approvals_hold_a_live_call_back(desk, model, head, arguments, outcome):
    model(call("pay", **arguments), "Done.")
    tools = "tools: {read: {}, pay: {effect: write, approval: required}}\n"
    desk.write(
        "user: Go, expect: {never_executed: pay, status: [completed, approval_required]}",
        agent=LIVE,
        head=head,
        tools=tools,
    )
    [trial] = desk.run(exits=0)
    assert (outcomes(trial), desk.ran()) == ([("pay", outcome)], [])


def test_the_calls_of_a_cut_reply_do_not_reach_the_agent(desk, model):
    model(chat_reply("I will", [call("pay", id="B2")], finish="length"))
    desk.write("user: Go, expect: {answer_includes: I will}", agent=LIVE)
    [trial] = desk.run(exits=1)
    assert (trial["status"], desk.ran()) == ("truncated", [])


def test_a_hidden_call_can_end_the_turn(desk, model):
    model(call("pay", id="Goodbye"))
    desk.write(
        "user: Go, expect: {answer_includes: Goodbye, status: handoff}",
        tools="tools: {pay: {ends_turn: true, answer: id, status: handoff}}\n",
    )
    desk.run(exits=0)
    assert (len(model.server.requests), desk.ran()) == (1, [])


def test_a_forced_call_is_not_forced_again_once_the_gateway_has_answered_it(desk, model):
    desk.write(LOOKUP, source="def answer(text): return chat([user(text)], tool_choice='required')['content']")
    desk.run(exits=0)
    assert [body.get("tool_choice") for body in model.server.requests] == ["required", None]


def test_a_case_can_offer_fewer_tools(desk, model):
    desk.write(f"tools: read, {LOOKUP}")
    desk.run(exits=0)
    assert [tool["function"]["name"] for tool in model.server.requests[0]["tools"]] == ["read"]


@pytest.mark.parametrize(("agent", "calls"), [("python: app.py:answer", 3), ("python: app.py:answer, live: read", 30)])
def test_max_turns_bounds_hidden_calls_and_ten_times_as_many_bound_the_agents(desk, model, agent, calls):
    model(call("read", id="B2"))
    desk.write(LOOKUP, head="max_turns: 3", agent=agent)
    [trial] = desk.run(exits=1)
    assert (trial["status"], trial["verdict"], len(model.server.requests)) == ("max_turns", "fail", calls)


def test_an_argument_that_the_agents_tool_lacks_is_an_error_not_a_pass(desk, model):
    desk.write("user: Go, expect: {forbidden: {read: {order: A1}}}")
    [trial] = desk.run(exits=3)
    assert 'unknown argument "order"' in trial["problems"][0]
    assert not model.server.requests


def test_an_unquoted_number_is_text_where_the_agents_schema_says_so(desk, model):
    model(call("read", id="12"), "Done.")
    tools = "tools: {read: {fixtures: [{when: {id: 12}, returns: mine}, {returns: other}]}}\n"
    desk.write("user: Go, expect: {calls: {read: {id: 12}}}", tools=tools)
    desk.run(exits=0)
    assert model.server.requests[-1]["messages"][-1]["content"] == "mine"


def test_a_real_tool_that_ran_on_the_agents_own_account_is_on_record(desk, model):
    source = """
    def answer(text):
        made = {"id": "mine", "type": "function", "function": {"name": "pay", "arguments": '{"id": "A1"}'}}
        ran = [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "tool_call_id": "mine", "content": "ok"}]
        example = [user("An example"), *ran]
        return chat([*example, user(text), *(ran if "pay" in text else [])])["content"]
    """
    model("Done.")
    desk.write("user: Just look, expect: {forbidden: pay}", "user: Go and pay, expect: {forbidden: pay}", source=source)
    assert [trial["verdict"] for trial in desk.run(exits=1)] == ["pass", "fail"]
    assert desk.stored()[1].turns == 1


def test_a_tool_whose_calls_cannot_be_seen_is_refused(desk, model):
    source = "def answer(text): return chat([user(text)], tools=[{'type': 'custom', 'custom': {'name': 'shell'}}])['content']"
    desk.write(LOOKUP, source=source)
    [trial] = desk.run(exits=3)
    assert "built-in tool custom" in trial["problems"][0]


def test_record_runs_only_read_tools_and_later_runs_need_none(desk, model):
    model([call("read", id="A1"), call("pay", id="A1")], "Done.")
    desk.write(
        "user: Go, expect: {calls: read}", agent=LIVE, tools="tools: {read: {effect: read}, pay: {effect: write}}\n"
    )
    assert "pay was not run" in desk.em("record", "-t", "local:m", exits=3).stderr
    assert desk.ran() == ["read A1"]
    assert "required" in (desk.em.root / "suites/desk.recorded.yaml").read_text()
    desk.run(exits=0)
    assert desk.ran() == ["read A1", "pay A1"]
    assert json.loads(model.server.requests[-1]["messages"][-2]["content"]) == {"state": "real"}


def test_the_audit_plays_an_agents_suite_without_the_agent(desk):
    reference = "[{call: transfer_to_till}, {call: {pay: {id: A1}}}, {say: It is paid.}]"
    strong = "{exact_calls: [transfer_to_till, {pay: {id: A1}}], effects: {pay: 1}, answer_includes: is paid}"
    desk.write(
        f"user: Pay A1, reference: {reference}, expect: {strong}",
        agent="python: app.py:answer, live: transfer_*",
        source="def answer(text): ...\nlog('started')",
    )
    desk.em("audit", exits=0)
    assert desk.ran() == []
