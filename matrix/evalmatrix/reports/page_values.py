"""The values in the page's data. One that repeats is stored once, and named by its place."""

from msgspec import Raw

from evalmatrix.base.jsonvalue import Json, encode

_BYTES_OF_A_PLACE = 7


def script_safe(value: Json) -> bytes:
    """JSON that cannot end the element that holds it."""
    return encode(value).replace(b"<", b"\\u003c")


class SharedValues:
    def __init__(self) -> None:
        self._places: dict[bytes, int] = {}
        self.size = 0  # bytes that the values, and all mentions of them, take in the page

    def add(self, value: Json) -> int:
        encoded = script_safe(value)
        if encoded not in self._places:
            self._places[encoded] = len(self._places)
            self.size += len(encoded) + 1
        self.size += _BYTES_OF_A_PLACE
        return self._places[encoded]

    def values(self) -> list[Raw]:
        return list(map(Raw, self._places))
