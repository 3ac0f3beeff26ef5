"""An agent that is an HTTP service: one that we start on a free port, or one that is running already."""

import asyncio
import base64
import os
import re
import socket
from contextlib import suppress
from typing import ClassVar

import aiohttp

from evalmatrix.base.jsonvalue import Json, encode, leaves
from evalmatrix.base.text import clip
from evalmatrix.gateway.workers.base import AgentFailed, TurnInput, Worker
from evalmatrix.gateway.workers.http_answers import answer_in
from evalmatrix.gateway.workers.process import MAX_ANSWER_BYTES, Process
from evalmatrix.gateway.workers.use_chat import Chat

_POLL_SECONDS = 0.05
_OUTPUT_WAIT_SECONDS = 0.3  # for what a failing service prints, or for its exit
_OVERDUE_SECONDS = 10
_BACKGROUND_SECONDS = 0.2  # for a task that a service starts as it answers to call a stub
_IN_TEXT = re.compile(r"\$(user|session)\b")


def _filled(template: Json, turn_input: TurnInput) -> Json:
    if isinstance(template, dict):
        return {key: _filled(value, turn_input) for key, value in template.items()}
    if isinstance(template, list):
        return [_filled(value, turn_input) for value in template]
    if template == "$messages":
        return turn_input.messages
    if template == "$approved":
        return turn_input.approved
    if template == "$attachments":
        return [
            {"name": each.name, "media_type": each.media_type, "data": base64.b64encode(each.data).decode()}
            for each in turn_input.attachments
        ]
    if isinstance(template, str):
        return _IN_TEXT.sub(lambda match: turn_input.text if match[1] == "user" else turn_input.session, template)
    return template


async def _takes_connections(host: str, port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection(host, port)
    except OSError:
        return False
    writer.close()
    return True


class ServiceWorker(Worker):
    _ports_given: ClassVar[set[int]] = set()  # a port looks free until its service has bound it
    _port = 0
    _url = ""
    _chat: Chat  # of the trial, for `http.use_chat`
    _client: aiohttp.ClientSession | None = None
    _posting: asyncio.Task[tuple[int, str, str]] | None = None

    async def start(self) -> None:
        http = self.agent.rules.http
        assert http
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True),
            cookie_jar=aiohttp.CookieJar(unsafe=True),  # "unsafe" admits cookies of a numeric address
            timeout=aiohttp.ClientTimeout(total=None),
        )
        self.takes_approvals = http.use_chat or "$approved" in leaves(http.body)
        if http.url:
            self._url = http.url
            return
        self._reserve_port()
        command = [re.sub(r"\$PORT\b|\$\{PORT\}", str(self._port), word) for word in self.agent.command]
        process = await self._launch(command, self.agent.folder, PORT=str(self._port))
        process.treat_output_as_log()
        origin = await self._origin(process)
        path = (http.path or "").lstrip("/")
        self._url = f"{origin}/{path}"

    def _reserve_port(self) -> None:
        while not self._port or self._port in self._ports_given:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                self._port = probe.getsockname()[1]
        self._ports_given.add(self._port)

    async def _origin(self, process: Process) -> str:
        """Waits until the service listens, and returns its address. "localhost" is IPv6 to some servers."""
        while not process.has_ended:
            if await _takes_connections("127.0.0.1", self._port):
                return f"http://127.0.0.1:{self._port}"
            if await _takes_connections("::1", self._port):
                return f"http://[::1]:{self._port}"
            await asyncio.sleep(_POLL_SECONDS)
        raise AgentFailed(f"the service ended with code {await process.exit_code()} before it listened on PORT")

    async def begin_trial(self) -> None:
        """Waits for any turn that outlasted the last trial, since a service that we did not start cannot be stopped."""
        await super().begin_trial()
        if self._posting and not self._posting.done():
            await asyncio.wait([self._posting], timeout=_OVERDUE_SECONDS)
        self._drop_request()
        self.reusable = True
        assert self._client
        self._client.cookie_jar.clear()
        self._chat = Chat()

    async def answer(self, turn_input: TurnInput) -> Json:
        http = self.agent.rules.http
        assert http
        self._posting = asyncio.create_task(self._post(turn_input))
        try:
            status, content_type, text = await asyncio.shield(self._posting)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            self.reusable = False
            await self._wait_for_output()
            raise AgentFailed(f"the service at {self._url} gave no whole reply: {clip(str(error), 300)}") from None
        if not 200 <= status < 300:
            await self._wait_for_output()
            raise AgentFailed(f"the service answered POST {http.url or http.path} with {status}: {clip(text, 500)}")
        if self.stubs:
            await asyncio.sleep(_BACKGROUND_SECONDS)
        if http.use_chat:
            return self._chat.answer_in(text)
        return answer_in(text, content_type, http.answer)

    async def _post(self, turn_input: TurnInput) -> tuple[int, str, str]:
        http = self.agent.rules.http
        assert http and self._client
        headers = {"content-type": "application/json"}
        for name, value in http.headers.items():
            headers[name.lower()] = _filled(os.path.expandvars(value), turn_input)
        url = self._url.replace("$session", turn_input.session)
        body = _filled(http.body, turn_input)
        if http.use_chat:
            more = body if "body" in http.model_fields_set else {}
            body = more | self._chat.body(turn_input)
        async with self._client.post(url, data=encode(body), headers=headers, allow_redirects=False) as response:
            content = bytearray()
            async for piece in response.content.iter_any():
                content += piece
                if len(content) > MAX_ANSWER_BYTES:
                    raise ValueError(f"it is larger than the limit of {MAX_ANSWER_BYTES // 2**20} MiB")
            return response.status, response.content_type, content.decode("utf-8-sig", errors="replace")

    async def _wait_for_output(self) -> None:
        if self._process:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.exit_code(), _OUTPUT_WAIT_SECONDS)

    def _drop_request(self) -> None:
        posting = self._posting
        self._posting = None
        if posting is None:
            return
        if not posting.done():
            posting.cancel()
        elif not posting.cancelled():
            posting.exception()  # or asyncio would print that nobody asked for it

    async def stop(self) -> None:
        self._drop_request()
        if self._client:
            await self._client.close()
        await super().stop()
        self._ports_given.discard(self._port)
