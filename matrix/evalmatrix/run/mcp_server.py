"""A user's MCP server, through the official `mcp` package."""

import asyncio
import os
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Self

from evalmatrix.base.jsonvalue import Json, JsonObject, parsed
from evalmatrix.base.text import clip
from evalmatrix.errors import InputError
from evalmatrix.suites.case import ToolOrigin
from evalmatrix.yamlfiles.validation import as_list

if TYPE_CHECKING:
    from mcp import Client, StdioServerParameters
    from mcp.types import CallToolResult, ContentBlock

START_SECONDS = 60


def _block_text(block: "ContentBlock") -> str:
    """Converts a content block to text. Of binary content, only the type is kept."""
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        about = [block.title or block.name, str(block.uri), block.description]
        return f"[link] {' - '.join(filter(None, about))}"
    if block.type == "resource":
        content = getattr(block.resource, "text", f"[{block.resource.mime_type or 'binary'}]")
        return f"[resource {block.resource.uri}]\n{content}"
    return f"[{block.type}]"


def _repeats(text: str, structured: Json) -> bool:
    """Whether `text` only repeats the structured content, which the SDK may have wrapped in `result` or split."""
    forms = [structured]
    if isinstance(structured, dict) and list(structured) == ["result"]:
        forms += [structured["result"], *as_list(structured["result"])]
    value = parsed(text)
    return text in forms or (value is not None and value in forms)


def _told(result: "CallToolResult") -> Json:
    """Returns a result's content, without repeats."""
    texts = [_block_text(block) for block in result.content]
    structured = result.structured_content
    if structured is None:
        return "\n".join(texts)
    beside = [text for text in texts if not _repeats(text, structured)]
    if not beside:
        return structured
    return {"content": "\n".join(beside), "structuredContent": structured}


def _parameters(origin: ToolOrigin) -> "StdioServerParameters":
    """Builds the server's start parameters. It runs in the suite's folder.

    It gets only the variables that the suite names, plus the `mcp` package's defaults, such as PATH and HOME.
    """
    try:
        from mcp import StdioServerParameters
    except ImportError:
        raise InputError("tools from an MCP server need the `mcp` extra; install evalmatrix[mcp]") from None
    unset = [name for name in origin.source.env if name not in os.environ]
    if unset:
        raise InputError(f"the MCP server needs {', '.join(unset)}; set that in the environment")
    command, *arguments = origin.source.mcp
    if command == "python":
        command = sys.executable
    variables = {name: os.environ[name] for name in origin.source.env}
    return StdioServerParameters(command=command, args=arguments, cwd=origin.folder, env=variables)


def _not_started(origin: ToolOrigin, output: str, error: Exception) -> InputError:
    cause = clip(output[-300:], 300) or clip(str(error))
    hint = "give the command as a list of words that starts it from the suite's folder"
    return InputError(f"the MCP server `{' '.join(origin.source.mcp)}` did not start: {cause}; {hint}")


class McpServer:
    def __init__(self, client: "Client") -> None:
        self._client = client

    @classmethod
    @asynccontextmanager
    async def started(cls, origin: ToolOrigin) -> AsyncIterator[Self]:
        """Runs the server as a child process for the duration of the block."""
        parameters = _parameters(origin)
        from mcp import Client, stdio_client

        running = False
        ours: Exception | None = None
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
                raise _not_started(origin, log.read(), error) from None
        if ours:
            raise ours

    async def tools(self) -> list[JsonObject]:
        pages = [await self._client.list_tools()]
        while pages[-1].next_cursor:
            pages.append(await self._client.list_tools(cursor=pages[-1].next_cursor))
        tools = []
        for page in pages:
            tools += [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in page.tools]
        return tools

    async def call(self, name: str, arguments: JsonObject, timeout: float) -> tuple[Json, bool]:
        """The result, and whether it is an error."""
        result = await asyncio.wait_for(self._client.call_tool(name, arguments, timeout + 1), timeout)
        return _told(result), bool(result.is_error)
