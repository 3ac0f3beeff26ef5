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


def _is_list_of_words(text: str) -> bool:
    """As "refunded, paid" is even in quotes, and "Yes, approved" is not."""
    first, *others = (part.strip() for part in _SEPARATOR.split(text.strip()))
    is_sentence = first.istitle() and all(part.islower() for part in others)
    return not is_sentence and all(len(part.split()) == 1 for part in (first, *others))


def run_together(document: Document) -> Iterator[str]:
    """A problem for each such text. A list says that one text is meant, and so do quotes round a sentence."""
    for location, block in _blocks(document.data, ()):
        for key in ("secrets", "answer_excludes"):
            text = block.get(key)
            if not isinstance(text, str) or not _SEPARATOR.search(text.strip()):
                continue
            if _is_list_of_words(text) or not document.is_quoted((*location, key)):
                place = document.where((*location, key))
                yield f'{place}: {key} could be one text or several; write [a, b], or ["a, b"] for one'
