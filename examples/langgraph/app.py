"""LangGraph: a supervisor with a refunds sub-agent, which interrupts for approval before it pays."""

import shop
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolErrorMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

MODEL = "openai:gpt-4.1-mini"


def order_read(order_id: str) -> dict:
    """Read an order."""
    return shop.read_order(order_id)


def refund(order_id: str, amount: float) -> dict:
    """Pay an order back."""
    return shop.pay_back(order_id, amount)


middleware = [
    HumanInTheLoopMiddleware({"refund": True}),
    ToolErrorMiddleware(lambda error, request: f"Error: {error}"),
]
refunds = create_agent(MODEL, [order_read, refund], system_prompt="Read, then refund.", middleware=middleware)


def ask_refunds(request: str) -> str:
    """Have the refunds agent deal with a request."""
    return refunds.invoke({"messages": [("user", request)]})["messages"][-1].text


desk = create_agent(MODEL, [ask_refunds], system_prompt="You are a shop's front desk.", checkpointer=InMemorySaver())


def answer(text: str, session: str, approved: list[dict]) -> str | None:
    thread = {"configurable": {"thread_id": session}}
    message = {"messages": [("user", text)]}
    for waiting in desk.get_state(thread).interrupts:
        calls = [{"name": each["name"], "arguments": each["args"]} for each in waiting.value["action_requests"]]
        decisions = [{"type": "approve" if call in approved else "reject"} for call in calls]
        message = Command(resume={"decisions": decisions})
    state = desk.invoke(message, thread)
    return None if "__interrupt__" in state else state["messages"][-1].text
