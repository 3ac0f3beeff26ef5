"""Spans kept on disk until the whole export is read, since those of one trace can be anywhere in it."""

import sqlite3
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import msgspec

from evalmatrix.importing.spans import Span

_TABLES = """
CREATE TABLE spans (id TEXT, trace TEXT, body BLOB);
CREATE INDEX spans_by_id ON spans (id);
CREATE INDEX spans_by_trace ON spans (trace);
CREATE TABLE traces (trace TEXT UNIQUE, session TEXT, start TEXT);
"""
_NOTE_TRACE = """
INSERT INTO traces VALUES (?, nullif(?, ''), nullif(?, ''))
ON CONFLICT (trace) DO UPDATE SET session = coalesce(session, excluded.session), start = coalesce(start, excluded.start)
"""
_IN_ORDER = """
SELECT min(rowid) OVER (PARTITION BY coalesce(session, trace)) AS position, trace FROM traces
ORDER BY position, start, rowid
"""
_DECODER = msgspec.json.Decoder(Span)


class SpanStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._count = 0
        database.executescript(_TABLES)

    def _trace_of(self, span: Span) -> str:
        """Finds the trace of a span that names none, from another part of the same span or from its parent."""
        query = "SELECT trace FROM spans WHERE id IN (?, ?) LIMIT 1"
        known = self._database.execute(query, (span.id, span.parent)).fetchone()
        return str(known[0]) if known else span.parent or span.id

    def add(self, span: Span) -> None:
        self._count += 1
        span.id = span.id or f"unnamed {self._count}"
        trace = span.trace or self._trace_of(span)
        self._database.execute("INSERT INTO spans VALUES (?, ?, ?)", (span.id, trace, msgspec.json.encode(span)))
        self._database.execute(_NOTE_TRACE, (trace, span.session, span.start))

    def _spans(self, trace: str) -> list[Span]:
        spans: dict[str, Span] = {}
        for (body,) in self._database.execute("SELECT body FROM spans WHERE trace = ? ORDER BY rowid", (trace,)):
            part = _DECODER.decode(body)
            if part.id in spans:
                spans[part.id].join(part)
            else:
                spans[part.id] = part
        return list(spans.values())

    def sessions(self) -> Iterator[Iterator[list[Span]]]:
        """Yields each session's traces, oldest first. A trace that names no session is a session by itself."""
        for _, rows in groupby(self._database.execute(_IN_ORDER), key=itemgetter(0)):
            yield (self._spans(trace) for _, trace in rows)
