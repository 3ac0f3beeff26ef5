"""Helpers for tests that run many trials of an agent at once."""

import json
import threading

from support import as_judge, call, chat_reply, edit


def allow(desk, at_once):
    edit(desk.em.root / "providers/local.yaml", "concurrency: 4", f"concurrency: {at_once}")


def echo(server, together=1):
    """Calls `pay` with the user's text, then says it. The first `together` requests are answered once all have come."""
    gate = threading.Barrier(together, timeout=60)
    arrived = iter(range(10**6))

    def policy(body):
        if next(arrived) < together:
            gate.wait()
        text = next(each["content"] for each in body["messages"] if each["role"] == "user")
        if body["messages"][-1]["role"] == "tool":
            return chat_reply(f"Paid {text}")
        return chat_reply(calls=[call("pay", id=text)])

    server.policy = lambda body: as_judge(body) or policy(body)


def own_payments(count):
    return [f"user: N{n}x, expect: {{writes: [{{pay: {{id: N{n}x}}}}], answer_includes: N{n}x}}" for n in range(count)]


def paying(stub=""):
    return f"tools: {{pay: {{effect: write, {stub and f'stub: {json.dumps(stub)}, '}fixtures: [{{returns: ok}}]}}}}\n"
