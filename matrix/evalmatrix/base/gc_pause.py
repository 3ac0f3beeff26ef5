"""Keeping Python's cycle collector out of the way."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def rare_collection() -> Iterator[None]:
    """Suites, SDKs and summaries are many lasting objects and little garbage, and slow to search again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000, 50)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
