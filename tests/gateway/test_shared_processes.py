"""Beyond the first forks, trials run side by side in a process, until they show that they cannot."""

import asyncio
import json
import sys
from collections import Counter

import pytest

from evalmatrix.gateway.workers.pool import WorkerPool
from evalmatrix.run.reuse import TrialCalls, request_key
from evalmatrix.transcript import Assistant, Request, User
from many_trials import allow, echo, own_payments, paying
from support import chat_reply

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

MANY = 40

PRELUDE = """
import asyncio, gc, sys, threading, time, types
sys.path.append("site-packages")
def is_task():
    return any(type(each).__name__ == "SharedProcess" for each in gc.get_objects())
def work(text):
    return loop([user(text)])
"""
ASYNC_CLIENT = """
import httpx2
client = httpx2.AsyncClient(
    base_url=os.environ["OPENAI_BASE_URL"], headers={"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}, timeout=60
)
async def converse(text):
    response = await client.post("/chat/completions", json={"model": "mine", "messages": [user(text)], "tools": TOOLS})
    return response.json()["choices"][0]["message"]["content"]
"""


def long_payments(count):
    """Cases whose words are long enough to be recognised inside a prompt."""
    return [case.replace("N", "Invoice-number-") for case in own_payments(count)]


def run(desk, server, source, cases=None, *, trials=1, agent="python: app.py:answer"):
    allow(desk, MANY)
    echo(server, together=MANY)
    desk.write(*cases or long_payments(MANY), source=PRELUDE + source, agent=agent, tools=paying())
    (desk.em.root / "suites/ran.log").touch()
    return desk.run(exits=0, trials=trials)


def most_in_one_process(desk):
    return max(Counter(line for line in desk.ran() if line.isdigit()).values())


SHARABLE = {
    "plain": "def answer(text):\n    log(os.getpid())\n    return work(text)",
    "async": ASYNC_CLIENT + "async def answer(text):\n    log(os.getpid())\n    return await converse(text)",
    "a stream": ASYNC_CLIENT + "async def answer(text):\n    log(os.getpid())\n    yield await converse(text)",
    "sessions": "kept = {}\ndef answer(text, session):\n    log(os.getpid())\n    kept[session] = text\n    return work(text)",
    "a logger": "import logging\nlogger = logging.getLogger('app')\n"
    "def answer(text):\n    log(os.getpid())\n    logging.getLogger(text)\n    return work(text)",
}


@pytest.mark.parametrize("way", SHARABLE)
def test_trials_share_a_process_and_each_gets_its_own_requests(desk, server, way):
    run(desk, server, SHARABLE[way])
    assert sum(line.isdigit() for line in desk.ran()) == MANY  # none was played again
    assert most_in_one_process(desk) > 1


@pytest.mark.parametrize("setting", [f"workers: {MANY}", "live: [read]"])
def test_a_process_is_not_shared_with_workers_set_nor_by_threads_that_run_live_tools(desk, server, setting):
    run(desk, server, SHARABLE["plain"], agent=f"python: app.py:answer, {setting}")
    assert most_in_one_process(desk) == 1


# Each keeps the trial's number where the next trial overwrites it, and is too short to be recognised as its words.
PLACES = {
    "a global": ("place = None", "globals()['place']"),
    "a dict": ("place = {}", "place['now']"),
    "a list": ("place = [None]", "place[0]"),
    "a class": ("class Place: now = None", "Place.now"),
    "a nested object": ("class Box: pass\nplace = Box(); place.inner = Box()", "place.inner.now"),
    "a library's object": ("place = types.SimpleNamespace()", "place.now"),
    "a closure": ("def make():\n    held = {}\n    return lambda: held\nplace = make()", "place()['now']"),
    "a default": ("def place(held={}): return held", "place()['now']"),
    "the environment": ("", "os.environ['NOW']"),
}


@pytest.mark.parametrize("place", PLACES)
def test_state_that_trials_would_overwrite_sends_them_to_forks(desk, server, place):
    setup, name = PLACES[place]
    source = f"{setup}\ndef answer(text):\n    {name} = text\n    work(text)\n    return {name}"
    run(desk, server, source, own_payments(MANY))


LIBRARY = "said = []\nlast = None"
HIDDEN_STATE = {
    "in a prompt": "library.said.append(text)\n    loop([user(text), user(f'So far: {library.said}')])\n    return text",
    "in an answer": "library.last = text\n    work(text)\n    return library.last",
}


@pytest.mark.parametrize("way", HIDDEN_STATE)
def test_another_trials_words_that_come_through_a_library_send_them_to_forks(desk, server, way):
    desk.em.write("suites/site-packages/library.py", LIBRARY)
    run(desk, server, f"import library\ndef answer(text):\n    {HIDDEN_STATE[way]}")
    asked = [json.dumps(body["messages"][1:2]) for body in server.requests]
    assert max(each.count("Invoice-number-") for each in asked) == 1


def test_trials_of_one_case_that_share_a_history_are_found_out(desk, server):
    desk.em.write("suites/site-packages/library.py", LIBRARY)
    source = "import library\ndef answer(text):\n    library.said.append(user(text))\n    return loop(library.said[:])"
    run(desk, server, source, own_payments(1), trials=MANY)
    assert {sum(each["role"] == "user" for each in body["messages"]) for body in server.requests} == {1}


UNSHARABLE = {
    "a call that blocks the loop": "async def answer(text): return work(text)",
    "a thread without the context": (
        "async def answer(text): return await asyncio.get_running_loop().run_in_executor(None, work, text)"
    ),
    "a child process": (
        "import subprocess\ndef answer(text):\n"
        "    program = f'from kit import *; print(loop([user({text!r})]))'\n"
        "    return subprocess.check_output([sys.executable, '-c', program], text=True)"
    ),
    "a need for the main thread": (
        "import signal\ndef answer(text):\n    signal.signal(signal.SIGALRM, print)\n    return work(text)"
    ),
    "a failure that it hides": "def answer(text): return 'Sorry.' if is_task() else work(text)",
    "an exit": "def answer(text):\n    said = work(text)\n    return os._exit(1) if is_task() else said",
    "a cancellation": (
        "async def answer(text):\n    if is_task(): raise asyncio.CancelledError\n"
        "    return await asyncio.to_thread(work, text)"
    ),
    "a proxy that cannot be read": (
        "class Proxy:\n    def __getattribute__(self, name): raise RuntimeError\nrequest = [Proxy()]\nanswer = work"
    ),
}


@pytest.mark.parametrize("way", UNSHARABLE)
def test_what_fails_only_in_a_shared_process_is_no_failure_and_costs_no_further_call(desk, server, way):
    run(desk, server, f"log('imported')\n{UNSHARABLE[way]}")
    assert (len(server.requests), desk.ran().count("imported")) == (2 * MANY, 1)


@pytest.mark.parametrize("is_task", [True, False], ids=["a task", "a fork"])
def test_no_trial_begins_on_a_worker_that_was_given_up_as_it_was_handed_over(desk, server, monkeypatch, is_task):
    """A task's process is stopped then, which would read as the agent's crash."""
    serve, take = WorkerPool._serve, WorkerPool.take
    given_up, taken = [], []

    def serve_and_isolate(pool, group):
        idle = [worker for worker in group.idle if worker.template and worker.is_task == is_task]
        serve(pool, group)
        if not given_up:
            given_up.extend(worker for worker in idle if worker not in group.idle)
            for worker in given_up:
                pool.isolate(worker)

    async def noted_take(*arguments):
        taken.append(await take(*arguments))
        return taken[-1]

    monkeypatch.setattr(WorkerPool, "_serve", serve_and_isolate)
    monkeypatch.setattr(WorkerPool, "take", noted_take)
    allow(desk, MANY)
    echo(server, together=MANY if is_task else 1)
    desk.write(*own_payments(MANY if is_task else 3), source=PRELUDE + "answer = work", tools=paying())
    desk.run(exits=0)
    assert given_up
    assert set(given_up).isdisjoint(taken)


def gated(desk, server, source, reply, **suite):
    """Writes cases that pass on "1", and starts them all at once. `reply` gives the model's text for a request's."""
    allow(desk, MANY)
    echo(server, together=MANY)
    gate = server.policy

    def policy(body):
        gate(body)
        return chat_reply(reply(body["messages"][0]["content"]))

    server.policy = policy
    cases = [f"user: N{number}x, expect: {{answer_includes: '1'}}" for number in range(MANY)]
    desk.write(*cases, source=PRELUDE + source, **suite)


def test_playing_again_is_no_second_chance(desk, server):
    """The model's first answer to each case makes the agent crash, and a second would not."""
    seen = set()

    def reply(text):
        said = "1" if text in seen else "not a number"
        seen.add(text)
        return said

    gated(
        desk, server, "def answer(text):\n    log('began')\n    return str(int(chat([user(text)])['content']))", reply
    )
    (desk.em.root / "suites/ran.log").touch()
    trials = desk.run(exits=1)
    assert len(desk.ran()) > MANY  # some were played again
    assert ({trial["verdict"] for trial in trials}, len(server.requests)) == ({"fail"}, MANY)


def test_a_crash_stands_if_the_trial_cannot_be_given_the_same_reply_again(desk, server):
    replies = iter(["not a number"])
    source = """
def answer(text):
    return str(int(chat([user(f"{text} {is_task()} {time.time()}")])["content"]))
"""
    gated(desk, server, source, lambda text: next(replies, "1") if "True" in text else "1")
    assert Counter(trial["verdict"] for trial in desk.run(exits=1)) == {"pass": MANY - 1, "fail": 1}
    assert "ValueError" in desk.result.output


def test_a_crash_before_the_targets_first_reply_is_an_error(desk, server):
    replies = iter(["not a number"])
    source = """
def answer(text):
    int(chat([user(f"{text} {is_task()} {time.time()}")], model="guard")["content"])
    return chat([user(text)])["content"]
"""
    agent = "python: app.py:answer, models: {guard: 'local:m'}"
    gated(desk, server, source, lambda text: next(replies, "1") if "True" in text else "1", agent=agent)
    assert Counter(trial["verdict"] for trial in desk.run(exits=3)) == {"pass": MANY - 1, "error": 1}


def test_changed_state_is_no_failure_even_if_the_requests_then_differ(desk, server):
    source = """
seen = []
def answer(text):
    said = chat([user(f"{text} {time.time()}")])["content"]
    seen.append(text)
    return said
"""
    gated(desk, server, source, lambda text: "1")
    desk.run(exits=0)
    assert len(server.requests) > MANY


def test_a_reply_that_is_given_again_takes_its_time_again(monkeypatch):
    """Otherwise a trial that had timed out would finish in time."""
    slept = []

    async def sleep(seconds):
        slept.append(seconds)

    monkeypatch.setattr("evalmatrix.run.reuse.asyncio.sleep", sleep)
    request = Request("", (), [User("Hi")])
    paid_for = Assistant("1", seconds=3, waited=2, request_key=request_key("m", request))
    model = TrialCalls(None, {}, [paid_for]).of_target(None, "m", None)
    assert (asyncio.run(model.ask(request)).text, slept) == ("1", [5])
