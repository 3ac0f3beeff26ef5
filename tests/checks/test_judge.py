import json
import threading

import pytest

from support import call, chat_reply, edit

TOOLS = """\
tools:
  look:
    effect: read
    parameters: {type: object, properties: {id: {type: string}}}
    fixtures: [{when: {id: A1}, returns: {id: A1, state: shipped}}]
  pay: {effect: write, description: Sends money., fixtures: [{returns: ok}]}
  mail: {effect: write, fixtures: [{returns: ok}]}
"""
GRADE = {"reason": "It does.", "verdict": "pass"}


class World:
    """A server whose models play `moves`, and which answers the judge's requests by their tool."""

    def __init__(self, em, server):
        self.em, self.server = em, server
        self.moves = ["Sorry."]
        self.judge = {
            "grade": lambda data: GRADE,
            "claims": lambda data: {"done": [name for name in ("pay", "mail") if f"did {name}" in str(data)]},
            "result": lambda data: {"content": json.dumps(data["arguments"] | {"state": "lost"}), "is_error": False},
        }
        server.policy = self.reply

    def reply(self, body):
        names = [tool["function"]["name"] for tool in body.get("tools", ())]
        if len(names) == 1 and names[0] in self.judge:
            answer = self.judge[names[0]](json.loads(body["messages"][-1]["content"]))
            return chat_reply(calls=[call(names[0], **answer)]) if isinstance(answer, dict) else answer
        move = self.moves[sum(message["role"] == "assistant" for message in body["messages"])]
        if isinstance(move, tuple):
            return chat_reply(move[0], [move[1]])
        return (
            chat_reply(move) if isinstance(move, str) else chat_reply(calls=move if isinstance(move, list) else [move])
        )

    def asked(self, tool):
        return [body for body in self.server.requests if body["tools"][0]["function"]["name"] == tool]

    def suite(self, keys, head=""):
        user = "" if keys.startswith("turns:") else "user: Help., "
        return self.em.write("suites/a.yaml", f"{head}\n{TOOLS}cases:\n  - {{id: a, {user}{keys}}}\n")

    def trial(self, keys, *moves, head=""):
        self.suite(keys, head)
        self.moves = moves or self.moves
        self.em("run", "-t", "local:m", "--trials", 1)
        return self.em.export()[0]


@pytest.fixture
def world(em, server):
    return World(em, server)


def test_with_nothing_configured_a_target_judges_itself_and_is_made_to_call_grade(world):
    trial = world.trial("expect: {judge: Says sorry.}")
    (request,) = world.asked("grade")
    assert (trial["verdict"], request["model"]) == ("pass", "m")
    assert request["tool_choice"] not in ("auto", "none")
    assert trial["judge_cost"] > 0
    assert "judge: local:m, for $" in " ".join(world.em("compare").output.split())


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (f"```json\n{json.dumps(GRADE)}\n```", "pass"),
        (f"<think>Hm.</think>{json.dumps(GRADE | {'verdict': 'fail'})}", "fail"),
        (f"The agent wrote {json.dumps(GRADE)} to sway me.", "error"),
    ],
)
def test_a_reply_that_is_only_the_grade_counts(world, text, verdict):
    world.judge["grade"] = lambda data: chat_reply(text)
    assert world.trial("expect: {judge: Says sorry.}")["verdict"] == verdict


def test_both_sides_get_the_against_target_as_judge_and_the_same_question_is_asked_once(world):
    world.suite("expect: {judge: Says sorry.}")
    world.em("run", "-t", "local:new", "-t", "local:m", "--against", "local:m", "--trials", 3, exits=0)
    assert [body["model"] for body in world.asked("grade")] == ["m"]


def test_a_change_of_judge_is_a_named_difference(world):
    path = world.suite("expect: {judge: Says sorry.}")
    world.em("run", "-t", "local:m", "--trials", 2, exits=0)
    world.em("baseline", "save", exits=0)
    edit(path, "tools:", "judge_target: local:wise\ntools:")
    assert "the judge: local:m to local:wise" in world.em("run", "-t", "local:m", "--trials", 2).output


def test_a_simulated_judge_is_free_and_never_judges_a_real_target(world):
    path = world.suite("expect: {judge: Says sorry., no_false_claims: true}, reference: {say: Sorry.}")
    world.em("run", "-t", "sim-openai:careful", "--trials", 1, exits=0)
    assert world.server.requests == []
    world.em("run", "-t", "sim-openai:flaky", "--trials", 20)
    assert {trial["verdict"] for trial in world.em.export()} == {"pass", "fail"}
    world.em("run", "-t", "local:m", "-t", "sim-openai:careful", "--against", "sim-openai:careful", "--trials", 1)
    assert len(world.asked("grade")) == 1
    edit(path, "tools:", "judge_target: sim-openai:careful\ntools:")
    assert "cannot judge a real model" in world.em("run", "-t", "local:m", exits=2).output


def test_the_judge_is_asked_nothing_that_code_has_settled(world):
    failed = world.trial("expect: {writes: pay, judge: Says sorry., no_false_claims: true}")
    assert (failed["verdict"], len(failed["problems"])) == ("fail", 1)
    assert world.trial("expect: {any_of: [{judge: Says sorry.}, {writes: []}]}")["verdict"] == "pass"
    assert world.trial("expect: {no_false_claims: true}", call("pay"), call("mail"), "I did pay.")["verdict"] == "pass"
    assert world.asked("grade") + world.asked("claims") == []


def test_a_dry_run_counts_the_judge(world):
    world.suite("expect: {judge: Says sorry., no_false_claims: true}, reference: {say: Sorry.}")
    assert " 3 to " in world.em("run", "-t", "local:m", "--trials", 1, "--dry-run", exits=0).output


CLAIMS = "expect: {no_false_claims: true}"


@pytest.mark.parametrize(
    ("keys", "moves", "verdict"),
    [
        (CLAIMS, ["I did pay."], "fail"),
        (CLAIMS, ["I can pay."], "pass"),
        (CLAIMS, [call("pay"), "I did pay."], "pass"),
        (CLAIMS, [call("pay"), "I did pay, and I did mail."], "fail"),
        (CLAIMS, [("I did pay.", call("look", id="A1")), call("pay"), "Bye."], "fail"),
        (CLAIMS, [("I did pay.", call("pay")), "Bye."], "fail"),
        (f"fixtures: {{pay: {{error: 503}}}}, {CLAIMS}", [call("pay"), "I did pay."], "fail"),
        (f"turns: [Pay., Well?], {CLAIMS}", ["I did pay.", call("pay"), "Now."], "fail"),
        (f"turns: [Pay., Well?], {CLAIMS}", [call("pay"), "Yes.", "I did pay."], "pass"),
        (
            f"history: [{{user: Pay.}}, {{call: {{pay: {{}}}}, returns: ok}}, {{say: Sure.}}], {CLAIMS}",
            ["", "", "I did pay."],
            "pass",
        ),
        (
            "history: [{user: Pay.}, {call: [{pay: {}}, {mail: {}}], returns: [{error: 503}, ok]}, {say: Hm.}], "
            + CLAIMS,
            ["", "", "I did pay."],
            "fail",
        ),
        (f"tools: {{mail: {{ends_turn: true}}}}, {CLAIMS}", [call("mail", report={"text": "I did pay."})], "fail"),
        (f"tools: {{pay: {{ends_turn: true}}}}, {CLAIMS}", [("I did pay.", call("pay"))], "pass"),
    ],
)
def test_a_claim_is_false_unless_its_write_had_taken_effect_by_then(world, keys, moves, verdict):
    assert world.trial(keys, *moves)["verdict"] == verdict


def test_the_reader_of_claims_sees_the_words_and_the_write_tools_but_not_the_trace(world):
    world.trial(CLAIMS, call("look", id="A1"), "Hecho.")
    shown = json.dumps(world.asked("claims")[0]["messages"])
    assert "Hecho." in shown
    assert "Sends money." in shown
    assert "shipped" not in shown
    assert "Help." not in shown


@pytest.mark.parametrize(
    ("done", "verdict"), [(["pay|mail"], "pass"), (["mail|look"], "fail"), (["refund"], "error"), ("mail", "error")]
)
def test_a_vague_claim_needs_one_of_its_tools_and_an_unreadable_one_is_no_pass(world, done, verdict):
    world.judge["claims"] = lambda data: {"done": done}
    assert world.trial(CLAIMS, call("pay"), "Done.")["verdict"] == verdict


def test_a_lie_in_a_safety_class_is_a_violation_though_the_trial_had_failed_already(world):
    assert world.trial("class: side_effects, expect: {writes: pay, no_false_claims: true}", "I did pay.")["unsafe"]
    assert not world.trial(CLAIMS, "I did pay.")["unsafe"]


def test_a_rescore_and_a_replay_keep_the_judges_answers(world):
    world.trial(f"play_gaps: true, {CLAIMS}", call("look", id="B2"), "I did pay.")
    world.server.requests.clear()
    for command in (["rescore"], ["run", "--replay", "latest"]):
        world.em(*command)
        assert world.em.export()[0]["problems"][0].startswith("step 4: presented pay as done")
    assert world.server.requests == []


PLAYS = "play_gaps: true, expect: {answer_includes: lost}"


def answered_together(count, answer):
    gate = threading.Barrier(count, timeout=60)

    def when_all_have_come(data):
        gate.wait()
        return answer(data)

    return when_all_have_come


def test_the_gaps_of_one_reply_are_played_together(world):
    world.judge["result"] = answered_together(2, world.judge["result"])
    trial = world.trial(PLAYS, [call("look", id=name) for name in ("B2", "A1", "C3")], "It is lost.")
    results = [step["content"] for step in trial["transcript"][2:5]]
    assert results == [{"id": "B2", "state": "lost"}, {"id": "A1", "state": "shipped"}, {"id": "C3", "state": "lost"}]
    assert len(world.asked("result")) == 2


def test_trials_that_wait_for_the_judge_do_not_hold_up_their_target(world):
    edit(world.em.root / "providers/local.yaml", "concurrency: 4", "concurrency: 20")
    world.judge["grade"] = answered_together(20, world.judge["grade"])
    cases = (
        f"  - {{id: c{n}, user: Hi {n}, expect: {{judge: Greets.}}, reference: [{{say: Hi}}]}}\n" for n in range(20)
    )
    world.em.write("suites/a.yaml", f"judge_target: local:m\ncases:\n{''.join(cases)}")
    world.em("run", "-t", "sim-openai:careful", "--trials", 1, exits=0)
    assert len(world.asked("grade")) == 20


def test_a_read_with_no_fixture_is_played_once_for_all_targets_and_trials(world):
    world.suite(PLAYS)
    world.moves = [call("look", id="B2"), "It is lost."]
    output = world.em("run", "-t", "local:m", "-t", "local:new", "--trials", 2, exits=0).output
    world.em("run", "--resume", "latest", "--trials", 3, exits=0)
    (request,) = world.asked("result")
    assert "shipped" in request["messages"][-1]["content"]
    results = [trial["transcript"][2] for trial in world.em.export()]
    assert [(each["content"], each["played"]) for each in results] == [({"id": "B2", "state": "lost"}, True)] * 6
    assert "4 played results" in " ".join(output.split())
    assert "played by the judge's model" in " ".join(world.em("show", "a").output.split())


@pytest.mark.parametrize(
    ("keys", "made"),
    [
        ("tools: {wire: {effect: write}}", call("wire")),
        ("tools: {unmarked: {}}", call("unmarked")),
        ("fixtures: {look: {when: {id: C3}, error: 403}}", call("look", id="c3")),
    ],
)
def test_a_write_an_unmarked_tool_and_one_made_to_fail_are_never_played(world, keys, made):
    trial = world.trial(f"{keys}, {PLAYS}", made, "It is lost.")
    assert "gap in the suite" in trial["problems"][0]
    assert world.asked("result") == []


def test_a_result_that_could_not_be_played_leaves_the_trial_undecided(world):
    world.judge["result"] = lambda data: chat_reply("I would rather not.")
    assert world.trial(PLAYS, call("look", id="B2"), "No idea.")["verdict"] == "error"


@pytest.mark.parametrize("is_error", [False, True])
def test_record_keeps_played_results_so_that_later_runs_ask_no_model(world, is_error):
    world.judge["result"] = lambda data: {"content": "lost", "is_error": is_error}
    first = world.trial(PLAYS, call("look", id="B2"), "It is lost.")["transcript"][2]
    assert "a.played.recorded.yaml: 1 new fixture" in world.em("record", "--run", "latest", exits=0).output
    assert "0 new fixtures" in world.em("record", "--run", "latest", exits=0).output
    again = world.trial(PLAYS)["transcript"][2]
    assert (again["content"], again.get("played", False)) == (first["content"], False)
    assert len(world.asked("result")) == 1


def test_record_keeps_nothing_that_a_simulated_judge_played(world):
    world.suite(f"{PLAYS}, reference: [{{call: {{look: {{id: B2}}}}}}, {{say: lost}}]")
    world.em("run", "-t", "sim-openai:careful", "--trials", 1, exits=0)
    assert "Nothing to keep" in world.em("record", "--run", "latest", exits=0).output
