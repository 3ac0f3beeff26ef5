"""Keeping keys out of messages and traces when a server sends them back."""

import re
from collections.abc import Iterable

from evalmatrix.base.jsonvalue import Json, encode

HIDDEN = "[redacted]"
_PIECE = 8  # characters in a row that count as part of a secret
_SIGN = _PIECE // 2
_LONGEST_WORD = 11


def _parts(secret: str, length: int, step: int) -> set[str]:
    starts = [*range(0, len(secret) - length + 1, step), len(secret) - length]
    return {secret[start : start + length] for start in starts}


def _masked(secret: str) -> str:
    """Builds a pattern for a key as vendors quote it: its start, stars or dots, and its last four characters."""
    return rf"(?:{re.escape(secret[:3])}[\w-]{{0,16}})?(?:(?<!\*)\*{{3,}}+|\.{{3}}|…){re.escape(secret[-4:])}"


def _is_ordinary(text: str) -> bool:
    """Whether a piece of a secret is ordinary text that a reply may contain, such as a word or a row of slashes."""
    is_word = len(text) <= _LONGEST_WORD and text.isalpha() and text.islower()
    return is_word or len(set(text)) == 1


class Scrubber:
    def __init__(self, secrets: Iterable[str]) -> None:
        self.secrets = set(secrets)
        self._long = {secret for secret in self.secrets if len(secret) >= _PIECE}
        self._pieces: set[str] = set()
        self._signs: set[str] = set()  # every piece contains one of these, so a few quick searches clear most replies
        for secret in self._long:
            self._pieces |= _parts(secret, _PIECE, 1)
            self._signs |= _parts(secret, _SIGN, _SIGN)
        self._written_signs = [encode(sign)[1:-1] for sign in self._signs]
        self._masked = "|".join(map(_masked, self._long))

    def value(self, value: Json) -> Json:
        """`value` without secrets. Those under eight characters stay: hiding them would change ordinary answers."""
        if not self._signs:
            return value
        written = encode(value)
        if any(sign in written for sign in self._written_signs):
            return self._walk(value)
        return value

    def message(self, text: str) -> str:
        """An error message without secrets of any length."""
        for secret in self.secrets - self._long:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", HIDDEN, text)
        return str(self.value(text))

    def _walk(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {self._text(key): self._walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._walk(item) for item in value]
        if isinstance(value, str):
            return self._text(value)
        return value

    def _text(self, text: str) -> str:
        if len(text) <= _SIGN or not any(sign in text for sign in self._signs):
            return text
        text = re.sub(self._masked, HIDDEN, text)
        kept, done = [], 0
        for start, end in self._spans(text):
            found = text[start:end]
            if found in self._long or not _is_ordinary(found):
                kept += [text[done:start], HIDDEN]
                done = end
        return "".join(kept) + text[done:]

    def _spans(self, text: str) -> list[tuple[int, int]]:
        """Returns the spans of `text` that hold pieces of secrets, with adjacent ones merged."""
        starts = []
        for piece in self._pieces:
            start = text.find(piece)
            while start >= 0:
                starts.append(start)
                start = text.find(piece, start + 1)
        spans: list[tuple[int, int]] = []
        for start in sorted(starts):
            if spans and start <= spans[-1][1]:
                spans[-1] = (spans[-1][0], start + _PIECE)
            else:
                spans.append((start, start + _PIECE))
        return spans
