"""OpenAI Responses."""

from evalmatrix.base.jsonvalue import JsonObject, as_text
from evalmatrix.simulator.protocols import openai_rules
from evalmatrix.simulator.protocols.openai_rules import UNKNOWN, short_id
from evalmatrix.simulator.protocols.wire import (
    Answer,
    Reading,
    State,
    needed,
    objects,
    only,
    optional,
    require,
    text_of,
    words,
)

KEYS = words("""
    model input background context_management conversation include instructions max_output_tokens max_tool_calls
    metadata parallel_tool_calls previous_response_id prompt_cache_key prompt_cache_options prompt_cache_retention
    reasoning safety_identifier service_tier store stream stream_options temperature text tool_choice tools
    top_logprobs top_p truncation user moderation image background_options storage_routing access_programs
""")
_FUNCTION_KEYS = words("type name description parameters strict defer_loading allowed_callers output_schema async")
_ITEM_KEYS = {
    "message": words("type id status role content phase"),
    "reasoning": words("type id status summary content encrypted_content"),
    "function_call": words("type id status call_id name arguments namespace caller async"),
    "function_call_output": words("type id status call_id output name namespace caller"),
}
_REPLY = ("reasoning", "assistant", "function_call")
_ISSUED = ("fc_sim", "msg_sim")  # each such item was sent after the reasoning item that has its number

error = openai_rules.error


def _check_settings(body: JsonObject) -> None:
    only(body, KEYS, UNKNOWN)
    openai_rules.reasons(body, (optional(body, "reasoning", dict) or {}).get("effort"))
    most = optional(body, "max_output_tokens", int)
    require(most is None or most >= 16, "Invalid 'max_output_tokens': expected a value >= 16.")
    require(
        not (body.get("previous_response_id") or body.get("conversation")),
        "Previous response not found: the simulator stores nothing, so send the whole conversation as `input`.",
        code="previous_response_not_found",
    )
    require(body.get("input"), "input: Field required", code="missing_required_parameter", param="input")


def _kind(item: JsonObject, path: str) -> str:
    kind = optional(item, "type", str, path) or "message"
    require(kind in _ITEM_KEYS, f"Invalid value for '{path}type'.", code="invalid_value")
    only(item, _ITEM_KEYS[kind], UNKNOWN, path)
    if item.get("id") is not None:
        short_id(item, "id", 64, path)
    if kind != "message":
        return kind
    role = needed(item, "role", str, path)
    require(role in ("user", "assistant", "system", "developer"), f"Invalid value for '{path}role'.")
    require(item.get("content") is not None, f"{path}content: Field required", code="missing_required_parameter")
    allowed = ("output_text", "refusal") if role == "assistant" else ("input_text", "input_image", "input_file")
    for place, part in () if isinstance(item["content"], str) else objects(item, "content", path):
        require(part.get("type") in allowed, f"Invalid value for '{place}type'.", code="invalid_value")
    return role


def _reasoning(item: JsonObject, stored: bool, path: str) -> list[State]:
    name, content = needed(item, "id", str, path), optional(item, "encrypted_content", str, path)
    needed(item, "summary", list, path)
    lost = f"Item with id '{name}' not found. Items are not persisted when `store` is set to false."
    require(stored or content or item.get("content"), lost, status=404)
    return [State(name, content, f"The encrypted content for item {name} could not be verified.")] if content else []


def read(body: JsonObject) -> Reading:
    _check_settings(body)
    reading, waiting = Reading(), list[str]()
    history = reading.history
    for path, tool in objects(body, "tools"):
        require(tool.get("type") == "function", f"Invalid value for '{path}type': only functions are simulated.")
        history.hear(openai_rules.function(tool, _FUNCTION_KEYS, path))
    history.hear(optional(body, "instructions", str) or "")
    if isinstance(body["input"], str):
        history.hear_user(body["input"])
        return reading
    items = [(path, item, _kind(item, path)) for path, item in objects(body, "input")]
    replying, thought = False, ""
    for index, (path, item, kind) in enumerate(items):
        was_replying, replying = replying, kind in _REPLY
        history.replies += replying and not was_replying
        name = item.get("id") or ""
        if kind == "reasoning":
            reading.states += _reasoning(item, body.get("store") is not False, path)
            _, after, its = items[index + 1] if index + 1 < len(items) else ("", {}, "")
            followed = its == "function_call" or (its in _REPLY and after.get("id"))
            require(followed, f"Item '{name}' of type 'reasoning' was provided without its required following item.")
            thought = name
        elif name.startswith(_ISSUED):
            its_own = f"rs_{name.split('_')[1]}"
            require(thought == its_own, f"Item '{name}' was provided without its required 'reasoning' item.")
        if kind == "function_call":
            for key in ("name", "arguments"):
                needed(item, key, str, path)
            waiting.append(short_id(item, "call_id", 64, path))
        elif kind == "function_call_output":
            answered = short_id(item, "call_id", 64, path)
            require(answered in waiting, f"No tool call found for function call output with call_id {answered}.")
            require(item.get("output") is not None, f"{path}output: Field required")
            waiting.remove(answered)
            history.hear(text_of(item, "output", path))
        elif not replying:
            (history.hear_user if kind == "user" else history.hear)(text_of(item, "content", path))
    require(not waiting, f"No tool output found for function call {', '.join(waiting)}.")
    return reading


def write(answer: Answer) -> JsonObject:
    reply, number, usage, signer = answer
    thought = f"rs_sim{number}"
    output: list[JsonObject] = [
        {"type": "reasoning", "id": thought, "summary": [], "encrypted_content": signer.sign(thought)}
    ]
    if reply.text or not reply.calls:
        # No `phase`: text beside a call is then the reply's text, as it is on the other protocols.
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        output.append(
            {
                "type": "message",
                "id": f"msg_sim{number}",
                "status": "completed",
                "role": "assistant",
                "content": content,
            }
        )
    output += [
        {
            "type": "function_call",
            "id": f"fc_sim{number}_{position}",
            "status": "completed",
            "call_id": f"call_{number}_{position}",
            "name": call.name,
            "arguments": as_text(call.arguments),
        }
        for position, call in enumerate(reply.calls)
    ]
    return {
        "id": f"resp_sim{number}",
        "object": "response",
        "created_at": 1_800_000_000,
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        "model": signer.model,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage.all_input,
            "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": 0},
            "output_tokens": usage.all_output,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.total,
        },
    }
