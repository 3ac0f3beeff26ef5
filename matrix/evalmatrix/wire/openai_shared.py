"""What OpenAI's two formats have in common."""

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.transcript import Request, ToolResult, ToolSpec
from evalmatrix.wire.common import get, objects, optional, parts_of
from evalmatrix.wire.quirks import Quirks, SchemaRules
from evalmatrix.wire.reading import MediaReader, RequestReader, is_plain

QUIRKS = Quirks(
    name_pattern=r"[A-Za-z0-9_-]{1,64}",
    name_rule="at most 64 letters, digits, _ and -",
    dotted_names=False,
    not_at_root=("oneOf", "anyOf", "allOf", "enum", "not"),
    schemas=SchemaRules(
        closed_objects=True,
        all_required=True,
        typed_items=True,
        refused=frozenset(("allOf", "oneOf", "not", "patternProperties", "uniqueItems", "contains", "propertyNames")),
        formats=frozenset(("date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")),
        lookaround=False,
    ),
    controls=frozenset(("parallel_calls", "temperature", "top_p", "verbosity", "service_tier", "json_answer")),
    efforts={level: level for level in ("none", "minimal", "low", "medium", "high", "xhigh", "max")},
    limit_keys=(),
    explicit_schemas=True,
    loose_schemas=True,
)

_ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error"}
_ERROR_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded", 503: "server_is_overloaded"}


def write_error(status: int, message: str, code: str | None = None, param: str | None = None) -> JsonObject:
    kind = "server_error" if status >= 500 else _ERROR_TYPES.get(status, "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": param, "code": code or _ERROR_CODES.get(status)}}


def _function_of(tool: JsonObject) -> JsonObject:
    """Returns a tool's function fields, which Chat Completions nests and Responses does not."""
    return get(tool, "function", dict) or tool


def read_tools(tools: list[JsonObject], reader: RequestReader) -> None:
    """Reads tool definitions in either format's shape, since logs mix them."""
    for tool in tools:
        if tool.get("type", "function") != "function":
            reader.builtin_tool(tool["type"], tool)
            continue
        function = _function_of(tool)
        name, description = get(function, "name", str), get(function, "description", str)
        reader.tools.append(
            ToolSpec(name, description, get(function, "parameters", dict), bool(function.get("strict")))
        )


def read_choice(choice: Json, reader: RequestReader) -> None:
    """Reads a tool choice in either format's shape: a mode, one forced tool, or a list of allowed tools."""
    if not isinstance(choice, dict):
        if choice in ("auto", "none", "required"):
            reader.control(tool_choice=choice)
        return
    if choice.get("allowed_tools"):
        allowed = get(choice, "allowed_tools", dict)
    elif choice.get("type") == "allowed_tools":
        allowed = choice
    else:
        allowed = {"mode": "required", "tools": [choice]}
    names = tuple(get(_function_of(tool), "name", str) for tool in objects(allowed, "tools"))
    mode = "required" if allowed.get("mode") == "required" else "auto"
    reader.control(tool_choice=mode, tool_names=names)


def read_result(holder: JsonObject, key: str, reader: RequestReader, read_media: MediaReader) -> ToolResult:
    if isinstance(holder.get(key), dict):  # a log may hold the value itself
        return ToolResult(holder[key])
    parts = parts_of(holder, key)
    return ToolResult(reader.text_of(parts, read_media), native=None if is_plain(parts) else parts)


def write_schema(request: Request) -> JsonObject:
    controls = request.controls
    return {
        "name": controls.schema_name or "answer",
        "schema": request.output_schema,
        "strict": not controls.loose_schema,
    }


def read_answer_format(kind: Json, described: JsonObject, reader: RequestReader) -> None:
    if kind == "json_object":
        reader.control(json_answer=True)
    elif kind == "json_schema":
        reader.output_schema = optional(described, "schema", dict)
        reader.control(schema_name=get(described, "name", str), loose_schema=not described.get("strict"))
