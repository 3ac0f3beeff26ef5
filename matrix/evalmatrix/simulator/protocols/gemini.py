"""Gemini generateContent."""

import base64
import re
from functools import lru_cache

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.simulator.protocols.wire import (
    Answer,
    Reading,
    Refused,
    State,
    declared,
    needed,
    objects,
    only,
    optional,
    require,
    text_of,
    words,
)

KEYS = words("""
    model contents systemInstruction tools toolConfig generationConfig safetySettings cachedContent serviceTier store
    labels
""")
_GENERATION_KEYS = words("""
    temperature topP topK candidateCount maxOutputTokens stopSequences responseLogprobs logprobs presencePenalty
    frequencyPenalty seed responseMimeType responseSchema responseJsonSchema responseModalities responseFormat
    mediaResolution thinkingConfig
""")
_DECLARATION_KEYS = words("name description parameters parametersJsonSchema response responseJsonSchema behavior")
_OPENAPI_KEYS = words("""
    type format title description nullable enum items minItems maxItems properties required minProperties
    maxProperties minLength maxLength pattern example anyOf propertyOrdering default minimum maximum
""")
_PART_KEYS = words("text thought thoughtSignature functionCall functionResponse inlineData fileData partMetadata")
_UNKNOWN = 'Invalid JSON payload received. Unknown name "{}": Cannot find field.'
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}")
_STATUSES = {401: "UNAUTHENTICATED", 404: "NOT_FOUND"}
_BYPASS = b"skip_thought_signature_validator"
_BYPASSES = (_BYPASS.decode().replace("_", "/"), base64.b64encode(_BYPASS).decode())
_COUNTS = "Please ensure that the number of function response parts is equal to the number of function call parts."


def error(refused: Refused) -> JsonObject:
    status = _STATUSES.get(refused.status, "INVALID_ARGUMENT")
    return {"error": {"code": refused.status, "message": str(refused), "status": status}}


@lru_cache(maxsize=256)
def _camel(key: str) -> str:
    return re.sub("_([a-z])", lambda match: match[1].upper(), key)


def _fields(holder: JsonObject | None, known: frozenset[str] | tuple[str, ...], path: str = "") -> JsonObject:
    """The server takes each name in both spellings, and null for a field that is left out."""
    fields = {_camel(key): value for key, value in (holder or {}).items() if value is not None}
    only(fields, known, _UNKNOWN, path)
    return fields


def _check_settings(body: JsonObject) -> None:
    config = _fields(optional(body, "generationConfig", dict), _GENERATION_KEYS, "generationConfig.")
    thinking = _fields(optional(config, "thinkingConfig", dict), ("thinkingLevel", "thinkingBudget", "includeThoughts"))
    both = "thinkingLevel" in thinking and "thinkingBudget" in thinking
    require(not both, "You can only set one of thinking budget and thinking level.")
    level = (optional(thinking, "thinkingLevel", str) or "low").upper()
    require(level in ("MINIMAL", "LOW", "MEDIUM", "HIGH", "XHIGH"), "Invalid value at 'thinking_level'.")
    require(body.get("contents"), "contents is not specified")


def _check_openapi(schema: JsonObject, path: str) -> None:
    fields = _fields(schema, _OPENAPI_KEYS, path)
    optional(fields, "type", str, path)
    inner = optional(fields, "properties", dict, path) or {}
    for name in inner:
        _check_openapi(needed(inner, name, dict, f"{path}properties."), f"{path}properties.{name}.")
    if items := optional(fields, "items", dict, path):
        _check_openapi(items, f"{path}items.")


def _declaration(written: JsonObject, path: str) -> Json:
    fields = _fields(written, _DECLARATION_KEYS, path)
    name = needed(fields, "name", str, path)
    require(_NAME.fullmatch(name), f"{path}name: Invalid function name.")
    if "parameters" in fields:
        require("parametersJsonSchema" not in fields, f"{path}parameters_json_schema must not be set with parameters.")
        _check_openapi(needed(fields, "parameters", dict, path), f"{path}parameters.")
    return declared(name, fields, fields.get("parametersJsonSchema") or fields.get("parameters") or {})


def _read_model(parts: list[tuple[str, JsonObject]], reading: Reading) -> tuple[list[JsonObject], list[State]]:
    """The calls, and the signature that is missing from the first, if it is."""
    calls, missing = list[JsonObject](), []
    for path, part in parts:
        name, signature = "", optional(part, "thoughtSignature", str, path)
        if "functionCall" in part:
            calls.append(_fields(needed(part, "functionCall", dict, path), ("id", "name", "args"), path))
            name = needed(calls[-1], "name", str, f"{path}functionCall.")
            optional(calls[-1], "args", dict, f"{path}functionCall.")
            if len(calls) == 1 and not signature:
                missing.append(State(name, None, f"Function call `{name}` is missing a thought_signature."))
        # Signatures are bytes, and either base64 alphabet may spell them.
        if signature and (token := signature.replace("-", "+").replace("_", "/")) not in _BYPASSES:
            reading.states.append(State(name, token, "Corrupted thought signature."))
    return calls, missing


def _read_results(parts: list[tuple[str, JsonObject]], calls: list[JsonObject], reading: Reading) -> None:
    results = [(path, part) for path, part in parts if "functionResponse" in part]
    require(calls, "Please ensure that function response turn comes immediately after a function call turn.")
    require(len(results) == len(calls), _COUNTS)
    for (path, part), call in zip(results, calls, strict=True):
        result = _fields(needed(part, "functionResponse", dict, path), ("id", "name", "response", "parts"), path)
        require(result.get("name"), f"{path}functionResponse.name: Name cannot be empty.")
        same = result["name"] == call["name"] and call.get("id") in (None, result.get("id"))
        require(same, f"{path}functionResponse: the id or name does not match the function call.")
        response = needed(result, "response", dict, f"{path}functionResponse.")
        reading.history.hear(next(iter(response.values())) if set(response) in ({"output"}, {"error"}) else response)


def read(body: JsonObject) -> Reading:
    body = _fields(body, KEYS)
    _check_settings(body)
    reading, calls, unsigned, before = Reading(), list[JsonObject](), list[State](), ""
    history = reading.history
    for path, tool in objects({"tools": [tools]} if isinstance(tools := body.get("tools"), dict) else body, "tools"):
        for place, declaration in objects(_fields(tool, ("functionDeclarations",), path), "functionDeclarations", path):
            history.hear(_declaration(declaration, place))
    history.hear(text_of(optional(body, "systemInstruction", dict) or {}, "parts", "systemInstruction."))
    for path, content in objects(body, "contents"):
        role = _fields(content, ("role", "parts"), path).get("role", "user")
        require(role in ("user", "model"), "Please use a valid role: user, model.")
        parts = [(place, _fields(part, _PART_KEYS, place)) for place, part in objects(content, "parts", path)]
        require(parts and all(part for _, part in parts), f"{path}parts must not be empty.")
        if role == "model":
            require(not calls, _COUNTS)
            calls, missing = _read_model(parts, reading)
            require(not calls or before == "user", "Please ensure that function call turn comes after a user turn.")
            unsigned += missing
            history.replies += before != "model"
        elif calls or any("functionResponse" in part for _, part in parts):
            _read_results(parts, calls, reading)
            calls = []
        else:
            history.hear_user(text_of(content, "parts", path))
            unsigned = []  # only the steps since the last user text must be signed
        before = role
    require(before == "user", "Requests ending with a model turn are not supported.")
    reading.states += unsigned
    return reading


def write(answer: Answer) -> JsonObject:
    reply, number, usage, signer = answer
    parts: list[JsonObject] = [
        {"functionCall": {"id": f"call_{number}_{position}", "name": call.name, "args": call.arguments}}
        for position, call in enumerate(reply.calls)
    ]
    if parts:
        parts[0]["thoughtSignature"] = signer.sign(reply.calls[0].name)
        parts[:0] = [{"text": reply.text}] if reply.text else []
    else:
        parts = [{"text": reply.text, "thoughtSignature": signer.sign("")}]
    counts = {
        "promptTokenCount": usage.all_input,
        "cachedContentTokenCount": usage.cache_read,
        "candidatesTokenCount": usage.output,
        "thoughtsTokenCount": usage.reasoning,
        "totalTokenCount": usage.total,
    }
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}],
        "usageMetadata": {key: count for key, count in counts.items() if count},
        "modelVersion": signer.model,
        "responseId": f"sim{number}",
    }
