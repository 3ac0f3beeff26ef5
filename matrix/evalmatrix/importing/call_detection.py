"""Detects tool calls in a logged value of any form, to check that the readers have missed none."""

import re
from collections.abc import Iterator

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.importing.dialects.chat import is_built_in
from evalmatrix.importing.values import decoded, label

_DEFINITIONS = ("tools", "functions", "tool_choice", "toolChoice", "usage", "usage_metadata")
_CALL = r"(?:custom_|invalid_)?(?:tool|function)[_-]?(?:call|use|invocation)(?:_chunk)?s?"
_CALL_KEY = re.compile(rf"(?i){_CALL}|intermediate_?steps")
_CALL_LABEL = re.compile(rf"(?i)(?:malformed_)?{_CALL}")
_LABEL_KEYS = ("type", "block_type", "part_kind", "finish_reason", "finishReason", "stop_reason", "stopReason")
_BUILT_IN_KEYS = ("executableCode", "executable_code", "webSearchQueries", "web_search_queries")

# Data as text: JSON that was cut off, Python's print of an object, or the events of a stream.
_PRINTED_DATA = re.compile(r"""\s*(?:\[*\s*\{\s*\\?["']|\[*[A-Z]\w+\(\w+=|content=['"\[]|(?:data|event): )""")
_PRINTED_MESSAGE = re.compile(r"""["'](?:role|choices|candidates)\\?["']\s*:|\b(?:role|additional_kwargs)=""")
_PRINTED_CALL = re.compile(
    rf"""(?i)\b{_CALL}\\?["']?\s*[:=]\s*\[?\s*(?:\{{|\w+\()|type\\?["']?\s*[:=]\s*\\?["']{_CALL}"""
)


def _mappings_in(value: Json) -> Iterator[JsonObject]:
    """Yields the mappings at any depth, except under keys that hold tool definitions or usage."""
    if isinstance(value, list):
        for item in value:
            yield from _mappings_in(item)
    elif isinstance(value, dict):
        yield value
        for key, item in value.items():
            if isinstance(item, dict | list) and key not in _DEFINITIONS:
                yield from _mappings_in(item)


def _is_filled(value: Json) -> bool:
    if isinstance(value, str):
        return "{" in value
    return isinstance(value, dict | list) and bool(value)


def lists_calls(fields: JsonObject) -> bool:
    """Whether one of its own keys holds calls."""
    return any(_CALL_KEY.fullmatch(key) and _is_filled(value) for key, value in fields.items())


def _is_call(fields: JsonObject) -> bool:
    if "name" in fields and fields.keys() & {"args", "arguments"}:
        return True
    return any(_CALL_LABEL.fullmatch(label(fields, key)) for key in fields.keys() & _LABEL_KEYS)


def _is_printed_data(value: Json) -> bool:
    return isinstance(value, str) and bool(_PRINTED_DATA.match(value))


def has_calls(written: Json) -> bool:
    value = decoded(written)
    if _is_printed_data(value):
        return bool(_PRINTED_CALL.search(value))
    return any(lists_calls(fields) or _is_call(fields) for fields in _mappings_in(value))


def uses_built_in(value: Json) -> bool:
    """Whether a tool was used that the vendor runs, such as its web search."""
    for fields in _mappings_in(value):
        kind = label(fields, "type")
        if is_built_in(kind) and kind.endswith(("_call", "_use")):
            return True
        if any(map(fields.get, _BUILT_IN_KEYS)):
            return True
    return False


def is_garbled(written: Json) -> bool:
    """Whether a value is a text that looks like messages but is not JSON, such as a truncated or printed object."""
    value = decoded(written)
    return _is_printed_data(value) and bool(_PRINTED_MESSAGE.search(value))
