"""OpenAI Responses. `native` is the reply's list of output items."""

import time
from collections.abc import Iterator, Sequence
from typing import Final

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text
from evalmatrix.transcript import Assistant, Attachment, Controls, Request, Stop, ToolSpec, Usage, User
from evalmatrix.wire import common, media, openai_shared, reply_checks
from evalmatrix.wire.common import Unreadable, count, get, number, objects, optional, parts_of, present
from evalmatrix.wire.failures import models_fault
from evalmatrix.wire.reading import Reading, RequestReader, is_plain, request_object, unknown_role
from evalmatrix.wire.sse import DONE, StreamCut
from evalmatrix.wire.writing import AnsweredReply, RequestWriter, round_of

PROTOCOL: Final = "openai-responses"
QUIRKS = openai_shared.QUIRKS._replace(
    limit_keys=("max_output_tokens",),
    nests_effort=True,
    strict_unless_told=True,
    stores_by_default=True,
    names_events=True,
)

_TRANSLATED = (
    *("model", "input", "instructions", "stream", "stream_options", "tools", "tool_choice", "parallel_tool_calls"),
    *("max_output_tokens", "temperature", "top_p", "reasoning", "text", "service_tier"),
)
_FEATURES = ("previous_response_id", "conversation", "prompt")
_TERMINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_BOTCHED_CALL = {"code": "tool_use_failed", "message": "The model wrote a tool call that cannot be read."}
_ENDINGS: dict[Stop, JsonObject] = {
    "end": {"status": "completed"},
    "truncated": {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}},
    "refused": {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}},
    "malformed": {"status": "failed", "error": _BOTCHED_CALL},  # OpenAI has no word for it; this is Groq's
}

write_error = openai_shared.write_error


def _is_call(item: JsonObject) -> bool:
    return item.get("type") == "function_call"


def _is_reasoning(item: JsonObject) -> bool:
    return item.get("type") == "reasoning"


def _is_hollow(item: JsonObject) -> bool:
    return _is_reasoning(item) and not (item.get("encrypted_content") or item.get("content"))


# Writing a request


def _write_choice(controls: Controls) -> Json:
    named = [{"type": "function", "name": name} for name in controls.tool_names]
    if not named:
        return controls.tool_choice
    if len(named) == 1 and controls.tool_choice == "required":
        return named[0]
    return {"type": "allowed_tools", "mode": controls.tool_choice or "auto", "tools": named}


def _write_controls(request: Request) -> JsonObject:
    controls = request.controls
    text: JsonObject = {"verbosity": controls.verbosity or None}
    if request.output_schema is not None:
        text["format"] = {"type": "json_schema", **openai_shared.write_schema(request)}
    elif controls.json_answer:
        text["format"] = {"type": "json_object"}
    fields = {
        "tool_choice": _write_choice(controls),
        "parallel_tool_calls": controls.parallel_calls,
        "max_output_tokens": controls.output_limit,
        "temperature": controls.temperature,
        "top_p": controls.top_p,
        "reasoning": {"effort": QUIRKS.efforts.get(controls.effort)},
        "text": text,
        "service_tier": controls.service_tier,
    }
    return present(fields)


def _write_tool(tool: ToolSpec) -> JsonObject:
    return {
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters,
        "strict": tool.strict,
    }


def _write_attachment(attachment: Attachment) -> JsonObject:
    if attachment.media_type != media.PDF:
        return {"type": "input_image", "image_url": media.to_url(attachment), "detail": "auto"}
    if attachment.url:
        return {"type": "input_file", "file_url": attachment.url}
    return {"type": "input_file", "filename": media.file_name(attachment), "file_data": media.to_url(attachment)}


def _write_user(user: User) -> JsonObject:
    if not user.attachments:
        return {"role": "user", "content": user.text}
    said = [{"type": "input_text", "text": user.text}] if user.text else []
    return {"role": "user", "content": [*said, *map(_write_attachment, user.attachments)]}


def _write_calls(played: AnsweredReply) -> list[JsonObject]:
    return [
        {"type": "function_call", "call_id": call_id, "name": call.name, "arguments": as_text(call.arguments)}
        for call_id, call in played.calls()
    ]


def _write_items(played: AnsweredReply, *, stored: bool) -> list[JsonObject]:
    items = played.echo(played.native, _is_call, "call_id")
    if items is None:
        said = [{"type": "message", "role": "assistant", "content": text} for text in played.said()]
        return said + _write_calls(played)
    for call in filter(_is_call, items):
        call["arguments"] = common.text_arguments(call.get("arguments"))
    while items and _is_reasoning(items[-1]):  # refused without the item that it led to
        items.pop()
    if not stored and any(map(_is_hollow, items)):
        # The server did not store this reasoning, so it is dropped. The other items' ids are refused without it.
        return [common.without(item, "id") for item in items if not _is_hollow(item)]
    return items


def write_request(request: Request, model: str, fields: JsonObject) -> JsonObject:
    writer = RequestWriter(request, PROTOCOL)
    body = writer.fields(_write_controls, fields)
    items: list[JsonObject] = []
    if not writer.keeps_prompt:
        body.pop("instructions", None)
        if request.system:  # not as `instructions`, which models from GPT-6.2 on put after the input and never cache
            items.append({"role": "system", "content": request.system})
    for entry in writer.conversation():
        if isinstance(entry, User):
            items.append(writer.native(entry) or _write_user(entry))
        elif isinstance(entry, AnsweredReply):
            items += _write_items(entry, stored=body.get("store") is not False)
            for call_id, result in entry.answers():
                output = writer.native(result) or as_text(result.content)
                items.append({"type": "function_call_output", "call_id": call_id, "output": output})
        else:
            items.append(entry)
    body |= {"model": model, "input": items}
    writer.set_tools(body, list(map(_write_tool, request.tools)))
    if request.stream:
        body["stream"] = True
    return body


# Reading a request


def _read_controls(body: JsonObject, reader: RequestReader) -> None:
    reasoning, text = get(body, "reasoning", dict), get(body, "text", dict)
    reader.control(
        parallel_calls=optional(body, "parallel_tool_calls", bool),
        output_limit=optional(body, "max_output_tokens", int),
        temperature=number(body, "temperature"),
        top_p=number(body, "top_p"),
        effort=get(reasoning, "effort", str),
        verbosity=get(text, "verbosity", str),
        service_tier=get(body, "service_tier", str),
    )
    openai_shared.read_choice(body.get("tool_choice"), reader)
    answer_format = get(text, "format", dict)
    openai_shared.read_answer_format(answer_format.get("type"), answer_format, reader)
    reader.other_fields(body, _TRANSLATED, _FEATURES)
    reader.other_fields(reasoning, ["effort"], path="reasoning.")
    reader.other_fields(text, ["format", "verbosity"], path="text.")


def _read_attachment(part: JsonObject) -> Attachment | None:
    if part.get("type") == "input_image":
        return media.from_url(get(part, "image_url", str), "image/jpeg")
    url = get(part, "file_data", str) or get(part, "file_url", str)
    return media.from_url(url, media.PDF, get(part, "filename", str))


def _read_items(items: list[JsonObject]) -> Assistant:
    stop: Stop = "end"
    calls, answer, commentary = [], [], []
    for item in items:
        if _is_call(item):
            calls.append(common.read_call(item, "arguments", item.get("call_id")))
        elif item.get("type", "message") == "message":
            parts = parts_of(item, "content")
            if any(part.get("type") == "refusal" for part in parts):
                stop = "refused"
            text = "".join(get(part, "text", str) or get(part, "refusal", str) for part in parts)
            if item.get("phase") == "commentary":
                commentary.append(text)
            else:
                answer.append(text)
    return Assistant(
        text="\n\n".join(filter(None, answer)),
        calls=tuple(calls),
        stop=stop,
        commentary="\n\n".join(filter(None, commentary)),
        protocol=PROTOCOL,
        native=items,
    )


def _read_message(item: JsonObject, reader: RequestReader) -> None:
    role, parts = item.get("role"), parts_of(item, "content")
    if role == "assistant":
        reader.reply(_read_items([item]))
    elif role == "user":
        reader.user(parts, _read_attachment, None if is_plain(parts) else item)
    elif role in ("system", "developer"):
        reader.prompt(reader.text_of(parts), item)
    else:
        raise unknown_role(role)


def _read_item(item: JsonObject, reader: RequestReader) -> None:
    kind = get(item, "type", str) or "message"
    if kind == "message":
        _read_message(item, reader)
    elif kind == "function_call_output":
        result = openai_shared.read_result(item, "output", reader, _read_attachment)
        reader.result(result, item.get("call_id"))
    elif kind in ("function_call", "reasoning"):
        reader.reply(_read_items([item]))
    else:
        reader.unknown_content(kind)
        if kind.endswith(("_output", "_response")):  # the agent's answer to a built-in tool
            reader.user([], _read_attachment, item)
        else:
            reader.reply(_read_items([item]))


def input_items(body: JsonObject) -> list[JsonObject]:
    if isinstance(body.get("input"), str):
        return [{"role": "user", "content": body["input"]}]
    return objects(body, "input", required=True)


def result_attachments(native: Json) -> list[Attachment]:
    return list(filter(None, map(_read_attachment, native)))


def read_request(body: Json) -> Reading:
    """Parses a request body. A server that stores items must first expand those that the body refers to by id."""
    body = request_object(body)
    reader = RequestReader(PROTOCOL)
    _read_controls(body, reader)
    openai_shared.read_tools(objects(body, "tools"), reader)
    reader.prompt(reader.text_of(parts_of(body, "instructions")))
    for item in input_items(body):
        _read_item(item, reader)
    return reader.finish(body, "input")


# Replies


def _write_output(played: AnsweredReply, reply_id: str) -> list[JsonObject]:
    reply = played.reply
    output: list[JsonObject] = []

    def add_message(part: JsonObject, **fields: str) -> None:
        head = {"type": "message", "id": f"msg_{reply_id}_{len(output)}", "status": "completed", "role": "assistant"}
        output.append({**head, "content": [part], **fields})

    if reply.commentary:
        add_message({"type": "output_text", "text": reply.commentary, "annotations": []}, phase="commentary")
    if reply.text and reply.stop == "refused":
        add_message({"type": "refusal", "refusal": reply.text})
    elif reply.text or not reply.calls:
        add_message({"type": "output_text", "text": reply.text, "annotations": []})
    for position, call in enumerate(_write_calls(played)):
        output.append({"id": f"fc_{reply_id}_{position}", "status": "completed", **call})
    return output


def write_reply(reply: Assistant, model: str, reply_id: str) -> JsonObject:
    played = round_of(reply, PROTOCOL, reply_id, set())
    output = played.echo(played.native, _is_call, "call_id")
    if output is None:
        output = _write_output(played, reply_id)
    refuses_in_words = reply.stop == "refused" and _read_items(output).stop == "refused"
    usage = reply.usage or Usage()
    return {
        "id": f"resp_{reply_id}",
        "object": "response",
        "created_at": int(time.time()),
        "error": None,
        "incomplete_details": None,
        **_ENDINGS["end" if refuses_in_words else reply.stop],
        "model": model,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage.all_input,
            "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
            "output_tokens": usage.all_output,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.total,
        },
    }


def _read_output(body: JsonObject) -> Assistant:
    fault = models_fault(body) if body.get("error") else None
    if fault:
        return fault
    common.raise_embedded_error(body)
    status = get(body, "status", str)
    if status not in ("", "completed", "incomplete"):
        raise Unreadable(f'its status is "{status[:60]}"')
    output = objects(body, "output", required=True)
    reply = _read_items(output)
    if any(item.get("status") == "failed" and item.get("type") in ("message", "function_call") for item in output):
        raise Unreadable("one of its items failed")
    why = get(body, "incomplete_details", dict).get("reason")
    if status != "incomplete" and not why and not any(item.get("status") == "incomplete" for item in output):
        return reply
    return replace(reply, stop="refused" if why == "content_filter" else "truncated")


def read_usage(body: JsonObject) -> Usage | None:
    counts = body.get("usage")
    return common.split_usage(
        count(counts, "input_tokens"),
        count(counts, "input_tokens_details", "cached_tokens"),
        count(counts, "input_tokens_details", "cache_write_tokens"),
        count(counts, "output_tokens"),
        count(counts, "output_tokens_details", "reasoning_tokens"),
    )


@common.reads_reply
def read_reply(body: JsonObject) -> Assistant:
    served = common.labels(body, ["service_tier"])
    return replace(_read_output(body), usage=read_usage(body), model=get(body, "model", str), served=served)


# Streams


def _part_events(part: JsonObject, place: JsonObject) -> Iterator[JsonObject]:
    family, key = ("refusal", "refusal") if part.get("type") == "refusal" else ("output_text", "text")
    text = part.get(key) or ""
    extra: JsonObject = {"logprobs": []} if key == "text" else {}
    yield {"type": "response.content_part.added", **place, "part": {**part, key: ""}}
    yield {"type": f"response.{family}.delta", **place, "delta": text, **extra}
    yield {"type": f"response.{family}.done", **place, key: text, **extra}
    yield {"type": "response.content_part.done", **place, "part": part}


def _summary_events(part: JsonObject, place: JsonObject) -> Iterator[JsonObject]:
    yield {"type": "response.reasoning_summary_part.added", **place, "part": {**part, "text": ""}}
    yield {"type": "response.reasoning_summary_text.delta", **place, "delta": part.get("text", "")}
    yield {"type": "response.reasoning_summary_text.done", **place, "text": part.get("text", "")}
    yield {"type": "response.reasoning_summary_part.done", **place, "part": part}


def _item_events(item: JsonObject, index: int) -> Iterator[JsonObject]:
    added = {"type": "response.output_item.added", "output_index": index}
    place = {"item_id": item.get("id", ""), "output_index": index}
    if _is_call(item):
        arguments = item.get("arguments") or ""
        yield {**added, "item": {**item, "status": "in_progress", "arguments": ""}}
        yield {"type": "response.function_call_arguments.delta", **place, "delta": arguments}
        yield {
            "type": "response.function_call_arguments.done",
            **place,
            "name": item.get("name"),
            "arguments": arguments,
        }
    elif item.get("type") == "message":
        yield {**added, "item": {**item, "status": "in_progress", "content": []}}
        for position, part in enumerate(parts_of(item, "content")):
            yield from _part_events(part, {**place, "content_index": position})
    elif _is_reasoning(item):
        yield {**added, "item": {**item, "summary": []}}
        for position, part in enumerate(parts_of(item, "summary")):
            yield from _summary_events(part, {**place, "summary_index": position})
    else:
        yield {**added, "item": item}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def split_stream(body: JsonObject, asked: JsonObject) -> list[Json]:
    unknown = dict.fromkeys(("usage", "error", "incomplete_details"))
    begun: JsonObject = {**body, **unknown, "status": "in_progress", "output": []}
    events: list[JsonObject] = [
        {"type": "response.created", "response": begun},
        {"type": "response.in_progress", "response": begun},
    ]
    for index, item in enumerate(body["output"]):
        events += _item_events(item, index)
    events.append({"type": f"response.{body['status']}", "response": body})
    for position, event in enumerate(events):
        event["sequence_number"] = position
    return events


def _whole_output(snapshot: list[JsonObject], finished: list[JsonObject], announced: int) -> list[JsonObject]:
    """Returns the final event's output or, if that is empty or lacks calls as on some servers, the streamed items.

    Raises `Rejected` if both hold fewer calls than the stream `announced`.
    """
    for output in (snapshot or finished, finished):
        if sum(map(_is_call, output)) >= announced:
            return output
    raise reply_checks.lost_call("the stream began one that it never finished")


def join_stream(events: Sequence[Json]) -> JsonObject:
    finished = []
    begun = 0  # calls
    has_arguments = False
    response = None
    for event in events:
        if event == DONE:
            continue
        kind = get(event, "type", str)
        if kind == "error" or event.get("error"):
            return {"error": event.get("error") or common.without(event, "type", "sequence_number") or "no explanation"}
        if kind == "response.output_item.added":
            begun += _is_call(get(event, "item", dict))
        elif kind.startswith("response.function_call_arguments."):
            has_arguments = True
        elif kind == "response.output_item.done":
            finished.append(get(event, "item", dict))
        elif kind in _TERMINAL_EVENTS:
            response = {"status": "completed", **get(event, "response", dict)}
            if kind != "response.completed":  # nothing that follows can make up for it
                response["status"] = kind.removeprefix("response.")
                return {**response, "output": response.get("output") or finished}
    if response is None:
        raise StreamCut
    announced = max(begun, sum(map(_is_call, finished)), has_arguments)
    return {**response, "output": _whole_output(objects(response, "output"), finished, announced)}


def has_token(event: JsonObject) -> bool:
    kind = get(event, "type", str)
    if kind == "response.output_item.added":
        return _is_call(get(event, "item", dict))
    return kind.endswith(".delta") and bool(event.get("delta"))
