"""The scripted model, and playing a case offline."""

import asyncio

from evalmatrix.run.scripted import played
from evalmatrix.scripts.progress import TeamProgress
from evalmatrix.scripts.simulated import SimulatedModels
from evalmatrix.transcript import Assistant, End, Request, ToolResult, User
from support import Replies, call, shop_case

TWO_TURNS = (
    "turns: [One, Two], expect: {calls: [read]}, "
    "reference: [{call: {read: {id: A1}}}, {say: First.}, {call: {read: {id: B2}}}, {say: Second.}]"
)


def next_reply(case, *messages):
    models = SimulatedModels([case])
    return asyncio.run(models.model("careful", models.label(case.id, 1), TeamProgress()).ask(Request("", (), messages)))


def test_a_model_that_really_waits_is_played_to_the_end(tmp_path):
    class Waiting(Replies):
        async def ask(self, request):
            await asyncio.sleep(0.001)
            return await super().ask(request)

    steps = played(shop_case(tmp_path, TWO_TURNS), Waiting([call("read", id="A1"), "First.", "Second."]))
    assert [step.answer for step in steps if isinstance(step, End)] == ["First.", "Second."]


def test_the_next_reply_follows_from_the_request_alone(tmp_path):
    case = shop_case(tmp_path, TWO_TURNS)
    first = next_reply(case, User("One"))
    assert first.calls == (call("read", id="A1"),)
    assert first.usage.input > 0
    assert next_reply(case, User("One"), first, ToolResult("shipped")).text == "First."


def test_an_agent_that_keeps_only_the_text_of_earlier_turns_does_not_lose_its_place(tmp_path):
    reply = next_reply(shop_case(tmp_path, TWO_TURNS), User("One"), Assistant("First."), User("Two"))
    assert reply.calls == (call("read", id="B2"),)
