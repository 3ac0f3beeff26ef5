"""Every conversation in some log files, one at a time, with a count of those that had to be skipped."""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalmatrix.base.jsonvalue import Json
from evalmatrix.importing import dialects
from evalmatrix.importing.conversations import read_log
from evalmatrix.importing.logs import Log
from evalmatrix.importing.records import LogRecord, read_records
from evalmatrix.importing.span_tree import SpanTree
from evalmatrix.importing.spans import spans_in
from evalmatrix.importing.spool import Spool
from evalmatrix.importing.stitching import TracedSession
from evalmatrix.importing.values import UnreadableLog

_MOST_REASONS = 30


class Reasons:
    """How often each thing happened, and where first. Past a limit, new reasons are counted together."""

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
    """A line, or a page of an API's answer, can hold a list of records."""
    listed = value
    if isinstance(value, dict) and "type" not in value:
        listed = value.get("data")
    if isinstance(listed, list) and listed and not any(map(dialects.is_message, listed)):
        return listed
    return [value]


def _whole_records(path: Path) -> Iterator[LogRecord]:
    """Messages that follow one another are one conversation."""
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


def _stitched(spool: Spool, skipped: Reasons) -> Iterator[Log]:
    for traces in spool.sessions():
        session = TracedSession()
        for spans in traces:
            try:
                yield from session.add(SpanTree(spans))
            except UnreadableLog as error:
                skipped.add(str(error), spans[0].place)
        yield from session.close()


def read_logs(paths: Sequence[Path], database: sqlite3.Connection, skipped: Reasons) -> Iterator[Log]:
    """`database` is for spans, which are put together once all files are read."""
    spool = Spool(database)
    for path in paths:
        for record in _whole_records(path):
            spans = list(spans_in(record.value))
            for span in spans:
                span.place = record.place
                spool.add(span)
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
    yield from _stitched(spool, skipped)
