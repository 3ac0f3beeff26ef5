"""Anthropic Messages. `native` is the reply's list of content blocks."""

from collections.abc import Iterator, Sequence
from typing import Final

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, dumps
from evalmatrix.transcript import Assistant, Attachment, Controls, Request, ToolResult, ToolSpec, Usage, User
from evalmatrix.wire import common, media, reply_checks
from evalmatrix.wire.common import Unreadable, count, get, number, objects, optional, parts_of, present, without
from evalmatrix.wire.quirks import Quirks, SchemaRules
from evalmatrix.wire.reading import Reading, RequestReader, is_plain, request_object, unknown_role
from evalmatrix.wire.sse import DONE, StreamCut
from evalmatrix.wire.writing import AnsweredReply, RequestWriter, round_of

PROTOCOL: Final = "anthropic"
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength")
QUIRKS = Quirks(
    name_pattern=r"[A-Za-z0-9_-]{1,128}",
    name_rule="at most 128 letters, digits, _ and -",
    dotted_names=False,
    not_at_root=("oneOf", "anyOf", "allOf"),
    schemas=SchemaRules(
        closed_objects=True,
        recursion=False,
        refused=frozenset(
            (*_BOUNDS, "oneOf", "not", "maxItems", "uniqueItems", "contains", "minContains", "maxContains")
        ),
        formats=frozenset(
            ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
        ),
        lookaround=False,
        backreferences=False,
        most_min_items=1,
        plain_composition=True,
        most_tools=256,
    ),
    controls=frozenset(("parallel_calls", "temperature", "top_p", "top_k", "stop")),
    efforts={"minimal": "low", "low": "low", "medium": "medium", "high": "high", "xhigh": "xhigh", "max": "max"},
    limit_keys=("max_tokens",),
    needs_limit=True,
    has_store=False,
    passed_headers=("anthropic-beta",),
    names_events=True,
)

_STOP_REASONS = {"truncated": "max_tokens", "refused": "refusal", "malformed": "schema_enforcement_failed"}
_CHOICES = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}
_THINKING = ("thinking", "redacted_thinking")
_TRANSLATED = (
    *("model", "messages", "system", "stream", "tools", "tool_choice", "max_tokens", "temperature", "top_p", "top_k"),
    *("stop_sequences", "output_config", "output_format", "anthropic_version"),
)
_FEATURES = ("container", "mcp_servers")
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}


def _is_call(block: JsonObject) -> bool:
    return block.get("type") == "tool_use"


# Writing a request


def _write_choice(controls: Controls) -> JsonObject:
    if controls.tool_choice == "none":
        return {"type": "none"}
    choice: JsonObject = {}
    if controls.tool_choice == "required" and len(controls.tool_names) == 1:
        choice = {"type": "tool", "name": controls.tool_names[0]}
    elif controls.tool_choice == "required":
        choice = {"type": "any"}
    elif controls.tool_choice or controls.parallel_calls is False:
        choice = {"type": "auto"}
    if controls.parallel_calls is False:
        choice["disable_parallel_tool_use"] = True
    return choice


def _write_controls(request: Request) -> JsonObject:
    controls = request.controls
    output_config: JsonObject = {"effort": QUIRKS.efforts.get(controls.effort)}
    if request.output_schema is not None:
        output_config["format"] = {"type": "json_schema", "schema": request.output_schema}
    fields = {
        "tool_choice": _write_choice(controls),
        "max_tokens": controls.output_limit,
        "temperature": controls.temperature,
        "top_p": controls.top_p,
        "top_k": controls.top_k,
        "stop_sequences": list(controls.stop),
        "output_config": output_config,
    }
    return present(fields)


def _offered(request: Request) -> Sequence[ToolSpec]:
    """Returns the tools to send. A tool choice can name only one tool, so any other limit is set by omitting tools."""
    names = request.controls.tool_names
    if not names or "name" in _write_choice(request.controls):
        return request.tools
    return [tool for tool in request.tools if tool.name in names]


def _write_tool(tool: ToolSpec) -> JsonObject:
    written: JsonObject = {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
    if tool.strict:
        written["strict"] = True
    return written


def _write_attachment(attachment: Attachment) -> JsonObject:
    kind = "document" if attachment.media_type == media.PDF else "image"
    if attachment.url:
        return {"type": kind, "source": {"type": "url", "url": attachment.url}}
    source = {"type": "base64", "media_type": attachment.media_type, "data": media.to_base64(attachment)}
    return {"type": kind, "source": source}


def _write_user(user: User) -> Json:
    if not user.attachments:
        return user.text
    said = [{"type": "text", "text": user.text}] if user.text.strip() else []
    return [*said, *map(_write_attachment, user.attachments)]


def _write_blocks(played: AnsweredReply) -> list[JsonObject]:
    blocks = played.echo(played.native, _is_call, "id")
    if blocks is None:
        blocks = [{"type": "text", "text": "\n\n".join(played.said())}] if played.said() else []
        for call_id, call in played.calls():
            blocks.append({"type": "tool_use", "id": call_id, "name": call.name})
    for block, call in zip(filter(_is_call, blocks), played.reply.calls, strict=True):
        if not isinstance(block.get("input"), dict):
            block["input"] = common.object_arguments(call)
    return blocks


def _sendable(blocks: list[JsonObject]) -> list[JsonObject]:
    """Drops what the API refuses: blank text, and thinking at the end of a message."""
    kept = [block for block in blocks if block.get("type") != "text" or get(block, "text", str).strip()]
    while kept and kept[-1].get("type") in _THINKING:
        kept.pop()
    return kept


def _write_result(result: ToolResult) -> JsonObject:
    text = as_text(result.content)
    if result.is_error:
        return {"type": "tool_result", "content": text or "error", "is_error": True}
    return {"type": "tool_result", "content": text}


def _write_round(played: AnsweredReply, writer: RequestWriter) -> Iterator[JsonObject]:
    blocks = _sendable(_write_blocks(played))
    if blocks:
        yield {"role": "assistant", "content": blocks}
    results = []
    for call_id, result in played.answers():
        block = writer.native(result) or _write_result(result)
        results.append({**block, "tool_use_id": call_id})
    if results:
        yield {"role": "user", "content": results}


def write_request(request: Request, model: str, fields: JsonObject) -> JsonObject:
    writer = RequestWriter(request, PROTOCOL)
    messages: list[JsonObject] = []
    for entry in writer.conversation():
        if isinstance(entry, User):
            messages.append({"role": "user", "content": writer.native(entry) or _write_user(entry)})
        elif isinstance(entry, AnsweredReply):
            messages += _write_round(entry, writer)
        else:
            messages.append(entry)
    body = {**writer.fields(_write_controls, fields), "model": model, "messages": messages}
    writer.set_prompt(body, "system", request.system)
    writer.set_tools(body, list(map(_write_tool, _offered(request))))
    if request.stream:
        body["stream"] = True
    return body


def with_betas(headers: dict[str, str], body: JsonObject) -> dict[str, str]:
    """Returns `headers`, with the beta that `thinking.block_binding` needs if `body` uses that field."""
    thinking = body.get("thinking")
    if not isinstance(thinking, dict) or "block_binding" not in thinking:
        return headers
    headers = {name.lower(): value for name, value in headers.items()}
    betas = headers.get("anthropic-beta", "")
    if "thinking-binding-controls" in betas:
        return headers
    return headers | {"anthropic-beta": f"{betas},thinking-binding-controls-2026-08-01".lstrip(",")}


# Reading a request


def _read_controls(body: JsonObject, reader: RequestReader) -> None:
    choice, output_config = get(body, "tool_choice", dict), get(body, "output_config", dict)
    reader.control(
        tool_choice=_CHOICES.get(get(choice, "type", str)),
        tool_names=common.texts(choice, "name"),
        output_limit=optional(body, "max_tokens", int),
        temperature=number(body, "temperature"),
        top_p=number(body, "top_p"),
        top_k=optional(body, "top_k", int),
        stop=common.texts(body, "stop_sequences"),
        effort=get(output_config, "effort", str),
    )
    if choice.get("disable_parallel_tool_use"):
        reader.control(parallel_calls=False)
    answer_format = get(output_config, "format", dict) or get(body, "output_format", dict)
    reader.output_schema = optional(answer_format, "schema", dict)
    reader.other_fields(body, _TRANSLATED, _FEATURES)
    reader.other_fields(output_config, ["effort", "format"], path="output_config.")


def _read_tool(tool: JsonObject) -> ToolSpec:
    strict = bool(tool.get("strict"))
    return ToolSpec(get(tool, "name", str), get(tool, "description", str), get(tool, "input_schema", dict), strict)


def _read_attachment(block: JsonObject) -> Attachment | None:
    if block.get("type") not in ("image", "document"):
        return None
    source = get(block, "source", dict)
    if source.get("type") == "base64":
        return media.from_base64(get(source, "media_type", str), get(source, "data", str))
    return media.from_url(get(source, "url", str), media.PDF if block["type"] == "document" else "image/jpeg")


def _read_blocks(blocks: list[JsonObject]) -> Assistant:
    pieces, calls = [], []
    for block in blocks:
        if block.get("type") == "text":
            pieces.append(get(block, "text", str))
        elif _is_call(block):
            calls.append(common.read_call(block, "input", block.get("id")))
    return Assistant("".join(pieces), tuple(calls), protocol=PROTOCOL, native=blocks)


def _reference_as_text(block: JsonObject) -> JsonObject:
    """Turns a tool search's reference into text, since other protocols are offered deferred tools like any others."""
    if block.get("type") != "tool_reference":
        return block
    return {"type": "text", "text": f"The tool {get(block, 'tool_name', str)} is now available."}


def _read_result(block: JsonObject, reader: RequestReader) -> None:
    parts = parts_of(block, "content")
    plain = is_plain(parts) and block.keys() <= {"type", "tool_use_id", "content", "is_error"}
    outcome: Final = "failed" if block.get("is_error") else "executed"
    result = ToolResult(
        reader.text_of(map(_reference_as_text, parts), _read_attachment), outcome, native=None if plain else block
    )
    reader.result(result, block.get("tool_use_id"))


def _read_user(blocks: list[JsonObject], reader: RequestReader) -> None:
    said = []
    for block in blocks:
        if block.get("type") == "tool_result":
            _read_result(block, reader)
        else:
            said.append(block)
    if said:
        reader.user(said, _read_attachment, None if is_plain(said) else said)


def _read_message(message: JsonObject, reader: RequestReader) -> None:
    role, blocks = message.get("role"), parts_of(message, "content")
    if role == "user":
        _read_user(blocks, reader)
    elif role == "assistant":
        reader.reply(_read_blocks(blocks))
        for block in blocks:
            if block.get("type") not in ("text", "tool_use", *_THINKING):
                reader.unknown_content(block.get("type"))
    elif role in ("system", "developer"):
        reader.prompt(reader.text_of(blocks), message)
    else:
        raise unknown_role(role)


def result_attachments(native: Json) -> list[Attachment]:
    return list(filter(None, map(_read_attachment, parts_of(native, "content"))))


def read_request(body: Json) -> Reading:
    body = request_object(body)
    reader = RequestReader(PROTOCOL)
    _read_controls(body, reader)
    for tool in objects(body, "tools"):
        if tool.get("type") in (None, "custom"):
            reader.tools.append(_read_tool(tool))
        else:
            reader.builtin_tool(tool["type"], tool)
    reader.prompt(reader.text_of(parts_of(body, "system")))
    for message in objects(body, "messages", required=True):
        _read_message(message, reader)
    return reader.finish(body, "messages")


# Replies


def write_reply(reply: Assistant, model: str, reply_id: str) -> JsonObject:
    usage = reply.usage or Usage()
    return {
        "id": f"msg_{reply_id}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": _write_blocks(round_of(reply, PROTOCOL, reply_id, set())),
        "stop_reason": _STOP_REASONS.get(reply.stop, "tool_use" if reply.calls else "end_turn"),
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.input,
            "cache_read_input_tokens": usage.cache_read,
            "cache_creation_input_tokens": usage.cache_write,
            "output_tokens": usage.all_output,
            "output_tokens_details": {"thinking_tokens": usage.reasoning},
        },
    }


def read_usage(body: JsonObject) -> Usage | None:
    usage = body.get("usage")
    fresh = count(usage, "input_tokens")
    if fresh is None:
        return None
    read = count(usage, "cache_read_input_tokens") or 0
    written = count(usage, "cache_creation_input_tokens") or 0
    thinking = count(usage, "output_tokens_details", "thinking_tokens")
    return common.split_usage(fresh + read + written, read, written, count(usage, "output_tokens"), thinking)


@common.reads_reply
def read_reply(body: JsonObject) -> Assistant:
    common.raise_embedded_error(body)
    blocks = objects(body, "content", required=True)
    reply = _read_blocks(blocks)
    stop = common.read_stop(get(body, "stop_reason", str), reply)
    if stop == "malformed":  # the vendor's advice is to use none of such a reply
        reply = _read_blocks([])
    return replace(
        reply,
        stop=stop,
        usage=read_usage(body),
        model=get(body, "model", str),
        served=common.labels(body.get("usage"), ["service_tier", "speed", "inference_geo"]),
    )


def write_error(status: int, message: str, code: str | None = None, param: str | None = None) -> JsonObject:
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}, "request_id": "req_local"}


# Streams


def _split_block(block: JsonObject) -> tuple[JsonObject, list[JsonObject]]:
    """How a block opens, and the deltas that fill it."""
    if block.get("type") == "text":
        return {**block, "text": ""}, [{"type": "text_delta", "text": block.get("text", "")}]
    if block.get("type") == "thinking":
        thought = {"type": "thinking_delta", "thinking": block.get("thinking", "")}
        signature = {"type": "signature_delta", "signature": block.get("signature", "")}
        return {**block, "thinking": "", "signature": ""}, [thought, signature]
    if "input" in block:
        return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": dumps(block["input"])}]
    return block, []


def split_stream(body: JsonObject, asked: JsonObject) -> list[Json]:
    usage = body["usage"]
    so_far = {**without(usage, "output_tokens_details"), "output_tokens": 0}
    begun: JsonObject = {**body, "content": [], "stop_reason": None, "usage": so_far}
    events: list[Json] = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(body["content"]):
        opening, deltas = _split_block(block)
        events.append({"type": "content_block_start", "index": index, "content_block": opening})
        for delta in deltas:
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": body["stop_reason"], "stop_sequence": body["stop_sequence"]}
    return [*events, {"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]


def _join_block(opening: JsonObject, deltas: list[JsonObject]) -> JsonObject:
    block = dict(opening)
    pieces: dict[str, list[str]] = {}
    citations = []
    for delta in deltas:
        key = _DELTA_FIELDS.get(get(delta, "type", str))
        if key:
            pieces.setdefault(key, []).append(get(delta, key, str))
        elif "citation" in delta:
            citations.append(delta["citation"])
    arguments = "".join(pieces.pop("partial_json", ()))
    if arguments and not get(block, "type", str).endswith("tool_use"):
        raise reply_checks.lost_call("its arguments came, and its name did not")
    if arguments:
        block["input"] = common.read_arguments(arguments)
    for key, texts in pieces.items():
        block[key] = get(block, key, str) + "".join(texts)
    if citations:
        block["citations"] = citations
    return block


def join_stream(events: Sequence[Json]) -> JsonObject:
    body: JsonObject = {}
    blocks: list[tuple[JsonObject, list[JsonObject]]] = []
    deltas: dict[int, list[JsonObject]] = {}  # of the latest block with each index, which some servers use again
    reasons = []
    stopped = False
    for event in events:
        kind = None if event == DONE else event.get("type")
        if kind == "error" or (event != DONE and event.get("error")):
            return {"type": "error", "error": event.get("error") or "no explanation"}
        if kind == "message_start":
            body, stopped = dict(get(event, "message", dict)), False
        elif kind == "content_block_start":
            so_far = deltas[get(event, "index", int)] = []
            blocks.append((get(event, "content_block", dict), so_far))
        elif kind == "content_block_delta":
            index, delta = get(event, "index", int), get(event, "delta", dict)
            if index not in deltas and delta.get("partial_json"):
                raise reply_checks.lost_call("its arguments came, and its name did not")
            if index not in deltas:
                raise Unreadable("a delta belongs to no block")
            deltas[index].append(delta)
        elif kind == "message_delta":
            body |= get(event, "delta", dict)
            body["usage"] = get(body, "usage", dict) | present(get(event, "usage", dict))
            reasons.append(get(body, "stop_reason", str))
        elif kind == "message_stop":
            stopped = True
    if not stopped:
        raise StreamCut
    joined = [_join_block(opening, its_deltas) for opening, its_deltas in blocks]
    reason = reply_checks.most_severe([*reasons, get(body, "stop_reason", str)])
    return {**body, "content": [*objects(body, "content"), *joined], "stop_reason": reason or None}


def has_token(event: JsonObject) -> bool:
    if event.get("type") == "content_block_start":
        return _is_call(get(event, "content_block", dict))
    return event.get("type") == "content_block_delta"
