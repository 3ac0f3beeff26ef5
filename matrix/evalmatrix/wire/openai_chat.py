"""OpenAI Chat Completions, and the servers that copy it. `native` is the reply's message."""

import json
import re
import time
from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text
from evalmatrix.transcript import Assistant, Attachment, Controls, Request, ToolSpec, Usage, User
from evalmatrix.wire import common, media, openai_shared, reply_checks
from evalmatrix.wire.common import Unreadable, count, get, number, objects, optional, parts_of, present, without
from evalmatrix.wire.reading import Reading, RequestReader, is_plain, request_object, unknown_role
from evalmatrix.wire.sse import DONE, StreamCut
from evalmatrix.wire.writing import AnsweredReply, RequestWriter, round_of

PROTOCOL: Final = "openai-chat"
QUIRKS = openai_shared.QUIRKS._replace(
    controls=openai_shared.QUIRKS.controls | {"presence_penalty", "frequency_penalty", "seed", "stop"},
    limit_keys=("max_completion_tokens", "max_tokens"),
)

# A reply's fields that are sent back in later requests: the standard ones, and compatible servers' reasoning state.
_ECHOED = (
    *("content", "refusal", "tool_calls"),
    *("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks", "extra_content"),
)
_WANTS_REASONING_BACK = re.compile("deepseek|kimi", re.IGNORECASE)
_FINISH_REASONS = {"truncated": "length", "refused": "content_filter", "malformed": "malformed_function_call"}
_TRANSLATED = (
    *("model", "messages", "stream", "stream_options", "tools", "functions", "tool_choice", "function_call", "n"),
    *("parallel_tool_calls", "max_tokens", "max_completion_tokens", "temperature", "top_p", "presence_penalty"),
    *("frequency_penalty", "seed", "stop", "reasoning_effort", "response_format", "verbosity", "service_tier"),
)
_FEATURES = ("audio", "web_search_options")
_CACHE_READS = (
    *(("prompt_tokens_details", "cached_tokens"), ("cached_tokens",)),
    *(("prompt_cache_hit_tokens",), ("cache_read_input_tokens",)),
)
_CACHE_WRITES = (("prompt_tokens_details", "cache_write_tokens"), ("cache_creation_input_tokens",))
_NOT_BLANK = re.compile(r"\S")
_DECODER = json.JSONDecoder()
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
    """Adds an empty `reasoning_content` to calls that lack one. Some vendors require it, whoever wrote the call."""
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


def _cached_beside_prompt(usage: Json, inputs: int, cached: int, unexplained: int) -> int:
    """The cached tokens that `prompt_tokens` leaves out, as it does at some gateways in front of Anthropic."""
    in_anthropics_words = count(usage, "cache_read_input_tokens") or count(usage, "cache_creation_input_tokens")
    if in_anthropics_words and cached > inputs:
        return cached
    if in_anthropics_words or cached > inputs or cached == unexplained:
        return min(cached, unexplained)
    return 0


def read_usage(body: JsonObject) -> Usage | None:
    usage = body.get("usage")
    inputs, outputs = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    if inputs is None or outputs is None:
        return None
    read = max(count(usage, *path) or 0 for path in _CACHE_READS)
    written = max(count(usage, *path) or 0 for path in _CACHE_WRITES)
    total = count(usage, "total_tokens") or 0
    inputs += _cached_beside_prompt(usage, inputs, read + written, max(0, total - inputs - outputs))
    hidden = max(0, total - inputs - outputs)  # some servers count thinking in the total alone
    reasoning = count(usage, "completion_tokens_details", "reasoning_tokens")
    if reasoning and hidden > reasoning:  # so the rest is something else, at a price that we cannot know
        return None
    return common.split_usage(inputs, read, written, outputs + hidden, reasoning or hidden)


def _finish_reasons(choice: JsonObject) -> list[str]:
    """Returns a choice's finish reasons. OpenRouter adds its upstream's, which may be unknown and still harmless."""
    native = get(choice, "native_finish_reason", str)
    tells = native.lower() in reply_checks.STOPS or "error" in native.lower()
    return [get(choice, "finish_reason", str), native if tells else ""]


def _one_message(choices: list[JsonObject]) -> JsonObject:
    """Merges several choices into one message. Some proxies put the text and the calls in separate choices."""
    message: JsonObject = {}
    for choice in choices:
        common.raise_embedded_error(choice)
        part = get(choice, "message", dict)
        if not message:
            message = part
            continue
        text = "\n\n".join(filter(None, map(_read_text, (message, part))))
        calls = [*objects(message, "tool_calls"), *objects(part, "tool_calls")]
        message = message | present(part) | {"content": text or None, "tool_calls": calls}
    return message


@common.reads_reply
def read_reply(body: JsonObject) -> Assistant:
    common.raise_embedded_error(body)
    choices = objects(body, "choices")
    message = _one_message(choices)
    reply = _read_message(message)
    reason = reply_checks.most_severe(reason for choice in choices for reason in _finish_reasons(choice))
    stop = "refused" if reply.stop == "refused" else common.read_stop(reason, reply)
    if not message and stop == "end":
        raise Unreadable("it holds no finished message")
    return replace(
        reply,
        stop=stop,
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


def _objects_in_a_row(text: str) -> list[str]:
    """Splits concatenated JSON values. Returns `[text]` if it holds one value, or anything that is not JSON."""
    values, start = [], 0
    while found := _NOT_BLANK.search(text, start):
        try:
            _, start = _DECODER.raw_decode(text, found.start())
        except (ValueError, RecursionError):
            return [text]
        values.append(text[found.start() : start])
    return values if len(values) > 1 else [text]


class _StreamedCall:
    def __init__(self) -> None:
        self._fields: JsonObject = {"id": "", "type": "function"}
        self._function: JsonObject = {"name": ""}
        self._arguments: list[str] = []
        self._times_named = 0

    def goes_on_in(self, piece: JsonObject) -> bool:
        """Whether a piece continues this call. Some servers reuse or omit the index and id, or repeat the name."""
        function = get(piece, "function", dict)
        if piece.get("id") and self._fields["id"] and piece["id"] != self._fields["id"]:
            return False
        name = function.get("name")
        if name and self._function["name"] and name != self._function["name"]:
            if self._arguments or piece.get("id"):
                return False
            raise reply_checks.lost_call("one was given two names")
        return piece.get("index") is not None or bool(piece.get("id") and self._fields["id"]) or not name

    def add(self, piece: JsonObject) -> None:
        function = get(piece, "function", dict)
        self._fields |= present(without(piece, "index", "function"))
        self._function |= present(without(function, "arguments"))
        self._times_named += bool(function.get("name"))
        if function.get("arguments"):
            self._arguments.append(as_text(function["arguments"]))

    def whole(self) -> list[JsonObject]:
        """Returns the finished call, or several if the name was repeated and the arguments are several JSON values."""
        arguments = "".join(self._arguments)
        each = _objects_in_a_row(arguments) if self._times_named > 1 else [arguments]
        return [{**self._fields, "function": {**self._function, "arguments": text}} for text in each]


def _join_calls(pieces: list[JsonObject]) -> list[JsonObject]:
    calls: list[_StreamedCall] = []
    latest: dict[int | None, _StreamedCall] = {}  # by index; under None, the latest of all
    for piece in pieces:
        index = optional(piece, "index", int)
        if index not in latest or not latest[index].goes_on_in(piece):
            calls.append(_StreamedCall())
            latest[index] = latest[None] = calls[-1]
        latest[index].add(piece)
    return [whole for call in calls for whole in call.whole()]


def _join_thoughts(pieces: list[JsonObject]) -> list[JsonObject]:
    """Joins neighbouring pieces of one kind into a thought. A signature ends the thought."""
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
    legacy = []
    for delta in deltas:
        for key, value in delta.items():
            if key in lists:
                lists[key] += objects(delta, key)
            elif key == "function_call" and value:
                legacy.append({"function": get(delta, key, dict)})
            elif key in texts and value is not None:
                texts[key].append(_read_text({"content": value}))
            elif value is not None:
                message[key] = value
    for key, pieces in texts.items():
        if pieces:
            message[key] = "".join(pieces)
    message["tool_calls"] = _join_calls(lists["tool_calls"] or legacy)
    message["reasoning_details"] = _join_thoughts(lists["reasoning_details"])
    message["thinking_blocks"] = [without(block, "index") for block in _join_thoughts(lists["thinking_blocks"])]
    return message


def _join_choice(pieces: list[JsonObject]) -> JsonObject:
    choice = {"message": _join_deltas([get(piece, "delta", dict) for piece in pieces])}
    endings = {}
    for key in ("finish_reason", "native_finish_reason"):
        reasons = [get(piece, key, str) for piece in pieces if piece.get(key) is not None]
        if reasons:
            endings[key] = reply_checks.most_severe(reasons)
    return choice | endings


def join_stream(events: Sequence[Json]) -> JsonObject:
    body: JsonObject = {}
    pieces: dict[int, list[JsonObject]] = {}  # by the index of their choice
    for chunk in events:
        if chunk == DONE:
            continue
        if chunk.get("error"):
            return {"error": chunk["error"]}
        body |= present(without(chunk, "choices"))
        for piece in objects(chunk, "choices"):
            if piece.get("error"):
                return {"error": piece["error"]}
            pieces.setdefault(get(piece, "index", int), []).append(piece)
    choices = [{"index": index, **_join_choice(each)} for index, each in pieces.items()]
    reasons = [choice["finish_reason"] for choice in choices if "finish_reason" in choice]
    closed = DONE in events or (any(reasons) and "usage" in body)
    if not reasons or not closed:
        raise StreamCut
    return {**body, "object": "chat.completion", "choices": choices}


def has_token(event: JsonObject) -> bool:
    delta = get(common.first_object(event, "choices"), "delta", dict)
    return any(without(delta, "role").values())
