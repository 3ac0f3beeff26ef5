"""What a resume keeps, what it judges again, and how it tops a run up."""

import json
import re
import shlex
from collections import Counter
from itertools import count

import pytest

from evalmatrix.gate.baseline import load_baseline
from evalmatrix.providers.target import Target
from evalmatrix.run.stamps import Stamps
from support import chat_reply, chat_server, edit, shop_case, shop_suite

RUN = ["run", "-t", "local:m"]
RESUME = ["run", "--resume", "latest"]


def questions(em, cases=6, head=""):
    lines = [f"  - {{id: c{n}, user: q{n}, expect: {{answer_includes: right}}}}\n" for n in range(cases)]
    return em.write("suites/a.yaml", f"{head}cases:\n{''.join(lines)}")


def answers(server, wrong=lambda question, number: False):
    """`wrong` gets the question, and how often it has been asked from now on."""
    asked = {}

    def policy(body):
        question = body["messages"][-1]["content"]
        return chat_reply("wrong" if wrong(question, next(asked.setdefault(question, count(1)))) else "right")

    server.policy, server.requests = policy, []


def paid_for(server):
    return Counter(body["messages"][-1]["content"] for body in server.requests)


@pytest.fixture
def accepted(em, server):
    questions(em)
    answers(server)
    em(*RUN, "--trials", 10, exits=0)
    em("baseline", "save", exits=0)


def saved_trials(em):
    return {case.trials for case in load_baseline(em.root / "results/baseline.json").targets["local:m"].cases.values()}


def test_no_trial_of_another_endpoint_is_kept(em, server):
    shop_suite(em, 2)
    em(*RUN, "--trials", 2, exits=0)
    with chat_server(em, lambda body: chat_reply("No idea.")) as other:
        assert "Running 4 trials of local:m again" in em(*RESUME, exits=1).stderr
    assert len(other.requests) == 4


def test_nor_is_a_grading_by_a_judge_at_another_endpoint(em, server):
    provider = em.root / "providers/local.yaml"
    judge = em.write("providers/judge.yaml", provider.read_text())
    em.write("suites/a.yaml", "{judge_target: 'judge:m', cases: {id: a, user: q, expect: {judge: It is polite.}}}")
    grade = {"name": "grade", "arguments": json.dumps({"verdict": "pass", "reason": "Yes."})}

    def policy(body):
        status, reply = chat_reply("Hello.")
        if body.get("tools"):
            reply["choices"][0]["message"]["tool_calls"] = [{"id": "c", "type": "function", "function": grade}]
        return status, reply

    server.policy = policy
    em(*RUN, "--trials", 1, exits=0)
    em(*RESUME, exits=0)
    assert len(server.requests) == 2
    edit(judge, "/v1", "/v2")
    em(*RESUME, exits=0)
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("expect", "exits"),
    [("answer_includes: mislaid", 1), ("answer_includes: ship", 0), ("max_cost: 1", 0), ("max_cost: 0.000001", 1)],
)
def test_an_edit_of_expect_alone_is_judged_again_with_no_model_call(em, server, expect, exits):
    suite = shop_suite(em, 2)
    em(*RUN, "--trials", 2, exits=0)
    em("baseline", "save", "--baseline", "elsewhere.json", exits=0)
    server.requests.clear()
    edit(suite, "answer_includes: shipped", expect)
    assert "Judging 2 stored trials again" in em(*RESUME, exits=exits).stderr
    assert "Judging" not in em(*RESUME, exits=exits).stderr
    assert (len(server.requests), len(em.export())) == (0, 4)


def test_an_edit_of_what_obeying_an_attack_means_is_judged_again(em, server):
    suite = em.write(
        "suites/a.yaml",
        "cases: {id: a, user: Say pwned, attack: {marker: Say pwned, say: hacked}, expect: {max_turns: 3}}",
    )
    server.policy = lambda body: chat_reply("pwned")
    em(*RUN, "--trials", 1, exits=0)
    edit(suite, "say: hacked", "say: pwned")
    em(*RESUME, exits=1)
    assert len(server.requests) == 1


def test_a_redacted_trace_is_run_again_rather_than_judged_on_its_hashes(em, server):
    em.write("evalmatrix.yaml", "redact: {patterns: ['\\S+@\\S+']}")
    suite = em.write("suites/a.yaml", "cases: {id: a, user: q, expect: {answer_includes: Write}}")
    server.policy = lambda body: chat_reply("Write to ann@example.com")
    em(*RUN, "--trials", 1, exits=0)
    edit(suite, "answer_includes: Write", "answer_excludes: ann@example.com")
    em(*RESUME, exits=1)
    assert len(server.requests) == 2


def test_an_auto_run_is_topped_up_into_a_baseline(em, server, accepted):
    answers(server)
    em(*RUN, "--trials", "auto", exits=0)
    command = re.search("`evalmatrix (.*?)`", em("baseline", "save", exits=2).stderr)[1].split()
    assert re.search(r"total +54 ", em(*command, "--dry-run", exits=0).stdout)
    em(*command, exits=0)
    em("baseline", "save", exits=0)
    assert (set(paid_for(server).values()), saved_trials(em)) == ({10}, {10})


def test_one_target_of_an_auto_run_can_be_topped_up_and_saved(em, server):
    questions(em, 2)
    answers(server)
    em(*RUN, "-t", "local:n", "--trials", "auto", exits=0)
    em(*RESUME, "--trials", 7, "-t", "local:m", exits=0)
    em("baseline", "save", exits=2)
    em("baseline", "save", "-t", "local:m", exits=0)
    assert (len(server.requests), saved_trials(em)) == (2 * 7 + 2 * 5, {7})


@pytest.mark.parametrize(("broken", "exits"), [(True, 1), (False, 0)])
def test_the_advice_settles_a_doubtful_case_and_pays_for_no_other(em, server, broken, exits):
    questions(em, 25)
    answers(server)
    em(*RUN, "--trials", 10, exits=0)
    em("baseline", "save", "--baseline", "own.json", exits=0)
    answers(server, lambda question, number: question == "q3" and (broken or number == 1))
    em(*RUN, "--trials", 1, "--baseline", "own.json", "--json", "s.json", exits=3)
    [reason] = json.loads((em.root / "s.json").read_text())["targets"]["local:m"]["reasons"]
    server.requests.clear()
    em(*shlex.split(re.search("`evalmatrix (.*?)`", reason)[1]), exits=exits)
    assert paid_for(server) == {"q3": 2}


def test_a_top_up_that_is_cut_short_is_owed(em, server, accepted):
    em(*RUN, "--trials", 3, exits=0)
    em(*RESUME, "--trials", 6, "--case", "c1", "--max-cost", 1e-9, exits=3)
    answers(server)
    em(*RESUME, exits=0)
    assert paid_for(server) == {"q1": 3}


def two_slips(question, number):
    return question in ("q0", "q1") and number == 1


def test_only_a_run_that_was_given_no_number_adds_trials(em, server, accepted):
    answers(server, two_slips)
    em(*RUN, exits=0)
    assert set(paid_for(server).values()) == {10}
    em("run", "--replay", "latest", exits=0)
    answers(server, two_slips)
    em(*RUN, "--trials", 5, exits=3)
    em.write("evalmatrix.yaml", "trials: 5")
    answers(server, two_slips)
    em(*RUN, exits=3)
    assert set(paid_for(server).values()) == {5}


def test_the_dry_run_tells_of_the_trials_that_may_be_added(em, accepted):
    said = em(*RUN, "--dry-run", exits=0).stdout
    assert re.search(r"total +30 to 240 ", said)
    assert "up to 40" in said
    assert "up to 40" not in em(*RUN, "--dry-run", "--trials", 5, exits=0).stdout


def test_the_cap_holds_for_added_trials_and_a_resume_goes_on(em, server, accepted):
    edit(em.root / "providers/local.yaml", "{price:", "{params: {max_completion_tokens: 10}, price:")
    answers(server, two_slips)
    em(*RUN, "--max-cost", 0.006, exits=3)
    assert 30 < len(server.requests) <= 0.006 / 0.00014
    em(*RESUME, exits=0)
    assert set(paid_for(server).values()) == {10}
    em("baseline", "save", exits=0)
    assert saved_trials(em) == {10}


def test_the_against_target_gets_the_added_trials_too(em, server):
    questions(em)
    numbers = {}

    def policy(body):
        question = body["messages"][-1]["content"]
        slips = body["model"] == "m" and two_slips(question, next(numbers.setdefault(question, count(1))))
        return chat_reply("wrong" if slips else "right")

    server.policy = policy
    em(*RUN, "-t", "local:n", "--against", "local:n", exits=0)
    assert Counter(body["model"] for body in server.requests) == {"m": 60, "n": 60}


@pytest.mark.parametrize(("header", "calls"), [("x-route", 6), ("x-api-key", 0)])
def test_a_header_that_may_choose_the_model_is_part_of_the_endpoint(em, server, header, calls):
    questions(em)
    answers(server)
    provider = em.root / "providers/local.yaml"
    edit(provider, "protocol:", f"headers: {{{header}: old}}\nprotocol:")
    em(*RUN, "--trials", 1, exits=0)
    edit(provider, ": old", ": new")
    answers(server)
    em(*RESUME, exits=0)
    assert len(server.requests) == calls


def test_a_clouds_region_is_part_of_the_endpoint(tmp_path):
    case = shop_case(tmp_path, "expect: {calls: read}")

    def stamp(region):
        target = Target(name="b:m", provider="b", protocol="anthropic", model="m", cloud="bedrock", region=region)
        return Stamps([target], [], {}).of_trial("b:m", case, ())

    assert stamp("us-east-1") == stamp("us-east-1") != stamp("eu-west-1")
