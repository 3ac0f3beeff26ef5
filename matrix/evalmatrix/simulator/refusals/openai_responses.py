"""What OpenAI refuses on Responses."""

from itertools import pairwise
from typing import NamedTuple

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


def _check_settings(body: JsonObject) -> None:
    only(body, KEYS, UNKNOWN)
    reasoning = optional(body, "reasoning", dict) or {}
    openai_shared.check_sampling(body, reasoning.get("effort"))
    text = optional(body, "text", dict) or {}
    answer_format = optional(text, "format", dict, "text.") or {}
    if answer_format.get("type") == "json_schema":
        openai_shared.check_output_schema(answer_format, "text.format.")
    most = optional(body, "max_output_tokens", int)
    require(most is None or most >= 16, "Invalid 'max_output_tokens': expected a value >= 16.")
    require(
        not (body.get("previous_response_id") or body.get("conversation")),
        "Previous response not found: the simulator stores nothing, so send the whole conversation as `input`.",
        code="previous_response_not_found",
    )
    require(body.get("input"), "input: Field required", code="missing_required_parameter", param="input")


class _Item(NamedTuple):
    path: str
    fields: JsonObject
    kind: str  # its type, or a message's role

    @property
    def id(self) -> str:
        return str(self.fields.get("id") or "")


def _check_message(item: JsonObject, path: str) -> None:
    role = needed(item, "role", str, path)
    require(role in ("user", "assistant", "system", "developer"), f"Invalid value for '{path}role'.")
    require(item.get("content") is not None, f"{path}content: Field required", code="missing_required_parameter")
    allowed = ("output_text", "refusal") if role == "assistant" else ("input_text", "input_image", "input_file")
    for place, part in parts(item, "content", path):
        require(part.get("type") in allowed, f"Invalid value for '{place}type'.", code="invalid_value")
        if part["type"] == "input_image":
            openai_shared.check_url(part, "image_url", openai_shared.IMAGE_TYPES, place)
        elif part["type"] == "input_file":
            openai_shared.check_file(part, place)


def _checked_item(path: str, item: JsonObject) -> _Item:
    kind = optional(item, "type", str, path) or "message"
    require(kind in _ITEM_KEYS, f"Invalid value for '{path}type'.", code="invalid_value")
    only(item, _ITEM_KEYS[kind], UNKNOWN, path)
    if item.get("id") is not None:
        short_id(item, "id", 64, path)
    if kind != "message":
        return _Item(path, item, kind)
    _check_message(item, path)
    return _Item(path, item, item["role"])


def _reasoning_state(item: _Item, following: _Item, *, stored: bool) -> list[State]:
    name = needed(item.fields, "id", str, item.path)
    content = optional(item.fields, "encrypted_content", str, item.path)
    needed(item.fields, "summary", list, item.path)
    lost = f"Item with id '{name}' not found. Items are not persisted when `store` is set to false."
    require(stored or content or item.fields.get("content"), lost, status=404)
    followed = following.kind == "function_call" or (following.kind in _REPLY and following.id)
    require(followed, f"Item '{name}' of type 'reasoning' was provided without its required following item.")
    if not content:
        return []
    return [State(name, content, f"The encrypted content for item {name} could not be verified.")]


def _check_reasoning(items: list[_Item], *, stored: bool) -> list[State]:
    states = []
    thought = ""
    for item, following in pairwise([*items, _Item("", {}, "")]):
        if item.kind == "reasoning":
            states += _reasoning_state(item, following, stored=stored)
            thought = item.id
        elif item.id.startswith(_ISSUED):
            its_own = f"rs_{item.id.split('_')[1]}"
            require(thought == its_own, f"Item '{item.id}' was provided without its required 'reasoning' item.")
    return states


def _check_calls(items: list[_Item]) -> None:
    waiting = []
    for path, item, kind in items:
        if kind == "function_call":
            needed(item, "name", str, path)
            needed(item, "arguments", str, path)
            waiting.append(short_id(item, "call_id", 64, path))
        elif kind == "function_call_output":
            answered = short_id(item, "call_id", 64, path)
            require(answered in waiting, f"No tool call found for function call output with call_id {answered}.")
            require(isinstance(item.get("output"), str | list), f"{path}output: Field required")
            waiting.remove(answered)
    require(not waiting, f"No tool output found for function call {', '.join(waiting)}.")


def check(body: JsonObject) -> list[State]:
    _check_settings(body)
    for path, tool in objects(body, "tools"):
        require(tool.get("type") == "function", f"Invalid value for '{path}type': only functions are simulated.")
        openai_shared.check_function(tool, _FUNCTION_KEYS, path)
    optional(body, "instructions", str)
    items = [_checked_item(path, item) for path, item in parts(body, "input")]
    states = _check_reasoning(items, stored=body.get("store") is not False)
    _check_calls(items)
    return states
