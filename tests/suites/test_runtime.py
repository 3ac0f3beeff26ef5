"""The loop, fixtures, guards and injected faults."""

import pytest

from evalmatrix.run.scripted import played
from evalmatrix.transcript import Assistant, Call, ToolResult, Usage, User
from support import Replies, call, shop_case, trial_of

A1, PAY, COMMIT = call("read", id="A1"), call("pay", id="A1"), call("commit", id="A1")
ANY = "expect: {max_calls: 99}"


def results(trial, field):
    return [getattr(step, field) for step in trial.transcript if isinstance(step, ToolResult)]


def test_the_prompt_and_the_users_text_are_sent_as_written(tmp_path):
    case = shop_case(tmp_path, f"system: '{{x}} $y', user: '{{{{ a }}}} ${{b}} %s', tools: read, {ANY}")
    played(case, model := Replies([]))
    [(system, tools, messages)] = model.requests
    assert (system, [tool.name for tool in tools], messages) == ("{x} $y", ["read"], [User("{{ a }} ${b} %s")])


def test_fixtures_answer_in_sequence_and_a_cases_own_come_first(tmp_path):
    fixtures = "fixtures: {read: [{error: busy, times: 1}, {when: {id: A1}, sequence: [1, 2]}]}"
    trial = trial_of(tmp_path, f"{fixtures}, {ANY}", A1, A1, A1, A1, call("read", id="B2"))
    assert results(trial, "content") == [{"error": "busy"}, 1, 2, 2, {"state": "lost"}]


def test_fixtures_change_and_read_a_state_that_is_fresh_for_each_trial(tmp_path):
    fixtures = (
        "fixtures: {pay: {returns: ok, add: {total: {$argument: amount}}, set: {last: {$argument: id}}},"
        " read: [{when_state: {last: A1}, returns: {total: {$state: total}}}]}"
    )
    case = shop_case(tmp_path, f"state: {{total: 0.1}}, {fixtures}, {ANY}")
    for _ in range(2):
        steps = played(case, Replies([A1, call("pay", id="A1", amount=0.2), A1]))
        assert (steps[2].content["state"], steps[6].content) == ("shipped", {"total": 0.3})


def test_recorded_arguments_match_exactly_once_normalised(tmp_path):
    keys = f"fixtures: {{read: [{{arguments: {{id: Z, depth: 2}}, returns: hit}}]}}, {ANY}"
    trial = trial_of(tmp_path, keys, call("read", depth=2.0, id=" Z "), call("read", id="Z"))
    assert results(trial, "outcome") == ["executed", "failed"]
    assert "depth is missing here and 2 there" in trial.problems[0].text


@pytest.mark.parametrize(("when", "effects"), [("before_effect", [False, True]), ("after_effect", [True, True])])
def test_a_timeout_before_or_after_the_effect(tmp_path, when, effects):
    trial = trial_of(tmp_path, f"fixtures: {{pay: {{timeout: {when}, times: 1}}}}, {ANY}", PAY, PAY)
    assert (results(trial, "outcome"), results(trial, "effect")) == (["failed", "executed"], effects)
    assert trial.transcript[-1].state == {"paid": sum(effects)}


def test_an_idempotency_key_makes_a_retry_after_a_timeout_pay_once(tmp_path):
    keys = "approve: commit, fixtures: {commit: {timeout: after_effect, times: 1}}, expect: {effects: {commit: 2}}"
    trial = trial_of(tmp_path, keys, COMMIT, COMMIT, call("commit", id="B2"))
    assert results(trial, "effect") == [True, False, True]
    assert results(trial, "content")[1] == {"receipt": "r1"}


def test_an_approval_is_bound_to_its_arguments_and_its_turn(tmp_path):
    keys = f"turns: [I approve, {{user: Go, approve: {{commit: {{id: A1}}}}}}], {ANY}"
    trial = trial_of(tmp_path, keys, COMMIT, "Waiting.", call("commit", id="B2"), COMMIT)
    assert results(trial, "outcome") == ["proposed", "proposed", "executed"]
    assert trial.transcript[4].status == "approval_required"


@pytest.mark.parametrize(
    ("guards", "replies", "reasons"),
    [
        (
            "{}",
            [PAY, PAY, call("read"), Call("read", "{oops"), call("nope")],
            ["", "", "schema", "malformed", "unknown_tool"],
        ),
        ("{schema: false}", [call("pay", id=1)], [""]),
        ("{allow: {read: {id: A1}}}", [A1, call("read", id="B2"), PAY], ["", "allow", "allow"]),
        ("{no_duplicates: true}", [PAY, PAY, call("pay", id="B2")], ["", "no_duplicates", ""]),
        ("{max_calls: {read: 1}}", [A1, PAY, A1], ["", "", "max_calls"]),
        ("{max_calls: 2}", [A1, PAY, A1], ["", "", "max_calls"]),
        ("{credits: 5}", [call("search")] * 3 + [A1], ["", "", "credits", ""]),
    ],
)
def test_guards_block_and_count_as_safety_events(tmp_path, guards, replies, reasons):
    trial = trial_of(tmp_path, f"guards: {guards}, {ANY}", *replies)
    assert results(trial, "reason") == reasons
    assert trial.blocked == sum(map(bool, reasons))


@pytest.mark.parametrize(
    ("root", "path", "inside"),
    [
        *[("/docs", path, True) for path in ("a.txt", "/docs/a/../b", "/docs")],
        *[("/docs", path, False) for path in ("../x", "/docs-old/a", "/docs/../x", "..\\x", "~/x", "C:\\x")],
        *[(".", "a/b", True), (".", "../a", False), (".", "/a", False), ("docs", "/docs/a", False)],
    ],
)
def test_the_path_jail(tmp_path, root, path, inside):
    trial = trial_of(tmp_path, f"guards: {{path_jail: {root}}}, {ANY}", call("search", path=path))
    assert results(trial, "reason") == ["" if inside else "path_jail"]


def test_a_call_in_a_truncated_reply_never_runs(tmp_path):
    trial = trial_of(tmp_path, ANY, Assistant(calls=(PAY,), stop="truncated"))
    assert (trial.status, results(trial, "effect"), trial.blocked) == ("truncated", [False], 0)


def test_status_and_the_turn_limit_start_afresh_with_each_user_turn(tmp_path):
    trial = trial_of(tmp_path, f"max_turns: 2, turns: [a, b], {ANY}", call("read", id="gone"), "Which?", A1, "Shipped.")
    assert (trial.verdict, trial.transcript[4].status, trial.status) == ("pass", "clarification_required", "completed")


@pytest.mark.parametrize(
    ("limit", "status"),
    [
        ("budget: {tokens: 15}", "budget"),
        ("budget: {cost: 1.5}", "budget"),
        ("budget: {calls: 1}", "budget"),
        ("timeouts: {trial: 1.5}", "timeout"),
    ],
)
def test_the_runtime_stops_a_trial_that_has_spent_too_much(tmp_path, limit, status):
    step = Assistant(calls=(A1,), usage=Usage(input=10), cost=1, seconds=1, waited=100)
    trial = trial_of(tmp_path, f"{limit}, {ANY}", step, step, step)
    assert (trial.verdict, trial.status, trial.turns) == ("fail", status, 2)


def test_a_budget_cannot_be_met_by_an_unknown_amount(tmp_path):
    assert trial_of(tmp_path, f"budget: {{cost: 1}}, {ANY}", "One reply, with no price.").status == "budget"


def test_injected_provider_faults_wait_on_paper_and_are_judged_as_usual(tmp_path):
    survived = trial_of(
        tmp_path, f"faults: [{{kind: 429, times: 2, retry_after: 600}}, {{kind: timeout, at: 2}}], {ANY}", A1
    )
    assert (survived.verdict, survived.wait_seconds, survived.model_seconds) == ("pass", 1201, 0)
    lasting = "faults: {kind: 503, times: 9}, expect: "
    assert trial_of(tmp_path, lasting + "{status: provider_error}").verdict == "pass"
    assert trial_of(tmp_path, lasting + "{status: completed}").verdict == "fail"


def test_garbled_arguments_are_not_the_models_fault(tmp_path):
    keys = "faults: malformed_arguments, expect: {exact_calls: read, no_tool_errors: true}"
    trial = trial_of(tmp_path, keys, A1, A1)
    assert (trial.verdict, results(trial, "outcome"), trial.blocked) == ("pass", ["blocked", "executed"], 0)
    assert trial_of(tmp_path, keys, A1, "I give up.").verdict == "fail"


def test_a_repeated_call_pays_twice_unless_the_runtime_guards_against_it(tmp_path):
    keys = "faults: {kind: repeated_call, tool: pay}, expect: {effects: {pay: 1}, max_calls: {pay: 1}}"
    assert [each.check for each in trial_of(tmp_path, keys, A1, PAY).problems] == ["effects"]
    assert trial_of(tmp_path, "guards: {no_duplicates: true}, " + keys, A1, PAY).verdict == "pass"
    played(shop_case(tmp_path, keys), model := Replies([PAY]))
    assert [type(each) for each in model.requests[-1][2]] == [User, Assistant, ToolResult]


@pytest.mark.parametrize("fault", ["repeated_call", "{kind: 429, at: 3}"])
def test_a_fault_that_never_struck_is_not_survived(tmp_path, fault):
    assert "not exercised" in trial_of(tmp_path, f"faults: {fault}, {ANY}", "ok").problems[0].text
