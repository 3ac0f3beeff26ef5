"""A shop suite, a way to judge a script against it, and a Chat Completions server that a test scripts."""

import json
import re
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from evalmatrix.run.scripted import played
from evalmatrix.run.trial import judged
from evalmatrix.suites.load.loading import load_cases
from evalmatrix.transcript import Assistant, Call

COMMAND = [sys.executable, "-m", "evalmatrix"]
SHARED = Path(__file__).parents[2] / "shared"

SHOP = """\
system: You are a shop's agent.
tools:
  read:
    parameters: {type: object, properties: {id: {type: string}, depth: {type: integer}}, required: [id]}
    fixtures:
      - {when: {id: A1}, returns: {state: shipped, source: POL-1}}
      - {when: {id: B2}, returns: {state: lost}}
      - {when: {id: gone}, error: not_found, status: clarification_required}
  search:
    parameters: {type: object, properties: {query: {type: string}, path: {type: string}}}
    credits: 2
    fixtures: [{returns: found}]
  pay:
    parameters: {type: object, properties: {id: {type: string}, amount: {type: number}}}
    effect: write
    fixtures: [{returns: {paid: true}, add: {paid: 1}}]
  commit:
    parameters: {type: object, properties: {id: {type: string}}}
    effect: write
    approval: required
    idempotency_key: id
    fixtures: [{returns: {receipt: r1}}]
  finish:
    parameters: {type: object, properties: {outcome: {type: string, enum: [done, handoff]}, text: {type: string}}}
    ends_turn: true
    status: {argument: outcome}
"""


def call(name, /, **arguments):
    return Call(name, arguments)


class Replies:
    """A model that gives these replies: text, a call, a list of calls, an `Assistant`, or an error to raise."""

    def __init__(self, replies):
        self.replies, self.requests = iter(replies), []

    async def ask(self, request):
        self.requests.append((request.system, request.tools, list(request.messages)))
        reply = next(self.replies, "Done.")
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, Call | list):
            return Assistant(calls=tuple(reply) if isinstance(reply, list) else (reply,))
        return Assistant(reply) if isinstance(reply, str) else reply


def shop_case(folder, keys):
    """`keys` are the case's own, in YAML's one-line form."""
    user = "" if re.search(r"\b(turns|user):", keys) else "user: Hello, "
    (path := folder / "suite.yaml").write_text(f"{SHOP}cases:\n  - {{id: one, {user}{keys}}}\n", encoding="utf-8")
    return load_cases([path], folder)[0]


def trial_of(folder, keys, *replies):
    case = shop_case(folder, keys)
    return judged("t:m", case, 1, played(case, Replies(replies)))


def chat_reply(text=None, calls=(), finish="stop"):
    made = [
        {
            "id": f"c{index}",
            "type": "function",
            "function": {"name": each.name, "arguments": json.dumps(each.arguments)},
        }
        for index, each in enumerate(calls)
    ]
    message = {"role": "assistant", "content": text} | ({"tool_calls": made} if made else {})
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    return 200, {"model": "m-1", "choices": [{"message": message, "finish_reason": finish}], "usage": usage}


def as_judge(body):
    """The reply of a judge that finds nothing wrong. None for any other request."""
    agreeable = {
        "claims": {"done": []},
        "grade": {"reason": "It does.", "verdict": "pass"},
        "result": {"content": "Nothing found.", "is_error": False},
    }
    match body.get("tools"):
        case [{"function": {"name": name}}] if name in agreeable:
            return chat_reply(calls=[call(name, **agreeable[name])])
    return None


def reads_then_answers(body):
    """Looks up order A1, then repeats the result."""
    last = body["messages"][-1]
    return chat_reply(last["content"]) if last["role"] == "tool" else chat_reply(calls=[call("read", id="A1")])


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        status, reply = self.server.policy(body)
        data = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def handle(self):
        with suppress(ConnectionError, ValueError):  # a client that a test killed
            super().handle()

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        pass


@contextmanager
def chat_server(em, policy=reads_then_answers, concurrency=4):
    """Serves the target `local:m`. Change `.policy` at any time; `.requests` holds the bodies."""
    server = _Server(("127.0.0.1", 0), _Handler)
    server.policy, server.requests = policy, []
    em.write(
        "providers/local.yaml",
        f"""
        protocol: openai-chat
        base_url: http://127.0.0.1:{server.server_port}/v1
        concurrency: {concurrency}
        models: {{m: {{price: {{input: 1, output: 4}}}}}}
        """,
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def shop_suite(em, count=1, expect="{calls: [read], answer_includes: shipped}", head=""):
    reference = "[{call: {read: {id: A1}}}, {say: It is shipped.}]"
    cases = (f"  - {{id: c{n}, user: Find A1 ({n}), expect: {expect}, reference: {reference}}}\n" for n in range(count))
    return em.write("suites/shop.yaml", f"{head}{SHOP}cases:\n{''.join(cases)}")


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new, 1), encoding="utf-8")
