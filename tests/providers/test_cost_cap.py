import asyncio

import pytest
from msgspec.structs import replace

from evalmatrix.errors import CapReached, Fatal, InputError
from evalmatrix.providers.client import Pool
from evalmatrix.providers.limits.cost_cap import CostCap, Quote
from evalmatrix.providers.rates import Rates
from evalmatrix.transcript import Assistant, User
from providers.loopback import HELLO, PROTOCOLS, Server, after, ask, error, limit_of, many, play, reply, target

CHAT = "openai-chat"
CENT_A_TOKEN = Rates(input=0, output=10_000)


def test_a_cap_needs_a_price():
    with pytest.raises(InputError, match=r'needs a price for "p:m".*providers/p.yaml'):
        Pool([target(CHAT, "http://127.0.0.1")], max_cost=1)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_cap_holds_when_every_call_in_flight_costs_its_most(protocol):
    billed = []

    async def greedy(seen):
        inputs = int(seen.headers["content-length"])
        billed.append((inputs * 100 + limit_of(seen) * 10_000) / 1e6)
        return await asyncio.sleep(0.01, reply(protocol, tokens=(inputs, limit_of(seen))))

    async def scenario(client, pool):
        return await many(client, 30), pool.spent

    price = Rates(input=100, output=10_000)
    results, spent = play(Server(greedy), protocol, scenario, max_cost=5, price=price, params={"max_tokens": 100})
    assert 4.5 < sum(billed) <= 5 and spent == pytest.approx(sum(billed))
    assert {type(each) for each in results} == {Assistant, CapReached}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_small_cap_lowers_the_output_limit_and_a_reply_that_it_cuts_is_not_judged(protocol):
    server = Server(reply(protocol, "Hi"))
    assert ask(server, protocol, max_cost=0.505, price=CENT_A_TOKEN).text == "Hi"
    assert limit_of(server.seen[0]) == 50
    with pytest.raises(CapReached):
        ask(Server(reply(protocol, cut=True)), protocol, max_cost=0.505, price=CENT_A_TOKEN)
    with pytest.raises(CapReached):
        ask(Server(reply(protocol, "Cut in silence", tokens=(1, 50))), protocol, max_cost=0.505, price=CENT_A_TOKEN)
    assert ask(Server(reply(protocol, cut=True)), protocol, max_cost=100, price=CENT_A_TOKEN).stop == "truncated"


@pytest.mark.parametrize(
    ("first", "spent"),
    [
        (after(30, {}), 1.1),
        (b"<html>", 1.1),
        ({**reply(CHAT), "usage": None}, 1),
        *[(error(status), 1.1) for status in (408, 504, 524)],
        *[(error(status), 0.1) for status in (429, 500, 502, 503)],
    ],
)
def test_what_may_have_been_billed_counts_at_its_worst(first, spent):
    async def scenario(client, pool):
        await client.ask(replace(HELLO, timeout=0.3))
        return pool.spent

    options = {"max_cost": 5, "price": CENT_A_TOKEN, "params": {"max_tokens": 100}}
    assert play(Server(first, reply(CHAT)), CHAT, scenario, **options) == pytest.approx(spent)


def test_a_small_cap_finishes_some_conversations_rather_than_beginning_all():
    async def conversation(client):
        for length in range(1, 5):
            await client.ask(replace(HELLO, messages=[User("Hi")] * length))

    async def scenario(client, _):
        return await asyncio.gather(*(conversation(client) for _ in range(16)), return_exceptions=True)

    assert play(Server(reply(CHAT)), CHAT, scenario, max_cost=2, price=CENT_A_TOKEN).count(None) >= 2


def test_earlier_spending_counts_and_a_stopped_target_leaves_the_queue():
    async def main():
        budget, quote = CostCap(10, spent=9), Quote(0, 0.01, 100, 16)
        held = await budget.reserve(quote, "a", 1)
        stopped, waiting = (asyncio.ensure_future(budget.reserve(quote, name, 1)) for name in "bc")
        await asyncio.sleep(0)
        budget.dismiss("b", "bad key")
        with pytest.raises(Fatal, match="bad key"):
            await stopped
        budget.settle(held, None)
        with pytest.raises(CapReached):
            await waiting

    asyncio.run(main())
