"""Anthropic Messages. `native` is the reply's list of content blocks."""

from typing import TYPE_CHECKING

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text
from evalmatrix.transcript import Assistant, Request, Stop, ToolResult, Usage, User
from evalmatrix.wire import common as wire
from evalmatrix.wire.common import count, get, objects

if TYPE_CHECKING:
    from anthropic.types import ToolParam

_STOPS: dict[str, Stop] = {
    "max_tokens": "truncated",
    "model_context_window_exceeded": "truncated",
    "pause_turn": "truncated",
    "refusal": "refused",
    "schema_enforcement_failed": "malformed",
}


def _is_call(block: JsonObject) -> bool:
    return block.get("type") == "tool_use"


def _blocks(turn: wire.Turn) -> list[JsonObject]:
    blocks = turn.echo(turn.reply.native, _is_call, "id")
    if blocks is None:
        blocks = [{"type": "text", "text": text} for text in (turn.reply.commentary, turn.reply.text)]
        for call_id, call in turn.calls():
            blocks.append({"type": "tool_use", "id": call_id, "name": call.name, "input": wire.object_arguments(call)})
    # The API refuses blank text, and a message that ends in thinking.
    blocks = [block for block in blocks if block.get("type") != "text" or get(block, "text", str).strip()]
    while blocks and blocks[-1].get("type") in ("thinking", "redacted_thinking"):
        blocks.pop()
    return blocks


def _result(call_id: str, result: ToolResult) -> JsonObject:
    block = {"type": "tool_result", "tool_use_id": call_id, "content": as_text(result.content)}
    return {**block, "content": block["content"] or "error", "is_error": True} if result.is_error else block


def encode(request: Request, model: str, params: JsonObject) -> JsonObject:
    messages: list[JsonObject] = []
    for turn in wire.turns(request.messages):
        if isinstance(turn, User):
            messages.append({"role": "user", "content": turn.text})
            continue
        if blocks := _blocks(turn):
            messages.append({"role": "assistant", "content": blocks})
        if turn.results:
            messages.append({"role": "user", "content": [_result(*answer) for answer in turn.answers()]})
    body = {**params, "model": model, "messages": messages}
    if request.system:
        body["system"] = request.system
    tools: list[ToolParam] = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters} for tool in request.tools
    ]
    return wire.with_tools(body, tools)


def _usage(usage: Json) -> Usage | None:
    if (fresh := count(usage, "input_tokens")) is None:
        return None
    read, written = count(usage, "cache_read_input_tokens") or 0, count(usage, "cache_creation_input_tokens") or 0
    thinking = count(usage, "output_tokens_details", "thinking_tokens")
    return wire.split_usage(fresh + read + written, read, written, count(usage, "output_tokens"), thinking)


def decode(body: Json) -> Assistant:
    body = wire.reply_object(body)
    wire.raise_embedded_error(body)
    content = objects(body, "content", required=True)
    stop = _STOPS.get(get(body, "stop_reason", str), "end")
    if stop == "malformed":  # the vendor's advice is to use none of such a reply
        content = []
    return Assistant(
        text="".join(get(block, "text", str) for block in content if block.get("type") == "text"),
        calls=wire.read_calls([(block, get(block, "id", str)) for block in content if _is_call(block)], "input"),
        stop=stop,
        usage=_usage(body.get("usage")),
        model=get(body, "model", str),
        native=content,
    )
