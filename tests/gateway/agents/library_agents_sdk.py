"""A library's help desk on the OpenAI Agents SDK: streamed Responses, a handoff, and history kept by id."""

from agents import Agent, Runner, function_tool
from kit import log


@function_tool
def read(id: str) -> str:
    """Look a loan up."""
    log(f"read {id}")
    return "real"


@function_tool
def pay(id: str) -> str:
    """Pay a loan's fine."""
    log(f"pay {id}")
    return "real"


till = Agent(name="Till", instructions="Take fines.", tools=[pay])
counter = Agent(name="Counter", instructions="Answer on loans.", tools=[read], handoffs=[till])
last_results = {}


async def answer(text, session):
    last = last_results.get(session)
    result = Runner.run_streamed(
        last.last_agent if last else counter, text, previous_response_id=last and last.last_response_id
    )
    async for _ in result.stream_events():
        pass
    last_results[session] = result
    return result.final_output
