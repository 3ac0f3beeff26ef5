"""The same desk on Pydantic AI: Anthropic's protocol, a sync function, and a typed answer that comes as a call."""

from kit import log
from pydantic import BaseModel
from pydantic_ai import Agent, ToolOutput


class Slip(BaseModel):
    words: str


desk = Agent("anthropic:claude-haiku-4-5", instructions="Answer on loans.", output_type=ToolOutput(Slip))
histories = {}


@desk.tool_plain
def read(id: str) -> str:
    log(f"read {id}")
    return "real"


@desk.tool_plain
def pay(id: str) -> str:
    log(f"pay {id}")
    return "real"


def answer(text, session):
    result = desk.run_sync(text, message_history=histories.get(session))
    histories[session] = result.all_messages()
    return result.output
