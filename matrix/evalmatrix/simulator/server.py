"""The simulator: scripted models behind the vendors' four wire protocols, on loopback."""

import asyncio
import re
from collections.abc import Iterable, Mapping
from typing import Self

import msgspec
from aiohttp import web

from evalmatrix.base.jsonvalue import Json, JsonObject, as_text, encode
from evalmatrix.base.text import clip, suggest
from evalmatrix.providers.target import TRIAL_HEADER
from evalmatrix.scripts.models import MODELS, SLOW_SECONDS, seed_of
from evalmatrix.scripts.script import History, Script
from evalmatrix.simulator.protocols import chat, gemini, messages, responses
from evalmatrix.simulator.protocols.wire import Answer, Dialect, Refused, Signer, needed, require
from evalmatrix.suites.case import Case
from evalmatrix.transcript import Assistant, Usage

MAX_BODY = 256 * 2**20

_LABEL = re.compile(r"sim-([0-9]{1,9})-([0-9]{1,9})")
_GEMINI_PATH = re.compile(r"/models/([^/]+):(generateContent|streamGenerateContent)$")
_DIALECTS: dict[str, Dialect] = {"responses": responses, "completions": chat, "messages": messages}


def _label(headers: Mapping[str, str]) -> str:
    names = (TRIAL_HEADER, "authorization", "x-api-key", "x-goog-api-key")
    return next((headers[name] for name in names if name in headers), "").removeprefix("Bearer ")


def _tokens(content: Json) -> int:
    return len(as_text(content)) // 4


def _usage(history: History, reply: Assistant) -> Usage:
    """Four characters a token, whatever the protocol. A long first request is in the cache from then on."""
    sizes = [(replies, _tokens(content)) for replies, content in history.heard]
    first = sum(size for replies, size in sizes if not replies)
    cached = first // 128 * 128 if history.replies and first >= 1024 else 0
    everything = 8 + 32 * history.replies + sum(size for _, size in sizes)
    said = _tokens(reply.text) + sum(8 + _tokens(call.arguments) for call in reply.calls)
    return Usage(input=everything - cached, cache_read=cached, output=said + 1, reasoning=16 + 8 * len(reply.calls))


def _decoded(content: bytes) -> JsonObject:
    try:
        return msgspec.json.decode(content, type=dict)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise Refused("The body of the request is not a JSON object.") from None


class Simulator:
    """Serves while it is entered. Each reply is worked out from its request alone, so no trial is remembered."""

    url: str  # the origin; OpenAI's SDK takes it with /v1 added

    def __init__(self, cases: Iterable[Case]) -> None:
        self._scripts = [(case.id, Script.of(case)) for case in cases]
        self._numbers = {case_id: number for number, (case_id, _) in enumerate(self._scripts)}

    def label(self, case_id: str, trial: int) -> str:
        """Names a trial, in the header `x-evalmatrix-trial` or as the API key."""
        return f"sim-{self._numbers[case_id]}-{trial}"

    async def __aenter__(self) -> Self:
        application = web.Application(client_max_size=MAX_BODY)
        application.router.add_post("/{path:.*}", self._serve)
        self._runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def _serve(self, request: web.Request) -> web.Response:
        named = _GEMINI_PATH.search(request.path)
        dialect: Dialect | None = gemini if named else _DIALECTS.get(request.path.rpartition("/")[2])
        try:
            if dialect is None:
                raise Refused(f"The simulator does not serve {clip(request.path)}.", status=404)
            body = _decoded(await request.read())
            if named:
                model, streams = named[1], named[2] != "generateContent"
            else:
                model, streams = needed(body, "model", str), bool(body.get("stream"))
            require(not streams, "The simulator does not stream; ask for the whole reply.")
            versioned = dialect is not messages or "anthropic-version" in request.headers
            require(versioned, "anthropic-version: header is required")
            status, content = 200, await self._answer(dialect, body, Signer(model, _label(request.headers)))
        except Refused as refused:
            status, content = refused.status, (dialect or chat).error(refused)
        return web.Response(body=encode(content), status=status, content_type="application/json")

    async def _answer(self, dialect: Dialect, body: JsonObject, signer: Signer) -> JsonObject:
        trial = _LABEL.fullmatch(signer.label)
        if not trial or int(trial[1]) >= len(self._scripts):
            unknown = "The request names no simulated trial; use the API key that evalmatrix gave for this trial."
            raise Refused(unknown, status=401, code="invalid_api_key")
        if signer.model not in MODELS:
            unknown = f'The model "{clip(signer.model, 64)}" does not exist; {suggest(signer.model, MODELS)}'
            raise Refused(unknown, status=400 if dialect is responses else 404, code="model_not_found")
        reading = dialect.read(body)
        signer.verify(reading)
        case_id, script = self._scripts[int(trial[1])]
        script = MODELS[signer.model](script, reading.history, seed_of(case_id, int(trial[2])))
        number = script.position(reading.history)
        if signer.model == "slow" and not number:
            await asyncio.sleep(SLOW_SECONDS)
        reply = script.reply(number)
        return dialect.write(Answer(reply, number, _usage(reading.history, reply), signer))
