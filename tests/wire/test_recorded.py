"""Real traffic through each format, in both directions. The recordings are not part of this repository."""

import json

import pytest

from evalmatrix.errors import ProviderError
from evalmatrix.importing.requests import read_input
from evalmatrix.importing.responses import read_output
from evalmatrix.simulator.refusals import CHECKS
from evalmatrix.simulator.refusals.rules import Refused
from evalmatrix.transcript import Assistant, Request, User
from evalmatrix.wire import FORMATS, detect
from evalmatrix.wire.sse import write_events
from evalmatrix.wire.streams import StreamJoiner
from providers.loopback import Server, ask, error
from providers.loopback import reply as canned
from support import SHARED

PATHS = sorted(SHARED.glob("recordings*/*/*.json"))
RECORDINGS = {f"{path.parent.name}/{path.stem}": json.loads(path.read_bytes()) for path in PATHS}
HISTORY = {"openai-responses": "input", "openai-chat": "messages", "anthropic": "messages", "gemini": "contents"}

pytestmark = pytest.mark.skipif(not RECORDINGS, reason="needs ../shared/recordings")


def taken(name):
    return [exchange for exchange in RECORDINGS[name]["exchanges"] if exchange["status"] == 200]


def joined(protocol, content, size=61):
    joiner = StreamJoiner(protocol)
    for start in range(0, len(content), size):
        joiner.feed(content[start : start + size])
    return joiner


def body_of(protocol, exchange):
    response = exchange["response"]
    return joined(protocol, (response if isinstance(response, str) else json.dumps(response)).encode()).body()


def gist(reply):
    return reply.commentary + reply.text, [(call.name, call.arguments) for call in reply.calls]


def history_of(protocol, body):
    """As the importer reads a logged reply: as the next message of a history."""
    if protocol == "openai-responses":
        return body["output"]
    if protocol == "openai-chat":
        return [{**body["choices"][0]["message"], "role": "assistant"}]
    if protocol == "anthropic":
        return [{"role": "assistant", "content": body["content"]}]
    return [{**each.get("content", {}), "role": "model"} for each in body.get("candidates", [])]


def replies(name):
    protocol = RECORDINGS[name]["protocol"]
    for exchange in taken(name):
        body = body_of(protocol, exchange)
        if not body.get("error"):
            yield body, FORMATS[protocol].read_reply(body)


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_reply_reads_alike_alone_in_a_history_and_through_every_format(name):
    protocol = RECORDINGS[name]["protocol"]
    for body, reply in replies(name):
        assert detect.reply_protocol_of(body) == protocol
        logged = FORMATS[protocol].read_request({HISTORY[protocol]: history_of(protocol, body)}).request.messages
        assert gist(logged[0] if logged else Assistant()) == gist(reply)
        events = FORMATS[protocol].split_stream(FORMATS[protocol].write_reply(reply, "m", "r"), {})
        again = FORMATS[protocol].read_reply(joined(protocol, write_events(events, named=False)).body())
        assert (gist(again), again.stop) == (gist(reply), reply.stop)
        for other in FORMATS.values():
            assert other.read_reply(other.write_reply(reply, "m", "r")).stop == reply.stop


def strict_vendor(protocol):
    def answer(seen):
        try:
            assert CHECKS[protocol](seen.body) == []
        except Refused as refusal:
            return error(400, str(refusal))
        return canned(protocol, "Taken")

    return Server(answer)


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_request_keeps_its_fields_and_crosses_to_every_protocol(name):
    protocol = RECORDINGS[name]["protocol"]
    for exchange in taken(name):
        sent = {key: value for key, value in exchange["request"].items() if value not in (None, [], False)}
        request, lost, _ = FORMATS[protocol].read_request(sent)
        detected = FORMATS[detect.protocol_of(sent)].read_request(sent).request
        assert [type(each) for each in detected.messages] == [type(each) for each in request.messages]
        assert not lost
        written = FORMATS[protocol].write_request(request, sent.get("model"), {})
        for key in sent.keys() - {HISTORY[protocol], "generationConfig"}:
            assert written[key] == sent[key]
        for other in FORMATS.keys() - {protocol}:
            assert ask(strict_vendor(other), other, request).text == "Taken"


def said(messages):
    return [gist(message) for message in messages if isinstance(message, Assistant) and any(gist(message))]


@pytest.mark.parametrize("name", RECORDINGS)
def test_the_importer_reads_what_the_adapter_does(name):
    for exchange in taken(name):
        request = FORMATS[RECORDINGS[name]["protocol"]].read_request(exchange["request"]).request
        log = read_input(exchange["request"])
        assert (log.system, list(log.tools)) == (request.system, [tool.name for tool in request.tools])
        assert said(log.messages) == said(request.messages)
    for body, reply in replies(name):
        assert said(read_output(body).messages) == said([reply])


def objects(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from objects(item)


def events_in(exchange):
    """Read by shape alone, so as to share nothing with the formats."""
    if not isinstance(exchange["response"], str):
        return exchange["response"]
    lines = [line for line in exchange["response"].splitlines() if line.startswith("data: {")]
    return [json.loads(line.removeprefix("data: ")) for line in lines]


def streamed_text(events):
    pieces = []
    for each in objects(events):
        if each.get("type") in ("response.output_text.delta", "response.refusal.delta"):
            pieces.append(each["delta"])
        elif each.get("type") == "text_delta":
            pieces.append(each["text"])
        elif "finish_reason" in each or ("delta" in each and "type" not in each):
            pieces.append(each["delta"].get("content") or each["delta"].get("refusal") or "")
        elif "parts" in each:
            pieces += [part.get("text", "") for part in each["parts"] if not part.get("thought")]
    return "".join(pieces)


@pytest.mark.parametrize("name", [name for name, recording in RECORDINGS.items() if recording["stream"]])
def test_a_stream_is_read_right(name):
    protocol, tags, exchanges = RECORDINGS[name]["protocol"], RECORDINGS[name]["tags"], taken(name)
    for exchange, following in zip(exchanges, [*exchanges[1:], None], strict=True):
        events, body = events_in(exchange), body_of(protocol, exchange)
        if any(event.get("error") for event in events):
            with pytest.raises(ProviderError):
                FORMATS[protocol].read_reply(body)
            continue
        content = exchange["response"] if isinstance(exchange["response"], str) else json.dumps(exchange["response"])
        reply = ask(Server(content.encode()), protocol, Request("", (), [User("Hello")], stream=True))
        assert reply.stop == ("refused" if "refusal" in tags else "truncated" if "truncated" in tags else "end")
        assert reply.commentary + reply.text == streamed_text(events)
        counted = [each for each in objects(events) if each.keys() & {"total_tokens", "totalTokenCount"}]
        if counted:
            assert reply.usage.total == counted[-1].get("total_tokens", counted[-1].get("totalTokenCount"))
        elif protocol == "anthropic":
            assert reply.usage.all_output == events[-2]["usage"]["output_tokens"]
        if following:  # the recorded client joined the same stream, and sent its reading back
            messages = FORMATS[protocol].read_request(following["request"]).request.messages
            theirs = [message for message in messages if isinstance(message, Assistant)]
            assert gist(reply)[1] == gist(theirs[-1])[1]
            assert signatures(theirs[-1].native) <= signatures(reply.native)


def signatures(native):
    keys = ("signature", "thoughtSignature", "data")
    return {each[key].replace("-", "+").replace("_", "/") for each in objects(native) for key in keys if each.get(key)}


def fields_in(value):
    return {key for each in objects(value) for key, item in each.items() if item is not None}


@pytest.mark.parametrize("name", RECORDINGS)
def test_schemas_and_attachments_are_sent_in_the_fields_that_other_clients_use(name):
    protocol = RECORDINGS[name]["protocol"]
    for exchange in taken(name):
        sent = exchange["request"]
        read = FORMATS[protocol].read_request(sent).request
        shown = [User(each.text, attachments=each.attachments) for each in read.messages if isinstance(each, User)]
        ours = FORMATS[protocol].write_request(Request("", (), shown, output_schema=read.output_schema), "m", {})
        has_media = bool(
            fields_in(sent[HISTORY[protocol]]) & {"source", "image_url", "file_data", "inlineData", "inline_data"}
        )
        assert any(each.attachments for each in shown) == has_media
        for key in ("text", "response_format", "output_config", "generationConfig"):
            assert fields_in(ours.get(key)) - {"strict"} <= fields_in(sent.get(key))
        assert bool(read.output_schema) == bool(fields_in(sent) & {"schema", "responseJsonSchema"})
        if has_media and protocol != "gemini":  # whose clients also write snake case
            assert fields_in(ours[HISTORY[protocol]]) - {"detail"} <= fields_in(sent[HISTORY[protocol]])
