"""Bodies and streams that no code of ours wrote, so that a mistake made in both directions cannot cancel out."""

import copy
import json

import pytest

from evalmatrix.errors import ProviderError, Rejected, Transient
from evalmatrix.transcript import Assistant, Attachment, Call, Controls, Request, ToolResult, ToolSpec, Usage, User
from evalmatrix.wire import FORMATS, detect, streams
from evalmatrix.wire.common import Unreadable
from evalmatrix.wire.streams import StreamCut, StreamJoiner

RESPONSES, CHAT, ANTHROPIC, GEMINI = FORMATS
every_protocol = pytest.mark.parametrize("protocol", FORMATS)

SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"], "additionalProperties": False}
PNG, PDF = Attachment("image/png", "", data=b"png"), Attachment("application/pdf", "", "bill.pdf", b"pdf")
PNG_URL, PDF_URL = "data:image/png;base64,cG5n", "data:application/pdf;base64,cGRm"
REQUEST = Request(
    "Be brief.",
    (ToolSpec("read", "Read.", SCHEMA, strict=True),),
    [User("Total?", attachments=(PNG, PDF)), Assistant("So.", (Call("read", {"id": "A"}, "c1"),)), ToolResult("7")],
    output_schema=SCHEMA,
    controls=Controls("required", ("read",), output_limit=99, effort="low"),
)
DECLARED = {"name": "read", "description": "Read."}
BODIES = {
    RESPONSES: {
        "model": "m",
        "input": [
            {"role": "system", "content": "Be brief."},
            {
                "role": "user",
                "content": [
                    {"type": "input_text", "text": "Total?"},
                    {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
                    {"type": "input_file", "filename": "bill.pdf", "file_data": PDF_URL},
                ],
            },
            {"type": "message", "role": "assistant", "content": "So."},
            {"type": "function_call", "call_id": "c1", "name": "read", "arguments": '{"id":"A"}'},
            {"type": "function_call_output", "call_id": "c1", "output": "7"},
        ],
        "tools": [{"type": "function", **DECLARED, "parameters": SCHEMA, "strict": True}],
        "tool_choice": {"type": "function", "name": "read"},
        "max_output_tokens": 99,
        "reasoning": {"effort": "low"},
        "text": {"format": {"type": "json_schema", "name": "answer", "schema": SCHEMA, "strict": True}},
    },
    CHAT: {
        "model": "m",
        "messages": [
            {"role": "system", "content": "Be brief."},
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Total?"},
                    {"type": "image_url", "image_url": {"url": PNG_URL}},
                    {"type": "file", "file": {"filename": "bill.pdf", "file_data": PDF_URL}},
                ],
            },
            {
                "role": "assistant",
                "content": "So.",
                "tool_calls": [
                    {"id": "c1", "type": "function", "function": {"name": "read", "arguments": '{"id":"A"}'}}
                ],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "7"},
        ],
        "tools": [{"type": "function", "function": {**DECLARED, "parameters": SCHEMA, "strict": True}}],
        "tool_choice": {"type": "function", "function": {"name": "read"}},
        "max_completion_tokens": 99,
        "reasoning_effort": "low",
        "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA, "strict": True}},
    },
    ANTHROPIC: {
        "model": "m",
        "system": "Be brief.",
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Total?"},
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"}},
                    {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "cGRm"}},
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "text", "text": "So."},
                    {"type": "tool_use", "id": "c1", "name": "read", "input": {"id": "A"}},
                ],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "7"}]},
        ],
        "tools": [{**DECLARED, "input_schema": SCHEMA, "strict": True}],
        "tool_choice": {"type": "tool", "name": "read"},
        "max_tokens": 99,
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
    },
    GEMINI: {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": [
            {
                "role": "user",
                "parts": [
                    {"text": "Total?"},
                    {"inlineData": {"mimeType": "image/png", "data": "cG5n"}},
                    {"inlineData": {"mimeType": "application/pdf", "data": "cGRm"}},
                ],
            },
            {
                "role": "model",
                "parts": [
                    {"text": "So."},
                    {
                        "functionCall": {"name": "read", "args": {"id": "A"}},
                        "thoughtSignature": "skip_thought_signature_validator",
                    },
                ],
            },
            {"role": "user", "parts": [{"functionResponse": {"name": "read", "response": {"output": "7"}}}]},
        ],
        "tools": [{"functionDeclarations": [{**DECLARED, "parametersJsonSchema": SCHEMA}]}],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["read"]}},
        "generationConfig": {
            "maxOutputTokens": 99,
            "thinkingConfig": {"thinkingLevel": "LOW"},
            "responseMimeType": "application/json",
            "responseJsonSchema": SCHEMA,
        },
    },
}


def read(protocol, **body):
    return FORMATS[protocol].read_request(body)


def contents(messages):
    return [message.content for message in messages if isinstance(message, ToolResult)]


@every_protocol
def test_a_request_with_every_feature_is_written_as_the_vendor_documents_it(protocol):
    assert FORMATS[protocol].write_request(REQUEST, "m", {}) == BODIES[protocol]
    assert detect.protocol_of(BODIES[protocol]) == protocol


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@every_protocol
@pytest.mark.parametrize("junk", [None, True, 7, "x", [], [1], [{}], [[]], {}, {"type": []}, {"text": {}}], ids=str)
def test_any_damage_to_a_request_is_unreadable_or_can_be_sent_anywhere(protocol, junk):
    body = copy.deepcopy(BODIES[protocol])
    for holder, key in list(places(body)):
        sound, holder[key] = holder[key], junk
        try:
            request = FORMATS[protocol].read_request(body).request
        except Unreadable as error:
            assert str(error)
        else:
            assert all(json.dumps(each.write_request(request, "m", {})) for each in FORMATS.values())
        holder[key] = sound


def chat_call(call_id, name="read", arguments="{}"):
    return {"id": call_id, "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(
    ("call_ids", "result_ids", "order", "unpaired"),
    [
        ("ab", "ba", [1, 0], []),
        ("aa", "aa", [0, 1], []),
        ([None, None], [None, None], [0, 1], []),
        ("ab", "xy", [0, 1], []),
        ("abc", "ac", [0], ["c"]),
        ("a", "ab", [0], ["b"]),
    ],
)
def test_results_pair_by_id_and_else_by_position(call_ids, result_ids, order, unpaired):
    results = [{"role": "tool", "tool_call_id": each, "content": str(at)} for at, each in enumerate(result_ids)]
    reading = read(CHAT, messages=[{"role": "assistant", "tool_calls": list(map(chat_call, call_ids))}, *results])
    assert contents(reading.request.messages) == list(map(str, order))
    assert [call_id for call_id, _ in reading.unpaired] == unpaired and bool(reading.lost) == bool(unpaired)


def test_a_legacy_function_call_is_a_call():
    called = {"role": "assistant", "content": None, "function_call": {"name": "read", "arguments": {"id": 1}}}
    messages = [called, {"role": "function", "name": "read", "content": {"ok": True}}]
    request = read(CHAT, messages=messages, functions=[DECLARED], function_call={"name": "read"}).request
    assert request.messages[0].calls == (Call("read", {"id": 1}),) and contents(request.messages) == [{"ok": True}]
    assert (request.tools[0].name, request.controls.tool_names) == ("read", ("read",))


def test_gemini_in_snake_case_with_its_own_schema_dialect_and_no_ids():
    schema = {"type": "OBJECT", "properties": {"a_b": {"type": "ARRAY", "nullable": True, "max_items": "2"}}}
    calls = [{"function_call": {"name": name, "args": {"a_b": []}}, "text": None} for name in "ab"]
    results = [{"function_response": {"name": name, "response": {"error": name}}} for name in "ba"]
    config = {"system_instruction": "Hi.", "tools": [{"function_declarations": [{"name": "a", "parameters": schema}]}]}
    request = read(
        GEMINI, contents=["Go", {"role": "model", "parts": calls}, {"parts": results}], config=config
    ).request
    assert request.tools[0].parameters["properties"] == {"a_b": {"type": ["array", "null"], "maxItems": 2}}
    assert (request.system, request.messages[0], request.messages[1].calls[0]) == (
        "Hi.",
        User("Go"),
        Call("a", {"a_b": []}),
    )
    assert request.messages[2:] == [ToolResult("a", "failed"), ToolResult("b", "failed")]


def test_an_agents_own_blocks_and_system_messages_keep_their_places():
    marked = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [marked], "cache_control": {"type": "ephemeral"}}
    called = BODIES[ANTHROPIC]["messages"][1]
    later = {"role": "system", "content": "Now in French."}
    messages = [{"role": "user", "content": [marked]}, called, {"role": "user", "content": [result]}, later]
    body = {"model": "m", "system": [marked], "messages": messages, "tools": [{"type": "web_search", "name": "s"}]}
    reading = read(ANTHROPIC, **body)
    assert FORMATS[ANTHROPIC].write_request(reading.request, "m", {}) == body
    assert (reading.request.system, reading.lost) == ("Hi\n\nNow in French.", ('the built-in tool "web_search"',))
    assert "cache_control" not in str(FORMATS[CHAT].write_request(reading.request, "m", {}))


def test_a_history_goes_back_in_a_form_that_the_server_takes():
    blocks = [{"type": "thinking", "thinking": "Hm", "signature": "s"}]
    message = {"tool_calls": [chat_call("call_0", arguments="")], "thinking_blocks": blocks}
    reply = FORMATS[CHAT].read_reply({"choices": [{"message": message}]})
    request = Request("", (), [User("Hi"), reply, ToolResult("1"), reply, ToolResult("2")])
    _, first, one, second, two = FORMATS[CHAT].write_request(request, "m", {})["messages"]
    assert first["thinking_blocks"] == blocks and first["tool_calls"][0]["function"]["arguments"] == "{}"
    assert first["tool_calls"][0]["id"] == one["tool_call_id"] != two["tool_call_id"] == second["tool_calls"][0]["id"]

    reply = FORMATS[RESPONSES].read_reply(
        {"output": [{"type": "function_call", "call_id": "c", "name": "a", "arguments": ""}]}
    )
    sent = FORMATS[RESPONSES].write_request(Request("", (), [reply, ToolResult("1")]), "m", {})
    assert (sent["input"][0]["arguments"], reply.native[0]["arguments"]) == ("{}", "")

    assert FORMATS[CHAT].write_request(REQUEST, "deepseek-v4", {})["messages"][2]["reasoning_content"] == ""


@pytest.mark.parametrize(
    ("protocol", "body", "served"),
    [
        (RESPONSES, {"output": [], "service_tier": "flex"}, {"service_tier": "flex"}),
        (CHAT, {"choices": [{"message": {"content": ""}}], "service_tier": None}, {}),
        (
            ANTHROPIC,
            {"content": [], "usage": {"speed": "fast", "inference_geo": "us"}},
            {"speed": "fast", "inference_geo": "us"},
        ),
        (
            GEMINI,
            {"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"trafficType": "ON_DEMAND_FLEX"}},
            {"traffic_type": "ON_DEMAND_FLEX"},
        ),
    ],
)
def test_how_a_reply_was_served(protocol, body, served):
    assert FORMATS[protocol].read_reply(body).served == served


def fed(protocol, *events):
    joiner = StreamJoiner(protocol)
    for event in events:
        joiner.feed(event if isinstance(event, bytes) else f"data: {json.dumps(event)}\n\n".encode())
    return joiner


def delta(finish_reason=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish_reason}]}


def block(index, kind, **fields):
    return {"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}}


def parts(*each, **fields):
    return {"candidates": [{"content": {"parts": list(each)}, **fields}]}


DONE = b"data: [DONE]\n\n"
STREAMS = {
    RESPONSES: [
        {"type": "response.output_item.added", "item": {"type": "reasoning"}},
        {"type": "response.output_text.delta", "delta": "So"},
        {"type": "response.output_item.done", "item": {"type": "message", "content": [{"text": "So."}]}},
        {
            "type": "response.output_item.done",
            "item": {"type": "function_call", "name": "read", "arguments": '{"id":"A"}'},
        },
        {"type": "response.completed", "response": {"output": [], "usage": {"input_tokens": 9, "output_tokens": 4}}},
    ],
    CHAT: [
        delta(role="assistant", content=""),
        delta(content="So"),
        b": still here\n\n",
        delta(content=".", tool_calls=[{"index": 3, "function": {"name": "read", "arguments": '{"id"'}}]),
        delta("tool_calls", tool_calls=[{"index": 3, "function": {"arguments": ':"A"}'}}]),
        {**delta("tool_calls"), "usage": {"prompt_tokens": 9, "completion_tokens": 4}},
    ],
    ANTHROPIC: [
        {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 9, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "name": "read", "input": {}}},
        {"type": "content_block_start", "index": 2, "content_block": {"type": "text", "text": "So"}},
        block(1, "input_json_delta", partial_json='{"id"'),
        block(2, "text_delta", text="."),
        {"type": "ping"},
        block(1, "input_json_delta", partial_json=':"A"}'),
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use"},
            "usage": {"input_tokens": None, "output_tokens": 4},
        },
        {"type": "message_stop"},
    ],
    GEMINI: [
        {**parts({"text": ""}), "usageMetadata": {"promptTokenCount": 9}},
        parts({"text": "So"}),
        parts({"text": "."}, {"functionCall": {"name": "read", "args": {"id": "A"}}}),
        {
            **parts({"text": ""}, finishReason="STOP"),
            "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 4},
        },
    ],
}


@every_protocol
def test_a_stream_is_joined_and_its_first_token_told(protocol):
    events = STREAMS[protocol]
    reply = FORMATS[protocol].read_reply(fed(protocol, *events).body())
    assert (reply.text, reply.calls, reply.usage) == ("So.", (Call("read", {"id": "A"}),), Usage(9, 0, 0, 4))
    assert not fed(protocol, events[0]).began and fed(protocol, *events[:2]).began
    with pytest.raises(StreamCut):
        fed(protocol, *events[:-1]).body()
    with pytest.raises(StreamCut):
        fed(protocol, *events[:2], DONE).body()


@every_protocol
def test_an_error_or_a_garbled_event_spoils_the_stream(protocol):
    *begun, last = STREAMS[protocol]
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    for spoiler, words in ((error, "Overloaded"), (b'data: {"text": "lo\n\n', "not a JSON object")):
        with pytest.raises(Transient, match=words):
            FORMATS[protocol].read_reply(fed(protocol, *begun, spoiler, last).body())


@every_protocol
@pytest.mark.parametrize("junk", [None, 7, "x", [1], [{}], {}, {"type": []}], ids=str)
def test_any_damage_to_a_stream_gives_a_reply_or_our_error(protocol, junk):
    events = [copy.deepcopy(event) for event in STREAMS[protocol] if isinstance(event, dict)]
    for holder, key in list(places(events)):
        sound, holder[key] = holder[key], junk
        try:
            assert isinstance(FORMATS[protocol].read_reply(fed(protocol, *events).body()).text, str)
        except ProviderError as error:
            assert str(error)
        holder[key] = sound


@every_protocol
def test_a_plain_reply_to_a_streamed_request_comes_out_as_it_is(protocol):
    joiner = fed(protocol, b'{\n"a":', b" 1\n}\n\n")
    assert (joiner.body(), joiner.began) == ({"a": 1}, False)
    assert fed(protocol, b"<html>").body() == "<html>"


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_chat_calls_that_share_an_index_or_have_none_stay_apart(index):
    pieces = [chat_call("a", arguments='{"id":'), {"function": {"arguments": "1}"}}, chat_call("b")]
    events = [delta(tool_calls=[piece | index]) for piece in pieces]
    reply = FORMATS[CHAT].read_reply(fed(CHAT, *events, delta("stop"), DONE).body())
    assert reply.calls == (Call("read", {"id": 1}, "a"), Call("read", {}, "b"))


@pytest.mark.parametrize("last", ["", "Hm, so."])
def test_streamed_thinking_blocks_become_one_signed_block(last):
    pieces = [{"thinking": "Hm, ", "signature": ""}, {"thinking": "so."}, {"thinking": last, "signature": "s"}]
    events = [delta(thinking_blocks=[{"type": "thinking", "index": 0, **piece}]) for piece in pieces]
    reply = FORMATS[CHAT].read_reply(fed(CHAT, *events, delta("stop"), DONE).body())
    assert reply.native["thinking_blocks"] == [{"type": "thinking", "thinking": "Hm, so.", "signature": "s"}]


def test_a_signed_gemini_part_is_neither_merged_nor_dropped():
    signed = {"text": "", "thoughtSignature": "s"}
    events = [parts({"text": "Hm", "thought": True}), parts({"text": "So"}), parts(signed, finishReason="STOP")]
    for joiner in (fed(GEMINI, *events), fed(GEMINI, json.dumps(events).encode())):
        assert FORMATS[GEMINI].read_reply(joiner.body()).native == [
            {"text": "Hm", "thought": True},
            {"text": "So"},
            signed,
        ]


def test_a_stream_without_end_is_refused(monkeypatch):
    monkeypatch.setattr(streams, "MAX_STREAM_BYTES", 1000)
    with pytest.raises(Rejected, match="larger than the limit"):
        fed(CHAT, *[delta(content="x")] * 100)
