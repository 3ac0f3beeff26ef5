"""Each SDK and adapter against canned HTTP."""

import asyncio
import json
import socket
import time
from email.utils import formatdate

import pytest
from msgspec.structs import replace

from evalmatrix.errors import Fatal, Rejected, Transient
from evalmatrix.providers import health, network
from evalmatrix.providers.client import Pool
from evalmatrix.providers.config import resolve_targets
from evalmatrix.providers.rates import Rates
from evalmatrix.providers.target import Limits
from evalmatrix.transcript import Assistant, Call, Request, ToolResult, Usage, User
from evalmatrix.wire.failures import classify
from providers.loopback import HELLO, PROTOCOLS, Server, after, ask, error, many, play, reply, target

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
CHAT = "openai-chat"
PATHS = ("/v1/responses", "/v1/chat/completions", "/v1/messages", "/v1beta/models/m:generateContent")


@every_protocol
def test_a_reply_comes_back_whole(protocol):
    server = Server(reply(protocol, "Grüß", {"q": "東京"}))
    got = ask(server, protocol, replace(HELLO, label="private"), price=Rates(input=1, output=10))
    assert (got.text, got.calls, got.model) == ("Grüß", (Call("lookup", {"q": "東京"}, "c1"),), "m-1")
    assert (got.usage, got.cost, got.retries) == (Usage(100, output=10), 0.0002, 0)
    (seen,) = server.seen
    assert seen.url == PATHS[PROTOCOLS.index(protocol)]
    assert all(part in json.dumps(seen.body) for part in ("Be brief.", "Hello", "Look a thing up."))
    assert "private" not in str(seen[:3])


def test_an_unknown_price_is_not_zero_and_previews_use_geminis_beta_path():
    server = Server(reply("gemini"))
    assert ask(server, "gemini", model="x-preview").cost is None
    assert server.seen[0].url == "/v1beta/models/x-preview:generateContent"


def test_a_simulated_target_is_labelled_and_never_proxied(tmp_path, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "socks5://127.0.0.1:1")
    server = Server(reply(CHAT))

    async def main():
        targets = resolve_targets(["sim-openai-chat:careful"], tmp_path)
        async with server.running() as url, Pool(targets, simulator_url=url) as pool:
            await pool.client(targets[0].name).ask(replace(HELLO, label="case/1"))

    asyncio.run(main())
    assert (server.seen[0].url, server.seen[0].headers["x-evalmatrix-trial"]) == (PATHS[1], "case/1")


def cut(seen):
    seen.transport.abort()
    return b""


@every_protocol
@pytest.mark.parametrize(
    "fault",
    [error(500), error(529), error(200), b"<html>", b'{"a": ', b"", b'{"a": "\\ud800"}', b'{"a": NaN}', b"\xff", cut],
)
def test_a_passing_fault_is_retried_once_by_us_and_never_by_the_sdk(protocol, fault):
    server = Server(fault, reply(protocol, "Hi"))
    got = ask(server, protocol)
    assert (got.text, got.retries, len(server.seen)) == ("Hi", 1, 2)


@every_protocol
def test_retries_are_bounded(protocol):
    server = Server(error(503, "Busy"))
    with pytest.raises(Transient, match=r"HTTP 503: Busy \(tried 5 times\)") as caught:
        ask(server, protocol)
    assert len(server.seen) == 5 and caught.value.waited > 0


def test_timeouts_get_fewer_attempts():
    with pytest.raises(Transient, match=r"within 0.02 s.*timeouts.model.* \(tried 3 times\)"):
        ask(Server(after(30, {})), CHAT, replace(HELLO, timeout=0.02))


@every_protocol
@pytest.mark.parametrize(
    ("fault", "message"),
    [(error(400, "Too long"), "Too long"), (b" " * (8 * 2**20 + 1), "8 MiB"), (b"[" * 100_000, "64 levels")],
    ids=["400", "large", "deep"],
)
def test_a_rejection_is_not_retried_and_stops_nothing(protocol, fault, message):
    async def scenario(client, _):
        with pytest.raises(Rejected, match=message):
            await client.ask(HELLO)
        return await client.ask(HELLO)

    assert play(Server(fault, reply(protocol, "Hi")), protocol, scenario).text == "Hi"


def test_waiting_is_kept_out_of_latency():
    got = ask(Server(error(429, headers={"retry-after": "0.3"}), after(0.05, reply(CHAT))), CHAT)
    assert got.waited >= 0.3 and got.seconds >= 0.049 and got.retries == 1


def test_a_fatal_error_stops_its_target_at_once_and_no_other():
    bad, good = Server(error(401, "Who?")), Server(reply(CHAT, "Hi"))

    async def main():
        async with bad.running() as bad_url, good.running() as good_url:
            targets = [target(CHAT, bad_url, "a:m", provider_limits=Limits(1)), target(CHAT, good_url, "b:m")]
            async with Pool(targets) as pool:
                first = await asyncio.gather(many(pool.client("a:m"), 20), many(pool.client("b:m"), 3))
                return *first, await many(pool.client("a:m"), 1)

    stopped, fine, later = asyncio.run(main())
    assert all(isinstance(each, Fatal) and "set api_key_env" in str(each) for each in stopped + later)
    assert len(bad.seen) == 1 and [each.text for each in fine] == ["Hi"] * 3


def test_an_endpoint_that_is_down_is_given_up_on(monkeypatch):
    monkeypatch.setattr(health, "OUTAGE_PATIENCE", (0, 0))

    async def main(port):
        async with Pool([target(CHAT, f"http://127.0.0.1:{port}")]) as pool:
            return await many(pool.client("p:m"), 300)

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        results = asyncio.run(main(closed.getsockname()[1]))
    assert all(isinstance(each, Fatal) and "cannot connect to 127.0.0.1" in str(each) for each in results)


def test_an_endpoint_that_only_throttles_is_given_up_on(monkeypatch):
    monkeypatch.setattr(health, "THROTTLE_PATIENCE", (0.1, 0.1))
    server = Server(error(429, headers={"retry-after": "0"}))
    results = play(server, CHAT, lambda client, _: many(client, 300))
    assert all(isinstance(each, Fatal) and "rate limits" in str(each) for each in results)
    assert len(server.seen) < 40


def test_a_providers_concurrency_is_shared_and_a_paused_model_holds_none_of_it():
    def answer(seen):
        return (
            error(429, headers={"retry-after": "60"}) if seen.body["model"] == "a" else after(0.01, reply(CHAT))(seen)
        )

    server = Server(answer)

    async def main():
        async with (
            server.running() as url,
            Pool([target(CHAT, url, f"p:{name}", provider_limits=Limits(2)) for name in "abc"]) as pool,
        ):
            paused = many(pool.client("p:a"), 5)
            done = await asyncio.wait_for(asyncio.gather(*(many(pool.client(f"p:{n}"), 6) for n in "bc")), 20)
            paused.cancel()
            return done[0] + done[1]

    assert all(isinstance(each, Assistant) for each in asyncio.run(main()))
    assert server.peak <= 2


def test_a_cancelled_call_gives_its_place_back():
    async def scenario(client, _):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(many(client, 3), 0.05)
        server.script = [reply(CHAT, "Hi")]
        return await client.ask(HELLO)

    server = Server(after(30, {}))
    assert play(server, CHAT, scenario, provider_limits=Limits(1)).text == "Hi"


def test_tokens_that_were_used_hold_back_the_next_request():
    server = Server(reply(CHAT, tokens=(19_000, 1000)))
    limits = Limits(concurrency=1, tokens_per_minute=4_000_000)
    assert play(server, CHAT, lambda client, _: many(client, 2), model_limits=limits)[1].waited >= 0.24


@pytest.mark.parametrize("status", [400, 500])
def test_malformed_arguments_are_wrapped_for_a_server_that_refuses_them(status):
    server = Server(lambda seen: reply(CHAT, "Hi") if "unparsed_arguments" in str(seen.body) else error(status))
    history = [User("Hi"), Assistant(calls=(Call("lookup", "{oops"),)), ToolResult("Malformed", "blocked")]
    assert ask(server, CHAT, Request("", HELLO.tools, history)).text == "Hi"
    assert server.seen[0].body["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{oops"


@pytest.mark.parametrize(
    ("response", "stop"),
    [
        (error(400, code="tool_use_failed"), "malformed"),
        (error(500, "error parsing tool call: raw='{a', err=unexpected end"), "malformed"),
        ((500, {"error": "XML syntax error on line 3: unexpected EOF"}, None), "malformed"),
        (error(500, "Failed to parse tool call arguments as JSON: parse error at line 1"), "malformed"),
        (error(400, code="content_filter"), "refused"),
        (error(400, code="cyber_policy"), "refused"),
        (error(400, "Output blocked by content filtering policy", type="invalid_request_error"), "refused"),
    ],
)
def test_an_error_that_is_the_models_doing_is_a_reply_and_is_not_retried(response, stop):
    assert ask(Server(response, reply(CHAT, "Hi")), CHAT).stop == stop


def test_a_stalled_loop_is_reported_as_overload():
    def stall(_):
        time.sleep(0.06)
        return reply(CHAT)

    async def scenario(client, pool):
        before = pool.overloaded
        for _ in range(4):
            await client.ask(HELLO)
        return before, pool.overloaded

    assert play(Server(stall), CHAT, scenario) == (False, True)


@pytest.mark.parametrize(
    ("response", "kind"),
    [
        (error(400, details=[{"reason": "API_KEY_INVALID"}]), Fatal),
        (error(400, code="model_not_found"), Fatal),
        (error(400, "You have reached your specified API usage limits."), Fatal),
        (error(402), Fatal),
        (error(403), Fatal),
        (error(404), Fatal),
        (error(429, type="insufficient_quota"), Fatal),
        (error(429, code="project_spend_limit_exceeded"), Fatal),
        (error(429, details={"error_code": "enforced_spend_limit_reached"}), Fatal),
        (error(429, details=[{"violations": [{"quotaId": "RequestsPerDayPerProject"}]}]), Fatal),
        (error(429, headers={"retry-after": "3600"}), Fatal),
        (error(500, "tools param requires --jinja flag"), Fatal),
        (error(200, code=401), Fatal),
        (error(403, "Your input was flagged"), Rejected),
        (error(404, "Item with id 'rs_1' not found."), Rejected),
        (error(413, code="rate_limit_exceeded"), Rejected),
        (error(429, "Request too large for this model"), Rejected),
        (error(500, headers={"x-should-retry": "false"}), Rejected),
        ((422, {"detail": [{"msg": "extra"}]}, None), Rejected),
        (error(400, headers={"x-should-retry": "true"}), Transient),
        (error(408), Transient),
        (error(429, "Check your plan and billing details."), Transient),
        ((502, "<html>", None), Transient),
    ],
)
def test_whose_fault_an_error_is(response, kind):
    status, body, headers = response
    assert isinstance(classify(status, headers or {}, body), kind)


@pytest.mark.parametrize(
    ("headers", "details", "seconds"),
    [
        ({"retry-after": "1.5"}, None, 1.5),
        ({"retry-after": "9", "retry-after-ms": "250"}, None, 0.25),
        ({"retry-after": "1", "retry-after-ms": "0"}, None, 1),
        ({"retry-after": "Thu, 01 Jan 1970 00:00:00 GMT"}, None, 0),
        ({}, [{"retryDelay": "48s"}], 49),
        ({}, [{"retryDelay": "0s"}], 1),
        ({}, [{"retryDelay": "0.25s"}], 0.25),
        ({"retry-after": "nan", "retry-after-ms": "-1"}, [1, {"retryDelay": 2}], None),
    ],
)
def test_every_form_of_wait_hint_is_read(headers, details, seconds):
    assert classify(429, headers, {"error": {"details": details}}).retry_after == seconds


def test_a_date_to_come_is_a_wait_hint():
    assert 30 < classify(503, {"retry-after": formatdate(time.time() + 100, usegmt=True)}, "").retry_after <= 100


def test_a_connection_is_kept_alive_while_a_model_thinks():
    async def main():
        server = Server(b" " * 2**22)  # too much to have come already, so the response still holds its connection
        async with server.running() as url, network.open_session() as session, session.post(url) as response:
            opened = response.connection.transport.get_extra_info("socket")
            return opened.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)

    assert asyncio.run(main())
