"""Makes Python's cycle collector run less often."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def rare_collection() -> Iterator[None]:
    """Collects garbage rarely. Suites, SDKs and summaries are many long-lived objects, and slow to scan repeatedly."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000, 50)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
