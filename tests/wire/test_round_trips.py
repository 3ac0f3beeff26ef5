"""What a format writes, it reads back; and what it writes, the simulator's hand-written rules take."""

import hashlib
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from evalmatrix.base.jsonvalue import plain
from evalmatrix.simulator.refusals import CHECKS
from evalmatrix.transcript import Assistant, Attachment, Call, Controls, Request, ToolResult, ToolSpec, Usage, User
from evalmatrix.wire import FORMATS
from evalmatrix.wire.sse import write_events
from evalmatrix.wire.streams import StreamCut, StreamJoiner

every_protocol = pytest.mark.parametrize("protocol", FORMATS)
seeded = settings(max_examples=40, derandomize=True, database=None, deadline=None)

SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}, "required": ["q"], "additionalProperties": False}
TEXT = st.text('aé😀 \n\r\u2028"\\{:', max_size=8).map("x{}".format)
NAME = st.sampled_from(["read", "write", "a-b_c"])
ARGUMENTS = st.dictionaries(st.sampled_from(["q", "snake_key", "type"]), TEXT | st.none() | st.lists(st.integers(0, 9)))
CALLS = st.lists(st.builds(Call, NAME, ARGUMENTS, st.sampled_from(["", "c1", "c2", "not safe!"])), max_size=3).map(
    tuple
)
COUNT = st.integers(0, 5000)
REPLIES = st.builds(
    Assistant,
    text=TEXT | st.just(""),
    calls=CALLS,
    stop=st.sampled_from(["end", "truncated", "refused"]),
    usage=st.none() | st.builds(Usage, st.integers(1, 9), COUNT, COUNT, COUNT, COUNT),
) | st.builds(Assistant, stop=st.just("malformed"), usage=st.just(Usage(5, 0, 0, 5)))


def attachment(media_type, data):
    return Attachment(media_type, hashlib.sha256(data).hexdigest(), data=data)


ATTACHMENT = st.builds(attachment, st.sampled_from(["image/png", "application/pdf"]), st.binary(min_size=1, max_size=9))
USERS = st.builds(User, TEXT, attachments=st.lists(ATTACHMENT, max_size=2).map(tuple))


@st.composite
def conversations(draw):
    messages = [draw(USERS)]
    for calls in draw(st.lists(CALLS, max_size=3)):
        messages.append(Assistant(draw(TEXT), calls))
        messages += [ToolResult(draw(TEXT)) for _ in calls] or [draw(USERS)]
    return messages


@st.composite
def requests(draw):
    strict = draw(st.booleans())
    tools = tuple(ToolSpec(name, draw(TEXT), SCHEMA, strict) for name in ("read", "write", "a-b_c"))
    choice, names = draw(st.sampled_from([("auto", ()), ("none", ()), ("required", ()), ("required", ("read",))]))
    controls = Controls(
        "auto" if strict else choice,
        () if strict else names,
        output_limit=draw(st.integers(16, 9000)),
        effort=draw(st.sampled_from(["", "low", "high"])),
    )
    system, schema = draw(TEXT | st.just("")), draw(st.sampled_from([None, SCHEMA]))
    return Request(system, tools, draw(conversations()), output_schema=schema, controls=controls)


def gist(message):
    """Without what a format makes up or keeps for itself."""
    if isinstance(message, Assistant):
        return message.text, [(call.name, call.arguments) for call in message.calls], message.stop
    if isinstance(message, User):
        return message.text, [replace(each, name="") for each in message.attachments]
    return message.content, message.outcome


def streamed(protocol, body):
    events = FORMATS[protocol].split_stream(body, {"stream_options": {"include_usage": True}})
    return write_events(events, named=FORMATS[protocol].QUIRKS.names_events)


def joined(protocol, *chunks):
    joiner = StreamJoiner(protocol)
    for chunk in chunks:
        joiner.feed(chunk)
    return joiner.body()


@every_protocol
@seeded
@given(requests())
def test_a_request_is_read_as_it_was_written(protocol, request_):
    body = plain(FORMATS[protocol].write_request(request_, "m", {}))
    read, lost, _ = FORMATS[protocol].read_request(body)
    assert not lost and not read.original.tuning
    assert (read.system, read.tools, read.output_schema) == (request_.system, request_.tools, request_.output_schema)
    assert replace(read.controls, schema_name="") == request_.controls
    assert list(map(gist, read.messages)) == list(map(gist, request_.messages))
    assert FORMATS[protocol].write_request(read, "m", {}) == body
    if protocol == "openai-chat":
        body.pop("reasoning_effort", None)  # OpenAI refuses it beside tools
    assert CHECKS[protocol](body) == []


@every_protocol
@seeded
@given(REPLIES)
def test_a_reply_is_read_as_it_was_written(protocol, reply):
    body = plain(FORMATS[protocol].write_reply(reply, "m", "r1"))
    read = FORMATS[protocol].read_reply(body)
    usage = reply.usage
    if usage and protocol == "gemini":  # it has no count of cache writes
        usage = replace(usage, input=usage.input + usage.cache_write, cache_write=0)
    assert (gist(read), read.usage, read.model) == (gist(reply), usage, "m")
    assert len({call.id for call in read.calls} - {""}) == len(reply.calls)
    assert gist(FORMATS[protocol].read_reply(FORMATS[protocol].write_reply(read, "m", "r2"))) == gist(reply)


@every_protocol
@seeded
@given(REPLIES, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 90))
def test_a_stream_in_chunks_of_any_size_is_read_as_the_plain_reply(protocol, reply, line_end, size):
    body = plain(FORMATS[protocol].write_reply(reply, "m", "r1"))
    content = streamed(protocol, body).replace(b"\n", line_end)
    chunks = [content[start : start + size] for start in range(0, len(content), size)]
    read, expected = FORMATS[protocol].read_reply(joined(protocol, *chunks)), FORMATS[protocol].read_reply(body)
    assert replace(read, native=None, protocol=None) == replace(expected, native=None, protocol=None)


@every_protocol
def test_a_stream_that_is_cut_anywhere_gives_no_reply(protocol):
    reply = Assistant("So", (Call("read", {"q": "x"}),), usage=Usage(9, 0, 0, 9))
    content = streamed(protocol, FORMATS[protocol].write_reply(reply, "m", "r1"))
    whole = content.rstrip().removesuffix(b"data: [DONE]").rstrip()
    for length in [0, *range(6, len(whole), 7), len(whole) - 1]:
        with pytest.raises(StreamCut):
            joined(protocol, whole[:length])
    assert FORMATS[protocol].read_reply(joined(protocol, whole)).usage == reply.usage


@pytest.mark.parametrize(("author", "reader"), list(pairwise([*FORMATS, "openai-responses"])))
def test_reasoning_state_goes_to_no_other_protocol(author, reader):
    native = {"content": "SECRET"} if reader == "openai-chat" else [{"type": "text", "text": "SECRET"}]
    reply = Assistant("Said", protocol=author, native=native)
    request = Request("", (), [User("Hi"), reply, User("And?")])
    for body in (FORMATS[reader].write_request(request, "m", {}), FORMATS[reader].write_reply(reply, "m", "r")):
        assert "Said" in str(body) and "SECRET" not in str(body)
    assert "SECRET" in str(FORMATS[reader].write_reply(replace(reply, protocol=reader), "m", "r"))
