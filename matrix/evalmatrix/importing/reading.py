"""Every conversation in some log files, one at a time, with a count of those that had to be skipped."""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from evalmatrix.base.jsonvalue import Json, JsonObject, plain
from evalmatrix.importing import call_detection, dialects
from evalmatrix.importing.logs import Log, joined
from evalmatrix.importing.records import LogRecord, read_records
from evalmatrix.importing.requests import HISTORIES, WRAPPERS, as_logged, read_input
from evalmatrix.importing.responses import read_output
from evalmatrix.importing.span_store import SpanStore
from evalmatrix.importing.span_tree import SpanTree
from evalmatrix.importing.spans import spans_in
from evalmatrix.importing.stitching import TracedSession
from evalmatrix.importing.values import UnreadableLog, first, label
from evalmatrix.transcript import Step, as_sent

_ANSWERS = ("response", "outputs", "output")

_MOST_REASONS = 30


def _exported_trial(record: JsonObject) -> Log:
    try:
        steps = msgspec.convert(plain(record["transcript"]), list[Step])
    except msgspec.ValidationError:
        raise UnreadableLog("its transcript is not one that `evalmatrix export` writes") from None
    log = Log(kind=label(record, "class"))
    log.messages = [as_logged(message, log) for message in as_sent(steps)]
    return log


def _beside_the_request(record: JsonObject) -> JsonObject:
    """Returns a record's fields outside the request. Inside a request, `function_call` only chooses a tool."""
    of_request = {*HISTORIES, *WRAPPERS, "function_call"}
    return {key: value for key, value in record.items() if key not in of_request}


def read_log(record: Json) -> Log:
    """Reads a record that holds a whole conversation. Raises `UnreadableLog`."""
    fields = record if isinstance(record, dict) else {}
    if "transcript" in fields:
        return _exported_trial(fields)
    asked = read_input(record)
    if asked is None:
        raise UnreadableLog("it is not a conversation or a span; log the whole request body")
    rest = _beside_the_request(fields)
    answer = first(rest, *_ANSWERS)
    if fields.keys() & {"choices", "candidates"} or isinstance(fields.get("output"), list):
        answer = rest
    log = joined(asked, read_output(answer))
    if not log.call_count and call_detection.lists_calls(rest):
        log.hides_calls = True
    return log


class ReasonCounts:
    """Counts each reason, with the place where it first came up. Past a limit, new reasons are counted together."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._places: dict[str, str] = {}

    def add(self, reason: str, place: str) -> None:
        if reason not in self._counts and len(self._counts) >= _MOST_REASONS:
            reason = "for other reasons"
        self._counts[reason] += 1
        self._places.setdefault(reason, place)

    def __iter__(self) -> Iterator[tuple[str, int, str]]:
        for reason, count in self._counts.most_common():
            yield reason, count, self._places[reason]


def _is_lone_message(record: LogRecord) -> bool:
    return dialects.is_message(record.value) and not record.value.keys() & {"messages", "input"}


def _unpacked(value: Json) -> list[Json]:
    """Returns the records in a value, since a line or a page of an API's response can hold a list of them."""
    listed = value
    if isinstance(value, dict) and "type" not in value:
        listed = value.get("data")
    if isinstance(listed, list) and listed and not any(map(dialects.is_message, listed)):
        return listed
    return [value]


def _whole_records(path: Path) -> Iterator[LogRecord]:
    """Yields a file's records, joining consecutive messages into one conversation."""
    messages: list[Json] = []
    place = ""
    for record in read_records(path):
        if _is_lone_message(record):
            if not messages:
                place = record.place
            messages.append(record.value)
            continue
        if messages:
            yield LogRecord(messages, place)
            messages = []
        for value in _unpacked(record.value):
            yield record._replace(value=value)
    if messages:
        yield LogRecord(messages, place)


def _stitched(span_store: SpanStore, skipped: ReasonCounts) -> Iterator[Log]:
    for traces in span_store.sessions():
        session = TracedSession()
        for spans in traces:
            try:
                yield from session.add(SpanTree(spans))
            except UnreadableLog as error:
                skipped.add(str(error), spans[0].place)
        yield from session.close()


def read_logs(paths: Sequence[Path], database: sqlite3.Connection, skipped: ReasonCounts) -> Iterator[Log]:
    """Yields every conversation. `database` holds spans until all the files are read."""
    span_store = SpanStore(database)
    for path in paths:
        for record in _whole_records(path):
            spans = list(spans_in(record.value))
            for span in spans:
                span.place = record.place
                span_store.add(span)
            if spans:
                continue
            try:
                if record.problem:
                    raise UnreadableLog(record.problem)
                log = read_log(record.value)
            except UnreadableLog as error:
                skipped.add(str(error), record.place)
                continue
            log.place = record.place
            yield log
    yield from _stitched(span_store, skipped)
