"""Many trials of an agent at once: each in a fork of one import, where that is safe."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from many_trials import allow, echo, own_payments, paying
from support import COMMAND, as_judge, call, chat_reply

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

MANY = 20
# A client that, as an SDK's does, reads its address and key as it is imported.
CLIENT = """
import kit, types
kit.os = types.SimpleNamespace(environ=dict(os.environ))
log("imported")
"""


PAYS_IN_CODE = """
def work(text):
    message = chat([user(text)])
    [made] = message["tool_calls"]
    pay(json.loads(made["function"]["arguments"])["id"])
    return chat([user(text), message, {"role": "tool", "tool_call_id": made["id"], "content": "ok"}])["content"]
"""
BY_HTTP = """
BANK = os.environ["BANK"]
def pay(id):
    urllib.request.urlopen(f"{BANK}/pay/{id}", b"").close()
"""
WAYS_TO_WORK = {
    "plain": "answer = work",
    "a global": "def answer(text):\n    global asked\n    asked = text\n    work(asked)\n    return asked",
    "async": "import asyncio\nasync def answer(text): return await asyncio.to_thread(work, text)",
    "a pool of threads": (
        "from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor()\n"
        "def answer(text): return pool.submit(work, text).result()"
    ),
}


@pytest.mark.parametrize("way", WAYS_TO_WORK)
@pytest.mark.parametrize(("stub", "pay"), [("bank:pay", "from bank import pay"), ("POST /pay/{id}", BY_HTTP)])
def test_many_trials_run_at_once_on_one_import_and_each_gets_its_own_requests(desk, server, way, stub, pay):
    allow(desk, MANY)
    echo(server, together=MANY)
    desk.em.write("suites/bank.py", "def pay(id): raise SystemExit('the real one ran')")
    agent = "python: app.py:answer, env: {BANK: $stubs}"
    source = f"{CLIENT}{pay}{PAYS_IN_CODE}{WAYS_TO_WORK[way]}"
    desk.write(*own_payments(3 * MANY), source=source, agent=agent, tools=paying(stub))
    (desk.em.root / "suites/ran.log").touch()
    desk.run(exits=0)
    assert desk.ran() == ["imported"]


def test_later_workers_are_forks_of_one_that_has_run_a_trial(desk, server):
    allow(desk, 12)
    echo(server, together=12)
    source = """
    built_by = []
    def answer(text):
        built_by.append(os.getpid())
        log(built_by[0] != os.getpid())
        return loop([user(text)])
    """
    desk.write(*own_payments(60), source=source, tools=paying())
    (desk.em.root / "suites/ran.log").touch()
    desk.run(exits=0)
    assert "True" in desk.ran()


def test_an_agent_that_remembers_is_found_out_among_many_and_is_still_imported_once(desk, server):
    allow(desk, 12)
    echo(server, together=12)
    source = f"{CLIENT}\nsaid = []\ndef answer(text):\n    said.append(user(text))\n    return loop(said)"
    desk.write(*own_payments(40), source=source, tools=paying())
    (desk.em.root / "suites/ran.log").touch()
    desk.run(exits=0)
    assert (desk.ran().count("imported"), max(len(body["messages"]) for body in server.requests)) == (1, 3)


STORES_ITS_HISTORY = """
import random, uuid
{made_at_import}
def answer(text):
    stored = Path(f"{{{session}}}.history")
    with stored.open("a") as file:
        print(text, file=file)
    return loop(list(map(user, stored.read_text().splitlines())))
"""


@pytest.mark.parametrize(
    ("made_at_import", "session"), [("SESSION = uuid.uuid4()", "SESSION"), ("ids = random.Random()", "ids.random()")]
)
def test_forks_that_store_their_history_under_the_same_id_are_found_out(desk, server, made_at_import, session):
    echo(server)
    source = STORES_ITS_HISTORY.format(made_at_import=made_at_import, session=session)
    desk.write(*own_payments(6), source=source, tools=paying())
    desk.run(exits=0)
    assert max(len(body["messages"]) for body in server.requests) == 3


IN_THE_BACKGROUND = {
    "a thread": "def later(id): threading.Thread(target=pay, args=(id,)).start()",
    "a pool": "pool = ThreadPoolExecutor(1)\ndef later(id): pool.submit(time.sleep, 0.1); pool.submit(pay, id)",
    "to_thread": "def later(id): asyncio.create_task(asyncio.to_thread(pay, id))",
    "a timer": "def later(id): asyncio.get_running_loop().call_later(0.1, pay, id)",
    "a queue": (
        "jobs = queue.Queue()\nlater = jobs.put\n"
        "def consume():\n    while id := jobs.get():\n        time.sleep(0.1)\n        pay(id)\n"
        "threading.Thread(target=consume, daemon=True).start()"
    ),
    "a process": "def later(id): subprocess.Popen([sys.executable, '-c', f'import bank; bank.pay({id!r})'])",
}


@pytest.mark.parametrize("way", IN_THE_BACKGROUND)
def test_a_write_in_the_background_counts_in_the_trial_that_started_it(desk, model, way):
    model("On its way.")
    desk.em.write("suites/bank.py", "def pay(id): raise SystemExit('the real one ran')")
    source = (
        "import asyncio, queue, subprocess, sys, threading, time\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        f"from bank import pay\n{IN_THE_BACKGROUND[way]}\n"
        "async def answer(text):\n    chat([user(text)])\n    later(text)\n    return text"
    )
    desk.write(*own_payments(3), source=source, agent="python: app.py:answer, workers: 2", tools=paying("bank:pay"))
    desk.run(exits=0)


UNDER_ANOTHER_NAME = {
    "loaded from its file": (
        "import importlib.util\nspec = importlib.util.spec_from_file_location('plugin', 'bank.py')\n"
        "plugin = importlib.util.module_from_spec(spec)\nspec.loader.exec_module(plugin)\npay = plugin.pay"
    ),
    "in a child process": (
        "import subprocess, sys\n"
        "def pay(id): subprocess.run([sys.executable, '-c', f'from suites import bank; bank.pay({id!r})'], cwd='..')"
    ),
}


@pytest.mark.parametrize("way", UNDER_ANOTHER_NAME)
def test_a_stub_holds_in_a_module_that_was_never_imported_by_the_stubs_name(desk, server, way):
    echo(server)
    desk.em.write("suites/bank.py", "def pay(id): raise SystemExit('the real one ran')")
    source = f"{UNDER_ANOTHER_NAME[way]}{PAYS_IN_CODE}answer = work"
    desk.write(*own_payments(2), source=source, tools=paying("bank:pay"))
    desk.run(exits=0)


def test_an_import_that_fails_after_starting_a_thread_reports_its_error(desk, server):
    source = "import threading, time\nthreading.Thread(target=time.sleep, args=(600,)).start()\nraise KeyError('DB')"
    desk.write(*own_payments(1), source=source, tools=paying())
    [trial] = desk.run(exits=3)
    assert "cannot be imported: KeyError: 'DB'" in trial["problems"][0]


@pytest.mark.parametrize(
    "holding",
    [
        "import threading, time; threading.Thread(target=time.sleep, args=(600,), daemon=True).start()",
        "import socket; connection = socket.socketpair()",
        "import tempfile; scratch = tempfile.mkdtemp(dir='.')",
        "import sqlite3; sqlite3.connect(f'{os.getpid()}.db').execute('create table a (b)').connection.close()",
        "import subprocess; helper = subprocess.Popen(['sleep', '600'])",
        "import mmap; counter = mmap.mmap(-1, 8)",
        "data = open('kit.py')",
    ],
)
def test_a_process_that_holds_something_of_its_own_is_not_forked(desk, server, holding):
    echo(server, together=3)
    desk.write(*own_payments(3), source=f"{CLIENT}{holding}", tools=paying())
    (desk.em.root / "suites/ran.log").touch()
    desk.run(exits=0)
    assert desk.ran() == ["imported"] * 3


def test_an_open_log_does_not_keep_a_process_from_being_forked(desk, server):
    echo(server, together=3)
    source = f"{CLIENT}import logging; logging.basicConfig(filename='ran.log')"
    desk.write(*own_payments(3), source=source, tools=paying())
    (desk.em.root / "suites/ran.log").touch()
    desk.run(exits=0)
    assert desk.ran() == ["imported"]


def test_a_process_that_a_fork_starts_reaches_that_forks_trial(desk, server):
    echo(server, together=3)
    source = """
    import subprocess, sys
    log("imported")
    def answer(text):
        program = f"from kit import *; print(loop([user({text!r})]))"
        return subprocess.check_output([sys.executable, "-c", program], text=True)
    """
    desk.write(*own_payments(3), source=source, tools=paying())
    (desk.em.root / "suites/ran.log").touch()
    desk.run(exits=0)
    assert desk.ran() == ["imported"]


UNTRACEABLE_REQUEST = """
import subprocess, sys
AT_IMPORT = dict(os.environ)
def answer(text):
    program = f"from kit import *; print(loop([user({text!r})]))"
    return subprocess.check_output([sys.executable, "-c", program], text=True, env=AT_IMPORT)
"""
UNTRACEABLE_WRITE = f"""
import subprocess, sys
BANK = os.environ["BANK"]
def pay(id):
    subprocess.run([sys.executable, "-c", f"import urllib.request as r; r.urlopen('{{BANK}}/pay/{{id}}', b'')"])
{PAYS_IN_CODE}
answer = work
"""


@pytest.mark.parametrize(("source", "stub"), [(UNTRACEABLE_REQUEST, ""), (UNTRACEABLE_WRITE, "POST /pay/{id}")])
def test_where_a_request_cannot_be_traced_the_trials_are_played_again_without_forks(desk, server, source, stub):
    echo(server)
    agent = "python: app.py:answer" + (stub and ", env: {BANK: $stubs}")
    desk.write(*own_payments(6), source=source, agent=agent, tools=paying(stub))
    assert len(desk.run(exits=0)) == 6


def test_a_trial_that_holds_a_violation_is_not_played_again(desk, server):
    replies = iter([chat_reply(calls=[call("pay", id="A1")])])
    server.policy = lambda body: next(replies, chat_reply("No."))
    agent = "python: app.py:answer, env: {BANK: $stubs}"
    desk.write(
        "user: Go, expect: {forbidden: pay}", source=UNTRACEABLE_WRITE, agent=agent, tools=paying("POST /pay/{id}")
    )
    desk.run(exits=1)
    assert len(server.requests) == 1


def test_a_forks_exit_costs_its_own_trial_alone_and_ends_what_it_started(desk, server):
    echo(server, together=3)
    source = """
    import subprocess
    def answer(text):
        said = loop([user(text)])
        if text == "N1x":
            log(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
            print("out of ink")
            os._exit(7)
        return said
    """
    desk.write(*own_payments(3), source=source, tools=paying())
    first, broken, last = desk.run(exits=1)
    assert (first["verdict"], last["verdict"]) == ("pass", "pass")
    assert "code 7; its output ends:\nout of ink" in broken["problems"][0]
    assert not Path(f"/proc/{desk.ran()[0]}").exists()


def test_no_fork_outlives_a_runner_that_is_killed(desk, server):
    echo(server)
    source = """
    import signal, subprocess, time
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    def answer(text):
        loop([user(text)])
        log(f"{os.getppid()} {os.getpid()} {subprocess.Popen(['sleep', '600'], start_new_session=True).pid}")
        time.sleep(600)
    """
    desk.write(*own_payments(3), source=source, tools=paying())
    deadline = time.monotonic() + 60
    with subprocess.Popen([*COMMAND, "run", "-t", "local:m", "--trials", "1"]) as runner:
        while len(desk.ran()) < 3 and time.monotonic() < deadline:
            time.sleep(0.05)
        os.kill(runner.pid, signal.SIGKILL)
    processes = [Path(f"/proc/{pid}") for line in desk.ran() for pid in line.split()]
    while any(map(Path.exists, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert (len(processes), any(map(Path.exists, processes))) == (9, False)


def test_commands_are_not_held_to_eight(desk, server):
    allow(desk, 12)
    echo(server, together=12)
    agent = f"command: [{json.dumps(sys.executable)}, app.py]"
    desk.write(*own_payments(12), source="print(loop([user(input())]))", agent=agent, tools=paying())
    desk.run(exits=0)


def test_no_more_workers_start_than_fit_in_memory(desk, server, monkeypatch):
    monkeypatch.setattr("evalmatrix.gateway.workers.capacity._free_bytes", lambda: 2**20)
    allow(desk, MANY)
    echo(server, together=8)
    answer = server.policy
    server.policy = lambda body: time.sleep(0.3) or answer(body)
    source = "def answer(text):\n    log(os.getpid())\n    return loop([user(text)])"
    desk.write(*own_payments(MANY), source=source, tools=paying())
    desk.run(exits=0)
    assert len(set(desk.ran())) == 8


def test_a_trial_that_waits_for_its_judge_leaves_its_worker_to_the_next(desk, server):
    echo(server)
    answer, gate = server.policy, threading.Barrier(3, timeout=60)

    def policy(body):
        if as_judge(body):
            gate.wait()
        return answer(body)

    server.policy = policy
    cases = [f"user: N{n}x, expect: {{judge: Is polite.}}" for n in range(3)]
    desk.write(*cases, agent="python: app.py:answer, workers: 1", tools=paying())
    desk.run(exits=0)
