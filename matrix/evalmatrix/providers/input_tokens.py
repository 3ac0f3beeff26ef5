"""Estimates a request's input tokens from its size, before it is sent."""

import re
import zlib
from contextlib import suppress
from typing import NamedTuple

from evalmatrix.providers.prices import BYTES_A_TOKEN
from evalmatrix.transcript import Attachment, Request, User

# No token is shorter than a byte, but vendors add hidden text to a request, and more when it has tools.
_HIDDEN_TOKENS = 100
_HIDDEN_TOOL_TOKENS = 700

# An image is scaled down to a bounded size, and each page of a PDF is read as an image with its text.
_LIKELY_PAGE_TOKENS = 1500
_MOST_PAGE_TOKENS = 6000
_BYTES_A_PAGE = 20_000  # where a PDF's pages cannot be counted, as when it is encrypted
_PAGES_AT_A_URL = 20
_PAGE = re.compile(rb"/Type\s*/Page\b")
_OBJECT_STREAM = re.compile(rb"/ObjStm\b.{0,300}?stream\r?\n", re.DOTALL)
_MOST_UNPACKED = 2**24  # bytes


class InputTokens(NamedTuple):
    likely: int
    most: int


def _page_objects(pdf: bytes) -> int:
    """Counts a PDF's pages, including those in the compressed object streams that newer writers use."""
    count = len(_PAGE.findall(pdf))
    room = _MOST_UNPACKED
    for opening in _OBJECT_STREAM.finditer(pdf):
        end = pdf.find(b"endstream", opening.end())
        if end < 0 or room <= 0:
            break
        room -= end - opening.end()
        with suppress(zlib.error):
            objects = zlib.decompressobj().decompress(pdf[opening.end() : end], _MOST_UNPACKED)
            count += len(_PAGE.findall(objects))
            room -= len(objects)
    return count


def _pages(attachment: Attachment) -> int:
    if attachment.media_type != "application/pdf":
        return 1
    if not attachment.data:
        return _PAGES_AT_A_URL
    return _page_objects(attachment.data) or 1 + len(attachment.data) // _BYTES_A_PAGE


def input_tokens(request: Request, body_bytes: int) -> InputTokens:
    text_bytes, pages = body_bytes, 0
    for message in request.messages:
        if isinstance(message, User):
            for attachment in message.attachments:
                text_bytes -= len(attachment.data) * 4 // 3  # as base64
                pages += _pages(attachment)
    text_bytes = max(text_bytes, 0)
    hidden = _HIDDEN_TOOL_TOKENS if request.tools else _HIDDEN_TOKENS
    return InputTokens(
        likely=text_bytes // BYTES_A_TOKEN + pages * _LIKELY_PAGE_TOKENS,
        most=text_bytes + hidden + pages * _MOST_PAGE_TOKENS,
    )
