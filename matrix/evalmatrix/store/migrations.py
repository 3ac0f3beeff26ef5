"""Reading what any release stored. This is the one place that knows older formats.

From format 1 to 2:

- A reply's `native` names the protocol that wrote it.
- A trial's stamp covers its endpoint. Checks have become stricter, so no verdict of format 1 stands in a resume.
- A baseline keeps each case's measures by key, and its last accepted result.

From format 2 to 3:

- A run only gains keys and `definitions.jsonl`. Checks have changed again, so a resume judges its trials anew.
- In a baseline, a case's pass counts, setup and timings stand on lines of their own.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar, cast

import msgspec
from msgspec.structs import replace

from evalmatrix.base.files import shown
from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.errors import InputError
from evalmatrix.store.baseline_file import join_cases
from evalmatrix.store.records import RUN_FORMAT, Manifest, Row, Trial
from evalmatrix.transcript import Assistant, ProtocolName, Record, Step

BASELINE_FORMAT = 3

_OLDER_CHECKS = "0" * 12  # replaces the case's fingerprint at the end of a stamp, so that it matches no case

# A stamp is a hash, which no migration can rewrite. So that stored trials can still be resumed, a timeout that a suite
# leaves out is stamped with the default that it had in format 1.
STAMPED_TIMEOUTS = {"model": 120}

R = TypeVar("R", bound=Row)
S = TypeVar("S")


class _Versioned(Record, frozen=True):
    format: int


@contextmanager
def _reading(path: Path, newest: int, remedy: str) -> Iterator[tuple[str, int]]:
    """Gives a stored file's text and format. A decoding error inside the block is reported as a damaged file."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        version = msgspec.json.decode(text, type=_Versioned).format
        if version > newest:
            raise InputError(f"{shown(path)}: has format {version}, from a newer evalmatrix; upgrade to read it")
        if version < 1:
            raise ValueError(f"there is no format {version}")
        yield text, version
    except OSError as error:
        raise InputError(f"{shown(path)}: cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{shown(path)}: is damaged ({error}); {remedy}") from None


def read_manifest(path: Path) -> tuple[Manifest, int]:
    """The manifest in today's format, and the format in which its run is stored."""
    with _reading(path, RUN_FORMAT, "remove this run and run again") as (text, version):
        manifest = msgspec.json.decode(text, type=Manifest)
    return replace(manifest, format=RUN_FORMAT), version


def upgraded(row: R, manifest: Manifest) -> R:
    """Converts a row or a trial from format 1 to the current format."""
    if row.stamp:
        row = replace(row, stamp=row.stamp[: -len(_OLDER_CHECKS)] + _OLDER_CHECKS)
    if not isinstance(row, Trial):
        return row
    protocol = cast(ProtocolName, manifest.targets[row.target].protocol)
    return replace(row, transcript=tuple(_with_protocol(step, protocol) for step in row.transcript))


def _with_protocol(step: Step, protocol: ProtocolName) -> Step:
    if isinstance(step, Assistant) and step.native is not None:
        return replace(step, protocol=protocol)
    return step


def read_baseline(path: Path, kind: type[S]) -> S:
    remedy = "restore it from git, or remove it and run `evalmatrix baseline save`"
    with _reading(path, BASELINE_FORMAT, remedy) as (text, version):
        data = json.loads(text, object_pairs_hook=_without_duplicates)
        if version == 1:
            _upgrade_baseline(data)
        elif version >= 3:  # earlier ones have each case in one piece
            join_cases(data)
        data["format"] = BASELINE_FORMAT
        return msgspec.convert(data, kind)


def _without_duplicates(pairs: list[tuple[str, Json]]) -> JsonObject:
    found: JsonObject = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f'"{key}" appears twice, as when a merge keeps both sides of a conflict')
        found[key] = value
    return found


class _CaseOne(Record, frozen=True):
    """The measures of a baseline's case, in format 1."""

    trials: int
    steps: float
    input: Json
    output: Json
    ms: Json
    handoffs: int = 0  # trials
    cost: Json = None


class _TargetOne(Record, frozen=True):
    cases: dict[str, _CaseOne]


class _BaselineOne(Record, frozen=True):
    targets: dict[str, _TargetOne]


def _upgrade_baseline(data: JsonObject) -> None:
    """Converts a baseline of format 1. All its results count as accepted."""
    for name, target in msgspec.convert(data, _BaselineOne).targets.items():
        for case_id, old in target.cases.items():
            case = data["targets"][name]["cases"][case_id]
            case["measures"] = {
                "steps": [old.steps],
                "handoffs": [old.handoffs / max(old.trials, 1)],
                "cost": [old.cost],
                "input": old.input,
                "output": old.output,
                "ms": old.ms,
            }
            for key in case["measures"]:
                case.pop(key, None)
