"""`run --reuse`."""

import asyncio
import re
import shutil
from pathlib import Path

import pytest

from evalmatrix.run.reuse import TrialCalls, request_key
from evalmatrix.transcript import Assistant, Attachment, Request, ToolResult, User
from support import as_judge, call, chat_reply, edit

SUITE = """\
system: Be brief.
play_gaps: true
tools:
  read:
    effect: read
    description: Reads.
    parameters: {type: object, properties: {id: {type: string}}}
    fixtures: [{when: {id: A1}, returns: shipped}, {when: {id: B2}, returns: lost}]
  pay: {effect: write}
defaults: {expect: {judge: Is polite., no_false_claims: true}}
cases: [{id: a, user: A1}, {id: b, user: B2}, {id: c, user: C3}]
"""


def policy(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        return chat_reply(f"<think>Hm.</think>It is {last['content']}")
    return chat_reply(calls=[call("read", id=last["content"])])


def paid_for(em, server, *options, exits=0):
    """The requests of one more run: how many the target got, and how many the judge."""
    server.requests.clear()
    em.last = em("run", "-t", "local:m", "--trials", 2, *options, exits=exits)
    to_the_judge = sum(as_judge(body) is not None for body in server.requests)
    return len(server.requests) - to_the_judge, to_the_judge


@pytest.fixture
def suite(em, server):
    server.policy = lambda body: as_judge(body) or policy(body)
    path = em.write("suites/a.yaml", SUITE)
    assert paid_for(em, server) == (12, 7)
    return path


def test_an_unchanged_run_costs_nothing_and_says_so_and_can_be_reused_again(em, server, suite):
    em("baseline", "save", exits=0)
    for _ in range(2):
        assert paid_for(em, server, "--reuse", "latest") == (0, 0)
    assert "(12 of 12 model calls reused)" in " ".join(em.last.stdout.split())
    assert {(trial["cost"], trial["judge_cost"]) for trial in em.export()} == {(0, 0)}
    assert "without --reuse" in em("baseline", "save", exits=2).stderr


@pytest.mark.parametrize(
    ("old", "new", "paid"),
    [
        ("returns: lost", "returns: late", (2, 3)),  # b's answers, their two questions, and the result that c is played
        ("Is polite.", "Is kind.", (0, 3)),
        ("user: A1", "user: B2", (4, 0)),
        ("Be brief.", "Be kind.", (12, 3)),
        ("Reads.", "Looks up.", (12, 1)),
    ],
)
def test_only_the_calls_that_see_a_change_are_paid_for(em, server, suite, old, new, paid):
    edit(suite, old, new)
    assert paid_for(em, server, "--reuse", "latest") == paid


@pytest.mark.parametrize("new", ["{m: {id: other, ", "{m: {params: {temperature: 0}, "])
def test_nothing_is_reused_for_another_model_or_other_parameters(em, server, suite, new):
    edit(em.root / "providers/local.yaml", "{m: {", new)
    assert paid_for(em, server, "--reuse", "latest") == (12, 7)


def test_nothing_is_reused_when_a_headers_variable_names_another_route(em, server, suite, monkeypatch):
    path = em.root / "providers/local.yaml"
    path.write_text(path.read_text() + "\nheaders: {x-route: '${ROUTE}'}\n")
    monkeypatch.setenv("ROUTE", "a")
    paid_for(em, server)
    assert paid_for(em, server, "--reuse", "latest") == (0, 0)
    monkeypatch.setenv("ROUTE", "b")
    assert paid_for(em, server, "--reuse", "latest") == (12, 7)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (ToolResult("[image]", native=[{"url": "a.png"}]), ToolResult("[image]", native=[{"url": "b.png"}])),
        (Assistant("<think>One.</think>Hi."), Assistant("<think>Two.</think>Hi.")),
        (ToolResult({"price": 1, "name": "a"}), ToolResult({"name": "a", "price": 1})),
        tuple(User("Read.", attachments=(Attachment("application/pdf", "d1", name),)) for name in ("a.pdf", "b.pdf")),
    ],
)
def test_requests_differ_by_all_that_the_model_is_sent(one, other):
    assert request_key("m", Request("", (), [one])) != request_key("m", Request("", (), [other]))


def test_a_reply_that_took_longer_than_todays_timeout_is_asked_for_again():
    class Model:
        async def ask(self, request):
            return Assistant("fresh")

    request = Request("", (), [User("Hi")], timeout=10)
    for seconds, text in ((9, "stored"), (11, "fresh")):
        calls = TrialCalls(None, {request_key("m", request): Assistant("stored", seconds=seconds)}, ())
        assert asyncio.run(calls.of_judge(Model(), "m").ask(request)).text == text


def test_a_reused_reply_is_held_to_a_budget_at_todays_price(em, server, suite):
    edit(suite, "{id: a, user: A1}", "{id: a, user: A1, expect: {max_cost: 0.01}}")
    path = em.root / "providers/local.yaml"
    path.write_text(re.sub(r"input: [\d.]+", "input: 9000", path.read_text()))
    assert paid_for(em, server, "--reuse", "latest", exits=1) == (0, 0)


def test_each_trial_gets_its_own_replies_so_a_flaky_failure_stays(em, server):
    answers = iter(["right", "wrong", "right"])
    server.policy = lambda body: chat_reply(next(answers))
    em.write("suites/a.yaml", "cases: [{id: a, user: Hi, expect: {answer_includes: right}}]")
    paid_for(em, server, exits=1)
    before = [trial["verdict"] for trial in em.export()]
    assert paid_for(em, server, "--reuse", "latest", "--trials", 3, exits=1) == (1, 0)
    assert [trial["verdict"] for trial in em.export()] == [*before, "pass"]


def test_a_reused_reply_is_held_to_the_cases_budget_but_not_compared_on_time(em, server, suite):
    edit(suite, "{id: a, user: A1}", "{id: a, user: A1, expect: {max_cost: 0.0000001}}")
    paid_for(em, server, "--reuse", "latest", "--json", "out.json", exits=1)
    assert '"latency_p50":null' in "".join((em.root / "out.json").read_text().split())


def test_a_judge_that_gave_no_verdict_is_asked_again(em, server):
    em.write("suites/a.yaml", "cases: [{id: a, user: Hi, expect: {judge: Is polite.}}]")
    server.policy = lambda body: chat_reply("Hello.")
    paid_for(em, server, exits=3)
    server.policy = as_judge
    assert paid_for(em, server, "--reuse", "latest") == (0, 1)


def test_a_played_user_is_not_paid_for_again(em, server):
    em.write("suites/a.yaml", "cases: [{id: a, user_goal: Greet., user_target: 'local:u', expect: {says: Hello}}]")
    server.policy = lambda body: chat_reply("###STOP###" if len(body["messages"]) > 2 else "Hello.")
    assert paid_for(em, server) == (6, 0)
    assert paid_for(em, server, "--reuse", "latest") == (0, 0)


TEAM = """\
import kit
def answer(text):
    notes = kit.loop([{"role": "system", "content": "Take notes."}, kit.user(text)], tools=[])
    return kit.loop([{"role": "system", "content": "Answer."}, kit.user(notes)], tools=[])
"""


def test_a_change_to_one_sub_agent_pays_for_that_one_alone(em, server):
    shutil.copy(Path(__file__).parents[1] / "gateway/agents/kit.py", em.root)
    em.write("app.py", TEAM)
    em.write(
        "suites/a.yaml",
        "agent: {python: 'app.py:answer', folder: ..}\ncases: [{id: a, user: Hi, expect: {says: Hello}}]",
    )
    server.policy = lambda body: chat_reply("Hello.")
    assert paid_for(em, server) == (4, 0)
    edit(em.root / "app.py", "Take notes.", "Take short notes.")
    assert paid_for(em, server, "--reuse", "latest") == (2, 0)


def test_a_redacted_trial_is_run_afresh(em, server):
    em.write("evalmatrix.yaml", "redact: {patterns: ['lost']}")
    server.policy = lambda body: as_judge(body) or policy(body)
    em.write("suites/a.yaml", SUITE)
    paid_for(em, server)
    assert "lost" not in next(em.root.glob("results/runs/*/trials.jsonl")).read_text()
    assert paid_for(em, server, "--reuse", "latest")[0] == 4


def test_a_rescored_run_keeps_the_judges_replies(em, server, suite):
    em("rescore", exits=0)
    assert paid_for(em, server, "--reuse", "latest") == (0, 0)
