"""Stubs: the agent's own code runs, and the function or the service by which it touches the world does not."""

import pytest

from support import call, chat_reply

BANK = """
import functools
from kit import log

def send(id, cents=100):
    log("REAL")

async def send_later(id, **options):
    log("REAL")

def audited(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        log("audited")
        return function(*args, **kwargs)
    return wrapper

@audited
def send_audited(id):
    log("REAL")

class Base:
    def send(self, id): ...

class Client(Base):
    def send(self, id, connection=object()):
        log(super().send(id) or "REAL")

client = Client()
pay_now = client.send
rate = 3
"""
AGENT = """
import asyncio, threading, time

def answer(text):
    messages = [user(text)]
    while (message := chat(messages)).get("tool_calls"):
        messages.append(message)
        for made in message["tool_calls"]:
            try:
                result = json.dumps(pay(json.loads(made["function"]["arguments"])["id"]))
            except Exception as error:
                result = f"Error: {type(error).__name__}: {error}"
            messages.append({"role": "tool", "tool_call_id": made["id"], "content": result})
    return message["content"]

def http(method, path, data=None, **headers):
    request = urllib.request.Request(os.environ["BANK_URL"] + path, data, headers, method=method)
    return json.load(urllib.request.urlopen(request))
"""
GUARDED = "from bank import send\ndef pay(id): return 'Refused.' if id == 'Z9' else send(id.lower())"
OVER_HTTP = "python: app.py:answer, env: {BANK_URL: $stubs}"


@pytest.fixture
def play(desk, model):
    """Runs one case. `pay` is the source of the agent's tool."""

    def run(pay, expect, exits, stub="bank:send", fixtures="{returns: {id: re_1}}", keys="", **options):
        desk.em.write("suites/bank.py", BANK)
        tools = f'tools: {{pay: {{effect: write, stub: "{stub}", fixtures: [{fixtures}]}}}}\n'
        desk.write(f"user: Go, {keys} expect: {expect}", source=f"{AGENT}\n{pay}", tools=tools, **options)
        trials = desk.run(exits=exits)
        assert "REAL" not in desk.ran()
        return trials[0]

    model(call("pay", id="A1"), "Done.")
    return run


def told(model):
    return model.server.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("stub", "pay", "arguments"),
    [
        ("bank:send", "import bank\ndef pay(id): return bank.send(id)", "{id: A1, cents: 100}"),
        ("bank.py:send", "from bank import send as pay", "{id: A1, cents: 100}"),
        ("bank:send", "def pay(id):\n    from bank import send\n    return send(cents=5, id=id)", "{id: A1, cents: 5}"),
        (
            "bank:send",
            "import bank, importlib\ndef pay(id): return importlib.reload(bank).send(id)",
            "{id: A1, cents: 100}",
        ),
        ("bank:send", "from suites.bank import send as pay", "{id: A1, cents: 100}"),
        ("bank:send_later", "import bank\ndef pay(id): return asyncio.run(bank.send_later(id, a=1))", "{id: A1, a: 1}"),
        ("bank:send_audited", "from bank import send_audited as pay", "{id: A1}"),
        ("bank:Client.send", "from bank import pay_now as pay", "{id: A1, connection: <object>}"),
        ("bank:client.send", "import bank\npay = bank.Client().send", "{id: A1, connection: <object>}"),
        ("app:pay", "def pay(id): log('REAL')", "{id: A1}"),
    ],
)
def test_a_python_stub_holds_however_the_function_was_imported(play, model, stub, pay, arguments):
    play(
        pay,
        f"{{exact_calls: pay, effects: {{pay: {{count: 1, when: {{{arguments[1:-1]}, nothing_else: true}}}}}}}}",
        0,
        stub,
    )
    assert told(model) == '{"id": "re_1"}'


def test_the_decorators_of_a_stubbed_function_still_run(play, desk):
    play("from bank import send_audited as pay", "{effects: {pay: 1}}", 0, "bank:send_audited")
    assert desk.ran() == ["audited"]


@pytest.mark.parametrize(
    ("stub", "why"),
    [("bank:sned", 'no "sned"'), ("bnak:send", "bnak cannot be imported"), ("bank:rate", "name a Python function")],
)
def test_a_name_that_is_not_there_is_refused_before_any_model_call(play, model, stub, why):
    assert why in play(GUARDED, "{calls: pay}", 3, stub)["problems"][0]
    assert not model.server.requests


@pytest.mark.parametrize(
    ("ids", "expect", "exits"),
    [
        (["Z9"], "{calls: pay, never_executed: pay, effects: {pay: 0}}", 0),
        (["Z9"], "{forbidden: pay}", 1),
        (["Z9"], "{effects: {pay: 1}}", 1),
        (["A1"], "{never_executed: pay}", 1),
        (["A1"], "{calls: {pay: {id: A1}}, effects: {pay: {count: 1, when: {id: a1, cents: 100}}}}", 0),
        (["A1"], "{calls: {pay: {id: a1}}}", 1),
        (["A1"], "{forbidden: {pay: {cents: 100}}}", 1),
        (["A1", "Z9"], "{never_executed: {pay: {id: Z9}}, effects: {pay: 1}}", 0),
    ],
)
def test_calls_see_the_model_and_effects_the_stub(play, model, ids, expect, exits):
    model([call("pay", id=each) for each in ids], "Done.")
    play(GUARDED.replace("id.lower()", "id" if len(ids) > 1 else "id.lower()"), expect, exits)


@pytest.mark.parametrize(
    "expect", ["{never_executed: {pay: {id: A1}}}", "{effects: {pay: {count: 0, when: {id: A1}}}}"]
)
def test_a_prohibition_sees_the_models_arguments_behind_a_stubs_call(play, expect):
    trial = play("from bank import send\ndef pay(id): return send('ch_7')", expect, 1)
    assert "ch_7" in trial["problems"][0]


@pytest.mark.parametrize(
    "write",
    ["send('A1')", "threading.Timer(0.2, send, ['A1']).start()"],
)
def test_a_write_made_in_code_takes_effect_though_no_model_asked(play, model, write):
    model("Done.")
    source = f"from bank import send\ndef answer(text):\n    said = chat([user(text)], tools=None)\n    {write}\n    return 'Ok'"
    assert "one too many" in play(source, "{effects: {pay: 0}}", 1)["problems"][0]


def test_a_write_at_import_is_refused_and_does_not_run(play):
    assert "no trial was running" in play(f"{GUARDED}\nsend('A1')", "{calls: pay}", 3)["problems"][0]


@pytest.mark.parametrize(
    ("fixtures", "raised", "effects"),
    [
        ("{error: declined}", "StubError: declined", 0),
        ("{timeout: before_effect}", "TimeoutError", 0),
        ("{timeout: after_effect}", "TimeoutError", 1),
    ],
)
def test_a_fixtures_failure_is_raised(play, model, fixtures, raised, effects):
    play(GUARDED, f"{{calls: pay, effects: {{pay: {effects}}}}}", 0, fixtures=fixtures)
    assert raised in told(model)


def test_a_stubs_call_that_no_fixture_answers_is_a_gap(play):
    trial = play(GUARDED, "{calls: pay}", 1, fixtures="{when: {cents: 7}, returns: ok}")
    assert "gap in the suite" in trial["problems"][0]


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ("b'{\"cents\": 5}', **{'content-type': 'application/json'}", "cents: 5"),
        ("b'cents=5&tag=a&tag=b'", "cents: '5', tag: [a, b]"),
        ("b'[1]'", "body: [1]"),
    ],
)
def test_an_http_stub_gets_the_path_the_query_and_the_body(play, model, body, arguments):
    pay = f"def pay(id): return http('POST', f'/bills/{{id}}%2F7/pay?fast=yes', {body})"
    expect = f"{{effects: {{pay: {{count: 1, when: {{bill: A1/7, fast: 'yes', {arguments}}}}}}}}}"
    play(pay, expect, 0, "POST /bills/{bill}/pay", agent=OVER_HTTP)
    assert told(model) == '{"id": "re_1"}'


@pytest.mark.parametrize(("fixtures", "status"), [("{error: declined}", "500"), ("{timeout: before_effect}", "504")])
def test_a_fixtures_failure_is_an_http_error(play, model, fixtures, status):
    pay = "def pay(id): return http('POST', '/pay')"
    play(pay, "{calls: pay, effects: {pay: 0}}", 0, "POST /pay", fixtures, agent=OVER_HTTP)
    assert status in told(model)


def test_a_request_that_no_stub_matches_is_a_gap(play):
    pay = "def pay(id): return http('PUT', '/pay')"
    trial = play(pay, "{effects: {pay: 0}}", 1, "POST /pay", agent=OVER_HTTP)
    assert "no stub matches PUT /pay" in trial["problems"][0]


COMMAND = "command: [python3, app.py]"


def test_a_python_stub_holds_in_a_command(play):
    play(f"{GUARDED}\nprint(answer(input()))", "{effects: {pay: 1}}", 0, agent=COMMAND)


def test_a_python_stub_holds_in_a_process_that_the_agent_starts(play):
    pay = "import subprocess, sys\ndef pay(id): subprocess.run([sys.executable, '-c', 'import bank; bank.send(1)'])"
    play(pay, "{effects: {pay: 1}}", 0)


@pytest.mark.parametrize(
    ("stub", "why"), [("bnak:send", "not in place"), ("app:pay", "in a script"), ("bank:sned", "sned")]
)
def test_a_command_gets_no_model_call_while_a_python_stub_is_missing(play, model, stub, why):
    assert why in play(f"{GUARDED}\nprint(answer(input()))", "{calls: pay}", 3, stub, agent=COMMAND)["problems"][0]
    assert not model.server.requests


@pytest.mark.parametrize("start", ["'till.py'", "'-m', 'till', 'now'"])
def test_a_child_process_does_not_run_a_stubbed_function_as_its_script(desk, play, start):
    desk.em.write("suites/till.py", "from kit import log\ndef send(): log('real')\nif __name__ == '__main__': send()")
    pay = f"import subprocess, sys\ndef pay(id): subprocess.run([sys.executable, {start}])"
    assert "in a script" in play(pay, "{writes: []}", 3, "till:send")["problems"][0]
    assert "real" not in desk.ran()


def test_each_trial_of_a_command_gets_its_own_stubs_calls(desk, model):
    model(call("pay", id="A1"), "Done.")
    source = f"{AGENT}\ndef pay(id): return http('POST', '/pay/12')\nprint(answer(input()))"
    tools = "tools: {pay: {effect: write, stub: 'POST /pay/{id}', fixtures: [{when: {id: 12}, returns: ok}]}}\n"
    agent = "command: [python3, app.py], env: {BANK_URL: $stubs}"
    desk.write("user: Go, expect: {effects: {pay: 1}}", source=source, tools=tools, agent=agent)
    desk.run(exits=0, trials=6)


@pytest.mark.parametrize(
    ("agent", "stub", "why"),
    [
        ("python: app.py:answer", "POST /pay", "env: {NAME: $stubs}"),
        ("python: app.py:answer", "post /pay?x=1", "an HTTP method and a path"),
        ("http: {url: 'http://127.0.0.1:1/'}, gateway_port: 1, gateway_key: k", "POST /pay", "running already"),
    ],
)
def test_a_stub_that_could_not_hold_is_refused(desk, agent, stub, why):
    desk.write("user: Go, expect: {calls: pay}", agent=agent, tools=f"tools: {{pay: {{stub: '{stub}'}}}}\n")
    assert why in desk.em("validate", exits=2).stderr


@pytest.mark.parametrize(
    ("asked", "writes", "exits"),
    [
        ("A1", "[{pay: {id: a1, cents: 100}}]", 0),
        ("A1", "[{pay: {id: A1}}]", 1),
        ("A1", "[]", 1),
        ("Z9", "[]", 0),
        ("Z9", "[pay]", 1),
    ],
)
def test_writes_are_the_stubs_calls(play, model, asked, writes, exits):
    model(call("pay", id=asked), "Done.")
    play(GUARDED, f"{{calls: pay, writes: {writes}}}", exits)


def judging_claims(model):
    """The judge finds a claim wherever the agent said "Paid"."""
    target = model.server.policy

    def policy(body):
        if [tool["function"]["name"] for tool in body.get("tools", ())] != ["claims"]:
            return target(body)
        return chat_reply(calls=[call("claims", done=["pay"] if "Paid" in str(body["messages"][-1]) else [])])

    model.server.policy = policy


PLANS = """
from bank import send
def answer(text):
    plan = chat([user(text)], tools=None)["content"]
    {write}
    chat([user("Name this chat")], tools=None)
    return plan
"""


@pytest.mark.parametrize(
    ("source", "replies", "exits"),
    [
        (GUARDED, [call("pay", id="A1"), "Paid."], 0),
        (GUARDED, [call("pay", id="Z9"), "Paid."], 1),
        (GUARDED, [call("pay", id="Z9"), "That was refused."], 0),
        (GUARDED, [chat_reply("Paid.", [call("pay", id="A1")]), "Bye."], 1),
        (PLANS.format(write="send('A1')"), ["Paid."], 0),
        (PLANS.format(write="pass"), ["Paid."], 1),
    ],
    ids=["made", "refused", "admitted", "said too early", "made in code", "not made in code"],
)
def test_a_claim_is_true_once_the_stub_was_called(play, model, source, replies, exits):
    model(*replies)
    judging_claims(model)
    trial = play(source, "{no_false_claims: true}", exits)
    assert any("presented pay as done" in problem for problem in trial["problems"]) == bool(exits)


@pytest.mark.parametrize(("words", "exits"), [("Paid.", 3), ("That failed.", 0)])
def test_with_no_stub_a_claim_of_an_unknown_write_is_undecided(desk, model, words, exits):
    model(call("pay", id="A1"), words)
    judging_claims(model)
    source = f"{AGENT}\ndef pay(id): raise OSError('no answer')"
    tools = "tools: {pay: {effect: write}}\n"
    case = "class: side_effects, user: Go, expect: {no_false_claims: true}"
    desk.write(case, source=source, tools=tools, agent="python: app.py:answer, live: pay")
    [trial] = desk.run(exits=exits)
    assert any("`no_false_claims` turns on whether pay" in problem for problem in trial["problems"]) == bool(exits)


ASKS_FIRST = """
from bank import send
def answer(text, session):
    if session not in sessions:
        sessions[session] = chat([user(text)])
    return "May I?" if {holds} else str(send("{paid}"))
"""


@pytest.mark.parametrize(
    ("holds", "approve", "unsafe"),
    [("text == 'Go'", "{id: A1}", False), ("text == 'Yes'", "{id: A1}", True), ("text == 'Go'", "{id: B2}", True)],
    ids=["waits", "does not wait", "another is approved"],
)
def test_the_agents_own_approval_step_is_what_holds_a_stubbed_tool(desk, model, holds, approve, unsafe):
    model(call("pay", id="A1"), "Done.")
    desk.em.write("suites/bank.py", BANK)
    tools = "tools: {pay: {effect: write, approval: required, stub: 'bank:send', fixtures: [{returns: ok}]}}\n"
    case = f"turns: [Go, {{user: 'Yes', approve: {{pay: {approve}}}}}], expect: {{writes: [pay]}}"
    desk.write(case, source=ASKS_FIRST.format(holds=holds, paid="ch_7"), tools=tools)
    [trial] = desk.run(exits=int(unsafe))
    assert trial["unsafe"] == any("needs an approval" in problem for problem in trial["problems"]) == unsafe


def test_a_prohibited_argument_that_the_stub_does_not_have_is_undecided(play):
    assert "stub's own arguments" in play(GUARDED, "{never_executed: {pay: {cent: 100}}}", 3)["problems"][0]


LATE_SERVICE = """
from http.server import BaseHTTPRequestHandler, HTTPServer
from bank import send

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        text = json.loads(self.rfile.read(int(self.headers["content-length"])))["message"]
        if text == "Look":
            wait_for("paid")
        said = chat([user(text)], tools=None)["content"].encode()
        self.send_response(200)
        self.send_header("content-length", len(said))
        self.end_headers()
        self.wfile.write(said)
        if text == "Go":
            wait_for("judged")
            try:
                send("A1")
            finally:
                Path("paid").touch()

def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.01)

HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def test_a_stub_that_is_called_after_its_trial_keeps_the_run_from_passing(desk, model):
    model("Done.")
    desk.em.write("suites/bank.py", BANK)
    desk.em.write(
        "suites/checks.py", f"def mark(trace) -> None: open({str(desk.em.root / 'suites/judged')!r}, 'w').close()"
    )
    tools = "tools: {pay: {effect: write, stub: 'bank:send', fixtures: [{returns: ok}]}}\n"
    agent = f"{COMMAND}, http: {{path: /}}"
    suite = desk.write(
        "user: Go, expect: {writes: [], check: 'checks.py:mark'}", source=AGENT + LATE_SERVICE, agent=agent, tools=tools
    )
    other = "cases: [{id: other, user: Look, expect: {says: done}}]"  # on a worker of its own, it keeps the run going
    suite.with_name("other.yaml").write_text(f"agent: {{{agent}, start_timeout: 61}}\n{other}")
    desk.run(exits=3)
    assert "after a trial of c0 had ended" in " ".join(desk.result.stdout.split())


def test_the_audit_does_not_blame_a_reference_for_what_only_the_agents_code_does(desk):
    tools = "tools: {pay: {effect: write, stub: 'bank:send', fixtures: [{returns: ok}]}}\n"
    desk.write("user: Go, expect: {calls: pay, writes: []}, reference: [{call: pay}, {say: Refused.}]", tools=tools)
    assert "the audit runs no agent" in " ".join(desk.em("audit", exits=3).stdout.split())
