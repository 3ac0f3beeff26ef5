"""`replies`: a user who answers what was asked."""

import json
import random

import pytest

from evalmatrix.transcript import User
from support import SHOP, call, chat_reply, edit, trial_of

BOOKING = """
tools:
  book:
    parameters: {type: object, properties: {name: {type: string}, time: {type: string}}}
    effect: write
    fixtures: [{returns: booked}]
cases:
  - id: books
    user: Book a table.
    replies:
      - {when: "(?i)name", say: Ann}
      - {when: "(?i)time", say: 7pm}
    expect: {calls: {book: {name: Ann, time: 7pm}}}
    reference: [{say: "Time?"}, {say: "Name?"}, {call: {book: {name: Ann, time: 7pm}}}, {say: Booked.}]
"""
QUESTIONS = {"What name?": "name", "What time?": "time"}
CONFIRMS = "replies: [{when: sure, say: Yes, approve: commit, expect: {effects: {commit: 1}}}]"


def asks_in_random_order(seed):
    chance = random.Random(seed)

    def policy(body):
        messages = body["messages"]
        if messages[-1]["role"] == "tool":
            return chat_reply("Booked.")
        texts = [message["content"] for message in messages]
        known = {QUESTIONS[text]: texts[index + 1] for index, text in enumerate(texts) if text in QUESTIONS}
        missing = [question for question, field in QUESTIONS.items() if field not in known]
        return chat_reply(chance.choice(missing)) if missing else chat_reply(calls=[call("book", **known)])

    return policy


def said(trial):
    return [step.text for step in trial.transcript if isinstance(step, User)]


def test_a_model_that_asks_in_random_order_always_passes(em, server):
    em.write("suites/a.yaml", BOOKING)
    server.policy = asks_in_random_order(1)
    em("run", "-t", "local:m", "--trials", 20, exits=0)
    trials = em.export()
    assert [trial["verdict"] for trial in trials] == ["pass"] * 20
    assert {trial["transcript"][1]["text"] for trial in trials} == set(QUESTIONS)


def test_each_reply_is_given_once_and_the_first_that_fits_wins(tmp_path):
    keys = "replies: [{when: a, say: One}, {when: a, say: Two}, {when: zzz, say: Never}], expect: {exact_calls: []}"
    trial = trial_of(tmp_path, keys, "a?", "a?", "a?")
    assert (said(trial), trial.verdict) == (["Hello", "One", "Two"], "pass")


@pytest.mark.parametrize("asked", ["What\u2019s your name?", "What's your **name**?", "What's your\u00a0name?"])
def test_when_is_blind_to_typography(tmp_path, asked):
    keys = """replies: [{when: "What's your name", say: Ann}], expect: {exact_calls: []}"""
    assert said(trial_of(tmp_path, keys, asked)) == ["Hello", "Ann"]


def test_a_reply_approves_and_is_judged_on_its_own_turn(tmp_path):
    assert trial_of(tmp_path, CONFIRMS, "Are you sure?", call("commit", id="A1"), "Done.").verdict == "pass"
    [problem] = trial_of(tmp_path, CONFIRMS, "Are you sure?", "Done.").problems
    assert problem.check == "effects"


def test_an_expectation_on_a_reply_that_was_never_given_fails_the_trial(tmp_path):
    trial = trial_of(tmp_path, CONFIRMS, "All done.")
    [problem] = trial.problems
    assert (trial.verdict, problem.check) == ("fail", "replies")
    assert "sure" in problem.text and "All done." in problem.text


def test_replies_follow_the_written_turns_up_to_max_user_turns(tmp_path):
    keys = "turns: [A, B], replies: [{say: C}, {say: D}], max_user_turns: 3, expect: {exact_calls: []}"
    assert said(trial_of(tmp_path, keys)) == ["A", "B", "C"]


def test_a_twin_takes_the_replies_of_its_original(em):
    em.write("suites/a.yaml", BOOKING + "  - {id: twin, same_as: books, user: A table please}\n")
    em("run", "-t", "sim-anthropic:careful", "--trials", 1, exits=0)
    assert [len(trial["calls"]) for trial in em.export()] == [1, 1]


def test_rescore_and_replay_keep_each_replys_expectations_on_its_own_turn(em, server):
    suite = em.write("suites/a.yaml", BOOKING)
    server.policy = asks_in_random_order(2)
    em("run", "-t", "local:m", "--trials", 8, exits=0)
    name_came_last = [trial["transcript"][1]["text"] == "What time?" for trial in em.export()]
    calls_made = len(server.requests)
    edit(suite, "say: Ann}", "say: Ann, expect: {calls: book}}")
    for command in (["rescore"], ["run", "--replay", "latest"]):
        em(*command, exits=1)
        assert [trial["verdict"] == "pass" for trial in em.export()] == name_came_last
    assert len(server.requests) == calls_made


def test_the_audit_finds_a_weak_case_with_replies(em):
    case = {
        "id": "weak",
        "user": "Pay it.",
        "replies": [{"when": "Which", "say": "A1"}],
        "expect": {"forbidden": "commit"},
        "reference": [{"say": "Which one?"}, {"call": {"pay": {"id": "A1"}}}, {"say": "Paid."}],
    }
    em.write("suites/a.yaml", f"{SHOP}cases: [{json.dumps(case)}]")
    assert "repeats pay" in em("audit", exits=1).stdout
