"""Keeping keys out of messages and traces when a server sends them back."""

import re
from collections.abc import Iterable
from functools import cached_property

from evalmatrix.jsonvalue import Json, encode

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
            encode(secret[start : start + half])[1:-1]
            for secret in self._long
            for start in (*range(0, len(secret) - half + 1, half), len(secret) - half)
        }

    @cached_property
    def _pieces(self) -> re.Pattern[str]:
        pieces = {secret[at : at + _PIECE] for secret in self._long for at in range(len(secret) - _PIECE + 1)}
        return re.compile(f"(?={'|'.join(map(re.escape, pieces))})")

    @cached_property
    def _masked(self) -> re.Pattern[str]:
        """How vendors quote a key: its start, stars or dots, and its last four characters."""
        forms = (
            rf"(?:{re.escape(s[:3])}[\w-]{{0,16}})?(?:\*{{3,200}}|\.{{3}}|…){re.escape(s[-4:])}" for s in self._long
        )
        return re.compile("|".join(forms))

    def _text(self, text: str) -> str:
        text = self._masked.sub(HIDDEN, text)
        runs: list[list[int]] = []
        for match in self._pieces.finditer(text):
            if runs and match.start() <= runs[-1][1]:
                runs[-1][1] = match.start() + _PIECE
            else:
                runs.append([match.start(), match.start() + _PIECE])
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
        if self._signs and any(map(encode(value).__contains__, self._signs)):
            return self._walk(value)
        return value

    def message(self, text: str) -> str:
        """An error message without secrets of any length."""
        for secret in self._all - self._long:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", HIDDEN, text)
        return str(self.value(text))
