"""OpenAI Chat Completions, and the servers that copy it. `native` is the reply's message."""

import re
import time
from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text
from evalmatrix.transcript import Assistant, Attachment, Controls, Request, Stop, ToolSpec, Usage, User
from evalmatrix.wire import common, media, openai_shared
from evalmatrix.wire.common import Unreadable, count, get, number, objects, optional, parts_of, present, without
from evalmatrix.wire.events import DONE, Cut
from evalmatrix.wire.reading import Reading, RequestReader, is_plain, request_object, unknown_role
from evalmatrix.wire.writing import AnsweredReply, RequestWriter, round_of

PROTOCOL: Final = "openai-chat"
QUIRKS = openai_shared.QUIRKS._replace(
    controls=openai_shared.QUIRKS.controls | {"presence_penalty", "frequency_penalty", "seed", "stop"},
    limit_keys=("max_completion_tokens", "max_tokens"),
)

# What goes back: the standard fields, and the places where compatible servers keep their reasoning state.
_ECHOED = (
    *("content", "refusal", "tool_calls"),
    *("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks", "extra_content"),
)
_WANTS_REASONING_BACK = re.compile("deepseek|kimi", re.IGNORECASE)
_CUT = {"length", "max_tokens", "max_output_tokens", "model_length"}
_FINISH_REASONS = {"truncated": "length", "refused": "content_filter", "malformed": "malformed_function_call"}
_TRANSLATED = (
    *("model", "messages", "stream", "stream_options", "tools", "functions", "tool_choice", "function_call", "n"),
    *("parallel_tool_calls", "max_tokens", "max_completion_tokens", "temperature", "top_p", "presence_penalty"),
    *("frequency_penalty", "seed", "stop", "reasoning_effort", "response_format", "verbosity", "service_tier"),
)
_FEATURES = ("audio", "web_search_options")
_STREAMED_TEXTS = ("content", "refusal", "reasoning", "reasoning_content")

write_error = openai_shared.write_error


# Writing a request


def _write_choice(controls: Controls) -> Json:
    named = [{"type": "function", "function": {"name": name}} for name in controls.tool_names]
    if not named:
        return controls.tool_choice
    if len(named) == 1 and controls.tool_choice == "required":
        return named[0]
    return {"type": "allowed_tools", "allowed_tools": {"mode": controls.tool_choice or "auto", "tools": named}}


def _write_controls(request: Request) -> JsonObject:
    controls = request.controls
    fields = {
        "tool_choice": _write_choice(controls),
        "parallel_tool_calls": controls.parallel_calls,
        "max_completion_tokens": controls.output_limit,
        "temperature": controls.temperature,
        "top_p": controls.top_p,
        "presence_penalty": controls.presence_penalty,
        "frequency_penalty": controls.frequency_penalty,
        "seed": controls.seed,
        "stop": list(controls.stop),
        "reasoning_effort": QUIRKS.efforts.get(controls.effort),
        "verbosity": controls.verbosity,
        "service_tier": controls.service_tier,
    }
    if request.output_schema is not None:
        fields["response_format"] = {"type": "json_schema", "json_schema": openai_shared.write_schema(request)}
    elif controls.json_answer:
        fields["response_format"] = {"type": "json_object"}
    return present(fields)


def _write_tool(tool: ToolSpec) -> JsonObject:
    function: JsonObject = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    if tool.strict:
        function["strict"] = True
    return {"type": "function", "function": function}


def _write_attachment(attachment: Attachment) -> JsonObject:
    if attachment.media_type == media.PDF:
        return {
            "type": "file",
            "file": {"filename": media.file_name(attachment), "file_data": media.to_url(attachment)},
        }
    return {"type": "image_url", "image_url": {"url": media.to_url(attachment)}}


def _write_user(user: User) -> JsonObject:
    if not user.attachments:
        return {"role": "user", "content": user.text}
    said = [{"type": "text", "text": user.text}] if user.text else []
    return {"role": "user", "content": [*said, *map(_write_attachment, user.attachments)]}


def _echoed_call(call: JsonObject) -> JsonObject:
    function = get(call, "function", dict)
    arguments = common.text_arguments(function.get("arguments"))
    return {**call, "type": "function", "function": {**function, "arguments": arguments}}


def _write_message(played: AnsweredReply) -> JsonObject:
    fields, calls = played.native, None
    if isinstance(fields, dict):
        calls = played.echo(fields.get("tool_calls", []), lambda _: True, "id")
    if calls is None:
        fields = {"content": "\n\n".join(played.said()) or None}
        calls = []
        for call_id, call in played.calls():
            calls.append({"id": call_id, "function": {"name": call.name, "arguments": as_text(call.arguments)}})
    if calls:
        return {"role": "assistant", "content": None, **fields, "tool_calls": list(map(_echoed_call, calls))}
    return {"role": "assistant", **fields, "content": fields.get("content") or ""}


def _fill_in_reasoning(messages: list[JsonObject]) -> None:
    """Some vendors refuse a call that comes without the reasoning behind it, even if their model did not write it."""
    for message in messages:
        if message.get("tool_calls"):
            message.setdefault("reasoning_content", "")


def write_request(request: Request, model: str, fields: JsonObject) -> JsonObject:
    writer = RequestWriter(request, PROTOCOL)
    messages: list[JsonObject] = []
    if request.system and not writer.keeps_prompt:
        messages.append({"role": "system", "content": request.system})
    for entry in writer.conversation():
        if isinstance(entry, User):
            messages.append(writer.native(entry) or _write_user(entry))
        elif isinstance(entry, AnsweredReply):
            messages.append(_write_message(entry))
            for call_id, result in entry.answers():
                content = writer.native(result) or as_text(result.content)
                messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
        else:
            messages.append(entry)
    if _WANTS_REASONING_BACK.search(model):
        _fill_in_reasoning(messages)
    body = {**writer.fields(_write_controls, fields), "model": model, "messages": messages}
    writer.set_tools(body, list(map(_write_tool, request.tools)))
    if request.stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return body


# Reading a request


def _read_controls(body: JsonObject, reader: RequestReader) -> None:
    reader.control(
        parallel_calls=optional(body, "parallel_tool_calls", bool),
        output_limit=optional(body, "max_completion_tokens", int) or optional(body, "max_tokens", int),
        temperature=number(body, "temperature"),
        top_p=number(body, "top_p"),
        presence_penalty=number(body, "presence_penalty"),
        frequency_penalty=number(body, "frequency_penalty"),
        seed=optional(body, "seed", int),
        stop=common.texts(body, "stop"),
        effort=get(body, "reasoning_effort", str),
        verbosity=get(body, "verbosity", str),
        service_tier=get(body, "service_tier", str),
    )
    openai_shared.read_choice(body.get("tool_choice") or body.get("function_call"), reader)
    answer_format = get(body, "response_format", dict)
    openai_shared.read_answer_format(answer_format.get("type"), get(answer_format, "json_schema", dict), reader)
    optional(body, "stream_options", dict)  # `split_stream` reads it
    reader.other_fields(body, _TRANSLATED, _FEATURES)


def _read_attachment(part: JsonObject) -> Attachment | None:
    if part.get("type") == "file":
        file = get(part, "file", dict)
        return media.from_url(get(file, "file_data", str), media.PDF, get(file, "filename", str))
    image = part.get("image_url")
    if isinstance(image, dict):
        image = image.get("url")
    return media.from_url(image, "image/jpeg") if isinstance(image, str) else None


def _read_text(message: JsonObject) -> str:
    if not isinstance(message.get("content"), list):
        return get(message, "content", str)
    pieces = []
    for part in parts_of(message, "content"):
        if part.get("type") in ("text", "refusal"):
            pieces.append(get(part, part["type"], str))
    return "".join(pieces)


def _read_message(message: JsonObject) -> Assistant:
    calls = []
    for call in objects(message, "tool_calls"):
        calls.append(common.read_call(get(call, "function", dict), "arguments", call.get("id")))
    legacy = get(message, "function_call", dict)
    if legacy:
        calls.append(common.read_call(legacy, "arguments", ""))
    refusal = get(message, "refusal", str)
    return Assistant(
        text=_read_text(message) or refusal,
        calls=tuple(calls),
        stop="refused" if refusal else "end",
        protocol=PROTOCOL,
        native={key: message[key] for key in _ECHOED if message.get(key) not in (None, [])},
    )


def _read_entry(message: JsonObject, reader: RequestReader) -> None:
    role = message.get("role")
    if role == "assistant":
        reader.reply(_read_message(message))
    elif role in ("tool", "function"):
        result = openai_shared.read_result(message, "content", reader, _read_attachment)
        reader.result(result, message.get("tool_call_id"), get(message, "name", str))
    elif role == "user":
        parts = parts_of(message, "content")
        reader.user(parts, _read_attachment, None if is_plain(parts) and "name" not in message else message)
    elif role in ("system", "developer"):
        reader.prompt(reader.text_of(parts_of(message, "content")), message)
    else:
        raise unknown_role(role)


def result_attachments(native: Json) -> list[Attachment]:
    return list(filter(None, map(_read_attachment, native)))


def read_request(body: Json) -> Reading:
    body = request_object(body)
    reader = RequestReader(PROTOCOL)
    _read_controls(body, reader)
    openai_shared.read_tools(objects(body, "tools") or objects(body, "functions"), reader)
    for message in objects(body, "messages", required=True):
        _read_entry(message, reader)
    return reader.finish(body, "messages", "functions", "function_call")


# Replies


def _finish_reason(reply: Assistant, message: JsonObject) -> str:
    if reply.stop != "end" and not message["refusal"]:
        return _FINISH_REASONS[reply.stop]
    return "tool_calls" if reply.calls else "stop"


def write_reply(reply: Assistant, model: str, reply_id: str) -> JsonObject:
    message = {"refusal": None, **_write_message(round_of(reply, PROTOCOL, reply_id, set()))}
    if reply.stop == "refused" and reply.text and reply.protocol != PROTOCOL:
        message |= {"content": None, "refusal": reply.text}
    usage = reply.usage or Usage()
    return {
        "id": f"chatcmpl-{reply_id}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": _finish_reason(reply, message)}],
        "usage": {
            "prompt_tokens": usage.all_input,
            "prompt_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
            "completion_tokens": usage.all_output,
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.total,
        },
    }


def read_usage(body: JsonObject) -> Usage | None:
    usage = body.get("usage")
    inputs, outputs = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    if inputs is None or outputs is None:
        return None
    # Some servers count thinking in the total alone.
    hidden = max(0, (count(usage, "total_tokens") or 0) - inputs - outputs)
    return common.split_usage(
        inputs,
        count(usage, "prompt_tokens_details", "cached_tokens") or count(usage, "prompt_cache_hit_tokens"),
        count(usage, "prompt_tokens_details", "cache_write_tokens") or count(usage, "cache_creation_input_tokens"),
        outputs + hidden,
        count(usage, "completion_tokens_details", "reasoning_tokens") or hidden,
    )


def _read_stop(choice: JsonObject, message: JsonObject) -> Stop:
    reasons = {get(choice, "finish_reason", str).lower(), get(choice, "native_finish_reason", str).lower()}
    if message.get("refusal") or "content_filter" in reasons:
        return "refused"
    if reasons & _CUT:
        return "truncated"
    if "malformed_function_call" in reasons:
        return "malformed"
    if not message or reasons & {"error", "insufficient_system_resource"}:
        raise Unreadable("it holds no finished message")
    return "end"


@common.reads_reply
def read_reply(body: JsonObject) -> Assistant:
    common.raise_embedded_error(body)
    choice = common.first_object(body, "choices")
    common.raise_embedded_error(choice)
    message = get(choice, "message", dict)
    return replace(
        _read_message(message),
        stop=_read_stop(choice, message),
        usage=read_usage(body),
        model=get(body, "model", str),
        served=common.labels(body, ["service_tier"]),
    )


# Streams


def split_stream(body: JsonObject, asked: JsonObject) -> list[Json]:
    head = {**without(body, "choices", "usage"), "object": "chat.completion.chunk"}
    choice = body["choices"][0]
    message = choice["message"]
    deltas: list[JsonObject] = [{"role": "assistant", "content": "" if message["content"] is not None else None}]
    said = present(without(message, "role", "tool_calls"))
    if said:
        deltas.append(said)
    for index, call in enumerate(message.get("tool_calls", ())):
        function = call["function"]
        deltas.append({"tool_calls": [{**call, "index": index, "function": {**function, "arguments": ""}}]})
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": function["arguments"]}}]})
    events: list[Json] = []
    for delta in deltas:
        events.append({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]})
    events.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    if get(asked, "stream_options", dict).get("include_usage"):
        events.append({**head, "choices": [], "usage": body["usage"]})
    return [*events, DONE]


class _StreamedCall:
    def __init__(self) -> None:
        self._fields: JsonObject = {"id": "", "type": "function"}
        self._function: JsonObject = {"name": ""}
        self._arguments: list[str] = []

    def goes_on_in(self, piece: JsonObject) -> bool:
        """Some servers give no index, or the same to each call, so a new id or name tells of a new call."""
        if piece.get("id") and self._fields["id"]:
            return bool(piece["id"] == self._fields["id"])
        return piece.get("index") is not None or not get(piece, "function", dict).get("name")

    def add(self, piece: JsonObject) -> None:
        function = get(piece, "function", dict)
        self._fields |= present(without(piece, "index", "function"))
        self._function |= present(without(function, "arguments"))
        self._arguments.append(as_text(function.get("arguments") or ""))

    def whole(self) -> JsonObject:
        return {**self._fields, "function": {**self._function, "arguments": "".join(self._arguments)}}


def _join_calls(pieces: list[JsonObject]) -> list[JsonObject]:
    calls: list[_StreamedCall] = []
    latest: dict[int | None, _StreamedCall] = {}  # by index; under None, the latest of all
    for piece in pieces:
        index = optional(piece, "index", int)
        if index not in latest or not latest[index].goes_on_in(piece):
            calls.append(_StreamedCall())
            latest[index] = latest[None] = calls[-1]
        latest[index].add(piece)
    return [call.whole() for call in calls]


def _join_thoughts(pieces: list[JsonObject]) -> list[JsonObject]:
    """Neighbouring pieces of one kind are one thought, which its signature closes."""
    groups: list[list[JsonObject]] = []
    for piece in pieces:
        last = groups[-1][-1] if groups else {}
        same_place = (last.get("type"), last.get("index")) == (piece.get("type"), piece.get("index"))
        if groups and same_place and not last.get("signature") and "data" not in piece:
            groups[-1].append(piece)
        else:
            groups.append([piece])
    thoughts = []
    for group in groups:
        thought = dict(group[0])
        for piece in group:
            thought |= present(piece)
        for key in thought.keys() & {"text", "summary", "thinking"}:
            thought[key] = _join_thought_text(group, key)
        thoughts.append(thought)
    return thoughts


def _join_thought_text(group: list[JsonObject], key: str) -> str:
    *earlier, last = (get(piece, key, str) for piece in group)
    before = "".join(earlier)
    repeated = group[-1].get("signature") and last == before  # LiteLLM sends the whole text again with its signature
    return before if repeated else before + last


def _join_deltas(deltas: list[JsonObject]) -> JsonObject:
    message: JsonObject = {"role": "assistant", "content": None}
    texts: dict[str, list[str]] = {key: [] for key in _STREAMED_TEXTS}
    lists: dict[str, list[JsonObject]] = {"tool_calls": [], "reasoning_details": [], "thinking_blocks": []}
    for delta in deltas:
        for key, value in delta.items():
            if key in lists:
                lists[key] += objects(delta, key)
            elif key in texts and value is not None:
                texts[key].append(_read_text({"content": value}))
            elif value is not None:
                message[key] = value
    for key, pieces in texts.items():
        if pieces:
            message[key] = "".join(pieces)
    message["tool_calls"] = _join_calls(lists["tool_calls"])
    message["reasoning_details"] = _join_thoughts(lists["reasoning_details"])
    message["thinking_blocks"] = [without(block, "index") for block in _join_thoughts(lists["thinking_blocks"])]
    return message


def join_stream(events: Sequence[Json]) -> JsonObject:
    body: JsonObject = {}
    ending: JsonObject = {}
    deltas = []
    for chunk in events:
        if chunk == DONE:
            continue
        choice = common.first_object(chunk, "choices")
        error = chunk.get("error") or choice.get("error")
        if error:
            return {"error": error}
        body |= present(without(chunk, "choices"))
        deltas.append(get(choice, "delta", dict))
        for key in ("finish_reason", "native_finish_reason"):
            if choice.get(key) is not None and not ending.get(key):
                ending[key] = choice[key]
    closed = DONE in events or (ending.get("finish_reason") and "usage" in body)
    if "finish_reason" not in ending or not closed:
        raise Cut
    return {**body, "object": "chat.completion", "choices": [{"index": 0, "message": _join_deltas(deltas), **ending}]}


def has_token(event: JsonObject) -> bool:
    delta = get(common.first_object(event, "choices"), "delta", dict)
    return any(without(delta, "role").values())
