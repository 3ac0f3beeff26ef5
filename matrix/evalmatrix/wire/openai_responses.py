"""OpenAI Responses. `native` is the reply's list of output items."""

from typing import TYPE_CHECKING

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text
from evalmatrix.transcript import Assistant, Request, Stop, User
from evalmatrix.wire import common as wire
from evalmatrix.wire.common import count, get, objects
from evalmatrix.wire.failures import models_fault

if TYPE_CHECKING:
    from openai.types.responses import FunctionToolParam


def _is_call(item: JsonObject) -> bool:
    return item.get("type") == "function_call"


def _is_reasoning(item: JsonObject) -> bool:
    return item.get("type") == "reasoning"


def _is_hollow(item: JsonObject) -> bool:
    return _is_reasoning(item) and not (item.get("encrypted_content") or item.get("content"))


def _items(turn: wire.Turn, stored: bool) -> list[JsonObject]:
    items = turn.echo(turn.reply.native, _is_call, "call_id")
    if items is None:
        texts = filter(None, (turn.reply.commentary, turn.reply.text))
        said = [{"type": "message", "role": "assistant", "content": text} for text in texts]
        return said + [
            {"type": "function_call", "call_id": call_id, "name": call.name, "arguments": as_text(call.arguments)}
            for call_id, call in turn.calls()
        ]
    while items and _is_reasoning(items[-1]):  # refused without the item that it led to
        items.pop()
    if not stored and any(map(_is_hollow, items)):
        # The server kept nothing behind this id, and refuses the other ids once their reasoning is gone.
        return [{key: item[key] for key in item if key != "id"} for item in items if not _is_hollow(item)]
    return items


def encode(request: Request, model: str, params: JsonObject) -> JsonObject:
    items: list[JsonObject] = []
    for turn in wire.turns(request.messages):
        if isinstance(turn, User):
            items.append({"role": "user", "content": turn.text})
            continue
        items += _items(turn, params.get("store") is not False)
        for call_id, result in turn.answers():
            items.append({"type": "function_call_output", "call_id": call_id, "output": as_text(result.content)})
    body = {**params, "model": model, "input": items}
    if request.system:
        body["instructions"] = request.system
    tools: list[FunctionToolParam] = [
        {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
            "strict": False,
        }
        for tool in request.tools
    ]
    return wire.with_tools(body, tools)


def decode(body: Json) -> Assistant:
    body = wire.reply_object(body)
    if body.get("error") and (fault := models_fault(body)):
        return fault
    wire.raise_embedded_error(body)
    status = get(body, "status", str)
    if status in ("failed", "cancelled", "queued", "in_progress"):
        raise wire.garbled(f'its status is "{status}"')
    output = objects(body, "output", required=True)
    stop: Stop = "end"
    answer: list[str] = []
    commentary: list[str] = []
    for item in output:
        if item.get("type") == "message":
            parts = objects(item, "content")
            if any(part.get("type") == "refusal" for part in parts):
                stop = "refused"
            if text := "".join(get(part, "text", str) or get(part, "refusal", str) for part in parts):
                (commentary if item.get("phase") == "commentary" else answer).append(text)
    if status == "incomplete" or any(item.get("status") == "incomplete" for item in output):
        stop = "refused" if get(body, "incomplete_details", dict).get("reason") == "content_filter" else "truncated"
    usage = body.get("usage")
    return Assistant(
        text="\n\n".join(answer),
        calls=wire.read_calls([(item, get(item, "call_id", str)) for item in output if _is_call(item)], "arguments"),
        stop=stop,
        commentary="\n\n".join(commentary),
        usage=wire.split_usage(
            count(usage, "input_tokens"),
            count(usage, "input_tokens_details", "cached_tokens"),
            count(usage, "input_tokens_details", "cache_write_tokens"),
            count(usage, "output_tokens"),
            count(usage, "output_tokens_details", "reasoning_tokens"),
        ),
        model=get(body, "model", str),
        native=output,
    )
