"""Sending the first request with a prompt alone. A cache entry is readable only once its reply has begun, so every
request that went beside the first would pay for writing it again.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from evalmatrix.base.jsonvalue import encode
from evalmatrix.transcript import Request

_LEAST_BYTES = 2048  # no model caches fewer than 512 tokens


class Warming:
    """One target's prompts, each with its tools."""

    def __init__(self) -> None:
        self._written: dict[int, asyncio.Event] = {}

    @asynccontextmanager
    async def of(self, request: Request) -> AsyncIterator[None]:
        """Make the call inside this."""
        prefix = hash((request.system, *((tool.name, tool.description) for tool in request.tools)))
        if prefix in self._written:
            await self._written[prefix].wait()
            yield
            return
        written = self._written[prefix] = asyncio.Event()
        if len(encode([request.system, request.tools])) < _LEAST_BYTES:
            written.set()
        try:
            yield
        finally:
            written.set()
