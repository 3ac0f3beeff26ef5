"""A user's MCP server, through the official `mcp` package."""

import asyncio
import os
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Self

from evalmatrix.base.jsonvalue import Json, JsonObject
from evalmatrix.base.text import clip
from evalmatrix.errors import InputError
from evalmatrix.suites.case import Origin

if TYPE_CHECKING:
    from mcp import Client

START_SECONDS = 60


class McpServer:
    def __init__(self, client: "Client") -> None:
        self._client = client

    @classmethod
    @asynccontextmanager
    async def started(cls, origin: Origin) -> AsyncIterator[Self]:
        """The server as a child process, in the suite's folder. It gets no variable that the suite does not name."""
        try:
            from mcp import Client, StdioServerParameters, stdio_client
        except ImportError:
            raise InputError("tools from an MCP server need the `mcp` extra; install evalmatrix[mcp]") from None
        command, *arguments = origin.source.mcp
        if unset := [name for name in origin.source.env if name not in os.environ]:
            raise InputError(f"the MCP server needs {', '.join(unset)}; set that in the environment")
        parameters = StdioServerParameters(
            command=sys.executable if command == "python" else command,
            args=arguments,
            cwd=origin.folder,
            env={name: os.environ[name] for name in origin.source.env},
        )
        running, ours = False, None
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                async with Client(stdio_client(parameters, log), read_timeout_seconds=START_SECONDS) as client:
                    running = True
                    try:
                        yield cls(client)
                    except Exception as error:  # kept apart, or the client's task groups would wrap it
                        ours = error
            except Exception as error:
                if running:
                    raise
                log.seek(0)
                cause = clip(log.read()[-300:], 300) or clip(str(error))
                hint = "give the command as a list of words that starts it from the suite's folder"
                raise InputError(
                    f"the MCP server `{' '.join(origin.source.mcp)}` did not start: {cause}; {hint}"
                ) from None
        if ours:
            raise ours

    async def tools(self) -> list[JsonObject]:
        pages = [await self._client.list_tools()]
        while pages[-1].next_cursor:
            pages.append(await self._client.list_tools(cursor=pages[-1].next_cursor))
        return [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for page in pages for tool in page.tools]

    async def call(self, name: str, arguments: JsonObject, timeout: float) -> tuple[Json, bool]:
        """The result, and whether it is an error."""
        result = await asyncio.wait_for(self._client.call_tool(name, arguments, timeout + 1), timeout)
        if result.structured_content is not None and not result.is_error:
            return result.structured_content, False
        texts = (block.text if block.type == "text" else f"[{block.type}]" for block in result.content)
        return "\n".join(texts), bool(result.is_error)
