"""Streamed replies, in events written by hand."""

import asyncio
import json

import pytest
from aiohttp import web
from msgspec.structs import replace

from evalmatrix.errors import Fatal, Transient
from evalmatrix.providers.config import resolve_targets
from evalmatrix.providers.rates import Rates
from evalmatrix.transcript import Usage
from providers.loopback import HELLO, PROTOCOLS, Server, ask, error, events, reply, sse

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
STREAMED = replace(HELLO, stream=True)


def slowly(*parts):
    """A number among the parts is a pause, and `None` breaks the connection."""

    async def answer(seen):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(seen.request)
        for part in parts:
            if part is None:
                seen.transport.abort()
            elif isinstance(part, bytes):
                await response.write(part)
            else:
                await asyncio.sleep(part)
        return response

    return answer


@every_protocol
@pytest.mark.parametrize("options", [{"stream": True}, {"request": STREAMED}])
def test_a_stream_gives_the_reply_and_the_time_to_its_first_token(protocol, options):
    opening, token, ending = events(protocol, "Hi")
    server = Server(slowly(sse(opening), 0.05, sse(token), 0.2, sse(ending)))
    got = ask(server, protocol, **options)
    assert (got.text, got.usage) == ("Hi", Usage(100, output=10))
    assert 0.045 <= got.first_token < got.seconds
    assert server.seen[0].body.get("stream") or server.seen[0].url.endswith(":streamGenerateContent?alt=sse")


@every_protocol
def test_a_plain_reply_to_a_streamed_request_is_read(protocol):
    got = ask(Server(reply(protocol, "Hi")), protocol, STREAMED)
    assert (got.text, got.first_token) == ("Hi", None)


@every_protocol
@pytest.mark.parametrize("end", [0, None])
def test_a_cut_stream_is_retried_and_billed(protocol, end):
    opening, token, _ = events(protocol, "H")
    server = Server(slowly(sse(opening + token), 0.01, end), reply(protocol, "Hi"))
    got = ask(server, protocol, STREAMED, price=Rates(input=0, output=10_000))
    assert (got.text, got.retries, got.cost) == ("Hi", 1, 0.2)


@every_protocol
def test_an_error_status_and_a_stalled_stream_are_failures_as_ever(protocol):
    with pytest.raises(Fatal, match="HTTP 401"):
        ask(Server(error(401)), protocol, STREAMED)
    with pytest.raises(Transient, match=r"timeouts\.model"):
        ask(Server(slowly(b": wait\n\n", 30)), protocol, replace(STREAMED, timeout=0.03))


def test_a_key_that_is_split_over_events_is_hidden(monkeypatch):
    monkeypatch.setenv("EVALMATRIX_KEY", key := "sk-Zq81LmXw04TbNe72")
    pieces = [{"choices": [{"index": 0, "delta": {"content": letter}}]} for letter in key]
    server = Server(sse(pieces + events("openai-chat", "")[2]))
    got = ask(server, "openai-chat", STREAMED, key_variables=("EVALMATRIX_KEY",))
    assert got.text == "[redacted]" and key not in json.dumps(got.native)


def test_a_models_setting_beats_its_providers(em):
    em.write("providers/openai.yaml", "stream: true\nmodels: {a: {stream: false}}")
    assert [each.stream for each in resolve_targets(["openai:a", "openai:b", "google:c"], em.root)] == [
        False,
        True,
        False,
    ]
