"""Finding in a stored run what the reader asked for."""

from collections.abc import Collection

from evalmatrix.errors import InputError
from evalmatrix.text import suggest


def require_known(noun: str, names: Collection[str], known: Collection[str], run: str) -> None:
    unknown = [name for name in names if name not in known]
    if unknown:
        raise InputError(*(f'run {run} has no {noun} "{name}"; {suggest(name, known)}' for name in unknown))
