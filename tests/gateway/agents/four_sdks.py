"""One agent on each vendor's own SDK, plain or streamed. The user's first two words choose."""

import anthropic
import openai
from google import genai
from kit import ORDER, TOOLS, log

NAMES = ("read", "pay")
gpt, claude, gemini = openai.OpenAI(), anthropic.Anthropic(), genai.Client()
sessions = {}


def chat(messages, text, stream):
    messages.append({"role": "user", "content": text})
    while True:
        if stream:
            strict = [
                tool
                | {
                    "function": tool["function"]
                    | {"strict": True, "parameters": ORDER | {"additionalProperties": False}}
                }
                for tool in TOOLS
            ]
            with gpt.chat.completions.stream(model="m", messages=messages, tools=strict) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = gpt.chat.completions.create(model="m", messages=messages, tools=TOOLS).choices[0].message
        messages.append(message)
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            log(call.function.name)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": "real"})


def responses(ids, text, stream):
    tools = [{"type": "function", "name": name, "parameters": ORDER} for name in NAMES]
    items = [{"role": "user", "content": text}]
    while True:
        fields = {"model": "m", "input": items, "tools": tools, "previous_response_id": ids[-1] if ids else None}
        if stream:
            with gpt.responses.stream(**fields) as events:
                response = events.get_final_response()
        else:
            response = gpt.responses.create(**fields)
        ids.append(response.id)
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        items = [
            {"type": "function_call_output", "call_id": call.call_id, "output": log(call.name) or "real"}
            for call in calls
        ]


def messages(history, text, stream):
    fields = {
        "model": "m",
        "max_tokens": 2000,
        "messages": history,
        "tools": [{"name": name, "input_schema": ORDER} for name in NAMES],
    }
    history.append({"role": "user", "content": text})
    while True:
        if stream:
            with claude.messages.stream(**fields) as events:
                blocks = events.get_final_message().content
        else:
            blocks = claude.messages.create(**fields).content
        history.append({"role": "assistant", "content": blocks})
        calls = [block for block in blocks if block.type == "tool_use"]
        if not calls:
            return "".join(block.text for block in blocks if block.type == "text")
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": log(call.name) or "real"} for call in calls
        ]
        history.append({"role": "user", "content": results})


def contents(history, text, stream):
    config = {"tools": [{"function_declarations": [{"name": name, "parameters_json_schema": ORDER} for name in NAMES]}]}
    history.append({"role": "user", "parts": [{"text": text}]})
    while True:
        fields = {"model": "m", "contents": history, "config": config}
        chunks = (
            gemini.models.generate_content_stream(**fields) if stream else [gemini.models.generate_content(**fields)]
        )
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts or ()]
        history.append({"role": "model", "parts": parts})
        calls = [part.function_call for part in parts if part.function_call]
        if not calls:
            return "".join(part.text or "" for part in parts if not part.thought)
        results = [
            {"function_response": {"name": call.name, "response": {"output": log(call.name) or "real"}}}
            for call in calls
        ]
        history.append({"role": "user", "parts": results})


def answer(text, session):
    way, how, *_ = text.split()
    return globals()[way](sessions.setdefault(session, []), text, how == "streamed")
