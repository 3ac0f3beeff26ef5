"""OpenAI Chat Completions, and the servers that copy it. `native` is the reply's message."""

from typing import TYPE_CHECKING

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text
from evalmatrix.transcript import Assistant, Request, Stop, Usage, User
from evalmatrix.wire import common as wire
from evalmatrix.wire.common import count, get, objects

if TYPE_CHECKING:
    from openai.types.chat import ChatCompletionFunctionToolParam

# What goes back: the standard fields, and the places where compatible servers keep their reasoning state.
_ECHOED = ("content", "refusal", "tool_calls", "reasoning", "reasoning_content", "reasoning_details", "extra_content")
_CUT = {"length", "max_tokens", "max_output_tokens", "model_length"}


def _message(turn: wire.Turn) -> JsonObject:
    native = turn.reply.native
    calls = turn.echo(native.get("tool_calls", []), lambda _: True, "id") if isinstance(native, dict) else None
    if calls is None:
        native = {"content": "\n\n".join(filter(None, (turn.reply.commentary, turn.reply.text))) or None}
        calls = [
            {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": as_text(call.arguments)}}
            for call_id, call in turn.calls()
        ]
    if calls:
        calls = [{"type": "function", **call} for call in calls]
        return {"role": "assistant", "content": None, **native, "tool_calls": calls}
    return {"role": "assistant", **native, "content": native.get("content") or ""}


def encode(request: Request, model: str, params: JsonObject) -> JsonObject:
    messages: list[JsonObject] = [{"role": "system", "content": request.system}] if request.system else []
    for turn in wire.turns(request.messages):
        if isinstance(turn, User):
            messages.append({"role": "user", "content": turn.text})
            continue
        messages.append(_message(turn))
        for call_id, result in turn.answers():
            messages.append({"role": "tool", "tool_call_id": call_id, "content": as_text(result.content)})
    tools: list[ChatCompletionFunctionToolParam] = [
        {
            "type": "function",
            "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
        }
        for tool in request.tools
    ]
    return wire.with_tools({**params, "model": model, "messages": messages}, tools)


def _usage(usage: Json) -> Usage | None:
    inputs, outputs = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    if inputs is None or outputs is None:
        return None
    # Some servers count thinking in the total alone.
    hidden = max(0, (count(usage, "total_tokens") or 0) - inputs - outputs)
    return wire.split_usage(
        inputs,
        count(usage, "prompt_tokens_details", "cached_tokens") or count(usage, "prompt_cache_hit_tokens"),
        count(usage, "prompt_tokens_details", "cache_write_tokens"),
        outputs + hidden,
        count(usage, "completion_tokens_details", "reasoning_tokens") or hidden,
    )


def decode(body: Json) -> Assistant:
    body = wire.reply_object(body)
    wire.raise_embedded_error(body)
    choice = next(iter(objects(body, "choices")), {})
    wire.raise_embedded_error(choice)
    reasons = {get(choice, key, str).lower() for key in ("finish_reason", "native_finish_reason")}
    message = get(choice, "message", dict)
    stop: Stop = "end"
    if (refusal := get(message, "refusal", str)) or "content_filter" in reasons:
        stop = "refused"
    elif reasons & _CUT:
        stop = "truncated"
    elif "malformed_function_call" in reasons:
        stop = "malformed"
    elif not message or reasons & {"error", "insufficient_system_resource"}:
        raise wire.garbled("it holds no finished message")
    if isinstance(message.get("content"), list):
        text = "".join(get(part, "text", str) for part in objects(message, "content") if part.get("type") == "text")
    else:
        text = get(message, "content", str)
    calls = [(get(call, "function", dict), get(call, "id", str)) for call in objects(message, "tool_calls")]
    return Assistant(
        text=text or refusal,
        calls=wire.read_calls(calls, "arguments"),
        stop=stop,
        usage=_usage(body.get("usage")),
        model=get(body, "model", str),
        native={key: message[key] for key in _ECHOED if message.get(key) not in (None, [])},
    )
