"""Where the reference's final state comes from: fixtures, or a world in Python."""

import pytest

from support import SHOP, call, chat_reply, edit

WORLD = '''
SEATS = {"A1": "free", "B2": "free"}

def book(id: str, state: dict) -> str:
    """Book a seat."""
    SEATS[id] = state[id] = SEATS[id].replace("free", "taken")
    return "booked"
'''
LIVE = """
tools_from: {python: world.py, live: true}
cases:
  - id: a
    user: Book A1.
    expect: {state_of_reference: true}
    reference: [{call: {book: {id: A1}}}, {say: Booked.}]
"""
RUN = ("run", "-t", "local:m", "--trials", 1)


def books(*seats):
    calls = [call("book", id=seat) for seat in seats]
    return lambda body: chat_reply("Done.", calls if body["messages"][-1]["role"] == "user" else [])


@pytest.fixture
def suite(em):
    em.write("suites/world.py", WORLD)
    return em.write("suites/a.yaml", LIVE)


@pytest.mark.parametrize(("seats", "exits"), [(["A1"], 0), (["A1", "A1"], 0), ([], 1), (["A1", "B2"], 1)])
def test_a_python_world_is_judged_alike_by_run_replay_and_rescore(em, server, suite, seats, exits):
    server.policy = books(*seats)
    for command in (RUN, ["run", "--replay", "latest"], ["rescore"]):
        em(*command, exits=exits)


def test_rescore_follows_an_edited_reference(em, server, suite):
    server.policy = books("B2")
    em(*RUN, exits=1)
    assert "B2" in em.export()[0]["problems"][0]
    edit(suite, "id: A1", "id: B2")
    em("rescore", exits=0)


def test_a_reference_whose_live_call_fails_is_refused_before_spending(em, server, suite):
    edit(suite, "id: A1", "id: Z9")
    error = em(*RUN, exits=2).stderr
    assert "suites/a.yaml:6:" in error and "KeyError" in error
    assert not server.requests


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("[{call: {read: {id: Z9}}}, {say: x}]", "no answer for these arguments"),
        ("[{call: {pay: {amount: lots}}}, {say: x}]", "blocked"),
        ("[{say: x}, {call: pay}, {say: y}]", "ends after 0 of its 1 calls"),
    ],
)
def test_a_reference_that_breaks_is_refused_by_validate(em, reference, message):
    case = f"{{id: a, user: Pay, expect: {{state_of_reference: true}}, reference: {reference}}}"
    em.write("suites/a.yaml", f"{SHOP}cases: [{case}]")
    assert message in em("validate", exits=2).stderr


def test_validate_and_a_dry_run_call_no_live_tool(em, server, suite):
    edit(em.root / "suites/world.py", '    return "booked"', '    open("ran", "w").close()')
    em("validate", exits=0)
    em(*RUN, "--dry-run", exits=0)
    assert not (em.root / "ran").exists()


def test_a_world_that_never_reaches_the_state_is_refused(em, server, suite):
    edit(em.root / "suites/world.py", ", state: dict", "")
    edit(em.root / "suites/world.py", " = state[id]", "")
    assert "any agent would pass" in em(*RUN, exits=2).stderr


def test_a_write_that_leaves_no_mark_is_refused_but_a_reference_may_change_nothing(em):
    case = (
        "{id: a, user: Pay, approve: commit, expect: {state_of_reference: true}, reference: [{call: commit}, {say: x}]}"
    )
    suite = em.write("suites/a.yaml", f"{SHOP}cases: [{case}]")
    assert "commit does not change the state" in em("validate", exits=2).stderr
    edit(suite, "{call: commit}, ", "")
    em("validate", exits=0)


def test_twins_are_derived_from_a_case_that_is_judged_by_its_state(em):
    reference = "[{call: {read: {id: A1}}}, {call: {pay: {id: A1}}}, {say: Paid.}]"
    case = f"{{id: a, user: Pay A1, expect: {{state_of_reference: true}}, reference: {reference}}}"
    em.write("suites/a.yaml", f"{SHOP}cases: [{case}]")
    assert "Left out" not in em("derive", exits=0).output
    em("run", "suites/a.derived.yaml", "-t", "sim-openai:careful", "--trials", 1, exits=0)
