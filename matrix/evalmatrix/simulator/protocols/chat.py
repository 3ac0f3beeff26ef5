"""OpenAI Chat Completions."""

from evalmatrix.base.jsonvalue import JsonObject, as_text
from evalmatrix.simulator.protocols import openai_rules
from evalmatrix.simulator.protocols.openai_rules import UNKNOWN, short_id
from evalmatrix.simulator.protocols.wire import Answer, Reading, needed, objects, only, require, text_of, words

KEYS = words("""
    model messages audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens max_tokens
    metadata modalities n parallel_tool_calls prediction presence_penalty prompt_cache_key prompt_cache_options
    prompt_cache_retention reasoning_effort response_format safety_identifier seed service_tier stop store stream
    stream_options temperature tool_choice tools top_logprobs top_p user verbosity web_search_options moderation
""")
_FUNCTION_KEYS = words("name description parameters strict")
_UNANSWERED = "An assistant message with 'tool_calls' must be followed by tool messages responding to each id."

error = openai_rules.error


def _check_settings(body: JsonObject) -> None:
    only(body, KEYS, UNKNOWN)
    if openai_rules.reasons(body, body.get("reasoning_effort")):
        with_tools = "Function tools with reasoning_effort are not supported here. Use /v1/responses."
        require(not body.get("tools"), with_tools, param="reasoning_effort")
        require(body.get("max_tokens") is None, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
    require(body.get("tools") != [], "Invalid 'tools': empty array.", code="empty_array")
    for key, other in (("tool_choice", "tools"), ("parallel_tool_calls", "tools"), ("stream_options", "stream")):
        require(body.get(key) is None or body.get(other), f"'{key}' is only allowed when '{other}' is specified.")
    require(needed(body, "messages", list), "Invalid 'messages': empty array.", code="empty_array")


def _call_ids(message: JsonObject, path: str) -> list[str]:
    require(message.get("tool_calls") != [], f"Invalid '{path}tool_calls': empty array.", code="empty_array")
    ids = []
    for place, call in objects(message, "tool_calls", path):
        function = needed(call, "function", dict, place)
        for key in ("name", "arguments"):
            needed(function, key, str, f"{place}function.")
        ids.append(short_id(call, "id", 40, place))
    return ids


def read(body: JsonObject) -> Reading:
    _check_settings(body)
    reading, waiting = Reading(), list[str]()
    history = reading.history
    for path, tool in objects(body, "tools"):
        history.hear(openai_rules.function(needed(tool, "function", dict, path), _FUNCTION_KEYS, f"{path}function."))
    for path, message in objects(body, "messages"):
        role, text = needed(message, "role", str, path), text_of(message, "content", path)
        filled = message.get("content") is not None or message.get("tool_calls") or message.get("refusal")
        require(filled, f"Invalid value for '{path}content': expected a string, got null.")
        if role == "tool":
            answered = needed(message, "tool_call_id", str, path)
            require(answered in waiting, "Messages with role 'tool' must be a response to a preceeding message.")
            waiting.remove(answered)
            history.hear(text)
            continue
        require(not waiting, _UNANSWERED)
        if role == "assistant":
            waiting = _call_ids(message, path)
            history.replies += 1
        elif role == "user":
            history.hear_user(text)
        else:
            require(role in ("system", "developer"), f"Invalid value for '{path}role'.", code="invalid_value")
            history.hear(text)
    require(not waiting, _UNANSWERED)
    return reading


def write(answer: Answer) -> JsonObject:
    reply, number, usage, signer = answer
    calls = [
        {
            "id": f"call_{number}_{position}",
            "type": "function",
            "function": {"name": call.name, "arguments": as_text(call.arguments)},
        }
        for position, call in enumerate(reply.calls)
    ]
    message: JsonObject = {"role": "assistant", "content": reply.text, "refusal": None, "annotations": []}
    if calls:
        message |= {"content": reply.text or None, "tool_calls": calls}
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "created": 1_800_000_000,
        "model": signer.model,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {
            "prompt_tokens": usage.all_input,
            "prompt_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": 0},
            "completion_tokens": usage.all_output,
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
            "total_tokens": usage.total,
        },
    }
