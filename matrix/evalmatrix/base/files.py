"""Naming, reading and replacing files."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from evalmatrix.errors import InputError, StorageError

MAX_FILE_BYTES = 64 * 2**20


def shown(path: Path) -> str:
    """Formats `path` for a message: relative to the working folder if it lies below it."""
    here, whole = Path.cwd(), path.resolve()
    return str(whole.relative_to(here) if whole.is_relative_to(here) else path)


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{shown(path)}: larger than the limit of {limit // 2**20} MiB; split it")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{shown(path)}:{line}: not UTF-8 text; save the file as UTF-8") from None
    except OSError as error:
        raise InputError(f"{shown(path)}: cannot be read: {error.strerror}") from None


def replace_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Writes `path` atomically, so that a reader or a crash finds either the old content or the new."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise StorageError(f"{shown(path)}: cannot be written: {error.strerror}") from None
