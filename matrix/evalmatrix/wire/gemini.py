"""Gemini generateContent. `native` is the list of parts of the reply's first candidate."""

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.transcript import Assistant, Request, Stop, Usage, User
from evalmatrix.wire import common as wire
from evalmatrix.wire.common import count, get, objects

_UNSIGNED = "skip_thought_signature_validator"  # the vendor's stand-in, for calls that its model did not write
_BLOCKED = "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR ESCALATION PUP_LIMITED_DISABLED"
_BOTCHED = "MALFORMED_FUNCTION_CALL UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS MALFORMED_RESPONSE"
_STOPS: dict[str, Stop] = {
    "STOP": "end",
    "MAX_TOKENS": "truncated",
    "CONTINUATION": "truncated",
    **dict.fromkeys(_BLOCKED.split(), "refused"),
    **dict.fromkeys(_BOTCHED.split(), "malformed"),
}


def _is_call(part: JsonObject) -> bool:
    return part.get("functionCall") is not None


def _parts(turn: wire.Turn) -> list[JsonObject]:
    if (parts := turn.echo(turn.reply.native, _is_call)) is not None:
        return [part for part in parts if any(part.values())]
    calls: list[JsonObject] = [
        {"functionCall": {"name": call.name, "args": wire.object_arguments(call)}} for call in turn.reply.calls
    ]
    if calls:
        calls[0]["thoughtSignature"] = _UNSIGNED
    return [{"text": text} for text in (turn.reply.commentary, turn.reply.text) if text] + calls


def encode(request: Request, model: str, params: JsonObject) -> JsonObject:
    """`model` is not in the body: it travels in the path."""
    contents: list[JsonObject] = []
    for turn in wire.turns(request.messages):
        if isinstance(turn, User):
            contents.append({"role": "user", "parts": [{"text": turn.text}]})
            continue
        if parts := _parts(turn):
            contents.append({"role": "model", "parts": parts})
        answers = []
        for call, result in zip((part["functionCall"] for part in parts if _is_call(part)), turn.results, strict=False):
            answer = {key: call[key] for key in ("id", "name") if call.get(key)}
            answer["response"] = {"error" if result.is_error else "output": result.content}
            answers.append({"functionResponse": answer})
        if answers:
            contents.append({"role": "user", "parts": answers})
    body = {**params, "contents": contents}
    if request.system:
        body["systemInstruction"] = {"parts": [{"text": request.system}]}
    declarations = [
        {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
        for tool in request.tools
    ]
    return wire.with_tools(body, [{"functionDeclarations": declarations}] if declarations else [])


def _usage(usage: Json) -> Usage | None:
    """Gemini leaves out the counts that are zero."""
    if (prompt := count(usage, "promptTokenCount")) is None:
        return None
    thoughts = count(usage, "thoughtsTokenCount") or 0
    return wire.split_usage(
        prompt + (count(usage, "toolUsePromptTokenCount") or 0),
        count(usage, "cachedContentTokenCount"),
        0,
        (count(usage, "candidatesTokenCount") or 0) + thoughts,
        thoughts,
    )


def decode(body: Json) -> Assistant:
    body = wire.reply_object(body)
    wire.raise_embedded_error(body)
    candidate = next(iter(objects(body, "candidates")), {})
    parts = objects(get(candidate, "content", dict), "parts")
    reason = get(candidate, "finishReason", str)
    if get(body, "promptFeedback", dict).get("blockReason"):
        stop: Stop = "refused"
    elif reason in _STOPS or (parts and not reason):
        stop = _STOPS.get(reason, "end")
    else:
        raise wire.garbled(f"it ended for the reason {reason[:60]}" if reason else "it holds no finished candidate")
    if stop == "malformed":
        parts = [part for part in parts if not _is_call(part)]
    calls = [get(part, "functionCall", dict) for part in parts if _is_call(part)]
    return Assistant(
        text="".join(get(part, "text", str) for part in parts if not part.get("thought")),
        calls=wire.read_calls([(call, get(call, "id", str)) for call in calls], "args"),
        stop=stop,
        commentary=get(candidate, "finishMessage", str) if stop == "malformed" else "",
        usage=_usage(body.get("usageMetadata")),
        model=get(body, "modelVersion", str),
        native=parts,
    )
