"""Writes the JSON, JUnit, Markdown and HTML reports to files."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from evalmatrix.base.files import shown
from evalmatrix.base.jsonvalue import encode
from evalmatrix.errors import StorageError
from evalmatrix.store.runs import Store, StoredRun
from evalmatrix.suites.work_tree import note_reports
from evalmatrix.summary.records import Summary

MOST_INDENTED = 5_000_000  # bytes; nobody reads more by eye, and indenting doubles it


def write_reports(
    summary: Summary, run: StoredRun, store: Store, paths: Mapping[str, Path], baseline: str | None = None
) -> None:
    """Writes the reports in `paths`, keyed by json, junit, markdown or html. A path may be a pipe, like /dev/stdout.

    `baseline` is the `--baseline` file, for the commands that a report suggests.
    """
    for kind, path in paths.items():
        content = _content(kind, summary, run, store, baseline)
        try:
            path.write_bytes(content)
        except OSError as error:
            raise StorageError(f"{shown(path)}: cannot be written: {error.strerror}") from None
    note_reports(store.root, paths.values())


def _content(kind: str, summary: Summary, run: StoredRun, store: Store, baseline: str | None) -> bytes:
    if kind == "json":
        return _json(summary)
    if kind == "junit":
        from evalmatrix.reports import junit

        return junit.render(summary, baseline)
    if kind == "markdown":
        from evalmatrix.reports import markdown

        return markdown.render(summary, run, baseline).encode()
    if kind == "html":
        from evalmatrix.reports import page

        return page.render(summary, run, store, baseline).encode()
    raise ValueError(f"there is no {kind} report")


def _json(summary: Summary) -> bytes:
    compact = encode(summary)
    if len(compact) >= MOST_INDENTED:
        return compact
    return msgspec.json.format(compact, indent=2) + b"\n"
