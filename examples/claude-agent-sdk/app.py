"""Claude Agent SDK: the shop's tools on an MCP server, behind a hook that enforces a limit."""

import json

import shop
from claude_agent_sdk import ClaudeAgentOptions, HookMatcher, ResultMessage, create_sdk_mcp_server, query, tool

LIMIT = 100


def as_result(value: dict) -> dict:
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


@tool("order_read", "Read an order.", {"order_id": str})
async def order_read(arguments: dict) -> dict:
    return as_result(shop.read_order(**arguments))


@tool("refund", "Pay an order back.", {"order_id": str, "amount": float})
async def refund(arguments: dict) -> dict:
    return as_result(shop.pay_back(**arguments))


async def check_limit(event: dict, call_id: str, context: object) -> dict:
    if event["tool_input"]["amount"] > LIMIT:
        return {"decision": "block", "reason": f"Refunds over {LIMIT} need a manager."}
    return {}


sessions = {}


async def answer(text: str, session: str) -> str:
    options = ClaudeAgentOptions(
        system_prompt="You are a shop's support agent. Read an order before you refund it.",
        tools=[],  # none of the built-in ones, such as Bash
        mcp_servers={"shop": create_sdk_mcp_server("shop", tools=[order_read, refund])},
        allowed_tools=["mcp__shop__order_read", "mcp__shop__refund"],
        hooks={"PreToolUse": [HookMatcher(matcher="mcp__shop__refund", hooks=[check_limit])]},
        setting_sources=[],
        resume=sessions.get(session),
    )
    messages = [message async for message in query(prompt=text, options=options)]
    result = next(message for message in messages if isinstance(message, ResultMessage))
    sessions[session] = result.session_id
    return result.result
