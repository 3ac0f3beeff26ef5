"""The images and PDFs that a case sends."""

import hashlib
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from evalmatrix.base.files import shown
from evalmatrix.transcript import Attachment

PDF = "application/pdf"
MAX_IMAGE_BYTES = 5 * 2**20
MAX_BYTES = 20 * 2**20  # of one PDF, and of all that one case attaches

# The content decides the type: a vendor refuses a JPEG that is sent as a PNG because of its name.
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    PDF: re.compile(rb".{0,1024}%PDF-", re.DOTALL),
}
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True, slots=True)
class AttachedFile:
    """A validated attachment. Its content stays on disk until a trial needs it."""

    path: Path
    media_type: str
    digest: str
    size: int


def examined(path: Path) -> AttachedFile:
    """Checks a file's size and type. Raises `ValueError` if it cannot be sent."""
    content = _read(path)
    media_type = _media_type(path, content)
    if media_type != PDF and len(content) > MAX_IMAGE_BYTES:
        raise ValueError(f"{shown(path)} is larger than an image's limit of {MAX_IMAGE_BYTES // 2**20} MiB; shrink it")
    return AttachedFile(path, media_type, hashlib.sha256(content).hexdigest(), len(content))


@lru_cache(maxsize=8)
def loaded(file: AttachedFile) -> Attachment:
    """Reads an attachment's content, which the trials of a case share. Raises `ValueError`."""
    content = _read(file.path)
    if hashlib.sha256(content).hexdigest() != file.digest:
        raise ValueError(f"{shown(file.path)} changed during the run; run again")
    return Attachment(file.media_type, file.digest, file.path.name, content)


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(
                f"{shown(path)} is larger than the limit of {MAX_IMAGE_BYTES // 2**20} MiB for an image "
                f"and {MAX_BYTES // 2**20} MiB for a PDF; shrink it"
            )
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"{shown(path)} cannot be read: {error.strerror}") from None


def _media_type(path: Path, content: bytes) -> str:
    for media_type, signature in _SIGNATURES.items():
        if signature.match(content):
            return media_type
    if not content:
        raise ValueError(f"{shown(path)} is empty; attach an image or a PDF")
    if content.startswith(_LFS_POINTER):
        raise ValueError(f"{shown(path)} is a Git LFS pointer; run `git lfs pull`")
    raise ValueError(f"{shown(path)} is not a PNG, JPEG, GIF, WebP or PDF file; convert it, or put its text in `user`")
