"""When a call, and a whole target, is given up on."""

import asyncio
import socket

import pytest
from msgspec.structs import replace

from evalmatrix.errors import Fatal, Rejected, Transient
from evalmatrix.providers.client import Pool
from evalmatrix.providers.health import Health
from evalmatrix.providers.target import Limits
from evalmatrix.transcript import Assistant, User
from providers.loopback import HELLO, Server, after, ask, error, play, reply, target

CHAT = "openai-chat"


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr("evalmatrix.providers.health.OUTAGE", 75.0)


@pytest.mark.parametrize(("throttled", "answered", "seconds"), [(0, 0, 20), (0, 1, 105), (1, 0, 25), (1, 1, 180)])
def test_how_long_a_silent_target_is_given(throttled, answered, seconds):
    health, failure = Health(), Transient("No", throttled=bool(throttled))
    if answered:
        health.answered(0)
    assert next(now for now in range(999) if health.failed(failure, now, now)) == seconds


def test_a_reply_restarts_the_patience():
    health = Health()
    for now in range(200):
        assert not health.failed(Transient("No"), now, now)
        if now % 15 == 0:
            health.answered(now)


def test_a_wait_that_the_server_asked_for_is_no_reason_to_give_up(patient):
    health, failure = Health(), Transient("No", throttled=True, retry_after=49)
    assert [bool(health.failed(failure, now, now)) for now in (0, 49, 98, 147, 196)] == [False] * 4 + [True]


@pytest.mark.parametrize("status", [500, 503, 529])
def test_a_server_errors_retry_after_is_kept_to(status):
    got = ask(Server(error(status, headers={"retry-after": "0.3"}), reply(CHAT)), CHAT)
    assert got.waited >= 0.29


def cut(seen):
    seen.transport.abort()
    return b""


@pytest.mark.parametrize("down", [error(500), error(503), cut])
def test_a_call_waits_out_an_outage(patient, down):
    async def scenario(client, _):
        await client.ask(HELLO)
        return await client.ask(HELLO)

    assert play(Server(reply(CHAT), *[down] * 12, reply(CHAT, "Back")), CHAT, scenario).retries == 12


def test_an_outage_at_the_start_is_waited_out_if_the_server_says_that_it_is_one(patient):
    assert ask(Server(*[error(503)] * 12, reply(CHAT)), CHAT).retries == 12
    with pytest.raises(Transient, match="tried 5 times"):
        ask(Server(error(500)), CHAT)


def test_a_wrong_address_is_not_waited_for(patient):
    async def main(port):
        async with Pool([target(CHAT, f"http://127.0.0.1:{port}")]) as pool:
            await pool.client("p:m").ask(HELLO)

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(Transient, match=r"cannot connect.*tried 5 times"):
            asyncio.run(main(closed.getsockname()[1]))


def test_one_request_that_breaks_a_working_server_is_no_outage(patient):
    async def scenario(client, _):
        poisoned = asyncio.ensure_future(client.ask(replace(HELLO, messages=[User("Poison")])))
        while not poisoned.done():
            await client.ask(HELLO)
        return poisoned.exception()

    server = Server(lambda seen: error(500) if "Poison" in str(seen.body) else reply(CHAT))
    assert "HTTP 500" in str(play(server, CHAT, scenario))


def conversations(server, count=60, at_once=1):
    def scenario(client, _):
        asked = [client.ask(replace(HELLO, messages=[User(f"Case {number}")])) for number in range(count)]
        return asyncio.gather(*asked, return_exceptions=True)

    return play(server, CHAT, scenario, provider_limits=Limits(at_once), params={"seed": 1})


def test_a_target_that_refuses_every_request_alike_is_stopped():
    server = Server(lambda _: error(422, f"No thanks (request r{len(server.seen)})"))
    last = conversations(server)[-1]
    assert isinstance(last, Fatal) and "no request was accepted" in str(last) and len(server.seen) < 10


@pytest.mark.parametrize("script", [[error(400, "The prompt is too long")] * 30, [reply(CHAT), *[error(400)] * 30]])
def test_rejections_stop_no_target_that_can_work(script):
    results = conversations(Server(*script, reply(CHAT)))
    assert {type(each) for each in results} == {Assistant, Rejected}


def test_a_target_is_not_stopped_while_a_model_works_on_an_earlier_request():
    server = Server(lambda seen: after(0.5, reply(CHAT))(seen) if len(server.seen) == 1 else error(400))
    results = conversations(server, count=12, at_once=2)
    assert {type(each) for each in results} == {Assistant, Rejected}


def test_a_refused_param_is_named_with_its_remedy():
    last = conversations(Server(error(400, "Unknown field: seed")))[-1]
    assert isinstance(last, Fatal) and "remove seed under params, at providers/p.yaml" in str(last)
