"""What Anthropic refuses."""

import re

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.simulator.refusals.rules import (
    State,
    is_base64,
    needed,
    objects,
    only,
    optional,
    require,
    schemas_in,
    words,
)

KEYS = words("""
    model messages max_tokens cache_control container inference_geo metadata output_config service_tier stop_sequences
    stream system thinking tool_choice tools speed diagnostics context_management
""")
_TOOL_KEYS = words("""
    type name description input_schema strict cache_control allowed_callers defer_loading eager_input_streaming
    input_examples
""")
_BLOCK_KEYS = {
    "text": words("type text citations cache_control"),
    "image": words("type source cache_control"),
    "document": words("type source title context citations cache_control"),
    "thinking": words("type thinking signature"),
    "redacted_thinking": words("type data"),
    "tool_use": words("type id name input caller toolset_name cache_control"),
    "tool_result": words("type tool_use_id content is_error status toolset_name cache_control"),
}
_EXTRA = "{}: Extra inputs are not permitted"
_ID = re.compile(r"[A-Za-z0-9_-]+")
_UNANSWERED = "`tool_use` ids were found without `tool_result` blocks immediately after: {}"
_USER_BLOCKS = ("text", "tool_result", "image", "document")
_ASSISTANT_BLOCKS = ("text", "thinking", "redacted_thinking", "tool_use")
_MEDIA_TYPES = {"image": ("image/jpeg", "image/png", "image/gif", "image/webp"), "document": ("application/pdf",)}
_BOUNDS = words("minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength")
_UNSUPPORTED = _BOUNDS | words("oneOf not maxItems uniqueItems")
_FORMATS = words("date-time time date duration email hostname uri ipv4 ipv6 uuid")
MAX_CACHE_MARKERS = 4
MAX_STRICT_TOOLS = 256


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
    output_config = optional(body, "output_config", dict) or {}
    answer_format = optional(output_config, "format", dict, "output_config.")
    if answer_format:
        only(answer_format, ("type", "schema"), _EXTRA, "output_config.format.")
        _check_enforced(needed(answer_format, "schema", dict, "output_config.format."))
    effort = output_config.get("effort")
    require(effort in (None, "low", "medium", "high", "xhigh", "max"), "output_config.effort: unsupported")
    require(needed(body, "messages", list), "messages: at least one message is required")


def _check_references(schema: Json, shared: JsonObject, trail: tuple[str, ...] = ()) -> None:
    if not isinstance(schema, dict):
        return
    name = (optional(schema, "$ref", str) or "").rpartition("/")[2]
    if name:
        require(name not in trail, "Invalid schema: Circular reference detected in schema definitions.")
        _check_references(shared.get(name), shared, (*trail, name))
    fields = optional(schema, "properties", dict) or {}
    for inner in (*fields.values(), *(optional(schema, "anyOf", list) or ()), schema.get("items")):
        _check_references(inner, shared, trail)


def _check_enforced(schema: JsonObject) -> None:
    """Checks a schema that the vendor is asked to enforce."""
    _check_references(schema, optional(schema, "$defs", dict) or {})
    for each in schemas_in(schema):
        closed = each.get("type") != "object" or each.get("additionalProperties") is False
        require(closed, "Invalid schema: For 'object' type, 'additionalProperties' must be explicitly set to false")
        unsupported = ", ".join(sorted(_UNSUPPORTED & each.keys()))
        require(not unsupported, f"Invalid schema: properties {unsupported} are not supported")
        require(each.get("minItems") in (None, 0, 1), "Invalid schema: minItems other than 0 or 1 is not supported")
        require(str(each.get("format", "date")) in _FORMATS, "Invalid schema: this format is not supported")


def _check_strict(schemas: list[JsonObject]) -> None:
    require(len(schemas) <= MAX_STRICT_TOOLS, "Too many strict tools.")
    for schema in schemas:
        _check_enforced(schema)


def _checked_tools(body: JsonObject) -> list[JsonObject]:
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
    _check_strict([tool["input_schema"] for tool in tools.values() if tool.get("strict")])
    return list(tools.values())


def _check_source(block: JsonObject, path: str) -> None:
    source = needed(block, "source", dict, path)
    if source.get("type") != "base64":
        return
    taken = _MEDIA_TYPES[block["type"]]
    require(source.get("media_type") in taken, f"{path}source.media_type: Input should be {' or '.join(taken)}")
    require(is_base64(needed(source, "data", str, f"{path}source.")), f"{path}source.data: invalid base64 data")


def _checked_blocks(holder: JsonObject, key: str, path: str, kinds: tuple[str, ...]) -> list[tuple[str, JsonObject]]:
    if isinstance(holder.get(key), str):
        holder = {key: [{"type": "text", "text": holder[key]}]}
    blocks = list(objects(holder, key, path))
    for place, block in blocks:
        require(block.get("type") in kinds, f"{place}type: Input should be one of {', '.join(kinds)}")
        only(block, _BLOCK_KEYS[block["type"]], _EXTRA, place)
        if block["type"] == "text":
            require(needed(block, "text", str, place).strip(), f"{place}text: text content blocks must be non-empty")
        elif block["type"] in _MEDIA_TYPES:
            _check_source(block, place)
    return blocks


class _MessageChecker:
    """Checks one message after another."""

    def __init__(self) -> None:
        self.states: list[State] = []
        self.blocks: list[JsonObject] = []
        self._waiting: list[str] = []  # the ids of the calls that have no result yet
        self._used: set[str] = set()

    def add(self, message: JsonObject, path: str) -> None:
        role = needed(message, "role", str, path)
        if role == "system":
            self._system(message, path)
            return
        only(message, ("role", "content"), _EXTRA, path)
        require(role in ("user", "assistant"), f"{path}role: Input should be 'user' or 'assistant'")
        require(message.get("content"), f"{path[:-1]}: all messages must have non-empty content")
        if role == "user":
            blocks = _checked_blocks(message, "content", path, _USER_BLOCKS)
            self._user(blocks)
        else:
            self.require_answered()
            blocks = _checked_blocks(message, "content", path, _ASSISTANT_BLOCKS)
            self._assistant(blocks)
        self.blocks += [block for _, block in blocks]

    def _system(self, message: JsonObject, path: str) -> None:
        only(message, ("role", "content", "output_config"), _EXTRA, path)
        self.require_answered()
        self.blocks += [block for _, block in _checked_blocks(message, "content", path, ("text",))]

    def require_answered(self) -> None:
        require(not self._waiting, _UNANSWERED.format(", ".join(self._waiting)))

    def _user(self, blocks: list[tuple[str, JsonObject]]) -> None:
        for path, block in blocks:
            if block["type"] != "tool_result":
                self.require_answered()
                continue
            answered = needed(block, "tool_use_id", str, path)
            require(answered in self._waiting, f"{path[:-1]}: unexpected `tool_use_id` found in `tool_result` blocks")
            require(isinstance(block.get("content", ""), str | list), f"{path}content: Input should be a valid list")
            explained = block.get("content") or not block.get("is_error")
            require(explained, f"{path}content: cannot be empty if `is_error` is true")
            self._waiting.remove(answered)
        self.require_answered()

    def _assistant(self, blocks: list[tuple[str, JsonObject]]) -> None:
        for path, block in blocks:
            if block["type"] == "tool_use":
                self._call(block, path)
            elif block["type"] == "thinking":
                thought, signature = needed(block, "thinking", str, path), needed(block, "signature", str, path)
                self.states.append(State(thought, signature, f"{path[:-1]}: Invalid `signature` in `thinking` block"))
            elif block["type"] == "redacted_thinking":
                data = needed(block, "data", str, path)
                self.states.append(State("", data, f"{path[:-1]}: Invalid `data` in `redacted_thinking` block"))
        first_path, first = blocks[0]
        _, last = blocks[-1]
        require(last["type"] != "thinking", "The final block in an assistant message cannot be `thinking`.")
        is_ours = self._waiting and self._waiting[0].startswith("toolu_sim")
        if is_ours and first["type"] != "thinking":
            self.states.append(State("", None, f"{first_path}type: Expected the `thinking` block of this reply"))

    def _call(self, block: JsonObject, path: str) -> None:
        call_id = needed(block, "id", str, path)
        require(_ID.fullmatch(call_id), f"{path}id: String should match pattern")
        require(call_id not in self._used, f"{path}id: `tool_use` ids must be unique")
        needed(block, "name", str, path)
        needed(block, "input", dict, path)
        self._used.add(call_id)
        self._waiting.append(call_id)


def check(body: JsonObject) -> list[State]:
    _check_settings(body)
    markable = [body, *_checked_tools(body)]
    if body.get("system"):
        markable += [block for _, block in _checked_blocks(body, "system", "", ("text",))]
    conversation = _MessageChecker()
    for path, message in objects(body, "messages"):
        conversation.add(message, path)
    conversation.require_answered()
    roles = [message["role"] for message in body["messages"] if message["role"] != "system"]
    ends_with_user = roles[-1:] == ["user"]
    require(ends_with_user, "This model does not support assistant message prefill. End with a user message.")
    markers = sum(bool(each.get("cache_control")) for each in [*markable, *conversation.blocks])
    too_many = f"A maximum of {MAX_CACHE_MARKERS} blocks with cache_control may be provided."
    require(markers <= MAX_CACHE_MARKERS, too_many)
    return conversation.states
