import asyncio

import pytest
from msgspec.structs import replace

from evalmatrix.errors import CapReached, Fatal, InputError
from evalmatrix.providers.billing import Billing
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


def test_what_a_cancelled_call_was_granted_is_given_back():
    async def main():
        budget, quote = CostCap(1, spent=0), Quote(0, 0.01, 100, 16)
        held = await budget.reserve(quote, "a", 1)
        waiting = asyncio.ensure_future(budget.reserve(quote, "a", 1))
        await asyncio.sleep(0)
        budget.settle(held, 0.0)
        waiting.cancel()
        return await asyncio.wait_for(budget.reserve(quote, "a", 1), 5)

    assert asyncio.run(main()).limit == 100


def test_no_call_goes_with_less_than_the_least_limit():
    with pytest.raises(CapReached):
        asyncio.run(CostCap(0.155, spent=0).reserve(Quote(0, 0.01, 100, 16), "a", 1))


def test_each_settled_call_makes_room_and_the_longest_conversation_takes_it():
    async def main():
        budget, quote = CostCap(2, spent=0), Quote(0, 0.01, 100, 16)
        held, _ = [await budget.reserve(quote, "a", 1) for _ in range(2)]
        waiting = [asyncio.ensure_future(budget.reserve(quote, "a", progress)) for progress in (1, 5, 3)]
        await asyncio.sleep(0)
        budget.settle(held, 0.0)
        await asyncio.sleep(0)
        return [each.done() for each in waiting]

    assert asyncio.run(main()) == [False, True, False]


@pytest.mark.parametrize(("cap", "limit"), [(10_000, 32_000), (640, 10_240), (64, 4096)])
def test_a_limit_of_ours_is_lowered_only_as_far_as_the_budget_needs(cap, limit):
    quote = Quote(0, 1 / 1024, 32_000, 16, enough=lambda: 4096)
    assert asyncio.run(CostCap(cap, spent=0).reserve(quote, "a", 1)).limit == limit


def test_a_call_that_is_cancelled_in_flight_counts_at_its_worst():
    async def scenario(client, pool):
        call = asyncio.ensure_future(client.ask(HELLO))
        while not server.seen:
            await asyncio.sleep(0.001)
        call.cancel()
        await asyncio.wait([call])
        return pool.spent

    server = Server(after(30, {}))
    assert play(server, CHAT, scenario, max_cost=5, price=CENT_A_TOKEN, params={"max_tokens": 100}) == 1


def test_the_worst_case_is_a_cache_write_at_the_standard_tier_even_if_a_cheaper_is_asked_for():
    flex = target(CHAT, "http://127.0.0.1", model="gpt-6-luna", params={"service_tier": "flex"})
    quote = Billing(flex, CostCap(1, spent=0)).quote(flex.params, 1000, 1000, 16, None)
    assert quote.worst == pytest.approx((0.125 + 0.5) / 1000)


def test_a_tier_with_no_listed_price_counts_at_twice_the_one_asked_for():
    async def scenario(client, pool):
        return (await client.ask(HELLO)).cost, pool.spent

    server = Server({**reply(CHAT), "service_tier": "scale"})
    assert play(server, CHAT, scenario, max_cost=1, model="gpt-6-luna") == (None, pytest.approx(2 * 15e-6))
