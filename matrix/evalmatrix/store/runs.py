"""Runs on disk: `results/runs/ID/run.json`, and the append-only `trials.jsonl` and `definitions.jsonl`.

A trial is one line, written with one system call as soon as it is judged. A later line for the same target, case and
trial number replaces an earlier one. A last line without its newline was cut by a crash, and is not part of the run.
"""

import os
import secrets
from array import array
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from evalmatrix.base.files import replace_file, shown
from evalmatrix.base.jsonvalue import encode
from evalmatrix.base.text import suggest
from evalmatrix.errors import InputError, StorageError
from evalmatrix.store.attachments import Attachments, without_content
from evalmatrix.store.definitions import DEFINITIONS, Definitions, lines_for, without_definitions
from evalmatrix.store.migrations import read_manifest, upgraded
from evalmatrix.store.records import RUN_FORMAT, Manifest, Row, Trial
from evalmatrix.transcript import Record

MANIFEST = "run.json"
TRIALS = "trials.jsonl"
MAX_TRIALS = 10_000  # for one target and case
_NOWHERE = -1  # the offset of a trial that is not there
R = TypeVar("R", bound=Row)


class _Key(Record, frozen=True):
    target: str
    case: str
    trial: int
    void: bool = False  # withdraws the trial: its case was edited, and a resume has yet to run it again


class StoredRun:
    """A run to read. Memory holds eight bytes for each trial; the trials are read from disk when asked for."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest, self.stored_format = read_manifest(folder / MANIFEST)
        self.outdated = self.stored_format < RUN_FORMAT  # its verdicts are those of an earlier release's checks
        self.definitions = Definitions(folder)

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        try:
            with (self.folder / TRIALS).open("rb") as file:
                yield file
        except OSError as error:
            raise InputError(f"{shown(self.folder / TRIALS)}: cannot be read: {error.strerror}") from None

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        offset = 0
        with self._open() as file:
            for line in file:
                if line.endswith(b"\n"):
                    yield offset, line
                offset += len(line)

    def _damaged(self, offset: int, error: Exception) -> InputError:
        number = sum(1 for start, _ in self._lines() if start <= offset)
        return InputError(f"{shown(self.folder / TRIALS)}:{number}: is damaged ({error}); restore the run or run again")

    @cached_property
    def _offsets(self) -> dict[tuple[str, str], "array[int]"]:
        """For each target and case, where each trial's line starts."""
        offsets = {cell: array("q") for cell in self.manifest.cells()}
        decode = msgspec.json.Decoder(_Key).decode
        for offset, line in self._lines():
            try:
                key = decode(line)
                if not 1 <= key.trial <= MAX_TRIALS:
                    raise ValueError(f"there is no trial {key.trial}")
            except (ValueError, RecursionError) as error:
                raise self._damaged(offset, error) from None
            starts = offsets.get((key.target, key.case))
            if starts is not None:
                starts.extend([_NOWHERE] * (key.trial - len(starts)))
                starts[key.trial - 1] = _NOWHERE if key.void else offset
        return offsets

    def _starts(self, target: str | None, case: str | None) -> Iterator[int]:
        targets = self.manifest.targets if target is None else [target]
        cases = self.manifest.cases if case is None else [case]
        for cell in product(targets, cases):
            for offset in self._offsets.get(cell, ()):
                if offset != _NOWHERE:
                    yield offset

    def _read(self, kind: type[R], offsets: Iterable[int]) -> Iterator[R]:
        decode = msgspec.json.Decoder(kind).decode
        with self._open() as file:
            for offset in offsets:
                file.seek(offset)
                try:
                    row = decode(file.readline())
                except msgspec.DecodeError as error:
                    raise self._damaged(offset, error) from None
                yield upgraded(row, self.manifest) if self.stored_format == 1 else row

    def rows(self, target: str | None = None, case: str | None = None) -> Iterator[Row]:
        """Trials without transcripts, by target, then case, then trial number."""
        return self._read(Row, self._starts(target, case))

    def trials(self, target: str | None = None, case: str | None = None) -> Iterator[Trial]:
        """Whole trials, in the same order as `rows`."""
        return map(self.definitions.added_to, self._read(Trial, self._starts(target, case)))

    def trial(self, target: str, case: str, number: int) -> Trial | None:
        offsets = self._offsets.get((target, case), ())
        if number > len(offsets) or offsets[number - 1] == _NOWHERE:
            return None
        [trial] = self._read(Trial, [offsets[number - 1]])
        return self.definitions.added_to(trial)

    def attachment(self, digest: str) -> bytes | None:
        """The content of an image or a PDF that a trial names; None if the run does not hold it."""
        return Attachments(self.folder).read(digest)


class _LineFile:
    """A file to which whole lines are appended. Opening it drops a last line that a crash has cut."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._broken: StorageError | None = None
        self._descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)
        with path.open("r+b") as file:
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))

    def write(self, line: bytes) -> None:
        if self._broken:  # a line may be half written, and nothing may follow it
            raise self._broken
        try:
            while line:
                written = os.write(self._descriptor, line)
                line = line[written:]
        except OSError as error:
            self._broken = StorageError(f"{shown(self._path)}: cannot be written: {error.strerror}")
            raise self._broken from None

    def close(self) -> None:
        with suppress(OSError):
            os.fsync(self._descriptor)
        os.close(self._descriptor)


class RunWriter:
    """Appends to a run. Get one from `Store.create` or `Store.reopen`."""

    def __init__(self, folder: Path, trials: _LineFile, definitions: _LineFile) -> None:
        self.folder = folder
        self._trials = trials
        self._definitions = definitions
        self._defined = Definitions(folder).keys()
        self._attachments = Attachments(folder)

    def describe(self, manifest: Manifest) -> None:
        replace_file(self.folder / MANIFEST, encode(manifest) + b"\n", 0o600)

    def append(self, trial: Trial, source: StoredRun | None = None) -> None:
        """Appends a trial. `source` is the run that it was read from, which holds its attachments."""
        self._attachments.keep(trial, Attachments(source.folder) if source else None)
        bare = without_definitions(without_content(trial))
        if bare.definitions and bare.definitions not in self._defined:
            self._define(trial, bare.definitions)
        self._trials.write(encode(bare) + b"\n")

    def _define(self, trial: Trial, trial_key: str) -> None:
        for key, line in lines_for(trial, trial_key):
            if key not in self._defined:
                self._definitions.write(line)
                self._defined.add(key)

    def withdraw(self, row: Row) -> None:
        self._trials.write(encode(_Key(row.target, row.case, row.trial, void=True)) + b"\n")


def new_run_id() -> tuple[str, str]:
    """An id that sorts by time, and the same moment in ISO 8601."""
    now = datetime.now(UTC)
    run_id = f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03d}{secrets.token_hex(2)}"
    return run_id, now.isoformat(timespec="seconds")


class Store:
    """A project's runs."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / "results" / "runs"

    def ids(self) -> list[str]:
        """Returns the runs' ids, oldest first."""
        return sorted(path.parent.name for path in self.folder.glob(f"*/{MANIFEST}"))

    def open(self, name: str = "latest") -> StoredRun:
        """The run that `name` means: `latest`, an id, the start of one, or a run's folder."""
        ids = self.ids()
        matches = [each for each in ids if name and each.startswith(name)]
        if name == "latest":
            matches = ids[-1:]
        if len(matches) == 1:
            return StoredRun(self.folder / matches[0])
        if matches:
            raise InputError(f'"{name}" is the start of {len(matches)} runs; give more of the id')
        if (Path(name) / MANIFEST).is_file():
            return StoredRun(Path(name))
        if not ids:
            raise InputError(f"{shown(self.folder)}: holds no run; make one with `evalmatrix run`")
        raise InputError(f'unknown run "{name}"; {suggest(name, ["latest", *reversed(ids)])}')

    def find(self, run_id: str) -> StoredRun | None:
        """Returns the run, or None if it is gone or damaged.

        Used for a baseline's run, which a report can do without.
        """
        if run_id not in self.ids():
            return None
        try:
            run = StoredRun(self.folder / run_id)
            next(run.rows(), None)  # reads its index, which finds a damaged line
        except InputError:
            return None
        return run

    def prepare(self) -> None:
        """Creates the folder, with a `.gitignore` so that no trace is committed by accident."""
        self.folder.mkdir(parents=True, exist_ok=True)
        ignore = self.folder / ".gitignore"
        if not ignore.exists():
            ignore.write_text("*\n")

    def saving_baseline(self) -> AbstractContextManager[object]:
        """Locks the baseline, so that two jobs that save different targets to one file lose neither."""
        import filelock

        self.prepare()
        return filelock.FileLock(self.folder / ".baseline.lock")

    @contextmanager
    def create(self, manifest: Manifest) -> Iterator[RunWriter]:
        folder = self.folder / manifest.id
        try:
            self.prepare()
            folder.mkdir(mode=0o700)
        except OSError as error:
            raise StorageError(f"{shown(self.folder)}: cannot be written: {error.strerror}") from None
        with self.reopen(folder) as writer:
            writer.describe(manifest)
            yield writer

    @contextmanager
    def reopen(self, folder: Path) -> Iterator[RunWriter]:
        """Opens a run for writing, under a lock that the system releases however the process ends."""
        import filelock  # slow to import, and only writers need it

        lock = filelock.FileLock(folder / "lock", blocking=False, mode=0o600, thread_local=False)
        with ExitStack() as stack:
            try:
                stack.enter_context(lock)
                trials = stack.enter_context(closing(_LineFile(folder / TRIALS)))
                definitions = stack.enter_context(closing(_LineFile(folder / DEFINITIONS)))
            except filelock.Timeout:
                raise InputError(f"run {folder.name} is being written by another process; wait for it to end") from None
            except OSError as error:
                raise StorageError(f"{shown(folder)}: cannot be written: {error.strerror}") from None
            yield RunWriter(folder, trials, definitions)
