"""One worker's stub server. The agent's HTTP requests come here, and so do the calls of its Python stubs."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeAlias
from urllib.parse import parse_qsl

from aiohttp import web

from evalmatrix.base.jsonvalue import Json, JsonObject, dumps, encode, parsed
from evalmatrix.gateway.programs import python_stubs, startup
from evalmatrix.server.serving import MAX_REQUEST_BYTES
from evalmatrix.suites.stubs import PLACEHOLDER, http_route
from evalmatrix.transcript import Call, ToolResult

# Answers a stub's call, and puts it on record in one trial.
StubHandler: TypeAlias = Callable[[Call], ToolResult]

_STATUS = {"": 200, "error": 500, "timeout": 504, "no_fixture": 404}  # by the result's reason
_NO_TRIAL = {"error": "no_trial", "message": "evalmatrix: a stub was called while no trial was running"}


def _fields(pairs: Iterable[tuple[str, str]]) -> JsonObject:
    """The fields of a query or a form. A repeated name gets a list."""
    values: dict[str, list[str]] = {}
    for name, value in pairs:
        values.setdefault(name, []).append(value)
    return {name: each if len(each) > 1 else each[0] for name, each in values.items()}


def _body_arguments(text: str, content_type: str) -> JsonObject:
    value = parsed(text)
    if isinstance(value, dict):
        return value
    if value is not None:
        return {"body": value}
    if content_type == "application/x-www-form-urlencoded":
        return _fields(parse_qsl(text, keep_blank_values=True))
    return {"body": text} if text else {}


def _json(content: Json, status: int) -> web.Response:
    response = web.Response(body=encode(content), status=status, content_type="application/json")
    response.force_close()  # a worker that keeps a connection cannot be forked
    return response


class StubServer:
    """Serves one worker's stubs on a port of its own, since many clients drop the path of a base URL."""

    port: int

    def __init__(self, stubs: Mapping[str, str]) -> None:
        """`stubs` maps each tool to its stub."""
        routes = {tool: http_route(stub) for tool, stub in stubs.items()}
        self._routes = {tool: route for tool, route in routes.items() if route}
        self._runner = web.ServerRunner(web.Server(self._serve, access_log=None), shutdown_timeout=0.1)
        self._functions = {tool: stub for tool, stub in stubs.items() if tool not in self._routes}
        self.missing = dict(self._functions)  # the Python stubs that no process has put in place yet
        self.refusal = ""  # why a process could not put one in place
        self.handler: StubHandler | None = None  # of the trial that the worker is running

    def variables(self, own: Mapping[str, str], folders: Iterable[Path]) -> dict[str, str]:
        """The suite's `agent.env` (`own`), plus the variables that point the agent at this server."""
        variables = {name: value.replace(PLACEHOLDER, f"http://127.0.0.1:{self.port}") for name, value in own.items()}
        order = {"names": self._functions, "port": self.port, "folders": list(map(str, folders))}
        variables[python_stubs.VARIABLE] = dumps(order)
        if self._functions:
            path = [str(Path(startup.__file__).parent), variables.get("PYTHONPATH", os.environ.get("PYTHONPATH"))]
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, path))
        return variables

    async def start(self) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.port = self._runner.addresses[0][1]

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _serve(self, request: web.BaseRequest) -> web.Response:
        handler = self.handler  # a slow body must not carry the request into the next trial
        body = await request.clone(client_max_size=MAX_REQUEST_BYTES).read()
        arguments = _body_arguments(body.decode(errors="replace"), request.content_type)
        if request.path != python_stubs.PATH or arguments.get("tool") not in self._functions:
            call = self._http_call(request, arguments)
        elif arguments["arguments"] is None:
            self.missing.pop(arguments["tool"], None)
            self.refusal = self.refusal or arguments["refusal"]
            return _json({}, 200)
        else:
            call = Call(arguments["tool"], arguments["arguments"])
        if handler is None or handler is not self.handler:
            return _json(_NO_TRIAL, 503)
        result = handler(call)
        return _json(result.content, _STATUS[result.reason])

    def _http_call(self, request: web.BaseRequest, body: JsonObject) -> Call:
        """A request that no stub matches is named by its method and path."""
        arguments = _fields(request.query.items()) | body
        matches = []
        for tool, route in self._routes.items():
            in_path = route.arguments(request.method, request.rel_url.raw_path)
            if in_path is not None:
                matches.append((len(in_path), Call(tool, arguments | in_path)))
        if not matches:
            return Call(f"{request.method} {request.path}", arguments)
        _, call = min(matches, key=lambda match: match[0])  # /parcels/all goes before /parcels/{id}
        return call
