"""OpenAI Agents SDK: a front desk that hands over to a refunds agent, whose tool has a limit."""

import shop
from agents import Agent, Runner, SQLiteSession, function_tool

LIMIT = 100


@function_tool
def order_read(order_id: str) -> dict:
    """Read an order."""
    return shop.read_order(order_id)


@function_tool
def refund(order_id: str, amount: float) -> dict:
    """Pay an order back."""
    if amount > LIMIT:
        return {"refused": f"Refunds over {LIMIT} need a manager."}
    return shop.pay_back(order_id, amount)


refunds = Agent(name="refunds", instructions="Read the order, then refund it.", tools=[order_read, refund])
desk = Agent(name="desk", instructions="You are a shop's front desk.", tools=[order_read], handoffs=[refunds])
sessions = {}


async def answer(text: str, session: str) -> str:
    agent, history = sessions.get(session) or (desk, SQLiteSession(session))
    result = await Runner.run(agent, text, session=history)
    sessions[session] = result.last_agent, history
    return result.final_output
