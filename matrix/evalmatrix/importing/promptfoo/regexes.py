"""Converts a JavaScript regular expression to an equivalent Python one, refusing forms whose meaning differs."""

import re

_ESCAPE = r"\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)"
_CLASS = r"\[(?:\\.|[^\]\\])*\]"
_GROUP_START = r"\(\?(?:[:=!]|<[=!]|<\w+>)"
_REPEAT = r"(?:[*+?]|\{\d+(?:,\d*)?\})\??"
_TOKEN = re.compile(rf"{_ESCAPE}|{_CLASS}|{_GROUP_START}|(?P<repeat>{_REPEAT})|.", re.DOTALL)
_MEMBER = re.compile(rf"{_ESCAPE}|.", re.DOTALL)
_SAME_ESCAPE = re.compile(r"\\(?:[^0-9A-Za-z]|[sSnrtfv]|x..|u(?![dD][89a-fA-F])....)", re.DOTALL)

# JavaScript's digits and words are ASCII, its `.` stops at any line end, and its `$` matches only at the very end.
_IN_A_CLASS = {r"\d": "0-9", r"\w": "A-Za-z0-9_", "[": r"\["}
_OUTSIDE = {
    r"\d": "[0-9]",
    r"\D": "[^0-9]",
    r"\w": "[A-Za-z0-9_]",
    r"\W": "[^A-Za-z0-9_]",
    r"\b": r"(?a:\b)",
    r"\B": r"(?a:\B)",
    ".": r"[^\n\r\u2028\u2029]",
    "$": r"\Z",
    "{": r"\{",
}


def _unchanged(token: str) -> str:
    is_two_characters_there = token[-1] > "\uffff"
    if is_two_characters_there or (token.startswith("\\") and not _SAME_ESCAPE.fullmatch(token)):
        raise ValueError(token)
    return token


def _class(token: str) -> str:
    if token in ("[]", "[^]"):
        raise ValueError(token)
    members = _MEMBER.findall(token[1:-1])
    written = ""
    for index, member in enumerate(members):
        if member == "-" and {r"\d", r"\w", r"\s"} & set(members[max(index - 1, 0) : index + 2]):
            written += r"\-"  # [\w-.] holds no range
        else:
            written += _IN_A_CLASS.get(member) or _unchanged(member)
    return f"[{written}]"


def from_javascript(pattern: str) -> str:
    """Converts a pattern. Raises `ValueError` if it has no exact equivalent."""
    written = []
    may_repeat = False  # this refuses Python's `(?i)` and `a++`, which are errors in JavaScript
    for match in _TOKEN.finditer(pattern):
        token = match[0]
        if match["repeat"] and not may_repeat:
            raise ValueError(token)
        may_repeat = not match["repeat"] and token[0] not in "(|^$"
        written.append(_class(token) if token.startswith("[") else _OUTSIDE.get(token) or _unchanged(token))
    return "".join(written)
