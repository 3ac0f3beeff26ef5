"""The `agent` block of a suite file: how to reach a team's own agent."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Any, ClassVar, Self, TypeAlias

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from evalmatrix.base.jsonvalue import Json, leaves
from evalmatrix.base.text import suggest
from evalmatrix.suites.schema.expectations import Filled
from evalmatrix.yamlfiles.validation import FileModel, Many, Text

MAX_WORKERS = 256
BODY_PLACEHOLDERS = ("$user", "$session", "$messages", "$attachments", "$approved")


def _web_address(url: str) -> str:
    if not re.match(r"https?://[^/\s]+", url):
        raise ValueError("url should start with http:// or https://, as in http://127.0.0.1:8000/chat")
    return url


def _known_placeholders(body: Json) -> Json:
    for text in leaves(body):
        if re.fullmatch(r"\$[a-z_]+", text) and text not in BODY_PLACEHOLDERS:
            raise ValueError(f'unknown placeholder "{text}"; {suggest(text, BODY_PLACEHOLDERS)}')
    return body


class HttpCall(FileModel):
    """The POST request that gives a service one user turn."""

    path: Filled | None = None
    """For a service that `command` starts."""
    url: Annotated[Filled, AfterValidator(_web_address)] | None = None
    """For a service that is running already. It takes one trial at a time, and no stubs."""
    headers: dict[str, Text] = {}
    """May hold `${NAME}` and `$session`."""
    body: Annotated[Json, AfterValidator(_known_placeholders)] = {"session": "$session", "message": "$user"}
    """JSON with `$user`, `$session`, `$messages` (the conversation so far), `$attachments` or `$approved`. Left out:
    `{session: $session, message: $user}`."""
    answer: Text = ""
    """Where the answer is in the reply, or in each event of a stream, as in `choices[0].text`. Left out: all of it."""
    use_chat: bool = False
    """Talk to the route as the Vercel AI SDK's `useChat` does."""

    @model_validator(mode="after")
    def _sends_the_turn(self) -> Self:
        if self.use_chat:
            if self.answer or not isinstance(self.body, dict):
                raise ValueError("use_chat finds the answer itself, and takes only a mapping of more fields as body")
        elif not any("$user" in text or text == "$messages" for text in leaves(self.body)):
            raise ValueError("body never gives the agent what the user says; put $user or $messages in it")
        return self

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        if self.path and self.url:
            raise ValueError("give path or url, not both; a url holds its path")
        return self


class AgentFile(FileModel):
    misnomers: ClassVar[dict[str, str]] = {"function": "python", "cmd": "command", "port": "gateway_port"}

    python: Filled | None = None
    """`file.py:function` or `module:function`, sync or async. It takes the text, and optionally `session` and
    `approved`."""
    interpreter: Filled | None = None
    """The Python that runs it, 3.9 or newer. Left out: evalmatrix's own."""
    command: Many[Text] = []
    """A program and its arguments. It runs once a turn, or with `http` as a service on `PORT`."""
    http: HttpCall | None = None
    """The POST request that gives a service one turn."""
    folder: Filled | None = None
    """The working folder, from which this block's paths count. Left out: the suite's."""
    live: Many[Filled] = []
    """Tools that the agent really runs when no fixture answers. `*` is a wildcard."""
    env: dict[str, Text] = {}
    """More variables. Values may hold the gateway's address and key (`$gateway`, `$key`), `$stubs` and your own
    `${NAME}`."""
    models: dict[str, Filled] = {}
    """Maps model names that the agent uses to fixed targets, as for a guardrail or embeddings."""
    files: Many[Filled] = []
    """More files or globs whose changes `--resume` should notice."""
    workers: int | None = Field(None, ge=1, le=MAX_WORKERS)
    """How many trials run at once, each in a process of its own. By default, as many as the machine allows."""
    start_timeout: float = Field(60, gt=0, le=86_400)
    """Seconds for the agent to start."""
    gateway_port: int | None = Field(None, ge=1, le=65_535)
    """With `http.url`: the port on 127.0.0.1 that you gave the service as its SDK's base URL."""
    gateway_key: Filled | None = None
    """With `http.url`: the made-up API key that you gave it."""

    def runs(self, tool: str) -> bool:
        """Whether the agent itself runs this tool."""
        return any(fnmatchcase(tool, pattern) for pattern in self.live)

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        url = self.http.url if self.http else None
        if sum(map(bool, (self.python, self.command, url))) != 1:
            raise ValueError("agent takes one of python, command or http.url")
        if self.python and self.http:
            raise ValueError("http is for a service; give it a command in place of python")
        if self.interpreter and not self.python:
            raise ValueError("interpreter goes with python; for a command, make it the first word")
        if url:
            self._check_running_service()
        elif self.gateway_port or self.gateway_key:
            raise ValueError("gateway_port and gateway_key go with http.url; an agent that we start is told both")
        return self

    def _check_running_service(self) -> None:
        if not (self.gateway_port and self.gateway_key):
            raise ValueError(
                "a service that is running already needs gateway_port and gateway_key; start it with "
                "http://127.0.0.1:PORT as its SDK's base URL, and that key as its API key"
            )
        if self.env:
            raise ValueError("env cannot reach a service that is running already; remove it")
        if self.workers not in (None, 1):
            raise ValueError("a service that is running already has one key, so it takes one trial at a time")


def _either_form(value: Json) -> "str | AgentFile":
    """Chooses by the value's shape, so that a mistake is reported once, at its key."""
    if isinstance(value, str):
        return value
    return AgentFile.model_validate(value)


AgentSetting: TypeAlias = Annotated[Any, PlainValidator(_either_form, json_schema_input_type=str | AgentFile)]
"""An `AgentFile`, or the name of a function that takes an `AgentTurn`."""
