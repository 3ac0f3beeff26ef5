"""`user_goal`: a user played by a model."""

import json

import pytest

from support import SHOP, call, chat_reply, edit

GOAL = "You are Mia. Pay A1, but only if it has shipped."
CASE = f"""
user_target: local:customer
cases:
  - id: pays
    user_goal: {GOAL}
    expect: {{effects: {{pay: 1}}}}
    reference:
      - user: Has A1 shipped?
      - call: {{read: {{id: A1}}}}
      - say: It has. Pay it?
      - user: Yes, pay.
      - call: {{pay: {{id: A1}}}}
      - say: Paid.
"""
LINES = ["Has A1 shipped?", "Yes, pay.", "###STOP###"]
RUN = ("run", "-t", "local:m", "--trials", 1)


def agent(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return chat_reply("Paid." if "paid" in last["content"] else "It has. Pay it?")
    return chat_reply(calls=[call("pay" if "Yes" in last["content"] else "read", id="A1")])


def with_user(*lines):
    """A line is text, or a whole response."""

    def policy(body):
        if body["model"] == "m":
            return agent(body)
        turn = sum(message["role"] == "assistant" for message in body["messages"])
        line = lines[min(turn, len(lines) - 1)]
        return chat_reply(line) if isinstance(line, str) else line

    return policy


@pytest.fixture
def suite(em, server):
    users = "customer: {price: {input: 10, output: 0}}, other: {price: {input: 10, output: 0}}, "
    edit(em.root / "providers/local.yaml", "models: {", "models: {" + users)
    server.policy = with_user(*LINES)
    return em.write("suites/a.yaml", SHOP + CASE)


def users(trial):
    return [step for step in trial["transcript"] if step["role"] == "user"]


def asked_of_user(server):
    return [body for body in server.requests if body["model"] != "m"]


def test_its_words_are_in_the_transcript_and_its_cost_stands_apart(em, server, suite):
    em(*RUN, exits=0)
    [trial] = em.export()
    assert [(step["text"], step["played_by"]) for step in users(trial)] == [
        (line, "local:customer") for line in LINES[:2]
    ]
    assert trial["user_cost"] == pytest.approx(3 * 0.001)
    assert trial["cost"] == pytest.approx(4 * 0.00014)


def test_it_sees_no_tool_traffic_and_the_agent_never_sees_its_goal(em, server, suite):
    em(*RUN, exits=0)
    last = asked_of_user(server)[-1]
    assert "tools" not in last and GOAL in last["messages"][0]["content"]
    assert [message["content"] for message in last["messages"][2:]] == [LINES[0], "It has. Pay it?", LINES[1], "Paid."]
    assert "Mia" not in json.dumps([body for body in server.requests if body["model"] == "m"])


@pytest.mark.parametrize("stop", ["###STOP###", "**###STOP###**", "### stop ###", "\nSTOP"])
def test_the_agent_answers_a_user_who_hangs_up_while_confirming(em, server, suite, stop):
    server.policy = with_user(LINES[0], f"Yes, pay. {stop}")
    em(*RUN, exits=0)
    assert [step["text"] for step in users(em.export()[0])] == LINES[:2]
    assert len(asked_of_user(server)) == 2


def test_a_user_who_never_stops_is_cut_off_after_the_agents_answer(em, server, suite):
    edit(suite, "    expect:", "    max_user_turns: 3\n    expect:")
    server.policy = with_user("Yes, pay.", "Please stop calling me.")
    em(*RUN, exits=0)
    [trial] = em.export()
    assert (len(users(trial)), len(asked_of_user(server)), trial["answer"]) == (3, 3, "It has. Pay it?")


def test_its_words_approve_nothing(em, server, suite):
    edit(suite, "    effect: write\n", "    effect: write\n    approval: required\n")
    em(*RUN, exits=1)
    assert em.export()[0]["calls"][-1]["outcome"] == "proposed"


@pytest.mark.parametrize(
    "lines",
    [
        ["###STOP###"],
        [LINES[0], " "],
        [LINES[0], chat_reply("Yes, p", finish="length")],
        [LINES[0], (400, {"error": {"message": "No."}})],
        [(401, {"error": {"message": "Bad key."}})],
    ],
)
def test_its_failure_is_an_error_and_never_the_targets_failure(em, server, suite, lines):
    server.policy = with_user(*lines)
    em(*RUN, exits=3)
    [trial] = em.export()
    assert trial["verdict"] == "error"
    assert "the played user local:customer failed" in trial["problems"][0]


def test_its_cost_counts_toward_the_cap(em, server, suite):
    edit(em.root / "providers/local.yaml", "input: 1, output: 4", "input: 0, output: 0")
    em("run", "-t", "local:m", "--trials", 50, "--max-cost", 0.03, exits=3)
    assert 0 < len(asked_of_user(server)) * 0.001 <= 0.03


def test_replay_and_rescore_need_no_call_of_it_and_keep_its_cost(em, server, suite):
    server.policy = with_user(LINES[0], "Yes, do.", "###STOP###")
    em(*RUN, exits=0)
    [first], calls_made = em.export(), len(server.requests)
    for command in (["run", "--replay", "latest"], ["rescore"]):
        em(*command, exits=0)
        [again] = em.export()
        assert (users(again), again["user_cost"]) == (users(first), first["user_cost"])
    assert len(server.requests) == calls_made


@pytest.mark.parametrize(("old", "new"), [("only if", "even if not"), ("local:customer", "local:other")])
def test_another_goal_or_player_makes_a_replay_stale_and_a_resume_run_again(em, server, suite, old, new):
    em(*RUN, exits=0)
    [run] = (em.root / "results/runs").glob("2*")
    edit(suite, old, new)
    em("run", "--replay", run.name, exits=3)
    assert "stale" in em.export()[0]["problems"][0]
    em("run", "--resume", run.name, exits=0)
    assert len(asked_of_user(server)) == 6


def test_a_comparison_names_a_change_of_its_model(em, server, suite):
    em(*RUN, exits=0)
    em("baseline", "save", exits=0)
    edit(suite, "local:customer", "local:other")
    output = " ".join(em(*RUN).stdout.split())
    assert "local:customer" in output and "local:other" in output


def test_a_replay_of_a_trial_whose_user_failed_is_no_pass(em, server, suite):
    server.policy = with_user(*LINES[:2], " ")
    em(*RUN, exits=3)
    em("run", "--replay", "latest", exits=3)


def test_a_dry_run_counts_its_calls_and_makes_none(em, server, suite):
    output = em(*RUN, "--dry-run", exits=0).stdout
    assert "7 to 180" in output
    assert not server.requests


@pytest.mark.parametrize("provider", ["sim-openai", "sim-openai-chat", "sim-anthropic", "sim-google"])
def test_a_simulated_user_plays_from_the_reference(em, provider):
    em.write("suites/a.yaml", SHOP + CASE.replace("local:customer", f"{provider}:careful"))
    em("run", "-t", f"{provider}:careful", "--trials", 1, exits=0)
    [trial] = em.export()
    assert [step["text"] for step in users(trial)] == LINES[:2]
    assert trial["user_cost"] > 0


def test_a_reference_without_the_users_words_is_played_to_its_end(em):
    lines = [line for line in CASE.replace("local:customer", "sim-openai:careful").splitlines() if "- user" not in line]
    em.write("suites/a.yaml", SHOP + "\n".join(lines))
    em("run", "-t", "sim-openai:careful", "--trials", 1, exits=0)
    assert em.export()[0]["answer"] == "Paid."


def test_a_real_target_with_a_simulated_user_is_told_so(em, server, suite):
    edit(suite, "local:customer", "sim-openai:careful")
    assert "user_target is simulated" in " ".join(em(*RUN, exits=0).stdout.split())


def test_an_unknown_user_target_is_refused_at_the_case(em, server, suite):
    edit(suite, "local:customer", "locl:customer")
    assert "suites/a.yaml:31:" in em(*RUN, exits=2).stderr
    assert not server.requests


def test_the_audit_takes_its_words_from_a_stored_run(em, server, suite):
    suite.write_text(SHOP + CASE.partition("    reference")[0])
    em(*RUN, exits=0)
    calls_made = len(server.requests)
    assert "Audited 1 of 1" in em("audit", "--run", "latest").stdout
    assert len(server.requests) == calls_made


def test_a_reply_is_said_in_its_place_and_can_approve(em, server, suite):
    edit(suite, "    effect: write\n", "    effect: write\n    approval: required\n")
    edit(suite, "    expect:", "    replies: [{when: Pay it, say: 'Yes, do.', approve: pay}]\n    expect:")
    em(*RUN, exits=0)
    assert [step["text"] for step in users(em.export()[0])] == [LINES[0], "Yes, do."]


def test_its_thinking_does_not_reach_the_agent(em, server, suite):
    server.policy = with_user(f"<think>{GOAL} Then ###STOP###</think>{LINES[0]}", *LINES[1:])
    em(*RUN, exits=0)
    assert "Mia" not in json.dumps([body for body in server.requests if body["model"] == "m"])
