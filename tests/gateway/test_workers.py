"""The processes that agents run in."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from evalmatrix.gateway.workers.base import AgentFailed
from evalmatrix.gateway.workers.http_answers import answer_in
from support import COMMAND, as_judge, call, chat_reply, edit

LOOKUP = "user: Where is A1?, expect: {calls: read, answer_includes: shipped}"
ONE_WORKER = "python: app.py:answer, workers: 1"
PYTHON = json.dumps(sys.executable)
SERVICE = """
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if "Crash" in str(asked):
            print("out of ink", flush=True)
            os._exit(1)
        reply = json.dumps({"reply": [loop(asked.get("chat") or [user(asked["message"])])]}).encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(reply)

HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_a_worker_is_kept_and_each_trial_has_a_new_session_on_the_same_loop(desk, model):
    source = """
    import asyncio, sys
    print("noise at import")
    async def answer(text, session):
        print("noise", sys.stdin.read()), os.write(1, b"more noise")
        log(f"{os.getpid()} {id(asyncio.get_running_loop())} {session}")
        return loop([user(text)])
    """
    desk.write(LOOKUP, source=source, agent=ONE_WORKER)
    desk.run(exits=0, trials=3)
    assert [len(set(column)) for column in zip(*map(str.split, desk.ran()), strict=True)] == [1, 1, 3]
    assert "noise" not in desk.result.output


def test_the_agents_interpreter_needs_no_evalmatrix(desk, model):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "suites/env"], check=True)
    source = "import importlib.util\nassert not importlib.util.find_spec('msgspec')\nplain = answer\ndef answer(text, verbose=False): return {'said': plain(text, 1), 'verbose': verbose}"
    desk.write(LOOKUP, source=source, agent="python: app.py:answer, interpreter: env/bin/python")
    assert json.loads(desk.run(exits=0)[0]["answer"]) == {"said": "It has shipped.", "verbose": False}


def test_a_crash_an_exit_a_hang_or_no_answer_is_one_trials_failure_with_the_end_of_its_output(desk, model):
    source = """
    import time
    def answer(text):
        print("last words of", text)
        said = loop([user(text)])
        if text == "raise": raise KeyError("oops")
        if text == "exit": os._exit(7)
        if text == "hang": time.sleep(600)
        return None if text == "none" else said
    """
    limits = {"hang": ", timeouts: {trial: 2}"}
    cases = [
        f"user: {text}, expect: {{calls: read}}{limits.get(text, '')}"
        for text in ("raise", "exit", "hang", "none", "fine")
    ]
    desk.write(*cases, source=source, agent=ONE_WORKER)
    *broken, fine = desk.run(exits=1)
    assert fine["verdict"] == "pass"
    expected = {
        "raise": "KeyError: 'oops' (suites/app.py:7)",
        "exit": "code 7",
        "hang": "timeouts.trial",
        "none": "returned None",
    }
    for trial, (text, words) in zip(broken, expected.items(), strict=True):
        assert words in trial["problems"][0]
        assert trial["problems"][0].endswith(f"last words of {text}")


@pytest.mark.parametrize(
    ("source", "agent", "words"),
    [
        ("import nowhere", "python: app.py:answer", "No module named 'nowhere'"),
        ("import elsewhere", "python: app.py:answer", "the agent's `interpreter`"),
        ("import time; time.sleep(600)", "python: app.py:answer, start_timeout: 0.5", "start_timeout"),
        ("raise SystemExit('no database')", f"command: [{PYTHON}, app.py], http: {{path: /}}", "no database"),
        ("raise SystemExit('no database')", f"command: [{PYTHON}, app.py]", "no database"),
    ],
)
def test_an_agent_that_does_not_start_says_why(desk, model, source, agent, words):
    desk.write(LOOKUP, source=f"{source}", agent=agent)
    assert [words in trial["problems"][0] for trial in desk.run(exits=3, trials=2)] == [True, True]


def test_waiting_for_a_worker_is_neither_latency_nor_against_the_timeout(desk, model):
    desk.write(LOOKUP, source="import time\ntime.sleep(3)", head="timeouts: {trial: 2.5}")
    desk.run(exits=0)
    assert desk.stored()[0].model_seconds < 2.5


def test_waiting_for_a_played_result_is_not_against_the_timeout(desk, model):
    server = model(call("read", id="B2"), "It has shipped.")
    answer = server.policy
    server.policy = lambda body: time.sleep(3 if as_judge(body) else 0) or answer(body)
    desk.write(LOOKUP, head="timeouts: {trial: 2.5}\nplay_gaps: true")
    assert desk.run(exits=0)[0]["transcript"][2]["played"]


def test_a_command_gets_the_text_on_stdin_and_answers_on_stdout(desk, model):
    source = "import sys\nprint('thinking', file=sys.stderr)\nprint(loop([user(sys.stdin.read().strip())]))"
    desk.write("user: Où est A1?, expect: {calls: read}", source=source, agent=f"command: [{PYTHON}, app.py]")
    [trial] = desk.run(exits=0)
    assert (trial["answer"], model.server.requests[0]["messages"][0]["content"]) == ("It has shipped.", "Où est A1?")


def test_a_service_that_crashes_costs_one_trial_and_a_bad_answer_path_says_so(desk, model):
    agent = f"command: [{PYTHON}, app.py], workers: 1, http: {{path: /chat, answer: 'reply[0]'}}"
    suite = desk.write("user: Crash, expect: {calls: read}", LOOKUP, source=SERVICE, agent=agent)
    crashed, fine = desk.run(exits=3)
    assert ("out of ink" in crashed["problems"][0], fine["verdict"]) == (True, "pass")
    edit(suite, "reply[0]", "reply.text")
    assert 'nothing at "reply.text"' in desk.run("--case", "c1", exits=1)[0]["problems"][0]


def test_messages_hold_a_history_whose_calls_the_gateway_puts_back(desk, model):
    history = "history: [{user: Where is B2?}, {call: {read: {id: B2}}, returns: lost}, {say: It is lost.}]"
    agent = f"command: [{PYTHON}, app.py], http: {{body: {{chat: $messages}}, answer: reply.0}}"
    desk.write(f"{history}, turns: [Sure?, Really?], expect: {{answer_includes: shipped}}", source=SERVICE, agent=agent)
    desk.run(exits=0)
    roles = [each["role"] for each in model.server.requests[-1]["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant", "user", "assistant", "user"]


def test_a_service_that_is_running_already(desk, model):
    port, gateway = free_port(), free_port()
    agent = f"http: {{url: 'http://127.0.0.1:{port}/', answer: reply.0}}, gateway_port: {gateway}, gateway_key: made-up"
    desk.write(LOOKUP, source=SERVICE, agent=agent)
    env = {"PORT": str(port), "OPENAI_BASE_URL": f"http://127.0.0.1:{gateway}/v1", "OPENAI_API_KEY": "made-up"}
    with subprocess.Popen([sys.executable, "app.py"], cwd="suites", env=env) as service:
        try:
            until(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
            desk.run(exits=0, trials=3)
        finally:
            service.kill()
    with socket.create_server(("127.0.0.1", gateway)):
        assert "cannot be opened" in desk.em("run", "-t", "local:m", exits=2).stderr


@pytest.mark.parametrize(
    ("text", "content_type", "path", "answer"),
    [
        ("Hello 12", "text/plain", "", "Hello 12"),
        ('{"a": [{"b": {"total": 3}}]}', "application/json", "a[-1].b", {"total": 3}),
        (": ping\r\n\r\ndata: It is\r\n\r\ndata:  12\r\n\r\ndata: [DONE]\r\n\r\n", "text/event-stream", "", "It is 12"),
        ('data: {"type": "start"}\n\ndata: {"d": "a"}\n\ndata: {"d": "b"}', "text/event-stream", "d", "ab"),
        ('{"d": "a"}\n{"d": "b"}\n', "application/x-ndjson", "d", "ab"),
    ],
)
def test_a_services_answer_is_found(text, content_type, path, answer):
    assert answer_in(text, content_type, path) == answer


@pytest.mark.parametrize("ending", ["event: error\ndata: broke", 'data: {"type": "error"}'])
def test_a_stream_that_ends_in_an_error_is_no_answer(ending):
    with pytest.raises(AgentFailed, match="reports an error"):
        answer_in(f'data: {{"d": "a"}}\n\n{ending}\n\n', "text/event-stream", "d")


def test_no_vendor_key_reaches_a_worker_and_uploads_are_off(desk, model, monkeypatch):
    desk.em.write(
        "providers/unused.yaml", "protocol: openai-chat\nbase_url: http://127.0.0.1:1\napi_key_env: HOUSE_SECRET"
    )
    names = ("OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GEMINI_API_KEY", "MISTRAL_API_KEY", "HOUSE_SECRET")
    for name in names:
        monkeypatch.setenv(name, f"planted-{name}")
    for name, value in {
        "A_COPY": "Bearer planted-OPENAI_API_KEY",
        "LANGSMITH_TRACING": "true",
        "DATABASE": "kept",
    }.items():
        monkeypatch.setenv(name, value)
    env = "env: {LLM: $gateway/v1, SMUGGLED: '${GEMINI_API_KEY}'}"
    desk.write(LOOKUP, source="log(json.dumps(dict(os.environ)))", agent=f"python: app.py:answer, {env}")
    desk.run(exits=0)
    seen = json.loads(desk.ran()[0])
    assert "planted" not in json.dumps(seen)
    assert (seen["DATABASE"], seen["LANGSMITH_TRACING"], seen["OPENAI_AGENTS_DISABLE_TRACING"]) == (
        "kept",
        "false",
        "1",
    )
    assert seen["LLM"] == seen["OPENAI_BASE_URL"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("agent", ["python: app.py:answer", f"command: [{PYTHON}, app.py]"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_the_runner(desk, model, agent, number):
    source = """
    import signal, subprocess, time
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    daemon = subprocess.run("setsid sleep 600 >/dev/null 2>&1 & echo $!", shell=True, stdout=subprocess.PIPE, text=True)
    log(f"{os.getppid()} {os.getpid()} {subprocess.Popen(['sleep', '600']).pid} {daemon.stdout.strip()}")
    time.sleep(600)
    """
    desk.write(LOOKUP, source=source, agent=agent)
    with subprocess.Popen([*COMMAND, "run", "-t", "local:m", "--trials", "1"], start_new_session=True) as runner:
        until(desk.ran)
        os.killpg(runner.pid, number)

    def alive(pid):
        stat = Path(f"/proc/{pid}/stat")
        try:
            return ") Z " not in stat.read_text()
        except OSError:
            return False

    pids = desk.ran()[0].split()
    assert len(pids) == 4
    until(lambda: not any(map(alive, pids)))


@pytest.mark.parametrize(
    "source",
    [
        "def answer(text): return loop(sessions.setdefault('all', []).append(user(text)) or sessions['all'])",
        "def answer(text): return loop(sessions.setdefault('asked', []).append(user(text)) or sessions['asked'][:])",
        """
        def answer(text):
            _, reply = post("/responses", {"input": text, "previous_response_id": sessions.get("last"), "tools": [{"type": "function", **TOOLS[0]["function"]}]})
            sessions["last"] = reply["id"]
            return reply["output"][-1]["content"][0]["text"]
        """,
    ],
)
def test_an_agent_that_remembers_the_last_trial_gets_a_new_process_for_each(desk, model, source):
    desk.write(LOOKUP, source=source, agent=ONE_WORKER)
    desk.run(exits=0, trials=3)
    assert [len(body["messages"]) for body in model.server.requests] == [1, 3] * 3


def test_an_agent_that_puts_its_memories_in_the_prompt_gets_a_new_process_for_each_trial(desk, model):
    source = """
    def answer(text):
        sessions["memories"] = loop([{"role": "system", "content": f"You said: {sessions.get('memories')}"}, user(text)])
        return sessions["memories"]
    """
    desk.write(LOOKUP, source=source, agent=ONE_WORKER)
    desk.run(exits=0, trials=3)
    assert {body["messages"][0]["content"] for body in model.server.requests} == {"You said: None"}


def test_an_agent_that_repeats_the_user_on_purpose_passes(desk, model):
    desk.write(LOOKUP, source="def answer(text): return loop([user(text), user(text)])", agent=ONE_WORKER)
    desk.run(exits=0, trials=3)
    assert [len(body["messages"]) for body in model.server.requests] == [2, 4] * 3


def test_work_that_a_trial_left_running_cannot_call_during_the_next(desk, model):
    source = """
    import threading
    next_trial = threading.Event()
    def later():
        next_trial.wait()
        chat([user("Summarise")])
    def answer(text):
        if sessions:
            next_trial.set()
            sessions["thread"].join()
        said = loop([user(text)])
        sessions["thread"] = threading.Thread(target=later)
        sessions["thread"].start()
        return said
    """
    desk.write(LOOKUP, source=source, agent=ONE_WORKER)
    desk.run(exits=0, trials=2)
    assert len(model.server.requests) == 4


def test_a_live_call_that_comes_after_the_agent_has_answered_does_not_run(desk, model):
    source = """
    import threading, time
    def answer(text):
        threading.Thread(target=loop, args=([user(text)],)).start()
        while not os.path.exists("asked"):
            time.sleep(0.01)
        return "Done."
    """

    def policy(body):
        (desk.em.root / "suites/asked").touch()
        time.sleep(1.5)
        return chat_reply(calls=[call("pay", id="B2")])

    model.server.policy = policy
    desk.write("user: Go, expect: {forbidden: pay}", source=source, agent="python: app.py:answer, live: pay")
    desk.run(exits=1)
    assert "pay B2" not in desk.ran()


def test_a_side_call_on_the_same_answer_as_in_the_last_trial_is_no_leftover(desk, model):
    source = "def answer(text): return chat([user(loop([user(text)]))], tools=TOOLS)['content']"
    desk.write(LOOKUP, source=source, agent=ONE_WORKER)
    desk.run(exits=0, trials=2)


def test_a_late_request_about_the_last_trial_is_refused(desk, model):
    source = """
    def answer(text):
        said = loop([user(text)])
        if sessions:
            log(post("/chat/completions", {"messages": [user(f"Summarise: {sessions['last']}")]})[0])
        sessions["last"] = text
        return said
    """
    desk.write(LOOKUP, "user: And where is it now?, expect: {exact_calls: [read]}", source=source, agent=ONE_WORKER)
    desk.run(exits=0)
    assert (desk.ran(), len(model.server.requests)) == (["400"], 4)


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        ("python: kit.py:anser", 'desk.yaml:1:9: suites/kit.py has no function "anser"; did you mean "answer"?'),
        ("python: gone.py:answer", "there is no file"),
        ("python: app.py:answer, interpreter: gone/python", "missing or not executable"),
        ("command: [no-such-program]", "is on PATH"),
        ("python: app.py:answer, command: x", "one of python, command or http.url"),
        ("pyhton: app.py:answer", 'did you mean "python"'),
        ("command: sh, http: {body: {q: $usr}}", 'did you mean "$user"'),
        ("http: {url: 'http://127.0.0.1:1'}", "needs gateway_port"),
        ("python: app.py:answer, files: '*.nothing'", "no file matches"),
    ],
)
def test_a_mistake_in_the_agent_block_is_refused_before_anything_runs(desk, agent, words):
    desk.write(LOOKUP, agent=agent, source="def answer(text): ...")
    assert words in desk.em("validate", exits=2).stderr


def test_an_agents_packages_beside_its_suite_are_not_taken_for_suites(desk):
    for name in ("package.json", "node_modules/x/config.yaml", "env/pyvenv.cfg", "env/lib/data.json"):
        desk.em.write(f"suites/{name}", '{"name": "x"}')
    desk.write(LOOKUP, agent="python: kit.py:answer")
    desk.em("validate", exits=0)


def test_a_service_for_which_no_port_can_be_had_is_an_error_not_a_wait(desk, model, monkeypatch):
    def no_port(worker):
        raise OSError(24, "Too many open files")

    monkeypatch.setattr("evalmatrix.gateway.workers.service.ServiceWorker._reserve_port", no_port)
    desk.write(LOOKUP, agent=f"command: [{PYTHON}, app.py], http: {{path: /}}")
    assert ["Too many open files" in trial["problems"][0] for trial in desk.run(exits=3, trials=2)] == [True, True]
