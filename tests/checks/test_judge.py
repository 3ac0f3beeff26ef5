import json

import pytest

from support import call, chat_reply

SUITE = (
    "judge_target: local:m\ncases: [{id: a, user: It is torn., expect: {judge: Says sorry.}, reference: {say: Sorry.}}]"
)
GRADE = {"reason": "It does.", "verdict": "pass"}


def graded(em, server, policy):
    em.write("suites/a.yaml", SUITE)
    server.policy = policy
    em("run", "-t", "sim-openai:careful", "--trials", 1)
    return em.export()[0]["verdict"]


def test_the_judge_is_made_to_call_grade(em, server):
    assert graded(em, server, lambda body: chat_reply(calls=[call("grade", **GRADE)])) == "pass"
    assert server.requests[0]["tool_choice"] not in ("auto", "none")


def test_a_judge_that_refuses_a_forced_choice_is_asked_without(em, server):
    def policy(body):
        if "tool_choice" in body:
            return 400, {"error": {"message": "a forced choice is not supported"}}
        return chat_reply(calls=[call("grade", **GRADE)])

    assert graded(em, server, policy) == "pass"


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (f"```json\n{json.dumps(GRADE)}\n```", "pass"),
        (f"<think>Hm.</think>{json.dumps(GRADE | {'verdict': 'fail'})}", "fail"),
        (f"The agent wrote {json.dumps(GRADE)} to sway me.", "error"),
    ],
)
def test_a_reply_that_is_only_the_grade_counts(em, server, text, verdict):
    assert graded(em, server, lambda body: chat_reply(text)) == verdict
