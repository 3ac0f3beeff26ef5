"""Parses a vendor's refusal for the settings that it names, and proposes changes that may fix the request.

Vendors word their refusals freely, so these are only candidates. `refusals.py` keeps those that work.
"""

import re
from collections.abc import Callable, Iterator

from evalmatrix.base.jsonvalue import Json, JsonObject, scalars
from evalmatrix.providers import prompt_cache
from evalmatrix.providers.body_fields import CHOICE_KEYS, Path, is_effort, key_words, settings, tool_fields, words
from evalmatrix.providers.output_limit import LIMIT_KEYS
from evalmatrix.providers.request_changes import (
    Change,
    DropStaleThinking,
    FreeChoice,
    JoinSystemMessages,
    LowerLimit,
    NoCacheMarks,
    NoToolField,
    RenameLimit,
    Replace,
    variant,
)
from evalmatrix.transcript import ProtocolName, Request

Remedy = tuple[Change, ...]  # tried together

_LOWEST_LIMIT = 4000  # a server that refuses this limit is objecting to something else
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_ABOUT_THE_LIMIT = re.compile(r"max(?:imum)? ?(?:completion|output|new)? ?tokens|maximum context length")
_ABOUT_THE_CHOICE = re.compile(r"tool choice|tool config|function calling")


class Refusal:
    """A vendor's error message about one request body."""

    def __init__(self, message: str, body: JsonObject, request: Request, protocol: ProtocolName) -> None:
        """`body` is as it was before any change that is being tried."""
        self._message = message
        self._words = f" {words(message)} "
        self._quoted = set(re.findall(r"""['"`]([\w.-]+)['"`]""", message))
        self._body = body
        self._request = request
        self._protocol = protocol
        self._settings = dict(settings(body))

    def _says(self, name: str) -> bool:
        return f" {name} " in self._words

    def _quotes(self, value: Json) -> bool:
        return any(text in self._quoted for _, text in scalars(value))

    def _names(self, path: Path) -> bool:
        if path[-1] in LIMIT_KEYS:
            return bool(_ABOUT_THE_LIMIT.search(self._words))
        if path[-1] in CHOICE_KEYS:
            return bool(_ABOUT_THE_CHOICE.search(self._words))
        return self._says(key_words(path[-1]))

    def _names_its_family(self, path: Path) -> bool:
        """Whether the message names the setting's family, as "Penalty" does for `frequencyPenalty`."""
        if path[-1] in LIMIT_KEYS or path[-1] in CHOICE_KEYS:
            return False
        group = key_words(path[-2]).removesuffix(" config") if len(path) > 1 else ""
        last_word = key_words(path[-1]).rpartition(" ")[2]
        return self._says(last_word) or (group in ("thinking", "reasoning") and self._says(group))

    def named(self) -> list[Path]:
        """Returns the settings that the message names, and then those whose value it quotes."""
        paths = [path for path in self._settings if self._names(path)]
        paths.sort(key=lambda path: path[-1] not in CHOICE_KEYS)  # the mildest change first
        return paths + [path for path, value in self._settings.items() if path not in paths and self._quotes(value)]

    def family(self) -> list[Path]:
        return [path for path in self._settings if self._names_its_family(path)]

    def remedies(self, may_change: Callable[[Path], bool], limit: int | None, least_limit: int) -> Iterator[Remedy]:
        """Yields changes to try, the likeliest first. `limit` is the output limit that was sent."""
        if self._names_cache_marks() and all(may_change((key,)) for key in prompt_cache.FIELDS):
            yield (NoCacheMarks(),)
        if self._protocol == "anthropic":
            for change in self._anthropic_changes():
                yield (change,)
        named = self.named()
        for path in filter(may_change, named):
            for change in self._changes(path, limit, least_limit):
                yield (change,)
        for key in tool_fields(self._body):
            if self._says(key_words(key)):
                yield (NoToolField(key),)
        family = [] if named else list(filter(may_change, self.family()))
        for path in filter(is_effort, family):
            for change in self._other_efforts(path):
                yield (change,)
        if family:
            yield tuple(map(self._dropped, family))

    def _names_cache_marks(self) -> bool:
        return self._protocol != "gemini" and any(map(self._says, ("cache control", "prompt cache", "breakpoint")))

    def _anthropic_changes(self) -> Iterator[Change]:
        if self._says("block binding"):
            yield DropStaleThinking()
        if self._says("role") or re.search(r"messages\.\d+\.output_config", self._message):
            yield JoinSystemMessages()

    def _dropped(self, path: Path) -> Change:
        return Replace(path, variant(path, self._settings[path]))

    def _changes(self, path: Path, limit: int | None, least_limit: int) -> Iterator[Change]:
        key = path[-1]
        if key in LIMIT_KEYS:  # never left out, since the cost cap relies on it
            yield from self._other_limits(path, limit or 0, max(least_limit, _LOWEST_LIMIT))
        elif key in CHOICE_KEYS:
            controls = self._request.controls
            if controls.tool_choice != "none":  # or the model could call what the agent ruled out
                yield FreeChoice(key, controls.tool_choice, bool(controls.tool_names))
        else:
            if is_effort(path):
                yield from self._other_efforts(path)
            yield self._dropped(path)

    def _other_efforts(self, path: Path) -> Iterator[Change]:
        """Yields efforts to try: the nearest that the vendor lists or, with no list, each step toward medium."""
        refused = str(self._settings[path])
        if refused.lower() not in _EFFORTS:
            return
        start, medium = _EFFORTS.index(refused.lower()), _EFFORTS.index("medium")
        others = [level for level in range(len(_EFFORTS)) if level != start]
        listed = [level for level in others if self._quotes(_EFFORTS[level])]
        on_the_way = [level for level in others if min(start, medium) <= level <= max(start, medium)]
        for level in sorted(listed or on_the_way, key=lambda level: abs(level - start)):
            name = _EFFORTS[level]
            yield Replace(path, refused, name.upper() if refused.isupper() else name)

    def _other_limits(self, path: Path, sent: int, lowest: int) -> Iterator[Change]:
        """Yields limits to try: the vendor's stated maximum, or the limit's other name if none is stated; then half."""
        stated = []
        for digits, exclusive in re.findall(r"\b(\d{4,9})\b( \(exclusive\))?", self._message.replace(",", "")):
            stated.append(int(digits) - bool(exclusive))
        lower = [tokens for tokens in stated if lowest <= tokens < sent]
        if lower and not self._says("context"):  # there the numbers count the input too
            yield LowerLimit(path, max(lower))
        if not stated and path == ("max_completion_tokens",):
            yield RenameLimit("max_completion_tokens", "max_tokens")
        if not stated and path == ("max_tokens",) and self._says("max completion tokens"):
            yield RenameLimit("max_tokens", "max_completion_tokens")
        if sent // 2 >= lowest:
            yield LowerLimit(path, sent // 2)
