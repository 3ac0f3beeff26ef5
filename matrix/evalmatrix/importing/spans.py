"""The spans in a tracing tool's export: OTLP, Jaeger, Langfuse or LangSmith."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

import msgspec

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.importing.values import decoded, first, items, label, mapping, mappings

Kind: TypeAlias = Literal["model", "tool", ""]

_SESSION_KEYS = ("gen_ai.conversation.id", "session.id", "session_id", "thread_id", "conversation_id")
_LANGFUSE_KINDS: dict[str, Kind] = {"GENERATION": "model", "TOOL": "tool"}
_LANGSMITH_KINDS: dict[str, Kind] = {"llm": "model", "tool": "tool"}
_REQUEST_KEYS = {"messages", "contents", "request", "transcript"}  # a logged request may name its trace too
_LISTS = ("observations", "runs", "child_runs", "traces", "spans", "data")


class Span(msgspec.Struct, omit_defaults=True):
    """One step of a trace, or a part of what is known of it. Parts that share an id are joined."""

    id: str
    trace: str = ""
    parent: str = ""
    session: str = ""
    name: str = ""
    kind: Kind = ""
    start: str = ""  # sorts by time
    input: Json = None
    output: Json = None
    tools: Json = None
    error: str = ""
    attributes: JsonObject = {}
    events: list[JsonObject] = []  # the fields of each, with its name under `event.name`
    place: str = ""  # file:line

    def join(self, part: "Span") -> None:
        self.events += part.events
        for name in self.__struct_fields__:
            if name != "events" and getattr(part, name) not in (None, "", {}):
                setattr(self, name, getattr(part, name))


def _time(holder: JsonObject, *keys: str) -> str:
    text = label(holder, *keys)
    return text.zfill(20) if text.isdigit() else text


def _any_value(value: Json) -> Json:
    """Unwraps an OTLP value from the key that names its type. Jaeger's values are bare."""
    match value:
        case {"arrayValue": array}:
            return [_any_value(item) for item in items(mapping(array).get("values"))]
        case {"kvlistValue": pairs}:
            return _attributes(mapping(pairs).get("values"))
        case dict():
            return next(iter(value.values()), None)
        case _:
            return value


def _attributes(written: Json) -> JsonObject:
    if isinstance(written, dict):
        return written
    return {label(pair, "key"): _any_value(pair.get("value")) for pair in mappings(written)}


def _otel_error(span: JsonObject, attributes: JsonObject) -> str:
    status = mapping(span.get("status"))
    code = label(status, "code", "status_code") or label(attributes, "otel.status_code") or label(span, "status_code")
    if code != "2" and not code.endswith("ERROR"):
        return ""
    return label(status, "message", "description") or label(attributes, "otel.status_description") or "error"


def _otel_span(span: JsonObject) -> Span:
    """Reads a span as OTLP writes it, or as the Python SDK's console exporter does."""
    ids = mapping(span.get("context")) or span
    attributes = _attributes(span.get("attributes"))
    events = [
        {"event.name": event.get("name")} | _attributes(event.get("attributes"))
        for event in mappings(span.get("events"))
    ]
    return Span(
        id=label(ids, "spanId", "span_id"),
        trace=label(ids, "traceId", "trace_id"),
        parent=label(span, "parentSpanId", "parent_span_id", "parent_id"),
        session=label(attributes, *_SESSION_KEYS),
        name=label(span, "name"),
        start=_time(span, "startTimeUnixNano", "start_time_unix_nano", "start_time"),
        error=_otel_error(span, attributes),
        attributes=attributes,
        events=events,
    )


def _otel_log(record: JsonObject) -> Span:
    """Reads a log record as an event of the span that it names."""
    fields = _attributes(record.get("attributes")) | mapping(_any_value(record.get("body")))
    event = {"event.name": first(record, "eventName", "event_name")} | fields
    return Span(label(record, "spanId", "span_id"), label(record, "traceId", "trace_id"), events=[event])


def _otlp(document: JsonObject) -> Iterator[Span]:
    for resource in mappings(first(document, "resourceSpans", "resource_spans", "batches")):
        for scope in mappings(first(resource, "scopeSpans", "scope_spans", "instrumentationLibrarySpans")):
            yield from map(_otel_span, mappings(scope.get("spans")))
    for resource in mappings(document.get("resourceLogs")):
        for scope in mappings(resource.get("scopeLogs")):
            yield from map(_otel_log, mappings(scope.get("logRecords")))


def _jaeger_span(span: JsonObject) -> Span:
    attributes = _attributes(span.get("tags"))
    parents = mappings(span.get("references"))
    events = []
    for log in mappings(span.get("logs")):
        fields = _attributes(log.get("fields"))
        events.append({"event.name": fields.pop("event", None)} | fields)
    return Span(
        id=label(span, "spanID"),
        trace=label(span, "traceID"),
        parent=label(parents[0], "spanID") if parents else label(span, "parentSpanID"),
        session=label(attributes, *_SESSION_KEYS),
        name=label(span, "operationName"),
        start=_time(span, "startTime"),
        error=_otel_error(span, attributes),
        attributes=attributes,
        events=events,
    )


def _langfuse_observation(row: JsonObject) -> Span:
    metadata = mapping(row.get("metadata"))
    failed = row.get("level") == "ERROR"
    return Span(
        id=label(row, "id"),
        trace=label(row, "traceId", "trace_id"),
        parent=label(row, "parentObservationId", "parent_observation_id"),
        session=label(row, "sessionId", "session_id"),
        name=label(row, "name"),
        kind=_LANGFUSE_KINDS.get(label(row, "type").upper(), ""),
        start=_time(row, "startTime", "start_time"),
        input=row.get("input"),
        output=row.get("output"),
        tools=[metadata.get("tools"), mapping(row.get("modelParameters")).get("tools")],
        error=(label(row, "statusMessage", "status_message") or "error") if failed else "",
        attributes=mapping(metadata.get("attributes")),
    )


def _langfuse_trace(trace: JsonObject) -> Span:
    """Reads the trace's own input and output, which are used if no observation holds a conversation."""
    trace_id = label(trace, "id")
    session = label(trace, "sessionId", "session_id")
    return Span(f"trace {trace_id}", trace_id, session=session, input=trace.get("input"), output=trace.get("output"))


def _langsmith_run(run: JsonObject) -> Span:
    extra = mapping(run.get("extra"))
    call_id = label(extra, "tool_call_id")
    return Span(
        id=label(run, "id", "run_id"),
        trace=label(run, "trace_id"),
        parent=label(run, "parent_run_id"),
        session=label(mapping(extra.get("metadata")), *_SESSION_KEYS),
        name=label(run, "name"),
        kind=_LANGSMITH_KINDS.get(label(run, "run_type"), ""),
        start=_time(run, "start_time"),
        input=run.get("inputs"),
        output=run.get("outputs"),
        tools=first(mapping(extra.get("invocation_params")), "tools", "functions"),
        error=label(run, "error"),
        attributes={"gen_ai.tool.call.id": call_id} if call_id else {},
    )


def _own_span(record: JsonObject) -> Span | None:
    keys = record.keys()
    if "spanID" in keys:
        return _jaeger_span(record)
    if "attributes" in keys and keys & {"spanId", "span_id", "context"}:
        return _otel_span(record)
    if keys & {"run_type", "dotted_order", "parent_run_id"} or record.get("operation") == "patch":
        return _langsmith_run(record)
    if "type" in keys and (keys & {"traceId", "trace_id"} or record["type"] == "GENERATION"):
        return _langfuse_observation(record)
    if "id" in keys and keys & {"observations", "bookmarked", "htmlPath"}:
        return _langfuse_trace(record)
    return None


def spans_in(record: Json) -> Iterator[Span]:
    """Yields the spans in a record, if it is part of a trace."""
    if not isinstance(record, dict) or record.keys() & _REQUEST_KEYS:
        return
    if span := _own_span(record):
        yield span
    yield from _otlp(record)
    if isinstance(record.get("trace"), dict):
        trace = dict(record["trace"])
        if "observations" in record:  # Langfuse's download lists them twice
            trace["observations"] = []
        yield from spans_in(trace)
    for key in (*_LISTS, "result"):
        for inner in items(decoded(record.get(key))):
            yield from spans_in(inner)
