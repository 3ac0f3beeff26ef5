"""Gemini generateContent. `native` is the list of parts of the reply's first candidate.

The URL path gives the model's name and whether to stream. The server takes each field's name in camel case and in
snake case, and the SDKs mix the two.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Final

from msgspec.structs import replace

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.errors import Rejected
from evalmatrix.transcript import Assistant, Attachment, Request, Stop, ToolResult, ToolSpec, Usage, User
from evalmatrix.wire import common, media, reply_checks
from evalmatrix.wire.common import Unreadable, count, get, number, objects, optional, present, whole_number, without
from evalmatrix.wire.quirks import Quirks, SchemaRules
from evalmatrix.wire.reading import Reading, RequestReader, is_plain, request_object, unknown_role
from evalmatrix.wire.sse import DONE, StreamCut
from evalmatrix.wire.writing import AnsweredReply, RequestWriter, round_of

PROTOCOL: Final = "gemini"
_ENFORCED = (
    *("$schema", "$id", "$defs", "$ref", "$anchor", "type", "format", "title", "description", "enum", "items"),
    *("prefixItems", "minItems", "maxItems", "minimum", "maximum", "anyOf", "oneOf", "properties"),
    *("additionalProperties", "required", "default"),
)
QUIRKS = Quirks(
    name_pattern=r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}",
    name_rule="at most 128 letters, digits and _.:-, starting with a letter or _",
    dotted_names=True,
    not_at_root=(),
    schemas=SchemaRules(enforced=frozenset(_ENFORCED)),
    controls=frozenset(
        ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "seed", "stop", "json_answer")
    ),
    efforts={"minimal": "minimal", "low": "low", "medium": "medium", "high": "high", "xhigh": "xhigh", "max": "xhigh"},
    limit_keys=("maxOutputTokens",),
    nests_settings=True,
)
TOP_LEVEL = ("toolConfig", "safetySettings", "store", "serviceTier", "labels", "cacheControl", "modelArmorConfig")

_UNSIGNED = "skip_thought_signature_validator"  # the vendor's stand-in, for calls that its model did not write
_FINISH_REASONS = {
    "end": "STOP",
    "truncated": "MAX_TOKENS",
    "refused": "SAFETY",
    "malformed": "MALFORMED_FUNCTION_CALL",
}
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_CHOICES = {"AUTO": "auto", "VALIDATED": "auto", "NONE": "none", "ANY": "required"}
_TRANSLATED = ("model", "stream", "contents", "systemInstruction", "tools", "toolConfig", "generationConfig")
_TRANSLATED_CONFIG = (
    *("maxOutputTokens", "temperature", "topP", "topK", "presencePenalty", "frequencyPenalty", "seed", "stopSequences"),
    *("thinkingConfig", "responseMimeType", "responseSchema", "responseJsonSchema", "responseModalities"),
    "candidateCount",
)
_COUNTED = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


@lru_cache(maxsize=256)
def camel_case(key: str) -> str:
    return re.sub("_([a-z])", lambda match: match[1].upper(), key)


def _fields(holder: JsonObject) -> JsonObject:
    """`holder` in camel case, and without nulls."""
    return {camel_case(key): value for key, value in holder.items() if value is not None}


def _inner(holder: JsonObject, key: str) -> JsonObject:
    return _fields(get(holder, key, dict))


def _is_call(part: JsonObject) -> bool:
    return part.get("functionCall") is not None


# Writing a request


def _write_calling(request: Request) -> JsonObject:
    controls = request.controls
    mode = _MODES.get(controls.tool_choice, "")
    # AUTO takes no list of names, and does not enforce the tools' schemas.
    if mode in ("", "AUTO") and (controls.tool_names or any(tool.strict for tool in request.tools)):
        mode = "VALIDATED"
    return present({"mode": mode, "allowedFunctionNames": list(controls.tool_names)})


def _write_controls(request: Request) -> JsonObject:
    controls = request.controls
    config: JsonObject = {
        "maxOutputTokens": controls.output_limit,
        "temperature": controls.temperature,
        "topP": controls.top_p,
        "topK": controls.top_k,
        "presencePenalty": controls.presence_penalty,
        "frequencyPenalty": controls.frequency_penalty,
        "seed": controls.seed,
        "stopSequences": list(controls.stop) or None,
        "responseJsonSchema": request.output_schema,
    }
    if controls.effort in QUIRKS.efforts:
        config["thinkingConfig"] = {"thinkingLevel": QUIRKS.efforts[controls.effort].upper()}
    if request.output_schema is not None or controls.json_answer:
        config["responseMimeType"] = "application/json"
    calling = _write_calling(request)
    if calling:
        return {"generationConfig": config, "toolConfig": {"functionCallingConfig": calling}}
    return {"generationConfig": config}


def _write_tool(tool: ToolSpec) -> JsonObject:
    return {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}


def _write_attachment(attachment: Attachment) -> JsonObject:
    if attachment.url:
        return {"fileData": {"mimeType": attachment.media_type, "fileUri": attachment.url}}
    return {"inlineData": {"mimeType": attachment.media_type, "data": media.to_base64(attachment)}}


def _write_user(user: User) -> list[JsonObject]:
    said = [{"text": user.text}] if user.text or not user.attachments else []
    return [*said, *map(_write_attachment, user.attachments)]


def _write_text(played: AnsweredReply) -> list[JsonObject]:
    return [{"text": "\n\n".join(played.said())}] if played.said() else []


def _write_history(played: AnsweredReply) -> list[JsonObject]:
    parts = played.echo(played.native, _is_call)
    if parts is not None:
        return [part for part in parts if any(part.values())]
    calls: list[JsonObject] = []
    for call in played.reply.calls:
        calls.append({"functionCall": {"name": call.name, "args": common.object_arguments(call)}})
    if calls:
        calls[0]["thoughtSignature"] = _UNSIGNED
    return _write_text(played) + calls


def _write_round(played: AnsweredReply, writer: RequestWriter) -> Iterator[JsonObject]:
    parts = _write_history(played)
    if parts:
        yield {"role": "model", "parts": parts}
    answers = []
    for part, result in zip(filter(_is_call, parts), played.results, strict=False):
        call = part["functionCall"]
        key = "error" if result.is_error else "output"
        answer = writer.native(result) or {"response": {key: result.content}}
        which_call = present({"id": call.get("id"), "name": call.get("name")})
        answers.append({"functionResponse": which_call | answer})
    if answers:
        yield {"role": "user", "parts": answers}


def write_request(request: Request, model: str, fields: JsonObject) -> JsonObject:
    writer = RequestWriter(request, PROTOCOL)
    contents: list[JsonObject] = []
    for entry in writer.conversation():
        if isinstance(entry, User):
            contents.append({"role": "user", "parts": writer.native(entry) or _write_user(entry)})
        elif isinstance(entry, AnsweredReply):
            contents += _write_round(entry, writer)
        else:
            contents.append(entry)
    body = {**writer.fields(_write_controls, fields), "contents": contents}
    writer.set_prompt(body, "systemInstruction", {"parts": [{"text": request.system}]})
    declarations = list(map(_write_tool, request.tools))
    writer.set_tools(body, [{"functionDeclarations": declarations}] if declarations else [])
    return body


# Reading a request


def json_schema(openapi: Json) -> Json:
    """Converts a schema from Gemini's OpenAPI dialect, with `STRING` and `nullable`, to JSON Schema."""
    if not isinstance(openapi, dict):
        return openapi
    schema = without(_fields(openapi), "nullable", "propertyOrdering")
    if isinstance(schema.get("type"), str):
        kind = schema["type"].lower()
        schema["type"] = [kind, "null"] if openapi.get("nullable") else kind
    for key in _COUNTED:
        if str(schema.get(key)).isdecimal():  # 64-bit numbers travel as text
            schema[key] = int(schema[key])
    if isinstance(schema.get("properties"), dict):
        schema["properties"] = {name: json_schema(each) for name, each in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = json_schema(schema["items"])
    if isinstance(schema.get("anyOf"), list):
        schema["anyOf"] = list(map(json_schema, schema["anyOf"]))
    return schema


def _read_config(config: JsonObject, reader: RequestReader) -> None:
    thinking = _inner(config, "thinkingConfig")
    reader.control(
        output_limit=whole_number(config, "maxOutputTokens"),
        temperature=number(config, "temperature"),
        top_p=number(config, "topP"),
        top_k=whole_number(config, "topK"),
        presence_penalty=number(config, "presencePenalty"),
        frequency_penalty=number(config, "frequencyPenalty"),
        seed=whole_number(config, "seed"),
        stop=common.texts(config, "stopSequences"),
        effort=get(thinking, "thinkingLevel", str).lower(),
    )
    reader.output_schema = optional(config, "responseJsonSchema", dict)
    if "responseSchema" in config:
        reader.output_schema = json_schema(get(config, "responseSchema", dict))
    if reader.output_schema is None and config.get("responseMimeType") == "application/json":
        reader.control(json_answer=True)
    for modality in common.texts(config, "responseModalities"):
        if modality.upper() != "TEXT":
            reader.feature(f'output of the type "{modality}"')
    reader.other_fields(config, _TRANSLATED_CONFIG, path="generationConfig.")
    reader.other_fields(thinking, ["thinkingLevel"], path="thinkingConfig.")


def _listed(holder: JsonObject, key: str) -> list[JsonObject]:
    """Reads a list of objects, which may also be written as a single object."""
    return [holder[key]] if isinstance(holder.get(key), dict) else objects(holder, key)


def _read_tools(body: JsonObject, reader: RequestReader) -> None:
    calling = _inner(_inner(body, "toolConfig"), "functionCallingConfig")
    mode = get(calling, "mode", str).upper()
    reader.control(tool_choice=_CHOICES.get(mode), tool_names=common.texts(calling, "allowedFunctionNames"))
    for group in map(_fields, _listed(body, "tools")):
        for declared in map(_fields, _listed(group, "functionDeclarations")):
            schema = get(declared, "parametersJsonSchema", dict) or json_schema(get(declared, "parameters", dict))
            name, description = get(declared, "name", str), get(declared, "description", str)
            reader.tools.append(ToolSpec(name, description, schema, strict=mode == "VALIDATED"))
        for name, settings in without(group, "functionDeclarations").items():
            reader.builtin_tool(name, {name: settings})


def _parts_of(content: Json) -> list[JsonObject]:
    """The parts of a content, which a log may give as bare text or as the parts alone."""
    holder = content if isinstance(content, dict) and "text" not in content else {"parts": content}
    parts = []
    for part in common.parts_of(holder, "parts"):
        parts.append(_fields(without(part, "type")))
    return parts


def _read_attachment(part: JsonObject) -> Attachment | None:
    if "inlineData" in part:
        inline = _inner(part, "inlineData")
        return media.from_base64(get(inline, "mimeType", str), get(inline, "data", str))
    file = _inner(part, "fileData")
    return media.from_url(get(file, "fileUri", str), get(file, "mimeType", str))


def _read_parts(parts: list[JsonObject]) -> Assistant:
    pieces, calls = [], []
    for part in parts:
        if _is_call(part):
            call = get(part, "functionCall", dict)
            calls.append(common.read_call(call, "args", call.get("id")))
        elif not part.get("thought"):
            pieces.append(get(part, "text", str))
    return Assistant("".join(pieces), tuple(calls), protocol=PROTOCOL, native=parts)


def _read_result(answer: JsonObject, reader: RequestReader) -> None:
    response = answer.get("response", {})
    keys = list(response) if isinstance(response, dict) else []
    reader.text_of(_parts_of(answer.get("parts")), _read_attachment)  # only records media: the parts hold no text
    if keys == ["error"] and "parts" not in answer:
        result = ToolResult(response["error"], "failed")
    elif keys == ["output"] and "parts" not in answer:
        result = ToolResult(response["output"])
    else:
        result = ToolResult(response, native=without(answer, "id", "name"))
    reader.result(result, answer.get("id"), get(answer, "name", str))


def _read_user(parts: list[JsonObject], reader: RequestReader) -> None:
    said = []
    for part in parts:
        if "functionResponse" in part:
            _read_result(_inner(part, "functionResponse"), reader)
        else:
            said.append(part)
    if said:
        reader.user(said, _read_attachment, None if is_plain(said) else said)


def _read_content(content: Json, reader: RequestReader) -> None:
    role = content.get("role") if isinstance(content, dict) else None
    parts = _parts_of(content)
    if role in (None, "user", "function", "tool"):
        _read_user(parts, reader)
    elif role in ("model", "assistant"):
        reader.reply(_read_parts(parts))
        for part in parts:
            for key in without(part, "text", "thought", "thoughtSignature", "functionCall", "partMetadata"):
                reader.unknown_content(key)
    elif role in ("system", "developer"):
        reader.prompt(reader.text_of(parts), content)
    else:
        raise unknown_role(role)


def result_attachments(native: Json) -> list[Attachment]:
    return list(filter(None, map(_read_attachment, _parts_of(native.get("parts")))))


def read_request(body: Json) -> Reading:
    body = _fields(request_object(body))
    config = _inner(body, "config")  # a log of the SDK's arguments has the prompt and tools under `config`
    body = present({key: config.get(key) for key in ("systemInstruction", "tools")}) | body
    if "contents" not in body:
        raise Unreadable('"contents" is missing')
    if "generationConfig" in body:
        body["generationConfig"] = _inner(body, "generationConfig")
    reader = RequestReader(PROTOCOL)
    _read_config(get(body, "generationConfig", dict), reader)
    _read_tools(body, reader)
    reader.other_fields(body, _TRANSLATED, ["cachedContent"])
    reader.prompt(reader.text_of(_parts_of(body.get("systemInstruction"))))
    contents = body["contents"]
    for content in contents if isinstance(contents, list) else [contents]:
        _read_content(content, reader)
    return reader.finish(body, "contents")


# Replies


def write_reply(reply: Assistant, model: str, reply_id: str) -> JsonObject:
    """Builds a reply body. Gemini has no count of cache writes, so they are part of the prompt's count."""
    played = round_of(reply, PROTOCOL, reply_id, set())
    parts = played.echo(played.native, _is_call)
    if parts is None:
        parts = _write_text(played)
        for call_id, call in played.calls():
            parts.append({"functionCall": {"id": call_id, "name": call.name, "args": common.object_arguments(call)}})
    content = {"role": "model", "parts": parts or [{"text": ""}]}
    usage = reply.usage or Usage()
    counts = {
        "promptTokenCount": usage.all_input,
        "candidatesTokenCount": usage.output,
        "totalTokenCount": usage.total,
        "cachedContentTokenCount": usage.cache_read or None,
        "thoughtsTokenCount": usage.reasoning or None,
    }
    return {
        "candidates": [{"content": content, "finishReason": _FINISH_REASONS[reply.stop], "index": 0}],
        "usageMetadata": present(counts),
        "modelVersion": model,
        "responseId": reply_id,
    }


def _usage_metadata(body: JsonObject) -> JsonObject:
    metadata = _fields(body).get("usageMetadata")
    return _fields(metadata) if isinstance(metadata, dict) else {}


def read_usage(body: JsonObject) -> Usage | None:
    """Reads the usage, in which Gemini leaves out counts that are zero."""
    usage = _usage_metadata(body)
    prompt = count(usage, "promptTokenCount")
    if prompt is None:
        return None
    inputs = prompt + (count(usage, "toolUsePromptTokenCount") or 0)
    thoughts = count(usage, "thoughtsTokenCount") or 0
    outputs = (count(usage, "candidatesTokenCount") or 0) + thoughts
    return common.split_usage(inputs, count(usage, "cachedContentTokenCount"), 0, outputs, thoughts)


def _is_blocked(body: JsonObject) -> bool:
    return bool(_inner(body, "promptFeedback").get("blockReason"))


def _only_candidate(body: JsonObject) -> JsonObject:
    candidates = objects(body, "candidates")
    if len(candidates) > 1 or (candidates and candidates[0].get("index")):
        raise Rejected("the reply holds several candidates, and one was asked for; check the proxy at base_url")
    return _fields(candidates[0]) if candidates else {}


def _read_stop(body: JsonObject, reason: str, parts: list[JsonObject]) -> Stop:
    if _is_blocked(body):
        return "refused"
    if not reason and not parts:
        raise Unreadable("it holds no finished candidate")
    return common.read_stop(reason, _read_parts(parts))


@common.reads_reply
def read_reply(body: JsonObject) -> Assistant:
    common.raise_embedded_error(body)
    body = _fields(body)
    candidate = _only_candidate(body)
    parts = list(map(_fields, objects(get(candidate, "content", dict), "parts")))
    stop = _read_stop(body, get(candidate, "finishReason", str), parts)
    commentary = ""
    if stop == "malformed":
        parts = [part for part in parts if not _is_call(part)]
        commentary = get(candidate, "finishMessage", str)
    usage = _usage_metadata(body)
    served = {"service_tier": usage.get("serviceTier"), "traffic_type": usage.get("trafficType")}
    return replace(
        _read_parts(parts),
        stop=stop,
        commentary=commentary,
        usage=read_usage(body),
        model=get(body, "modelVersion", str),
        served=common.labels(served, list(served)),
    )


def write_error(status: int, message: str, code: str | None = None, param: str | None = None) -> JsonObject:
    name = _STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
    return {"error": {"code": status, "message": message, "status": name}}


# Streams


def split_stream(body: JsonObject, asked: JsonObject) -> list[Json]:
    """Returns the reply as a stream of one event, since each event is a partial reply."""
    return [body]


def _is_bare_text(part: JsonObject) -> bool:
    return "text" in part and part.keys() <= {"text", "thought"}


def _join_parts(parts: list[JsonObject]) -> list[JsonObject]:
    """Neighbouring texts become one. A part with a signature is never merged or dropped."""
    runs: list[list[JsonObject]] = []
    for part in parts:
        if _is_bare_text(part) and not part["text"]:
            continue
        last = runs[-1][-1] if runs else {}
        if _is_bare_text(part) and _is_bare_text(last) and part.get("thought") == last.get("thought"):
            runs[-1].append(part)
        else:
            runs.append([part])
    joined = []
    for run in runs:
        if len(run) == 1:
            joined.append(run[0])
        else:
            joined.append({**run[0], "text": "".join(get(part, "text", str) for part in run)})
    return joined


def join_stream(events: Sequence[Json]) -> JsonObject:
    body: JsonObject = {}
    candidate: JsonObject = {}
    parts: list[JsonObject] = []
    reasons = []
    for chunk in events:
        if chunk == DONE:
            continue
        if chunk.get("error"):
            return {"error": chunk["error"]}
        piece = _only_candidate(chunk)
        reasons.append(get(piece, "finishReason", str))
        body |= present(chunk)
        candidate |= present(piece)
        parts += objects(get(piece, "content", dict), "parts")
    if _is_blocked(body):
        return body
    candidate["finishReason"] = reply_checks.most_severe(reasons)
    if not candidate["finishReason"]:
        raise StreamCut
    return {**body, "candidates": [{**candidate, "content": {"role": "model", "parts": _join_parts(parts)}}]}


def has_token(event: JsonObject) -> bool:
    content = get(common.first_object(event, "candidates"), "content", dict)
    return any(any(part.values()) for part in objects(content, "parts"))
