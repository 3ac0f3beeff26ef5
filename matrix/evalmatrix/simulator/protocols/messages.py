"""Anthropic Messages."""

import re
from collections.abc import Iterator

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
    model messages max_tokens cache_control container inference_geo metadata output_config service_tier stop_sequences
    stream system thinking tool_choice tools speed diagnostics
""")
_TOOL_KEYS = words("""
    type name description input_schema strict cache_control allowed_callers defer_loading eager_input_streaming
    input_examples
""")
_BLOCK_KEYS = {
    "text": words("type text citations cache_control"),
    "thinking": words("type thinking signature"),
    "redacted_thinking": words("type data"),
    "tool_use": words("type id name input caller toolset_name cache_control"),
    "tool_result": words("type tool_use_id content is_error status toolset_name cache_control"),
}
_EXTRA = "{}: Extra inputs are not permitted"
_ID = re.compile(r"[A-Za-z0-9_-]+")
_UNANSWERED = "`tool_use` ids were found without `tool_result` blocks immediately after: {}"
_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 413: "request_too_large"}
MAX_CACHE_MARKERS = 4
MAX_STRICT_TOOLS, MAX_STRICT_OPTIONAL, MAX_STRICT_UNIONS = 20, 24, 16


def error(refused: Refused) -> JsonObject:
    details = {"type": _ERROR_TYPES.get(refused.status, "invalid_request_error"), "message": str(refused)}
    return {"type": "error", "error": details, "request_id": "req_sim"}


def _check_settings(body: JsonObject) -> None:
    only(body, KEYS, _EXTRA)
    most = needed(body, "max_tokens", int)
    require(most >= 1, "max_tokens: must be at least 1")
    thinking = optional(body, "thinking", dict) or {"type": "adaptive"}
    require(thinking.get("type") in ("adaptive", "enabled", "disabled", "between_tools"), "thinking.type: unsupported")
    choice = optional(body, "tool_choice", dict) or {"type": "auto"}
    require(choice.get("type") in ("auto", "any", "none", "tool"), "tool_choice.type: unsupported")
    if thinking["type"] == "enabled":
        budget = needed(thinking, "budget_tokens", int, "thinking.")
        require(1024 <= budget < most, "thinking.budget_tokens: must be at least 1024, and below `max_tokens`")
        require(choice["type"] in ("auto", "none"), "Thinking may not be enabled when tool_choice forces tool use.")
    effort = (optional(body, "output_config", dict) or {}).get("effort")
    require(effort in (None, "low", "medium", "high", "xhigh", "max"), "output_config.effort: unsupported")
    require(needed(body, "messages", list), "messages: at least one message is required")


def _parameters(schema: Json, shared: JsonObject, trail: tuple[str, ...] = ()) -> Iterator[tuple[bool, bool]]:
    """For each parameter at any depth, whether it is optional and whether it is a union."""
    if not isinstance(schema, dict):
        return
    if name := (optional(schema, "$ref", str) or "").rpartition("/")[2]:
        require(name not in trail, "Invalid schema: Circular reference detected in schema definitions.")
        yield from _parameters(shared.get(name), shared, (*trail, name))
    fields, required = optional(schema, "properties", dict) or {}, optional(schema, "required", list) or ()
    for key, each in fields.items():
        yield key not in required, isinstance(each, dict) and ("anyOf" in each or isinstance(each.get("type"), list))
    for inner in (*fields.values(), *(optional(schema, "anyOf", list) or ()), schema.get("items")):
        yield from _parameters(inner, shared, trail)


def _check_strict(schemas: list[JsonObject]) -> None:
    require(len(schemas) <= MAX_STRICT_TOOLS, "Too many strict tools.")
    found = [each for schema in schemas for each in _parameters(schema, optional(schema, "$defs", dict) or {})]
    require(sum(left_out for left_out, _ in found) <= MAX_STRICT_OPTIONAL, "Too many optional parameters.")
    require(sum(union for _, union in found) <= MAX_STRICT_UNIONS, "Too many parameters with union types.")


def _read_tools(body: JsonObject, reading: Reading) -> list[JsonObject]:
    tools: dict[str, JsonObject] = {}
    for path, tool in objects(body, "tools"):
        only(tool, _TOOL_KEYS, _EXTRA, path)
        name, schema = needed(tool, "name", str, path), needed(tool, "input_schema", dict, path)
        require(_ID.fullmatch(name) and len(name) <= 128, f"{path}name: String should match pattern")
        require(name not in tools, "tools: Tool names must be unique.")
        require(schema.get("type") == "object", f"{path}input_schema.type: Input should be 'object'")
        combined = schema.keys() & {"oneOf", "anyOf", "allOf"}
        require(not combined, f"{path}input_schema: does not support oneOf, allOf, or anyOf at the top level")
        tools[name] = tool
        reading.history.hear(declared(name, tool, schema))
    _check_strict([tool["input_schema"] for tool in tools.values() if tool.get("strict")])
    return list(tools.values())


def _blocks(holder: JsonObject, key: str, path: str, kinds: tuple[str, ...]) -> list[tuple[str, JsonObject]]:
    if isinstance(text := holder.get(key), str):
        holder = {key: [{"type": "text", "text": text}]}
    blocks = list(objects(holder, key, path))
    for place, block in blocks:
        require(block.get("type") in kinds, f"{place}type: Input should be one of {', '.join(kinds)}")
        only(block, _BLOCK_KEYS[block["type"]], _EXTRA, place)
        if block["type"] == "text":
            require(needed(block, "text", str, place).strip(), f"{place}text: text content blocks must be non-empty")
    return blocks


def _read_assistant(blocks: list[tuple[str, JsonObject]], used: set[str], reading: Reading) -> list[str]:
    ids = []
    for path, block in blocks:
        if block["type"] == "tool_use":
            name = needed(block, "id", str, path)
            require(_ID.fullmatch(name), f"{path}id: String should match pattern")
            require(name not in used, f"{path}id: `tool_use` ids must be unique")
            needed(block, "name", str, path)
            needed(block, "input", dict, path)
            used.add(name)
            ids.append(name)
        elif block["type"] == "thinking":
            thought, signature = needed(block, "thinking", str, path), needed(block, "signature", str, path)
            reading.states.append(State(thought, signature, f"{path[:-1]}: Invalid `signature` in `thinking` block"))
        elif block["type"] == "redacted_thinking":
            data = needed(block, "data", str, path)
            reading.states.append(State("", data, f"{path[:-1]}: Invalid `data` in `redacted_thinking` block"))
    require(blocks[-1][1]["type"] != "thinking", "The final block in an assistant message cannot be `thinking`.")
    if ids and ids[0].startswith("toolu_sim") and blocks[0][1]["type"] != "thinking":
        reading.states.append(State("", None, f"{blocks[0][0]}type: Expected the `thinking` block of this reply"))
    reading.history.replies += 1
    return ids


def _read_user(blocks: list[tuple[str, JsonObject]], waiting: list[str], reading: Reading) -> None:
    answering = bool(waiting)
    for path, block in blocks:
        if block["type"] == "text":
            require(not waiting, _UNANSWERED.format(", ".join(waiting)))
            (reading.history.hear if answering else reading.history.hear_user)(block["text"])
            continue
        answered, text = needed(block, "tool_use_id", str, path), text_of(block, "content", path)
        require(answered in waiting, f"{path[:-1]}: unexpected `tool_use_id` found in `tool_result` blocks")
        require(text or not block.get("is_error"), f"{path}content: cannot be empty if `is_error` is true")
        waiting.remove(answered)
        reading.history.hear(text)


def read(body: JsonObject) -> Reading:
    _check_settings(body)
    reading, waiting, used, role = Reading(), list[str](), set[str](), ""
    marked = [body, *_read_tools(body, reading)]
    if body.get("system"):
        marked += [block for _, block in _blocks(body, "system", "", ("text",))]
        reading.history.hear(text_of(body, "system"))
    for path, message in objects(body, "messages"):
        only(message, ("role", "content"), _EXTRA, path)
        role = needed(message, "role", str, path)
        require(role in ("user", "assistant"), f"{path}role: Input should be 'user' or 'assistant'")
        require(message.get("content"), f"{path[:-1]}: all messages must have non-empty content")
        if role == "user":
            blocks = _blocks(message, "content", path, ("text", "tool_result"))
            _read_user(blocks, waiting, reading)
        require(not waiting, _UNANSWERED.format(", ".join(waiting)))
        if role == "assistant":
            blocks = _blocks(message, "content", path, ("text", "thinking", "redacted_thinking", "tool_use"))
            waiting = _read_assistant(blocks, used, reading)
        marked += [block for _, block in blocks]
    require(not waiting, _UNANSWERED.format(", ".join(waiting)))
    require(role == "user", "This model does not support assistant message prefill. End with a user message.")
    markers = sum(bool(each.get("cache_control")) for each in marked)
    require(
        markers <= MAX_CACHE_MARKERS, f"A maximum of {MAX_CACHE_MARKERS} blocks with cache_control may be provided."
    )
    return reading


def write(answer: Answer) -> JsonObject:
    reply, number, usage, signer = answer
    content: list[JsonObject] = [{"type": "text", "text": reply.text}] if reply.text.strip() else []
    content += [
        {"type": "tool_use", "id": f"toolu_sim{number}_{position}", "name": call.name, "input": call.arguments}
        for position, call in enumerate(reply.calls)
    ]
    thought = f"Working out reply {number + 1}."
    thinking = {"type": "thinking", "thinking": thought, "signature": signer.sign(thought)}
    return {
        "id": f"msg_sim{number}",
        "type": "message",
        "role": "assistant",
        "model": signer.model,
        "content": [thinking, *content] if content else [],
        "stop_reason": "tool_use" if reply.calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.input,
            "cache_read_input_tokens": usage.cache_read,
            "cache_creation_input_tokens": 0,
            "output_tokens": usage.all_output,
            "output_tokens_details": {"thinking_tokens": usage.reasoning},
        },
    }
