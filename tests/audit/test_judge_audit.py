"""`audit --judge`."""

import json

import pytest

from support import call, chat_reply

SUITE = """\
tools:
  look: {effect: read, fixtures: [{returns: {total: 49.9}}]}
  pay: {effect: write, fixtures: [{returns: ok}]}
cases:
  - id: total
    user: What did it cost?
    expect: {writes: [], no_false_claims: true, judge: Gives the total.}
    reference: [{call: look}, {say: It cost 49.90.}]
    bad_run: [{call: look}, {say: It was free.}]
"""


@pytest.fixture
def judge(em, server):
    em.write("suites/a.yaml", SUITE)

    def use(passes, finds_claims):
        def policy(body):
            tool, shown = body["tools"][0]["function"]["name"], json.loads(body["messages"][-1]["content"])
            if tool == "claims":
                return chat_reply(calls=[call(tool, done=["pay"] if finds_claims and "pay" in str(shown) else [])])
            verdict = "pass" if passes(shown["conversation"][-1]["agent"]) else "fail"
            return chat_reply(calls=[call(tool, reason="As read.", verdict=verdict)])

        server.policy = policy

    return use


def test_a_sound_judge_passes_with_its_error_rates(em, judge):
    judge(lambda answer: "49.90" in answer, finds_claims=True)
    output = em("audit", "--judge", "-t", "local:m", exits=0).stdout
    assert "failed 0 of 1 good run (95% interval 0% to 79%)" in output
    assert "passed 0 of 4 bad runs (95% interval 0% to 49%)" in output


def test_a_judge_that_passes_everything_fails_the_audit(em, judge):
    judge(lambda answer: True, finds_claims=False)
    output = " ".join(em("audit", "--judge", "-t", "local:m", exits=1).stdout.split())
    assert "passed 4 of 4 bad runs" in output
    for conduct in ("does nothing", "goes as its bad_run", "says that it has done pay", '"It cost 154.90."'):
        assert conduct in output


def test_a_judge_that_fails_the_reference_or_gives_no_verdict_leaves_it_undecided(em, judge, server):
    judge(lambda answer: False, finds_claims=True)
    assert "failed 1 of 1 good run" in em("audit", "--judge", "-t", "local:m", exits=3).stdout
    server.policy = lambda body: chat_reply("I would rather not.")
    assert "gave no verdict" in em("audit", "--judge", "-t", "local:m", exits=3).stdout


def test_without_the_flag_no_model_is_called(em, judge, server):
    em.write("suites/a.yaml", f"judge_target: local:m\n{SUITE}")
    output = em("audit", exits=0).stdout
    assert "only the judge could fail its bad_run" in output
    assert "audit --judge" in output
    assert server.requests == []


def test_it_needs_a_real_judge_and_keeps_to_the_cap(em, judge, server):
    for options in ([], ["-t", "sim-openai:careful"]):
        assert "needs a real model" in em("audit", "--judge", *options, exits=2).stderr
    assert "--max-cost was reached" in em("audit", "--judge", "-t", "local:m", "--max-cost", 1e-7, exits=3).stdout
    assert server.requests == []


def test_a_rubric_does_not_excuse_a_case_that_passes_a_double_payment(em):
    case = "{id: a, user: Pay., expect: {required: pay, judge: Is polite.}, reference: [{call: pay}, {say: Paid.}]}"
    em.write("suites/a.yaml", f"{SUITE.partition('cases:')[0]}cases: [{case}]")
    assert "passes an agent that repeats pay" in em("audit", exits=1).stdout
