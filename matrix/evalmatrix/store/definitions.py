"""The prompts, tool definitions and criteria of a run: each once, in `definitions.jsonl`, apart from the trials.

A line is `[KEY, VALUE]`, where the key is the value's fingerprint. A trial names one `_Index`, which names the rest.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from evalmatrix.base.files import shown
from evalmatrix.base.jsonvalue import Json, encode, fingerprint
from evalmatrix.errors import InputError
from evalmatrix.store.records import Criteria, Sent, Trial
from evalmatrix.transcript import Record, ToolSpec

DEFINITIONS = "definitions.jsonl"

_KEY = slice(len(b'["'), len(b'["') + len(fingerprint()))  # of a line


class _Index(Record, frozen=True):
    prompts: tuple[str, ...] = ()  # `prompts`, `tools` and `output_schema` hold keys of other lines
    tools: tuple[str, ...] = ()
    output_schema: str = ""
    criteria: Criteria | None = None  # without the schema, which many cases share


class Definitions:
    """The definitions of the run in `run_folder`. A run from an earlier release has none."""

    def __init__(self, run_folder: Path) -> None:
        self.path = run_folder / DEFINITIONS
        self._value = lru_cache(maxsize=256)(self._read_value)
        self.of = lru_cache(maxsize=64)(self._read)

    @cached_property
    def _offsets(self) -> dict[str, int]:
        offsets: dict[str, int] = {}
        if not self.path.exists():
            return offsets
        offset = 0
        with self.path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n"):
                    offsets[line[_KEY].decode(errors="replace")] = offset
                offset += len(line)
        return offsets

    def keys(self) -> set[str]:
        return set(self._offsets)

    def _read_value(self, key: str) -> Json:
        with self.path.open("rb") as file:
            file.seek(self._offsets[key])
            _, value = msgspec.json.decode(file.readline(), type=tuple[str, Json])
        return value

    def _read(self, key: str) -> tuple[Sent, Criteria | None]:
        """Returns the prompts, tools and criteria stored under `key`, which is a `Row.definitions`."""
        try:
            if key not in self._offsets:
                return Sent(), None
            index = msgspec.convert(self._value(key), _Index)
            prompts = msgspec.convert(list(map(self._value, index.prompts)), tuple[str, ...])
            tools = msgspec.convert(list(map(self._value, index.tools)), tuple[ToolSpec, ...])
            criteria = index.criteria
            if criteria and index.output_schema:
                criteria = replace(criteria, output_schema=self._value(index.output_schema))
        except OSError as error:
            raise InputError(f"{shown(self.path)}: cannot be read: {error.strerror}") from None
        except (KeyError, ValueError, RecursionError) as error:
            raise InputError(f"{shown(self.path)}: is damaged ({error}); restore it, or remove it") from None
        return Sent(prompts, tools), criteria

    def added_to(self, trial: Trial) -> Trial:
        if not trial.definitions:
            return trial
        sent, criteria = self.of(trial.definitions)
        return replace(trial, sent=sent, criteria=criteria)


def without_definitions(trial: Trial) -> Trial:
    """Returns the trial as it is written to `trials.jsonl`, without its definitions."""
    if trial.sent == Sent() and trial.criteria is None:
        return trial
    return replace(trial, definitions=fingerprint(trial.sent, trial.criteria), sent=Sent(), criteria=None)


def lines_for(trial: Trial, key: str) -> Iterator[tuple[str, bytes]]:
    """Yields the key and line of each of the trial's definitions. The last is their `_Index`, stored under `key`."""
    criteria = trial.criteria
    schema = criteria and criteria.output_schema
    for value in (*trial.sent.prompts, *trial.sent.tools, *filter(None, [schema])):
        yield _line(fingerprint(value), value)
    index = _Index(
        prompts=tuple(map(fingerprint, trial.sent.prompts)),
        tools=tuple(map(fingerprint, trial.sent.tools)),
        output_schema=fingerprint(schema) if schema else "",
        criteria=criteria and replace(criteria, output_schema=None),
    )
    yield _line(key, index)


def _line(key: str, value: Json) -> tuple[str, bytes]:
    return key, encode((key, value)) + b"\n"
