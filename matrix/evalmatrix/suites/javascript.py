"""Regular expressions as JavaScript takes them without the `u` flag, rewritten for a strict validator."""

import re

from evalmatrix.base.jsonvalue import Json

_ESCAPE = r"\\[pP]\{[^}]*\}|\\."
_TOKEN = re.compile(rf"\[(?:\\.|[^\]\\])*+\]|\{{\d+(?:,\d*)?\}}|{_ESCAPE}|.", re.DOTALL)
_MEMBER = re.compile(rf"{_ESCAPE}|.", re.DOTALL)
_SHORTHAND = re.compile(r"\\[dDsSwW]|\\[pP]\{")
_NEEDLESS_ESCAPE = re.compile(r"\\[^bBcdDfknpPrsStuvwWx0-9^$\\.*+?()\[\]{}|/-]")


def _strict_token(token: str) -> str:
    return token[1] if _NEEDLESS_ESCAPE.fullmatch(token) else token


def _strict_class(written: str) -> str:
    """A dash beside a shorthand, as in `[\\w-.]`, is a dash and not a range."""
    members = _MEMBER.findall(written)
    strict = []
    for index, member in enumerate(members):
        is_dash = member == "-" and (_SHORTHAND.match(members[index - 1]) or _SHORTHAND.match(members[index + 1]))
        strict.append(r"\-" if is_dash else _strict_token(member))
    return "".join(strict)


def _strict(pattern: str) -> str:
    strict = []
    for token in _TOKEN.findall(pattern):
        if token in ("{", "}", "]"):
            strict.append("\\" + token)
        elif token.startswith("[") and len(token) > 1:
            strict.append(_strict_class(token))
        else:
            strict.append(_strict_token(token))
    return "".join(strict)


def with_strict_patterns(schema: Json) -> Json:
    """A copy of a JSON Schema that admits the same values."""
    if isinstance(schema, list):
        return [with_strict_patterns(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    strict = {key: with_strict_patterns(value) for key, value in schema.items()}
    if isinstance(strict.get("pattern"), str):
        strict["pattern"] = _strict(strict["pattern"])
    if isinstance(strict.get("patternProperties"), dict):
        strict["patternProperties"] = {_strict(key): value for key, value in strict["patternProperties"].items()}
    return strict
