"""Where any part of a reply tells of a call or a failure, it is read, or the reply is an error."""

import pytest

from evalmatrix.errors import Rejected, Transient
from evalmatrix.transcript import Assistant, Call, Request, ToolResult, Usage, User
from evalmatrix.wire import FORMATS
from evalmatrix.wire.streams import StreamJoiner
from providers.loopback import Server, ask, reply, sse

RESPONSES, CHAT, ANTHROPIC, GEMINI = FORMATS


def read(protocol, sent):
    """`sent` is a body, or a stream's events."""
    if isinstance(sent, list):
        joiner = StreamJoiner(protocol)
        joiner.feed(sse(sent))
        sent = joiner.body()
    return FORMATS[protocol].read_reply(sent)


def call(name=None, arguments="", **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


def choice(reason="stop", **message):
    return {"message": {"content": None, **message}, "finish_reason": reason}


def chunk(reason=None, index=0, **delta):
    return {"choices": [{"index": index, "delta": delta, "finish_reason": reason}]}


def pieces(*calls):
    return [*(chunk(tool_calls=[each]) for each in calls), chunk("tool_calls"), "[DONE]"]


def item(name, arguments="{}"):
    return {"type": "function_call", "call_id": "c", "name": name, "arguments": arguments}


def item_event(stage, each):
    return {"type": f"response.output_item.{stage}", "item": each}


def completed(*output):
    return {"type": "response.completed", "response": {"output": list(output)}}


def blocks(*events, reasons=("end_turn",)):
    endings = [{"type": "message_delta", "delta": {"stop_reason": reason}} for reason in reasons]
    return [{"type": "message_start", "message": {"content": []}}, *events, *endings, {"type": "message_stop"}]


def block(kind, **fields):
    return {"type": "content_block_start", "index": 0, "content_block": {"type": kind, **fields}}


def candidate(part, reason="STOP"):
    return {"content": {"parts": [part]}, "finishReason": reason}


SAID = {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}
ARGUMENTS = {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": "{}"}}
A, B = ("a", {}), ("b", {})


@pytest.mark.parametrize(
    ("protocol", "sent", "calls"),
    [
        (CHAT, {"choices": [choice(content="Hi"), choice("tool_calls", tool_calls=[call("a")])]}, [A]),
        (CHAT, [chunk("stop", content="Hi"), chunk("tool_calls", 1, tool_calls=[call("a")]), "[DONE]"], [A]),
        (CHAT, pieces(call("a", "{}", id="x", index=0), call("b", "{}", id="x", index=0)), [A, B]),
        (CHAT, pieces(call("a", id="x"), call("b", id="x")), [A, B]),
        (CHAT, pieces(call("a", "{}", index=0), call("b", "{}", index=0)), [A, B]),
        (CHAT, pieces(call("a", "{}", id="x"), call("a", id="x"), call(None, '{"q": 1}')), [A, ("a", {"q": 1})]),
        (CHAT, pieces(call("a", "{", id="x"), call("a", "}", id="x"), call("a", id="x")), [A]),
        (CHAT, [chunk(function_call={"name": "a"}), chunk("stop", function_call={"arguments": "{}"}), "[DONE]"], [A]),
        (RESPONSES, [item_event("done", SAID), item_event("done", item("a")), completed(SAID)], [A]),
        (RESPONSES, [item_event("done", item("a")), item_event("done", item("a")), completed(item("a"))], [A, A]),
        (ANTHROPIC, blocks(block("tool_use", name="a"), block("tool_use", name="b")), [A, B]),
        (ANTHROPIC, reply(ANTHROPIC, arguments={"type": "tool_use", "name": "b"}), None),
    ],
)
def test_every_call_is_read(protocol, sent, calls):
    got = [(each.name, each.arguments) for each in read(protocol, sent).calls]
    assert got == (calls or [("lookup", {"type": "tool_use", "name": "b"})])


def test_an_answer_in_a_second_choice_is_read():
    assert read(CHAT, {"choices": [choice(content="One."), choice(content="Two.")]}).text == "One.\n\nTwo."


@pytest.mark.parametrize(
    ("protocol", "sent"),
    [
        (CHAT, {"choices": [choice("tool_calls", content="Hi")]}),
        (CHAT, {"choices": [choice(content="Hi") | {"native_finish_reason": "tool_use"}]}),
        (CHAT, {"choices": [choice(content=[{"type": "tool_use", "name": "a"}])]}),
        (CHAT, {"choices": [choice(content="Hi") | {"tool_calls": [call("a")]}]}),
        (CHAT, {"choices": [choice(tool_calls=[{"type": "custom", "custom": {"name": "a"}}])]}),
        (CHAT, [chunk("stop", content="Hi"), chunk("tool_calls"), "[DONE]"]),
        (CHAT, [chunk(content="Hi"), {"choices": [choice(tool_calls=[call("a")])]}, "[DONE]"]),
        (CHAT, pieces(call("card_", index=0), call("close", "{}", index=0))),
        (CHAT, pieces(call(None, "{}", index=0))),
        (RESPONSES, [item_event("added", item("a")), completed(SAID)]),
        (RESPONSES, [{"type": "response.function_call_arguments.delta", "delta": "{}"}, completed(SAID)]),
        (RESPONSES, [item_event("done", item("a")), completed(item("b"))]),
        (RESPONSES, {"output": [{"type": "custom_tool_call", "name": "a"}]}),
        (ANTHROPIC, reply(ANTHROPIC, "Hi") | {"stop_reason": "tool_use"}),
        (ANTHROPIC, blocks(block("text", text="Hi"), reasons=("tool_use", "end_turn"))),
        (ANTHROPIC, blocks(block("text", text="Hi"), ARGUMENTS)),
        (ANTHROPIC, blocks(ARGUMENTS)),
        (GEMINI, {"candidates": [candidate({"text": "Hi"}), candidate({"functionCall": {"name": "a"}})]}),
        (GEMINI, {"candidates": [candidate({"text": "Hi"}, "FUNCTION_CALL")]}),
    ],
)
def test_a_call_that_cannot_be_read_is_an_error(protocol, sent):
    with pytest.raises(Rejected, match="check the proxy"):
        read(protocol, sent)


@pytest.mark.parametrize("earlier_arguments", [{}, "{not JSON"])
def test_a_lost_call_is_not_asked_for_again_until_none_comes(earlier_arguments):
    history = [User("Hi"), Assistant(calls=(Call("read", earlier_arguments, "c1"),)), ToolResult("ok")]
    server = Server({"choices": [choice("tool_calls", content="Hi")]}, reply(CHAT, "Hi"))
    with pytest.raises(Rejected, match="lost"):
        ask(server, CHAT, Request("", (), history))


@pytest.mark.parametrize(
    ("protocol", "sent"),
    [
        (CHAT, {"choices": [choice("overloaded_error", content="Let me")]}),
        (CHAT, {"choices": [choice(content="Hi"), choice("abort")]}),
        (CHAT, {"choices": [choice(content="Hi") | {"native_finish_reason": "api_error"}]}),
        (CHAT, [chunk("stop", content="Hi"), chunk("network_error"), "[DONE]"]),
        (RESPONSES, {"status": "error", "output": [SAID]}),
        (RESPONSES, [completed(SAID), {"type": "error", "message": "Overloaded"}]),
        (RESPONSES, [{"type": "response.failed", "response": {"status": "completed", "output": [SAID]}}]),
        (ANTHROPIC, reply(ANTHROPIC, "Hi") | {"stop_reason": "error"}),
        (ANTHROPIC, [*blocks(block("text", text="Hi")), {"type": "error", "error": {"message": "Overloaded"}}]),
        (GEMINI, [{"candidates": [candidate({"text": "Hi"}, reason)]} for reason in ("OTHER", "STOP")]),
    ],
)
def test_a_failure_anywhere_in_a_reply_is_retried(protocol, sent):
    with pytest.raises(Transient):
        read(protocol, sent)


@pytest.mark.parametrize(
    ("counts", "usage"),
    [
        ({"total_tokens": 1110, "cache_read_input_tokens": 1000}, Usage(100, 1000, 0, 10)),
        (
            {"total_tokens": 160, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 20},
            Usage(100, 30, 20, 10),
        ),
        ({"total_tokens": 110, "cache_read_input_tokens": 1000}, Usage(100, 1000, 0, 10)),
        ({"total_tokens": 110, "cache_read_input_tokens": 60}, Usage(40, 60, 0, 10)),
        ({"total_tokens": 1110, "prompt_tokens_details": {"cached_tokens": 1000}}, Usage(100, 1000, 0, 10)),
        ({"total_tokens": 610, "prompt_tokens_details": {"cached_tokens": 60}}, Usage(40, 60, 0, 10, 500)),
        ({"total_tokens": 610, "completion_tokens_details": {"reasoning_tokens": 5}}, None),
    ],
)
def test_cached_tokens_are_never_billed_as_reasoning(counts, usage):
    assert FORMATS[CHAT].read_usage({"usage": {"prompt_tokens": 100, "completion_tokens": 10, **counts}}) == usage
