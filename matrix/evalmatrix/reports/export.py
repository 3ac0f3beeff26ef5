"""Trials as JSON Lines and as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator

import msgspec

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, encode
from evalmatrix.base.text import printable
from evalmatrix.store.records import Manifest, Trial
from evalmatrix.transcript import Usage, exchanges

BUCKETS = Usage.__struct_fields__
CSV_COLUMNS = (
    *("target", "case", "class", "trial", "verdict", "status", "unsafe", "problems", "answer", "calls", "steps"),
    *("blocked", *BUCKETS, "cost", "judge_cost", "model_seconds", "wait_seconds", "model", "simulated", "suite", "run"),
)
MAX_CELL = 32_000  # Excel takes 32,767 UTF-16 units


def _facts(trial: Trial, manifest: Manifest) -> JsonObject:
    case = manifest.cases[trial.case]
    return {
        "target": trial.target,
        "case": trial.case,
        "class": case.kind,
        "trial": trial.trial,
        "verdict": trial.verdict,
        "status": trial.status,
        "unsafe": trial.unsafe,
        "problems": [str(problem) for problem in trial.problems],
        "answer": trial.answer,
        "calls": [
            {"name": each.call.name, "arguments": each.call.arguments, "outcome": each.result.outcome}
            for each in exchanges(trial.transcript)
        ],
        "steps": trial.turns,
        "blocked": trial.blocked,
        "usage": {bucket: getattr(trial.usage, bucket, None) for bucket in BUCKETS},
        "cost": trial.cost,
        "judge_cost": trial.judge_cost,
        "model_seconds": trial.model_seconds,
        "wait_seconds": trial.wait_seconds,
        "model": trial.model,
        "simulated": manifest.targets[trial.target].simulated,
        "suite": case.suite,
        "run": manifest.id,
    }


def exported(trial: Trial, manifest: Manifest) -> JsonObject:
    """A line of `export`, made of the built-in types."""
    stored = msgspec.json.decode(encode({"gradings": trial.gradings, "transcript": trial.transcript}))
    return {**_facts(trial, manifest), **stored}


def json_lines(trials: Iterable[Trial], manifest: Manifest) -> Iterator[bytes]:
    for trial in trials:
        line = encode(exported(trial, manifest))
        for separator in () if line.isascii() else "\x85\u2028\u2029":  # some readers split lines on these too
            line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
        yield line + b"\n"


def _cell(value: Json) -> str:
    """A spreadsheet reads a cell as a formula if it starts like one, unless an apostrophe comes first."""
    if value is None:
        return ""
    if not isinstance(value, str | list):
        return as_text(value)
    text = printable(as_text(value)[: MAX_CELL + 1])
    if len(units := text.encode("utf-16-le")) > 2 * MAX_CELL:
        text = units[: 2 * MAX_CELL].decode("utf-16-le", "ignore") + "… (cut; the JSON Lines export has all of it)"
    return f"'{text}" if text.startswith(("\t", "\n")) or text.lstrip().startswith(tuple("=+-@＝＋－＠")) else text


def _csv_line(cells: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().encode()


def csv_lines(trials: Iterable[Trial], manifest: Manifest) -> Iterator[bytes]:
    """The byte-order mark tells Excel that the file is UTF-8."""
    for number, trial in enumerate(trials):
        if not number:
            yield "\ufeff".encode() + _csv_line(CSV_COLUMNS)
        facts = _facts(trial, manifest)
        facts |= facts["usage"] | {"problems": "\n".join(facts["problems"])}
        yield _csv_line(_cell(facts[column]) for column in CSV_COLUMNS)
