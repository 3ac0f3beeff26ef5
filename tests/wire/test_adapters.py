import copy
import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalmatrix.base.jsonvalue import dumps, encode
from evalmatrix.errors import ProviderError, Rejected, Transient
from evalmatrix.transcript import Assistant, Call, Request, ToolResult, Usage, User
from evalmatrix.wire import FORMATS
from evalmatrix.wire import common as wire
from providers.loopback import PROTOCOLS, TOOL, reply

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
RESPONSES, CHAT, ANTHROPIC, GEMINI = PROTOCOLS
HISTORY = {RESPONSES: "input", CHAT: "messages", ANTHROPIC: "messages", GEMINI: "contents"}


def history(protocol, *messages):
    """What is sent for the messages after the first user turn."""
    body = FORMATS[protocol].write_request(Request("", (TOOL,), [User("Hi"), *messages]), "m", {"store": False})
    return body[HISTORY[protocol]][1:]


def chat(message, **choice):
    return {"choices": [{"message": message, **choice}]}


def gemini(reason, *parts):
    return {"candidates": [{"finishReason": reason, "content": {"parts": list(parts)}}]}


def said(text, **fields):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **fields}


@every_protocol
def test_no_prompt_and_no_tools_add_nothing(protocol):
    body = FORMATS[protocol].write_request(Request("", (), [User("{a} $b")]), "m", {"tool_choice": "auto"})
    assert set(body) - {"model"} == {HISTORY[protocol]}
    assert len(body[HISTORY[protocol]]) == 1 and "{a} $b" in dumps(body)


@pytest.mark.parametrize(
    ("protocol", "body", "stop", "text"),
    [
        *((each, reply(each, "Half", cut=True), "truncated", "Half") for each in PROTOCOLS),
        (
            RESPONSES,
            {"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No"}]}]},
            "refused",
            "No",
        ),
        (
            RESPONSES,
            {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}, "output": []},
            "refused",
            "",
        ),
        (RESPONSES, {"output": [said("Looking", phase="commentary"), said("Done")]}, "end", "Done"),
        (RESPONSES, {"status": "failed", "error": {"code": "bio_policy"}}, "refused", ""),
        (CHAT, chat({"refusal": "No"}), "refused", "No"),
        (CHAT, chat({"content": ""}, finish_reason="tool_calls", native_finish_reason="max_tokens"), "truncated", ""),
        (
            CHAT,
            chat({"content": [{"type": "thinking"}, {"type": "text", "text": "Hi"}]}, finish_reason=""),
            "end",
            "Hi",
        ),
        (ANTHROPIC, {"content": [], "stop_reason": "end_turn"}, "end", ""),
        (ANTHROPIC, {"content": [], "stop_reason": "refusal"}, "refused", ""),
        (ANTHROPIC, {**reply(ANTHROPIC, "x", {}), "stop_reason": "schema_enforcement_failed"}, "malformed", ""),
        (GEMINI, {"promptFeedback": {"blockReason": "SAFETY"}}, "refused", ""),
        (GEMINI, {"candidates": [{"finishReason": "STOP"}]}, "end", ""),
        (GEMINI, gemini("MALFORMED_FUNCTION_CALL"), "malformed", ""),
        (GEMINI, gemini("CONTINUATION", {"text": "Hm", "thought": True}, {"text": "So"}), "truncated", "So"),
    ],
)
def test_how_a_reply_ended(protocol, body, stop, text):
    decoded = FORMATS[protocol].read_reply(body)
    assert (decoded.stop, decoded.text, decoded.calls) == (stop, text, ())


@every_protocol
@pytest.mark.parametrize("body", [{}, [], "ok", {"error": {"message": "upstream broke"}}, chat(None), gemini("OTHER")])
def test_a_body_that_is_no_reply_is_not_judged_as_an_empty_one(protocol, body):
    with pytest.raises(Transient):
        FORMATS[protocol].read_reply(body)


@pytest.mark.parametrize("protocol", [RESPONSES, CHAT])
@pytest.mark.parametrize(
    "written",
    ['{"q": "Par', "[1]", '{"q": NaN}', '{"q": "\\ud800"}', '{"q":' * 70 + "1" + "}" * 70, "[" * 100_000],
    ids=lambda text: text[:12],
)
def test_arguments_that_are_no_usable_object_stay_text(protocol, written):
    decoded = FORMATS[protocol].read_reply(reply(protocol, arguments=written))
    assert decoded.calls == (Call("lookup", written, "c1"),)
    assert FORMATS[protocol].read_reply(reply(protocol, arguments="")).calls[0].arguments == {}


@pytest.mark.parametrize(
    ("protocol", "usage", "expected"),
    [
        (
            RESPONSES,
            {
                "input_tokens": 100,
                "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
                "output_tokens": 20,
                "output_tokens_details": {"reasoning_tokens": 15},
            },
            Usage(10, 60, 30, 5, 15),
        ),
        (RESPONSES, {"input_tokens": 0, "output_tokens": 0}, None),
        (
            CHAT,
            {"prompt_tokens": 10, "prompt_tokens_details": {"cached_tokens": 99}, "completion_tokens": 2},
            Usage(0, 10, 0, 2),
        ),
        (CHAT, {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 42}, Usage(10, 0, 0, 2, 30)),
        (CHAT, {"prompt_tokens": 10, "completion_tokens": -2}, None),
        (
            ANTHROPIC,
            {
                "input_tokens": 10,
                "cache_read_input_tokens": 60,
                "cache_creation_input_tokens": 30,
                "output_tokens": 20,
                "output_tokens_details": {"thinking_tokens": 15},
            },
            Usage(10, 60, 30, 5, 15),
        ),
        (
            GEMINI,
            {"promptTokenCount": 70, "cachedContentTokenCount": 60, "thoughtsTokenCount": 15},
            Usage(10, 60, 0, 0, 15),
        ),
        *((each, None, None) for each in PROTOCOLS),
    ],
)
def test_usage_is_disjoint_or_unknown(protocol, usage, expected):
    body = {**reply(protocol), "usage": usage, "usageMetadata": usage}
    assert FORMATS[protocol].read_reply(body).usage == expected


def test_reasoning_state_goes_back_untouched():
    items = [{"type": "reasoning", "id": "rs", "encrypted_content": "a+/="}, *reply(RESPONSES, "x", {})["output"]]
    assert history(RESPONSES, FORMATS[RESPONSES].read_reply({"output": items}), ToolResult("ok"))[:-1] == items

    blocks = [{"type": "thinking", "thinking": "", "signature": "a+/="}, *reply(ANTHROPIC, "x", {})["content"]]
    assert (
        history(ANTHROPIC, FORMATS[ANTHROPIC].read_reply({"content": blocks}), ToolResult("ok"))[0]["content"] == blocks
    )

    parts = [{"functionCall": {"name": "a", "id": "1"}, "thoughtSignature": "a+/="}, {"functionCall": {"name": "b"}}]
    decoded = FORMATS[GEMINI].read_reply(gemini("STOP", *parts))
    turn, results = history(GEMINI, decoded, ToolResult([1]), ToolResult("gone", "failed"))
    assert turn["parts"] == parts
    assert [part["functionResponse"] for part in results["parts"]] == [
        {"id": "1", "name": "a", "response": {"output": [1]}},
        {"name": "b", "response": {"error": "gone"}},
    ]


def test_chat_keeps_a_compatible_servers_state_and_fills_in_empty_ids():
    call = {"id": "", "function": {"name": "a", "arguments": "{}"}, "extra_content": {"signature": "s"}}
    message = {"reasoning_content": "Hm", "reasoning_details": [{"data": "d"}], "tool_calls": [call, call], "x": 1}
    turn, *results = history(CHAT, FORMATS[CHAT].read_reply(chat(message)), ToolResult("plain"), ToolResult({"a": 1}))
    ids = [each["id"] for each in turn["tool_calls"]]
    assert len(set(ids) - {""}) == 2 and [each["tool_call_id"] for each in results] == ids
    assert [each["content"] for each in results] == ["plain", '{"a":1}']
    assert turn["reasoning_content"] == "Hm" and turn["reasoning_details"] and "x" not in turn
    assert turn["tool_calls"][0]["extra_content"] == {"signature": "s"}


def test_what_a_vendor_would_refuse_of_its_own_reply_is_left_out():
    assert (
        history(RESPONSES, Assistant(protocol=RESPONSES, native=[{"type": "reasoning", "encrypted_content": "e"}]))
        == []
    )
    hollow = [{"type": "reasoning", "id": "rs"}, said("Hi", id="msg")]
    assert history(RESPONSES, Assistant(protocol=RESPONSES, native=hollow)) == [said("Hi")]
    assert (
        history(ANTHROPIC, Assistant(protocol=ANTHROPIC, native=[{"type": "thinking"}, {"type": "text", "text": " "}]))
        == []
    )
    assert history(GEMINI, Assistant(protocol=GEMINI, native=[{"text": ""}])) == []


@every_protocol
def test_an_empty_reply_can_stay_in_the_history(protocol):
    assert history(protocol, Assistant()) == ([{"role": "assistant", "content": ""}] if protocol == CHAT else [])


def test_a_reply_without_its_native_form_is_encoded_from_its_fields():
    turn = [Assistant("So", (Call("a", "{oops", "bad id!"),)), ToolResult("", "blocked")]
    assert history(RESPONSES, *turn)[0] == {"type": "message", "role": "assistant", "content": "So"}
    assert history(RESPONSES, *turn)[1]["arguments"] == "{oops"
    assert history(CHAT, *turn)[0]["tool_calls"][0]["id"] == "call_1_0"
    assistant, user = history(ANTHROPIC, *turn)
    assert assistant["content"][1]["input"] == {"unparsed_arguments": "{oops"}
    assert user["content"] == [{"type": "tool_result", "tool_use_id": "call_1_0", "content": "error", "is_error": True}]
    assert history(GEMINI, *turn)[0]["parts"][1]["thoughtSignature"] == "skip_thought_signature_validator"


@every_protocol
def test_replies_past_the_limits_are_refused(protocol):
    for extra, message in (("x" * wire.MAX_REPLY_BYTES, "8 MiB"), (json.loads("[" * 70 + "]" * 70), "64 levels")):
        with pytest.raises(Rejected, match=message):
            FORMATS[protocol].read_reply({**reply(protocol), "extra": extra})
    with pytest.raises(Transient, match="cannot be stored"):
        FORMATS[protocol].read_reply(reply(protocol, "\ud800"))


def test_too_many_calls_are_refused():
    with pytest.raises(Rejected, match="1,000 tool calls"):
        FORMATS[GEMINI].read_reply(gemini("STOP", *[{"functionCall": {"name": "a"}}] * 1001))


WORDS = st.sampled_from(["type", "text", "error", "code", "details", "content", "message", "tool_use", "\ud800", ""])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=5,
)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@settings(max_examples=80, derandomize=True, database=None)
@given(JSON)
def test_any_json_anywhere_in_a_reply_gives_a_storable_result_or_our_error(junk):
    for protocol, adapter in FORMATS.items():
        root = [{**reply(protocol, "Hi", {"q": 1}), "error": None}]
        for holder, key in list(places(root)):
            original, holder[key] = holder[key], copy.deepcopy(junk)
            try:
                decoded = adapter.read_reply(root[0])
            except ProviderError as error:
                assert encode(str(error))
            else:
                stored = msgspec.json.decode(encode(decoded), type=Assistant)
                assert (stored.text, len(stored.calls)) == (decoded.text, len(decoded.calls))
                assert encode(history(protocol, decoded, *[ToolResult("ok")] * len(decoded.calls)))
            holder[key] = original
