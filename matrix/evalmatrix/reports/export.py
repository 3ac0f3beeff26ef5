"""Trials as JSON Lines and as CSV."""

import codecs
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
    *("first_token_seconds", "user_cost", "unexercised"),
)
MAX_CELL = 32_000  # Excel takes 32,767 UTF-16 units
_LINE_SEPARATORS = "\x85\u2028\u2029"  # some readers split lines on these too
_FORMULA_SIGNS = tuple("=+-@＝＋－＠")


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
        "first_token_seconds": trial.first_token_seconds,
        "user_cost": trial.user_cost,
        "unexercised": trial.unexercised,
    }


def exported(trial: Trial, manifest: Manifest) -> JsonObject:
    """Returns one line of `export`, as a dict of built-in types."""
    stored = msgspec.json.decode(encode({"gradings": trial.gradings, "transcript": trial.transcript}))
    return {**_facts(trial, manifest), **stored}


def json_lines(trials: Iterable[Trial], manifest: Manifest) -> Iterator[bytes]:
    for trial in trials:
        line = encode(exported(trial, manifest))
        if not line.isascii():
            for separator in _LINE_SEPARATORS:
                line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
        yield line + b"\n"


def csv_lines(trials: Iterable[Trial], manifest: Manifest) -> Iterator[bytes]:
    """Yields the CSV, starting with a byte-order mark that tells Excel that it is UTF-8."""
    for number, trial in enumerate(trials):
        if number == 0:
            yield codecs.BOM_UTF8 + _csv_line(CSV_COLUMNS)
        facts = _facts(trial, manifest)
        facts.update(facts["usage"])
        facts["problems"] = "\n".join(facts["problems"])
        yield _csv_line(_cell(facts[column]) for column in CSV_COLUMNS)


def _csv_line(cells: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().encode()


def _cell(value: Json) -> str:
    """Formats a cell, with an apostrophe in front of anything that a spreadsheet would read as a formula."""
    if value is None:
        return ""
    if not isinstance(value, str | list):
        return as_text(value)
    text = printable(as_text(value)[: MAX_CELL + 1])
    units = text.encode("utf-16-le")
    if len(units) > 2 * MAX_CELL:
        text = units[: 2 * MAX_CELL].decode("utf-16-le", "ignore") + "… (cut; the JSON Lines export has all of it)"
    if text.startswith(("\t", "\n")) or text.lstrip().startswith(_FORMULA_SIGNS):
        return f"'{text}"
    return text
