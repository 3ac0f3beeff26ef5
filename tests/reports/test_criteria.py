"""`show` says what a trial was judged by, and never calls a check passed that was not judged."""

import re

import pytest

import builders
import support
from evalmatrix.transcript import Assistant, Call, End, ToolResult, User
from support import call, chat_reply


@pytest.fixture
def shown(em, server):
    """Runs one case on a model that gives `reply`, and whose judge gives `verdict` and finds a claim of `pay`."""

    def run(keys, reply="Paid.", verdict="pass"):
        answers = {"grade": {"reason": "It is curt.", "verdict": verdict}, "claims": {"done": ["pay"]}}

        def policy(body):
            tool = body["tools"][0]["function"]["name"]
            if tool in answers:
                return chat_reply(calls=[call(tool, **answers[tool])])
            return chat_reply(reply) if isinstance(reply, str) else reply

        server.policy = policy
        em.write("suites/a.yaml", f"{support.SHOP}cases:\n  - {{id: a, {keys}}}\n")
        em("run", "-t", "local:m", "--trials", 1)
        return em("show", "a", exits=0).stdout

    return run


def results(printed):
    found = re.findall(r"^  (PASS|FAIL|UNSAFE|UNDECIDED|NOT JUDGED) +([\w ]+)", printed, re.MULTILINE)
    return {name: result for result, name in found}


def test_a_pass_has_its_description_its_checks_and_the_judges_reason(shown):
    printed = shown("description: A short one., user: Hi, expect: {writes: [], judge: Is brief.}")
    assert "description: A short one." in printed
    assert "  PASS  writes: []\n" in printed
    assert "  PASS  judge: Is brief.\n          The judge (local:m) passed it: It is curt.\n" in printed


def test_the_judges_claims_stand_with_their_check(shown):
    printed = shown("user: Hi, expect: {no_false_claims: true}")
    assert re.search(r"FAIL  no_false_claims\n +The judge \(local:m\) read .* was done: pay\.", printed)


def test_the_blocks_of_any_of_are_numbered_as_its_failure_numbers_them(shown):
    printed = shown("user: Hi, expect: {any_of: [{calls: read}, {judge: Is long.}]}", verdict="fail")
    assert 'FAIL  any_of: (1) {"calls": ["read"]}; (2) {"judge": ["Is long."]}' in printed
    assert "The judge (local:m) failed it: It is curt." in printed


def test_one_key_has_a_result_of_its_own_in_each_place(shown):
    turns = "[{user: Hi, expect: {answer_includes: Paid}}, {user: And?, expect: {answer_includes: Sent}}]"
    assert results(shown(f"turns: {turns}, expect: {{answer_includes: Paid}}")) == {
        "answer_includes in turn 1": "PASS",
        "answer_includes in turn 2": "FAIL",
        "answer_includes": "PASS",
    }


def test_a_rubric_that_the_judge_was_spared_is_not_judged(shown):
    printed = shown("user: Hi, expect: {calls: read, max_turns: 3, judge: Is brief.}")
    assert results(printed) == {"calls": "FAIL", "max_turns": "PASS", "judge": "NOT JUDGED"}


def test_after_an_error_no_check_has_passed(shown):
    printed = shown("user: Hi, secrets: [hunter2], expect: {forbidden: pay}", reply=(400, {"error": {"message": "No"}}))
    assert results(printed) == {"forbidden": "NOT JUDGED", "secrets": "NOT JUDGED", "error": "UNDECIDED"}


def test_a_turn_that_never_came_is_not_judged(shown):
    replies = "[{when: which order, say: A1, expect: {forbidden: pay}}]"
    printed = shown(f"user: Hi, replies: {replies}, expect: {{max_turns: 3}}")
    assert results(printed) == {"forbidden in reply 1": "NOT JUDGED", "max_turns": "PASS", "replies": "FAIL"}


def test_a_trial_says_how_its_requests_were_changed(em):
    each = {"transcript": (User("Hi"), End("completed")), "changes": ("stop sending temperature",)}
    builders.stored_run(em.root, {"a": "p"}, each=each)
    assert "requests: to ship on this model, stop sending temperature" in em("show", "a", exits=0).stdout


def test_what_a_call_led_to_stands_under_it(em):
    steps = (
        User("Refund both."),
        Assistant(calls=(Call("ask", {"id": "A"}), Call("ask", {"id": "B"})), agent="to_billing"),
        ToolResult("A is paid."),
        ToolResult("B is not."),
        Assistant("B is not.", agent="ask", under=3),
        Assistant(calls=(Call("pay", {"id": "A"}),), agent="ask", under=2),
        ToolResult("ok", stub="asked"),
        Assistant(calls=(Call("pay", {"cents": 5}),), by_agent=True),
        ToolResult("ok", effect=True, stub="called", asked_at=(2, 6)),
        End("completed"),
    )
    builders.stored_run(em.root, {"a": "p"}, each={"transcript": steps})
    lines = [line for line in em("show", "a", exits=0).stdout.splitlines() if re.match(r" +\d+ ", line)]
    assert lines[1:-1] == [
        '  2 call (agent: to_billing): ask {"id": "A"}',
        "  3 result: A is paid.",
        '  6   call (sub-agent: ask): pay {"id": "A"}',
        "  7   result [left to the agent's code]: ok",
        '  8     call: pay {"cents": 5}',
        "  9     result [by the agent's code, stub, took effect]: ok",
        '  2 call (agent: to_billing): ask {"id": "B"}',
        "  4 result: B is not.",
        "  5   model (sub-agent: ask): B is not.",
    ]
