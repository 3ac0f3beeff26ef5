"""What a call costs: failed attempts, the tier that was served, and output limits that we add."""

import asyncio
import subprocess
import sys
import zlib

import pytest
from msgspec.structs import replace

from evalmatrix.errors import CapReached, ProviderError, Rejected
from evalmatrix.providers import prices
from evalmatrix.providers.input_tokens import input_tokens
from evalmatrix.providers.rates import Rates
from evalmatrix.providers.target import Limits
from evalmatrix.transcript import Attachment, Controls, Usage, User
from providers.loopback import HELLO, PROTOCOLS, Server, after, ask, error, limit_of, many, play, reply, target

CHAT = "openai-chat"
PRICE = Rates(input=0, output=10_000)  # a reply of 10 tokens costs $0.1
FAILED = {"error": {"message": "Oops"}, "usage": {"prompt_tokens": 100, "completion_tokens": 30}}


@pytest.mark.parametrize(("first", "lost"), [(FAILED, 0.3), (b"<html>", 0.1), (error(504), 0.1), (error(503), 0)])
def test_a_billed_attempt_that_was_retried_counts_in_the_cost(first, lost):
    got = ask(Server(first, reply(CHAT)), CHAT, price=PRICE)
    assert (got.cost, got.retry_cost, got.usage) == (pytest.approx(0.1 + lost), lost, Usage(100, output=10))


@pytest.mark.parametrize(("always", "cost"), [(FAILED, 1.5), (after(30, {}), None), (error(500), 0), (error(400), 0)])
def test_a_call_that_never_answers_has_a_cost(always, cost):
    timeout = 0.02 if callable(always) else 10
    with pytest.raises(ProviderError) as caught:
        ask(Server(always), CHAT, replace(HELLO, timeout=timeout), price=PRICE)
    assert caught.value.cost == cost


def test_a_trial_that_times_out_does_not_cost_nothing(em):
    async def main():
        async with Server(after(30, {})).running() as url:
            em.write(
                "providers/p.yaml",
                f"protocol: {CHAT}\nbase_url: {url}\nmodels: {{m: {{price: {{input: 1, output: 1}}}}}}",
            )
            command = [sys.executable, "-m", "evalmatrix", "run", "-t", "p:m", "--trials", "1"]
            await asyncio.to_thread(subprocess.run, command, capture_output=True)

    em.write("suites/a.yaml", "timeouts: {model: 0.05}\ncases: [{id: a, user: Hi, expect: {answer_includes: Hi}}]")
    asyncio.run(main())
    (trial,) = em.export()
    assert (trial["verdict"], trial["cost"]) == ("error", None) and "timeouts.model" in str(trial["problems"])


def cost_of(protocol, model, params, served, **options):
    body = reply(protocol)
    holder = {"anthropic": "usage", "gemini": "usageMetadata"}.get(protocol)
    (body[holder] if holder else body).update(served)
    return ask(Server(body), protocol, model=model, params=params, **options).cost


FLEX = {"service_tier": "flex"}


@pytest.mark.parametrize(
    ("protocol", "model", "params", "served", "times"),
    [
        ("openai-responses", "gpt-6-luna", FLEX, {}, 0.5),
        ("openai-responses", "gpt-6-luna", FLEX, {"service_tier": "default"}, 1),
        ("openai-chat", "gpt-6-luna", {}, FLEX, 0.5),
        ("openai-chat", "gpt-6-luna", {}, {"service_tier": "scale"}, None),
        ("anthropic", "claude-sonnet-5-6", {}, {"service_tier": "standard", "inference_geo": "global"}, 1),
        ("anthropic", "claude-sonnet-5-6", {}, {"inference_geo": "us"}, None),
        ("anthropic", "claude-opus-5-6", {"speed": "fast"}, {"speed": "standard"}, 1),
        ("gemini", "gemini-4-hydrogen", {}, {"trafficType": "ON_DEMAND_FLEX"}, 0.5),
        ("gemini", "gemini-3.8-flash", FLEX, {"serviceTier": "flex"}, None),
        ("gemini", "gemini-3.8-flash", FLEX, {"serviceTier": "standard"}, 1),
    ],
)
def test_a_reply_is_priced_as_it_was_served(protocol, model, params, served, times):
    standard = prices.estimate(target(protocol, "", model=model), 100, 10)
    assert cost_of(protocol, model, params, served) == (times and pytest.approx(times * standard))


def thinker(protocol, needs):
    def answer(seen):
        tokens = needs(seen) if callable(needs) else needs
        allowed = limit_of(seen)
        return after(0.005, reply(protocol, "Done", cut=tokens > allowed, tokens=(100, min(tokens, allowed))))(seen)

    return Server(answer)


CHEAP = Rates(input=0, output=10)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_without_a_cap_only_anthropic_is_sent_a_limit(protocol):
    server = Server(reply(protocol))
    ask(server, protocol)
    assert ("max" in str(server.seen[0].body)) == (protocol == "anthropic")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_reasoning_model_fits_in_our_limit_and_a_cut_at_it_is_an_error(protocol):
    assert ask(thinker(protocol, 25_000), protocol, max_cost=5, price=CHEAP).stop == "end"
    with pytest.raises(Rejected, match="limit of 32,000 that evalmatrix added; set max") as caught:
        ask(thinker(protocol, 99_000), protocol, max_cost=5, price=CHEAP)
    assert caught.value.cost == 0.32


@pytest.mark.parametrize(
    ("params", "controls", "sent"),
    [
        ({"max_tokens": 50}, Controls(), 50),
        ({}, Controls(output_limit=20), 20),
        ({"max_tokens": 50}, Controls(output_limit=70), 50),
    ],
)
def test_a_cut_at_the_users_or_the_agents_limit_is_judged(params, controls, sent):
    server = thinker(CHAT, 100)
    got = ask(server, CHAT, replace(HELLO, controls=controls), max_cost=5, price=CHEAP, params=params)
    assert (got.stop, limit_of(server.seen[0])) == ("truncated", sent)


def test_the_cap_holds_against_an_agents_large_limit():
    server = thinker(CHAT, 10**6)
    with pytest.raises(CapReached):
        ask(server, CHAT, replace(HELLO, controls=Controls(output_limit=100_000)), max_cost=0.500005, price=CHEAP)
    assert limit_of(server.seen[0]) == 50_000


def test_a_small_cap_is_not_serial_once_replies_prove_short():
    server = thinker(CHAT, 50)
    options = {"max_cost": 0.4, "price": CHEAP, "provider_limits": Limits(16)}
    assert all(each.stop == "end" for each in play(server, CHAT, lambda client, _: many(client, 60), **options))
    assert limit_of(server.seen[0]) == 32_000 and limit_of(server.seen[-1]) < 5000


def test_a_reply_that_a_modest_limit_cuts_is_asked_for_again_in_full():
    async def scenario(client, _):
        return [await client.ask(HELLO) for _ in range(3)]

    server = thinker(CHAT, lambda _: 50 if len(server.seen) == 1 else 9000)
    _, long, later = play(server, CHAT, scenario, max_cost=1, price=CHEAP)
    assert (long.stop, long.retries, later.retries) == ("end", 1, 0)
    assert long.cost == pytest.approx((limit_of(server.seen[1]) + 9000) * 1e-5)


def test_a_botched_call_gets_no_second_chance_under_a_modest_limit():
    async def scenario(client, _):
        return [await client.ask(HELLO) for _ in range(2)]

    server = Server(reply(CHAT), error(500, "error parsing tool call"), reply(CHAT))
    assert play(server, CHAT, scenario, max_cost=1, price=CHEAP)[1].stop == "malformed"


def test_our_limit_comes_down_for_a_model_that_takes_less():
    server = Server(lambda seen: error(400, "max_tokens is too large") if limit_of(seen) > 8192 else reply("anthropic"))

    async def scenario(client, _):
        return await many(client, 30), await client.ask(HELLO)

    first, later = play(server, "anthropic", scenario)
    assert {each.stop for each in first} == {"end"} and (later.retries, limit_of(server.seen[-1])) == (0, 8000)


def test_media_count_by_the_page_and_not_by_the_byte():
    image = Attachment("image/png", "a", data=b"x" * 300_000)
    pdf = Attachment("application/pdf", "b", data=b"/Type /Pages /Type /Page /Type/Page ".ljust(300_000))
    request = replace(HELLO, messages=[User("Hi", attachments=(image, pdf))])
    assert input_tokens(request, 800_400) == (100 + 3 * 1500, 400 + 700 + 3 * 6000)
    options = {"max_cost": 0.05, "price": Rates(input=1, output=1), "model_limits": Limits(tokens_per_minute=600_000)}
    assert (
        ask(
            Server(reply(CHAT, "Seen")), CHAT, replace(request, messages=[User("Hi", attachments=(image,))]), **options
        ).text
        == "Seen"
    )


def test_pages_in_a_compressed_pdf_are_counted():
    packed = zlib.compress(b"<</Type/Page>>" * 100)
    pdf = Attachment("application/pdf", "a", data=b"<</Type/ObjStm/N 100>>\nstream\n" + packed + b"\nendstream")
    assert input_tokens(replace(HELLO, messages=[User("", attachments=(pdf,))]), 0).likely == 100 * 1500
