"""The `AgentTurn` that an `agent: file.py:function` is called with. It lives in the agent's worker process."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from evalmatrix.base import usercode
from evalmatrix.base.jsonvalue import Json, JsonObject


@dataclass(frozen=True, slots=True)
class AgentTarget:
    """The model to use. The address and key lead to the gateway."""

    name: str  # provider:model
    protocol: str
    model: str
    base_url: str  # as the vendor's SDK takes it
    api_key: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    params: JsonObject


@dataclass(frozen=True, slots=True)
class AgentTool:
    """Call it with the arguments as keywords. Errors and blocked calls come back as results, for the model to read."""

    name: str
    description: str
    parameters: JsonObject
    _call: Callable[[str, JsonObject], Json] = field(repr=False)

    def __call__(self, /, **arguments: Any) -> Json:
        return self._call(self.name, arguments)


@dataclass(frozen=True, slots=True)
class AgentTurn:
    """What an agent function gets, once for each user turn. It returns the answer as text."""

    target: AgentTarget
    system: str
    user: str
    history: tuple[tuple[str, str], ...]  # earlier turns, each as what the user said and the answer
    memory: dict[str, Any]  # yours, kept across the turns of one trial
    max_turns: int
    tools: Mapping[str, AgentTool]
    call: Callable[[str, JsonObject | str], Json]  # by name, with the arguments as a dict or as the model's JSON text


class TurnCaller:
    """Builds an `AgentTurn` from the runner's message, and calls the agent's function with it."""

    def __init__(self, path: Path, function: str, ask_runner: Callable[..., JsonObject]) -> None:
        self._function = usercode.function_in(usercode.fresh_module(path), function)
        self._ask_runner = ask_runner
        self._session = ""
        self._memory: dict[str, Any] = {}

    def __call__(self, message: JsonObject) -> Any:
        session = message["session"]
        if session != self._session:
            self._session = session
            self._memory = {}

        def call(name: str, arguments: JsonObject | str) -> Json:
            response = self._ask_runner(session=session, tool=str(name), arguments=to_jsonable_python(arguments))
            if "result" not in response:
                raise RuntimeError("the trial is over")
            return response["result"]

        tools = {}
        for spec in message["tools"]:
            tools[spec["name"]] = AgentTool(spec["name"], spec["description"], spec["parameters"], call)
        turn = AgentTurn(
            target=AgentTarget(**message["target"]),
            system=message["system"],
            user=message["user"],
            history=tuple(map(tuple, message["history"])),
            memory=self._memory,
            max_turns=message["max_turns"],
            tools=tools,
            call=call,
        )
        return self._function(turn)
