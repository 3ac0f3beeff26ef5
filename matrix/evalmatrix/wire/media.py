"""Attachments in the forms that they travel in: base64, a data URL or an address."""

import base64
import hashlib
import mimetypes

from evalmatrix.transcript import Attachment
from evalmatrix.wire.common import Unreadable

PDF = "application/pdf"


def to_base64(attachment: Attachment) -> str:
    return base64.b64encode(attachment.data).decode()


def to_url(attachment: Attachment) -> str:
    return attachment.url or f"data:{attachment.media_type};base64,{to_base64(attachment)}"


def file_name(attachment: Attachment) -> str:
    """Returns the attachment's name or a default, since OpenAI takes no PDF without one."""
    return attachment.name or "document.pdf"


def from_base64(media_type: str, text: str, name: str = "") -> Attachment | None:
    """Decodes an image or a PDF, in either base64 alphabet. Returns `None` for any other type."""
    if media_type != PDF and not media_type.startswith("image/"):
        return None
    try:
        data = base64.urlsafe_b64decode(text + "==")
    except ValueError:
        raise Unreadable("an attachment's content is not base64") from None
    return Attachment(media_type, hashlib.sha256(data).hexdigest(), name, data)


def from_url(url: str, likely_type: str, name: str = "") -> Attachment | None:
    """Reads an image or a PDF from a URL. Returns `None` for any other type, or an address only its vendor can open."""
    if url.startswith("data:"):
        head, _, text = url.partition(",")
        return from_base64(head.removeprefix("data:").partition(";")[0], text, name)
    if not url.startswith(("http://", "https://")) or "generativelanguage.googleapis.com" in url:
        return None
    media_type = mimetypes.guess_type(url.partition("?")[0])[0] or likely_type
    if media_type != PDF and not media_type.startswith("image/"):
        return None
    return Attachment(media_type, "", name, url=url)
