"""What Gemini refuses."""

import base64
import re
from functools import lru_cache

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.simulator.refusals.rules import (
    State,
    is_base64,
    needed,
    objects,
    only,
    optional,
    require,
    words,
)

KEYS = words("""
    model stream contents systemInstruction tools toolConfig generationConfig safetySettings cachedContent serviceTier
    store labels cacheControl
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
_BYPASS = b"skip_thought_signature_validator"
_BYPASSES = (_BYPASS.decode().replace("_", "/"), base64.b64encode(_BYPASS).decode())
_COUNTS = "Please ensure that the number of function response parts is equal to the number of function call parts."


@lru_cache(maxsize=256)
def _camel(key: str) -> str:
    return re.sub("_([a-z])", lambda match: match[1].upper(), key)


def _fields(holder: JsonObject | None, known: frozenset[str] | tuple[str, ...], path: str = "") -> JsonObject:
    """Checks field names in either spelling, and drops nulls, as the vendor's server does."""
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
    if config.keys() & {"responseSchema", "responseJsonSchema"}:
        is_json = config.get("responseMimeType") in ("application/json", "text/x.enum")
        require(is_json, "A response schema needs the response mime type 'application/json'.")
    if "responseSchema" in config:
        _check_openapi(needed(config, "responseSchema", dict), "generationConfig.responseSchema.")
    require(body.get("contents"), "contents is not specified")


def _check_openapi(schema: JsonObject, path: str) -> None:
    fields = _fields(schema, _OPENAPI_KEYS, path)
    optional(fields, "type", str, path)
    inner = optional(fields, "properties", dict, path) or {}
    for name in inner:
        _check_openapi(needed(inner, name, dict, f"{path}properties."), f"{path}properties.{name}.")
    items = optional(fields, "items", dict, path)
    if items:
        _check_openapi(items, f"{path}items.")


def _check_declaration(written: JsonObject, path: str) -> None:
    fields = _fields(written, _DECLARATION_KEYS, path)
    name = needed(fields, "name", str, path)
    require(_NAME.fullmatch(name), f"{path}name: Invalid function name.")
    if "parameters" in fields:
        require("parametersJsonSchema" not in fields, f"{path}parameters_json_schema must not be set with parameters.")
        _check_openapi(needed(fields, "parameters", dict, path), f"{path}parameters.")


def _check_tools(body: JsonObject) -> None:
    if isinstance(body.get("tools"), dict):
        body = {"tools": [body["tools"]]}
    for path, tool in objects(body, "tools"):
        fields = _fields(tool, ("functionDeclarations",), path)
        for place, declaration in objects(fields, "functionDeclarations", path):
            _check_declaration(declaration, place)


def _checked_parts(content: JsonObject, path: str) -> list[tuple[str, JsonObject]]:
    parts = []
    for place, written in objects(content, "parts", path):
        part = _fields(written, _PART_KEYS, place)
        require(part, f"{path}parts must not be empty.")
        if "inlineData" in part:
            inline = _fields(needed(part, "inlineData", dict, place), ("mimeType", "data", "displayName"), place)
            needed(inline, "mimeType", str, f"{place}inlineData.")
            data = _standard_alphabet(needed(inline, "data", str, f"{place}inlineData."))
            require(is_base64(data), f"Invalid value at '{place}inline_data.data' (TYPE_BYTES).")
        parts.append((place, part))
    require(parts, f"{path}parts must not be empty.")
    return parts


def _standard_alphabet(encoded: str) -> str:
    """Converts URL-safe base64 to the standard alphabet, since the vendor takes either."""
    return encoded.replace("-", "+").replace("_", "/")


class _ContentChecker:
    """Checks one content after another."""

    def __init__(self) -> None:
        self.signatures: list[State] = []
        self.unsigned: list[State] = []  # only the steps since the user's last text must be signed
        self.last_role = ""
        self._calls: list[JsonObject] = []  # that have no results yet

    def add(self, content: JsonObject, path: str) -> None:
        role = _fields(content, ("role", "parts"), path).get("role", "user")
        require(role in ("user", "model"), "Please use a valid role: user, model.")
        parts = _checked_parts(content, path)
        results = [(place, part) for place, part in parts if "functionResponse" in part]
        if role == "model":
            self._model(parts)
        elif self._calls or results:
            self._results(results)
        else:
            self.unsigned = []
        self.last_role = role

    def _model(self, parts: list[tuple[str, JsonObject]]) -> None:
        require(not self._calls, _COUNTS)
        for path, part in parts:
            name = ""
            signature = _standard_alphabet(optional(part, "thoughtSignature", str, path) or "")
            if "functionCall" in part:
                name = self._call(part, path)
                if len(self._calls) == 1 and not signature:
                    self.unsigned.append(State(name, None, f"Function call `{name}` is missing a thought_signature."))
            if signature and signature not in _BYPASSES:
                self.signatures.append(State(name, signature, "Corrupted thought signature."))
        in_order = not self._calls or self.last_role == "user"
        require(in_order, "Please ensure that function call turn comes after a user turn.")

    def _call(self, part: JsonObject, path: str) -> str:
        call = _fields(needed(part, "functionCall", dict, path), ("id", "name", "args"), path)
        optional(call, "args", dict, f"{path}functionCall.")
        self._calls.append(call)
        return needed(call, "name", str, f"{path}functionCall.")

    def _results(self, results: list[tuple[str, JsonObject]]) -> None:
        require(self._calls, "Please ensure that function response turn comes immediately after a function call turn.")
        require(len(results) == len(self._calls), _COUNTS)
        for (path, part), call in zip(results, self._calls, strict=True):
            result = _fields(needed(part, "functionResponse", dict, path), ("id", "name", "response", "parts"), path)
            require(result.get("name"), f"{path}functionResponse.name: Name cannot be empty.")
            same = result["name"] == call["name"] and call.get("id") in (None, result.get("id"))
            require(same, f"{path}functionResponse: the id or name does not match the function call.")
            needed(result, "response", dict, f"{path}functionResponse.")
        self._calls = []


def check(body: JsonObject) -> list[State]:
    body = _fields(body, KEYS)
    _check_settings(body)
    _check_tools(body)
    optional(body, "systemInstruction", dict)
    conversation = _ContentChecker()
    for path, content in objects(body, "contents"):
        conversation.add(content, path)
    require(conversation.last_role == "user", "Requests ending with a model turn are not supported.")
    return conversation.signatures + conversation.unsigned
