"""A tool's `stub`: the Python function or the HTTP route by which it touches the world."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from evalmatrix.base.jsonvalue import JsonObject

PLACEHOLDER = "$stubs"  # in `agent.env`, for the address of the HTTP stubs
_FUNCTION = re.compile(r"\w+([./]\w+)*:\w+(\.\w+)*")
_ROUTE = re.compile(r"(GET|POST|PUT|PATCH|DELETE) (/[^\s?#{}]*(?:\{[^\W\d]\w*\}[^\s?#{}]*)*)")
_PARAMETER = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True, slots=True)
class HttpRoute:
    method: str
    path: re.Pattern[str]

    def arguments(self, method: str, raw_path: str) -> JsonObject | None:
        """Returns the arguments in a request's path, or None if the request is for another route."""
        found = self.path.fullmatch(raw_path.rstrip("/"))
        if method != self.method or found is None:
            return None
        return {name: unquote(value) for name, value in found.groupdict().items()}


def checked(stub: str) -> str:
    """Returns `stub` if it is valid, else raises `ValueError`."""
    if not _FUNCTION.fullmatch(stub) and not _ROUTE.fullmatch(stub):
        raise ValueError(
            'should name a Python function, as in "payments:send", '
            'or an HTTP method and a path with no query, as in "POST /parcels/{id}/recall"'
        )
    names = _PARAMETER.findall(stub)
    if len(set(names)) < len(names):
        raise ValueError("the path has two parameters of one name; rename one")
    return stub


def http_route(stub: str) -> HttpRoute | None:
    """Parses a stub as an HTTP route. Returns None for a Python function."""
    found = _ROUTE.fullmatch(stub)
    if found is None:
        return None
    pattern = ""
    for index, piece in enumerate(_PARAMETER.split(found[2].rstrip("/"))):
        pattern += f"(?P<{piece}>[^/]+)" if index % 2 else re.escape(piece)
    return HttpRoute(found[1], re.compile(pattern))


def argument_schema(stub: str) -> JsonObject:
    """All that is known of a stub's arguments before it is called: those in a path are text."""
    properties = {name: {"type": "string"} for name in _PARAMETER.findall(stub)}
    return {"type": "object", "properties": properties, "additionalProperties": True}
