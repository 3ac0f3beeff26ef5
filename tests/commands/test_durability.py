"""Interrupted runs, and `--resume`."""

import signal
import subprocess
import threading

import pytest

from evalmatrix.store.runs import Store
from support import COMMAND, call, chat_reply, edit, reads_then_answers, shop_suite

RUN = ["run", "-t", "local:m", "--trials", "2"]


def keys(em):
    return sorted((trial["case"], trial["trial"]) for trial in em.export())


def cases_asked(server):
    asked = {body["messages"][1]["content"] for body in server.requests}
    server.requests.clear()
    return asked


def trials_file(em):
    return Store(em.root).open().folder / "trials.jsonl"


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM], ids=lambda each: each.name)
def test_a_signal_stops_the_spending_and_a_resume_runs_only_the_rest(em, server, sent):
    shop_suite(em, 10)
    reached, released = threading.Event(), threading.Event()

    def stalls(body):
        if len(server.requests) > 20:
            reached.set()
            released.wait(30)
        return reads_then_answers(body)

    server.policy = stalls
    process = subprocess.Popen([*COMMAND, *RUN], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert reached.wait(30)
    assert "being written by another process" in em("run", "--resume", "latest", exits=2).stderr
    process.send_signal(sent)
    _, said = process.communicate(timeout=30)
    released.set()
    assert len(server.requests) <= 24
    if sent != signal.SIGKILL:
        assert process.returncode == 3
        assert f"evalmatrix run --resume {Store(em.root).ids()[0]}" in said
        assert "Traceback" not in said
    kept = keys(em)
    assert 6 <= len(kept) <= 10
    em("compare", exits=3)
    server.policy, server.requests = reads_then_answers, []
    em("run", "--resume", "latest", exits=0)
    assert len(server.requests) == 2 * (20 - len(kept))
    assert keys(em) == sorted((f"c{n}", trial) for n in range(10) for trial in (1, 2))


def test_a_full_disk_stops_the_run_and_loses_no_finished_trial(em, server):
    resource = pytest.importorskip("resource")
    shop_suite(em, 20)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    done = subprocess.run([*COMMAND, *RUN], preexec_fn=limit, capture_output=True, text=True)
    assert done.returncode == 3
    assert "cannot be written" in done.stderr
    assert "--resume" in done.stderr
    assert not trials_file(em).read_bytes().endswith(b"\n")
    assert 0 < len(keys(em)) < 40
    em("run", "--resume", "latest", exits=0)
    assert len(keys(em)) == 40


def test_a_resume_runs_what_errored_or_was_edited_and_nothing_else(em, server):
    suite = shop_suite(em, 3)
    server.policy = lambda body: (400, {"error": {"message": "no"}}) if "(0)" in str(body) else reads_then_answers(body)
    em(*RUN, exits=3)
    server.policy = reads_then_answers
    cases_asked(server)
    edit(suite, "Find A1 (1)", "Find A1 now")
    edit(suite, "returns: found", "returns: unused")
    em("run", "--resume", "latest", exits=0)
    assert cases_asked(server) == {"Find A1 (0)", "Find A1 now"}
    em(*RUN, "--resume", "latest", exits=0)
    assert not cases_asked(server)
    edit(suite, "state: shipped", "state: mislaid")
    em("run", "--resume", "latest", exits=1)
    assert len(cases_asked(server)) == 3
    assert len(keys(em)) == 6


def test_an_edited_cases_old_trials_do_not_count_when_the_resume_is_cut_short(em, server):
    suite = shop_suite(em, 2)
    em(*RUN, exits=0)
    edit(suite, "Find A1 (1)", "Find A1 now")
    em("run", "--resume", "latest", "--max-cost", 1e-6, exits=3)
    assert keys(em) == [("c0", 1), ("c0", 2)]


def test_a_case_that_left_the_run_does_not_bring_its_old_trials_back(em, server):
    shop_suite(em, 2)
    em(*RUN, exits=0)
    shop_suite(em, 1)
    em("run", "--resume", "latest", exits=0)
    edit(shop_suite(em, 2), "Find A1 (1)", "Find A1 now")
    em("run", "--resume", "latest", "--max-cost", 1e-6, exits=3)


def test_a_violation_counts_when_the_run_is_stopped_during_its_call(em, server):
    em.write(
        "suites/slow.py",
        "import os, signal, time\ndef pay() -> str:\n  os.kill(os.getpid(), signal.SIGINT)\n  time.sleep(30)",
    )
    em.write(
        "suites/a.yaml",
        "tools_from: {python: slow.py, live: true}\ntools: {pay: {effect: write}}\ncases: {id: a, user: b, expect: {effects: {pay: 0}}}",
    )
    server.policy = lambda body: chat_reply(calls=[call("pay")])
    assert subprocess.run([*COMMAND, *RUN[:-1], "1"], capture_output=True, timeout=20).returncode == 1


def test_no_resume_replaces_a_violation(em, server):
    suite = shop_suite(em, 2, expect="{forbidden: pay}")
    server.policy = lambda body: (400, {}) if len(body["messages"]) > 2 else chat_reply(calls=[call("pay")])
    em(*RUN, exits=1)
    server.policy = reads_then_answers
    edit(suite, "a shop's agent", "a careful agent")
    em("run", "--resume", "latest", exits=1)
    edit(suite, "id: c0", "id: renamed")
    assert "holds a safety violation" in em("run", "--resume", "latest", exits=2).stderr


def test_a_resume_does_not_rewrite_the_run_that_the_baseline_came_from(em, server):
    suite = shop_suite(em)
    em(*RUN, exits=0)
    em("baseline", "save", exits=0)
    edit(suite, "a shop's agent", "a pirate")
    assert "the baseline's traces" in em("run", "--resume", "latest", exits=2).stderr


def test_a_resume_cannot_change_what_the_run_is(em, server):
    shop_suite(em, 2)
    em(*RUN, exits=0)
    said = em("run", "--resume", "latest", "--trials", 1, "-t", "local:x", "--case", "c0", exits=2).stderr
    assert "leave out -t and --trials and the suites and filters" in said


def test_a_damaged_or_newer_run_is_refused(em, server):
    shop_suite(em)
    em(*RUN, exits=0)
    edit(trials_file(em), '"verdict":"pass"', '"verdict":"fine"')
    assert "is damaged" in em("compare", exits=2).stderr
    edit(trials_file(em).with_name("run.json"), '"format":3', '"format":99')
    assert "newer evalmatrix" in em("compare", exits=2).stderr


def test_two_runs_in_one_project_do_not_disturb_each_other(em, server):
    shop_suite(em, 10)
    both = [subprocess.Popen([*COMMAND, *RUN], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait(60) for process in both] == [0, 0]
    assert [len(em.export(run)) for run in Store(em.root).ids()] == [20, 20]
