"""A small client of each protocol on the standard library, so that most tests' agents start in no time."""

import json
import os
import urllib.error
import urllib.request
from pathlib import Path

ORDER = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": ORDER}} for name in ("read", "pay")]


def log(line):
    with Path("ran.log").open("a") as file:
        print(line, file=file)


def post(path, body, key=None, timeout=60):
    """The status and the parsed body."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"authorization": f"Bearer {key or os.environ['OPENAI_API_KEY']}", "content-type": "application/json"}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + path, data, headers)
    try:
        with urllib.request.urlopen(request, timeout=timeout) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def chat(messages, tools=TOOLS, tries=1, timeout=60, **fields):
    body = {"model": "mine", "messages": messages, **({"tools": tools} if tools else {}), **fields}
    for _ in range(tries):
        try:
            status, reply = post("/chat/completions", body, timeout=timeout)
        except TimeoutError:
            status, reply = "timeout", None
        if status == 200:
            return reply["choices"][0]["message"]
        log(f"got {status}")
    raise RuntimeError(f"{status}: {reply}")


def user(text):
    return {"role": "user", "content": text}


def loop(messages, **options):
    """Runs real tools until the model answers."""
    while True:
        message = chat(messages, **options)
        messages.append(message)
        if not message.get("tool_calls"):
            return message["content"]
        for call in message["tool_calls"]:
            log(f"{call['function']['name']} {json.loads(call['function']['arguments']).get('id')}")
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": '{"state": "real"}'})


sessions = {}


def answer(text, session):
    messages = sessions.setdefault(session, [{"role": "system", "content": "You are a clerk."}])
    messages.append(user(text))
    return loop(messages)
