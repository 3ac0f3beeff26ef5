"""What the gateway adds to an agent's calls, beside a LiteLLM proxy. Linux only, as it reads /proc.

    python benchmarks/gateway.py [--litellm PATH/bin/litellm] [--calls 2000]

One agent sends Chat Completions, with two tools, to a loopback server that speaks Messages, so each call is translated.
CPU is that of the process in between, read by the server at a call after the warm-up and again at the last call. For
evalmatrix that is the whole runner, so it includes judging and storing each trial.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import COMMAND

CALLS_A_TRIAL = 4
WARM_UP_CALLS = 32
AGENT = """
import http.client, json, os, sys, urllib.parse

ORDER = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
TOOLS = [{"type": "function", "function": {"name": name, "description": f"{name} an order.", "parameters": ORDER}}
         for name in ("read", "refund")]
HEADERS = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
connection = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"]).netloc)
sessions = {}

def answer(text, session):
    messages = sessions.setdefault(session, [{"role": "system", "content": "You are a shop's agent. " * 20}])
    messages.append({"role": "user", "content": text})
    while True:
        body = json.dumps({"model": "m", "messages": messages, "tools": TOOLS}).encode()
        connection.request("POST", "/v1/chat/completions", body, HEADERS)
        messages.append(message := json.load(connection.getresponse())["choices"][0]["message"])
        if not message.get("tool_calls"):
            return message["content"]
        for call in message["tool_calls"]:
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": "Parcel scanned. " * 10})

if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        answer("Where is AB-1?", number)
"""


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Vendor(ThreadingHTTPServer):
    """Answers each user message with `tool_calls` calls, one at a time, and then with text."""

    request_queue_size = 128
    daemon_threads = True

    def __init__(self, calls: int, tool_calls: int, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), Messages)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.tool_calls, self.delay = calls, tool_calls, delay
        self.watched = 0  # the process in between
        self.sizes: list[int] = []
        self.seconds: list[float] = []  # that each call really took
        self.cpu: list[float] = []

    def milliseconds_a_call(self) -> float:
        first, last = self.cpu
        return (last - first) / (self.calls - WARM_UP_CALLS) * 1000


class Messages(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1
    server: Vendor

    def do_POST(self) -> None:
        started, vendor = time.perf_counter(), self.server
        content = self.rfile.read(int(self.headers["content-length"]))
        vendor.sizes.append(len(content))
        number = len(vendor.sizes)
        if number in (WARM_UP_CALLS, vendor.calls):
            vendor.cpu.append(cpu_seconds(vendor.watched))
        replies = sum(message["role"] == "assistant" for message in json.loads(content)["messages"])
        block: dict[str, object] = {"type": "text", "text": f"It has shipped ({replies})."}
        stop = "end_turn"
        if replies % (vendor.tool_calls + 1) < vendor.tool_calls:
            block = {"type": "tool_use", "id": f"toolu_{number}", "name": "read", "input": {"order_id": "AB-1"}}
            stop = "tool_use"
        usage = {"input_tokens": len(content) // 4, "output_tokens": 20}
        reply = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-haiku-4-5", "usage": usage}
        body = json.dumps(reply | {"content": [block], "stop_reason": stop}).encode()
        time.sleep(vendor.delay)
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        vendor.seconds.append(time.perf_counter() - started)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def setting(calls: int, tool_calls: int = CALLS_A_TRIAL - 1, delay: float = 0.0) -> Iterator[tuple[Vendor, Path]]:
    with Vendor(calls, tool_calls, delay) as vendor, tempfile.TemporaryDirectory() as name:
        threading.Thread(target=vendor.serve_forever, daemon=True).start()
        folder = Path(name)
        (folder / "suites").mkdir()
        (folder / "suites/app.py").write_text(AGENT)
        try:
            yield vendor, folder
        finally:
            vendor.shutdown()


def through_gateway(vendor: Vendor, folder: Path, trials: int, workers: int = 1, turns: int = 1) -> None:
    """Every call comes from the agent, as its tools are live."""
    (folder / "providers").mkdir()
    models = {"claude-haiku-4-5": {"price": {"input": 1, "output": 5}}}
    provider = {"protocol": "anthropic", "base_url": vendor.url, "concurrency": workers, "models": models}
    (folder / "providers/local.yaml").write_text(json.dumps(provider))
    case = {"id": "one", "turns": [f"Where is AB-{turn}?" for turn in range(turns)], "expect": {"calls": "read"}}
    suite = {"agent": {"python": "app.py:answer", "live": ["read", "refund"]}, "cases": [case]}
    (folder / "suites/shop.yaml").write_text(json.dumps(suite))
    command = [*COMMAND, "run", "-t", "local:claude-haiku-4-5", "--trials", str(trials)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as runner:
        vendor.watched = runner.pid
        output, _ = runner.communicate()
    if runner.returncode:
        raise SystemExit(output)


def through_litellm(vendor: Vendor, folder: Path, trials: int, program: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    model = {"model": "anthropic/claude-haiku-4-5", "api_base": vendor.url, "api_key": "dummy"}
    (folder / "proxy.yaml").write_text(json.dumps({"model_list": [{"model_name": "m", "litellm_params": model}]}))
    env = {
        "PATH": os.environ["PATH"],
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_MASTER_KEY": "sk-benchmark",
    }
    command = [program, "--config", "proxy.yaml", "--host", "127.0.0.1", "--port", str(port), "--telemetry", "False"]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT) as proxy:
        vendor.watched = proxy.pid
        try:
            while not listens(port):
                if proxy.poll() is not None:
                    raise SystemExit(f"{program} exited with {proxy.returncode}")
                time.sleep(0.2)
            env = {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1", "OPENAI_API_KEY": env["LITELLM_MASTER_KEY"]}
            subprocess.run([sys.executable, "suites/app.py", str(trials)], cwd=folder, env=env, check=True)
        finally:
            proxy.kill()


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def compare_cpu(calls: int, litellm: str | None) -> None:
    trials = calls // CALLS_A_TRIAL
    with setting(trials * CALLS_A_TRIAL) as (vendor, folder):
        through_gateway(vendor, folder, trials)
        ours = vendor.milliseconds_a_call()
    print(f"CPU a translated call: evalmatrix {ours:.2f} ms")
    if litellm:
        with setting(trials * CALLS_A_TRIAL) as (vendor, folder):
            through_litellm(vendor, folder, trials, litellm)
            theirs = vendor.milliseconds_a_call()
        print(f"CPU a translated call: LiteLLM {theirs:.2f} ms, which is {theirs / ours:.1f} times as much")


def compare_latency(workers: int, delay: float) -> None:
    trials = workers * 10
    with setting(trials * CALLS_A_TRIAL, delay=delay) as (vendor, folder):
        through_gateway(vendor, folder, trials, workers)
        [stored] = folder.glob("results/runs/*/trials.jsonl")
        reported = sum(json.loads(line).get("model_seconds", 0) for line in stored.read_text().splitlines())
    excess = reported / sum(vendor.seconds) - 1
    print(f"Latency with {workers} workers and calls of {delay * 1000:.0f} ms: {excess:+.1%} of the server's own")


def long_conversation(turns: int) -> None:
    """Each turn has one tool call. The whole history travels with each call, so bytes grow with the square of turns."""
    trials = max(1, 800 // turns)
    with setting(trials * turns * 2, tool_calls=1) as (vendor, folder):
        through_gateway(vendor, folder, trials, turns=turns)
        milliseconds = vendor.milliseconds_a_call()
    sizes = vendor.sizes[WARM_UP_CALLS:]
    kilobytes = sum(sizes) / len(sizes) / 1000
    print(f"{turns} turns: {milliseconds:.2f} ms a call of {kilobytes:.0f} kB, {milliseconds / kilobytes:.3f} ms a kB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--litellm", help="the proxy's program, from `pip install 'litellm[proxy]'`")
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--only", choices=["cpu", "latency", "turns"])
    options = parser.parse_args()
    if options.only in (None, "cpu"):
        compare_cpu(options.calls, options.litellm)
    if options.only in (None, "latency"):
        compare_latency(16, 0.2)
    if options.only in (None, "turns"):
        for turns in (10, 100, 400):
            long_conversation(turns)


if __name__ == "__main__":
    main()
