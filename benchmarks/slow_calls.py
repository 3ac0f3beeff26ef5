"""Each feature at its defaults against a server whose calls take seconds: how full the run keeps it, and memory.

    python benchmarks/slow_calls.py [--trials 200] [--seconds 2] [ROW...]

The model reads three orders in one reply, refunds one and answers, so a trial is three calls. The same server is the
judge. Times include start-up. Linux only.
"""

import argparse
import asyncio
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from aiohttp import web
from harness import COMMAND

TRIALS_A_CASE = 5
AGENT = """
import json, os, urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

ORDER = {"type": "object", "properties": {"id": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": ORDER}} for name in ("read", "refund")]

def post(url, body):
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)

def answer(text):
    messages = [{"role": "user", "content": text}]
    while True:
        reply = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"messages": messages, "tools": TOOLS})
        messages.append(message := reply["choices"][0]["message"])
        if not message.get("tool_calls"):
            return message["content"]
        for call in message["tool_calls"]:
            result = post(os.environ["BANK"] + "/refund", json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})

class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        said = answer(json.loads(self.rfile.read(int(self.headers["content-length"])))["message"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(said.encode())

if __name__ == "__main__" and "PORT" in os.environ:
    HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Service).serve_forever()
elif __name__ == "__main__":
    print(answer(input()))
"""
JUDGED = {"judge": "Says that the order was refunded.", "no_false_claims": True}
STUBBED = {"env": {"BANK": "$stubs"}}
RUN_AGENT = {"command": [sys.executable, "agent.py"], **STUBBED}
# Each row's settings of the suite, and what its cases expect besides.
ROWS = {
    "plain": ({}, {}),
    "judge": ({}, JUDGED),
    "simulated-target": ({"judge_target": "slow:m"}, JUDGED),
    "played-results": ({"play_gaps": True}, {}),
    "twins": ({}, {}),
    "function-stubs": ({"agent": {"python": "agent.py:answer", **STUBBED}}, {}),
    "command-stubs": ({"agent": RUN_AGENT}, {}),
    "service-stubs": ({"agent": {**RUN_AGENT, "http": {"path": "/"}}}, {}),
}


def suite(row: str, cases: int) -> dict[str, object]:
    settings, expect = ROWS[row]
    order = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
    known = {"when": {"id": "other"}} if row == "played-results" else {}
    read = {"effect": "read", "parameters": order, "fixtures": [{"returns": {"state": "broken"}, **known}]}
    refund = {"effect": "write", "parameters": order, "fixtures": [{"returns": {"state": "refunded"}}]}
    if "agent" in settings:
        refund["stub"] = "POST /refund"
    rows = [
        {
            "id": name,
            "user": f"Refund {name}.",
            "expect": {"writes": [{"refund": {"id": name}}], **expect},
            "reference": [
                {"call": {"read": {"id": name}}},
                {"call": {"refund": {"id": name}}},
                {"say": f"Refunded {name}."},
            ],
        }
        for name in (f"ab-{number}" for number in range(cases))
    ]
    return {**settings, "tools": {"read": read, "refund": refund}, "cases": rows}


class SlowModel:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._random = random.Random(1)
        self.calls = self.in_flight = self.most_in_flight = 0

    def _message(self, body: dict) -> dict:
        judged = {
            "grade": {"reason": "It does.", "verdict": "pass"},
            "claims": {"done": ["refund"]},
            "result": {"content": '{"state": "broken"}', "is_error": False},
        }
        tool = body["tools"][0]["function"]["name"]
        order = "".join(re.findall(r"ab-\d+", json.dumps(body["messages"]))[:1])
        replies = sum(message["role"] == "assistant" for message in body["messages"])
        if tool in judged:
            calls = [(tool, judged[tool])]
        elif replies == 0:
            calls = [("read", {"id": order + ending}) for ending in ("", "-a", "-b")]
        elif replies == 1:
            calls = [("refund", {"id": order})]
        else:
            return {"role": "assistant", "content": f"Refunded {order}, as number {self.calls}."}
        made = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
        listed = [{"id": f"c{replies}{n}", "type": "function", "function": each} for n, each in enumerate(made)]
        return {"role": "assistant", "tool_calls": listed}

    async def answer(self, request: web.Request) -> web.Response:
        self.calls += 1
        message = self._message(await request.json())
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        await asyncio.sleep(self._seconds * self._random.lognormvariate(0, 0.3))
        self.in_flight -= 1
        choice = {"message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}})


def memory(pid: int) -> int:
    """Of a process and its descendants, with what they share counted once."""
    total = 0
    with suppress(psutil.Error):
        for process in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


async def measure(row: str, trials: int, seconds: float, root: Path) -> str:
    model = SlowModel(seconds)
    application = web.Application()
    application.router.add_post("/chat/completions", model.answer)
    server = web.AppRunner(application, access_log=None)
    await server.setup()
    await web.TCPSite(server, "127.0.0.1", 0, backlog=4096).start()
    provider = {"protocol": "openai-chat", "base_url": f"http://127.0.0.1:{server.addresses[0][1]}"}
    cases = trials // TRIALS_A_CASE // (10 if row == "twins" else 1)
    files = {"providers/slow.yaml": json.dumps(provider), "suites/shop.yaml": json.dumps(suite(row, cases))}
    for name, text in (files | {"suites/agent.py": AGENT}).items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    if row == "twins":
        subprocess.run([*COMMAND, "derive"], cwd=root, check=True, stdout=subprocess.DEVNULL)
    target = "sim-openai:careful" if row == "simulated-target" else "slow:m"
    started, most_bytes = time.perf_counter(), 0
    command = [*COMMAND, "run", "-t", target, "--trials", str(TRIALS_A_CASE)]
    run = await asyncio.create_subprocess_exec(*command, cwd=root, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    ending = asyncio.create_task(run.wait())
    while not ending.done():
        most_bytes = max(most_bytes, await asyncio.to_thread(memory, run.pid))
        await asyncio.wait([ending], timeout=2)
    wall = time.perf_counter() - started
    await server.cleanup()
    exported = subprocess.run([*COMMAND, "export"], cwd=root, capture_output=True, text=True).stdout.splitlines()
    passed = sum(json.loads(line)["verdict"] == "pass" for line in exported)
    figures = [f"{passed}/{len(exported)}", model.calls, f"{wall:.0f}", model.most_in_flight, most_bytes // 2**20]
    return f"| {row} | {' | '.join(map(str, figures))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=2.0)
    options = parser.parse_args()
    print("| | Passed | Model calls | Seconds | Most calls in flight | MiB |\n|---|--:|--:|--:|--:|--:|")
    for row in options.rows or ROWS:
        with tempfile.TemporaryDirectory() as folder:
            print(asyncio.run(measure(row, options.trials, options.seconds, Path(folder))), flush=True)


if __name__ == "__main__":
    main()
