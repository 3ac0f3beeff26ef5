"""A resume follows edits that change what is expected, though they stand outside `expect`."""

from support import SHOP, call, chat_reply, edit

RUN = ("run", "-t", "local:m", "--trials", 1)
SEATS = """
tools:
  book:
    effect: write
    parameters: {type: object, properties: {id: {type: string}}}
    fixtures: {returns: booked, set: {seat: {$argument: id}}}
cases:
  - id: a
    user: Book a seat.
    expect: {state_of_reference: true}
    reference: [{call: {book: {id: A1}}}, {say: Booked.}]
"""


def calling(*calls):
    return lambda body: chat_reply("Done.", list(calls) if body["messages"][-1]["role"] == "user" else [])


def test_trials_are_judged_again_by_an_edited_reference(em, server):
    suite = em.write("suites/a.yaml", SEATS)
    server.policy = calling(call("book", id="A1"))
    em(*RUN, exits=0)
    sent = len(server.requests)
    edit(suite, "id: A1", "id: B2")
    em("run", "--resume", "latest", exits=1)
    assert len(server.requests) == sent


def test_a_gap_that_is_no_longer_allowed_fails(em, server):
    case = "{id: a, user: Read it, allow_gaps: true, expect: {required: read}}"
    suite = em.write("suites/a.yaml", f"{SHOP}cases: [{case}]")
    server.policy = calling(call("read", id="Z9"))
    em(*RUN, exits=0)
    edit(suite, "allow_gaps: true, ", "")
    em("run", "--resume", "latest", exits=1)
