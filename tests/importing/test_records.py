"""JSON documents are read record by record, and a bad one is refused with its place."""

import gzip
import json

import pytest

from evalmatrix.errors import InputError
from evalmatrix.importing import records


def values(tmp_path, content, name="log.json"):
    (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [record.value for record in records.read_records(path)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('\ufeff[\n{"a": 1}, [2.5]]', [{"a": 1}, [2.5]]),
        ('{\n"data": [1, 2], "meta": {}}\n{\n"runs": [3]}', [{"data": [1]}, {"data": [2]}, {"runs": [3]}]),
        ('{\n"id": "t", "observations": [1]}', [{"id": "t", "observations": [1]}]),
        ('{\n"resourceSpans": [1], "resourceLogs": [2]}', [{"resourceSpans": [1]}, {"resourceLogs": [2]}]),
        (f"[\n{2**127}]", [2**127]),
        ('[\n"a\tb"]', ["a\tb"]),
        ('[\n{"mean": NaN}]', [{"mean": "NaN"}]),
        ("", []),
    ],
)
def test_a_document_gives_its_records(tmp_path, text, expected):
    assert values(tmp_path, text) == expected


@pytest.mark.parametrize("chunk", range(13, 30))
def test_half_a_character_is_replaced_wherever_a_chunk_ends(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(records, "_CHUNK", chunk)
    texts = ["a long text, cut at \ud83d", "a long whole text 😀", "an escape in JSON \\ud83d", "é" * 20]
    assert values(tmp_path, json.dumps(texts, indent=1)) == ["a long text, cut at ?", *texts[1:]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.json", '[\n{"a": 1},\n{"a": ', "log.json, record 2: not valid JSON"),
        ("log.json", "Dear diary", "log.json, record 1: not valid JSON"),
        ("log.json", b'[\n"' + b"a" * 20_000 + b'\xff"]', "not UTF-8 text"),
        ("log.json", '[\n"' + "a" * 90_000 + '"]', "record 1: is over the limit"),
        ("log.json.gz", gzip.compress(json.dumps(list(range(30_000)), indent=1).encode())[:-200], "cannot be read"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_a_bad_document_is_refused(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(records, "_CHUNK", 1000)
    monkeypatch.setattr(records, "MAX_RECORD", 50_000)
    with pytest.raises(InputError, match=message):
        values(tmp_path, content, name)
