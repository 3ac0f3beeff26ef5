"""Telling a file of cases that no suite reads from other data, such as a tool's, that lies among the suites."""

import re
from pathlib import Path

from evalmatrix.base.files import shown
from evalmatrix.errors import InputError
from evalmatrix.suites.schema.cases import CaseFile

_CASE_KEYS = {field.alias or name for name, field in CaseFile.model_fields.items()}
_EXPECTATION = re.compile(r"expect\b|answer_(?:includes|excludes|matches)|(?:exact_)?calls$|forbidden$|same_as$")


def _first_line(path: Path) -> str:
    try:
        with path.open("rb") as file:
            start = file.read(65536)
    except OSError as error:
        raise InputError(f"{shown(path)}: cannot be read: {error.strerror}") from None
    text = start.replace(b"\0", b"").decode("ascii", "ignore")  # keys are ASCII, in whatever encoding
    lines = re.sub(r'\A"?sep=.', "", text).lstrip('"\r\n ').splitlines()
    return lines[0] if lines else ""


def _headings(line: str) -> list[str]:
    is_json = line.startswith("{")
    if is_json:
        return re.findall(r'"(\w+)"\s*:', line)
    return re.split(r"[,;\t]", line)


def _as_key(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip('" ').lower())


def holds_cases(path: Path) -> bool:
    """Whether the first row names an expectation, or nothing but a case's keys."""
    line = _first_line(path)
    names = set(map(_as_key, _headings(line))) - {""}
    if any(_EXPECTATION.match(name) for name in names):
        return True
    return bool(names & {"user", "turns", "user_goal"}) and names <= _CASE_KEYS
