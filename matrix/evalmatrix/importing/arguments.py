"""Which arguments of a logged write the task fixed, and which the logged model chose freely."""

import re
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from evalmatrix.base import comparing
from evalmatrix.base.jsonvalue import Json, JsonObject, dumps
from evalmatrix.importing.effects import words_of
from evalmatrix.suites import matcher
from evalmatrix.suites.drafting import is_retry_key
from evalmatrix.suites.load import fitting
from evalmatrix.suites.load.shapes import Shape

_FREE: Final = object()
_NAMES_WORDING = re.compile(
    r"\b(?:reason|notes?|memo|comment|description|summary|subject|title|body|message|text|content|thought)$"
)
_KEYWORD = re.compile(r"[!-~]{1,60}")  # an id, a code or a choice, as against words
_DATE_OR_TIME = re.compile(r"\d{1,4}[-/:]\d{1,2}[-/:\d TZ.+]*")
_RANDOM_ID = re.compile(r"(?i)[0-9a-f]{8}-?[0-9a-f-]{16,}")
_QUOTES = "'\"`‘’“”„«»「」"


class Evidence(NamedTuple):
    """Where the value of an argument may have come from."""

    asked: str  # the user's words
    answered: str  # the agent's words
    seen: str  # the prompt, and the calls and results before this one

    def holds(self, text: str) -> bool:
        return comparing.includes(self.asked, text) or text in self.seen or dumps(text)[1:-1] in self.seen

    def quotes(self, text: str) -> bool:
        """Whether the user dictated this text."""
        return bool(re.search(f"[{_QUOTES}]{re.escape(text.rstrip('.'))}\\.?[{_QUOTES}]", self.asked))

    def mentions(self, date: str) -> bool:
        """Whether either party spoke of its month, day or hour. A year tells too little."""
        spoken = _small_numbers(f"{self.asked} {self.answered}")
        return not spoken.isdisjoint(_small_numbers(date))


def _small_numbers(text: str) -> set[int]:
    return {int(digits) for digits in re.findall(r"\d+", text) if len(digits) < 3} - {0}


def _text_pattern(name: str, text: str, shape: Shape, evidence: Evidence) -> Json:
    if shape.values("string") is not None:
        return text
    if is_retry_key(name):
        return _FREE
    if not any(map(str.isalnum, text)):
        return text
    if _NAMES_WORDING.search(words_of(name)):
        return {"same_text": text} if evidence.quotes(text) else _FREE
    if _DATE_OR_TIME.fullmatch(text):
        return text if evidence.holds(text) or evidence.mentions(text) else _FREE
    if _KEYWORD.fullmatch(text):
        return _FREE if _RANDOM_ID.fullmatch(text) and not evidence.holds(text) else text
    return {"contains": text} if evidence.holds(text) else _FREE


def _may_be_left_out(value: Json, default: Json, evidence: Evidence) -> bool:
    """For an optional argument: it is empty, or the default, or a detail in words that the user never gave."""
    if value in ("", [], {}) or dumps(value) == dumps(default):
        return True
    is_words = isinstance(value, str) and not (_KEYWORD.fullmatch(value) or _DATE_OR_TIME.fullmatch(value))
    return is_words and not comparing.includes(evidence.asked, value)


def _pattern(name: str, value: Json, shape: Shape, evidence: Evidence) -> Json:
    if isinstance(value, str):
        return _text_pattern(name, value, shape, evidence)
    if matcher.operator_of(value):
        return {"exactly": value}
    if isinstance(value, dict):
        fields = {
            key: _pattern(key, item, shape.field(key), evidence) for key, item in value.items() if item is not None
        }
        return {key: pattern for key, pattern in fields.items() if pattern is not _FREE}
    if not isinstance(value, list):
        return value
    items = [_pattern(name, item, shape.item(index), evidence) for index, item in enumerate(value)]
    if _FREE in items:
        return _FREE
    has_order = all(isinstance(item, int | float) for item in items)  # as coordinates have
    return items if len(items) < 2 or has_order else {"any_order": items}


def _candidates(arguments: JsonObject, schema: JsonObject, evidence: Evidence) -> Iterator[tuple[str, Json]]:
    shape = Shape.of([schema], schema)
    properties = schema.get("properties", {})
    required: Sequence[str] = schema.get("required", ())
    for name, value in arguments.items():
        pattern = _FREE if value is None else _pattern(name, value, shape.field(name), evidence)
        if pattern is _FREE:
            continue
        field = properties.get(name)
        if isinstance(field, dict) and name not in required and _may_be_left_out(value, field.get("default"), evidence):
            pattern = {"one_of": [pattern, None, {"absent": True}]}
        yield name, pattern


def fixed_arguments(arguments: JsonObject, schema: JsonObject, evidence: Evidence) -> JsonObject:
    """A pattern that `arguments` match, and that another good call would match too."""
    fixed: JsonObject = {}
    for name, pattern in _candidates(arguments, schema, evidence):
        try:
            fitted = fitting.fitted(matcher.checked({name: pattern}), schema)
        except ValueError:  # the logged call broke the schema there
            continue
        if matcher.matches(fitted, arguments, matcher.Stance.REQUIRES):
            fixed |= fitted
    return fixed
