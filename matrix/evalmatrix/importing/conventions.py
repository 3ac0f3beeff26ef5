"""Where each tracing convention keeps a model call's messages and tools, and a tool's arguments and result."""

import ast
from collections.abc import Callable, Iterator
from typing import NamedTuple

from evalmatrix.base.jsonvalue import Json, JsonObject, parsed
from evalmatrix.importing.dialects import bedrock, langchain
from evalmatrix.importing.dialects.chat import result_text
from evalmatrix.importing.spans import Kind, Span
from evalmatrix.importing.values import decoded, first, items, label, mapping, mappings
from evalmatrix.transcript import Call, ToolResult

_MODEL_OPERATIONS = ("chat", "generate_content", "text_completion", "call_llm")
_MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_BLOCK_TYPES = ("text", "tool_use", "tool_result", "image", "image_url", "input_text", "output_text", "thinking")
_TOOL_NAME_KEYS = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_CALL_ID_KEYS = ("gen_ai.tool.call.id", "ai.toolCall.id", "tool_call.id", "tool.id")
_ARGUMENT_KEYS = (
    "gen_ai.tool.call.arguments",
    "gcp.vertex.agent.tool_call_args",
    "ai.toolCall.args",
    "ai.toolCall.input",
    "tool_arguments",
    "input.value",
    "traceloop.entity.input",
)
_RESULT_KEYS = (
    "gen_ai.tool.call.result",
    "gcp.vertex.agent.tool_response",
    "ai.toolCall.result",
    "ai.toolCall.output",
    "tool_response",
    "output.value",
    "traceloop.entity.output",
)
_LONGEST_REPR = 100_000


class Content(NamedTuple):
    """What went into a span and what came out, as one convention has it."""

    input: Json
    output: Json


def _attributes(span: Span) -> JsonObject:
    """Returns a span's attributes, including large ones that a convention moves to an event."""
    attributes = span.attributes
    for event in span.events:
        if label(event, "event.name").startswith(("gen_ai.client.", "gen_ai.content.")):
            attributes = attributes | event
    return attributes


def _lists(value: Json) -> Json:
    """Converts mappings whose keys are all numbers to lists, at any depth."""
    if not isinstance(value, dict):
        return value
    if value and all(key.isdecimal() for key in value):
        return [_lists(value[key]) for key in sorted(value, key=int)]
    return {key: _lists(item) for key, item in value.items()}


def _unflattened(attributes: JsonObject, prefix: str) -> list[JsonObject]:
    """The list that attributes such as `prefix.0.role` spell out."""
    root: JsonObject = {}
    for key, value in attributes.items():
        if not key.startswith(prefix + "."):
            continue
        *path, last = key.removeprefix(prefix + ".").split(".", 12)
        node = root
        for name in path:
            if not isinstance(node.get(name), dict):
                node[name] = {}
            node = node[name]
        node.setdefault(last, value)
    numbered = {key: item for key, item in root.items() if key.isdecimal()}
    return mappings(_lists(numbered) or attributes.get(prefix))


def _is_block(value: Json) -> bool:
    return label(mapping(value), "type") in _BLOCK_TYPES


def _content(written: Json) -> Json:
    """Parses an attribute that holds a JSON list of blocks. Any other JSON is kept as the text that was said."""
    blocks = decoded(written)
    if bedrock.is_content(blocks):
        return blocks
    if isinstance(blocks, list) and blocks and all(map(_is_block, blocks)):
        return blocks
    return written


def _with_content(message: JsonObject, role: str) -> JsonObject:
    """Returns the message with its content parsed, and with `role` if the tracer recorded no role."""
    content = _content(message.get("content"))
    if content == "null" and message.get("tool_calls"):
        content = None
    if message.get("role") in (None, "unknown"):
        message = message | {"role": role}
    return message | {"content": content}


def _own(span: Span, attributes: JsonObject) -> Content:
    return Content(span.input, span.output)


def _genai(span: Span, attributes: JsonObject) -> Content:
    asked = first(attributes, "gen_ai.input.messages", "gen_ai.request.messages")
    return Content(asked, first(attributes, "gen_ai.output.messages", "pydantic_ai.all_messages"))


def _genai_events(span: Span, attributes: JsonObject) -> Content:
    """Reads the older GenAI convention, which has an event for each message."""
    asked: list[Json] = []
    answered: list[Json] = []
    for event in span.events + mappings(first(attributes, "events", "all_messages_events")):
        name = label(event, "event.name")
        fields = mapping(event.get("gen_ai.event.content")) or event
        if name == "gen_ai.choice":
            answered.append(_event_message(fields.get("message", fields), "assistant"))
        elif name in _MESSAGE_EVENTS:
            asked.append(_event_message(fields, _MESSAGE_EVENTS[name]))
    return Content(asked, answered[:1])


def _event_message(written: Json, role: str) -> JsonObject:
    fields = mapping(written) or {"content": written}
    inner = fields.get("content")
    if isinstance(inner, dict) and "parts" in inner:  # Google's libraries give the whole message as content
        return inner
    return _with_content(fields, role)


def _openllmetry(span: Span, attributes: JsonObject) -> Content:
    asked = [_with_content(each, "user") for each in _unflattened(attributes, "gen_ai.prompt")]
    answered = [_with_content(each, "assistant") for each in _unflattened(attributes, "gen_ai.completion")]
    if not any(each["content"] for each in asked):
        return Content(attributes.get("gen_ai.prompt"), attributes.get("gen_ai.completion"))
    return Content(asked, answered or attributes.get("gen_ai.completion"))


def _each_under(entries: Json, key: str) -> list[JsonObject]:
    """Unwraps the items of an OpenInference list, each of which is under a key that names its kind."""
    return [mapping(entry.get(key)) for entry in mappings(entries)]


def _openinference_message(written: JsonObject) -> JsonObject:
    message = dict(written)
    blocks = _each_under(message.pop("contents", None), "message_content")
    message["content"] = message.get("content") or blocks or None
    message["tool_calls"] = _each_under(message.get("tool_calls"), "tool_call")
    if message.get("function_call_name"):
        function = {"name": message["function_call_name"], "arguments": message.get("function_call_arguments_json")}
        message["tool_calls"].append({"function": function})
    if message.get("tool_call_id") and not message["tool_calls"]:
        message["role"] = "tool"
    return message


def _openinference(span: Span, attributes: JsonObject) -> Content:
    asked = _each_under(_unflattened(attributes, "llm.input_messages"), "message")
    answered = _each_under(_unflattened(attributes, "llm.output_messages"), "message")
    return Content(list(map(_openinference_message, asked)), list(map(_openinference_message, answered)))


def _vercel(span: Span, attributes: JsonObject) -> Content:
    parts = mappings(first(attributes, "ai.response.toolCalls", "ai.result.toolCalls"))
    if text := first(attributes, "ai.response.text", "ai.response.object", "ai.result.text"):
        parts = [{"type": "text", "text": result_text(text)}, *parts]
    reply = {"role": "assistant", "content": parts} if parts else None
    return Content(first(attributes, "ai.prompt.messages", "ai.prompt"), reply)


def _whole_bodies(span: Span, attributes: JsonObject) -> Content:
    """Reads the whole request and response, which several conventions keep in a pair of attributes."""
    for asked, answered in (
        ("gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"),
        ("langfuse.observation.input", "langfuse.observation.output"),
        ("input.value", "output.value"),
        ("traceloop.entity.input", "traceloop.entity.output"),
    ):
        if decoded(attributes.get(asked)):
            return Content(attributes[asked], attributes.get(answered))
    return Content(None, None)


# On a tie the earlier convention wins. The last two can hold anything, such as a printed Python object.
_CONVENTIONS: tuple[Callable[[Span, JsonObject], Content], ...] = (
    _genai,
    _genai_events,
    _vercel,
    _openllmetry,
    _openinference,
    _own,
    _whole_bodies,
)


def contents(span: Span) -> Iterator[Content]:
    """Yields a span's content by each convention that it follows, which may be several."""
    attributes = _attributes(span)
    for convention in _CONVENTIONS:
        content = convention(span, attributes)
        if content.input or content.output:
            yield content


def system_of(span: Span) -> str:
    written = first(_attributes(span), "gen_ai.system_instructions", "gen_ai.request.instructions", "system_prompt")
    texts = []
    for part in items(decoded(written)):
        texts.append(label(part, "content", "text") if isinstance(part, dict) else result_text(part))
    return "\n".join(texts)


def tools_of(span: Span) -> list[Json]:
    """Returns the tool definitions that a span records, which may be in any vendor's form."""
    attributes = _attributes(span)
    pydantic_ai = mapping(attributes.get("model_request_parameters"))
    tools = [
        span.tools,
        first(attributes, "gen_ai.tool.definitions", "gen_ai.request.tools", "ai.prompt.tools"),
        pydantic_ai.get("function_tools"),
        pydantic_ai.get("output_tools"),
    ]
    for function in _unflattened(attributes, "llm.request.functions"):
        tools.append(function | {"parameters": decoded(first(function, "parameters", "input_schema", "arguments"))})
    for tool in _each_under(_unflattened(attributes, "llm.tools"), "tool"):
        tools.append(tool.get("json_schema"))
    return tools


def kind_of(span: Span) -> Kind:
    attributes = span.attributes
    declared = label(attributes, "openinference.span.kind", "traceloop.span.kind", "langsmith.span.kind").lower()
    operation = label(attributes, "gen_ai.operation.name")
    if "embed" in (operation or declared or label(attributes, "llm.request.type")):
        return ""
    if span.kind == "model" and "embed" in span.name.lower():
        return ""
    if span.kind:
        return span.kind
    if declared == "tool" or operation == "execute_tool" or first(attributes, "gen_ai.tool.name", "ai.toolCall.name"):
        return "tool"
    if declared == "llm" or operation in _MODEL_OPERATIONS:
        return "model"
    if operation:
        return ""
    marks = ("gen_ai.request.model", "llm.request.type", "ai.prompt.messages", "gen_ai.prompt.0.role")
    if first(attributes, *marks):
        return "model"
    for event in span.events:
        if event.get("event.name") == "gen_ai.choice":
            return "model"
    return ""


def _arguments(written: Json) -> JsonObject | str:
    """Parses a tool's arguments, which LangChain's tracers write as a printed Python dict."""
    value = decoded(written)
    if isinstance(value, dict) and list(value) == ["input"] and str(value["input"]).startswith("{"):
        value = decoded(value["input"])
    if isinstance(value, dict) and value.keys() == {"args", "kwargs"} and not value["args"]:
        value = value["kwargs"]
    if isinstance(value, str) and value.startswith("{") and len(value) < _LONGEST_REPR:
        try:
            value = parsed(result_text(ast.literal_eval(value)))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return str(value)
    return value if isinstance(value, dict) else result_text(value)


def _result(span: Span) -> Json:
    value = decoded(span.output)
    if value is None:
        value = decoded(first(span.attributes, *_RESULT_KEYS))
    if isinstance(value, dict) and list(value) == ["output"]:  # LangSmith wraps what is not a mapping
        value = value["output"]
    if isinstance(value, dict) and langchain.wrote(value):
        return langchain.read(value)[0]["content"]
    return value


def tool_run(span: Span) -> tuple[Call, ToolResult | None]:
    """The call that a tool's span records, and its result if that was recorded."""
    attributes = span.attributes
    name = label(attributes, *_TOOL_NAME_KEYS) or span.name.removeprefix("execute_tool ")
    arguments = span.input
    if arguments is None:
        arguments = first(attributes, *_ARGUMENT_KEYS)
    call = Call(name, _arguments(arguments), label(attributes, *_CALL_ID_KEYS))
    result = _result(span)
    if span.error:
        return call, ToolResult(result or span.error, "failed")
    if result is None:
        return call, None
    return call, ToolResult(result)
