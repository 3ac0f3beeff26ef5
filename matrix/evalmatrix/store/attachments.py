"""A run's images and PDFs: each content once, in a file named by its SHA-256, and never inside a trial's line."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from evalmatrix.base.files import replace_file, shown
from evalmatrix.errors import StorageError
from evalmatrix.store.records import Trial
from evalmatrix.transcript import Attachment, Step, User

FOLDER = "attachments"

_DIGEST = re.compile(r"[0-9a-f]{64}")
S = TypeVar("S", bound=Step)


def attachments_in(steps: Sequence[Step]) -> Iterator[Attachment]:
    for step in steps:
        if isinstance(step, User):
            yield from attachments_in(step.history)
            yield from step.attachments


def without_content(trial: Trial) -> Trial:
    if not any(attachment.data for attachment in attachments_in(trial.transcript)):
        return trial
    return replace(trial, transcript=tuple(map(_emptied, trial.transcript)))


def _emptied(step: S) -> S:
    if not isinstance(step, User):
        return step
    attachments = tuple(replace(attachment, data=b"") for attachment in step.attachments)
    return replace(step, attachments=attachments, history=tuple(map(_emptied, step.history)))


class Attachments:
    """The attachments of the run in `run_folder`."""

    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / FOLDER

    def read(self, digest: str) -> bytes | None:
        """Returns the content with this digest, or None. A run may come from elsewhere, so `digest` is not trusted."""
        if not _DIGEST.fullmatch(digest):
            return None
        try:
            content = (self._folder / digest).read_bytes()
        except OSError:
            return None
        return content if hashlib.sha256(content).hexdigest() == digest else None

    def keep(self, trial: Trial, source: "Attachments | None" = None) -> None:
        """Stores a trial's attachments. For a trial read from another run, their content is in `source`."""
        for attachment in attachments_in(trial.transcript):
            path = self._folder / attachment.digest
            if not _DIGEST.fullmatch(attachment.digest) or path.exists():
                continue
            content = attachment.data or (source and source.read(attachment.digest))
            if content:
                self._write(path, content)

    def _write(self, path: Path, content: bytes) -> None:
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise StorageError(f"{shown(self._folder)}: cannot be written: {error.strerror}") from None
        replace_file(path, content, 0o600)
