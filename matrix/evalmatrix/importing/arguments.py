"""Which arguments of a logged write the task fixed, and which the logged model chose freely."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Final, NamedTuple

from evalmatrix.base import comparing
from evalmatrix.base.jsonvalue import Json, JsonObject, dumps
from evalmatrix.importing import values
from evalmatrix.importing.effects import words_of
from evalmatrix.suites import matcher
from evalmatrix.suites.drafting import is_retry_key
from evalmatrix.suites.load import argument_patterns
from evalmatrix.suites.load.schema_shapes import Shape

_FREE: Final = object()
_NAMES_WORDING = re.compile(
    r"\b(?:reason|notes?|memo|comment|description|summary|subject|title|body|message|text|content|thought|"
    r"explanation|justification|feedback|remarks?)$"
)
_KEYWORD = re.compile(r"[!-~]{1,60}")  # an id, a code or a choice, not a phrase
_DATE_OR_TIME = re.compile(r"\d{1,4}[-/:]\d{1,2}[-/:\d TZ.+]*")
_ISO_MOMENT = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d)(?::00(?:\.0+)?)?(Z|[+-]\d\d:\d\d)?")
_DECIMAL = re.compile(r"[$€£]?\d+\.\d\d?")
_ONE_WORD = re.compile(r"\w{1,12}")  # in any script
_RANDOM_ID = re.compile(r"(?i)[0-9a-f]{8}-?[0-9a-f-]{16,}")
_QUOTES = "'\"`‘’“”„«»「」"


class ArgumentSources(NamedTuple):
    """Where the value of an argument may have come from."""

    asked: str  # the user's words
    offered: str  # the agent's words that the user went on to answer
    seen: str  # the prompt, and the calls and results before this one
    results: str = ""  # of the reads before this one
    optional: frozenset[tuple[str, str]] = frozenset()  # as `optional_fields` finds them

    def holds(self, text: str) -> bool:
        return comparing.includes(self.asked, text) or text in self.seen or dumps(text)[1:-1] in self.seen

    def quotes(self, text: str) -> bool:
        """Whether the user dictated this text."""
        return bool(re.search(f"[{_QUOTES}]{re.escape(text.rstrip('.'))}\\.?[{_QUOTES}]", self.asked))

    def mentions(self, date: str) -> bool:
        """Whether the user gave or was offered a small number of this date, such as its day. The year is ignored."""
        spoken = _small_numbers(f"{self.asked} {self.offered}")
        return not spoken.isdisjoint(_small_numbers(date))


def _small_numbers(text: str) -> set[int]:
    return {int(digits) for digits in re.findall(r"\d+", text) if len(digits) < 3} - {0}


def _amount_pattern(text: str) -> Json:
    """Builds a pattern for an amount given as text, which allows more or fewer trailing zeros."""
    whole, _, fraction = text.rstrip("0").partition(".")
    ending = rf"\.{fraction}0*" if fraction else r"(\.0+)?"
    return {"regex": f"^{re.escape(whole)}{ending}$"}


def _moment_pattern(text: str) -> Json:
    """Builds a pattern for the ISO 8601 spellings of one time. Any other text is returned as it is."""
    moment = _ISO_MOMENT.fullmatch(text)
    if not moment:
        return text
    zone = r"(Z|\+00:00)" if moment[2] in ("Z", "+00:00") else (moment[2] or "").replace("+", r"\+")
    return {"regex": rf"^{moment[1]}(:00(\.0+)?)?{zone}$"}


def _text_pattern(name: str, text: str, shape: Shape, sources: ArgumentSources) -> Json:
    if shape.values("string") is not None:
        return text
    if is_retry_key(name):
        return _FREE
    has_words = any(map(str.isalnum, text))
    if _NAMES_WORDING.search(words_of(name)):
        return {"same_text": text} if has_words and sources.quotes(text) else _FREE
    if not has_words:
        return text
    if _DECIMAL.fullmatch(text):
        return _amount_pattern(text)
    if _DATE_OR_TIME.fullmatch(text):
        return _moment_pattern(text) if sources.holds(text) or sources.mentions(text) else _FREE
    if _KEYWORD.fullmatch(text):
        return _FREE if _RANDOM_ID.fullmatch(text) and not sources.holds(text) else text
    if not sources.holds(text):
        return _FREE
    return {"same_text" if _ONE_WORD.fullmatch(text) else "contains": text}


def _may_be_left_out(name: str, value: Json, default: Json, sources: ArgumentSources) -> bool:
    """Whether a good call could leave out this optional argument.

    It could if the value is empty, the default, a flag that a read already showed, or words that the user never gave.
    """
    if value in ("", [], {}) or dumps(value) == dumps(default):
        return True
    if isinstance(value, bool):
        return bool(re.search(rf"(?i)\b{re.escape(name)}\W{{1,4}}{value}\b", sources.results))
    is_words = isinstance(value, str) and not (_KEYWORD.fullmatch(value) or _DATE_OR_TIME.fullmatch(value))
    return is_words and not comparing.includes(sources.asked, value)


def _or_left_out(pattern: Json) -> Json:
    return {"one_of": [pattern, None, {"absent": True}]}


def optional_fields(calls: Iterable[JsonObject]) -> frozenset[tuple[str, str]]:
    """Returns (argument, field) for each nested field that some of a tool's calls give and others leave out."""
    keys_seen: dict[str, list[set[str]]] = {}
    for arguments in calls:
        for name, value in arguments.items():
            keys_seen.setdefault(name, []).extend(set(item) for item in values.items(value) if isinstance(item, dict))
    optional: set[tuple[str, str]] = set()
    for name, key_sets in keys_seen.items():
        if key_sets:
            optional.update((name, key) for key in set.union(*key_sets) - set.intersection(*key_sets))
    return frozenset(optional)


def _pattern(name: str, value: Json, shape: Shape, sources: ArgumentSources) -> Json:
    if isinstance(value, str):
        return _text_pattern(name, value, shape, sources)
    if matcher.operator_of(value):
        return {"exactly": value}
    if isinstance(value, dict):
        fields = {
            key: _pattern(key, item, shape.field(key), sources) for key, item in value.items() if item is not None
        }
        for key, pattern in fields.items():
            if pattern is not _FREE and (name, key) in sources.optional and isinstance(value[key], str):
                fields[key] = _or_left_out(pattern)
        return {key: pattern for key, pattern in fields.items() if pattern is not _FREE}
    if not isinstance(value, list):
        return value
    items = [_pattern(name, item, shape.item(index), sources) for index, item in enumerate(value)]
    if _FREE in items:
        return _FREE
    are_ids = name.endswith("s") and all(isinstance(item, int) for item in items)
    has_order = not are_ids and all(isinstance(item, int | float) for item in items)  # such as coordinates
    return items if len(items) < 2 or has_order else {"any_order": items}


def _candidates(arguments: JsonObject, schema: JsonObject, sources: ArgumentSources) -> Iterator[tuple[str, Json]]:
    shape = Shape.of([schema], schema)
    properties = schema.get("properties", {})
    required: Sequence[str] = schema.get("required", ())
    for name, value in arguments.items():
        pattern = _FREE if value is None else _pattern(name, value, shape.field(name), sources)
        if pattern is _FREE:
            continue
        field = properties.get(name)
        if (
            isinstance(field, dict)
            and name not in required
            and _may_be_left_out(name, value, field.get("default"), sources)
        ):
            pattern = _or_left_out(pattern)
        yield name, pattern


def fixed_arguments(arguments: JsonObject, schema: JsonObject, sources: ArgumentSources) -> JsonObject:
    """A pattern that `arguments` match, and that another good call would match too."""
    fixed: JsonObject = {}
    for name, pattern in _candidates(arguments, schema, sources):
        try:
            fitted = argument_patterns.fitted(matcher.checked({name: pattern}), schema)
        except ValueError:  # the logged call broke the schema there
            continue
        if matcher.matches(fitted, arguments, matcher.MatchMode.REQUIRES):
            fixed |= fitted
    return fixed


def open_arguments(arguments: JsonObject, schema: JsonObject, fixed: JsonObject) -> Iterator[str]:
    """Yields the arguments for which `fixed` accepts more than one value, such as one that the logged call left out.

    Retry keys are skipped.
    """
    for name in schema.get("properties", {}) | arguments:
        pattern = fixed.get(name, {})
        parts = pattern if isinstance(pattern, list) else [pattern]
        if any(isinstance(part, dict | list) for part in parts) and not is_retry_key(name):
            yield name
