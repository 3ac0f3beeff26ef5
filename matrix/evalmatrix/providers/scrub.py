"""Keeping keys out of messages and traces when a server sends them back."""

import re
from collections.abc import Iterable, Iterator

from evalmatrix.base.jsonvalue import Json, encode

HIDDEN = "[redacted]"
_PIECE = 8  # characters in a row that count as part of a secret
_LONGEST_WORD = 11


class Scrubber:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._all = set(secrets)
        self._long = {secret for secret in self._all if len(secret) >= _PIECE}
        # Any piece of a secret holds one of these whole, so most replies are cleared by a few quick searches.
        half = _PIECE // 2
        self._signs = {
            secret[start : start + half]
            for secret in self._long
            for start in (*range(0, len(secret) - half + 1, half), len(secret) - half)
        }
        self._written_signs = [encode(sign)[1:-1] for sign in self._signs]
        self._pieces = {secret[at : at + _PIECE] for secret in self._long for at in range(len(secret) - _PIECE + 1)}
        # How vendors quote a key: its start, stars or dots, and its last four characters.
        self._masked = "|".join(
            rf"(?:{re.escape(secret[:3])}[\w-]{{0,16}})?(?:(?<!\*)\*{{3,}}+|\.{{3}}|…){re.escape(secret[-4:])}"
            for secret in self._long
        )

    def _starts(self, text: str) -> Iterator[int]:
        for piece in self._pieces:
            start = -1
            while (start := text.find(piece, start + 1)) >= 0:
                yield start

    def _text(self, text: str) -> str:
        if len(text) < 5 or not any(map(text.__contains__, self._signs)):
            return text
        text = re.sub(self._masked, HIDDEN, text)
        runs: list[list[int]] = []
        for start in sorted(self._starts(text)):
            if runs and start <= runs[-1][1]:
                runs[-1][1] = start + _PIECE
            else:
                runs.append([start, start + _PIECE])
        kept, done = [], 0
        for start, end in runs:
            run = text[start:end]
            # A made-up key may hold a plain word, such as "assistant", that a reply has every right to use.
            if run in self._long or len(run) > _LONGEST_WORD or not (run.isalpha() and run.islower()):
                kept += [text[done:start], HIDDEN]
                done = end
        return "".join(kept) + text[done:]

    def _walk(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {self._text(key): self._walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._walk(item) for item in value]
        return self._text(value) if isinstance(value, str) else value

    def value(self, value: Json) -> Json:
        """`value` without secrets. Those under eight characters stay: hiding them would change ordinary answers."""
        if self._signs and any(map(encode(value).__contains__, self._written_signs)):
            return self._walk(value)
        return value

    def message(self, text: str) -> str:
        """An error message without secrets of any length."""
        for secret in self._all - self._long:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", HIDDEN, text)
        return str(self.value(text))
