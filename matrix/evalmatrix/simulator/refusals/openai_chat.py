"""What OpenAI refuses on Chat Completions."""

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.simulator.refusals import openai_shared
from evalmatrix.simulator.refusals.openai_shared import UNKNOWN, short_id
from evalmatrix.simulator.refusals.rules import (
    State,
    needed,
    objects,
    only,
    optional,
    parts,
    require,
    words,
)

KEYS = words("""
    model messages audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens max_tokens
    metadata modalities n parallel_tool_calls prediction presence_penalty prompt_cache_key prompt_cache_options
    prompt_cache_retention reasoning_effort response_format safety_identifier seed service_tier stop store stream
    stream_options temperature tool_choice tools top_logprobs top_p user verbosity web_search_options moderation
""")
_FUNCTION_KEYS = words("name description parameters strict")
_ROLES = ("system", "developer", "user", "assistant", "tool")
_UNANSWERED = "An assistant message with 'tool_calls' must be followed by tool messages responding to each id."


def _check_settings(body: JsonObject) -> None:
    only(body, KEYS, UNKNOWN)
    openai_shared.check_sampling(body, body.get("reasoning_effort"))
    if body.get("reasoning_effort") not in (None, "none"):
        with_tools = "Function tools with reasoning_effort are not supported here. Use /v1/responses."
        require(not body.get("tools"), with_tools, param="reasoning_effort")
        require(body.get("max_tokens") is None, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
    require(body.get("tools") != [], "Invalid 'tools': empty array.", code="empty_array")
    for key, other in (("tool_choice", "tools"), ("parallel_tool_calls", "tools"), ("stream_options", "stream")):
        require(body.get(key) is None or body.get(other), f"'{key}' is only allowed when '{other}' is specified.")
    answer_format = optional(body, "response_format", dict) or {}
    if answer_format.get("type") == "json_schema":
        described = needed(answer_format, "json_schema", dict, "response_format.")
        openai_shared.check_output_schema(described, "response_format.json_schema.")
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


def _check_content(message: JsonObject, path: str) -> None:
    filled = message.get("content") is not None or message.get("tool_calls") or message.get("refusal")
    require(filled, f"Invalid value for '{path}content': expected a string, got null.")
    for place, part in parts(message, "content", path):
        kind = part.get("type")
        allowed = kind in ("text", "refusal") or (message["role"] == "user" and kind in ("image_url", "file"))
        require(allowed, f"Invalid value for '{place}type'.", code="invalid_value")
        if kind == "image_url":
            image = needed(part, "image_url", dict, place)
            openai_shared.check_url(image, "url", openai_shared.IMAGE_TYPES, f"{place}image_url.")
        elif kind == "file":
            openai_shared.check_file(needed(part, "file", dict, place), f"{place}file.")


def check(body: JsonObject) -> list[State]:
    _check_settings(body)
    for path, tool in objects(body, "tools"):
        openai_shared.check_function(needed(tool, "function", dict, path), _FUNCTION_KEYS, f"{path}function.")
    waiting: list[str] = []
    for path, message in objects(body, "messages"):
        role = needed(message, "role", str, path)
        require(role in _ROLES, f"Invalid value for '{path}role'.", code="invalid_value")
        _check_content(message, path)
        if role == "tool":
            answered = needed(message, "tool_call_id", str, path)
            require(answered in waiting, "Messages with role 'tool' must be a response to a preceeding message.")
            waiting.remove(answered)
            continue
        require(not waiting, _UNANSWERED)
        if role == "assistant":
            waiting = _call_ids(message, path)
    require(not waiting, _UNANSWERED)
    return []
