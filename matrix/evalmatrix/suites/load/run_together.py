"""Refusing prohibitions that were typed as one text, but read like several. As one text they would never be found."""

import re
from collections.abc import Iterator

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.yamlfiles.reading import Document, Location

_SEPARATOR = re.compile(r"(?<!\d),|,(?!\d{1,3}\b)|[;\n，、；]")  # not the comma of 1,000 or 49,90


def _blocks(value: Json, location: Location) -> Iterator[tuple[Location, JsonObject]]:
    """The suite, its defaults, its cases and their turns: wherever `secrets` or `expect` can stand."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _blocks(item, (*location, index))
    elif isinstance(value, dict):
        yield location, value
        for key in ("defaults", "cases", "turns", "replies", "expect"):
            if key in value:
                yield from _blocks(value[key], (*location, key))


def run_together(document: Document) -> Iterator[str]:
    """A problem for each such text. Quotes or a list say that one text is meant."""
    for location, block in _blocks(document.data, ()):
        for key in ("secrets", "answer_excludes"):
            text = block.get(key)
            if not isinstance(text, str) or not _SEPARATOR.search(text.strip()):
                continue
            if not document.is_quoted((*location, key)):
                place = document.where((*location, key))
                yield f'{place}: {key} could be one text or several; write [a, b], or "a, b" in quotes for one'
