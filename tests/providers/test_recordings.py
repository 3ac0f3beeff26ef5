"""Real vendors' replies, replayed through each SDK and adapter. The recordings are not part of this repository."""

import base64
import json
from pathlib import Path

import genai_prices
import pytest

from evalmatrix.errors import Fatal, Rejected, Transient
from evalmatrix.providers import retries
from evalmatrix.transcript import Assistant, Request, ToolResult, User
from providers.loopback import TOOL, Server, many, play, reply

FOLDER = Path(__file__).parents[3] / "shared" / "recordings"
RECORDINGS = {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in sorted(FOLDER.glob("*/*.json"))}
STATE = {"signature", "data", "thinking", "thoughtSignature", "thought_signature", "encrypted_content", "phase"}
STATE |= {"reasoning_content"}
FLAVOURS = {
    "openai-responses": ("openai", "responses", "gpt-4.1"),
    "openai-chat": ("openai", "chat", "gpt-4.1"),
    "anthropic": ("anthropic", "default", "claude-sonnet-4-6"),
    "gemini": ("google", "default", "gemini-3.8-flash"),
}

pytestmark = pytest.mark.skipif(not RECORDINGS, reason="needs ../shared/recordings")


def objects(value):
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects(item)


def generated(response):
    return next((response[key] for key in ("output", "choices", "content", "candidates") if key in response), [])


def state(value):
    """Opaque vendor state, in order. Some clients re-encode Gemini's signatures."""
    found = []
    for each in objects(value):
        for key in sorted(STATE & each.keys()):
            if isinstance(text := each[key], str) and text:
                found.append(base64.urlsafe_b64decode(text + "==") if key.startswith("thought") else text)
    return found


def calls_in(response):
    """Found by shape alone, so as to share nothing with the adapters."""
    for each in objects(generated(response)):
        for key in {"arguments", "input", "args"} & each.keys() if "name" in each else ():
            try:
                yield each["name"], json.loads(each[key]) if isinstance(each[key], str) else each[key]
            except ValueError:
                yield each["name"], each[key]


def text_in(response):
    hidden = [
        inner
        for each in objects(generated(response))
        if each.get("thought") or each.get("phase") == "commentary" or each.get("type", "").startswith("reasoning")
        for inner in objects(each)
    ]
    shown = (each for each in objects(generated(response)) if each not in hidden)
    return "".join(each[key] for each in shown for key in ("text", "content", "refusal") if type(each.get(key)) is str)


def check_reply(got, response, protocol, tags):
    assert got.stop == ("refused" if "refusal" in tags else "truncated" if "truncated" in tags else "end")
    assert [(call.name, call.arguments) for call in got.calls] == list(calls_in(response))
    assert got.text == text_in(response)
    vendor, flavour, model = FLAVOURS[protocol]
    priced = {**response, "model": model, "modelVersion": model}
    theirs = genai_prices.extract_usage(priced, provider_id=vendor, api_flavor=flavour).usage
    names = "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"
    expected = [getattr(theirs, name) or 0 for name in names]
    usage = got.usage
    assert (
        [usage.all_input, usage.cache_read, usage.cache_write, usage.all_output] == expected
        if any(expected)
        else not usage
    )


def expected_failure(exchange, tags):
    said = json.dumps(exchange["response"])
    if "malformed-call" in tags:
        return Assistant
    if exchange["status"] in (401, 404) or any(
        word in said for word in ("API_KEY_INVALID", "model_not_found", "jinja")
    ):
        return Fatal
    return Transient if exchange["status"] == 429 else Rejected


@pytest.mark.parametrize("name", [name for name, recording in RECORDINGS.items() if not recording["stream"]])
def test_recording(name, monkeypatch):
    monkeypatch.setattr(retries, "REFUSALS", 1)
    protocol, tags, exchanges = (RECORDINGS[name][key] for key in ("protocol", "tags", "exchanges"))
    messages = [User("Hello")]
    for exchange, following in zip(exchanges, [*exchanges[1:], None], strict=True):
        headers = {key: value for key, value in exchange["headers"].items() if "retry" in key or key == "content-type"}
        response = exchange["response"]
        server = Server((exchange["status"], response, headers), reply(protocol))

        async def scenario(client, _):
            (got,) = await many(client, 1, Request("", (TOOL,), messages))
            if isinstance(got, Assistant):
                messages.extend([got, *([ToolResult("ok")] * len(got.calls) or [User("Go on")])])
                await client.ask(Request("", (TOOL,), messages))
            return got

        got = play(server, protocol, scenario)
        if exchange["status"] != 200:
            assert isinstance(got, expected_failure(exchange, tags))
            continue
        check_reply(got, response, protocol, tags)
        received, ours = state(generated(response)), state(server.seen[1].body)
        if got.text or got.calls:
            assert ours[len(ours) - len(received) :] == received
        if following and following["status"] == 200:
            assert [each for each in state(following["request"]) if each not in ours] == []
