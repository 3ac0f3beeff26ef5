"""A scripted HTTP server, and canned bodies in each protocol."""

import asyncio
import inspect
import json
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web

from evalmatrix.providers.client import Pool
from evalmatrix.providers.target import Target
from evalmatrix.transcript import Request, ToolSpec, User

PROTOCOLS = ("openai-responses", "openai-chat", "anthropic", "gemini")
TOOL = ToolSpec("lookup", "Look a thing up.", {"type": "object", "properties": {"q": {"type": "string"}}})
HELLO = Request("Be brief.", (TOOL,), [User("Hello")])


def reply(protocol, text="", arguments=None, cut=False, tokens=(100, 10)):
    """A body with `text`, and a call of `lookup` if there are `arguments`."""
    written = arguments if isinstance(arguments, str) else json.dumps(arguments)
    calling = arguments is not None
    usage = dict(zip(("input_tokens", "output_tokens"), tokens, strict=True))
    if protocol == "openai-responses":
        output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]
        output += [{"type": "function_call", "call_id": "c1", "name": "lookup", "arguments": written}] * calling
        return {"model": "m-1", "status": "incomplete" if cut else "completed", "output": output, "usage": usage}
    if protocol == "openai-chat":
        calls = [{"id": "c1", "type": "function", "function": {"name": "lookup", "arguments": written}}] * calling
        choice = {"message": {"content": text, "tool_calls": calls}, "finish_reason": "length" if cut else "stop"}
        usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
        return {"model": "m-1", "choices": [choice], "usage": usage}
    if protocol == "anthropic":
        content = [{"type": "text", "text": text}]
        content += [{"type": "tool_use", "id": "c1", "name": "lookup", "input": arguments}] * calling
        return {"model": "m-1", "content": content, "stop_reason": "max_tokens" if cut else "end_turn", "usage": usage}
    parts = [{"text": text}] + [{"functionCall": {"name": "lookup", "args": arguments, "id": "c1"}}] * calling
    return {
        "modelVersion": "m-1",
        "candidates": [{"content": {"parts": parts}, "finishReason": "MAX_TOKENS" if cut else "STOP"}],
        "usageMetadata": {"promptTokenCount": tokens[0], "candidatesTokenCount": tokens[1]},
    }


def events(protocol, text):
    """A stream of `reply(protocol, text)`: the events before its one token, those with it, and those after."""
    whole = reply(protocol, text)
    if protocol == "openai-responses":
        token = {"type": "response.output_text.delta", "delta": text}
        return (
            [{"type": "response.created", "response": {}}],
            [token],
            [{"type": "response.completed", "response": whole}],
        )
    if protocol == "openai-chat":
        deltas = [
            {"delta": {"role": "assistant"}},
            {"delta": {"content": text}},
            {"delta": {}, "finish_reason": "stop"},
        ]
        opening, token, finish = ({"choices": [{"index": 0, **each}]} for each in deltas)
        return [opening], [token], [finish, {"choices": [], "usage": whole["usage"]}, "[DONE]"]
    if protocol == "anthropic":
        opening = [
            {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 100, "output_tokens": 1}}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        ]
        token = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
        ending = [
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 10}},
            {"type": "message_stop"},
        ]
        return opening, [token], ending
    return [], [{"candidates": [{"content": {"parts": [{"text": text}]}}]}], [reply(protocol)]


def sse(each):
    return "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in each).encode()


def limit_of(seen):
    fields = {**seen.body, **seen.body.get("generationConfig", {})}
    return next(value for key, value in fields.items() if key.startswith("max"))


def error(status, message="No.", headers=None, **fields):
    return status, {"error": {"message": message, **fields}}, headers


class Seen(NamedTuple):
    url: str
    headers: dict
    body: dict
    transport: object
    request: object


class Server:
    """Plays its script in order, and repeats the last entry.

    An entry is a body, a (status, body, headers) tuple, or a function from a `Seen` to one of those.
    """

    def __init__(self, *script):
        self.script = list(script)
        self.seen = []
        self.in_flight = self.peak = 0

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.seen.append(
            Seen(request.raw_path, headers, json.loads(await request.read() or "{}"), request.transport, request)
        )
        entry = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            if callable(entry) and inspect.isawaitable(entry := entry(self.seen[-1])):
                entry = await entry
        finally:
            self.in_flight -= 1
        if isinstance(entry, web.StreamResponse):
            return entry
        status, body, headers = entry if isinstance(entry, tuple) else (200, entry, None)
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        return web.Response(status=status, body=content, headers=headers)

    @asynccontextmanager
    async def running(self, tls=None):
        runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()


def target(protocol, url, name="p:m", **fields):
    base_url = url + ("/v1" if protocol.startswith("openai") else "")
    provider, model = name.split(":")
    return Target(
        **{"name": name, "provider": provider, "protocol": protocol, "model": model, **fields}, base_url=base_url
    )


def play(server, protocol, scenario, tls=None, max_cost=None, **fields):
    """The result of `await scenario(client, pool)` against `server`."""

    async def main():
        async with server.running(tls) as url, Pool([target(protocol, url, **fields)], max_cost=max_cost) as pool:
            return await asyncio.wait_for(scenario(pool.client("p:m"), pool), 20)

    return asyncio.run(main())


def ask(server, protocol, request=HELLO, **options):
    return play(server, protocol, lambda client, _: client.ask(request), **options)


def many(client, count, request=HELLO):
    return asyncio.gather(*(client.ask(request) for _ in range(count)), return_exceptions=True)


def after(seconds, entry):
    return lambda _: asyncio.sleep(seconds, entry)
