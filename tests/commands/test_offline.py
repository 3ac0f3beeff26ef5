"""`rescore` and `run --replay`, which call no model."""

import pytest

from support import edit, shop_suite


@pytest.fixture
def suite(em, server):
    path = shop_suite(em, 2)
    edit(path, "id: c1,", "id: c1, faults: [429, repeated_call],")
    em("run", "-t", "local:m", "--trials", 2, exits=0)
    server.requests.clear()
    yield path
    assert not server.requests


def test_rescore_makes_a_new_run_judged_by_todays_expectations(em, suite):
    [first] = {trial["run"] for trial in em.export()}
    edit(suite, "answer_includes: shipped", "answer_includes: delivered")
    em("rescore", exits=1)
    assert [trial["verdict"] for trial in em.export()] == ["fail", "fail", "pass", "pass"]
    em("compare", first, exits=0)
    em("run", "--resume", "latest", exits=1)


def test_rescore_does_not_judge_a_trace_of_another_question(em, suite):
    edit(suite, "Find A1 (0)", "Something else")
    assert "so not judged: c0" in em("rescore", exits=3).stderr


def test_rescore_does_not_vouch_for_effects_that_were_not_counted(em, suite):
    edit(suite, "  read:\n", "  read:\n    effect: write\n")
    edit(suite, "calls: [read]", "effects: {read: 0}")
    em("rescore", exits=3)


def test_a_replay_needs_no_key_and_gives_the_same_trials(em, suite):
    def essence():
        return [(each["case"], each["calls"], each["answer"], each["cost"]) for each in em.export()]

    before = essence()
    em.write("providers/local.yaml", "protocol: openai-chat\nbase_url: http://127.0.0.1:1\napi_key_env: UNSET_KEY")
    em("run", "--replay", "latest", exits=0)
    assert essence() == before
    em("baseline", "save", exits=2)


def test_a_replay_applies_todays_expectations(em, suite):
    edit(suite, "calls: [read]", "forbidden: [read]")
    em("run", "--replay", "latest", exits=1)


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("a shop's agent", "a pirate", "the system prompt changed"),
        ("  read:\n", "  read:\n    description: Reads.\n", "the tool definitions changed"),
        ("source: POL-1", "source: POL-2", "the model would get a tool result"),
        ("Find A1 (0)", "Find B2", "the model would get a user turn Find B2"),
        ("id: c0,", "id: c0, guards: {allow: []},", "the model would get a tool error"),
        ("id: c0,", "id: new,", "no such trial"),
    ],
)
def test_a_changed_request_is_stale_and_never_answered(em, suite, old, new, why):
    edit(suite, old, new)
    em("run", "--replay", "latest", exits=3)
    trial = em.export()[0]
    assert (trial["verdict"], trial["answer"]) == ("error", "")
    assert "stale: " in trial["problems"][0]
    assert why in trial["problems"][0]
