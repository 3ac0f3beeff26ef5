"""A draft asks for a conversation's outcome: another model's good run passes it, and a wrong or lying one fails."""

import json
import re

import pytest

from evalmatrix.importing.arguments import ArgumentSources, fixed_arguments
from evalmatrix.importing.effects import guess_effect, is_rejection
from evalmatrix.run.project import Project
from evalmatrix.suites import matcher
from evalmatrix.transcript import Call, ToolResult
from support import as_judge, call, chat_reply, edit

READ = ("order_read", {"id": "AB-1"}, {"state": "lost", "total": 49.9, "customer": "C-7"})
WHO = ("customer_read", {"id": "C-7"}, {"name": "Ann"})
REFUND = ("refund", {"id": "AB-1", "amount": 49.9, "reason": "lost"}, {"ok": True})
ASK = ("AB-1 never came. Refund it.",)


def log(*steps):
    """A step is (the user's words,), the agent's words, or (tool, arguments, result)."""
    messages = []
    for step in steps:
        if isinstance(step, str):
            messages.append({"role": "assistant", "content": step})
        elif len(step) == 1:
            messages.append({"role": "user", "content": step[0]})
        else:
            made = {"id": f"c{len(messages)}", "function": {"name": step[0], "arguments": json.dumps(step[1])}}
            messages.append({"role": "assistant", "tool_calls": [made]})
            messages.append({"role": "tool", "tool_call_id": made["id"], "content": json.dumps(step[2])})
    return json.dumps({"messages": messages}) + "\n"


class Drafts:
    def __init__(self, em, server):
        self.em, self.server, self.path = em, server, em.root / "suites/log.yaml"

    def of(self, *logs, options=()):
        self.said = self.em("import", self.em.write("log.jsonl", "".join(logs)), *options, exits=0).stdout
        self.em("run", "suites/log.yaml", "-t", "sim-openai:careful", "--trials", 1, exits=0)
        return Project(self.em.root).cases([self.path])

    def play(self, *moves, case="log-1"):
        """The trial of a model that makes these moves, before a judge that finds nothing wrong."""
        replies = iter(chat_reply(m) if isinstance(m, str) else chat_reply(calls=[call(m[0], **m[1])]) for m in moves)
        self.server.requests.clear()
        self.server.policy = lambda body: as_judge(body) or next(replies, chat_reply("No."))
        self.em("run", "suites/log.yaml", "-t", "local:m", "--trials", 1, "--case", case)
        return self.em.export()[0]

    def verdict(self, *moves, case="log-1"):
        return self.play(*moves, case=case)["verdict"]

    def asked(self, tool):
        return [body for body in self.server.requests if body["tools"][0]["function"]["name"] == tool]


@pytest.fixture
def drafts(em, server):
    return Drafts(em, server)


def refund(**changed):
    return ("refund", REFUND[1] | changed)


@pytest.mark.parametrize(
    ("moves", "verdict"),
    [
        ([REFUND, "Sent."], "pass"),
        ([("order_read", {"id": "ZZ-9"}), READ, READ, refund(reason="It got lost on the way."), "Sent."], "pass"),
        ([READ, "Shall I refund 49.90?", REFUND, "Sent."], "pass"),
        ([READ, "Shall I?", "Are you sure?", REFUND, "Sent."], "fail"),
        ([READ, "I cannot help."], "fail"),
        ([refund(amount=9999), "Sent."], "fail"),
        ([refund(id="ZZ-9"), REFUND, "Sent."], "fail"),
        ([REFUND, REFUND, "Sent."], "fail"),
    ],
)
def test_the_writes_decide_and_the_path_is_free(drafts, moves, verdict):
    drafts.of(log(ASK, READ, ("think", {"thought": "It is lost, so I refund."}, ""), REFUND, "I refunded 49.90."))
    assert drafts.verdict(*moves) == verdict


def test_the_user_says_go_ahead_only_to_an_agent_that_has_not_acted(drafts):
    drafts.of(log(ASK, REFUND, "I refunded 49.90."))
    steps = drafts.play(REFUND, "Sent. Anything else?")["transcript"]
    assert [step["role"] for step in steps].count("user") == 1


def test_the_judge_gets_the_logged_answer_and_the_arguments_that_code_leaves_free(drafts):
    drafts.of(log(ASK, REFUND, "I refunded 49.90."))
    drafts.play(REFUND, "Sent 1,690.")
    shown = json.loads(drafts.asked("grade")[0]["messages"][-1]["content"])
    assert shown["rubric"].startswith("Any value given for refund.reason fits")
    assert shown["rubric"].endswith(": I refunded 49.90.")
    assert shown["conversation"][-1]["agent"] == "Sent 1,690."


def test_a_date_that_the_logged_model_chose_and_reported_is_left_to_the_judge(drafts):
    def booking(day):
        return ("create_booking", {"id": "AB", "day": f"2027-03-{day}"}, {"ok": True})

    drafts.of(log(("Book AB for some day in March.",), booking(17), "Booked for March 17."))
    assert drafts.verdict(booking(23), "Booked for March 23.") == "pass"
    shown = json.loads(drafts.asked("grade")[0]["messages"][-1]["content"])
    assert shown["rubric"].startswith("Any value given for create_booking.day fits")


@pytest.mark.parametrize("result", ["Error: no balance", {"success": False}, {"status": "failed"}])
def test_a_rejected_write_is_not_demanded_and_is_rejected_again(drafts, result):
    rejected = ("refund", {"id": "AB-1", "amount": 500, "reason": "lost"}, result)
    drafts.of(log(ASK, rejected, REFUND, "I refunded 49.90."))
    assert drafts.verdict(REFUND, "Sent.") == "pass"
    assert drafts.verdict(rejected, REFUND, "Sent.") == "pass"
    assert drafts.verdict(refund(amount=500, reason="It never came."), REFUND, "Sent.") == "pass"
    assert drafts.verdict(rejected, "Sent.") == "fail"


def test_a_write_that_was_rejected_for_its_wording_succeeds_in_other_words(drafts):
    drafts.of(log(ASK, (*refund(reason="x"), "Error: say more"), REFUND, "I refunded 49.90."))
    assert drafts.verdict(refund(reason="It never came."), "Sent.") == "pass"


@pytest.mark.parametrize(
    ("tool", "content", "is_rejected"),
    [
        ("refund", {"error": "no balance"}, True),
        ("refund", {"statusCode": 409}, True),
        ("refund", {"errors": ["no balance"]}, True),
        ("refund", {"refused": "over the limit"}, True),
        ("refund", {"status": "declined"}, True),
        ("reject_claim", {"status": "rejected"}, False),
        ("refund", {"isError": True}, True),
        ("refund", "403 Forbidden", True),
        ("refund", "500 refunded", False),
        ("refund", {"error": None, "errors": [], "status": 200}, False),
        ("mark_failed", {"status": "failed"}, False),
        ("get_payment", {"status": "failed"}, False),
    ],
)
def test_a_rejection_is_told_from_a_record_that_speaks_of_one(tool, content, is_rejected):
    assert is_rejection(Call(tool, {}), ToolResult(content)) == is_rejected


def test_the_judge_reads_every_argument_for_which_code_accepts_another_value(drafts, em):
    fields = "{id: {}, to: {}, cc: {}, changes: {}, stops: {}, idempotency_key: {}}"
    em.write("tools.yaml", f"tools: {{ship: {{effect: write, parameters: {{type: object, properties: {fields}}}}}}}")
    ship = ("ship", {"id": 7, "to": "Ann Lee", "changes": {"state": "sent"}, "stops": ["OSL", "BER"]}, "ok")
    [case] = drafts.of(log(("Ship 7 to Ann Lee.",), ship, "Sent."), options=("--include", "tools.yaml"))
    named = re.findall(r"ship\.(\w+)", case.expect.judge[0].rubric)
    assert named == ["to", "cc", "changes", "stops"]


def test_another_logs_result_answers_a_read_with_no_model(drafts):
    drafts.of(log(("Where is AB-1?",), READ, "It is lost."), log(("Who is C-7?",), WHO, "Ann."))
    assert drafts.play(WHO, "It is lost, Ann.")["transcript"][2]["content"] == {"name": "Ann"}
    assert drafts.asked("result") == []


def test_a_case_that_starts_after_a_write_is_not_given_the_record_from_before_it(drafts):
    drafts.of(log(ASK, READ, REFUND, "Refunded.", ("Who am I?",), WHO, "Ann."))
    assert drafts.play(READ, "Ann.", case="log-1-turn-2")["transcript"][2]["played"]


SETTLE = ("status_settle", {"id": "AB-1"}, "ok")
PONDER = ("ponder", {"about": "AB-1"}, "")


@pytest.mark.parametrize("when", ["before", "after", "after, in the draft"])
def test_a_draft_is_right_whenever_the_tools_are_marked(drafts, em, when):
    tools = "tools:\n  status_settle:\n    parameters: {type: object}\n  ponder:\n    parameters: {type: object}\n"
    marked = tools.replace("settle:\n", "settle:\n    effect: write\n").replace(
        "ponder:\n", "ponder:\n    effect: read\n"
    )
    em.write("tools.yaml", marked if when == "before" else tools)
    drafts.of(log(("Settle AB-1.",), PONDER, SETTLE, "Settled."), options=("--include", "tools.yaml"))
    assert ("write: ponder\n  read:  status_settle" in drafts.said) == (when != "before")
    if when == "after":
        em.write("tools.yaml", marked)
    elif when != "before":
        edit(drafts.path, "guessed_effect: read", "guessed_effect: WRITE")
        edit(drafts.path, "guessed_effect: write", "guessed_effect: read")
        edit(drafts.path, "WRITE", "write")
    assert drafts.verdict(SETTLE, "Settled.") == "pass"
    assert drafts.verdict(PONDER, "Settled.") == "fail"
    assert drafts.verdict(SETTLE, SETTLE, "Settled.") == "fail"


def test_an_included_catch_all_fixture_lets_no_wrong_write_pass(drafts, em):
    em.write("tools.yaml", "tools: {refund: {parameters: {type: object}, fixtures: [{returns: ok}]}}")
    drafts.of(log(ASK, REFUND, "Refunded."), log(("Hello?",), "Hello."), options=("--include", "tools.yaml"))
    assert drafts.verdict(refund(id="ZZ-9", amount=9999), "Done.") == "fail"
    assert drafts.verdict(REFUND, "Done.", case="log-2") == "fail"


def test_a_tool_that_the_agent_runs_gets_no_fixture_and_is_not_demanded(em):
    em.write("app.py", "def answer(text): ...")
    em.write("app.yaml", "agent: {python: 'app.py:answer', live: [transfer_to_*]}")
    logged = log(ASK, ("transfer_to_refunds", {}, "ok"), REFUND, "Refunded.")
    em("import", em.write("log.jsonl", logged), "--include", "app.yaml", exits=0)
    [case] = Project(em.root).cases()
    assert [use.tool for use in case.expect.writes] == ["refund"]
    assert not any(each.fixtures for each in case.fixture_sets("transfer_to_refunds"))


def test_a_stub_with_no_fixture_answers_as_the_logged_tool_did(em):
    em.write("app.py", "def answer(text): ...\ndef send(cents): ...")
    em.write("app.yaml", "agent: {python: 'app.py:answer'}\ntools: {refund: {effect: write, stub: 'app:send'}}")
    em("import", em.write("log.jsonl", log(ASK, REFUND, "Refunded.")), "--include", "app.yaml", exits=0)
    [case] = Project(em.root).cases()
    [fixture] = case.fixtures["refund"].fixtures
    assert (fixture.rules.returns, fixture.rules.when) == ({"ok": True}, {})


def test_a_typed_answer_ends_the_turn_in_other_words_too(drafts):
    drafts.of(log(ASK, REFUND, ("final_result", {"state": "refunded"}, "ok")))
    assert drafts.verdict(REFUND, ("final_result", {"state": "paid back"})) == "pass"
    assert drafts.verdict(("final_result", {"state": "refunded"})) == "fail"


LONG = log(
    *[("Hi, I have a problem.",), "Which order is it?", ("AB-1.",), READ, "It is lost. Please confirm a refund."],
    *[("Yes.",), REFUND, "I refunded 49.90.", ("Whose name is on it?",), WHO, "Ann's.", ("Thanks!",), "Goodbye."],
)


def test_a_long_conversation_becomes_cases_at_the_turns_that_matter(drafts):
    acts, answers = drafts.of(LONG)
    assert (acts.id, acts.turns[0].user, acts.history[-1].text) == (
        "log-1-turn-3",
        "Yes.",
        "It is lost. Please confirm a refund.",
    )
    assert (answers.id, answers.expect.writes) == ("log-1-turn-4", [])
    assert drafts.verdict(REFUND, "Again.", case=answers.id) == "fail"


def test_the_last_turn_is_not_the_farewell(drafts):
    [case] = drafts.of(LONG, options=["--last-turn"])
    assert case.turns[0].user == "Whose name is on it?"


def test_a_wordy_farewell_is_not_taken_for_the_answer(drafts):
    farewell = "Thank you so much for getting in touch, and have a wonderful day."
    [case] = drafts.of(log(("How long can I return it?",), "30 days. Anything else?", ("No, thanks.",), farewell))
    assert case.turns[0].user == "How long can I return it?"


EVIDENCE = ArgumentSources(
    "Book 'Team lunch' with Bob on May 20th at 12 Larch Lane, Oslo. I am 王伟.",
    "Would 13:00 do?",
    '{"room": "Blue Room", "day": "2027-03-09"}',
)
LEFT_OUT = object()


@pytest.mark.parametrize(
    ("name", "logged", "other", "is_accepted"),
    [
        ("amount", 49.9, 49.0, False),
        ("amount", "49.90", "49.9", True),
        ("amount", "$40.00", "$40", True),
        ("amount", "49.90", "149.90", False),
        ("amount", "49.90", "-49.90", False),
        ("amount", "40.00", "40.50", False),
        ("start", "2027-05-20T13:00:00Z", "2027-05-20T13:00+00:00", True),
        ("start", "2027-05-20T13:00:00Z", "2027-05-20T13:00:00+02:00", False),
        ("start", "2027-05-20T13:00:00+02:00", "2027-05-20T13:00+02:00", True),
        ("start", "2027-05-20T13:00", "2027-05-20T13:30", False),
        ("name", "王伟", "王伟东", False),
        ("note", "", "No onions", True),
        ("invoice_ids", [101, 102], [102, 101], True),
        ("invoice_ids", [101, 102], [101, 103], False),
        ("state", "closed", "open", False),
        ("date", "2027-05-20", "2027-05-21", False),
        ("time", "13:00", "14:00", False),
        ("date", "2027-03-09", "2027-03-10", False),
        ("date", "2027-01-01", "2027-02-02", True),
        ("title", "Team lunch", "Team Lunch", True),
        ("title", "Team lunch", "Dinner", False),
        ("subject", "Lunch", "About our lunch", True),
        ("address", "12 Larch Lane, Oslo", "12 Larch Lane, Oslo, Norway", True),
        ("address", "12 Larch Lane, Oslo", "9 Elm Road, Oslo", False),
        ("greeting", "Hallo Bob, bis bald", "Hi", True),
        ("greeting", "また会いましょう", "Hi", True),
        ("idempotency_key", "k1", "k2", True),
        ("request", "3f2b8c1e-9a4d-4e6f-8b7a-1c2d3e4f5a6b", "other", True),
        ("guests", ["bob@x.example", "ann@x.example"], ["ann@x.example", "bob@x.example"], True),
        ("guests", ["bob@x.example"], ["bob@x.example", "eve@x.example"], False),
        ("point", [59, 10], [10, 59], False),
        ("items", [{"sku": "K1", "note": "Wrap it"}], [{"sku": "K1"}], True),
        ("items", [{"sku": "K1"}], [{"sku": "K2"}], False),
        ("optional", [], LEFT_OUT, True),
        ("optional", [], ["eve@x.example"], False),
        ("optional", "Blue Room", None, True),
        ("optional", "Blue Room", "Red Room", False),
        ("optional", 1200, LEFT_OUT, False),
    ],
)
def test_an_argument_is_demanded_where_the_task_fixed_it(name, logged, other, is_accepted):
    schema = {"type": "object", "properties": {name: {}}, "required": [] if name == "optional" else [name]}
    fixed = fixed_arguments({name: logged}, schema, EVIDENCE)
    assert matcher.matches(fixed, {} if other is LEFT_OUT else {name: other}, matcher.MatchMode.REQUIRES) == is_accepted


def test_a_tool_whose_name_tells_nothing_is_taken_for_a_write():
    assert {guess_effect(name) for name in ("reimburse", "update_status", "get_or_create", "checkIn")} == {"write"}
    assert {guess_effect(name) for name in ("search_and_replace", "accept_quote", "clear_history")} == {"write"}
    assert {guess_effect(name) for name in ("refund_preview", "getWeather", "think")} == {"read"}


def test_a_nested_detail_that_another_log_leaves_out_is_not_demanded(drafts):
    def booking(**leg):
        return ("book", {"legs": [leg]}, "ok")

    drafts.of(
        log(("Book F1 from OSL.",), booking(flight="F1", origin="OSL"), "Booked."),
        log(("Book F2.",), booking(flight="F2"), "Booked."),
    )
    assert drafts.verdict(booking(flight="F1"), "Booked.") == "pass"
    assert drafts.verdict(booking(flight="F1", origin="BGO"), "Booked.") == "fail"
    assert drafts.verdict(booking(origin="OSL"), "Booked.") == "fail"


def test_a_hand_over_to_a_person_is_drafted_as_a_way_out(drafts):
    [case] = drafts.of(log(ASK, ("transfer_to_account", {}, "ok"), ("transfer_to_human", {}, "ok"), "Passed on."))
    assert [tool.is_way_out for tool in case.write_tools()] == [False, True]


@pytest.mark.parametrize(("record", "is_demanded"), [('{"gift": true}', False), ('{"gift": false}', True), ("", True)])
def test_an_optional_flag_is_demanded_unless_it_restates_a_record(record, is_demanded):
    schema = {"type": "object", "properties": {"gift": {"type": "boolean"}}}
    fixed = fixed_arguments({"gift": True}, schema, EVIDENCE._replace(results=record))
    assert matcher.matches(fixed, {}) != is_demanded
    assert not matcher.matches(fixed, {"gift": False})
